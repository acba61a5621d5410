"""JSON Lines, one JSON array (which may be left unclosed), or objects printed over several lines."""

import codecs
from collections.abc import Iterable, Iterator
from io import BufferedReader
from itertools import islice

import ijson
import orjson

from kalmix.adapters.formats.capture import is_capture, unwrap
from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.payloads import is_plain, read_line
from kalmix.adapters.tables import Batch, Record, Records, Rejection
from kalmix.engine.stream.reasons import Reason

_ITEMS = 2048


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


class JsonDecoder(Decoder):
    remembers = ("captured",)
    captured: bool | None = None  # the first message shows whether they are a broker's capture

    def messages(self, line: bytes) -> list[Record]:
        return [read_line(line)]

    def is_settled(self, text: bytes) -> bool:
        return self.captured is not None

    def _unwrapped(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self.captured is None and batch:
                is_read_as_it_is = "payload" in {name.split(".")[0] for name in self.hints.names}
                self.captured = is_capture(batch.table.records()[0]) and not is_read_as_it_is
            yield from unwrap(batch) if self.captured else [batch]

    def decode(self, lines: list[bytes], first: int) -> Iterator[Batch]:
        try:
            records = list(map(orjson.loads, lines))
        except orjson.JSONDecodeError:
            records = []
        if set(map(type, records)) != {dict} or not is_plain(lines):
            return self._unwrapped(super().decode(lines, first))
        return self._unwrapped([Batch(Records(records), [self.name] * len(lines), range(first, first + len(lines)))])

    def read(self, file: BufferedReader) -> Iterator[Batch]:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        if is_by_line(head := file.peek(1).lstrip()):
            return super().read(file)
        return self._unwrapped(_by_item(file, self.name, "item" if head.startswith(b"[") else ""))
