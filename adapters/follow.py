"""Follow a log file as it grows and is rotated."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from kalmix.adapters.payloads import MOST_BYTES

_HEAD = 256  # bytes that tell this file from another that took over its name or inode
_CHUNK = 1 << 18


class Follower:
    """`cursor` says how far it has read. Stored with the lines, it lets a restart go on from the very next one."""

    def __init__(self, path: Path, cursor: Mapping[str, Any] | None) -> None:
        self.path = path
        self.cursor: dict[str, Any] = dict(cursor or {})
        self._file: BinaryIO | None = self._find() if cursor else None

    def _is_same(self, file: BinaryIO) -> bool:
        file.seek(0)
        head = zlib.crc32(file.read(min(self.cursor["offset"], _HEAD)))
        return bool(head == self.cursor["head"] and os.fstat(file.fileno()).st_size >= self.cursor["offset"])

    def _find(self) -> BinaryIO | None:
        """The file that was being read, which may have been renamed or copied away since."""
        rotated = [
            path for path in self.path.parent.glob("*") if path.name.startswith(self.path.stem) and path.is_file()
        ]
        for path in sorted(rotated, key=lambda path: (path.stat().st_ino != self.cursor["inode"], path != self.path)):
            if self.cursor["offset"] or path.stat().st_ino == self.cursor["inode"]:
                file = path.open("rb", buffering=0)
                if self._is_same(file):
                    return file
                file.close()
        return None

    def _is_replaced(self, file: BinaryIO) -> bool:
        """Only once the new file is written to: until then the writer may still hold the old one."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return False
        return status.st_ino != os.fstat(file.fileno()).st_ino and status.st_size > 0

    def read(self) -> tuple[int, list[bytes]]:
        """The whole lines that are new, and the number of the first."""
        if self._file and not self._is_same(self._file):  # truncated in place
            self.close()
            self._file = self._find()
        if self._file is None:
            if not self.path.exists():
                return 0, []
            self._file = self.path.open("rb", buffering=0)
            self.cursor = {"inode": os.fstat(self._file.fileno()).st_ino, "offset": 0, "head": 0, "line": 1}
        file, cursor, replaced = self._file, self.cursor, self._is_replaced(self._file)
        file.seek(cursor["offset"])
        data = file.read(_CHUNK)
        if b"\n" not in data:
            data += file.read(MOST_BYTES)
        if replaced and not data:
            self.close()
            return self.read()
        *lines, rest = data.split(b"\n")
        if not lines and (replaced or len(rest) > MOST_BYTES):  # no end of line is coming, or not soon enough
            lines, rest = [rest], b""
        first = cursor["line"]
        cursor["offset"] += len(data) - len(rest)
        cursor["line"] += len(lines)
        file.seek(0)
        cursor["head"] = zlib.crc32(file.read(min(cursor["offset"], _HEAD)))
        return first, lines

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
