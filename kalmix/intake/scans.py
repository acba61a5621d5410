"""Messages whose quantities are parallel arrays, and which name no key: scans of unlabelled detections."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.inbox import all_in_seconds
from kalmix.engine.stream.reasons import Reason
from kalmix.intake.cells import as_text
from kalmix.intake.plan import Column, Plan
from kalmix.intake.view import View

MOST_DETECTIONS = 10_000


def is_array(cell: Any) -> bool:
    return isinstance(cell, list | tuple | np.ndarray)


def holds_a_scan(plan: Plan, table: View, keys: Cells | None) -> bool:
    rows = (
        range(len(table)) if keys is None else [row for row, key in enumerate(keys) if not key and as_text(key) == ""]
    )
    columns = (table.column(name) for name in plan.reading_names()) if rows else ()
    return any(is_array(cells[row]) for cells in columns if cells is not None for row in rows)


class _Arrays:
    """A field that has a value for each detection, and that each sensor may name in its own way."""

    def __init__(self, plan: Plan, table: View, columns: Mapping[Any, Column]) -> None:
        cells = {name: table.column(name) for name in {column.name for column in columns.values()}}
        self._own = {name: (own, cells[own.name]) for name, own in columns.items() if cells[own.name] is not None}
        self._names, self._nan_is_absent = list(plan.quantities), table.nan_is_absent

    def read(self, row: int, sensor: int) -> Floats | None:
        for name in self._own if sensor < 0 else [self._names[sensor]]:
            column, cells = self._own.get(name, (None, None))
            if column and cells is not None and is_array(cells[row]):
                return column.reader.column(cells[row], self._nan_is_absent)
        return None


def with_latest_times(plan: Plan, table: View, sensors: NDArray[np.int64], times: Floats) -> Floats:
    """A scan whose `time` is an array is of the latest of them."""
    arrays, times = _Arrays(plan, table, plan.times), times.copy()
    readings = [cells for cells in map(table.column, plan.reading_names()) if cells is not None]
    for row in np.flatnonzero(np.isinf(times)).tolist():
        if any(is_array(cells[row]) for cells in readings) and (own := arrays.read(row, sensors[row])) is not None:
            times[row] = np.nan if not len(own) else own.max() if np.isfinite(own).all() else np.inf
    return times


def _ages(plan: Plan, times: Floats) -> Floats:
    seconds = all_in_seconds(times.copy()) if plan.inbox.memory["guess_time_unit"] else times
    with np.errstate(invalid="ignore"):  # a time that cannot be read rejects the message
        return np.asarray(seconds.max(initial=-np.inf) - seconds)


def read_scans(plan: Plan, table: View, keys: Cells | None, messages: NDArray[Any]) -> dict[int, Floats]:
    """Each scan's detections with their ages and strengths, by row. There, each array gives way to a placeholder."""
    values, scans = messages["values"], {}
    timed, scored = _Arrays(plan, table, plan.times), _Arrays(plan, table, plan.strengths)
    unread = np.isinf(values)
    cells = {index: table.column(plan.columns[index].name) for index in np.flatnonzero(unread.any(axis=0)).tolist()}
    for row in np.flatnonzero(unread.any(axis=1) & (messages["reason"] == Reason.ACCEPTED)).tolist():
        arrays = {index: own[row] for index, own in cells.items() if own is not None and is_array(own[row])}
        if not arrays or (keys is not None and as_text(keys[row]) != ""):
            continue
        times, strengths = (each.read(row, messages["sensor"][row]) for each in (timed, scored))
        lengths = {len(array) for array in (*arrays.values(), times, strengths) if array is not None}
        if len(lengths) > 1 or max(lengths) > MOST_DETECTIONS:
            messages["reason"][row] = Reason.UNEQUAL_ARRAYS if len(lengths) > 1 else Reason.TOO_LARGE
            continue
        detections = np.tile([*values[row], 0.0, np.nan], (lengths.pop(), 1))
        if times is not None:
            detections[:, -2] = _ages(plan, times)
        if strengths is not None:
            detections[:, -1] = np.where(np.isinf(strengths), np.nan, strengths)
        for index, array in arrays.items():
            detections[:, index] = column = plan.columns[index].reader.column(array, table.nan_is_absent)
            low, high = plan.widest_bounds[index]
            wrong = column[(column < low) | (column > high)]  # left in the row, to be rejected as any value would be
            values[row, index] = wrong[0] if len(wrong) else 0.0
            if plan.inbox.is_context[index] and not len(wrong):
                values[row, index] = column[0] if len(column) else np.nan
        scans[row] = detections
    messages["is_scan"][list(scans)] = True
    return scans
