"""Where a scan meets the tracker: keyed tracks take their part, and unlabelled ones the rest."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kalmix.engine.compiled.struct import Memory
from kalmix.engine.stream.estimator import Floats, Slots
from kalmix.engine.stream.inbox import Inbox
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.tracking.association import existence
from kalmix.engine.tracking.association.beam import TIME, as_seen
from kalmix.engine.tracking.association.fusion import share_out
from kalmix.engine.tracking.association.posterior import Scan
from kalmix.engine.tracking.association.unlabelled import Unlabelled
from kalmix.engine.tracking.spec import Earth, TrackSpec
from kalmix.engine.tracking.workspace import Indexes, Workspace


class Scanner:
    def __init__(
        self, workspace: Workspace, spec: TrackSpec, table: Memory, inbox: Inbox, feed: Callable[[Inbox], Floats]
    ):
        self.unlabelled = Unlabelled(workspace, spec, inbox.columns)
        self._spec, self._table, self._feed, self._aside = spec, table, feed, inbox.twin()

    def _keyed(self) -> tuple[Any, Any]:
        tables = self._table.tables
        slots = np.flatnonzero(tables["tracks"]["listed"] if self._table["queue"]["length"] else [])
        states = tables["states"][tables["nodes"]["state"][tables["tracks"]["chain"]["head"][slots]]]
        started = np.flatnonzero(states["hits"] > 0)
        # Slots depend on batching, so the tracks are put in an order of their own.
        order = started[np.lexsort(states["position"][started].T)]
        return slots[order], states[order]

    def _give(self, message: Any, sensor: int, slots: Any, values: Floats, times: Floats) -> Floats:
        own = self._aside.open(len(slots))
        own[:] = message
        own["slot"], own["sensor"], own["values"], own["is_scan"] = slots, sensor, values, False
        own["time"] = times
        self._aside.screen()
        return self._feed(self._aside).copy()

    def take(self, message: Any, values: Floats, keys: Slots) -> list[Floats]:
        """The estimates. Sets the message's reason if it is rejected."""
        unlabelled, time, found = self.unlabelled, float(message["time"]), []
        digest = float(zlib.crc32(values[:, :-2].tobytes()))
        reason = Reason.INCOMPLETE if self._spec.earth == Earth.CARRIED else Reason.ACCEPTED
        if reason == Reason.ACCEPTED and unlabelled.is_late(time) and not message["rewinds"]:
            reason, message["disordered"] = Reason.LATE, True
        if reason == Reason.ACCEPTED and unlabelled.is_repeat(time, int(message["sensor"]), digest):
            reason = Reason.DUPLICATE
        message["reason"] = reason
        if reason != Reason.ACCEPTED:
            return []
        if unlabelled.is_late(time):  # the posterior had followed a wild clock
            found.append(unlabelled.end(keys))
        try:
            with np.errstate(all="ignore"):
                found.extend(self._associate(message, values, digest, keys))  # it keeps what came before a fault
        except ArithmeticError, ValueError:  # as SciPy and NumPy's solvers raise
            message["reason"] = Reason.FAULT
            # If no scan has gone through for so long, the fault may lie in the belief, whose tracks are lost anyway.
            if time - unlabelled.posterior.time > existence.patience(unlabelled.posterior, self._spec):
                found.append(unlabelled.forget_all())
        return found

    def _parts(self, sensor: int, time: float, times: Floats) -> Iterator[tuple[Indexes, float]]:
        """The detections of each half turn, in which no target is seen twice, and the time by which they were in."""
        rotation = self._spec.sensors[sensor].rotation
        rows = np.flatnonzero(time - times <= self._spec.life.lost_after + (rotation or 0.0))
        halves = (time - times[rows]) // (rotation / 2 if rotation else math.inf)
        for half in np.unique(halves[halves > 0])[::-1]:
            own = rows[halves == half]
            yield own, max(float(times[own].max()), self.unlabelled.earliest)
        yield rows[halves == 0], time

    def _associate(self, message: Any, values: Floats, digest: float, keys: Slots) -> Iterator[Floats]:
        unlabelled, time, template = self.unlabelled, float(message["time"]), message["values"].copy()
        plots, values = np.column_stack([np.arange(len(values)), time - values[:, -2], values[:, -1]]), values[:, :-2]
        values = np.where(np.isnan(values) & self._aside.is_context, template, values)
        for sensor in range(message["sensor"], message["sensor_stop"]):
            for rows, until in self._parts(sensor, time, plots[:, TIME]):
                unlabelled.serial += 1
                place = self._table.tables["sensors"]["place"][sensor, :3].copy()
                scan = Scan(
                    until,
                    sensor,
                    unlabelled.serial,
                    digest,
                    values[rows],
                    template,
                    place,
                    np.zeros(0),
                    plots=plots[rows],
                )
                slots, keyed = self._keyed()
                if len(slots):
                    workspace, posterior = unlabelled.workspace, unlabelled.posterior
                    posterior = replace(posterior, states=as_seen(workspace, scan, posterior.states))
                    keyed = as_seen(workspace, scan, keyed)
                    scan, owners, taken = share_out(workspace, self._spec, posterior, scan, keyed)
                    scan = replace(scan, plots=np.delete(plots[rows], taken, axis=0))
                    yield self._give(message, sensor, slots[owners], values[rows[taken]], plots[rows[taken], TIME])
                yield unlabelled.take(scan, keys)
        self._table["wake_at"] = self._aside.keeper.clock["elapsed"] + self._patience()

    def _patience(self) -> float:
        """Until the scans' pace is known, as long as a keyed track would coast."""
        known = not np.isnan(self.unlabelled.posterior.revisits[:, 1]).all()
        return existence.patience(self.unlabelled.posterior, self._spec) if known else self._spec.life.end_after

    def expire(self) -> Floats:
        """The scans have stopped."""
        self._table["wake_at"] = math.inf
        return self.unlabelled.end(None, silent_for=self._patience())
