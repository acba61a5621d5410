"""A copy of a state folder, taken while its daemon runs."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.store.database import Reader, explained, reading, sync_folder


def _verify(copy: sqlite3.Connection) -> int:
    """Read all of it, as the reader checks what it reads. Returns the number of journal entries."""
    if (verdict := copy.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict)
    reader = Reader(copy)
    checkpoints = reader.checkpoints()
    for checkpoint in checkpoints:
        reader.snapshot(checkpoint)
    return sum(map(len, reader.entries(checkpoints[0].position if checkpoints else 0)))


def back_up(state: Path, folder: Path) -> int:
    """The folder appears whole, checked and on disk, or not at all. Returns the number of journal entries in it."""
    final = folder.resolve()
    if final.exists() and any(final.iterdir()):
        raise KalmixError(f"{folder} already holds a store or other files; name a new or empty folder")
    final.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".part", f".{final.name}.", final.parent) as name:
        draft, file = Path(name), Path(name, "kalmix.db")
        with explained(folder), closing(sqlite3.connect(file)) as copy:
            copy.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            with reading(state) as reader:
                try:
                    reader.copy_to(copy)
                except sqlite3.OperationalError as error:  # most likely the copy's disk, so do not blame the store
                    raise KalmixError(f"cannot copy {state} to {folder}: {error}") from None
            with explained(state):  # the copy has the same pages, so damage in it came from there
                entries = _verify(copy)
        shutil.copymode(state / file.name, file)
        shutil.copymode(state, draft)
        sync_folder(draft)
        draft.rename(final)  # which fails if anything has been put there meanwhile
    sync_folder(final.parent)
    return entries
