"""`kalmix replay`: recorded logs through the engine."""

import gc
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import orjson
from rich.console import Console
from rich.progress import Progress

from kalmix.adapters.json_writer import JsonWriter
from kalmix.adapters.output import open_output
from kalmix.adapters.readers import read_log
from kalmix.adapters.tables import Batch, Rejection
from kalmix.core import Engine
from kalmix.engine.reasons import Reason
from kalmix.engine.tracking.tracker import Tracker
from kalmix.errors import KalmixError
from kalmix.outcome import Outcome
from kalmix.timeline import merge, pace

_SHOWN = 5  # rejections for each reason


def say(text: str) -> None:
    print(
        text if text.isprintable() else repr(text)[1:-1], file=sys.stderr
    )  # a message's text cannot drive the terminal


@contextmanager
def open_logs(engine: Engine, paths: Sequence[Path]) -> Iterator[tuple[list[BufferedReader], Iterator[Batch]]]:
    with ExitStack() as stack:
        files = [
            cast(BufferedReader, sys.stdin.buffer) if str(p) == "-" else stack.enter_context(p.open("rb"))
            for p in paths
        ]
        yield files, merge([read_log(file, str(path)) for file, path in zip(files, paths, strict=True)], engine.times)


class _Report:
    """The first few rejections of each reason on standard error, and all of them in a file if one is given."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file = file
        self._shown: Counter[Reason] = Counter()
        self.readings = False  # a tracker with an `initial` accepts messages that hold none

    def _note(self, rejection: Rejection) -> None:
        self._shown[rejection.reason] += 1
        if self._shown[rejection.reason] <= _SHOWN and rejection.reason != Reason.DUPLICATE:
            say(f"{rejection.place}: {rejection.reason.label}: {rejection.detail}")
        if self._file:
            self._file.write(rejection.as_json() + b"\n")

    def add(self, outcome: Outcome) -> None:
        for rejection in outcome.batch.unreadable:
            self._note(rejection)
        rows = np.flatnonzero(outcome.reasons)
        for row, reason in zip(rows.tolist(), outcome.reasons[rows].tolist(), strict=True):
            if self._file or self._shown[reason] < _SHOWN:
                self._note(outcome.rejection(row))
        if not self.readings:
            self.readings = any(
                pipeline.config.kind != "track" or read["readings"][read["reason"] == 0].any()
                for pipeline, _, read in outcome.readings
            )


def _note_event(engine: Engine, file: BinaryIO | None, event: dict[str, Any]) -> None:
    engine.tally.events += 1
    if file:
        file.write(orjson.dumps(event) + b"\n")
    elif engine.tally.events <= 2 * _SHOWN:
        say(f"event: {orjson.dumps(event).decode()}")


def _summary(engine: Engine) -> str:
    rejected = sum(engine.rejected.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in engine.rejected.most_common())
    messages = f"{engine.accepted:,} messages accepted, {rejected:,} rejected" + (f" ({reasons})" if rejected else "")
    events = f"; {engine.tally.events:,} events" if engine.tally.events else ""
    return f"{messages}; {engine.tally.estimates:,} estimates{events}"


def _sensor_fits(engine: Engine) -> Iterator[str]:
    for name, pipeline in engine.pipelines.items():
        if isinstance(pipeline.estimator, Tracker):
            for sensor, fit in zip(pipeline.config.sensors, pipeline.estimator.sensor_fit(), strict=True):
                if fit["readings"]:
                    figure = fit["nis"] / fit["readings"]
                    yield f"  {name}, sensor {sensor}: reduced chi-squared {figure:.2f}, {fit['outliers']:,} outliers"


def _refuse_overwriting(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    for output in outputs:
        if output and output.is_file() and any(path.is_file() and output.samefile(path) for path in inputs):
            raise KalmixError(f"{output} is an input, and would be overwritten; choose another name")


def replay(
    config: Path,
    inputs: Sequence[Path],
    output: Path | None,
    rejects: Path | None,
    events: Path | None,
    speed: float | None,
) -> None:
    _refuse_overwriting([output, rejects, events], [config, *inputs])
    if output and output.suffix.lower() not in ("", ".jsonl", ".ndjson", ".json"):
        raise KalmixError(f"{output}: cannot write {output.suffix} files; use .jsonl")
    engine, writer = Engine.from_file(config), JsonWriter()
    # The bar would tangle with estimates on the same terminal.
    show_bar = sys.stderr.isatty() and (output is not None or not sys.stdout.isatty())
    with ExitStack() as stack:
        files: list[BufferedReader] = []
        if any(path.is_dir() for path in inputs):
            from kalmix.live.recording import replay_state

            if len(inputs) > 1 or speed:
                raise KalmixError(
                    "a state folder is replayed by itself, and flat out; `kalmix export` turns it into a log"
                )
            outcomes = replay_state(inputs[0], engine, say)
        else:
            files, batches = stack.enter_context(open_logs(engine, inputs))
            outcomes = map(engine.process, pace(batches, engine.times, speed) if speed else batches)
        out = stack.enter_context(open_output(output))
        report = _Report(stack.enter_context(open_output(rejects)) if rejects else None)
        engine.on_event = partial(_note_event, engine, stack.enter_context(open_output(events)) if events else None)
        engine.warm_up()
        gc.freeze()  # or each collection walks everything that numba loaded
        bar = stack.enter_context(
            Progress(console=Console(stderr=True), transient=True, disable=not show_bar, redirect_stdout=False)
        )
        files = [file for file in files if file.seekable()]
        task = bar.add_task("Replaying", total=sum(os.fstat(file.fileno()).st_size for file in files) or None)
        for outcome in outcomes:
            out.write(writer.text(outcome.estimates))
            out.flush()
            report.add(outcome)
            bar.update(task, completed=sum(file.tell() for file in files))
        bar.stop()
        for line in [_summary(engine), *_sensor_fits(engine)]:
            say(line)
        if not engine.accepted:
            raise KalmixError("no message was accepted" if engine.rejected else "the input holds no messages")
        if not report.readings:
            raise KalmixError("no message held a reading; `kalmix check CONFIG INPUT` shows how they are read")
        if not engine.tally.estimates:
            say("No position was determined. That takes more sensors than these readings came from, or an `initial`.")
