"""A new config on SIGHUP. It is built and checked beside the running service, which a bad one never disturbs."""

import asyncio
import contextlib
import gc
import logging
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL

from kalmix.adapters.transport.mqtt import Broker, connect
from kalmix.config import Config, load_config
from kalmix.core.engine import Engine
from kalmix.errors import KalmixError
from kalmix.live.link import broker_at
from kalmix.live.signals import Hangups

log = logging.getLogger("kalmix")


@dataclass(frozen=True)
class Setup:
    engine: Engine
    broker: Broker | None


@dataclass(frozen=True)
class Reloader:
    path: Path
    url: str | None  # of the broker
    hangups: Hangups
    check: Callable[[Engine, Engine], None]  # given the old and the new, it raises if this service cannot change over
    estimates: bool = True  # and so needs the kernels

    async def next_setup(self, old: Setup) -> Setup:
        """Waits for a SIGHUP that finds a good config."""
        while True:
            await self.hangups.wait()
            log.info("reloading", extra={"config": str(self.path)})
            try:
                return await self._prepare(old)
            except Exception as error:  # whatever is wrong with the new config, the old one still works
                refuse(error)

    async def _prepare(self, old: Setup) -> Setup:
        if not self.path.is_file():
            raise KalmixError(f"{self.path} is missing, or is not a regular file")
        config = load_config(self.path)
        broker = broker_at(self.url, config.mqtt, self.path.parent) if self.url is not None else None
        if broker and old.broker and _logs_in_otherwise(broker, config, old.broker, old.engine.config):
            await _try_out(broker)
        engine = await asyncio.to_thread(Engine, config)
        self.check(old.engine, engine)
        if self.estimates:
            if config.pipelines != old.engine.config.pipelines:
                await _compile(self.path)
            await asyncio.to_thread(engine.warm_up)
            self.check(old.engine, engine)  # again, because much may have happened meanwhile
        return Setup(engine, broker)


def refuse(error: Exception) -> None:
    foreseen = isinstance(error, KalmixError | OSError)
    log.error("cannot reload; going on with the old config", extra={"error": str(error)}, exc_info=not foreseen)


def refuse_to_lose(lost: dict[str, str]) -> None:
    if lost:
        reasons = "; ".join(f"{name}: {why}" for name, why in lost.items())
        raise KalmixError(f"beliefs would be lost ({reasons}). To go ahead, stop and start with --on-change")


def freeze_heap() -> None:
    """Or each collection walks everything that numba loaded. What an earlier config left behind is freed first."""
    if gc.get_freeze_count():
        gc.unfreeze()
        gc.collect()
    gc.freeze()


def _logs_in_otherwise(broker: Broker, config: Config, old_broker: Broker, old: Config) -> bool:
    return config.mqtt != old.mqtt or replace(broker, tls=old_broker.tls) != old_broker


async def _try_out(broker: Broker) -> None:
    """Under a client id of its own, which leaves the service's connections alone."""
    try:
        connection = await connect(broker, f"kalmix{secrets.token_hex(8)}")
    except OSError as error:
        raise KalmixError(f"cannot use the broker at {broker} with the new settings: {error}") from None
    await connection.close()


async def _compile(config: Path) -> None:
    """Into the cache, from another process. In this one it would hold the GIL and numba's lock, and stall the service.

    A failure is left for the warm-up to meet again and explain.
    """
    command = sys.executable, "-P", "-m", "kalmix", "compile", "--", config
    child = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    try:
        await child.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
