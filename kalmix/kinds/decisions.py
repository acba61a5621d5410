"""Tie a pipeline's bands and alarms to the fields of its estimates."""

from kalmix.config.base import PipelineBase
from kalmix.engine.stream.decisions import Alarm, Bands, Decisions
from kalmix.engine.stream.estimator import leaves
from kalmix.errors import ConfigError, nearest
from kalmix.kinds import Kind


def decisions_for(name: str, config: PipelineBase, kind: Kind) -> Decisions:
    estimator = kind.estimator
    figures = {path: leaf for path, leaf in leaves(estimator.layout) if isinstance(leaf, int)}

    def column(entry: str, path: str | None) -> int:
        if path is not None and path not in figures:
            raise ConfigError(f"pipelines.{name}.{entry}.of: its estimates have no `{path}`; {nearest(path, figures)}")
        return figures[path or estimator.headline]

    bands = Bands(column("bands", config.bands.of), config.bands.edges, config.bands.names) if config.bands else None
    alarms = [Alarm(own, column(f"alarms.{own}", alarm.of), *alarm.levels()) for own, alarm in config.alarms.items()]
    changes = (figures["changes"], figures[estimator.headline]) if "changes" in figures else None
    return Decisions(
        estimator.layout, estimator.width, bands, alarms, changes, list(kind.sensor_fits()), list(config.sensors)
    )
