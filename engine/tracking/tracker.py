"""The tracking estimator: it owns the memory that the kernels work on."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import Direct
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.stream.estimator import ROW, SLOT, Floats, Slots, Snapshot
from kalmix.engine.stream.history import reserve_history
from kalmix.engine.stream.inbox import Inbox
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.stream.stored import Indexes, Rewiring, columns_of, fields, fill, part, under
from kalmix.engine.stream.stored_history import restore_history, rewired, store_history
from kalmix.engine.switching import Switching
from kalmix.engine.tracking import driver
from kalmix.engine.tracking.assembly import TABLE, learned_dtype, new_bank, new_table
from kalmix.engine.tracking.management.consistency import MISFIT_COLUMNS
from kalmix.engine.tracking.report import STATUS, association_columns, track_layout
from kalmix.engine.tracking.spec import ENDED, TrackSpec
from kalmix.engine.tracking.stored import ModeSet
from kalmix.engine.tracking.waveforms import Scheduler
from kalmix.engine.tracking.workspace import Workspace

if TYPE_CHECKING:
    from kalmix.engine.tracking.association.scanner import Scanner

_SPARE = 128  # messages and keys that there is room for beyond a batch, so that a small one need not check
_STORED_TRACK = fields(last_read="read")
_STORED_FIT = fields(
    "nis",
    "readings",
    "outliers",
    "left_out",
    "recent_nis",
    "recent_readings",
    "alarm",
    "noise",
    "agility",
    cusum="doubt",
)
_ESTIMATE_COUNT, _UNSTARTED, _DROPPED_COUNT = map(Memory(TABLE).word, ("estimate_count", "unstarted", "dropped_count"))


class Tracker:
    needs_ticks = True
    headline = "x"

    def __init__(self, spec: TrackSpec, switching: Switching, inbox: Inbox) -> None:
        self.layout, self.width = track_layout(spec)
        self._inbox = inbox
        inbox.keeper.expect(spec.life.coast_after, spec.life.end_after, spec.life.lost_after)
        self._bank = new_bank(spec, switching)
        numbers = len(self._bank["packed"])
        self._new_table = partial(new_table, spec, inbox.columns, numbers, self.width)
        self._modes = ModeSet(
            [f"{mode.name} ({mode.model.name})" for mode in spec.modes],
            spec.state_names,
            spec.dimensions,
            spec.observed,
            [mode.probability for mode in spec.modes],
            self._bank["start_x"],
            self._bank["start_variance"],
            learned_dtype(spec),
            [
                f"{at} {reading} {spec.sensors[at].model.name} {[*filter(None, spec.sensors[at].sigmas)]}"
                for at, reading in spec.channels
            ],
        )
        self._copies_state = bool(spec.transmitters)
        self._table, self._spec = self._new_table(self._copies_state), spec
        self._recorded: list[NDArray[Any]] | None = None
        self._keys: Slots | None = None
        self._own_layout, self._own_width = self.layout, self.width
        self._scheduler = (
            Scheduler(self.workspace(), spec.transmitters, inbox, self.width) if spec.transmitters else None
        )
        if self._scheduler:
            self.layout, self.width = {**self.layout, **self._scheduler.layout}, self.width + self._scheduler.width
        self._scans: Scanner | None = None
        self._ended: list[int] = []  # the slots of unlabelled tracks, since `vacant` was last called
        self._slots = self._slot_room = self._blanked = 0
        self._room, self._kernel = -1, Direct(driver.advance)

    def workspace(self) -> Workspace:
        self._inbox.expect()  # it makes messages of its own
        return Workspace(self._spec, self._bank, self._new_table(self._copies_state), self._inbox, self._own_layout)

    def record_states(self) -> list[NDArray[Any]]:
        """Before the first message: ask for the state behind each estimate, which will collect in the list returned."""
        self._copies_state, self._recorded = True, []
        self._table, self._room = self._new_table(True), -1
        return self._recorded

    def _finish(self, estimates: Floats) -> Floats:
        if not self._copies_state:
            return estimates
        own, news = self._own_width, self._own_width + MISFIT_COLUMNS
        states = estimates[:, news:].copy().view(self._table.tables["states"].dtype)[:, 0]
        if self._recorded is not None:
            self._recorded.append(states)
        chosen = (
            [self._scheduler.choose(estimates, states, self._keys.names if self._keys is not None else ())]
            if self._scheduler
            else []
        )
        return np.hstack([estimates[:, :own], *chosen, estimates[:, own:news]])

    def _scanner(self) -> Scanner:
        if self._scans is None:  # only now, because it needs much of scipy
            from kalmix.engine.tracking.association.scanner import Scanner

            self._scans = Scanner(
                self.workspace(), self._spec, self._table, self._inbox, lambda aside: self._advance(aside)[0]
            )
        return self._scans

    def _is_due(self) -> bool:
        return self._scans is not None and bool(self._inbox.keeper.clock["elapsed"] > self._table["wake_at"])

    def feed(self, keys: Slots) -> Floats:
        self._keys, inbox = keys, self._inbox
        if keys.slots != self._slots:
            self._table.reserve("tracks", keys.slots, self._slots)
            self._slots = keys.slots
        estimates, row = self._advance(inbox)
        if inbox.scans or (self._scans and self._is_due()):
            estimates = self._with_scans(estimates, row, keys)
        return self._finish(estimates) if self._copies_state else estimates

    def _with_scans(self, estimates: Floats, row: int, keys: Slots) -> Floats:
        inbox, parts = self._inbox, []
        while True:
            message, found = inbox.memory.tables["messages"][row - 1], []
            parts.append(estimates.copy())
            is_scan = message["is_scan"] and message["reason"] == Reason.ACCEPTED
            if is_scan:
                found += self._scanner().take(message, inbox.scans[row - 1], keys)
            if self._is_due():
                found.append(self._scanner().expire())
            for rows in found:
                rows[:, ROW] = row - 1
            parts += found
            if row == inbox.count:
                break
            estimates, row = self._advance(inbox, row)
        self._table.reserve("tracks", keys.slots, self._slots)
        self._slots = keys.slots
        return self._released(np.concatenate(parts))

    def _released(self, estimates: Floats) -> Floats:
        self._ended += estimates[estimates[:, STATUS] == ENDED, SLOT].astype(int).tolist()
        return estimates

    def tick(self, seconds: float, now: float) -> Floats:
        estimates, _ = self._advance(None, ticked=seconds)
        if self._is_due():
            estimates = self._released(np.concatenate([estimates, self._scanner().expire()]))
        return self._finish(estimates)

    def _advance(
        self, inbox: Inbox | None, first: int = 0, ticked: float = 0.0, ending: int = NO_SLOT
    ) -> tuple[Floats, int]:
        table, stop = self._table, inbox.count if inbox else 0
        self._room -= stop
        if self._room < 0 or self._slots > self._slot_room:
            self._make_room(stop)
        row = self._kernel.call(self._bank, table, (inbox or self._inbox).memory, first, stop, ticked, ending)
        estimates = table.tables["estimates"][: table.words[_ESTIMATE_COUNT]]
        return estimates[estimates[:, SLOT] != NO_SLOT] if table.words[_UNSTARTED] else estimates, row

    def _make_room(self, messages: int) -> None:
        table, dropped = self._table, self._table.words[_DROPPED_COUNT]
        self._room, self._slot_room = _SPARE, self._slots + _SPARE
        messages += _SPARE
        reserve_history(table, messages)
        table.reserve("dropped", dropped + self._slot_room + messages, dropped)
        # Every track may coast and end; so may each message's, and it may end the track before it.
        estimates = table.reserve("estimates", 2 * self._slot_room + 4 * messages)
        if not np.isnan(estimates[-1, self._own_width - 1]) or len(estimates) != self._blanked:
            estimates[:, association_columns(self._own_width)] = np.nan  # a keyed track has neither
            self._blanked = len(estimates)

    def vacant(self, slots: list[int]) -> list[int]:
        table = self._table
        if not (slots or self._ended or table.words[_DROPPED_COUNT]):
            return slots
        slots, self._ended = slots + self._ended + table.tables["dropped"][: table["dropped_count"]].tolist(), []
        table["dropped_count"] = 0
        listed, shown = table.tables["tracks"]["listed"], self._scans.unlabelled.slots if self._scans and slots else ()
        return [slot for slot in dict.fromkeys(slots) if not listed[slot] and slot not in shown]

    def forget(self, slot: int) -> Floats:
        if self._table.tables["tracks"]["listed"][slot]:
            return self._finish(self._advance(None, ending=slot)[0])
        return self._finish(self._scanner().unlabelled.end(None, slot))

    def restate(self) -> Floats:
        return self._finish(self._advance(None)[0])

    def sensor_rows(self) -> NDArray[Any]:
        """For each sensor, the fields of `table.Sensor`."""
        return self._table.tables["sensors"]

    def snapshot(self, slots: Indexes) -> Snapshot:
        table, sensors = self._table, self.sensor_rows().copy()
        history, tracks, states = store_history(table, table.tables["tracks"], slots)
        return {
            **history,
            **self._modes.describe(),
            **under("keys.", columns_of(tracks, _STORED_TRACK)),
            **under("states.", self._modes.store(states)),
            **under(
                "sensors.",
                columns_of(sensors, fields("place", "moves", "placed_at")) | columns_of(sensors["fit"], _STORED_FIT),
            ),
            "sensors.has_keys": self._inbox.memory.tables["sensors"]["has_keys"].copy(),
            **under("scores.", self._scheduler.snapshot() if self._scheduler else {}),
            **under("unlabelled.", self._scans.unlabelled.snapshot(self._modes, slots) if self._scans else {}),
            "clock.scans_due": table["wake_at"].copy(),
        }

    def restore(self, snapshot: Snapshot, rewiring: Rewiring) -> None:
        table, snapshot = self._table, rewired(snapshot, rewiring, self._inbox.columns)
        tracks, states = restore_history(table, "tracks", snapshot)
        fill(tracks, _STORED_TRACK, part("keys.", snapshot))
        self._modes.restore(states, part("states.", snapshot), snapshot)
        if rewiring.columns is None:
            states["misses"] = 0
        table["wake_at"], self._slots, self._room = snapshot["clock.scans_due"], rewiring.keys, -1
        for new, old in enumerate(rewiring.sensors):
            if old >= 0:
                row = self.sensor_rows()[new : new + 1]
                was = {name: column[old] for name, column in part("sensors.", snapshot).items()}
                fill(row["fit"], _STORED_FIT, was)
                self._inbox.memory.tables["sensors"]["has_keys"][new] = was["has_keys"]
                if was["moves"]:
                    fill(row, fields("place", "moves", "placed_at"), was)
        if unlabelled := part("unlabelled.", snapshot):
            self._scanner().unlabelled.restore(unlabelled, self._modes, snapshot, rewiring)
        if self._scheduler and (scores := part("scores.", snapshot)):
            self._scheduler.restore(scores)
