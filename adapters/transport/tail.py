"""Follow a log file as it grows and is rotated."""

import contextlib
import logging
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

from kalmix.adapters.formats.payloads import MOST_BYTES

log = logging.getLogger("kalmix")

_MARK = 1024  # bytes, at the start and before the offset, that tell this file from another with its name or inode
_CHUNK = 1 << 18


def is_rotation(name: str, path: Path) -> bool:
    """Whether `name` is one that `path` is rotated to. Not `log-2.csv`, which may well be another sensor's."""
    stem, suffix, stamp = re.escape(path.stem), re.escape(path.suffix), r"[-_.:T\d]*"
    after_suffix = rf"{stem}{suffix}([-_.]\d{stamp}|\.old)"
    before_suffix = rf"{stem}(\.\d+|[-_.]\d{{4}}-?\d\d-?\d\d{stamp}){suffix}"
    return re.fullmatch(f"{after_suffix}|{before_suffix}", name) is not None


@dataclass
class _Cursor:
    done: int  # rotated files last written by this time, in ns, need no reading
    written: int = 0  # when the file in hand was last seen written
    inode: int = 0
    offset: int = 0
    mark: int = 0
    line: int = 1
    skipping: bool = False  # the rest of a line that was too long


class Tail:
    """`cursor` says how far it has read. Stored with the lines, it lets a restart go on from the very next one."""

    def __init__(self, path: Path, cursor: Mapping[str, Any] | None) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._at = _Cursor(**cursor) if cursor else _Cursor(0)
        if not cursor:
            self._at.done = max((status.st_mtime_ns for _, status in self._rotated()), default=0)

    @property
    def cursor(self) -> dict[str, Any]:
        return asdict(self._at)

    def _live(self) -> list[tuple[Path, os.stat_result]]:
        try:
            return [(self.path, self.path.stat())]
        except FileNotFoundError:
            return []

    def _rotated(self) -> list[tuple[Path, os.stat_result]]:
        """The file in hand, under any name like the log's, and those not read yet; oldest first."""
        found, live = [], [status.st_ino for _, status in self._live()]
        with contextlib.suppress(FileNotFoundError):
            for path in self.path.parent.iterdir():
                if path.name.startswith(self.path.stem) and path.name != self.path.name and path.is_file():
                    with contextlib.suppress(FileNotFoundError):  # in the middle of a rotation
                        status = path.stat()
                        unread = is_rotation(path.name, self.path) and status.st_mtime_ns > self._at.done
                        if (unread or status.st_ino == self._at.inode) and status.st_ino not in live:
                            found.append((path, status))
        return sorted(found, key=lambda each: each[1].st_mtime_ns)

    def _next(self, after: int, but: int | None = None) -> Path | None:
        """Only a file that has been written to: until then the writer may still hold the one before."""
        newer = [(path, status) for path, status in self._rotated() if status.st_mtime_ns > after]
        return next((path for path, status in [*newer, *self._live()] if status.st_size and status.st_ino != but), None)

    def _marked(self, file: BinaryIO, size: int) -> tuple[bytes, bytes, bytes] | None:
        """The bytes at the start, before the offset and after it, or None if these are not what was read before."""
        known = min(self._at.offset, _MARK)
        file.seek(self._at.offset - known)
        data = file.read(known + size)  # in one call, so that a truncation cannot come between check and read
        file.seek(0)
        head, tail = file.read(known), data[:known]
        return (head, tail, data[known:]) if len(tail) == known and zlib.crc32(head + tail) == self._at.mark else None

    def _open(self) -> BinaryIO | None:
        if self._at.offset:  # it may have been renamed or copied away since
            for path, _ in sorted([*self._rotated(), *self._live()], key=lambda each: each[1].st_ino != self._at.inode):
                with contextlib.ExitStack() as stack:
                    if self._marked(file := stack.enter_context(path.open("rb", buffering=0)), 0):
                        stack.pop_all()
                        return file
            log.warning(
                "the file being followed was removed, emptied or compressed; any lines not yet read are lost",
                extra={"file": str(self.path), "lines_read": self._at.line - 1},
            )
            self._at = _Cursor(max(self._at.done, self._at.written))
        following = self._next(self._at.done)
        return following.open("rb", buffering=0) if following else None

    def read(self) -> tuple[int, list[bytes]]:
        """The whole lines that are new, and the number of the first. A line over the limit is cut past it."""
        while True:
            if not self._at.offset:  # nothing tells it from another file yet, so choose afresh
                self.close()
            file = self._file = self._file or self._open()
            if file is None:
                return 0, []
            status = os.fstat(file.fileno())
            is_live = any(status.st_ino == live.st_ino for _, live in self._live())
            finished = not is_live and self._next(status.st_mtime_ns, but=status.st_ino) is not None
            found = self._marked(file, _CHUNK)
            if found and len(found[2]) == _CHUNK and b"\n" not in found[2]:
                found = self._marked(file, MOST_BYTES + 1)
            if found is None:  # truncated in place
                self.close()
            elif finished and not found[2]:
                self._at = _Cursor(max(self._at.done, status.st_mtime_ns))
            else:
                self._at.inode, self._at.written = status.st_ino, status.st_mtime_ns
                return self._advance(*found, finished)

    def _advance(self, head: bytes, tail: bytes, data: bytes, finished: bool) -> tuple[int, list[bytes]]:
        at, skipped = self._at, self._at.skipping
        text = data.removeprefix(b"\n") if tail.endswith(b"\r") else data  # CR LF may come in two reads
        lines = text.splitlines()
        rest = lines.pop() if lines and not text.endswith((b"\n", b"\r")) else b""
        if lines:
            at.skipping = False
        elif skipped or (finished and rest) or len(rest) > MOST_BYTES:  # no end of line is coming, or not soon enough
            lines, rest, at.skipping = [rest], b"", True
        if skipped:
            del lines[0]
        data, first = data[: len(data) - len(rest)], at.line
        at.offset, at.line = at.offset + len(data), at.line + len(lines)
        at.mark = zlib.crc32((head + data)[:_MARK] + (tail + data)[-_MARK:])
        return first, lines

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
