"""`kalmix bridge` and `kalmix work`."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from kalmix.core.engine import Engine
from kalmix.errors import extra
from kalmix.live.link import broker_at
from kalmix.live.signals import on_stop_signal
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
    gc.freeze()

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


def bridge(config: Path, url: str, servers: str, http: str) -> None:
    engine = Engine.from_file(config)
    broker, patience = broker_at(url, engine.config.mqtt, config.parent), engine.config.jetstream.patience
    status = Status(engine)

    async def stand_by(store: JetStream, stopping: asyncio.Event) -> None:
        lease = Lease(store, "bridge", patience)
        while not stopping.is_set():
            status.intake, status.not_ready = None, lambda: "standing by"
            if await lease.is_free() and await lease.take():
                log.info("took the bridge")
                active = Bridge(engine, store, lease, broker)
                status.intake, status.not_ready = active.intake, active.intake.not_ready
                try:
                    await active.run(stopping)
                except LeaseLostError:
                    log.warning("another process has taken the bridge")
            else:
                await asyncio.sleep(patience / BEATS / 2)

    asyncio.run(_serve(status, servers, http, None, stand_by))


def work(config: Path, url: str, servers: str, http: str, tiles: str | None, resets: bool) -> None:
    engine = Engine.from_file(config)
    broker = broker_at(url, engine.config.mqtt, config.parent)
    engine.warm_up()
    status = Status(engine)
    asyncio.run(
        _serve(status, servers, http, tiles, lambda store, stop: Worker(status, store, broker, resets).run(stop))
    )
