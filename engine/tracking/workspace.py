"""The tracker's own kernels, applied to whole arrays of states."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.lanes import every_lane
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.compiled.vectors import add, scale
from kalmix.engine.stream.estimator import Floats, Layout
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, Inbox
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.tracking import driver
from kalmix.engine.tracking.bank import packed_mode
from kalmix.engine.tracking.management.life import CONFIRMING_HITS
from kalmix.engine.tracking.models.readings import COUPLING, clear, direction_of, has, linearise, read_measurement
from kalmix.engine.tracking.sight import PROBES, Sight, survey
from kalmix.engine.tracking.spec import COVARIANCE, FIRST_CONSTANT, READINGS, VX, WAVEFORM, TrackSpec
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
    """Each node's z (READINGS) and r (one more, for the coupling). A geodetic sensor's are in the frame's axes."""
    measurement = table.measurement
    for index in range(len(z)):
        node = table.nodes[index + 1]
        clear(measurement)
        present = read_measurement(table, inbox, node, node.sensor, table.states[index], measurement, 0)
        settings = table.sensors[node.sensor]
        r[index, READINGS] = measurement.constants[COUPLING, 0] if settings.snr else 0.0
        for reading in range(READINGS):
            z[index, reading] = measurement.z[reading, 0]
            r[index, reading] = measurement.r[reading, 0] if has(present, reading) else math.nan
        for first in range(0, 2 * VX * settings.is_geodetic, VX):
            total = (0.0, 0.0, 0.0)
            for reading in range(first, first + 3):
                if has(present, reading):
                    total = add(total, scale(direction_of(measurement, reading, 0), measurement.z[reading, 0]))
            for axis in range(3):
                z[index, first + axis] = total[axis] if has(present, first + axis) else math.nan


@kernel
def _expect(table: TrackTable, inbox: Batch, mean: Floats, covariance: Floats, z: Floats, s: Floats, h: Floats) -> None:
    """h(x), H and diag(H P H') for the first node's sensor, from the mean and covariance of the observed states."""
    measurement, node, linear, size = table.measurement, table.nodes[1], table.linear, mean.shape[1]
    clear(measurement)
    present = read_measurement(table, inbox, node, node.sensor, table.states[0], measurement, 0)
    for at in range(COVARIANCE, WAVEFORM):  # or a reading would come with its share of another taken out
        measurement.constants[at - FIRST_CONSTANT] = 0.0
    for track in range(len(mean) if present else 0):
        for i in range(size):
            linear.x[i] = every_lane(mean[track, i])
        linearise(table, measurement, linear.spread, 3, False)
        for reading in range(READINGS):
            if has(present, reading):
                line, variance = linear.lines[reading], 0.0
                for i in range(size):
                    for j in range(size):
                        variance += line.h[i, 0] * covariance[track, i, j] * line.h[j, 0]
                for i in range(h.shape[2]):
                    h[track, reading, i] = line.h[i, 0]
                z[track, reading], s[track, reading] = measurement.z[reading, 0] - line.y[0], variance


