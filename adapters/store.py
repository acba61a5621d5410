"""The daemon's state folder: a journal and snapshots in SQLite. docs/durability.md describes the format."""

import io
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.journal import Entry, digest_of
from kalmix.engine.estimator import Snapshot

FORMAT = 1
_APPLICATION = 0x4B4C4D58  # "KLMX"
_FILE = "kalmix.db"
_PIECE = 16 << 20  # SQLite refuses a blob over 1 GB
_ROWS, _BYTES = 4096, 4 << 20  # read at a time
_MOST_TOPICS = 2_000_000
_NOT_DAMAGE = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_BUSY")

_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL; -- first, because it has no effect once anything is written
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = WAL;
CREATE TABLE notes (name TEXT PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE journal (position INTEGER PRIMARY KEY, time REAL, kind INTEGER, topic TEXT, payload BLOB,
                      packet_id INTEGER, digest INTEGER);
CREATE TABLE snapshots (id INTEGER PRIMARY KEY, position INTEGER, time REAL, config TEXT, kept INTEGER,
                        size INTEGER, checksum INTEGER);
CREATE TABLE pieces (snapshot INTEGER, number INTEGER, bytes BLOB, PRIMARY KEY (snapshot, number));
CREATE TABLE topics (topic TEXT UNIQUE, last INTEGER, retained INTEGER);
"""


class Mark(NamedTuple):
    """A snapshot: the state after the entry at `position`, under a config."""

    id: int
    position: int
    time: float
    config: str
    kept: bool  # as a place that the recording can start from; any other gives way to the next
    size: int
    checksum: int


def pack_snapshot(snapshot: Snapshot) -> memoryview:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **snapshot)
    return buffer.getbuffer()


def unpack_snapshot(packed: bytes) -> Snapshot:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return {name: arrays[name] for name in arrays.files}


def create_if_absent(folder: Path) -> None:
    """Whole or not at all, so that a file that exists and is empty can only be a damaged one."""
    if (folder / _FILE).exists():
        return
    draft = folder / f"{_FILE}.new"
    for leftover in folder.glob(f"{draft.name}*"):
        leftover.unlink()
    try:
        with closing(sqlite3.connect(draft)) as database, database:
            database.executescript(_SCHEMA)
            database.execute(
                "INSERT INTO notes VALUES ('client_id', ?)", [orjson.dumps(f"kalmix{secrets.token_hex(7)}")]
            )
    except sqlite3.Error as error:
        raise KalmixError(f"cannot create the store in {folder}: {error}") from None
    draft.replace(folder / _FILE)
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


class Reader:
    """One consistent view, even while a daemon writes. It changes nothing, and checks all that it reads."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def copy_to(self, other: sqlite3.Connection) -> None:
        """Page for page and in one step, so the copy is of one moment and keeps the file's settings."""
        self._database.backup(other)

    def notes(self) -> dict[str, Any]:
        notes = {name: orjson.loads(text) for name, text in self._database.execute("SELECT * FROM notes")}
        if "client_id" not in notes:
            raise sqlite3.DatabaseError("its client id is missing")
        return notes

    def marks(self) -> list[Mark]:
        marks = [Mark(*row) for row in self._database.execute("SELECT * FROM snapshots ORDER BY id")]
        if any(None in mark for mark in marks) or not (marks[0].kept if marks else "position" not in self.notes()):
            raise sqlite3.DatabaseError("a snapshot is missing or incomplete")
        return marks

    def snapshot(self, mark: Mark) -> Snapshot:
        pieces = self._database.execute("SELECT bytes FROM pieces WHERE snapshot = ? ORDER BY number", [mark.id])
        packed = b"".join(piece for (piece,) in pieces)
        if zlib.crc32(packed, zlib.crc32(mark.config.encode())) != mark.checksum:
            raise sqlite3.DatabaseError(f"snapshot {mark.id} fails its checksum")
        return unpack_snapshot(packed)

    def entries(self, after: int, until: int | None = None) -> Iterator[list[Entry]]:
        until = self.notes().get("position", 0) if until is None else until
        chunk, size = [], 0
        query = "SELECT * FROM journal WHERE position > ? AND position <= ? ORDER BY position"
        for position, *fields in self._database.execute(query, [after, until]):
            stored, after = Entry(*fields), after + 1
            sound = isinstance(stored.payload, bytes) and isinstance(stored.topic, str)
            if position != after or not sound or stored.digest != digest_of(stored.topic, stored.payload):
                raise sqlite3.DatabaseError(f"journal entry {after} is missing or fails its checksum")
            chunk.append(stored)
            size += len(stored.payload)
            if len(chunk) == _ROWS or size > _BYTES:
                yield chunk
                chunk, size = [], 0
        if after != until:
            raise sqlite3.DatabaseError(f"the journal ends at entry {after}, not {until}")
        if chunk:
            yield chunk


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turns a failure of the store into what its owner can do about it."""
    path = folder / _FILE
    try:
        yield
    except (sqlite3.DatabaseError, orjson.JSONDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            raise KalmixError(f"{path} cannot be used ({error}); check its permissions and the free space") from None
        advice = "It is left as it is. Restore the folder from a backup, or move it away to start afresh"
        raise KalmixError(f"{path} is damaged: {error}. {advice}") from None


@contextmanager
def reading(folder: Path) -> Iterator[Reader]:
    path = folder / _FILE
    if not path.is_file():
        raise KalmixError(f"{folder} is not a Kalmix state folder: it has no {_FILE}")
    address = f"{path.resolve().as_uri()}?mode=ro"
    with explained(folder), closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database:
        database.execute("BEGIN")
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise sqlite3.DatabaseError("it is empty, or not a Kalmix store")
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
            raise KalmixError(f"{path} has format {found}, and this Kalmix reads {FORMAT}; upgrade Kalmix")
        yield Reader(database)


class Writer(Reader):
    """Each method is one transaction, on disk when it returns. If it raises, nothing has changed."""

    def __init__(self, folder: Path, fsync: bool) -> None:
        self.path = folder / _FILE
        super().__init__(sqlite3.connect(self.path))
        self._database.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        self._database.execute(f"PRAGMA journal_size_limit = {_PIECE}")
        self.position: int = self.notes().get("position", 0)

    def close(self) -> None:
        self._database.close()

    def _note(self, notes: Mapping[str, Any]) -> None:
        rows = [(name, orjson.dumps(value)) for name, value in notes.items()]
        self._database.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", rows)

    def append(self, entries: Sequence[Entry], notes: Mapping[str, Any]) -> None:
        with self._database:
            rows = [(position, *stored) for position, stored in enumerate(entries, self.position + 1)]
            self._database.executemany("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            self._note({**notes, "position": self.position + len(entries)})
        self.position += len(entries)

    def save(
        self, snapshot: Snapshot, time: float, config: str, kept: bool, topics: Mapping[str, Sequence[int]]
    ) -> int:
        """Store a snapshot of the present position, and the topics' newest digests. Returns its size."""
        packed, execute = pack_snapshot(snapshot), self._database.execute
        with self._database:
            execute("DELETE FROM pieces WHERE snapshot IN (SELECT id FROM snapshots WHERE NOT kept)")
            execute("DELETE FROM snapshots WHERE NOT kept")
            mark = [self.position, time, config, kept, len(packed), zlib.crc32(packed, zlib.crc32(config.encode()))]
            new = execute("INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?)", mark).lastrowid
            for number, start in enumerate(range(0, len(packed), _PIECE)):
                execute("INSERT INTO pieces VALUES (?, ?, ?)", [new, number, packed[start : start + _PIECE]])
            for topic, (last, retained) in topics.items():  # a replaced row gets a new rowid, so those show age
                execute("REPLACE INTO topics VALUES (?, ?, ?)", [topic, last, retained or self.topic(topic)[1]])
            surplus = "SELECT rowid FROM topics ORDER BY rowid LIMIT max(0, (SELECT count(*) FROM topics) - ?)"
            execute(f"DELETE FROM topics WHERE rowid IN ({surplus})", [_MOST_TOPICS])
        return len(packed)

    def topic(self, topic: str) -> tuple[int, int]:
        """The digests of its last message and its last retained one as of the newest snapshot, or zeros."""
        return self._database.execute("SELECT last, retained FROM topics WHERE topic = ?", [topic]).fetchone() or (0, 0)

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchone()[0])

    def drop_before(self, mark: Mark) -> None:
        """Make this snapshot the start of the recording."""
        with self._database:
            self._database.execute("DELETE FROM journal WHERE position <= ?", [mark.position])
            self._database.execute("DELETE FROM pieces WHERE snapshot < ?", [mark.id])
            self._database.execute("DELETE FROM snapshots WHERE id < ?", [mark.id])
            self._database.execute("UPDATE snapshots SET kept = 1 WHERE id = ?", [mark.id])

    def shrink_to(self, size: int) -> None:
        """Give free pages back to the disk while the file is larger than this."""
        if (excess := self._pragma("page_count") - size // self._pragma("page_size")) > 0:
            self._database.executescript(f"PRAGMA incremental_vacuum({excess})")
