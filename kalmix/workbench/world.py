"""A scenario as it unfolds. What a sensor reads, and how noisily, comes from the engine's own sensor models."""

import cmath
import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any, cast

import numpy as np

from kalmix.adapters.tables import Record
from kalmix.config import Config
from kalmix.config.hypothesis import HypothesisPipeline
from kalmix.core.pipeline import Pipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.geodesy import on_map
from kalmix.engine.tracking.tracker import Tracker
from kalmix.errors import KalmixError
from kalmix.intake.cells import NumberReader
from kalmix.workbench.scenario import Leg, Scenario, Schedule, Target

_STEP = 0.25  # seconds, at most, for integrating an accelerating turn
_NUDGE = 1e-4  # degrees, over which the length of one is measured
_CLUTTER_MARGIN = 150.0  # sigmas beyond the targets over which clutter is spread


@dataclass(frozen=True)
class Moment:
    time: float  # when it is sent, counting from the start
    messages: list[Record]
    truth: list[Record]


class _Flight:
    def __init__(self, target: Target) -> None:
        self.target, self._time = target, target.appears
        self.state = (
            np.concatenate([np.pad(part, (0, 3 - len(part))) for part in (target.position, target.velocity)]) * 1.0
        )
        self._legs = cycle(target.legs or [Leg(seconds=1e15)])
        self._leg = next(self._legs)
        self._leg_ends = self._time + self._leg.seconds

    def move_to(self, time: float, dimensions: int, rng: np.random.Generator) -> None:
        state, whole = self.state, time - self._time
        while self._time < time:
            leg = self._leg
            dt = min(time, self._leg_ends) - self._time
            dt = min(dt, _STEP) if leg.acceleration else dt
            velocity, angle = complex(*state[3:5]), math.radians(leg.turn_rate) * dt
            gain = leg.acceleration * dt * (velocity / abs(velocity) if velocity else 1)
            way = (velocity + gain / 2) * dt * cmath.exp(0.5j * angle) * np.sinc(angle / math.tau)
            velocity = (velocity + gain) * cmath.exp(1j * angle)
            state += way.real, way.imag, state[5] * dt, 0, 0, 0
            state[3:5], self._time = (velocity.real, velocity.imag), self._time + dt
            if self._time >= self._leg_ends:
                self._leg = next(self._legs)
                self._leg_ends += self._leg.seconds
        if self.target.noise and whole > 0:  # white acceleration
            first, second = rng.normal(0, math.sqrt(self.target.noise * whole), (2, dimensions))
            state[:dimensions] += whole * (first / 2 + second / math.sqrt(12))
            state[3 : 3 + dimensions] += first


