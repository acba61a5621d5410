"""`kalmix replay`: recorded logs through the engine."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, cast

from rich.console import Console
from rich.progress import Progress

from kalmix.adapters.formats import pieces
from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.formats.logs import read_log
from kalmix.adapters.output import is_stream, open_output
from kalmix.adapters.tables import Batch, Records
from kalmix.adapters.writers import writer_for
from kalmix.adapters.writers.text import JsonLines
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.core.partitioning import ScannedError, whole_pipelines
from kalmix.errors import KalmixError
from kalmix.intake.hints import hints_for
from kalmix.replay.dask.pool import Cluster
from kalmix.replay.dask.rounds import Replay, shared_path
from kalmix.replay.files import split_sensor
from kalmix.replay.smoothing import Smoother
from kalmix.replay.summary import Summary, say
from kalmix.replay.timeline import Times, Unfolded, in_time_order, merge, pace


@dataclass(frozen=True)
class Options:
    config: Path
    inputs: Sequence[Path]
    output: Path | None = None
    rejects: Path | None = None
    events: Path | None = None
    speed: float | None = None
    format: str | None = None
    order: str = "auto"
    smooth: bool = False
    cluster: Cluster = field(default_factory=Cluster)
    client: Any = None  # of that cluster, once it is open
    scanned: frozenset[str] = frozenset()  # the pipelines found to hold scans


class _DisorderError(Exception):
    pass


def _labelled(batches: Iterator[Batch], sensor: str | None) -> Iterator[Batch]:
    for batch in batches:
        if sensor:
            batch.table = Records(
                [each | {"sensor": sensor} for each in batch.table.records()], batch.table.nan_is_absent
            )
        yield batch


def _hints(engine: Engine, chosen_format: str | None) -> Hints:
    return hints_for(engine.config.input, [pipeline.plan for pipeline in engine.pipelines.values()], chosen_format)


def _ordering(engine: Engine) -> Times:
    is_zoned = any(pipeline.zones for pipeline in engine.pipelines.values())
    return Unfolded(engine.times, engine.folds) if is_zoned else engine.times


@contextmanager
def open_logs(
    engine: Engine, paths: Sequence[Path], chosen_format: str | None = None, also: Sequence[str] = ()
) -> Iterator[tuple[list[BufferedReader], Iterable[Batch]]]:
    if folder := next((path for path in paths if path.is_dir()), None):
        raise KalmixError(f"{folder} is a folder; `kalmix export` turns a daemon's state folder into a log")
    hints = _hints(engine, chosen_format)
    hints = replace(hints, names=hints.names | set(map(plain_name, also)))
    with ExitStack() as stack:
        files = [
            cast(BufferedReader, sys.stdin.buffer)
            if str(p) == "-"
            else stack.enter_context(split_sensor(p)[1].open("rb"))
            for p in paths
        ]
        logs = [
            _labelled(read_log(file, str(split_sensor(path)[1]), hints), split_sensor(path)[0])
            for file, path in zip(files, paths, strict=True)
        ]
        yield files, merge(logs, _ordering(engine))


def _watch_order(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """A broker's capture is left as it came, so that it replays as it ran."""
    for outcome in outcomes:
        if not outcome.batch.is_captured and any(read["disordered"].any() for _, _, read in outcome.readings):
            raise _DisorderError
        yield outcome


def _outcomes(
    stack: ExitStack, engine: Engine, options: Options, text: BinaryIO | None = None, quiet: bool = False
) -> tuple[list[BufferedReader], Iterable[Outcome]]:
    if any(path.is_dir() for path in options.inputs):
        from kalmix.live.recording import replay_state

        if len(options.inputs) > 1 or options.speed:
            raise KalmixError("a state folder is replayed by itself, and flat out; `kalmix export` turns it into a log")
        return [], replay_state(options.inputs[0], engine, say)
    files, batches = stack.enter_context(open_logs(engine, options.inputs, options.format))
    if options.order == "time":
        batches = in_time_order(batches, _ordering(engine))
    outcomes: Iterable[Outcome]
    if options.client:
        path, *others = options.inputs
        as_it_is = not others and options.order != "time" and split_sensor(path)[0] is None
        shared = shared_path(options.client, path)
        lines = pieces.as_lines(files[0], str(path), _hints(engine, options.format), shared) if as_it_is else None
        spread = Replay(options.client, engine, whole_pipelines(engine.config) | options.scanned, text, quiet)
        outcomes = spread.outcomes(lines or pieces.decoded(batches))
    else:
        outcomes = map(engine.process, pace(batches, engine.times, options.speed) if options.speed else batches)
    return [file for file in files if file.seekable()], _watch_order(outcomes) if options.order == "auto" else outcomes


