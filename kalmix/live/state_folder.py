"""The daemon's store: a journal and snapshots in SQLite, with the processor that they keep durable.

Entries are fed to the processor by `take`, and stored by `write`. Only then may their estimates be published and their
deliveries acknowledged. While it `defers`, entries are only stored, and `follow` feeds them from the journal later.
It has no sockets and reads no clock, so crashes can be simulated against it.
"""

import asyncio
import inspect
import logging
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import filelock

from kalmix.adapters.store.database import Reader, create_if_absent, explained, reading
from kalmix.adapters.store.journal import Entry
from kalmix.adapters.store.redelivery import Redeliveries
from kalmix.adapters.store.writer import Draft, Writer
from kalmix.adapters.transport.mqtt import Delivery
from kalmix.config import Config
from kalmix.core.engine import Engine, Tally
from kalmix.errors import KalmixError
from kalmix.live.outages import Outage
from kalmix.live.processor import Processor, cannot_keep
from kalmix.live.rebuild import rebuild
from kalmix.live.recording import config_text, entries_for, stored_config
from kalmix.live.upgrade import RELEASE, up_to_date

log = logging.getLogger("kalmix")

OnChange = Literal["stop", "rebuild", "reset"]

_SNAPSHOT_BYTES = 8 << 20  # of journal between snapshots, which bounds the work of a restart
_ENTRY_BYTES = 48  # that a row takes beside its topic and payload
_SEGMENTS = 8  # the limits are kept by dropping about this fraction of the journal at a time
_TOPICS = 2000  # stored in one step
_FOLLOWED, _FOLLOWED_BYTES = 1024, 256 << 10  # in one step; short values in arrays make far larger estimates
_DAY = 86400.0
_RETRY = 1.0  # seconds between tries of a write that fails


def _size(entries: Iterable[Entry]) -> int:
    return sum(len(stored.payload) + len(stored.topic) + _ENTRY_BYTES for stored in entries)