class World:
    def __init__(self, scenario: Scenario, config: Config, seed: int, start: float) -> None:
        self._scenario, self._config, self._start = scenario, config, start
        # Apart, so that the same seed gives the same flights whatever the sensors do.
        self._motion, self._rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
        self._flights = {key: _Flight(target) for key, target in scenario.targets.items()}
        self._labels: dict[str, str] = {}
        self.waveforms: dict[str, str] = {}  # by transmitter; whoever runs the world may change them
        if scenario.pipeline:
            self._pipeline = Pipeline(scenario.pipeline, config.pipelines[scenario.pipeline])
            settings: Any = self._pipeline.config
            if settings.essence()["origin"] == "each track's own":
                raise KalmixError("a scenario's positions are in metres, so a geodetic config needs an `origin`")
            self._workspace = cast(Tracker, self._pipeline.estimator).workspace()
            self._transmitters = settings.transmitters
            self.waveforms = {
                name: next(iter(each.waveforms)) for name, each in self._transmitters.items() if each.waveforms
            }

    def _readings(self, name: str, means: Floats, schedule: Schedule) -> dict[str, Any]:
        """By the names that messages use: a value for each target that is seen, then for each false detection."""
        plan, workspace, rng = self._pipeline.plan, self._workspace, self._rng
        sensor = list(plan.quantities).index(name)
        pairs = list(zip(plan.quantities[name], plan.sources[name], strict=True))
        template, named = np.full(len(plan.columns), np.nan), {}
        for quantity, column in pairs:
            if quantity.is_reading:
                template[plan.columns.index(column)] = 0.0
            elif quantity.code == spec.WAVEFORM:
                named[column.name] = next(
                    self.waveforms[own] for own, each in self._transmitters.items() if name in each.sensors
                )
                template[plan.columns.index(column)] = column.reader.cell(named[column.name])
        truth = workspace.forecast(workspace.states_at(means, 0.0), 0.0)
        z, _ = workspace.expect(sensor, template, truth)
        r = workspace.measure(sensor, np.tile(template, (len(means), 1)), truth.states)[1]
        noise, settings = rng.normal(size=z.shape), workspace.table.tables["sensors"][sensor]
        correlation = np.nan_to_num(r[:, -1] / np.sqrt(r[:, spec.RANGE] * r[:, spec.RANGE_RATE]))
        noise[:, spec.RANGE_RATE] = (
            correlation * noise[:, spec.RANGE] + np.sqrt(1 - correlation**2) * noise[:, spec.RANGE_RATE]
        )
        z += noise * np.sqrt(r[:, :-1])
        false, found = rng.poisson(schedule.clutter) if len(means) else 0, {}
        for index, (quantity, column) in enumerate(pairs):
            if not quantity.is_reading or not isinstance(reader := column.reader, NumberReader):
                continue
            sigma = math.sqrt(settings["variances"][index]) / abs(settings["scales"][index])
            if quantity.code < spec.READINGS:
                values = z[:, quantity.code] / settings["scales"][index]
            else:
                layout: Any = self._pipeline.estimator.layout
                values = truth.rows[:, layout["vz" if quantity.name == "vertical_rate" else quantity.name]]
                if quantity.code in (spec.LAT, spec.LON):  # whose sigma is in metres
                    places = truth.rows[:, [layout["lat"], layout["lon"]]]
                    metres = np.hypot(*on_map(places, places + _NUDGE * np.eye(2)[quantity.code - spec.LAT]).T)
                    sigma = math.sqrt(settings["variances"][index]) * _NUDGE / metres
                values = values + sigma * rng.normal(size=len(values))
            if false:
                low, high = (values - _CLUTTER_MARGIN * sigma).min(), (values + _CLUTTER_MARGIN * sigma).max()
                values = np.append(values, rng.uniform(max(low, quantity.low), min(high, quantity.high), false))
            values = values + reader.bias
            found[column.name] = ((90 - values) if reader.anticlockwise else values) / reader.scale
        return found | named

    def _measure(self, name: str, time: float) -> Moment:
        schedule, config, rng = self._scenario.sensors[name], self._pipeline.config, self._rng
        dimensions = self._workspace.dimensions
        flights = {key: each for key, each in self._flights.items() if each.target.appears <= time < each.target.leaves}
        for flight in flights.values():
            flight.move_to(time, dimensions, self._motion)
        means = np.array([flight.state for flight in flights.values()]).reshape(-1, 6)
        names = [prefix + axis for prefix in ("", "v") for axis in "xyz"[:dimensions]]
        truth = [
            {
                "time": self._start + time,
                "key": key,
                **dict(zip(names, mean.reshape(2, 3)[:, :dimensions].ravel().tolist(), strict=True)),
            }
            for key, mean in zip(flights, means, strict=True)
        ]
        seen = np.flatnonzero(
            (rng.random(len(means)) < schedule.detection_probability)
            & np.array([key in (schedule.targets or flights) for key in flights], bool)
        )
        readings = self._readings(name, means, schedule)
        clock = self._pipeline.plan.times[name]
        stamp = (self._start + time + getattr(config.sensors[name], "bias", {}).get("time", 0.0)) / getattr(
            clock.reader, "scale", 1.0
        )
        envelope = {"pipeline": self._pipeline.name, clock.name: stamp, config.source("sensor")[0]: name}

        def part(rows: Any) -> Record:
            return {field: own if isinstance(own, str) else own[rows].tolist() for field, own in readings.items()}

        if schedule.scans:
            count = max(len(own) for own in readings.values() if not isinstance(own, str))
            messages = [envelope | part(rng.permutation([*seen, *range(len(means), count)]).astype(int))]
        else:
            messages = [
                envelope | {config.source("key", name)[0]: list(flights)[row]} | part(row) for row in seen.tolist()
            ]
        return Moment(time + rng.uniform(0, schedule.delay), messages, truth)

    def _observe(self, key: str, time: float) -> Moment:
        subject, rng = self._scenario.subjects[key], self._rng
        config = self._config.pipelines[subject.pipeline]
        assert isinstance(config, HypothesisPipeline)
        prior = np.array(list(config.prior.values()))
        if key not in self._labels or rng.random() < -math.expm1(-subject.period / subject.stay):
            self._labels[key] = str(rng.choice(list(config.prior), p=prior / prior.sum()))
        label, messages = self._labels[key], []
        for name, sensor in config.sensors.items():
            value: Any = None
            if sensor.normal:
                value = rng.normal(sensor.normal[label].mean, sensor.normal[label].sigma)
            elif sensor.likelihood:
                chances = np.array([row[label] for row in sensor.likelihood.values()])
                values = [sensor.bins[0] - 1, *sensor.bins] if sensor.bins else list(sensor.likelihood)
                value = values[rng.choice(len(chances), p=chances / chances.sum())]
            fields = {"time": self._start + time, "key": key, "sensor": name, "value": value}
            messages.append(
                {"pipeline": subject.pipeline} | {config.source(field, name)[0]: own for field, own in fields.items()}
            )
        return Moment(time, messages, [{"time": self._start + time, "key": key, "label": label}])

    def moments(self) -> Iterator[Moment]:
        """In the order that they are sent. A look is made only when its time comes, with the waveform of that time."""
        scenario = self._scenario
        # When, whether it is a message on its way, a tie-breaker, and then what.
        due: list[tuple[float, bool, int, Any]] = [
            (schedule.offset, False, index, (self._measure, name, schedule.offset, schedule.period, 0))
            for index, (name, schedule) in enumerate(scenario.sensors.items())
        ]
        due += [
            (0.0, False, len(due) + i, (self._observe, key, 0.0, each.period, 0))
            for i, (key, each) in enumerate(scenario.subjects.items())
        ]
        heapq.heapify(due)
        sent = 0
        while due:
            time, on_its_way, index, what = heapq.heappop(due)
            if on_its_way:
                yield what
            elif time < scenario.duration:
                make, name, offset, period, count = what
                moment, sent = make(name, time), sent + 1
                heapq.heappush(due, (moment.time, True, sent, moment))
                heapq.heappush(
                    due, (offset + (count + 1) * period, False, index, (make, name, offset, period, count + 1))
                )
