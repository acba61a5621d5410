"""What became of a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Batch, Indexes, Rejection
from kalmix.core.pipeline import Pipeline
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.reasons import Reason
from kalmix.intake.explain import explain

# Where several pipelines saw a message, the one that it came nearest to speaks for it.
_NEARNESS = np.full(len(Reason), 4)
_NEARNESS[[Reason.NO_PIPELINE, Reason.IGNORED, Reason.UNKNOWN_SENSOR]] = 0, 1, 1
_NEARNESS[[Reason.NO_READING, Reason.ELSEWHERE, Reason.ACCEPTED]] = 2, 3, 5
_FAULTY = np.isin(range(len(Reason)), [Reason.BAD_VALUE, Reason.IMPOSSIBLE_VALUE, Reason.UNKNOWN_VALUE])


@dataclass
class Outcome:
    """Its arrays are good until the engine is next fed."""

    batch: Batch
    estimates: list[Estimates] = field(default_factory=list)
    readings: list[tuple[Pipeline, Indexes | None, NDArray[Any]]] = field(default_factory=list)  # rows, as read

    def __post_init__(self) -> None:
        self.reasons = np.full(len(self.batch), Reason.NO_PIPELINE.value)
        self.strays = list(self.batch.unreadable)  # rejections of what is no row of the batch

    def add(self, pipeline: Pipeline, rows: Indexes | None, messages: NDArray[Any]) -> None:
        where, reasons = slice(None) if rows is None else rows, messages["reason"]
        if self.readings:
            reasons = np.where(_NEARNESS[reasons] > _NEARNESS[self.reasons[where]], reasons, self.reasons[where])
        self.reasons[where] = reasons
        self.readings.append((pipeline, rows, messages))

    def as_read(self, row: int) -> Iterator[tuple[Pipeline, Any]]:
        """One message, as each pipeline that saw it read it."""
        for pipeline, rows, messages in self.readings:
            at = row if rows is None else int(np.searchsorted(rows, row))
            if rows is None or (at < len(rows) and rows[at] == row):
                yield pipeline, messages[at]

    def overruled(self) -> list[tuple[int, Reason]]:
        """Rows that one pipeline accepted, with a fault in a field that only others read, such as a mistyped label."""
        found = set()
        for pipeline, rows, messages in self.readings if len(self.readings) > 1 else ():
            for at in np.flatnonzero(_FAULTY[messages["reason"]] & (messages["culprit"] >= 0)).tolist():
                row, name = at if rows is None else int(rows[at]), pipeline.plan.columns[messages["culprit"][at]].name
                takers = [other for other, message in self.as_read(row) if not message["reason"]]
                if takers and not any(name in other.plan.names.exact for other in takers):
                    found.add((row, Reason(messages["reason"][at])))
        return sorted(found)

    def rejection(self, row: int, reason: Reason | None = None) -> Rejection:
        reason, (record,) = reason or Reason(self.reasons[row]), self.batch.table.take(slice(row, row + 1)).records()
        detail = "no pipeline has its topic, or the name in its `pipeline`"
        sensors = [name for pipeline, _ in self.as_read(row) for name in pipeline.config.sensors]
        for pipeline, message in self.as_read(row):
            if message["reason"] == reason:
                detail = explain(pipeline.plan, reason, record, message["sensor"], message["culprit"], sensors)
                break
        return Rejection(reason, detail, self.batch.place(row), record)

    def rejections(self, but: Sequence[Reason] = (), admits: Callable[[int], bool] = bool) -> Iterator[Rejection]:
        """`admits` is asked with the reason of each, before the slow work of explaining it."""
        yield from (stray for stray in self.strays if admits(stray.reason))
        yield from (self.rejection(row, reason) for row, reason in self.overruled() if admits(reason))
        if self.reasons.any():
            rows = np.flatnonzero((self.reasons != Reason.ACCEPTED) & ~np.isin(self.reasons, but))
            yield from map(self.rejection, compress(rows.tolist(), map(admits, self.reasons[rows].tolist())))