def mixture(weights: Floats, means: Floats, matrices: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Over the modes: the mean of `means`, and their covariance with `others`, given that within each mode."""
    mean, other = (np.einsum("tm,tmi->ti", weights, each) for each in (means, others))
    spread = (means - mean[:, None])[..., None] * (others - other[:, None])[..., None, :]
    return mean, np.einsum("tm,tmij->tij", weights, matrices + spread)


class Workspace:
    def __init__(self, spec: TrackSpec, bank: Memory, table: Memory, inbox: Inbox, layout: Layout) -> None:
        self.spec, self.bank, self.table, self._inbox = spec, bank, table, inbox
        table["has_initial"], table["end_after"], table["gates"] = False, math.inf, 1e300
        table["judges"] = table["tunes"] = False
        table.bind("requests", np.zeros(1, Request.dtype()))
        self.state_dtype, self.dimensions = table.tables["states"].dtype, len(bank["axes"])
        d, n = self.dimensions, len(bank["x"])
        self._axes = np.array([*range(d), *range(3, 3 + d)])
        self._mean_columns = np.array([layout[prefix + axis] for prefix in ("", "v") for axis in "xyz"[:d]])
        self._covariance_columns = np.array(layout["covariance"])
        self._sights: dict[int, tuple[bytes, Sight]] = {}
        self._i, self._j = np.triu_indices(n)
        columns = np.arange(len(bank["packed"]), dtype=float).view(
            packed_mode(spec.observed, n)
        )  # of each mode, in `numbers`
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
        states["numbers"][:, self._x] = self.bank["start_x"]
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

    def _linearise(
        self, sensor: int, template: Floats, mean: Floats, covariance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Readings, their variances, and their gradients by position and velocity, from the observed states."""
        self._set_nodes(template[None], sensor, 0.0)
        self.table.bind("states", np.zeros(1, self.state_dtype))
        self.table.tables["states"]["frame"] = self.table["origin"]
        (z, s), size = np.full((2, len(mean), READINGS), np.nan), len(self._axes)
        h = np.zeros((len(mean), READINGS, size))
        if self.spec.sensors[sensor].is_geodetic:
            z[:, :6] = s[:, :6] = 0.0
            z[:, self._axes], s[:, self._axes] = mean[:, :size], np.einsum("tii->ti", covariance)[:, :size]
            h[:, self._axes] = np.eye(size)
        else:
            _expect(self.table, self._inbox.memory, *map(np.ascontiguousarray, (mean, covariance)), z, s, h)
        return z, s, h

    def linearise(self, sensor: int, template: Floats, tracks: Forecast) -> tuple[Floats, Floats, Floats]:
        return self._linearise(sensor, template, *self._observed(tracks))

    def expect(self, sensor: int, template: Floats, tracks: Forecast) -> tuple[Floats, Floats]:
        return self.linearise(sensor, template, tracks)[:2]

    def glance(self, sensor: int, template: Floats, states: States, time: float) -> tuple[Floats, Floats, Floats]:
        """Far cheaper than a forecast: readings and positions by dead reckoning, and a generous sigma of position."""
        d, size, numbers, dt = self.dimensions, self.spec.observed, states["numbers"], time - states["time"]
        mu, x = numbers[:, self._mu], numbers[:, self._x[:, :size]]
        mean, positions = np.einsum("tm,tmi->ti", mu, x), np.zeros((len(states), 3))
        variances = numbers[:, self._P[:, self._i == self._j][:, : 2 * d]] + (x - mean[:, None])[..., : 2 * d] ** 2
        sigmas = np.sqrt(np.einsum("tm,tmki->tk", mu, variances.reshape(*mu.shape, 2, d)))
        positions[:, :d] = mean[:, :d] = mean[:, :d] + mean[:, d : 2 * d] * dt[:, None]
        spread = sigmas[:, 0] + np.abs(dt) * (sigmas[:, 1] + np.sqrt(self.spec.agility * np.abs(dt)))
        return self._linearise(sensor, template, mean, np.zeros((len(mean), size, size)))[0], positions, spread

    def read_at(self, sensor: int, template: Floats, means: Floats) -> tuple[Floats, Floats]:
        """The readings of targets that have exactly these positions and velocities, and their gradients."""
        size = self.spec.observed
        mean = np.tile(self.bank["start_x"][:size], (len(means), 1))
        mean[:, : len(self._axes)] = means
        return self._linearise(sensor, template, mean, np.zeros((len(mean), size, size)))[::2]

    def sight(self, sensor: int, template: Floats, site: Floats) -> Sight:
        """It is worked out again only when the sensor's messages or its place change."""
        key = template.tobytes() + site.tobytes()
        if sensor not in self._sights or self._sights[sensor][0] != key:
            z, h = self.read_at(sensor, template, (PROBES + np.pad(np.nan_to_num(site), (0, 3)))[:, self._axes])
            wrapping = {each.code for each in self.spec.sensors[sensor].model.quantities.values() if each.wraps}
            self._sights[sensor] = key, survey(z, h, wrapping)
        return self._sights[sensor][1]

    def _observed(self, tracks: Forecast) -> tuple[Floats, Floats]:
        """The mean and covariance of the states that sensors read."""
        if (size := self.spec.observed) == len(self._axes):
            return tracks.mean[:, self._axes], tracks.covariance[:, self._axes[:, None], self._axes]
        mu, x, P = self.modes_of(tracks.states)
        return mixture(mu, x[..., :size], P[..., :size, :size], x[..., :size])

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
        before[:, self._predicted] = before[:, self._x[:, : self.spec.observed]]
        blended = missed.copy()
        blended["numbers"][touched] = before
        return blended
