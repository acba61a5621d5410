"""Live input that does not come from the broker."""

import asyncio
import codecs
import csv
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import orjson

from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.table import FORMATS, JSON_LINES, format_of, suffix_of
from kalmix.adapters.store.journal import Entry, Kind, entry
from kalmix.adapters.tables import Batch
from kalmix.adapters.transport.tail import Tail
from kalmix.engine.stream.reasons import Reason
from kalmix.errors import KalmixError

log = logging.getLogger("kalmix")

_POLL, _RETRY = 0.05, 2.0


class Source(Protocol):
    name: str  # under which its cursor is stored

    def poll(self, now: float) -> list[Entry]:
        """Whatever is new, without waiting."""

    def cursor(self) -> Any:
        """How far it has got, as plain JSON."""

    async def listen(self, wake: Callable[[], object]) -> None:
        """For ever, calling `wake` when there may be something to poll."""


def entries_of(
    batches: Iterable[Batch], now: float, labels: Mapping[str, str], place: str | None = None
) -> Iterator[Entry]:
    """Messages are journalled as decoded, so that reading them again needs no decoder."""
    for batch in batches:
        for row, record in enumerate(batch.table.records()):
            kind, origin = (
                (Kind.MESSAGE, batch.topics[row]) if batch.topics else (Kind.RECORD, place or batch.place(row))
            )
            yield entry(now, kind, origin, orjson.dumps({**record, **labels}))
        for bad in batch.unreadable:
            if bad.reason == Reason.TOO_LARGE:
                yield entry(now, Kind.OVERSIZED, place or bad.place, bad.message.encode())
            else:
                yield entry(now, Kind.UNREADABLE, place or bad.place, f"{bad.detail}\n{bad.message}".encode())


def _upgraded(cursor: Mapping[str, Any]) -> Mapping[str, Any]:
    """Release 0.2 stored only a CSV file's header, which is now read again as if it were the line before."""
    if not cursor.get("header"):
        return cursor
    csv.writer(line := io.StringIO(), lineterminator="").writerow(cursor["header"])
    return {"file": cursor["file"], "format": "csv", "decoder": {"opening": [line.getvalue()]}}


class FileSource:
    """A growing log in any format that comes by line. The decoder's state is part of the cursor."""

    def __init__(self, path: Path, notes: dict[str, Any], hints: Hints) -> None:
        if not path.exists():
            log.warning("the file to follow does not exist yet", extra={"file": str(path)})
        elif path.is_file():
            path.open("rb").close()  # a mistake at the start should stop the start
        else:
            raise KalmixError(f"{path}: --follow needs a regular file")
        self._encoding = "utf-8" if suffix_of(path.name) in JSON_LINES else codecs.lookup(hints.encoding).name
        if path.suffix == ".gz" or not FORMATS[format_of(path.name, b"", hints.format)].by_line:
            raise KalmixError(f"{path}: --follow reads plain lines; use `kalmix replay` for this file")
        if b"\n".decode(self._encoding, "replace") != "\n":
            raise KalmixError(f"{path}: --follow cannot read {self._encoding}; have the file written as UTF-8")
        self.name, self._path, self._hints = f"follow {path}", path, hints
        self._complaint, self._retry = "", 0.0
        self.is_behind = path.exists()  # with lines that were written before this start
        self._old_end = (path.stat().st_ino, path.stat().st_size) if self.is_behind else (0, 0)
        self._go_to(_upgraded(notes.get(self.name, {})))

    def _go_to(self, cursor: Mapping[str, Any]) -> None:
        self._tail = Tail(self._path, cursor.get("file"))
        self._format, self._state = cursor.get("format"), cursor.get("decoder")

    def cursor(self) -> Any:
        return {"file": self._tail.cursor, "format": self._format, "decoder": self._state}

    async def listen(self, wake: Callable[[], object]) -> None:
        while True:
            await asyncio.sleep(_POLL)
            wake()

    def close(self) -> None:
        self._tail.close()

    def poll(self, now: float) -> list[Entry]:
        if 0 < self._retry - now <= _RETRY:
            return []
        before = self.cursor()
        try:
            first, lines = self._tail.read()
            entries = self._decode(lines, first, now) if lines else []
        except (OSError, KalmixError) as error:  # a rotation makes the new file before it gives it an owner
            if isinstance(error, KalmixError):  # the lines stay unread until more of them, or the config, settle it
                self.close()
                self._go_to(before)
                self._retry = now + _RETRY
            if str(error) != self._complaint:
                log.warning("cannot read the file being followed; trying again", extra={"error": str(error)})
            self._complaint = str(error)
            return []
        self._complaint = ""
        if self.is_behind:
            at, (inode, size) = self._tail.cursor, self._old_end
            self.is_behind = bool(lines) and not (at["inode"] == inode and at["offset"] >= size)
        return entries

    def _decode(self, lines: list[bytes], first: int, now: float) -> list[Entry]:
        lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        if self._encoding != "utf-8":
            lines = [line.decode(self._encoding, "replace").encode() for line in lines]
        found = self._format or self._guess(lines)
        decoder: Decoder = FORMATS[found].load()(str(self._path), self._hints, True, self._state)
        ended = [*decoder.finish()] if first == 1 else []  # with the file before
        batches = [*ended, *decoder.decode(lines, first)]
        self._state = decoder.state
        if any(batches):  # a banner may have come first, so only a message proves the guess
            self._format = found
        return list(entries_of(batches, now, {}))

    def _guess(self, lines: list[bytes]) -> str:
        head = next((line for line in lines if line.startswith(b"{")), b"\n".join(lines))
        found = format_of(self._path.name, head, self._hints.format)
        # Many a banner looks like a topic and a payload, so a capture must be named.
        return found if FORMATS[found].by_line and (found != "mosquitto" or self._hints.format) else "json"
