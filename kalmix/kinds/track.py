"""A tracker, as the page, the summary and the smoother see it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.config.track import TrackPipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.tracker import Tracker
from kalmix.errors import counted
from kalmix.kinds import Detections, Kind, Smoothing
from kalmix.kinds.track_spec import build

_DRAWN = {getattr(spec, name.upper()): name for name in ("x", "y", "lat", "lon", "range", "azimuth", "elevation")}


class TrackKind(Kind):
    takes_scans, answers_blanks, restates = True, True, False
    estimator: Tracker

    def __init__(self, config: TrackPipeline) -> None:
        super().__init__(*build(config))
        self._config = config

    def describe(self) -> dict[str, Any]:
        origin = self._config.frame_origin()
        sites = {
            name: {
                "receiver": row["place"][:2].tolist(),
                "transmitter": row["transmitter"][:2].tolist() if row["bistatic"] else None,
            }
            for (name, sensor), row in zip(self._config.sensors.items(), self.estimator.sensor_rows(), strict=True)
            if sensor.declared.needs_site and not math.isnan(row["place"][0])
        }
        return {"origin": origin and origin.model_dump(), "sites": sites}

    def _drawn(self, sensor: int, values: list[float]) -> dict[str, float]:
        """In metres and radians."""
        fields = zip(
            self.plan.inbox.fields_of(sensor), self.estimator.sensor_rows()["scales"][sensor].tolist(), strict=False
        )
        return {
            _DRAWN[field.quantity]: values[field.column] * scale
            for field, scale in fields
            if field.quantity in _DRAWN and math.isfinite(values[field.column])
        }

    def detections(self, messages: NDArray[Any], rows: NDArray[np.intp], keys: NDArray[Any]) -> Detections:
        own, scans = messages[rows], list(map(self.plan.inbox.scans.get, rows.tolist()))
        sources = list(zip(own, keys[own["slot"]], scans, strict=True))
        names = list(self._config.sensors)
        return lambda most: [
            {"time": float(message["time"]), "sensor": names[sensor], "key": key if scan is None else None, **readings}
            for message, key, scan in sources
            for sensor in range(message["sensor"], message["sensor_stop"])
            for values in ([message["values"].tolist()] if scan is None else scan[:most].tolist())
            if (readings := self._drawn(sensor, values))
        ]

    def sensor_fits(self) -> dict[str, Any]:
        return dict(zip(self._config.sensors, self.estimator.sensor_rows()["fit"], strict=True))

    def totals(self) -> Floats:
        return np.array(self.estimator.sensor_rows()["fit"][["nis", "readings", "outliers", "left_out"]].tolist())

    def remarks(self, totals: Floats) -> Iterator[str]:
        for sensor, (nis, readings, outliers, left_out) in zip(self._config.sensors, totals.tolist(), strict=True):
            if readings:
                yield f", {sensor}: reduced chi-squared {nis / readings:.2f}, {counted(int(outliers), 'outlier')}"
            if left_out:
                yield f", {sensor}: {counted(int(left_out), 'reading')} left out, where its model has no value"

    def smoother(self) -> Smoothing:
        from kalmix.kinds.track_smoothing import TrackSmoothing

        return TrackSmoothing(self.estimator)
