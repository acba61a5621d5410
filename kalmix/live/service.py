"""`kalmix run`: put the daemon together from the command line's choices."""

import asyncio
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
from kalmix.adapters.transport.mqtt import Broker
from kalmix.config import Config, load_config
from kalmix.core.engine import Engine, Tally, misfit
from kalmix.errors import KalmixError
from kalmix.live.daemon import Daemon, Sink
from kalmix.live.feeds import Feeds, check_ports, hints_of
from kalmix.live.link import broker_at
from kalmix.live.publications import Publication
from kalmix.live.reload import Reloader, Setup, freeze_heap, refuse, refuse_to_lose
from kalmix.live.sender import POLL
from kalmix.live.signals import Hangups, on_stop_signal
from kalmix.live.sources import FileSource
from kalmix.live.state_folder import OnChange, StateFolder
from kalmix.live.tasks import until_one_ends
from kalmix.live.web import listen, serve
from kalmix.view.page import page

log = logging.getLogger("kalmix")

_CATCHING_UP = 30.0  # seconds that a reload waits for a backlog; the rest is worked off with the broker away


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

    @property
    def has_broker(self) -> bool:
        return self.broker != "none"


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


class _Service:
    """One daemon after another, each under its own config. The port, the outputs and the feeds outlast them."""

    def __init__(self, options: Options, listener: socket.socket | None, sinks: Sequence[Sink], hangups: Hangups):
        self._options, self._listener, self._sinks, self._page = options, listener, sinks, page(options.tiles)
        # Each file once, however it was spelt. A link keeps its own name, because rotation may point it elsewhere.
        self._follow = dict.fromkeys(path.parent.resolve() / path.name for path in options.follow)
        self._reloader = Reloader(options.config, options.broker if options.has_broker else None, hangups, self._check)
        self._feeds, self._tally = Feeds(), Tally()
        self._daemon: Daemon | None = None
        self._stopping = False
        self._next: tuple[Config, Broker | None] | None = None
        self._last_good: tuple[Config, Broker | None] | None = None  # until a reloaded daemon has proved itself

    def _stop(self) -> None:
        self._stopping = True
        if self._daemon:
            self._daemon.stop()

    def _check(self, old: Engine, new: Engine) -> None:
        _require_work(self._options, new.config)
        held = {name: each.config for name, each in old.pipelines.items() if each.config.has_one_model or each.keys}
        refuse_to_lose(
            {name: why for name, was in held.items() if (why := misfit(was, new.config.pipelines.get(name)))}
        )
        check_ports(old.config, new.config)
        for path in self._follow:
            FileSource(path, {}, hints_of(new)).close()

    async def run(self, config: Config, broker: Broker | None) -> None:
        self._next, on_change = (config, broker), self._options.on_change
        with closing(self._feeds):
            while self._next and not self._stopping:
                (config, broker), self._next = self._next, None
                try:
                    await self._serve(config, broker, on_change)
                except (KalmixError, OSError) as error:  # such as a subscription that the broker refuses
                    if self._stopping or not self._last_good:
                        raise
                    refuse(error)
                    self._next, self._last_good = self._last_good, None
                on_change = "stop"  # the option is for one start: a reload never drops beliefs
        log.info("stopped", extra={"accepted": self._tally.accepted, "rejected": dict(self._tally.rejected)})

    async def _serve(self, config: Config, broker: Broker | None, on_change: OnChange) -> None:
        async with AsyncExitStack() as stack:
            state = self._options.state
            store = stack.enter_context(closing(StateFolder(config, state, time.time(), on_change)))
            engine, store.engine.tally = store.engine, self._tally
            for change in store.changes:
                log.warning(change)
            if not self._daemon:
                keys = sum(len(pipeline.keys) for pipeline in engine.pipelines.values())
                log.info("started", extra={"state": str(state), "keys": keys, "seq": engine.seq})
            hints = hints_of(engine)
            files = [stack.enter_context(closing(FileSource(path, store.notes, hints))) for path in self._follow]
            for file in files:  # or a log that is rotated before its first line is read would pass for an old one
                store.note(file.name, file.cursor())
            self._daemon = daemon = Daemon(
                store, broker, [*files, *self._feeds.sources(engine, store.notes)], self._sinks
            )
            on_stop_signal(self._stop)
            if self._listener:  # a copy, so that requests wait at the port while one daemon gives way to the next
                copy = stack.enter_context(self._listener.dup())
                await stack.enter_async_context(serve(daemon.status, copy, self._page))
            freeze_heap()
            await until_one_ends(daemon.run(), self._give_way(daemon, store, Setup(engine, broker)))

    async def _give_way(self, daemon: Daemon, store: StateFolder, setup: Setup) -> None:
        """Stops the daemon when its successor is built."""
        proving = asyncio.create_task(self._prove(daemon))
        try:
            new = await self._reloader.next_setup(setup)
        finally:
            proving.cancel()
        # A daemon that cannot write would lose what it holds if it stopped.
        until = time.monotonic() + _CATCHING_UP
        while store.trouble or (store.backlog and time.monotonic() < until):  # noqa: ASYNC110
            await asyncio.sleep(POLL)
        self._next = new.engine.config, new.broker
        self._last_good = self._last_good or (setup.engine.config, setup.broker)
        daemon.stop()
        await asyncio.Event().wait()

    async def _prove(self, daemon: Daemon) -> None:
        if self._last_good:
            while daemon.not_ready():  # noqa: ASYNC110
                await asyncio.sleep(POLL)
            self._last_good = None
            log.info("reloaded")


def _require_work(options: Options, config: Config) -> None:
    if not options.has_broker and not ((options.follow or config.sources) and options.outputs):
        raise KalmixError("with no broker, give --output, and --follow or a config with sources")


def run(options: Options, hangups: Hangups) -> None:
    config = load_config(options.config)
    broker = broker_at(options.broker, config.mqtt, options.config.parent) if options.has_broker else None
    _require_work(options, config)
    with ExitStack() as stack:
        # Before the state folder, so that a mistake shows without a wait for the compiler.
        listener = None if options.http == "none" else stack.enter_context(listen(options.http))
        sinks = [
            _sink(_to_standard_output if str(path) == "-" else stack.enter_context(closing(Appender(path))).write)
            for path in dict.fromkeys(options.outputs)
        ]
        if broker is None:  # there is no rejects or events topic to look at
            sinks.append(_log_asides)
        # Not asyncio.run, whose handler would keep Ctrl-C from ending a start that is compiling.
        with asyncio.Runner() as runner:
            runner.get_loop().run_until_complete(_Service(options, listener, sinks, hangups).run(config, broker))
