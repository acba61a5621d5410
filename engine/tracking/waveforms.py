"""Choose the next waveform: the one that leaves the least uncertainty after the next measurement.

The method is from Nguyen and Dogancay (2020), chapter 2. Each is tried with the tracker's own predict and update.
"""

from collections.abc import Sequence

import numpy as np

from kalmix.engine.stream.estimator import SLOT, Choice, Floats, Layout, Snapshot
from kalmix.engine.stream.inbox import Inbox
from kalmix.engine.stream.stored import runs, text_column, texts_in
from kalmix.engine.tracking.report import STATUS
from kalmix.engine.tracking.spec import ENDED, RANGE, RANGE_RATE, WAVEFORM, Transmitter
from kalmix.engine.tracking.workspace import Forecast, States, Workspace

_FIRST_INTERVAL = 1.0


class Scheduler:
    def __init__(
        self, workspace: Workspace, transmitters: Sequence[Transmitter], inbox: Inbox, first_column: int
    ) -> None:
        self._workspace, self._transmitters, self._inbox = workspace, transmitters, inbox
        self.width = 2 * len(transmitters)
        choices = {
            each.name: Choice(first_column + 2 * index + 1, tuple(name for name, _, _ in each.waveforms))
            for index, each in enumerate(transmitters)
            if each.waveforms
        }
        scores = {each.name: first_column + 2 * index for index, each in enumerate(transmitters)}
        self.layout: Layout = {"scores": scores, **({"waveform": choices} if choices else {})}
        self._first_codes = np.cumsum([0, *(len(each.waveforms) for each in transmitters)])
        self._latest: list[dict[str, Floats]] = [{} for _ in transmitters]  # each live track's weighted scores, by key

    def _scores(self, index: int, states: States) -> Floats:
        """For each track and waveform, the trace of the next covariance, weighted over the predicted modes."""
        transmitter, workspace = self._transmitters[index], self._workspace
        times = states["time"] + (transmitter.interval or np.where(states["step"] > 0, states["step"], _FIRST_INTERVAL))
        ahead, options = workspace.forecast(states, times), max(len(transmitter.waveforms), 1)
        tracks, own = np.repeat(np.arange(len(states)), options), np.arange(len(states) * options)
        after = ahead.states[tracks]
        for sensor in transmitter.sensors:
            values = np.full((len(own), self._inbox.columns), np.nan)
            for field in self._inbox.fields_of(sensor):  # the covariance does not depend on what is read
                if field.quantity in (RANGE, RANGE_RATE):
                    values[:, field.column] = 0.0
                elif field.quantity == WAVEFORM:
                    values[:, field.column] = self._first_codes[index] + own % options
            seen = Forecast(after, ahead.rows, ahead.mean, ahead.covariance)
            after, _, _ = workspace.update(seen, sensor, times[tracks], values, (own, own))
            after["position"] = ahead.states["position"][tracks]
        size = 2 * workspace.dimensions
        traces = np.einsum("tmii->tm", workspace.modes_of(after)[2][..., :size, :size])
        return np.asarray((workspace.modes_of(ahead.states)[0][tracks] * traces).sum(axis=1).reshape(-1, options))

    def choose(self, estimates: Floats, states: States, keys: Sequence[str]) -> Floats:
        """For each estimate and transmitter: the track's score under the choice, and the choice."""
        columns = np.empty((len(estimates), self.width))
        for index, transmitter in enumerate(self._transmitters if len(states) else ()):
            scores, latest = self._scores(index, states), self._latest[index]
            chosen = scores.argmin(axis=1)
            for row in range(len(scores)) if transmitter.weights is not None and transmitter.waveforms else ():
                key = keys[int(estimates[row, SLOT])]
                latest[key] = (transmitter.weights or {}).get(key, 1.0) * scores[row]
                if estimates[row, STATUS] == ENDED:
                    del latest[key]
                chosen[row] = np.sum(list(latest.values()) or scores[row : row + 1], axis=0).argmin()
            columns[:, 2 * index], columns[:, 2 * index + 1] = scores[np.arange(len(scores)), chosen], chosen
        return columns

    def snapshot(self) -> Snapshot:
        rows = [
            (each.name, *row) for each, own in zip(self._transmitters, self._latest, strict=True) for row in own.items()
        ]
        return {
            "transmitter": text_column(row[0] for row in rows),
            "key": text_column(row[1] for row in rows),
            "waveforms": np.array([len(row[2]) for row in rows], np.int64),
            "values": np.concatenate([np.zeros(0), *(row[2] for row in rows)]),
        }

    def restore(self, stored: Snapshot) -> None:
        fitting = {
            (each.name, len(each.waveforms)): own for each, own in zip(self._transmitters, self._latest, strict=True)
        }
        rows = texts_in(stored["transmitter"]), texts_in(stored["key"]), runs(stored["values"], stored["waveforms"])
        for name, key, scores in zip(*rows, strict=True):
            if (name, len(scores)) in fitting:
                fitting[name, len(scores)][key] = scores
