"""Where the page draws a sensor and its detections. A detection is where its model's `guess` would start a track."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.inbox import Field
from kalmix.engine.symbolic.expressions import Value, evaluate, symbol, symbols_in
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.declarations.sensor import DISTANCE, FIX, SensorModel, Vector, View
from kalmix.engine.tracking.spec import FIRST_CONSTANT, OWN, QUANTITIES, READINGS, SENSOR_HEADING, SENSOR_X


class Drawing:
    """Of one sensor. A `row` is its `table.Sensor`. All is in metres and radians."""

    def __init__(self, model: SensorModel, fields: Sequence[Field], dimensions: int, height: float, row: Any) -> None:
        self._model, self._fields, self._dimensions, self._height = model, fields, dimensions, height
        self._is_mounted = bool(row["is_mounted"])

    def _vector(self, numbers: Sequence[Value], first: int) -> Vector:
        return (*numbers[first : first + self._dimensions], 0.0, 0.0)[:3]

    def _settings(self, own: Sequence[Value]) -> dict[str, Any]:
        settings = dict[str, Any]()
        for at, (name, axis) in enumerate(self._model.constants()):
            settings[name] = self._vector(own, at - axis) if axis else own[at]
        return settings

    def sites(self, row: Any) -> dict[str, Any]:
        """Its own as `receiver`, and any others by their settings' names."""
        if not (self._model.needs_site or self._is_mounted) or math.isnan(row["place"][0]):
            return {}
        settings = self._settings(row["constants"][OWN - FIRST_CONSTANT :].tolist())
        others = {name: own[:2] for name, own in settings.items() if isinstance(own, tuple)}
        return {"receiver": row["place"][:2].tolist(), **others}

    @cached_property
    def _guess(self) -> list[Value]:
        """x, y and the rank, from a symbol for each quantity's code. Run by numpy, the page waits for no compiler."""
        if not self._model.guess:
            return [math.nan] * 3
        given, nowhere = [symbol(code) for code in range(QUANTITIES)], (0.0, 0.0, 0.0)
        view = View(
            self._dimensions,
            nowhere,
            nowhere,
            {},
            [nowhere] * 3,
            self._vector(given, SENSOR_X),
            nowhere,
            given[SENSOR_HEADING],
            self._is_mounted,
            self._settings(given[OWN:]),
            given[OWN:],
            given[:READINGS],
            [1e-6] * READINGS,  # which only keeps a range above zero
        )
        guess = self._model.guess(view, 0.0, self._height)
        return [*guess.position[:2], guess.rank]

    def marks(self, values: Floats, row: Any) -> list[dict[str, float]]:
        """For each row of values: a place, or a distance from the sites, or else nothing."""
        given = np.full((QUANTITIES, len(values)), math.nan)
        given[FIRST_CONSTANT:] = row["constants"][:, None]
        for field, scale in reversed([*zip(self._fields, row["scales"], strict=False)]):  # the first of two counts
            if field.quantity < QUANTITIES:
                own = values[:, field.column] * scale
                np.copyto(given[field.quantity], own, where=np.isfinite(own))
        found = evaluate(self._guess, {each: given[each.name] for each in symbols_in(self._guess)})
        columns = np.broadcast_arrays(*found, *given[[spec.LAT, spec.LON, spec.RANGE]])
        return [_mark(*each) for each in np.column_stack(columns).tolist()]


def _mark(x: float, y: float, rank: float, lat: float, lon: float, distance: float) -> dict[str, float]:
    if math.isfinite(lat + lon):
        return {"lat": lat, "lon": lon}
    if rank == FIX and math.isfinite(x + y):
        return {"x": x, "y": y}
    return {"range": distance} if rank == DISTANCE else {}
