"""The TOML config: its names, its checks and its defaults. Nothing here imports numba, so checking is quick."""

from kalmix.config.load import Config, PipelineConfig, load_config, parse_config

__all__ = ["Config", "PipelineConfig", "load_config", "parse_config"]