class StateFolder:
    knows_retained = True

    def __init__(self, config: Config, folder: Path, now: float, on_change: OnChange = "stop") -> None:
        self.config, self.redeliveries, self.stopping = config, Redeliveries(), False
        self.defers = False
        self.backlog = self._backlog_bytes = 0  # the newest entries, which the processor has yet to be fed
        self._troubles: dict[str, str] = {}  # by what they hold up
        self.skipped = 0  # deliveries recognised as sent again
        self.changes: list[str] = []  # what a new config did to the beliefs
        self._uncommitted: list[Entry] = []
        self._notes: dict[str, Any] = {}
        self._unsaved = self._snapshot_size = 0  # bytes: of journal since the newest snapshot began, and of that
        self._draft: Draft | None = None
        self._draft_topics: list[str] = []  # to be stored before it comes into force, the last first
        self._draft_notes: dict[str, Any] = {}  # to be stored as it does
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            except filelock.Timeout:
                raise KalmixError(
                    f"another daemon is using {folder}; stop it, or give this one its own --state"
                ) from None
            create_if_absent(folder)
            with reading(folder) as reader:
                self.notes = reader.notes()
                self.processor = Processor(config, self.notes.get("published", 0))
                self.engine = self.processor.engine
                changed = self._recover(reader, on_change)
            self.engine.tally = Tally()
            self.engine.warm_up()
            self.processor.publisher.announced.clear()
            with explained(folder):
                self.store = Writer(folder, config.journal.fsync)
                stack.callback(self.store.close)
                self.store.migrate(lambda checkpoint, snapshot: up_to_date(snapshot, stored_config(checkpoint)))
                if changed or self.notes.get("release") != RELEASE:  # a replay must go on from exactly this state
                    self.save(now, kept=True)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _recover(self, reader: Reader, on_change: OnChange) -> bool:
        """Returns whether the config is new."""
        if not (checkpoints := reader.checkpoints()):
            return True
        checkpoint = checkpoints[-1]
        snapshot = up_to_date(reader.snapshot(checkpoint), old := stored_config(checkpoint))
        changed = checkpoint.config != config_text(self.config)
        then = Processor(old, self.processor.published) if changed else self.processor
        then.restore(snapshot, then.engine.config)
        self.redeliveries.restore(snapshot)
        self.redeliveries.settled = self.notes.get("settled", 0)
        at, noted = checkpoint.position, self.notes.get("noted", 0)
        # A backlog belongs to the config and the release that it came under, so it cannot be left to new ones.
        goes_on = not changed and self.notes.get("release") == RELEASE
        fed = self.notes.get("position", 0) - (self.notes.get("backlog", 0) if goes_on else 0)
        for entries in reader.entries(at):
            self.redeliveries.note(entries[max(noted - at, 0) :])
            cut, at = max(fed - at, 0), at + len(entries)
            self._unsaved += _size(entries[:cut])
            then.feed(entries[:cut], reports=False)
            self._defer(entries[cut:])
        then.skip_used_numbers()
        if changed:
            self.processor.ready = then.ready
            self._change_config(reader, then.engine, on_change)
        self._snapshot_size = checkpoint.size
        return changed

    def _change_config(self, reader: Reader, old: Engine, on_change: OnChange) -> None:
        lost = self.engine.restore(old.snapshot(), old.config)
        held = "only the more recent messages" if reader.checkpoints()[0].position else "every message"
        if lost and on_change == "stop":
            raise cannot_keep(lost, f"rebuild   work them out again from the journal, which holds {held}")
        names = [name for name in lost if name in self.config.pipelines]
        fates = rebuild(reader, self.engine, names) if names and on_change == "rebuild" else {}
        if on_change == "reset":
            self.engine.forget_followers(lost)
        for name, why in lost.items():
            self.changes.append(f"the beliefs of {name} were {fates.get(name, 'dropped')}: {why}")

    @property
    def trouble(self) -> str | None:
        return next(iter(self._troubles.values()), None)

    @property
    def is_full(self) -> bool:
        """A backlog cannot be pruned, so it may take only a part of the journal's room."""
        return self._backlog_bytes > self.config.journal.max_megabytes * 1e6 / 2

    @property
    def _fed(self) -> int:
        """The position of the last entry that the processor has had."""
        return self.store.position + len(self._uncommitted) - self.backlog

    @property
    def needs_ticks(self) -> bool:
        return self.engine.needs_ticks or self.backlog > 0  # which may hold the first key

    async def claim_session(self) -> str:
        return str(self.notes["client_id"])  # the folder's lock shuts out any other daemon

    async def note_filters(self, filters: list[str]) -> None:
        self.note("filters", filters)
        await self.commit()

    def settlement(self) -> Callable[[], None] | None:
        memory = self.redeliveries
        return partial(memory.settle, memory.count) if memory.settled < memory.count else None

    def note(self, name: str, value: Any) -> None:
        if self.notes.get(name) != value:
            self.notes[name] = self._notes[name] = value

    def reconnected(self, first_id: int) -> None:
        self.redeliveries.reconnected(first_id)

    def receive(self, deliveries: Sequence[Delivery], resumed: bool, now: float, outage: Outage | None = None) -> None:
        entries, memory = [], self.redeliveries
        found = entries_for(self.engine, deliveries, now, outage)
        resent = iter(memory.resent([new for new, each in found if each.duplicate and not each.retained]))
        for new, each in found:
            if memory.is_stale(new, resumed, self.store.topic) if each.retained else each.duplicate and next(resent):
                self.skipped += 1
            else:
                memory.note([new])
                entries.append(new)
        self._apply(entries)

    def take(self, entries: Sequence[Entry]) -> None:
        self.redeliveries.note(entries)
        self._apply(entries)

    def _apply(self, entries: Sequence[Entry]) -> None:
        self._uncommitted += entries
        if self.defers or self.backlog:
            self._defer(entries)
        else:
            self._feed(entries)

    def _defer(self, entries: Sequence[Entry]) -> None:
        self.backlog += len(entries)
        self._backlog_bytes += _size(entries)

    def _feed(self, entries: Sequence[Entry]) -> None:
        self._unsaved += _size(entries)
        self.processor.feed(entries)

    def follow(self) -> None:
        """Feed the processor a little of the backlog that is stored."""
        until = min(self._fed + _FOLLOWED, self.store.position)
        if until > self._fed:
            entries = next(self.store.entries(self._fed, until, _FOLLOWED_BYTES))
            self.backlog -= len(entries)
            self._backlog_bytes -= _size(entries)
            self._feed(entries)

    async def commit(self) -> None:
        await self.persist(self.write)

    async def persist(self, write: Callable[[], object], holds_up: str = "acknowledgements") -> None:
        """Returns once this write has succeeded, however often it must be tried."""
        while True:
            try:
                if inspect.isawaitable(writing := write()):
                    await writing
                break
            except (sqlite3.OperationalError, OSError) as error:
                trouble = f"cannot write to {getattr(error, 'filename', None) or self.store.path}: {error}"
                if self.stopping:
                    raise KalmixError(f"{trouble}. What was not stored was not acknowledged") from None
                if trouble != self._troubles.get(holds_up):
                    log.error(f"{holds_up} have stopped; is the disk full?", extra={"error": trouble})
                self._troubles[holds_up] = trouble
                await asyncio.sleep(_RETRY)
        if self._troubles.pop(holds_up, None):
            log.info("writing works again")

    def write(self) -> None:
        """May raise sqlite3.Error, and can then be tried again."""
        if self._uncommitted or self._notes:
            self.note("backlog", self.backlog)  # with `published`, so recovery gets at least as far as that
            self.store.append(self._uncommitted, self._notes)
            self._uncommitted, self._notes = [], {}

    def note_progress(self) -> None:
        """Spare a restart from publishing again what the broker has confirmed."""
        if not self.processor.ready:
            self.note("published", self.processor.confirmed())
        self.note("settled", self.redeliveries.settled)

    def save(self, now: float, kept: bool = False) -> None:
        """A whole snapshot at once, for a start or a stop."""
        self._begin_snapshot(now, kept)
        while self._draft:
            self._continue_snapshot(self._draft)

    def _begin_snapshot(self, now: float, kept: bool) -> None:
        self.write()
        self._draft = None  # or two copies of the state would be held
        snapshot = self.processor.snapshot() | self.redeliveries.snapshot()
        self._draft = self.store.draft(snapshot, self._fed, now, config_text(self.config), kept)
        self._draft_topics = [*reversed(self.redeliveries.topics)]
        # Stored, or frequent restarts would put off pruning for ever.
        self._draft_notes = {"since_kept": 0 if kept else self._since_kept}
        self._draft_notes["noted"] = self.store.position  # deliveries are remembered ahead of the engine
        if self.notes.get("release") != RELEASE:
            self._draft_notes |= {"release": RELEASE, "release_from": self.store.position}
        self._unsaved = 0

    def _continue_snapshot(self, draft: Draft) -> None:
        if not draft.is_stored:
            self.store.add_piece(draft)
        elif names := self._draft_topics[: -_TOPICS - 1 : -1]:
            # Digests newer than the snapshot do no harm: recovery finds the same ones in the journal.
            self.write()
            self.store.add_topics({name: self.redeliveries.topics[name] for name in names})
            for _ in names:
                del self.redeliveries.topics[self._draft_topics.pop()]
        else:
            self.store.finish(draft, self._draft_notes)
            self.notes |= self._draft_notes
            self._draft, self._snapshot_size = None, draft.checkpoint.size

    @property
    def _since_kept(self) -> int:
        """Bytes of journal since the last kept snapshot."""
        return int(self.notes.get("since_kept", 0)) + self._unsaved

    def tidy(self, now: float) -> bool:
        """One short step of taking a snapshot or of holding the store to its limits. False if there was none to take.

        The newest snapshot always stays. It may raise sqlite3.Error, and can then be tried again.
        """
        if self._draft:
            self._continue_snapshot(self._draft)
            return True
        if self.store.sweep():  # first, so that the store's size is true
            return True
        most, oldest = self.config.journal.max_megabytes * 1e6, self.config.journal.max_days * _DAY
        checkpoints = self.store.checkpoints()
        last_kept = next(checkpoint for checkpoint in reversed(checkpoints) if checkpoint.kept)
        grown = self._since_kept > max(most / _SEGMENTS, 2 * self._snapshot_size)
        keep = self._fed > last_kept.position and (grown or now - last_kept.time > oldest / _SEGMENTS)
        if len(checkpoints) > 1 and (self.store.size() > most or now - checkpoints[1].time > oldest):
            self.store.start_from(checkpoints[1])
        elif keep or self.snapshot_is_due:
            self._begin_snapshot(now, keep)
        else:
            return self.store.shrink_towards(int(most))
        return True

    @property
    def snapshot_is_due(self) -> bool:
        return self._unsaved > max(_SNAPSHOT_BYTES, self._snapshot_size)
