"""The config's `[sources]`, kept open through a reload: nothing sends again what a closed socket missed."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.store.journal import Entry
from kalmix.config import Config
from kalmix.core.engine import Engine
from kalmix.errors import KalmixError
from kalmix.intake.hints import hints_for
from kalmix.live.network import NetworkSource
from kalmix.live.sources import Source


def hints_of(engine: Engine) -> Hints:
    return hints_for(engine.config.input, [pipeline.plan for pipeline in engine.pipelines.values()])


class _Kept:
    """A source that listens in a task of its own, which outlives the service that polls it."""

    def __init__(self, source: NetworkSource) -> None:
        self.source, self.name = source, source.name
        self._wake: Callable[[], object] = lambda: None
        self.task = asyncio.create_task(source.listen(lambda: self._wake()))

    def poll(self, now: float) -> list[Entry]:
        return self.source.poll(now)

    def cursor(self) -> Any:
        return self.source.cursor()

    async def listen(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()
        await asyncio.Event().wait()  # it has left the config, and is only polled for what it had read


class Feeds:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str, float], _Kept] = {}  # by name, URL and interval
        self._closed: list[_Kept] = []

    def sources(self, engine: Engine, notes: dict[str, Any]) -> list[Source]:
        """Those of this engine's config, after any of an earlier one that still hold messages."""
        wanted = {(name, feed.url, feed.interval): feed for name, feed in engine.config.sources.items()}
        for key in self._open.keys() - wanted.keys():
            self._closed.append(gone := self._open.pop(key))
            gone.task.cancel()
        self._closed = [each for each in self._closed if each.source.has_more]
        hints = hints_of(engine)
        for key, feed in wanted.items():
            if key in self._open:
                self._open[key].source.read_as(feed, hints)
            else:
                self._open[key] = _Kept(NetworkSource(key[0], feed, notes, hints))
        return [*self._closed, *self._open.values()]

    def close(self) -> None:
        for each in self._open.values():
            each.task.cancel()
        self._open, self._closed = {}, []


def _udp_ports(config: Config) -> Mapping[int, tuple[str, str]]:
    urls = {name: urlsplit(feed.url) for name, feed in config.sources.items()}
    return {url.port or 0: (name, url.hostname or "") for name, url in urls.items() if url.scheme == "udp"}


def check_ports(old: Config, new: Config) -> None:
    """That each new UDP port can be opened. A server that cannot be reached is no fault of the config's."""
    held = _udp_ports(old)
    for port, (name, host) in _udp_ports(new).items():
        if held.get(port, ("", ""))[1] == host:
            continue
        try:
            # A port that we hold ourselves will be free by then, so only its new host is tried.
            family, kind, _, _, address = socket.getaddrinfo(host, 0 if port in held else port, 0, socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as trial:
                trial.bind(address)
        except OSError as error:
            raise KalmixError(f"sources.{name}: cannot listen on {host}:{port}: {error.strerror}") from None
