"""Recorded logs as batches of messages. A format is one module and one row of `_READERS`."""

from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import PurePath

from kalmix.adapters.readers import delimited, json_lines
from kalmix.adapters.tables import Batch

_READERS: dict[str, Callable[[BufferedReader, str], Iterator[Batch]]] = {
    ".jsonl": json_lines.read,
    ".ndjson": json_lines.read,
    ".csv": delimited.read,
}


def read_log(file: BufferedReader, name: str) -> Iterator[Batch]:
    """By the name's extension. Without a known one, as on standard input, a `{` means JSON Lines."""
    reader = _READERS.get(PurePath(name).suffix.lower())
    if reader is None:
        reader = json_lines.read if b"{" in file.peek().lstrip()[:8] else delimited.read
    return reader(file, name)
