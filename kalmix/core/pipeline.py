"""One pipeline: its keys, its estimator, and the reading of messages into it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Batch, Cells, Records
from kalmix.config.base import PipelineBase
from kalmix.core.partitioning import ScannedError
from kalmix.engine.compiled.pointers import CHECKED
from kalmix.engine.stream.clock_events import ClockEvents
from kalmix.engine.stream.estimates import Estimates, joined
from kalmix.engine.stream.estimator import ROW, SLOT, Floats, Layout, Snapshot
from kalmix.engine.stream.inbox import ANY_SENSOR, FOREIGN
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.stored import Rewiring, part, text_column, texts_in, under
from kalmix.intake.cells import DAY, as_text, goes_back
from kalmix.intake.ids import MessageIds
from kalmix.intake.keys import DEFAULT_KEY, Keys, Sensors, as_key
from kalmix.intake.plan import Column
from kalmix.intake.scans import holds_a_scan, read_scans, with_latest_times
from kalmix.intake.view import View
from kalmix.kinds import build
from kalmix.kinds.decisions import decisions_for

log = logging.getLogger("kalmix")

type Address = tuple[int, str]  # the sensor and the key that a topic implies


def _read(table: View, column: Column) -> Floats | None:
    cells = table.column(column.name)
    if column.date and cells is not None and (dates := table.column(column.date)) is not None:
        cells = [f"{as_text(date)} {as_text(time)}" for date, time in zip(dates, cells, strict=True)]
    return None if cells is None else column.reader.column(cells, table.nan_is_absent)


class Pipeline:
    def __init__(self, name: str, config: PipelineBase) -> None:
        self.name, self.config = name, config
        self.kind = build(config)
        self.plan, self.estimator = self.kind.plan, self.kind.estimator
        self.decisions = decisions_for(name, config, self.kind)
        self.keys, self.sensors = Keys(), Sensors(config.sensors)
        self.clock_events = ClockEvents(
            self.decisions.event_names.index(self.decisions.clock_event), bool(config.sensors)
        )
        zones = {name: getattr(column.reader, "zone", None) for name, column in self.plan.times.items()}
        self.zones: set[str] = set(filter(None, zones.values()))
        self._second_times = {
            name: replace(column, reader=replace(column.reader, fold=1)) if zones[name] else column  # type: ignore[call-arg]
            for name, column in self.plan.times.items()
        }
        self._ids = MessageIds(config.id_horizon)
        self._clock_biases = np.array([getattr(each, "bias", {}).get("time", 0.0) for each in config.sensors.values()])
        self.is_split = self.is_elsewhere = False  # by key among partitions; or whole, in another
        self._faults = 0
        self.lag = math.nan  # the last live message's arrival less its own time
        self._names = {field: config.source(field)[0] for field in ("key", "sensor", "message_id")}
        # The sensors that have a name of their own for one of these fields.
        self._renamers = {
            field: [(at, name) for at, (name, sensor) in enumerate(config.sensors.items()) if field in sensor.fields]
            for field in ("time", "key", "message_id")
        }

    @property
    def reads_plainly(self) -> bool:
        """Whether a message's fields mean the same whatever its sensor, and there is no `when`."""
        return not (self.config.when or any(self._renamers.values()) or self._clock_biases.any())

    def _sensors_of(self, table: View, addresses: Sequence[Address] | None) -> NDArray[np.int64]:
        cells = table.column(self._names["sensor"])
        sensors = np.full(len(table), ANY_SENSOR) if cells is None else self.sensors.column(cells)
        if addresses is None:
            return sensors
        return np.where(sensors == ANY_SENSOR, [sensor for sensor, _ in addresses], sensors)

    def times(self, batch: Batch) -> Floats:
        times = self._times(View(batch, self.plan.names))
        return times if batch.stamps is None else np.where(np.isnan(times), batch.stamps, times)

    def folds(self, batch: Batch, times: Floats) -> Floats | None:
        table = View(batch, self.plan.names)
        return self._folds(table, None, self._times(table)) if self._may_fold(times) else None

    def _may_fold(self, times: Floats) -> bool:
        days = np.unique(times[np.isfinite(times)] // DAY).tolist() if self.zones else ()
        return any(goes_back(zone, day) for day in days for zone in self.zones)

    def _folds(self, table: View, sensors: NDArray[np.int64] | None, times: Floats) -> Floats:
        """The seconds from each time to its second meaning, or 0. A local time that never came has a negative step."""
        with np.errstate(invalid="ignore"):
            return np.fmax(np.round(self._times(table, sensors, second=True) - times), 0.0)

    def _times(self, table: View, sensors: NDArray[np.int64] | None = None, second: bool = False) -> Floats:
        columns = self._second_times if second else self.plan.times
        times = _read(table, columns[None])
        times = np.full(len(table), math.nan) if times is None else times
        for index, name in self._renamers["time"]:
            sensors = self._sensors_of(table, None) if sensors is None else sensors
            if (own := _read(table, columns[name])) is not None:
                times = np.where((sensors == index) | ((sensors == ANY_SENSOR) & np.isnan(times)), own, times)
        if self.kind.takes_scans and np.isinf(times).any():
            sensors = self._sensors_of(table, None) if sensors is None else sensors
            return with_latest_times(self.plan, table, sensors, times)
        return times

    def _texts(self, table: View, field: str, sensors: NDArray[np.int64]) -> Cells | None:
        cells = table.column(self._names[field])
        for index, name in self._renamers[field]:
            if (own := table.column(self.config.source(field, name)[0])) is not None:
                rows = zip([None] * len(own) if cells is None else cells, own, sensors.tolist(), strict=True)
                cells = [b if s == index or (s == ANY_SENSOR and as_text(a) == "") else a for a, b, s in rows]
        return cells

    def _key_cells(self, table: View, sensors: NDArray[np.int64], addresses: Sequence[Address] | None) -> Cells | None:
        cells = self._texts(table, "key", sensors)
        if addresses is not None:
            given = zip([None] * len(table) if cells is None else cells, addresses, strict=True)
            cells = [(key or cell) if cell is None or cell == "" else cell for cell, (_, key) in given]
        return cells

    def _key_names(self, slots: NDArray[np.int64], cells: Cells | None) -> Cells:
        names: NDArray[Any] = self.keys.names[slots.clip(0)]
        for row in np.flatnonzero(slots == FOREIGN).tolist():  # a repeat there must not move the clock here
            names[row] = as_key(None if cells is None else cells[row])
        return names

    def glance(self, batch: Batch, addresses: Sequence[Address] | None) -> tuple[Cells, bool]:
        """Each message's key as it gives it, and whether any is a scan. Nothing changes."""
        table = View(batch, self.plan.names)
        sensors = self._sensors_of(table, addresses)
        has_scan = self.kind.takes_scans and holds_a_scan(self.plan, table, self._texts(table, "key", sensors))
        cells = self._key_cells(table, sensors, addresses)
        return [None] * len(table) if cells is None else cells, has_scan

    def feed(self, batch: Batch, addresses: Sequence[Address] | None, offered: bool) -> tuple[Estimates, NDArray[Any]]:
        """The estimates, and the messages as read, with their reasons. An `offered` one may be for another pipeline."""
        table, inbox = View(batch, self.plan.names), self.plan.inbox
        sensors = self._sensors_of(table, addresses)
        keys = self._key_cells(table, sensors, addresses)
        times = self._times(table, sensors)
        envelope = (
            times,
            batch.arrivals,
            self.keys[None] if keys is None else self.keys.column(keys),
            sensors,
            batch.stamps,
            self._folds(table, sensors, times) if self.zones and self._may_fold(times) else None,
        )
        messages, unread = inbox.fill(len(table), [*envelope, *(_read(table, column) for column in self.plan.columns)])
        if self.kind.takes_scans:  # its keys name targets
            messages["keyless"] = self.keys.lacking(keys, messages["slot"])
        for name, wanted in self.config.when.items():
            cells = table.column(name)
            others = slice(None) if cells is None else [as_text(cell) != as_text(wanted) for cell in cells]
            messages["reason"][others] = Reason.IGNORED
        inbox.scans = {}
        if unread and self.kind.takes_scans:
            inbox.scans = read_scans(self.plan, table, self._texts(table, "key", sensors), messages)
        if inbox.scans and self.is_split:
            raise ScannedError(self.name)
        inbox.screen()
        if self._clock_biases.any():  # after the screen, which has put the times in seconds and settled the sensors
            messages["time"] -= self._clock_biases[messages["sensor"].clip(0)]
        arrival = batch.arrivals[-1] if batch.arrivals is not None and len(messages) else math.nan
        if not (math.isnan(arrival) or messages["reason"][-1]):
            self.lag = float(arrival - messages["time"][-1])
        if offered:
            named = table.column("pipeline")
            unnamed = True if named is None else np.array([not as_text(cell) for cell in named], bool)
            messages["reason"][unnamed & (messages["readings"] == 0) & (messages["reason"] == 0)] = Reason.NO_READING
        if self.is_elsewhere:
            messages["reason"] = Reason.ELSEWHERE
        ids = self._texts(table, "message_id", sensors)
        marked = [] if ids is None else self._ids.mark(messages, self._key_names(messages["slot"], keys), ids)
        estimates = self.collect(self.estimate())
        self._ids.spend(messages, marked)
        return estimates, messages

    def estimate(self) -> Floats:
        """The estimator's answer to the screened inbox."""
        inbox = self.plan.inbox
        inbox.keeper.make_room(self.keys.slots, inbox.count)
        try:
            numbers = self.estimator.feed(self.keys)
        except Exception as error:
            reasons = self.plan.inbox.open(self.plan.inbox.count)["reason"]
            reasons[reasons == Reason.ACCEPTED] = Reason.FAULT
            numbers = self._outlive(error)
        if (news := inbox.keeper.news()) is not None:
            slots = inbox.open(inbox.count)["slot"][news["row"]].tolist()
            self.clock_events.note(news, [self.keys.names[slot] if slot >= 0 else DEFAULT_KEY for slot in slots])
        return numbers

    def clock_offsets(self) -> dict[str, float]:
        """By sensor, the seconds by which its clock was last found to be ahead."""
        return dict(zip(self.sensors.names or [""], self.plan.inbox.keeper.offsets(), strict=False))

    def tick(self, seconds: float, now: float) -> Estimates:
        try:
            numbers = self.estimator.tick(seconds, now)
        except Exception as error:
            numbers = self._outlive(error)
        return self.collect(numbers)

    def _outlive(self, error: Exception) -> Floats:
        """The last resort, for a fault that an estimator did not foresee. A restart would only meet it again."""
        if CHECKED:
            raise error
        self._faults += 1
        if self._faults.bit_count() == 1:  # ever more rarely
            log.error("an estimator failed", exc_info=error, extra={"pipeline": self.name, "count": self._faults})
        return np.empty((0, self.decisions.given_width))

    def reset(self, key: str) -> list[Estimates]:
        if key not in self.keys:
            return []
        self.keys.fresh.append(self.keys[key])
        return [replace(self.collect(self.estimator.forget(self.keys[key])), are_last=True)]

    def snapshot(self) -> Snapshot:
        inbox, wiring, slots = self.plan.inbox.memory, self.plan.wiring(), self.keys.taken()
        return {
            "keys": text_column(self.keys.names[slots].tolist()),
            "sensors": text_column(self.plan.quantities),
            "wiring.sensor": np.array([sensor for sensor, _ in wiring], np.int64),
            "wiring.quantity": text_column(quantity for _, quantity in wiring),
            "wiring.column": np.array(list(wiring.values()), np.int64),
            "clock.untimed": inbox["untimed"].copy(),
            "clock.last_time": inbox["last_time"].copy(),
            **self.plan.inbox.keeper.snapshot(slots),
            **self.clock_events.snapshot(),
            **under("ids.", self._ids.snapshot()),
            **self.estimator.snapshot(slots),
            **self.decisions.snapshot(slots),
        }

    def restore(self, snapshot: Snapshot) -> None:
        inbox, was, now = self.plan.inbox.memory, texts_in(snapshot["sensors"]), list(self.plan.quantities)
        self.keys = Keys(texts_in(snapshot["keys"]))
        quantities = zip(snapshot["wiring.sensor"].tolist(), texts_in(snapshot["wiring.quantity"]), strict=True)
        wiring = dict(zip(quantities, snapshot["wiring.column"].tolist(), strict=True))
        sensors = [was.index(name) if name in was else -1 for name in now]
        columns = self.plan.columns_then(wiring) if was == now else None
        self.plan.inbox.keeper.restore(snapshot, rewiring := Rewiring(len(self.keys), sensors, columns))
        self.estimator.restore(snapshot, rewiring)
        self.decisions.restore(snapshot)
        self._ids.restore(part("ids.", snapshot), renumbered := {old: new for new, old in enumerate(sensors)})
        self.clock_events.restore(snapshot, renumbered)
        inbox["untimed"], inbox["last_time"] = snapshot["clock.untimed"], snapshot["clock.last_time"]
        self.plan.inbox.expect()  # the stored messages and sensors may use any field
        self.feed(Batch(Records([])), None, False)  # which shows the estimator its keys, before any tick

    def restate(self) -> Estimates:
        """In order of key, because slots depend on batching and on restarts."""
        numbers = self.estimator.restate()
        return self.collect(numbers[np.argsort(self.keys.names[numbers[:, SLOT].astype(np.intp)])])

    def _block(self, layout: Layout, numbers: Floats) -> Estimates:
        keys, rows = self.keys.names.take(numbers[:, SLOT].astype(np.intp)), numbers[:, ROW].astype(np.int64)
        return Estimates(self.name, layout, numbers, keys, rows, seq=rows)  # the engine numbers them

    def no_estimates(self) -> Estimates:
        return self.collect(np.empty((0, self.decisions.given_width)))

    def collect(self, numbers: Floats) -> Estimates:
        numbers, events = self.decisions.decide(numbers, self.keys.slots)
        estimates = self._block(self.decisions.layout, numbers)
        if events is not None:
            estimates.events = self._block(self.decisions.event_layout, events)
        if self.clock_events.waiting:
            self._add_clock_events(estimates)
        self.release_vacant()
        return estimates

    def _add_clock_events(self, estimates: Estimates) -> None:
        numbers, keys = self.clock_events.take(estimates.numbers)
        if keys:
            rows = numbers[:, ROW].astype(np.int64)
            own = Estimates(self.name, self.decisions.event_layout, numbers, np.array(keys, object), rows, rows)
            events = joined([own, estimates.events]) if estimates.events else own
            estimates.events = events.take(np.argsort(events.rows, kind="stable"))

    def release_vacant(self) -> None:
        if (vacant := self.estimator.vacant(self.keys.fresh)) or self.keys.fresh:
            self.keys.release(vacant)
            self.decisions.release(vacant)
