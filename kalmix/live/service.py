"""`kalmix run`: put the daemon together from the command line's choices."""

import asyncio
import gc
import hashlib
import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from kalmix.adapters.output import Appender
from kalmix.config import load_config
from kalmix.errors import KalmixError
from kalmix.live.daemon import Daemon, Sink
from kalmix.live.ledger import Ledger, OnChange
from kalmix.live.link import broker_at
from kalmix.live.sources import FileSource
from kalmix.live.web import serve

log = logging.getLogger("kalmix")


@dataclass(frozen=True)
class Options:
    config: Path
    broker: str
    state: Path | None
    on_change: OnChange
    follow: Sequence[Path]
    outputs: Sequence[Path]
    http: str | None


def default_state(config: Path) -> Path:
    digest = hashlib.sha256(bytes(config.resolve())).hexdigest()[:8]
    return platformdirs.user_state_path("kalmix") / f"{config.stem}-{digest}"


def on_stop_signal(stop: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))


def _sink(write: Callable[[bytes], object]) -> Sink:
    return lambda publications: (
        write(b"".join(p.payload + b"\n" for p in publications if p.seq)) if publications else None
    )


def _to_standard_output(text: bytes) -> None:
    try:
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise KalmixError("standard output was closed") from None


async def _run(daemon: Daemon, http: str | None) -> None:
    on_stop_signal(daemon.stop)
    async with AsyncExitStack() as stack:
        if http != "none":
            await stack.enter_async_context(serve(daemon, http))
        gc.freeze()  # or each collection walks everything that numba loaded
        await daemon.run()


def run(options: Options) -> None:
    config = load_config(options.config)
    broker = None if options.broker == "none" else broker_at(options.broker, config.mqtt, options.config.parent)
    if broker is None and not (options.follow and options.outputs):
        raise KalmixError("with no broker, give --follow and --output")
    if {path.resolve() for path in [*options.follow, options.config]} & {path.resolve() for path in options.outputs}:
        raise KalmixError("an --output is also an input; the daemon would consume its own output")
    state = options.state or default_state(options.config)
    with ExitStack() as stack:
        writers = [
            _to_standard_output if str(p) == "-" else stack.enter_context(closing(Appender(p))).write
            for p in options.outputs
        ]
        ledger = stack.enter_context(closing(Ledger(config, state, time.time(), options.on_change)))
        for change in ledger.changes:
            log.warning(change)
        keys = sum(len(pipeline.keys) for pipeline in ledger.engine.pipelines.values())
        log.info("started", extra={"state": str(state), "keys": keys, "seq": ledger.engine.seq})
        sources = [FileSource(path, ledger.notes) for path in dict.fromkeys(path.absolute() for path in options.follow)]
        asyncio.run(_run(Daemon(ledger, broker, sources, [_sink(write) for write in writers]), options.http))
        log.info("stopped", extra={"accepted": ledger.engine.accepted, "rejected": dict(ledger.engine.rejected)})
