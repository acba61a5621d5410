"""Live input that does not come from the broker."""

import codecs
from pathlib import Path
from typing import Any, Protocol

import orjson

from kalmix.adapters.follow import Follower
from kalmix.adapters.journal import Entry, Kind, entry
from kalmix.adapters.readers.delimited import cells_of


class Source(Protocol):
    name: str  # under which its cursor is stored

    def poll(self, now: float) -> list[Entry]:
        """Whatever is new, without waiting."""

    def cursor(self) -> Any:
        """How far it has got, as plain JSON."""


class FileSource:
    """A JSON Lines or CSV file. A row is journalled as a JSON object, so that it needs no header to be read again."""

    def __init__(self, path: Path, notes: dict[str, Any]) -> None:
        self.name = f"follow {path.resolve()}"
        cursor = notes.get(self.name, {})
        self._follower, self._header = Follower(path, cursor.get("file")), cursor.get("header")
        self._is_csv = path.suffix.lower() == ".csv"

    def cursor(self) -> Any:
        return {"file": dict(self._follower.cursor), "header": self._header}

    def poll(self, now: float) -> list[Entry]:
        first, lines = self._follower.read()
        entries = []
        for number, line in enumerate(lines, first):
            line = line.removeprefix(codecs.BOM_UTF8).strip()
            if self._is_csv and line:
                cells = cells_of(line.decode(errors="replace"))
                if number == 1 or self._header is None:
                    self._header = [cell.strip() for cell in cells]
                    continue
                if len(cells) == len(self._header):
                    line = orjson.dumps(dict(zip(self._header, cells, strict=True)))
            if line:
                entries.append(entry(now, Kind.RECORD, f"{self._follower.path}:{number}", line))
        return entries
