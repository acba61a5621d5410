"""Files that results go to."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.table import JSON_LINES


def is_stream(path: Path) -> bool:
    """Standard output, a pipe or a device."""
    return str(path) == "-" or (path.exists() and not path.is_file())


def require_json_lines(*paths: Path | None) -> None:
    """A name such as log.csv would be read back as what it is not."""
    for path in paths:
        if path and not is_stream(path) and path.suffix.lower() not in ("", ".json", *JSON_LINES):
            raise KalmixError(f"{path}: this is written as JSON Lines; end its name in .jsonl")


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces an earlier one only once the run has succeeded."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif is_stream(path):
        with path.open("wb") as file:
            yield file
    else:
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}.part")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(final)
        except OSError as error:
            error.filename = path if error.filename == str(draft) else error.filename
            raise
        finally:
            draft.unlink(missing_ok=True)


class Appender:
    """A growing file of lines. It is opened afresh after a rotation, and a line cut short is not run into."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = self._open()

    def _open(self) -> BinaryIO:
        file = self._path.open("a+b", buffering=0)
        if file.seekable() and file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")
        return file

    def write(self, text: bytes) -> None:
        try:
            if (
                self._file.closed
                or not self._path.exists()
                or self._path.stat().st_ino != os.fstat(self._file.fileno()).st_ino
            ):
                self.close()
                self._file = self._open()
            while text:
                text = text[self._file.write(text) :]
        except OSError as error:
            self.close()
            error.filename = self._path
            raise

    def close(self) -> None:
        self._file.close()
