"""Messages whose quantities are parallel arrays, and which name no key: scans of unlabelled detections."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.reasons import Reason
from kalmix.intake.cells import as_text
from kalmix.intake.plan import Plan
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


def read_scans(plan: Plan, table: View, keys: Cells | None, messages: NDArray[Any]) -> dict[int, Floats]:
    """Each scan's detections, by row. In the row itself, each array gives way to a placeholder."""
    values, scans = messages["values"], {}
    unread = np.isinf(values)
    cells = {index: table.column(plan.columns[index].name) for index in np.flatnonzero(unread.any(axis=0)).tolist()}
    for row in np.flatnonzero(unread.any(axis=1) & (messages["reason"] == Reason.ACCEPTED)).tolist():
        arrays = {index: own[row] for index, own in cells.items() if own is not None and is_array(own[row])}
        if not arrays or (keys is not None and as_text(keys[row]) != ""):
            continue
        lengths = {len(array) for array in arrays.values()}
        if len(lengths) > 1 or max(lengths) > MOST_DETECTIONS:
            messages["reason"][row] = Reason.UNEQUAL_ARRAYS if len(lengths) > 1 else Reason.TOO_LARGE
            continue
        detections = np.tile(values[row], (lengths.pop(), 1))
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
