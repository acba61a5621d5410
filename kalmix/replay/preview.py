"""`kalmix check CONFIG INPUT`: how the first messages of a log are read."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from kalmix.adapters.formats.hints import plain_name
from kalmix.adapters.tables import Record, value_at
from kalmix.config import Config
from kalmix.core.engine import Engine
from kalmix.core.pipeline import Pipeline
from kalmix.errors import KalmixError
from kalmix.intake.cells import NumberReader
from kalmix.replay.command import open_logs

_EPOCH = datetime.fromtimestamp(0, UTC)


def _describe(pipeline: Pipeline, message: Any, record: Record) -> Iterator[str]:
    plan, time = pipeline.plan, float(message["time"])
    when = f"{_EPOCH + timedelta(seconds=time):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC" if time > 1e8 else f"{time:g} s"
    yield f"pipeline {pipeline.name}, key {pipeline.keys.names[message['slot']]!r}, time {when}"
    used = {pipeline.config.source(field)[0] for field in ("time", "key", "sensor", "message_id")}
    for sensor in list(plan.quantities)[message["sensor"] : message["sensor_stop"]]:
        shown = []
        for quantity, column in zip(plan.quantities[sensor], plan.sources[sensor], strict=True):
            used.add(column.name)
            if not math.isnan(value := message["values"][plan.columns.index(column)]):
                text = (
                    f"{value:.10g}" if isinstance(column.reader, NumberReader) else repr(value_at(record, column.name))
                )
                shown.append(f"{quantity.name} = {text}")
        yield f"  {f'sensor {sensor}: ' if sensor else ''}{', '.join(shown) or 'no reading'}"
    paths = [f"{plain_name(path)}." for path in used]
    if unused := [name for name in record if not any(path.startswith(f"{plain_name(name)}.") for path in paths)]:
        yield f"  not used: {', '.join(map(repr, unused))}"


def preview(config: Config, path: Path, count: int, chosen_format: str | None) -> None:
    engine, seen = Engine(config), 0
    with open_logs(engine, [path], chosen_format) as (_, batches):
        for batch in batches:
            for rejection in batch.unreadable[: count - seen]:
                print(f"{rejection.place}: rejected, {rejection.reason.label}: {rejection.detail}")
            for row in range(min(len(batch), count - seen)):
                outcome = engine.process(batch.take(slice(row, row + 1)))
                for rejection in outcome.rejections():
                    print(f"{rejection.place}: rejected, {rejection.reason.label}: {rejection.detail}")
                for pipeline, message in outcome.as_read(0):
                    if not message["reason"]:
                        lines = _describe(pipeline, message, outcome.batch.table.records()[0])
                        print(f"{batch.place(row)}: " + "\n".join(lines))
            seen += len(batch) + len(batch.unreadable)
            if seen >= count:
                break
    if not engine.accepted:
        raise KalmixError(f"{path}: none of its first messages would be accepted")
