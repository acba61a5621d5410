"""A feed from the network as a source of journal entries."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from typing import Any
from urllib.parse import urlsplit

from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.payloads import UnreadableError, read_payload
from kalmix.adapters.formats.table import FORMATS
from kalmix.adapters.store.journal import Entry, digest_of
from kalmix.adapters.tables import Batch, Records
from kalmix.adapters.transport import network
from kalmix.config.service import Feed
from kalmix.errors import KalmixError
from kalmix.live.sources import entries_of

log = logging.getLogger("kalmix")

_MOST_WAITING = 4000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0


class NetworkSource:
    def __init__(self, name: str, feed: Feed, notes: dict[str, Any], hints: Hints) -> None:
        self.name, self._feed, self._url = f"source {name}", feed, urlsplit(feed.url)
        self._decoder = self._new_decoder(feed, hints)
        self._waiting: list[Entry] = []
        self._last: int | None = notes.get(self.name)  # the digest of the last body polled

    def _new_decoder(self, feed: Feed, hints: Hints, state: Any = None) -> Decoder:
        # A JSON feed is routed by its labels, even if its messages have a `topic` and a `payload`.
        decoder: Decoder = FORMATS[feed.format].load()(self.name, hints, True, state or {"captured": False})
        return decoder

    def read_as(self, feed: Feed, hints: Hints) -> None:
        """Go on under a new config, on the same connection. A header, or half of a message, is remembered."""
        if not (same_format := feed.format == self._feed.format):
            self._take(self._decoder.finish())
        self._feed, self._decoder = feed, self._new_decoder(feed, hints, self._decoder.state if same_format else None)

    @property
    def has_more(self) -> bool:
        return bool(self._waiting)

    def cursor(self) -> Any:
        return self._last

    def poll(self, now: float) -> list[Entry]:
        entries, self._waiting = self._waiting, []
        return entries

    def _open(self) -> AsyncIterator[list[bytes]]:
        if self._url.scheme == "tcp":
            return network.tcp_lines(self._url)
        if self._url.scheme == "udp":
            return network.udp_lines(self._url)
        return network.http_bodies(self._url, self._feed.interval)

    def _decode_body(self, body: bytes) -> list[Batch]:
        repeated, self._last = self._last == (digest := digest_of("", body)), digest
        if repeated or not body.strip():  # an address that gives its newest frame gives it until there is another
            return []
        if self._feed.format != "json":
            return [*self._decoder.decode(body.splitlines(), 1), *self._decoder.finish()]
        try:
            return [Batch(Records(read_payload(body.strip())))]
        except UnreadableError as error:
            return [Batch(Records([]), unreadable=[error.at(self.name)])]

    def _take(self, batches: Iterable[Batch]) -> None:
        labels = {field: label for field in ("pipeline", "sensor", "key") if (label := getattr(self._feed, field))}
        self._waiting += entries_of(batches, time.time(), labels, self.name)

    async def listen(self, wake: Callable[[], object]) -> None:
        pause, complaint = _FIRST_PAUSE, ""
        while True:
            try:
                self._take(self._decoder.finish())  # with the connection before
                async with aclosing(self._open()) as stream:  # type: ignore[type-var]
                    async for texts in stream:
                        if complaint is not None:
                            log.info("receiving", extra={"from": self.name})
                        complaint = None  # type: ignore[assignment]
                        if texts:
                            pause, polled = _FIRST_PAUSE, self._url.scheme.startswith("http")
                            self._take(self._decode_body(*texts) if polled else self._decoder.decode(texts, 1))
                        wake()
                        while len(self._waiting) > _MOST_WAITING:  # noqa: ASYNC110 - only while the daemon is behind
                            await asyncio.sleep(0.01)
            except (OSError, KalmixError) as error:
                if complaint != (complaint := str(error) or "no answer"):
                    log.warning("cannot read a source; trying again", extra={"from": self.name, "error": complaint})
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
