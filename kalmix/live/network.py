"""A feed from the network as a source of journal entries."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any
from urllib.parse import urlsplit

import orjson

from kalmix.adapters.formats.feeds import decoder_for
from kalmix.adapters.formats.payloads import UnreadableError, read_payload
from kalmix.adapters.store.journal import Entry, Kind, digest_of, entry
from kalmix.adapters.transport import network
from kalmix.config.service import Feed
from kalmix.engine.stream.reasons import Reason

log = logging.getLogger("kalmix")

_MOST_WAITING = 4000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0


class NetworkSource:
    """Messages are journalled as decoded, so that a replay needs no decoder's state."""

    def __init__(self, name: str, feed: Feed, notes: dict[str, Any]) -> None:
        self.name, self._feed, self._url = f"source {name}", feed, urlsplit(feed.url)
        self._decoder = decoder_for(feed.format, live=True)
        self._labels = {field: getattr(feed, field) for field in ("pipeline", "sensor", "key") if getattr(feed, field)}
        self._waiting: list[Entry] = []
        self._last: int | None = notes.get(self.name)  # the digest of the last body polled

    def cursor(self) -> Any:
        return self._last

    def poll(self, now: float) -> list[Entry]:
        entries, self._waiting = self._waiting, []
        return entries

    def _open(self) -> AsyncIterator[list[bytes]]:
        if self._url.scheme == "tcp":
            return network.tcp_lines(self._url)
        return (
            network.udp_lines(self._url)
            if self._url.scheme == "udp"
            else network.http_bodies(self._url, self._feed.interval)
        )

    def _take(self, text: bytes) -> None:
        now, polled = time.time(), self._url.scheme.startswith("http")
        if polled:  # an address that gives its newest frame gives it until there is another
            repeated, self._last = self._last == (digest := digest_of("", text)), digest
            if repeated:
                return
        whole = polled and self._feed.format == "json"
        for line in filter(None, [text.strip()] if whole else map(bytes.strip, text.splitlines())):
            try:
                for record in read_payload(line) if whole else self._decoder.decode(line):
                    self._waiting.append(entry(now, Kind.RECORD, self.name, orjson.dumps(record | self._labels)))
            except UnreadableError as error:
                if error.at("").reason == Reason.TOO_LARGE:
                    self._waiting.append(entry(now, Kind.OVERSIZED, self.name, line[:200]))
                else:
                    self._waiting.append(entry(now, Kind.UNREADABLE, self.name, f"{error}\n".encode() + line[:200]))

    async def listen(self, wake: Callable[[], object]) -> None:
        pause, complaint = _FIRST_PAUSE, ""
        while True:
            try:
                async with aclosing(self._open()) as stream:  # type: ignore[type-var]
                    async for texts in stream:
                        if complaint is not None:
                            log.info("receiving", extra={"from": self.name})
                        complaint = None  # type: ignore[assignment]
                        for text in texts:
                            pause = _FIRST_PAUSE
                            self._take(text)
                        wake()
                        while len(self._waiting) > _MOST_WAITING:  # noqa: ASYNC110 - only while the daemon is behind
                            await asyncio.sleep(0.01)
            except OSError as error:
                if complaint != (complaint := str(error) or "no answer"):
                    log.warning("cannot read a source; trying again", extra={"from": self.name, "error": complaint})
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
