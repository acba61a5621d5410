"""`kalmix bridge` and `kalmix work`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

from kalmix.adapters.transport.mqtt import Broker
from kalmix.core.engine import Engine, misfit
from kalmix.core.partitioning import whole_pipelines
from kalmix.errors import KalmixError, extra
from kalmix.live.feeds import Feeds, check_ports
from kalmix.live.link import broker_at
from kalmix.live.reload import Reloader, Setup, freeze_heap, refuse_to_lose
from kalmix.live.signals import Hangups, on_stop_signal
from kalmix.live.status import Status
from kalmix.live.tasks import until_one_ends
from kalmix.live.web import listen, serve
from kalmix.view.page import page

with extra("nats"):
    from kalmix.adapters.transport.jetstream import JetStream

from kalmix.live.cluster.bridge import Bridge
from kalmix.live.cluster.lease import BEATS, Lease, LeaseLostError
from kalmix.live.cluster.worker import Worker

log = logging.getLogger("kalmix")

_GOODBYE = 10.0  # seconds, after which a stop is as a crash, which loses nothing either


type Role = Callable[[JetStream, asyncio.Event], Awaitable[None]]


async def _serve(status: Status, servers: str, http: str, tiles: str | None, role: Role) -> None:
    settings, started, stopping = status.engine.config.jetstream, asyncio.Event(), asyncio.Event()
    on_stop_signal(stopping.set)
    freeze_heap()

    async def work() -> None:
        store = await JetStream.connect([url.strip() for url in servers.split(",")], settings.name)
        try:
            await store.set_up(settings.partitions, settings.replicas, int(settings.backlog_megabytes * 1e6))
            log.info("started")
            started.set()
            await role(store, stopping)
        finally:
            await store.close()

    async def run_out() -> None:
        await stopping.wait()
        await asyncio.sleep(_GOODBYE * started.is_set())

    async with AsyncExitStack() as stack:
        if http != "none":
            await stack.enter_async_context(serve(status, stack.enter_context(listen(http)), page(tiles)))
        await until_one_ends(work(), run_out())
    log.info("stopped")


def _check(old: Engine, new: Engine) -> None:
    """By the configs alone: no process sees every partition's keys, and all must come to the same answer."""
    was, now = old.config, new.config
    if was.jetstream != now.jetstream:
        raise KalmixError("[jetstream] has changed, which needs every process to be stopped and started")
    moved = (whole_pipelines(was) ^ whole_pipelines(now)) & was.pipelines.keys()
    misfits = {name: why for name, each in was.pipelines.items() if (why := misfit(each, now.pipelines.get(name)))}
    refuse_to_lose(dict.fromkeys(moved, "it is no longer split by key as it was") | misfits)


def _adopt(status: Status, new: Setup) -> None:
    new.engine.tally, status.engine = status.engine.tally, new.engine
    freeze_heap()
    log.info("reloaded")


class _Bridging:
    """Stands by until the bridge's lease is free, and then keeps it and the feeds through any reloads."""

    def __init__(self, status: Status, broker: Broker, config: Path, url: str, hangups: Hangups) -> None:
        self._status, self._broker, self._feeds = status, broker, Feeds()
        self._reloader = Reloader(config, url, hangups, self._check, estimates=False)
        self._leaving = asyncio.Event()  # tells the active bridge to make way

    def _check(self, old: Engine, new: Engine) -> None:
        _check(old, new)
        check_ports(old.config, new.config)

    async def run(self, store: JetStream, stopping: asyncio.Event) -> None:
        await until_one_ends(self._stand_by(store, stopping), self._reload(), self._pass_on(stopping))

    async def _reload(self) -> None:
        while True:
            new = await self._reloader.next_setup(Setup(self._status.engine, self._broker))
            self._broker = new.broker or self._broker
            _adopt(self._status, new)
            self._leaving.set()

    async def _pass_on(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        self._leaving.set()
        await asyncio.Event().wait()

    async def _stand_by(self, store: JetStream, stopping: asyncio.Event) -> None:
        status, patience = self._status, self._status.engine.config.jetstream.patience
        lease = Lease(store, "bridge", patience)
        while not stopping.is_set():
            status.intake, status.not_ready = None, lambda: "standing by"
            if await lease.is_free() and await lease.take():
                log.info("took the bridge")
                try:
                    with closing(self._feeds):
                        await self._hold(store, lease, stopping)
                except LeaseLostError:
                    log.warning("another process has taken the bridge")
            else:
                await asyncio.sleep(patience / BEATS / 2)

    async def _hold(self, store: JetStream, lease: Lease, stopping: asyncio.Event) -> None:
        status = self._status
        while not stopping.is_set():
            self._leaving.clear()
            active = Bridge(status.engine, store, lease, self._broker, self._feeds.sources(status.engine, lease.record))
            status.intake, status.not_ready = active.intake, active.intake.not_ready
            await active.run(self._leaving)
            if not await lease.take():  # from ourselves, because the next bridge's frames need a new epoch
                raise LeaseLostError
        await lease.release()


def bridge(config: Path, url: str, servers: str, http: str, hangups: Hangups) -> None:
    status = Status(engine := Engine.from_file(config))
    bridging = _Bridging(status, broker_at(url, engine.config.mqtt, config.parent), config, url, hangups)
    asyncio.run(_serve(status, servers, http, None, bridging.run))


def work(config: Path, url: str, servers: str, http: str, tiles: str | None, resets: bool, hangups: Hangups) -> None:
    status, reloader = Status(Engine.from_file(config)), Reloader(config, url, hangups, _check)
    broker = broker_at(url, status.engine.config.mqtt, config.parent)
    status.engine.warm_up()

    async def reload(worker: Worker) -> None:
        while True:
            new = await reloader.next_setup(Setup(status.engine, worker.broker))
            _adopt(status, new)
            worker.renew(new.broker or worker.broker)

    async def role(store: JetStream, stopping: asyncio.Event) -> None:
        worker = Worker(status, store, broker, resets)
        await until_one_ends(worker.run(stopping), reload(worker))

    asyncio.run(_serve(status, servers, http, tiles, role))