def _run(options: Options) -> None:
    kind, engine = writer_for(options.output), Engine.from_file(options.config)
    # The bar would tangle with estimates on the same terminal.
    show_bar = sys.stderr.isatty() and (options.output is not None or not sys.stdout.isatty())
    with ExitStack() as stack:
        smoother = stack.enter_context(closing(Smoother(engine))) if options.smooth else None
        out = stack.enter_context(open_output(options.output))
        files, outcomes = _outcomes(stack, engine, options, out if kind is JsonLines else None)
        summary = Summary(
            engine, *(stack.enter_context(open_output(p)) if p else None for p in (options.rejects, options.events))
        )
        layouts = {name: pipeline.decisions.layout for name, pipeline in engine.pipelines.items()}
        writer = stack.enter_context(closing(kind(out, layouts)))
        engine.warm_up()
        gc.freeze()  # or each collection walks everything that numba loaded
        with Progress(console=Console(stderr=True), transient=True, disable=not show_bar, redirect_stdout=False) as bar:
            task = bar.add_task("Replaying", total=sum(os.fstat(file.fileno()).st_size for file in files) or None)
            for outcome in outcomes:
                (smoother or writer).write(outcome.estimates)
                summary.add(outcome)
                if options.order != "auto":  # else this run may yet be thrown away
                    summary.show_news()
                bar.update(task, completed=sum(file.tell() for file in files))
        for blocks in smoother.smoothed() if smoother else ():
            writer.write(blocks)
        summary.conclude()


def _try_quietly(options: Options) -> None:
    with ExitStack() as stack:
        engine = Engine.from_file(options.config)
        engine.warm_up()
        gc.freeze()
        for _ in _outcomes(stack, engine, replace(options, speed=None), quiet=True)[1]:
            pass


def replay(options: Options) -> None:
    """Logs are taken to be in order until one proves not to be, so an ordered one is read once, as a stream."""
    outputs = [path for path in (options.output, options.rejects, options.events) if path]
    inputs = [split_sensor(path)[1] for path in options.inputs]
    if options.smooth:
        if options.speed or any(path.is_dir() for path in inputs):
            raise KalmixError("--smooth needs logs, flat out; `kalmix export` turns a state folder into one")
        options = replace(options, order="time")
    if options.cluster and (options.smooth or options.speed or any(path.is_dir() for path in inputs)):
        raise KalmixError("--workers and --scheduler are for logs, flat out, and not for --smooth")
    rereadable, streams = all(path.is_file() for path in inputs), not options.output or any(map(is_stream, outputs))
    if options.order == "auto" and not rereadable:
        options = replace(options, order="file")
    writer_for(options.output)
    with ExitStack() as stack:
        if options.cluster:
            Engine.from_file(options.config).warm_up()  # here, so that local workers find the kernels compiled
            options = replace(options, client=stack.enter_context(options.cluster.client()))
        _until_settled(options, rereadable, tries_first=rereadable and bool(streams or options.speed))


def _until_settled(options: Options, rereadable: bool, tries_first: bool) -> None:
    """Start again with whatever a run finds out about its input. What went to a stream could not be taken back."""
    order = options.order
    while True:
        try:
            if tries_first and (options.order == "auto" or options.client):
                _try_quietly(options)
                _run(replace(options, order="file") if options.order == "auto" else options)
            else:
                _run(options)
            break
        except _DisorderError:
            options = replace(options, order="time")
        except ScannedError as error:
            if not rereadable:
                raise KalmixError(f"{error} holds scans, so it cannot be split; give it `whole = true`") from None
            options = replace(options, scanned=options.scanned | {str(error)})
    if options.order != order:
        say("Some rows were out of order by more than `lateness`, so the input was replayed in time order.")
