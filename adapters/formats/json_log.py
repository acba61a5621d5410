"""JSON Lines, one JSON array (which may be left unclosed), or objects printed over several lines."""

import codecs
from collections.abc import Iterator
from io import BufferedReader
from itertools import islice

import ijson
import orjson

from kalmix.adapters.formats.capture import is_capture, unwrap
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.lines import decode_lines, whole_lines
from kalmix.adapters.formats.payloads import is_plain
from kalmix.adapters.formats.plain import JsonDecoder
from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.engine.stream.reasons import Reason

_ITEMS = 2048


def _by_line(file: BufferedReader, name: str, start: int = 1) -> Iterator[Batch]:
    for first, lines in whole_lines(file, start):
        try:
            records = list(map(orjson.loads, lines))
        except orjson.JSONDecodeError:
            records = []
        if set(map(type, records)) == {dict} and is_plain(lines):
            yield Batch(Records(records), [name] * len(records), range(first, first + len(records)))
        else:
            yield decode_lines(JsonDecoder(), lines, first, name)


def _by_item(file: BufferedReader, name: str, prefix: str) -> Iterator[Batch]:
    """A place in such a file is the item's number."""
    items, count = ijson.items(file, prefix, use_float=True, multiple_values=True), 0
    while True:
        found, unreadable = [], []
        try:
            for item in islice(items, _ITEMS):
                found.append(item if isinstance(item, dict) else {"value": item})
        except (ijson.JSONError, UnicodeDecodeError) as error:
            if "premature EOF" not in str(error):
                said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
                detail = f"not JSON, so nothing after it can be read: {said.splitlines()[0]}"
                unreadable.append(Rejection(Reason.MALFORMED, detail, f"{name}:{count + len(found) + 1}", ""))
        yield Batch(
            Records(found), [name] * len(found), range(count + 1, count + 1 + len(found)), unreadable=unreadable
        )
        count += len(found)
        if len(found) < _ITEMS:
            return


def is_by_line(head: bytes) -> bool:
    head = head.lstrip()
    return not (head.startswith(b"[") or head.partition(b"\n")[0].strip() == b"{")


def _unwrapped(batches: Iterator[Batch], hints: Hints, first: Batch | None = None) -> Iterator[Batch]:
    """The first message shows whether they are a broker's capture."""
    for batch in batches:
        first = first or batch
        captured = (
            first and is_capture(first.table.records()[0]) and "payload" not in {n.split(".")[0] for n in hints.names}
        )
        yield from unwrap(batch) if captured else [batch]


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    if file.peek(3).startswith(codecs.BOM_UTF8):
        file.read(3)
    head = file.peek(1).lstrip()
    batches = (
        _by_line(file, name) if is_by_line(head) else _by_item(file, name, "item" if head.startswith(b"[") else "")
    )
    return _unwrapped(batches, hints)


def read_rest(head: BufferedReader, file: BufferedReader, first: int, name: str, hints: Hints) -> Iterator[Batch]:
    """JSON Lines from line `first` on, given the start of their file."""
    openings = (decode_lines(JsonDecoder(), [line], 1, name) for line in head)
    return _unwrapped(_by_line(file, name, first), hints, next(filter(None, openings), None))
