"""A replay's three stages, as they run on Dask's workers. Each is a pure function, so a lost one is simply run again.

Pieces are read side by side. Each partition then sees every message, so that its clock is a single process's, but keeps
only its own keys. Last, each piece's estimates are put back in order, and printed side by side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.formats.pieces import Piece
from kalmix.adapters.tables import Cells, Columns, Rejection
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.config import Config
from kalmix.core.engine import Engine, number
from kalmix.core.partitioning import Partitioning, ScannedError
from kalmix.engine.stream.estimates import Estimates, joined
from kalmix.engine.stream.estimator import Floats, Snapshot
from kalmix.engine.stream.reasons import Reason
from kalmix.intake.cells import NumberReader, TimeReader
from kalmix.intake.plan import Plan
from kalmix.intake.view import Names, View

_FATE = np.dtype([(name, np.int16) for name in ("reason", "sensor", "culprit", "readings", "disordered")])


@dataclass(frozen=True)
class Parcel:
    """Dask would search a bare list for tasks, and pack each item apart."""

    content: Any
    size: int = 0

    def __sizeof__(self) -> int:
        """By which Dask takes a task to its data, and not the other way."""
        return self.size


@dataclass
class Fate:
    """What became of one batch in one partition."""

    length: int
    captured: bool
    strays: list[Rejection]
    readings: list[tuple[str, NDArray[Any], NDArray[Any]]]  # by pipeline, the rows that are this partition's
    estimates: int


@dataclass
class Report:
    snapshot: Snapshot = field(default_factory=dict)
    totals: dict[str, Floats] = field(default_factory=dict)  # by pipeline
    fates: list[list[Fate]] = field(default_factory=list)  # by piece and batch
    scanned: str | None = None  # a pipeline that should not have been split


def _number_readers(plans: Sequence[Plan]) -> dict[str, NumberReader]:
    """For each name whose cells can be turned into numbers ahead of time without changing how they are then read."""
    found: dict[str, set[Any]] = {}
    for plan in plans:
        for column in plan.columns:
            reader = column.reader
            plain = isinstance(reader, NumberReader) and not (reader.missing or hasattr(reader, "nothing"))
            found.setdefault(column.name, set()).add(NumberReader() if plain else None)
        for column in plan.times.values():
            found.setdefault(column.name, set()).add(
                column.reader if column.reader == TimeReader() and not column.date else None
            )
        for name in plan.names.exact - {column.name for column in (*plan.columns, *plan.times.values())} | {
            *plan.config.when
        }:
            found.setdefault(name, set()).add(None)
        for text in ("key", "sensor", "message_id"):
            for sensor in plan.times:
                found[plan.config.source(text, sensor)[0]] = {None}
    return {name: reader for name, (reader, *others) in found.items() if reader and not others}


def _compact(cells: Cells, reader: NumberReader | None, nan_is_absent: bool) -> Cells:
    """For a table in which NaN is absent."""
    if reader and not np.isinf(numbers := reader.column(cells, nan_is_absent)).any():
        return numbers
    if isinstance(cells, np.ndarray):
        return cells
    if set(map(type, cells)) == {str}:  # each distinct text is then pickled once
        return list(map({text: text for text in set(cells)}.__getitem__, cells))
    return [math.inf if isinstance(cell, float) and math.isnan(cell) and not nan_is_absent else cell for cell in cells]


def read(config: Config, piece: Piece) -> Parcel:
    """Batches with only the columns that the config reads, as arrays where they can be."""
    plans = [pipeline.plan for pipeline in Engine(config).pipelines.values()]
    names, readers, batches = Names(name for plan in plans for name in plan.names.exact), _number_readers(plans), []
    for batch in piece.batches():
        view = View(batch, names)
        found = ((name, view.column(name)) for name in names.exact)
        columns = {
            name: _compact(cells, readers.get(name), view.nan_is_absent) for name, cells in found if cells is not None
        }
        batches.append(replace(batch, table=Columns(columns, len(batch), True), files=None, lines=None))
    return Parcel(batches, 8 * len(names.exact) * sum(map(len, batches)))


def advance(config: Config, partitioning: Partitioning, index: int, state: Parcel, *pieces: Parcel) -> list[Parcel]:
    """Each piece's estimates, by batch; and last the `Report`."""
    engine, report, made = Engine(config), Report(), []
    if state.content:
        engine.restore(state.content)
    engine.keep_to(partitioning, index)
    for piece in pieces:
        fates, blocks = [], []
        for batch in piece.content:
            try:
                outcome, readings = engine.process(batch), []
            except ScannedError as error:
                return [Parcel(Report(scanned=str(error)))] * (len(pieces) + 1)
            for pipeline, rows, messages in outcome.readings:
                own = np.flatnonzero(messages["reason"] != Reason.ELSEWHERE.value)
                fate = np.empty(len(own), _FATE)
                for name in _FATE.names or ():
                    fate[name] = messages[name][own]
                readings.append((pipeline.name, (own if rows is None else rows[own]).astype(np.int32), fate))
            strays = outcome.strays[len(batch.unreadable) if index else 0 :]
            blocks.append([block.copy() for block in outcome.estimates])
            fates.append(Fate(len(batch), batch.is_captured, strays, readings, sum(map(len, outcome.estimates))))
        report.fates.append(fates)
        made.append(Parcel(blocks, sum(block.numbers.nbytes for own in blocks for block in own)))
    report.snapshot = engine.snapshot()
    report.totals = {name: pipeline.kind.totals() for name, pipeline in engine.pipelines.items()}
    return [*made, Parcel(report)]


def _in_order(blocks: Sequence[Estimates]) -> Estimates:
    if len(blocks) == 1:
        return blocks[0]
    whole = joined(blocks)
    order = np.argsort(whole.rows, kind="stable")
    if whole.events:
        whole.events = whole.events.take(np.argsort(places := np.argsort(order)[whole.events.rows], kind="stable"))
        whole.events.rows = np.sort(places)
    return replace(whole.take(order), events=whole.events)


def write(last_seq: int, as_text: bool, *partitions: Parcel) -> Parcel:
    """One piece's estimates, as JSON Lines or by batch, and its events."""
    writer, layouts, texts, batches, events = JsonWriter(), {}, [], [], []  # type: ignore[var-annotated]
    for parts in zip(*(partition.content for partition in partitions), strict=True):
        by_pipeline: dict[str, list[Estimates]] = {}
        for block in (block for part in parts for block in part):
            by_pipeline.setdefault(block.pipeline, []).append(
                replace(block, layout=layouts.setdefault(block.pipeline, block.layout))
            )
        blocks = list(map(_in_order, by_pipeline.values()))
        last_seq = number(blocks, last_seq)
        events += writer.lines([block.events for block in blocks if block.events])
        if as_text:
            texts.append(bytes(writer.text(blocks)))
        else:
            batches.append(blocks)
    return Parcel((texts, batches, events), sum(map(len, texts)) or sum(each.size for each in partitions))


def identity_of(path: Path) -> tuple[int, int, int] | None:
    found = path.stat() if path.is_file() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def end_of(written: Parcel, start: int) -> int:
    return start + sum(map(len, written.content[0]))


def store(written: Parcel, path: Path, start: int) -> Parcel:
    """Put the text in its place in the output, which spares it the journey to the client."""
    texts, *rest = written.content
    with path.open("r+b") as file:
        file.seek(start)
        file.writelines(texts)
    return Parcel(([], *rest))
