"""`kalmix run`: put the daemon together from the command line's choices."""

import asyncio
import gc
import hashlib
import logging
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import orjson
import platformdirs

from kalmix.adapters.output import Appender
from kalmix.config import load_config
from kalmix.errors import KalmixError
from kalmix.intake.hints import hints_for
from kalmix.live.daemon import Daemon, Sink
from kalmix.live.link import broker_at
from kalmix.live.network import NetworkSource
from kalmix.live.publications import Publication
from kalmix.live.signals import on_stop_signal
from kalmix.live.sources import FileSource, Source
from kalmix.live.state_folder import OnChange, StateFolder
from kalmix.live.web import listen, serve
from kalmix.view.page import page

log = logging.getLogger("kalmix")


@dataclass(frozen=True)
class Options:
    config: Path
    broker: str
    state: Path
    on_change: OnChange
    follow: Sequence[Path]
    outputs: Sequence[Path]
    http: str | None
    tiles: str | None = None


def default_state(config: Path) -> Path:
    digest = hashlib.sha256(bytes(config.resolve())).hexdigest()[:8]
    return platformdirs.user_state_path("kalmix") / f"{config.stem}-{digest}"


def _sink(write: Callable[[bytes], object]) -> Sink:
    return lambda publications: (
        write(b"".join(p.payload + b"\n" for p in publications if p.subject == "estimate")) if publications else None
    )


def _to_standard_output(text: bytes) -> None:
    try:
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise KalmixError("standard output was closed") from None


def _log_asides(publications: Sequence[Publication]) -> None:
    for publication in publications:
        if publication.subject == "rejection":
            log.warning("rejected", extra={"rejection": orjson.loads(publication.payload)})
        elif publication.subject == "event":
            log.info("event", extra={"details": orjson.loads(publication.payload)})


async def _run(daemon: Daemon, listener: socket.socket | None, html: bytes) -> None:
    on_stop_signal(daemon.stop)
    async with AsyncExitStack() as stack:
        if listener:
            await stack.enter_async_context(serve(daemon.status, listener, html))
        gc.freeze()  # or each collection walks everything that numba loaded
        await daemon.run()


def run(options: Options) -> None:
    config = load_config(options.config)
    broker = None if options.broker == "none" else broker_at(options.broker, config.mqtt, options.config.parent)
    if broker is None and not ((options.follow or config.sources) and options.outputs):
        raise KalmixError("with no broker, give --output, and --follow or a config with sources")
    # Each file once, however it was spelt. A link keeps its own name, because rotation may point it elsewhere.
    follow = dict.fromkeys(path.parent.resolve() / path.name for path in options.follow)
    outputs, state, html = dict.fromkeys(options.outputs), options.state, page(options.tiles)
    with ExitStack() as stack:
        # Before the state folder, so that a mistake shows without a wait for the compiler.
        listener = None if options.http == "none" else stack.enter_context(listen(options.http))
        writers = [
            _to_standard_output if str(p) == "-" else stack.enter_context(closing(Appender(p))).write for p in outputs
        ]
        store = stack.enter_context(closing(StateFolder(config, state, time.time(), options.on_change)))
        for change in store.changes:
            log.warning(change)
        keys = sum(len(pipeline.keys) for pipeline in store.engine.pipelines.values())
        log.info("started", extra={"state": str(state), "keys": keys, "seq": store.engine.seq})
        hints = hints_for(config.input, [pipeline.plan for pipeline in store.engine.pipelines.values()])
        sources: list[Source] = [stack.enter_context(closing(FileSource(path, store.notes, hints))) for path in follow]
        for source in sources:  # or a log that is rotated before its first line is read would pass for an old one
            store.note(source.name, source.cursor())
        sources += [NetworkSource(name, feed, store.notes, hints) for name, feed in config.sources.items()]
        sinks = [_sink(write) for write in writers]
        if broker is None:  # there is no rejects or events topic to look at
            sinks.append(_log_asides)
        asyncio.run(_run(Daemon(store, broker, sources, sinks), listener, html))
        log.info("stopped", extra={"accepted": store.engine.accepted, "rejected": dict(store.engine.rejected)})
