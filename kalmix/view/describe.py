"""What the page needs to know of a pipeline, beside its estimates."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.core.pipeline import Pipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.tracker import Tracker

_DRAWN = {
    spec.X: "x",
    spec.Y: "y",
    spec.LAT: "lat",
    spec.LON: "lon",
    spec.RANGE: "range",
    spec.AZIMUTH: "azimuth",
    spec.ELEVATION: "elevation",
}


def describe(pipeline: Pipeline) -> dict[str, Any]:
    config: Any = pipeline.config
    found = {"kind": config.kind, "headline": pipeline.estimator.headline}
    if config.bands:
        found["bands"] = config.bands.model_dump()
    if isinstance(pipeline.estimator, Tracker):
        origin, rows = config.frame_origin(), pipeline.estimator.sensor_rows()
        found["origin"] = origin and origin.model_dump()
        found["sites"] = {
            name: {
                "receiver": row["place"][:2].tolist(),
                "transmitter": row["transmitter"][:2].tolist() if row["bistatic"] else None,
            }
            for (name, sensor), row in zip(config.sensors.items(), rows, strict=True)
            if sensor.model in ("radar", "bistatic") and not math.isnan(row["place"][0])
        }
    return found


class Detections:
    """Some of a tracker's messages, copied cheaply, and read only if someone looks."""

    def __init__(self, pipeline: Pipeline, messages: NDArray[Any], rows: NDArray[np.intp]) -> None:
        self._pipeline, self._messages, scans = pipeline, messages[rows], pipeline.plan.inbox.scans
        self._keys = pipeline.keys.names[self._messages["slot"]]
        self._scans: list[Floats | None] = [scans.get(row) for row in rows.tolist()]

    def read(self, most: int) -> list[dict[str, Any]]:
        """In metres and radians, with up to `most` detections from each scan."""
        pipeline, found = self._pipeline, []
        assert isinstance(pipeline.estimator, Tracker)
        names, scales = pipeline.sensors.names, pipeline.estimator.sensor_rows()["scales"]
        fields = self._messages[["time", "sensor", "sensor_stop"]].tolist()
        for (time, first, stop), values, key, scan in zip(
            fields, self._messages["values"].tolist(), self._keys, self._scans, strict=True
        ):
            for sensor in range(first, stop):
                drawn = [
                    (_DRAWN[field.quantity], field.column, scale)
                    for field, scale in zip(
                        pipeline.plan.inbox.fields_of(sensor), scales[sensor].tolist(), strict=False
                    )
                    if field.quantity in _DRAWN
                ]
                for own in [values] if scan is None else scan[:most].tolist():
                    if readings := {name: own[at] * scale for name, at, scale in drawn if math.isfinite(own[at])}:
                        source = {"pipeline": pipeline.name, "time": time, "sensor": names[sensor]}
                        found.append(source | {"key": key if scan is None else None} | readings)
        return found
