"""JSON Lines, one JSON array (which may be left unclosed), or objects printed over several lines."""

import codecs
from collections.abc import Iterable, Iterator
from io import BufferedReader

import orjson

from kalmix.adapters.formats.capture import is_capture, unwrap
from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.json_items import Splitter
from kalmix.adapters.formats.payloads import MOST_BYTES, UnreadableError, is_plain, read_item, read_line
from kalmix.adapters.tables import Batch, Record, Records, Rejection


def _plain_batch(texts: list[bytes], name: str, first: int) -> Batch | None:
    """The quick way, if all are objects within the limits."""
    try:
        records = list(map(orjson.loads, texts)) if is_plain(texts) else []
    except orjson.JSONDecodeError:
        return None
    if set(map(type, records)) != {dict}:
        return None
    return Batch(Records(records), [name] * len(texts), range(first, first + len(texts)))


def _items_batch(texts: list[bytes], name: str, first: int) -> Batch:
    records, unreadable = {}, []
    for number, text in enumerate(texts, first):
        try:
            records[number] = read_item(text)
        except UnreadableError as error:
            unreadable.append(error.at(f"{name}:{number}"))
    return Batch(Records(list(records.values())), [name] * len(records), list(records), unreadable=unreadable)


def _by_item(file: BufferedReader, name: str) -> Iterator[Batch]:
    """A place in such a file is the item's number."""
    splitter, first = Splitter(), 1
    for texts in splitter.items(file):
        yield _plain_batch(texts, name, first) or _items_batch(texts, name, first)
        first += len(texts)
    if rest := splitter.rest:
        last = _items_batch([rest], name, first)
        if not last.unreadable:
            yield last
        elif len(rest) > MOST_BYTES or not _is_cut_short(rest):
            (fault,) = last.unreadable
            detail = f"{fault.detail}; it is never closed, so nothing after it can be read"
            yield Batch(
                Records([]),
                unreadable=[Rejection(fault.reason, detail, f"{name}:{first}", rest[:200].decode(errors="replace"))],
            )


def _is_cut_short(text: bytes) -> bool:
    """Sound as far as it goes, as in a file that is still being written."""
    try:
        orjson.loads(text.decode(errors="ignore").rstrip())
    except orjson.JSONDecodeError as error:
        return "unexpected end" in error.msg
    return False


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
        batch = _plain_batch(lines, self.name, first)
        return self._unwrapped([batch] if batch else super().decode(lines, first))

    def read(self, file: BufferedReader) -> Iterator[Batch]:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        if is_by_line(file.peek(1)):
            return super().read(file)
        return self._unwrapped(_by_item(file, self.name))
