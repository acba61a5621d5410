"""`kalmix pack` and `kalmix unpack`. Cells keep the log's own names and units, so that one config replays both."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.output import open_output, require_json_lines
from kalmix.adapters.tables import Batch, Cells, Record
from kalmix.config.base import TOPIC_PREFIX
from kalmix.config.evidence import DriftPipeline
from kalmix.core.engine import Engine
from kalmix.errors import KalmixError, counted
from kalmix.intake.cells import TimeReader, is_null
from kalmix.intake.view import Names, View
from kalmix.packing import archive
from kalmix.packing.archive import MOST_MESSAGES, Columns, Log
from kalmix.replay.command import open_logs
from kalmix.replay.summary import say

_TOPIC, _STAMP = "\0topic", "\0stamp"  # of a broker's capture; no config can name these


def _plain(cell: Any, nan_is_absent: bool) -> Any:
    """As JSON can hold it."""
    cell = cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if nan_is_absent and math.isnan(cell) else str(cell)
    return None if is_null(cell) else cell if isinstance(cell, str | int | float | list | dict) else str(cell)


def _in_seconds(cells: Cells, reader: TimeReader, nan_is_absent: bool) -> list[Any]:
    """Dates become numbers, which take far less room, unless the config would then read them differently."""
    if reader.format or reader.scale != 1.0 or (isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf"):
        return list(cells)
    pairs = zip(cells, reader.column(cells, nan_is_absent).tolist(), strict=True)
    return [time if math.isfinite(time) and not isinstance(cell, int) else cell for cell, time in pairs]


def _read(engine: Engine, batches: Iterable[Batch]) -> Log:
    plans = [pipeline.plan for pipeline in engine.pipelines.values()]
    names = Names(name for plan in plans for name in plan.names.exact if not name.startswith(TOPIC_PREFIX))
    clocks = {column for plan in plans for column in plan.times.values()}
    readers = Counter(column.name for column in clocks.union(*(plan.columns for plan in plans)))
    times = {column.name: column.reader for column in clocks if readers[column.name] == 1 and not column.date}
    columns: Columns = defaultdict(list)
    count = 0
    for batch in batches:
        for rejection in batch.unreadable:
            raise KalmixError(f"{rejection.place}: {rejection.detail}; mend or remove it, so that nothing is lost")
        view = View(batch, names)
        stamps = batch.stamps  # only one time of receipt is kept, and a message's own time is judged by the true one
        if stamps is not None and batch.arrivals is not None:
            stamps = np.fmax(stamps, batch.arrivals)
        found = {name: view.column(name) for name in sorted(names.exact)} | {_TOPIC: batch.topics, _STAMP: stamps}
        for name, cells in found.items():
            if cells is not None:
                if isinstance(reader := times.get(name), TimeReader):
                    cells = _in_seconds(cells, reader, view.nan_is_absent)
                columns[name] += [None] * (count - len(columns[name]))
                columns[name] += [_plain(cell, view.nan_is_absent or name == _STAMP) for cell in cells]
        count += len(batch)
        if count > MOST_MESSAGES:
            raise KalmixError(f"a packed file holds at most {MOST_MESSAGES:,} messages; split the log")
    readings = list(dict.fromkeys(column.name for plan in plans for column in plan.columns))
    serials = {_STAMP, *(name for column in clocks for name in (column.name, column.date))}
    serials |= {plan.config.source("message_id", sensor)[0] for plan in plans for sensor in plan.times}
    log = Log({}, {}, {})
    for name, cells in columns.items():
        part = log.values if name in readings else log.serials if name in serials else log.sources
        part[name] = cells + [None] * (count - len(cells))
    if not (count and log.values):
        raise KalmixError(
            f"no message has {' or '.join(readings[:6])}; `kalmix check CONFIG INPUT` shows how it is read"
        )
    return log


def pack(config: Path, source: Path, output: Path, huffman: bool, log_format: str | None) -> None:
    engine = Engine.from_file(config)
    drifts = [each for each in engine.config.pipelines.values() if isinstance(each, DriftPipeline)]
    with open_logs(engine, [source], log_format) as (_, batches):
        log = _read(engine, batches)
    packed, coded = archive.pack(log, drifts[0].rates if drifts else DriftPipeline(kind="drift").rates, huffman)
    with open_output(output) as file:
        file.write(packed)
    kept = ", ".join(name.lstrip("\0") for name in (*log.serials, *log.sources, *log.values))
    say(f"{counted(len(log), 'message')} in {len(packed):,} bytes, of which the values take {coded:,}. Kept: {kept}")


def _records(columns: Columns) -> Iterator[Record]:
    for row in zip(*columns.values(), strict=True):
        record = {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
        topic, stamp = record.pop(_TOPIC, None), record.pop(_STAMP, None)
        yield {"tst": stamp, "topic": topic, "payload": record} if _TOPIC in columns or _STAMP in columns else record


def unpack(source: Path, output: Path | None) -> None:
    require_json_lines(output)
    try:
        log = archive.unpack(source.read_bytes())
    except KalmixError as error:
        raise KalmixError(f"{source}: {error}") from None
    with open_output(output) as file:
        file.writelines(orjson.dumps(record) + b"\n" for record in _records(log.serials | log.sources | log.values))
