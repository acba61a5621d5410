"""The unlabelled tracks over time: late scans put in their place, and what has been published under which key."""

import math
from bisect import bisect_right
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from kalmix.engine.stream.estimator import SLOT, Floats, Slots, Snapshot
from kalmix.engine.stream.stored import Indexes, Rewiring, part, positions, runs, under
from kalmix.engine.tracking.association import existence, sensing, strength
from kalmix.engine.tracking.association.beam import INDEX
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.association.sensing import Sensing, restore_sensings, store_sensings
from kalmix.engine.tracking.association.stored import restore_posteriors, restore_scans, store_posteriors, store_scans
from kalmix.engine.tracking.report import NIS, STATUS, association_columns
from kalmix.engine.tracking.spec import COASTING, CONFIRMED, ENDED, TENTATIVE, TrackSpec
from kalmix.engine.tracking.stored import ModeSet
from kalmix.engine.tracking.workspace import Workspace

_MOST_SCANS = 64  # that a late one can be put among
_SHOWN, _WITHDRAWN = 0.9, 0.01  # the chance that a track is no fixed clutter; far apart, so that keys do not flicker


class Unlabelled:
    def __init__(self, workspace: Workspace, spec: TrackSpec, columns: int) -> None:
        self.workspace, self._spec, self._columns = workspace, spec, columns
        self._empty = Posterior.empty(workspace.state_dtype, len(spec.sensors), columns)
        self._posteriors: list[Posterior] = [self._empty]  # the one before the scans, then the one after each
        self._sensings = [Sensing.empty(len(spec.sensors))]  # one for each posterior
        self._scans: list[Scan] = []
        self.serial = self._named = 0
        # The published tracks, in order of id: id, slot and status; and the state that each was last seen in.
        self._shown, self._shown_states = np.zeros((0, 3)), self._empty.states

    @property
    def posterior(self) -> Posterior:
        return self._posteriors[-1]

    @property
    def earliest(self) -> float:
        """The time before which no scan can be put."""
        return self._posteriors[0].time

    @property
    def slots(self) -> set[int]:
        return set(self._shown[:, 1].astype(int).tolist())

    def is_late(self, time: float) -> bool:
        return self.posterior.time - time > self._spec.lateness or time < self.earliest

    def is_repeat(self, time: float, sensor: int, digest: float) -> bool:
        return any((scan.time, scan.sensor, scan.digest) == (time, sensor, digest) for scan in self._scans)

    def take(self, scan: Scan, keys: Slots) -> Floats:
        """If it raises, nothing has changed."""
        before = self._scans.copy(), self._posteriors.copy(), self._sensings.copy()
        try:
            return self._publish(*self._insert(scan), keys, scan.time < self.posterior.time)
        except Exception:
            self._scans, self._posteriors, self._sensings = before
            raise

    def _insert(self, scan: Scan) -> tuple[Floats, Floats]:
        """Returns the ids of the tracks that it updated, in order, and the index in the message of what each took."""
        at = bisect_right([earlier.time for earlier in self._scans], scan.time)
        self._scans.insert(at, scan)
        del self._posteriors[at + 1 :], self._sensings[at + 1 :]
        changed = taken = np.zeros(0)
        for later in self._scans[at:]:
            posterior, sensed = sensing.advance(self.workspace, self._spec, self.posterior, self._sensings[-1], later)
            self._posteriors.append(posterior)
            self._sensings.append(sensed)
            if not math.isfinite(self.posterior.states["numbers"].sum() + self.posterior.tracks["odds"].sum()):
                raise FloatingPointError("a track is no longer finite")
            if later is scan:
                own = posterior.tracks[~np.isnan(posterior.tracks["nis"]) | (posterior.tracks["detection"] >= 0)]
                own = own[np.argsort(own["id"])]
                changed, taken = own["id"], np.append(scan.plots[:, INDEX], np.nan)[own["detection"]]
        while self._scans[0].time < self.posterior.time - self._spec.lateness or len(self._scans) > _MOST_SCANS:
            del self._scans[0], self._posteriors[0], self._sensings[0]
        return changed, taken

    def forget_all(self) -> Floats:
        """The tracks, and what was learned of the sensors."""
        ended = self.end(None)
        self._posteriors, self._sensings = [self._empty], [Sensing.empty(len(self._spec.sensors))]
        return ended

    def end(self, keys: Slots | None, slot: int | None = None, silent_for: float = 0.0) -> Floats:
        """Drop one track, or all of them and what was learned of time."""
        posterior = self.posterior
        keep = np.zeros(len(posterior.tracks), bool)
        if slot is not None:
            keep = ~among(posterior.tracks["id"], self._shown[self._shown[:, 1] == slot, 0])
        kept = replace(posterior, states=posterior.states[keep], tracks=posterior.tracks[keep])
        self._posteriors, self._scans = [replace(kept, time=posterior.time + silent_for)], []
        self._sensings = self._sensings[-1:]
        ended = self._publish(np.zeros(0), np.zeros(0), keys)
        if slot is None:
            self._sensings = [replace(Sensing.empty(len(self._spec.sensors)), samples=self._sensings[0].samples)]
            self._posteriors = [replace(self._empty, clutter=posterior.clutter)]
        return ended

    def _inherit(self, lost: np.ndarray, fresh: np.ndarray, states: np.ndarray) -> dict[int, int]:
        """A new track that is where a lost one was goes on under its key, as happens after a rewind or a merge."""
        if not (len(lost) and len(fresh)):
            return {}
        time = self.posterior.time
        old, new = (self.workspace.forecast(each, time) for each in (self._shown_states[lost], states[fresh]))
        nearest = cKDTree(new.mean[:, :3]).query(old.mean[:, :3])[1]
        same = existence.coincide(old, np.arange(len(old)), new, nearest, 0.0, widen=2.0)
        return dict(zip(fresh[nearest[same]].tolist(), lost[same].tolist(), strict=True))

    def _publish(self, changed: Floats, taken: Floats, keys: Slots | None, is_late: bool = False) -> Floats:
        posterior, before = self.posterior, self._shown
        genuine = strength.genuine(self._sensings[-1].records, posterior.tracks["id"])
        ready = (posterior.tracks["confirmed"] > 0) & (genuine > _SHOWN)
        chosen = np.flatnonzero(ready | (among(posterior.tracks["id"], before[:, 0]) & (genuine > _WITHDRAWN)))
        chosen = chosen[np.argsort(posterior.tracks["id"][chosen])]
        tracks, states = posterior.tracks[chosen], posterior.states[chosen]
        stays, known = among(before[:, 0], tracks["id"]), among(tracks["id"], before[:, 0])
        shown = np.column_stack([tracks["id"], np.full((len(tracks), 2), -1.0)])
        shown[known, 1:] = before[stays, 1:]
        heirs = self._inherit(np.flatnonzero(~stays), np.flatnonzero(~known), states)
        stays[list(heirs.values())] = True
        for index in np.flatnonzero(~known).tolist() if keys is not None else ():
            self._named += index not in heirs
            shown[index, 1] = before[heirs[index], 1] if index in heirs else keys[f"track-{self._named}"]  # type: ignore[index]
        silent = posterior.time - tracks["hit_at"] > existence.patience(posterior, self._spec) / 3
        status = np.where(tracks["odds"] < 1, TENTATIVE, np.where(silent, COASTING, CONFIRMED))
        updated = among(tracks["id"], changed)
        news = (status != shown[:, 2]) | updated
        # An estimate is of its detection's own time, unless that is late and the track has been said to coast since.
        is_past = np.isin(shown[:, 2], (COASTING, TENTATIVE)) & is_late
        times = np.where(updated & ~is_past, states["time"], posterior.time)[news]
        shown[:, 2] = status

        gone = np.count_nonzero(~stays)
        times = np.concatenate([np.full(gone, posterior.time), times])
        rows = self.workspace.forecast(np.concatenate([self._shown_states[~stays], states[news]]), times).rows
        chance, detection = association_columns(int(self.workspace.table["width"]))
        rows[:, [chance, detection]], odds = np.nan, tracks["odds"][news]
        rows[gone:, chance] = odds / (1 + odds) * genuine[chosen][news]
        rows[gone + np.flatnonzero(updated[news]), detection] = taken[np.searchsorted(changed, tracks["id"][updated])]
        rows[:, SLOT] = np.concatenate([before[~stays, 1], shown[news, 1]])
        rows[:gone, STATUS], rows[gone:, STATUS], rows[gone:, NIS] = ENDED, status[news], tracks["nis"][news]
        self._shown, self._shown_states = shown, states
        return rows

    def snapshot(self, modes: ModeSet, slots: Indexes) -> Snapshot:
        return {
            "serial": np.array(self.serial),
            "named": np.array(self._named),
            "shown.id": self._shown[:, 0].copy(),
            "shown.key": positions(self._shown[:, 1].astype(np.intp), slots),
            "shown.coasting": self._shown[:, 2] == COASTING,
            **under("shown.states.", modes.store(self._shown_states.copy())),
            **under("scans.", store_scans(self._scans, self._columns)),
            "scans.plots": np.concatenate([np.zeros((0, 3)), *(scan.plots for scan in self._scans)]),
            **under("sensing.", store_sensings(self._sensings)),
            **under("posteriors.", store_posteriors(self._posteriors, modes)),
        }

    def restore(self, stored: Snapshot, modes: ModeSet, described: Snapshot, rewiring: Rewiring) -> None:
        def states(prefix: str) -> np.ndarray:
            rows = np.zeros(len(stored[prefix + "time"]), self.workspace.state_dtype)
            modes.restore(rows, part(prefix, stored), described)
            return rows

        self.serial, self._named = int(stored["serial"]), int(stored["named"])
        status = np.where(stored["shown.coasting"], COASTING, CONFIRMED)
        self._shown = np.column_stack([stored["shown.id"], stored["shown.key"], status])
        self._shown_states = states("shown.states.")
        self._posteriors = restore_posteriors(
            part("posteriors.", stored), self._empty, states("posteriors.states."), rewiring
        )
        if rewiring.columns is not None:
            scans = restore_scans(part("scans.", stored), rewiring)
            plots = runs(stored["scans.plots"], stored["scans.detections"])
            self._scans = [replace(scan, plots=own) for scan, own in zip(scans, plots, strict=True)]
            self._sensings = restore_sensings(part("sensing.", stored), len(self._spec.sensors))
        tracks = self.posterior.tracks
        self._shown[among(self._shown[:, 0], tracks["id"][tracks["odds"] < 1]), 2] = TENTATIVE
