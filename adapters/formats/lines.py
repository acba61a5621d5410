"""A file as lines, and formats that are decoded a line at a time."""

import codecs
from collections.abc import Iterable, Iterator
from io import BufferedReader

from kalmix.adapters.formats.feeds import Decoder
from kalmix.adapters.formats.payloads import MOST_BYTES, UnreadableError
from kalmix.adapters.tables import Batch, Record, Records

CHUNK = 1 << 18


def whole_lines(file: BufferedReader, number: int = 1) -> Iterator[tuple[int, list[bytes]]]:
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


def decode_lines(decoder: Decoder, lines: Iterable[bytes], first: int, name: str) -> Batch:
    records: list[Record] = []
    numbers, unreadable = [], []
    for number, line in enumerate(lines, first):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                found = decoder.decode(line)
            except UnreadableError as error:
                unreadable.append(error.at(f"{name}:{number}"))
                continue
            records += found
            numbers += [number] * len(found)
    return Batch(Records(records), [name] * len(records), numbers, unreadable=unreadable)


def read_by_line(decoder: Decoder, file: BufferedReader, name: str) -> Iterator[Batch]:
    last = 0
    for first, lines in whole_lines(file):
        yield decode_lines(decoder, lines, first, name)
        last = first + len(lines) - 1
    if held := decoder.finish(name):
        yield Batch(Records(held), [name] * len(held), [last] * len(held))
