"""A log in pieces that other processes can decode."""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from kalmix.adapters.formats import delimited, json_log
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.lines import CHUNK
from kalmix.adapters.formats.logs import format_of
from kalmix.adapters.formats.payloads import MOST_BYTES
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
    name: str
    hints: Hints
    is_csv: bool
    head: bytes  # the file's start, which says how the rest is read

    def _read(self) -> bytes:
        if isinstance(self.text, bytes):
            return self.text
        path, start, stop = self.text
        with path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def batches(self) -> Iterable[Batch]:
        file, head = (
            cast(io.BufferedReader, io.BufferedReader(io.BytesIO(text))) for text in (self._read(), self.head)
        )
        reader = delimited.read_rest if self.is_csv else json_log.read_rest
        return reader(head, file, self.first, self.name, self.hints)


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
        return _cut(file, name, hints, found == "csv", head[: head.rindex(b"\n") + 1], shared)
    return None


def _cut(
    file: io.BufferedReader, name: str, hints: Hints, is_csv: bool, head: bytes, shared: Path | None
) -> Iterator[Piece]:
    first, start = 1, 0
    while text := file.read(PIECE_BYTES):
        text += (end := file.readline(MOST_BYTES + 1))
        while len(end) > MOST_BYTES and not end.endswith(b"\n"):  # too long to be taken, so its rest is not needed
            end = file.readline(MOST_BYTES + 1)
        if is_csv:
            text += delimited.rest_of_row(head, text, file, first == 1, name, hints)
        place, start = (
            (shared, start, file.tell()) if shared and file.tell() - start == len(text) else None,
            file.tell(),
        )
        yield Lines(place or text, first, name, hints, is_csv, head)
        first += len(text.splitlines()) if b"\r" in text or not text.endswith(b"\n") else text.count(b"\n")
