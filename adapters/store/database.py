"""The daemon's state folder: a journal and snapshots in SQLite. docs/durability.md describes the format."""

import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.store.archive import unpack_snapshot
from kalmix.adapters.store.journal import Entry, digest_of
from kalmix.engine.stream.estimator import Snapshot

FORMAT = 2
_APPLICATION = 0x4B4C4D58  # "KLMX"
FILE = "kalmix.db"
_ROWS, _BYTES = 4096, 4 << 20  # read at a time
_NOT_DAMAGE = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_BUSY")

_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL; -- first, because it has no effect once anything is written
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = WAL;
CREATE TABLE notes (name TEXT PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE journal (position INTEGER PRIMARY KEY, time REAL, kind INTEGER, topic TEXT, payload BLOB,
                      packet_id INTEGER, digest INTEGER, since REAL);
CREATE TABLE snapshots (id INTEGER PRIMARY KEY, position INTEGER, time REAL, config TEXT, kept INTEGER,
                        size INTEGER, checksum INTEGER);
CREATE TABLE pieces (snapshot INTEGER, number INTEGER, bytes BLOB, PRIMARY KEY (snapshot, number));
CREATE TABLE topics (topic TEXT UNIQUE, last INTEGER, retained INTEGER);
"""


class Checkpoint(NamedTuple):
    """A snapshot: the state after the entry at `position`, under a config."""

    id: int
    position: int
    time: float
    config: str
    kept: bool  # as a place that the recording can start from; any other gives way to the next
    size: int
    checksum: int


def connected(path: Path) -> sqlite3.Connection:
    """For writing. On macOS a plain fsync leaves the data in the drive's cache; elsewhere these change nothing."""
    database = sqlite3.connect(path)
    database.executescript("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
    return database


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def create_if_absent(folder: Path) -> None:
    """Whole or not at all, so that a file that exists and is empty can only be a damaged one."""
    if (folder / FILE).exists():
        return
    draft = folder / f"{FILE}.new"
    for leftover in folder.glob(f"{draft.name}*"):
        leftover.unlink()
    try:
        with closing(connected(draft)) as database, database:
            database.executescript(_SCHEMA)
            database.execute(
                "INSERT INTO notes VALUES ('client_id', ?)", [orjson.dumps(f"kalmix{secrets.token_hex(7)}")]
            )
    except sqlite3.Error as error:
        raise KalmixError(f"cannot create the store in {folder}: {error}") from None
    draft.replace(folder / FILE)
    sync_folder(folder)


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

    def checkpoints(self) -> list[Checkpoint]:
        checkpoints = [Checkpoint(*row) for row in self._database.execute("SELECT * FROM snapshots ORDER BY id")]
        if any(None in checkpoint for checkpoint in checkpoints) or not (
            checkpoints[0].kept if checkpoints else "position" not in self.notes()
        ):
            raise sqlite3.DatabaseError("a snapshot is missing or incomplete")
        return checkpoints

    def snapshot(self, checkpoint: Checkpoint) -> Snapshot:
        pieces = self._database.execute("SELECT bytes FROM pieces WHERE snapshot = ? ORDER BY number", [checkpoint.id])
        packed = b"".join(piece for (piece,) in pieces)
        if zlib.crc32(packed, zlib.crc32(checkpoint.config.encode())) != checkpoint.checksum:
            raise sqlite3.DatabaseError(f"snapshot {checkpoint.id} fails its checksum")
        return unpack_snapshot(packed)

    def entries(self, after: int, until: int | None = None, chunk_bytes: int = _BYTES) -> Iterator[list[Entry]]:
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
            if len(chunk) == _ROWS or size > chunk_bytes:
                yield chunk
                chunk, size = [], 0
        if after != until:
            raise sqlite3.DatabaseError(f"the journal ends at entry {after}, not {until}")
        if chunk:
            yield chunk


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turns a failure of the store into what its owner can do about it."""
    path = folder / FILE
    try:
        yield
    except (sqlite3.DatabaseError, orjson.JSONDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            raise KalmixError(f"{path} cannot be used ({error}); check its permissions and the free space") from None
        advice = "It is left as it is. Restore the folder from a backup, or move it away to start afresh"
        raise KalmixError(f"{path} is damaged: {error}. {advice}") from None


def _connected_to_read(path: Path) -> sqlite3.Connection:
    """SQLite's readers share an index of the write-ahead log, in a file that they make if it is not there."""
    address = f"{path.as_uri()}?mode=ro"
    has_log, has_index = (path.with_name(f"{path.name}-{suffix}").exists() for suffix in ("wal", "shm"))
    if os.access(path.parent, os.W_OK) or (has_log and has_index):
        return sqlite3.connect(address, uri=True, isolation_level=None)
    # A running daemon would have both files, so this is a copy at rest and needs no locks.
    # `immutable` would pass over a log and the commits in it, so with a log the index is kept in memory.
    unlocked = f"vfs={'unix' if os.name == 'posix' else 'win32'}-none" if has_log else "immutable=1"
    database = sqlite3.connect(f"{address}&{unlocked}", uri=True, isolation_level=None)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return database


@contextmanager
def reading(folder: Path) -> Iterator[Reader]:
    path = folder / FILE
    if not path.is_file():
        raise KalmixError(f"{folder} is not a Kalmix state folder: it has no {FILE}")
    with explained(folder), closing(_connected_to_read(path.resolve())) as database:
        database.execute("BEGIN")
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise sqlite3.DatabaseError("it is empty, or not a Kalmix store")
        if not 1 <= (found := database.execute("PRAGMA user_version").fetchone()[0]) <= FORMAT:
            raise KalmixError(f"{path} has format {found}, and this Kalmix reads 1 to {FORMAT}; upgrade Kalmix")
        yield Reader(database)
