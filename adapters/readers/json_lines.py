"""JSON Lines: one object a line."""

import codecs
from collections.abc import Iterator
from io import BufferedReader

import orjson

from kalmix.adapters.payloads import MOST_BYTES, UnreadableError, is_plain, read_line
from kalmix.adapters.tables import Batch, Records

_CHUNK = 1 << 18


def whole_lines(file: BufferedReader) -> Iterator[tuple[int, list[bytes]]]:
    """Whatever lines have arrived, with the first one's number. A line over the limit is cut just past it."""
    rest, number = b"", 1
    while chunk := file.read1(_CHUNK):
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[: MOST_BYTES + 1]
        if lines:
            yield number, lines
            number += len(lines)
    if rest:
        yield number, [rest]


def _carefully(lines: list[bytes], first: int, name: str) -> Batch:
    records, numbers, unreadable = [], [], []
    for number, line in enumerate(lines, first):
        if line.strip():
            try:
                records.append(read_line(line.removeprefix(codecs.BOM_UTF8)))
                numbers.append(number)
            except UnreadableError as error:
                unreadable.append(error.at(f"{name}:{number}"))
    return Batch(Records(records), [name] * len(records), numbers, unreadable=unreadable)


def read(file: BufferedReader, name: str) -> Iterator[Batch]:
    for first, lines in whole_lines(file):
        try:
            records = list(map(orjson.loads, lines))
        except orjson.JSONDecodeError:
            records = []
        if set(map(type, records)) == {dict} and is_plain(lines):
            yield Batch(Records(records), [name] * len(records), range(first, first + len(records)))
        else:
            yield _carefully(lines, first, name)
