"""A log in pieces that other processes can decode."""

import codecs
import io
from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kalmix.adapters.formats import json_log
from kalmix.adapters.formats.decoder import CHUNK, Decoder, whole_lines
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.formats.table import FORMATS, format_of
from kalmix.adapters.tables import Batch

PIECE_BYTES = 8 << 20
_PIECE_ROWS = 80_000


class Piece(Protocol):
    def batches(self) -> Iterable[Batch]: ...


@dataclass(frozen=True)
class Decoded:
    """Of a log that can only be read from its start."""

    held: list[Batch]

    def batches(self) -> Iterable[Batch]:
        return self.held


@dataclass(frozen=True)
class Lines:
    text: bytes | tuple[Path, int, int]  # or where it is, for those who can see the file
    first: int
    decoder: Decoder  # as the lines before left it
    is_last: bool

    def _read(self) -> bytes:
        if isinstance(self.text, bytes):
            return self.text
        path, start, stop = self.text
        with path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def batches(self) -> Iterable[Batch]:
        decoder = copy(self.decoder)
        for first, lines in whole_lines(io.BytesIO(self._read()), self.first):
            yield from decoder.decode(lines, first)
        if self.is_last:
            yield from decoder.finish()


def decoded(batches: Iterable[Batch]) -> Iterator[Piece]:
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch) + len(batch.unreadable)
        if rows >= _PIECE_ROWS:
            yield Decoded(held)
            held, rows = [], 0
    yield Decoded(held)


def as_lines(file: io.BufferedReader, name: str, hints: Hints, shared: Path | None) -> Iterator[Piece] | None:
    """None, with nothing read, unless it is a plain file of JSON Lines or CSV."""
    if not file.seekable() or codecs.lookup(hints.encoding).name != "utf-8":
        return None
    head = file.read(CHUNK)
    file.seek(0)
    found, plain = format_of(name, head, hints.format), b"\n" in head and b"\0" not in head[:2000]
    if plain and (found == "csv" or (found == "json" and json_log.is_by_line(head.removeprefix(codecs.BOM_UTF8)))):
        return _cut(file, FORMATS[found].load()(name, hints), shared)
    return None


def _cut(file: io.BufferedReader, decoder: Decoder, shared: Path | None) -> Iterator[Piece]:
    first, start = 1, 0
    while text := file.read(PIECE_BYTES):
        text += (end := file.readline(MOST_BYTES + 1))
        while len(end) > MOST_BYTES and not end.endswith(b"\n"):  # too long to be taken, so its rest is not needed
            end = file.readline(MOST_BYTES + 1)
        place = (shared, start, file.tell()) if shared and file.tell() - start == len(text) else None
        start = file.tell()
        yield Lines(place or text, first, copy(decoder), not file.peek(1))
        for number, lines in whole_lines(io.BytesIO(text), first):
            if decoder.is_settled(text):
                break
            deque(decoder.decode(lines, number), 0)
        first += len(text.splitlines()) if b"\r" in text or not text.endswith(b"\n") else text.count(b"\n")
