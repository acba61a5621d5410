"""Recorded batches on one time line: merged across files, and paced."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from kalmix.adapters.tables import Batch, Records, Rejection, Table
from kalmix.engine.estimator import Floats

Times = Callable[[Table], Floats]

_MERGED_ROWS = 2048
_LONGEST_WAIT = 10.0  # seconds of the wall clock, so that a gap or a wild time does not stall a paced replay


def _timed(batches: Iterable[Batch], times: Times, unreadable: list[Rejection]) -> Iterator[tuple[Any, ...]]:
    """Each row, after the time to merge it at. A row with no time, or a lone wild one, keeps its place in its file."""
    latest = -np.inf
    for batch in batches:
        unreadable += batch.unreadable
        if len(batch):
            own = np.nan_to_num(times(batch.table), nan=-np.inf, posinf=-np.inf)
            following = np.append(own[1:], own[-1])
            at = np.maximum.accumulate(
                np.maximum(np.where(following == -np.inf, own, np.minimum(own, following)), latest)
            )
            latest = at[-2] if len(at) > 1 else latest  # the last row had nothing after it to be checked against
            yield from zip(at.tolist(), batch.table.records(), batch.files or (), batch.lines or (), strict=True)


def merge(sources: Sequence[Iterable[Batch]], times: Times) -> Iterator[Batch]:
    if len(sources) == 1:
        yield from sources[0]
        return
    unreadable: list[Rejection] = []
    rows = heapq.merge(*(_timed(source, times, unreadable) for source in sources), key=itemgetter(0))
    while (chunk := list(islice(rows, _MERGED_ROWS))) or unreadable:
        _, records, files, lines = zip(*chunk, strict=True) if chunk else ((), (), (), ())
        yield Batch(Records(list(records)), files, lines, unreadable=unreadable.copy())
        unreadable.clear()


def pace(batches: Iterable[Batch], times: Times, speed: float) -> Iterator[Batch]:
    """Release each row when it is due, at `speed` times the recorded rate."""
    due, latest = None, np.nan
    for batch in batches:
        yield Batch(Records([]), unreadable=batch.unreadable)
        due, first = due or time.monotonic(), 0
        for row, recorded in enumerate(times(batch.table).tolist()):
            step = (recorded - latest) / speed
            if step > 0:
                due += min(step, _LONGEST_WAIT)
                if due > time.monotonic():
                    yield batch.take(slice(first, row))
                    first = row
                    time.sleep(max(due - time.monotonic(), 0))
            if np.isfinite(recorded) and not -_LONGEST_WAIT < step <= 0:
                latest = recorded
        yield batch.take(slice(first, None))
