"""Changes to the daemon's store. Large ones are made in small steps, so that the stream never waits long."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from kalmix.adapters.store.archive import pieces_of
from kalmix.adapters.store.database import FILE, FORMAT, Checkpoint, Reader, connected
from kalmix.adapters.store.journal import Entry
from kalmix.engine.stream.estimator import Snapshot

PIECE = 1 << 20
_SWEPT_ROWS, _SWEPT_BYTES = 16_384, 4 << 20  # in one step
_LOG_BYTES = 16 << 20
_MOST_TOPICS = 2_000_000


class Draft:
    """A snapshot on its way into the store. Its pieces count for nothing until its checkpoint is written."""

    def __init__(self, snapshot: Snapshot, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint._replace(size=0, checksum=zlib.crc32(checkpoint.config.encode()))
        self._pieces = pieces_of(snapshot, PIECE)
        self._number, self._piece = 0, next(self._pieces)

    @property
    def is_stored(self) -> bool:
        return not self._piece

    def row(self) -> tuple[int, int, bytes]:
        return self.checkpoint.id, self._number, self._piece

    def advance(self) -> None:
        """Only once its row is stored, so that a failed write can be tried again."""
        size, checksum = self.checkpoint.size + len(self._piece), zlib.crc32(self._piece, self.checkpoint.checksum)
        self.checkpoint = self.checkpoint._replace(size=size, checksum=checksum)
        self._number, self._piece = self._number + 1, next(self._pieces, b"")


class Writer(Reader):
    """Each method is one transaction, on disk when it returns. If it raises, nothing has changed."""

    def __init__(self, folder: Path, fsync: bool) -> None:
        self.path = folder / FILE
        super().__init__(connected(self.path))
        self._database.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        self._database.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        self.position: int = self.notes().get("position", 0)
        (self._topics,) = self._database.execute("SELECT count(*) FROM topics").fetchone()

    def close(self) -> None:
        self._database.close()

    def migrate(self, convert: Callable[[Checkpoint, Snapshot], Snapshot]) -> None:
        """Bring a store of an earlier format up to this one."""
        if self._pragma("user_version") == FORMAT:
            return
        execute = self._database.execute
        with self._database:
            execute("BEGIN")
            if not execute("SELECT 1 FROM pragma_table_info('journal') WHERE name = 'since'").fetchall():
                execute("ALTER TABLE journal ADD COLUMN since REAL")
            for checkpoint in self.checkpoints():
                draft = Draft(convert(checkpoint, self.snapshot(checkpoint)), checkpoint)
                execute("DELETE FROM pieces WHERE snapshot = ?", [checkpoint.id])
                while not draft.is_stored:
                    execute("INSERT INTO pieces VALUES (?, ?, ?)", draft.row())
                    draft.advance()
                execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)", draft.checkpoint)
            execute(f"PRAGMA user_version = {FORMAT}")

    def _note(self, notes: Mapping[str, Any]) -> None:
        rows = [(name, orjson.dumps(value)) for name, value in notes.items()]
        self._database.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", rows)

    def append(self, entries: Sequence[Entry], notes: Mapping[str, Any]) -> None:
        with self._database:
            rows = [(position, *stored) for position, stored in enumerate(entries, self.position + 1)]
            self._database.executemany("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            self._note({**notes, "position": self.position + len(entries)})
        self.position += len(entries)

    def draft(self, snapshot: Snapshot, position: int, time: float, config: str, kept: bool) -> Draft:
        """Begin a snapshot of the state after this entry, in place of any that is unfinished."""
        (last,) = self._database.execute("SELECT coalesce(max(snapshot), 0) FROM pieces").fetchone()
        return Draft(snapshot, Checkpoint(last + 1, position, time, config, kept, 0, 0))

    def add_piece(self, draft: Draft) -> None:
        with self._database:
            self._database.execute("INSERT INTO pieces VALUES (?, ?, ?)", draft.row())
        draft.advance()

    def finish(self, draft: Draft, notes: Mapping[str, Any]) -> None:
        """Bring it into force, together with these notes."""
        with self._database:
            self._database.execute("DELETE FROM snapshots WHERE NOT kept")
            self._database.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)", draft.checkpoint)
            self._note(notes)

    def add_topics(self, topics: Mapping[str, Sequence[int]]) -> None:
        """Their newest digests, which must be of entries that are stored."""
        count, execute = self._topics, self._database.execute
        with self._database:
            for topic, (last, retained) in topics.items():  # a replaced row gets a new rowid, so those show age
                old = execute("DELETE FROM topics WHERE topic = ? RETURNING retained", [topic]).fetchall()
                execute("INSERT INTO topics VALUES (?, ?, ?)", [topic, last, retained or (old[0][0] if old else 0)])
                count += not old
            oldest = "SELECT rowid FROM topics ORDER BY rowid LIMIT ?"
            execute(f"DELETE FROM topics WHERE rowid IN ({oldest})", [max(count - _MOST_TOPICS, 0)])
        self._topics = min(count, _MOST_TOPICS)

    def topic(self, topic: str) -> tuple[int, int]:
        """The stored digests of its last message and its last retained one, or zeros."""
        return self._database.execute("SELECT last, retained FROM topics WHERE topic = ?", [topic]).fetchone() or (0, 0)

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchone()[0])

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Make this snapshot the start of the recording, and leave what came before to `sweep`."""
        with self._database:
            self._database.execute("DELETE FROM snapshots WHERE id < ?", [checkpoint.id])
            self._database.execute("UPDATE snapshots SET kept = 1 WHERE id = ?", [checkpoint.id])

    def sweep(self) -> bool:
        """Delete a little of what no snapshot needs, and say whether there was any. Not while a draft is under way."""
        strays = "SELECT rowid FROM pieces WHERE snapshot NOT IN (SELECT id FROM snapshots) LIMIT ?"
        pruned = """SELECT position, length(payload) + length(topic) FROM journal
                    WHERE position <= (SELECT min(position) FROM snapshots) ORDER BY position LIMIT ?"""
        execute, last, size = self._database.execute, 0, 0
        with self._database:
            if execute(f"DELETE FROM pieces WHERE rowid IN ({strays})", [_SWEPT_BYTES // PIECE]).rowcount:
                return True
            for position, length in execute(pruned, [_SWEPT_ROWS]).fetchall():
                if size < _SWEPT_BYTES:
                    last, size = position, size + (length or 0)
            return execute("DELETE FROM journal WHERE position <= ?", [last]).rowcount > 0

    def shrink_towards(self, size: int) -> bool:
        """Give a few free pages back to the disk if the file is larger than this, and say whether it did."""
        page, pages = self._pragma("page_size"), self._pragma("page_count")
        if (excess := min(pages - size // page, self._pragma("freelist_count"), PIECE // page)) > 0:
            self._database.executescript(f"PRAGMA incremental_vacuum({excess})")
        return self._pragma("page_count") < pages
