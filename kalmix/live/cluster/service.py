"""`kalmix bridge` and `kalmix work`."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from kalmix.core.engine import Engine
from kalmix.errors import KalmixError, extra
from kalmix.live.link import broker_at
from kalmix.live.signals import on_stop_signal
from kalmix.live.tasks import until_one_ends

with extra("nats"):
    from kalmix.adapters.transport.jetstream import JetStream

from kalmix.live.cluster.bridge import Bridge
from kalmix.live.cluster.lease import BEATS, Lease, LeaseLostError
from kalmix.live.cluster.worker import Worker

log = logging.getLogger("kalmix")

_GOODBYE = 10.0  # seconds, after which a stop is as a crash, which loses nothing either


async def _serve(engine: Engine, servers: str, role: Callable[[JetStream, asyncio.Event], Awaitable[None]]) -> None:
    settings, started, stopping = engine.config.jetstream, asyncio.Event(), asyncio.Event()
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

    await until_one_ends(work(), run_out())
    log.info("stopped")


def _engine(config: Path) -> Engine:
    engine = Engine.from_file(config)
    if engine.config.sources:
        raise KalmixError(f"{config}: the bridge reads only MQTT, so the config cannot have `sources`")
    return engine


def bridge(config: Path, url: str, servers: str) -> None:
    engine = _engine(config)
    broker, patience = broker_at(url, engine.config.mqtt, config.parent), engine.config.jetstream.patience

    async def stand_by(store: JetStream, stopping: asyncio.Event) -> None:
        lease = Lease(store, "bridge", patience)
        while not stopping.is_set():
            if await lease.is_free() and await lease.take():
                log.info("took the bridge")
                try:
                    await Bridge(engine, store, lease, broker).run(stopping)
                except LeaseLostError:
                    log.warning("another process has taken the bridge")
            else:
                await asyncio.sleep(patience / BEATS / 2)

    asyncio.run(_serve(engine, servers, stand_by))


def work(config: Path, url: str, servers: str, resets: bool) -> None:
    engine = _engine(config)
    broker = broker_at(url, engine.config.mqtt, config.parent)
    engine.warm_up()
    asyncio.run(_serve(engine, servers, lambda store, stop: Worker(engine.config, store, broker, resets).run(stop)))
