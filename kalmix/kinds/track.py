"""A tracker, as the page, the summary and the smoother see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.config.track import TrackPipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.tracker import Tracker
from kalmix.errors import counted
from kalmix.kinds import Detections, Kind, Smoothing
from kalmix.kinds.track_drawing import Drawing
from kalmix.kinds.track_spec import build


class TrackKind(Kind):
    takes_scans, answers_blanks, restates = True, True, False
    estimator: Tracker

    def __init__(self, config: TrackPipeline) -> None:
        super().__init__(*build(config))
        self._config = config
        rows, height = self.estimator.sensor_rows(), config.preset["height"][0]
        self._drawings = {
            name: Drawing(sensor.declared, self.plan.inbox.fields_of(at), config.dimensions, height, rows[at])
            for at, (name, sensor) in enumerate(config.sensors.items())
        }

    def describe(self) -> dict[str, Any]:
        origin, pairs = (
            self._config.frame_origin(),
            zip(self._drawings.items(), self.estimator.sensor_rows(), strict=True),
        )
        sites = {name: own for (name, drawing), row in pairs if (own := drawing.sites(row))}
        return {"origin": origin and origin.model_dump(), "sites": sites}

    def detections(self, messages: NDArray[Any], rows: NDArray[np.intp], keys: NDArray[Any]) -> Detections:
        own, scans = messages[rows], list(map(self.plan.inbox.scans.get, rows.tolist()))
        names = [key if scan is None else None for key, scan in zip(keys[own["slot"]], scans, strict=True)]

        def drawn(most: int) -> list[dict[str, Any]]:
            parts = [own["values"][at : at + 1] if scan is None else scan[:most, :-2] for at, scan in enumerate(scans)]
            found: list[tuple[int, dict[str, Any]]] = []
            for sensor, (name, drawing) in enumerate(self._drawings.items()):
                if heard := np.flatnonzero((own["sensor"] <= sensor) & (sensor < own["sensor_stop"])).tolist():
                    marks = drawing.marks(
                        np.concatenate([parts[at] for at in heard]), self.estimator.sensor_rows()[sensor]
                    )
                    found += [
                        (at, {"time": float(own["time"][at]), "sensor": name, "key": names[at], **mark})
                        for at, mark in zip((at for at in heard for _ in parts[at]), marks, strict=True)
                        if mark
                    ]
            return [each for _, each in sorted(found, key=lambda pair: pair[0])]

        return drawn

    def sensor_fits(self) -> dict[str, Any]:
        return dict(zip(self._config.sensors, self.estimator.sensor_rows()["fit"], strict=True))

    def totals(self) -> Floats:
        return np.array(self.estimator.sensor_rows()["fit"][["nis", "readings", "outliers", "left_out"]].tolist())

    def remarks(self, totals: Floats) -> Iterator[str]:
        for sensor, (nis, readings, outliers, left_out) in zip(self._config.sensors, totals.tolist(), strict=True):
            if readings:
                yield f", {sensor}: reduced chi-squared {nis / readings:.2f}, {counted(int(outliers), 'outlier')}"
            if left_out:
                why = "as impossible or where its model has no value"
                yield f", {sensor}: {counted(int(left_out), 'reading')} left out, {why}"

    def smoother(self) -> Smoothing:
        from kalmix.kinds.track_smoothing import TrackSmoothing

        return TrackSmoothing(self.estimator)
