"""Tie a pipeline's bands and alarms to the fields of its estimates."""

from kalmix.config import PipelineConfig
from kalmix.engine.stream.decisions import Alarm, Bands, Decisions
from kalmix.engine.stream.estimator import Estimator, leaves
from kalmix.errors import ConfigError, nearest


def decisions_for(name: str, config: PipelineConfig, estimator: Estimator) -> Decisions:
    figures = {path: leaf for path, leaf in leaves(estimator.layout) if isinstance(leaf, int)}

    def column(entry: str, path: str | None) -> int:
        if path is not None and path not in figures:
            raise ConfigError(f"pipelines.{name}.{entry}.of: its estimates have no `{path}`; {nearest(path, figures)}")
        return figures[path or estimator.headline]

    bands = Bands(column("bands", config.bands.of), config.bands.edges, config.bands.names) if config.bands else None
    alarms = [Alarm(own, column(f"alarms.{own}", alarm.of), *alarm.levels()) for own, alarm in config.alarms.items()]
    changes = (figures["changes"], figures[estimator.headline]) if "changes" in figures else None
    sensors = list(config.sensors) if config.kind == "track" else None
    return Decisions(estimator.layout, estimator.width, bands, alarms, changes, sensors)
