"""Recorded logs as batches of messages. A format is one module, and a row of `_READERS` or of the feeds' table."""

import codecs
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from io import BufferedReader, RawIOBase
from pathlib import PurePath
from typing import Any, cast

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.feeds import decoder_for
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.lines import read_by_line
from kalmix.adapters.formats.names import JSON_LINES
from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.engine.stream.reasons import Reason

# Each is imported when it is needed, because some stand on large libraries.
_READERS = {
    "json": ("json_log", "read"),
    "csv": ("delimited", "read"),
    "parquet": ("parquet", "read"),
    "gpx": ("gpx", "read"),
    "mosquitto": ("capture", "read_verbose"),
}
_CERTAIN = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".parquet": "parquet", ".gpx": "gpx"}
_LIKELY = {".csv": "csv", ".tsv": "csv", ".nmea": "nmea", ".ais": "ais", ".sbs": "basestation", ".rec": "owntracks"}
_SIGNS = {
    "json": rb"\s*[\[{]",
    "parquet": rb"PAR1",
    "gpx": rb"\s*<",
    "ais": rb"(?s).*!..VD[MO],",
    "nmea": rb"(?s).*\$G[A-Z]{4},",
    "basestation": rb"(MSG|SEL|ID|AIR|STA),\d*,\d+,",
    "mosquitto": rb"(?![#/]/? )[^,;\t\n{]+/[^,;\t\n{]+ \S|[^,;\t\n ]+ [\[{]",
}


def _suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def format_of(name: str, head: bytes, chosen: str | None) -> str:
    """An extension that leaves no doubt, else the setting, else any known extension, else what the start looks like."""
    suffix = _suffix(name)
    seen = next(
        (found for found, sign in _SIGNS.items() if re.match(sign, head.removeprefix(codecs.BOM_UTF8)[:2000])), "csv"
    )
    if suffix in _CERTAIN and seen != "mosquitto":
        return _CERTAIN[suffix]
    return chosen or _LIKELY.get(suffix) or seen


class _Unzipped(RawIOBase):
    """Gives all that a cut or damaged file holds, and keeps the fault for afterwards."""

    def __init__(self, file: BufferedReader) -> None:
        self._file, self.fault = gzip.GzipFile(fileobj=file), ""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.fault else self._file.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.fault = str(error)
            return 0


def read_log(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    unzipped = _Unzipped(file) if file.peek(2).startswith(b"\x1f\x8b") else None
    file = BufferedReader(unzipped) if unzipped else file
    with ExitStack() as stack:
        has_own_encoding = _suffix(name) in JSON_LINES or file.peek(4).startswith(b"PAR1")
        if codecs.lookup(hints.encoding).name != "utf-8" and not has_own_encoding:
            recoded = stack.enter_context(tempfile.TemporaryFile())
            try:
                shutil.copyfileobj(codecs.EncodedFile(file, "utf-8", hints.encoding, "replace"), recoded)
            except UnicodeError as error:
                raise KalmixError(f"{name} is not in the `encoding` given under [input]: {error}") from None
            recoded.seek(0)
            file = cast(BufferedReader, recoded)
        head = file.peek(1)
        found = format_of(name, head, hints.format)
        if found != "parquet" and head[:2000].count(b"\0") > len(head[:2000]) // 50:
            remedy = "Save it so" if has_own_encoding else "Export it as CSV, or give its `encoding` under [input]"
            raise KalmixError(f"{name} is not UTF-8 text. {remedy}")
        if found in _READERS:
            module, function = _READERS[found]
            yield from getattr(import_module(f"{__package__}.{module}"), function)(file, name, hints)
        else:
            yield from read_by_line(decoder_for(found), file, name)
    if unzipped and unzipped.fault:
        yield Batch(Records([]), unreadable=[Rejection(Reason.MALFORMED, unzipped.fault, name, "")])
