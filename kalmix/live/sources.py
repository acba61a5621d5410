"""Live input that does not come from the broker."""

import asyncio
import codecs
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import orjson

from kalmix.adapters.formats.delimited import cells_of
from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.store.journal import Entry, Kind, entry
from kalmix.adapters.transport.tail import Tail
from kalmix.errors import KalmixError

log = logging.getLogger("kalmix")

_POLL = 0.05


class Source(Protocol):
    name: str  # under which its cursor is stored

    def poll(self, now: float) -> list[Entry]:
        """Whatever is new, without waiting."""

    def cursor(self) -> Any:
        """How far it has got, as plain JSON."""

    async def listen(self, wake: Callable[[], object]) -> None:
        """For ever, calling `wake` when there may be something to poll."""


class FileSource:
    """A JSON Lines or CSV file. A row is journalled as a JSON object, so that it needs no header to be read again."""

    def __init__(self, path: Path, notes: dict[str, Any]) -> None:
        if not path.exists():
            log.warning("the file to follow does not exist yet", extra={"file": str(path)})
        elif path.is_file():
            path.open("rb").close()  # a mistake at the start should stop the start
        else:
            raise KalmixError(f"{path}: --follow needs a regular file")
        self.name = f"follow {path}"
        cursor = notes.get(self.name, {})
        self._follower, self._header = Tail(path, cursor.get("file")), cursor.get("header")
        self._is_csv, self._complaint = path.suffix.lower() == ".csv", ""

    def cursor(self) -> Any:
        return {"file": self._follower.cursor, "header": self._header}

    async def listen(self, wake: Callable[[], object]) -> None:
        while True:
            await asyncio.sleep(_POLL)
            wake()

    def close(self) -> None:
        self._follower.close()

    def poll(self, now: float) -> list[Entry]:
        try:
            first, lines = self._follower.read()
        except OSError as error:  # a rotation makes the new file before it gives it an owner
            if str(error) != self._complaint:
                log.warning("cannot read the file being followed; trying again", extra={"error": str(error)})
            self._complaint = str(error)
            return []
        entries, self._complaint = [], ""
        for number, line in enumerate(lines, first):
            place = f"{self._follower.path}:{number}"
            if len(line) > MOST_BYTES:
                entries.append(entry(now, Kind.OVERSIZED, place, line[:200]))
                continue
            line = line.removeprefix(codecs.BOM_UTF8).strip()
            if record := self._from_row(line, number) if self._is_csv else line:
                entries.append(entry(now, Kind.RECORD, place, record))
        return entries

    def _from_row(self, line: bytes, number: int) -> bytes | None:
        """A row that does not fit the header is left as it is, to be rejected as malformed."""
        if not line.strip(b", "):
            return None
        cells = cells_of(line.decode(errors="replace"))
        names = [cell.strip() for cell in cells]
        # After copytruncate the writer goes on with no header, so a first line is one only if it looks like the last.
        if self._header in (None, names) or (
            number == 1 and 2 * len({*names} & {*self._header}) >= min(len(names), len(self._header))
        ):
            self._header = names
            return None
        return orjson.dumps(dict(zip(self._header, cells, strict=True))) if len(cells) == len(self._header) else line
