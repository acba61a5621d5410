"""The tracker's own kernels, applied to whole arrays of states."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.lanes import every_lane
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.compiled.vectors import add, load, scale
from kalmix.engine.stream.estimator import Floats, Layout
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, Inbox
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.tracking import driver
from kalmix.engine.tracking.bank import packed_mode
from kalmix.engine.tracking.management.life import CONFIRMING_HITS
from kalmix.engine.tracking.models.measurement import linearise, spread_of
from kalmix.engine.tracking.models.readings import clear, has, in_lane, read_measurement
from kalmix.engine.tracking.spec import RANGE, READINGS, VX
from kalmix.engine.tracking.table import Request, TrackTable

type States = NDArray[Any]
type Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Forecast:
    states: States
    rows: Floats  # as estimates
    mean: Floats  # position and velocity, in three dimensions
    covariance: Floats

    def __len__(self) -> int:
        return len(self.states)


@kernel
def _measure(table: TrackTable, inbox: Batch, z: Floats, r: Floats) -> None:
    """Each node's z (READINGS) and r (one more, for the coupling). Position and velocity are in the frame's axes."""
    measurement = table.measurement
    for index in range(len(z)):
        node = table.nodes[index + 1]
        clear(measurement)
        present = read_measurement(table, inbox, node, node.sensor, table.states[index], measurement, 0)
        r[index, READINGS] = measurement.coupling[0]
        for first in (0, VX):
            total = (0.0, 0.0, 0.0)
            for reading in range(first, first + 3):
                if has(present, reading):
                    total = add(total, scale(in_lane(measurement.axes[reading], 0), measurement.z[reading, 0]))
            z[index, first], z[index, first + 1], z[index, first + 2] = total
        for reading in range(READINGS):
            if not has(present, reading):
                z[index, reading] = r[index, reading] = math.nan
                continue
            r[index, reading] = measurement.r[reading, 0]
            if reading >= RANGE:
                z[index, reading] = measurement.z[reading, 0]


@kernel
def _expect(table: TrackTable, inbox: Batch, mean: Floats, covariance: Floats, z: Floats, s: Floats) -> None:
    """For the first node's sensor and each track's mean (6) and covariance (6, 6): z = h(x) and s = diag(H P H')."""
    measurement, node = table.measurement, table.nodes[1]
    x, none = table.solver.x, spread_of(table.solver.covariance, 0)
    clear(measurement)
    present = read_measurement(table, inbox, node, node.sensor, table.states[0], measurement, 0)
    measurement.coupling = 0.0  # or the rate would come with its share of the range taken out
    for track in range(len(mean)):
        for i in range(6):
            x[i] = every_lane(mean[track, i])
            z[track, i], s[track, i] = mean[track, i], covariance[track, i, i]
        linearise(measurement, present >> RANGE << RANGE, load(x), (x[3], x[4], x[5]), none, False, table.lines, 1)
        for reading in range(RANGE, READINGS):
            if has(present, reading):
                line, variance = table.lines[reading], 0.0
                for i in range(6):
                    for j in range(6):
                        variance += line.h[i, 0] * covariance[track, i, j] * line.h[j, 0]
                z[track, reading], s[track, reading] = measurement.z[reading, 0] - line.y[0], variance


class Workspace:
    def __init__(self, bank: Memory, table: Memory, inbox: Inbox, layout: Layout) -> None:
        self.bank, self.table, self._inbox = bank, table, inbox
        table["has_initial"], table["end_after"], table["gates"] = False, math.inf, 1e300
        table.bind("requests", np.zeros(1, Request.dtype()))
        self.state_dtype, self.dimensions = table.tables["states"].dtype, len(bank["axes"])
        d, n = self.dimensions, len(bank["x"])
        self._axes = np.array([*range(d), *range(3, 3 + d)])
        self._mean_columns = np.array([layout[prefix + axis] for prefix in ("", "v") for axis in "xyz"[:d]])
        self._covariance_columns = np.array(layout["covariance"])
        self._i, self._j = np.triu_indices(n)
        columns = np.arange(len(bank["packed"]), dtype=float).view(packed_mode(d, n))  # of each mode, in `numbers`
        self._mu, self._predicted, self._x, self._P = (columns[name].astype(int) for name in columns.dtype.names or ())

    def _set_nodes(self, values: Floats, sensors: Any, times: Any, previous: Any = 0) -> None:
        nodes = np.zeros(len(values) + 1, Node.dtype(columns=self._inbox.columns))
        own = nodes[1:]
        own["values"], own["sensor"], own["sensor_stop"], own["time"] = values, sensors, sensors + 1, times
        own["readings"], own["previous"] = 1, previous
        self.table.bind("nodes", nodes)

    def _run(self, sources: States, count: int, reported: bool, **fields: Any) -> tuple[States, Floats, NDArray[Any]]:
        table, first = self.table, 1 + len(sources)
        states = np.zeros(first + count, self.state_dtype)
        states[1:first] = sources
        table.bind("states", states)
        requests = table.reserve("requests", count)[:count]
        requests["node"] = requests["source"] = requests["window"] = 0
        requests["target"], requests["estimate"] = np.arange(first, first + count), np.arange(count) if reported else -1
        for name, values in fields.items():
            requests[name] = values
        rows = table.reserve("estimates", count + 1)[:count]
        table["request_count"] = count
        driver.advance(self.bank, table, self._inbox.memory, 0, 0, 0.0, NO_SLOT)
        return states[first:], rows.copy() if reported else rows, requests

    def forecast(self, states: States, time: Any) -> Forecast:
        """A state that is already past the time is moved back along its velocity."""
        if (ahead := np.maximum(states["time"] - time, 0)).any():
            states, d = states.copy(), self.dimensions
            for at in (self._x, self._predicted):
                states["numbers"][:, at[:, :d]] -= states["numbers"][:, at[:, d : 2 * d]] * ahead[:, None, None]
        states, rows, _ = self._run(states, len(states), True, source=np.arange(1, len(states) + 1), time=time)
        mean, covariance = np.zeros((len(rows), 6)), np.zeros((len(rows), 6, 6))
        mean[:, self._axes] = rows[:, self._mean_columns]
        covariance[:, self._axes[:, None], self._axes] = rows[:, self._covariance_columns]
        return Forecast(states, rows, mean, covariance)

    def states_at(self, means: Floats, time: float) -> States:
        """Tracks that are exactly at these positions and velocities, in three dimensions."""
        states = np.zeros(len(means), self.state_dtype)
        states["hits"], states["time"], states["frame"] = CONFIRMING_HITS, time, self.table["origin"]
        states["position"] = means[:, :3]
        states["numbers"][:, self._x[:, : len(self._axes)]] = means[:, None, self._axes]
        states["numbers"][:, self._mu] = 1 / len(self._mu)
        return states

    def modes_of(self, states: States) -> tuple[Floats, Floats, Floats]:
        """Each mode's probability, mean and covariance."""
        numbers, n = states["numbers"], self._x.shape[1]
        P = np.empty((*numbers[:, self._mu].shape, n, n))
        P[..., self._i, self._j] = P[..., self._j, self._i] = numbers[:, self._P]
        return numbers[:, self._mu], numbers[:, self._x], P

    def with_modes(self, states: States, mu: Floats, x: Floats, P: Floats) -> States:
        states = states.copy()
        numbers = states["numbers"]
        numbers[:, self._mu], numbers[:, self._x], numbers[:, self._P] = mu, x, P[..., self._i, self._j]
        return states

    def measure(self, sensor: int, values: Floats, tracks: States | None = None) -> tuple[Floats, Floats]:
        """Readings and their variances, of these tracks if any. `r` ends with the covariance of range and rate."""
        self._set_nodes(values, sensor, 0.0)
        self.table.bind("states", np.zeros(len(values), self.state_dtype) if tracks is None else tracks.copy())
        self.table.tables["states"]["frame"] = self.table["origin"]
        z, r = np.empty((len(values), READINGS)), np.empty((len(values), READINGS + 1))
        _measure(self.table, self._inbox.memory, z, r)
        return z, r

    def expect(self, sensor: int, template: Floats, tracks: Forecast) -> tuple[Floats, Floats]:
        self._set_nodes(template[None], sensor, 0.0)
        self.table.bind("states", np.zeros(1, self.state_dtype))
        self.table.tables["states"]["frame"] = self.table["origin"]
        z, s = np.full((2, len(tracks), READINGS), np.nan)
        _expect(self.table, self._inbox.memory, tracks.mean, tracks.covariance, z, s)
        return z, s

    def update(
        self, tracks: Forecast, sensor: int, time: Any, values: Floats, pairs: tuple[Indexes, Indexes]
    ) -> tuple[States, Floats, Floats]:
        """For each pair of a track and a detection: the state after it, its likelihood by the sigma, and its NIS."""
        self._set_nodes(values, sensor, time)
        (owners, nodes), times = pairs, np.broadcast_to(time, len(values))[pairs[1]]
        states, _, requests = self._run(tracks.states, len(nodes), False, source=owners + 1, node=nodes + 1, time=times)
        return states, requests["likelihood"].copy(), requests["nis"].copy()

    def start(self, values: Floats, sensors: Any, times: Floats, sizes: Indexes) -> tuple[States, Floats]:
        """A track from each run of `sizes` detections, oldest first, and its misfit. One that fails has no hits."""
        last = np.cumsum(sizes)
        previous = np.arange(len(values))
        previous[last - sizes] = 0
        self._set_nodes(values, sensors, times, previous)
        empty = np.zeros(0, self.state_dtype)
        states, _, requests = self._run(empty, len(sizes), False, node=last, window=sizes - 1, time=times[last - 1])
        states["hits"] *= CONFIRMING_HITS  # so that it is never solved again
        return states, requests["misfit"].copy()

    def blend(self, missed: States, miss_weights: Floats, updated: States, owners: Indexes, weights: Floats) -> States:
        """Each track's hypotheses as one state, mode by mode. `owners` is sorted."""
        if not len(owners):
            return missed
        touched, starts, which = np.unique(owners, return_index=True, return_inverse=True)
        before, after = missed["numbers"][touched], updated["numbers"]
        w0, w = miss_weights[touched, None] * before[:, self._mu] + 1e-300, weights[:, None] * after[:, self._mu]
        total = w0 + np.add.reduceat(w, starts)
        w0, w = (w0 / total)[..., None], (w / total[which])[..., None]
        step = after[:, self._x] - before[:, self._x][which]
        shift = np.add.reduceat(w * step, starts)
        second = np.add.reduceat(w * (after[:, self._P] + step[..., self._i] * step[..., self._j]), starts)
        before[:, self._P] = w0 * before[:, self._P] + second - shift[..., self._i] * shift[..., self._j]
        before[:, self._x] += shift
        before[:, self._mu] = total / total.sum(axis=1, keepdims=True)
        before[:, self._predicted] = before[:, self._x[:, : len(self._axes)]]
        blended = missed.copy()
        blended["numbers"][touched] = before
        return blended
