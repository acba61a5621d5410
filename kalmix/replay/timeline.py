"""Recorded batches on one time line: merged across files, sorted, and paced."""

import heapq
import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.tables import Batch, Records, Rejection, if_any
from kalmix.engine.stream.estimator import Floats

type Times = Callable[[Batch], Floats]
type Row = tuple[Any, ...]  # the time to place it at, its record, file, line, topic, stamp, `nan_is_absent`, arrival

_ROWS = 2048
_LONGEST_WAIT = 10.0  # seconds of the wall clock, so that a gap or a wild time does not stall a paced replay


class Unfolded:
    """Times to order rows by. In the hour that a zone has twice, each is placed by the row before it in its file."""

    def __init__(self, times: Times, folds: Callable[[Batch, Floats], Floats | None]) -> None:
        self._times, self._folds = times, folds
        self._last: dict[str, float] = {}  # by file

    def __call__(self, batch: Batch) -> Floats:
        times = self._times(batch)
        folds = self._folds(batch, times)
        steps = repeat(0.0) if folds is None else folds.tolist()
        for row, (file, own, fold) in enumerate(zip(batch.files or repeat(""), times.tolist(), steps, strict=False)):
            # The nearer meaning, with a step back counted double, since most files run forwards.
            if fold and self._last.get(file, own) - own > fold / 3:
                times[row] = own = own + fold
            if math.isfinite(own):
                self._last[file] = own
        return times


def _rows(batch: Batch, at: Floats) -> Iterator[Row]:
    stamps = repeat(math.nan) if batch.stamps is None else batch.stamps.tolist()
    parts = (batch.table.records(), batch.files or (), batch.lines or (), batch.topics or repeat(None), stamps)
    arrivals = repeat(math.nan) if batch.arrivals is None else batch.arrivals.tolist()
    return zip(at.tolist(), *parts, repeat(batch.table.nan_is_absent), arrivals, strict=False)


def _batches(rows: Iterator[Row], unreadable: list[Rejection]) -> Iterator[Batch]:
    while (chunk := list(islice(rows, _ROWS))) or unreadable:
        yield Batch(Records([]), unreadable=unreadable.copy())
        unreadable.clear()
        for (has_topics, nan_is_absent), run in groupby(chunk, lambda row: (row[4] is not None, row[6])):
            _, records, files, lines, topics, stamps, _, arrivals = zip(*run, strict=True)
            table = Records(list(records), nan_is_absent)
            yield Batch(
                table, files, lines, topics if has_topics else None, if_any(arrivals), stamps=np.array(stamps, float)
            )


def _in_file_order(batches: Iterable[Batch], times: Times, unreadable: list[Rejection]) -> Iterator[Row]:
    """A row with no time, or a lone wild one, keeps its place in its file."""
    latest = -np.inf
    for batch in batches:
        unreadable += batch.unreadable
        if len(batch):
            own = np.nan_to_num(times(batch), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            following = np.append(own[1:], own[-1])
            at = np.maximum.accumulate(
                np.maximum(np.where(following == -np.inf, own, np.minimum(own, following)), latest)
            )
            latest = at[-2] if len(at) > 1 else latest  # the last row had nothing after it to be checked against
            yield from _rows(batch, at)


def merge(sources: Sequence[Iterable[Batch]], times: Times) -> Iterable[Batch]:
    if len(sources) == 1:
        return sources[0]
    unreadable: list[Rejection] = []
    rows = heapq.merge(*(_in_file_order(source, times, unreadable) for source in sources), key=itemgetter(0))
    return _batches(rows, unreadable)


def _plain(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.generic) else str(cell)


def in_time_order(batches: Iterable[Batch], times: Times) -> Iterator[Batch]:
    """In a temporary database, so that a log need not fit in memory. A row with no time follows the one before."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE rows (time REAL, json BLOB)")
        before = -math.inf
        for batch in batches:
            yield Batch(Records([]), unreadable=batch.unreadable)
            rows = []
            for row in _rows(batch, times(batch)):
                before = row[0] if math.isfinite(row[0]) else before
                rows.append((before, orjson.dumps(row, _plain, orjson.OPT_SERIALIZE_NUMPY)))
            database.executemany("INSERT INTO rows VALUES (?, ?)", rows)
        ordered = database.execute("SELECT json FROM rows ORDER BY time, rowid")
        yield from _batches((orjson.loads(text) for (text,) in ordered), [])


def pace(batches: Iterable[Batch], times: Times, speed: float) -> Iterator[Batch]:
    """Release each row when it is due, at `speed` times the recorded rate."""
    due, latest = None, np.nan
    for batch in batches:
        yield Batch(Records([]), unreadable=batch.unreadable)
        due, first = due or time.monotonic(), 0
        for row, recorded in enumerate(times(batch).tolist()):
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
