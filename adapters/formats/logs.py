"""Recorded logs as batches of messages."""

import codecs
import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader, RawIOBase
from typing import Any, cast

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.table import FORMATS, JSON_LINES, format_of, suffix_of
from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.engine.stream.reasons import Reason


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
        has_own_encoding = suffix_of(name) in JSON_LINES or file.peek(4).startswith(b"PAR1")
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
        decoder = FORMATS[found].load()
        yield from decoder(name, hints).read(file) if FORMATS[found].by_line else decoder(file, name, hints)
    if unzipped and unzipped.fault:
        yield Batch(Records([]), unreadable=[Rejection(Reason.MALFORMED, unzipped.fault, name, "")])
