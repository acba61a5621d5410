"""JSON Lines, one JSON array (which may be left unclosed), or objects printed over several lines."""

import codecs
from collections.abc import Iterator
from io import BufferedReader
from itertools import islice

import ijson
import orjson

from kalmix.adapters.feeds.plain import JsonDecoder
from kalmix.adapters.payloads import is_plain
from kalmix.adapters.readers.capture import is_capture, unwrap
from kalmix.adapters.readers.hints import Hints
from kalmix.adapters.readers.lines import decode_lines, whole_lines
from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.engine.reasons import Reason

_ITEMS = 2048


def _by_line(file: BufferedReader, name: str) -> Iterator[Batch]:
    for first, lines in whole_lines(file):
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


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    if file.peek(3).startswith(codecs.BOM_UTF8):
        file.read(3)
    head = file.peek(1).lstrip()
    if head.startswith(b"[") or (head.split(None, 1)[:1] == [b"{"] and head.partition(b"\n")[0].strip() == b"{"):
        batches = _by_item(file, name, "item" if head.startswith(b"[") else "")
    else:
        batches = _by_line(file, name)
    captured = None
    for batch in batches:
        if captured is None and len(batch):
            captured = is_capture(batch.table.records()[0]) and "payload" not in {n.split(".")[0] for n in hints.names}
        yield from unwrap(batch) if captured else [batch]
