"""The TOML config: its names, its checks and its defaults. Nothing here imports numba, so checking is quick."""

from kalmix.config.load import Config, json_schema, load_config, parse_config

__all__ = ["Config", "json_schema", "load_config", "parse_config"]
