"""Lines into batches of messages, from a file, a piece of one, a followed file or a socket alike."""

import codecs
from collections.abc import Iterator, Mapping
from io import BufferedIOBase, BufferedReader
from typing import Any, ClassVar

from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.payloads import MOST_BYTES, UnreadableError, check_length
from kalmix.adapters.tables import Batch, Record, Records

CHUNK = 1 << 18
KNOT, FOOT = 1852 / 3600, 0.3048  # messages are in SI units


def whole_lines(file: BufferedIOBase, number: int = 1) -> Iterator[tuple[int, list[bytes]]]:
    """Whatever lines have arrived, with the first one's number. A line over the limit is cut just past it."""
    rest, after_return = b"", False
    while chunk := file.read1(CHUNK):
        text = rest + (chunk.removeprefix(b"\n") if after_return else chunk)
        lines, after_return = text.splitlines(), text.endswith(b"\r")
        rest = b"" if text.endswith((b"\n", b"\r")) or not lines else lines.pop()[: MOST_BYTES + 1]
        if lines:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            yield number, lines
            number += len(lines)
    if rest:
        yield number, [rest.removeprefix(codecs.BOM_UTF8)]


class Decoder:
    """Most formats need only `messages`."""

    remembers: ClassVar[tuple[str, ...]] = ()  # attributes that last from line to line; stored, so plain and immutable
    line = 0  # the number of the last one given

    def __init__(self, name: str, hints: Hints, live: bool = False, state: Mapping[str, Any] | None = None) -> None:
        self.name, self.hints = name, hints
        self.live = live  # so nothing should wait for later lines, and a message with no time gets its arrival time
        vars(self).update({name: state[name] for name in self.state if name in state} if state else {})

    @property
    def state(self) -> dict[str, Any]:
        """With which another decoder goes on from the next line."""
        return {name: getattr(self, name) for name in ("line", *self.remembers)}

    def messages(self, line: bytes) -> list[Record]:
        """Nothing for a line that is sound but of no use. Raises `UnreadableError` for a bad one."""
        raise NotImplementedError

    def release(self) -> list[Record]:
        """The messages that were held back for a later line, when there is none to wait for."""
        return []

    def is_settled(self, text: bytes) -> bool:
        """Whether the state is sure to be the same after this text, which then need not be decoded to get past it."""
        return False

    def decode(self, lines: list[bytes], first: int) -> Iterator[Batch]:
        records: list[Record] = []
        numbers, unreadable = [], []
        for number, line in enumerate(lines, first):
            try:
                check_length(line)
                found = self.messages(line) if (line := line.removeprefix(codecs.BOM_UTF8).strip()) else []
            except UnreadableError as error:
                unreadable.append(error.at(f"{self.name}:{number}"))
                continue
            records += found
            numbers += [number] * len(found)
        self.line = first + len(lines) - 1
        yield Batch(Records(records), [self.name] * len(records), numbers, unreadable=unreadable)
        if self.live:
            yield from self.finish()

    def finish(self) -> Iterator[Batch]:
        """At the end of a file or a connection. Another may follow."""
        if held := self.release():
            yield Batch(Records(held), [self.name] * len(held), [self.line] * len(held))

    def read(self, file: BufferedReader) -> Iterator[Batch]:
        for first, lines in whole_lines(file):
            yield from self.decode(lines, first)
        yield from self.finish()
