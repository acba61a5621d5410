"""Where a scan meets the tracker: its time is judged, keyed tracks take their part, and the crowd takes the rest."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from kalmix.engine.compiled.struct import Memory
from kalmix.engine.estimator import Floats, Slots
from kalmix.engine.inbox import Inbox
from kalmix.engine.reasons import Reason
from kalmix.engine.tracking.scans import life
from kalmix.engine.tracking.scans.crowd import Crowd
from kalmix.engine.tracking.scans.fusion import share_out
from kalmix.engine.tracking.scans.scene import Scan
from kalmix.engine.tracking.spec import Earth, TrackSpec
from kalmix.engine.tracking.workshop import Workshop


class Scanner:
    def __init__(
        self, workshop: Workshop, spec: TrackSpec, book: Memory, inbox: Inbox, feed: Callable[[Inbox], Floats]
    ):
        self.crowd = Crowd(workshop, spec, inbox.columns)
        self._spec, self._book, self._feed, self._aside = spec, book, feed, inbox.twin()

    def _judge_time(self, message: Any) -> Reason:
        time, newest, clock = float(message["time"]), self.crowd.scene.time, self._book["ledger"]["clock"]
        agreed = abs(time - clock["now"]) <= clock["near"]
        if self.crowd.is_late(time) and not (agreed and newest - time > clock["near"]):
            message["disordered"] = True
            return Reason.LATE
        wild = time - newest > clock["near"] and not agreed and clock["steady"] > 1 and len(self.crowd.scene.tracks)
        return Reason.CLOCK_AHEAD if wild else Reason.ACCEPTED

    def _keyed(self) -> tuple[Any, Any]:
        tables = self._book.tables
        slots = (
            np.flatnonzero(tables["tracks"]["listed"]) if self._book["ledger"]["queue"]["length"] else np.zeros(0, int)
        )
        states = tables["states"][tables["nodes"]["state"][tables["tracks"]["chain"]["head"][slots]]]
        started = np.flatnonzero(states["hits"] > 0)
        # Slots depend on batching, so the tracks are put in an order of their own.
        order = started[np.lexsort(states["position"][started].T)]
        return slots[order], states[order]

    def _give(self, message: Any, sensor: int, slots: Any, values: Floats) -> Floats:
        own = self._aside.open(len(slots))
        own[:] = message
        own["slot"], own["sensor"], own["values"], own["is_scan"] = slots, sensor, values, False
        self._aside.screen()
        return self._feed(self._aside).copy()

    def take(self, message: Any, values: Floats, keys: Slots) -> list[Floats]:
        """The estimates. Sets the message's reason if it is rejected."""
        crowd, time, found = self.crowd, float(message["time"]), []
        digest = float(zlib.crc32(values.tobytes()))
        reason = Reason.INCOMPLETE if self._spec.earth == Earth.CARRIED else self._judge_time(message)
        if reason == Reason.ACCEPTED and crowd.is_repeat(time, int(message["sensor"]), digest):
            reason = Reason.DUPLICATE
        message["reason"] = reason
        if reason != Reason.ACCEPTED:
            return []
        if crowd.is_late(time):  # the scene had followed a wild clock
            found.append(crowd.end(keys))
        template = message["values"].copy()
        values = np.where(np.isnan(values) & self._aside.is_context, template, values)
        for sensor in range(message["sensor"], message["sensor_stop"]):
            crowd.serial += 1
            place = self._book.tables["sensors"]["place"][sensor, :3].copy()
            scan = Scan(time, sensor, crowd.serial, digest, values, template, place, np.zeros(0))
            slots, keyed = self._keyed()
            if len(slots):
                scan, owners, taken = share_out(crowd.workshop, self._spec, crowd.scene, scan, keyed)
                found.append(self._give(message, sensor, slots[owners], values[taken]))
            found.append(crowd.take(scan, keys))
        self._book["ledger"]["wake_at"] = self._book["ledger"]["clock"]["elapsed"] + self._patience()
        return found

    def _patience(self) -> float:
        """Until the scans' pace is known, as long as a keyed track would coast."""
        known = not np.isnan(self.crowd.scene.revisits[:, 1]).all()
        return life.patience(self.crowd.scene, self._spec) if known else self._spec.life.end_after

    def expire(self) -> Floats:
        """The scans have stopped."""
        self._book["ledger"]["wake_at"] = math.inf
        return self.crowd.end(None, silent_for=self._patience())
