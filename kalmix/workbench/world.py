"""A scenario as it unfolds. What a sensor reads, and how noisily, comes from the engine's own sensor models."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kalmix.adapters.tables import Record
from kalmix.config import Config
from kalmix.config.formulas import Formula
from kalmix.config.hypothesis import HypothesisPipeline
from kalmix.core.pipeline import Pipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.geodesy import on_map
from kalmix.engine.tracking.tracker import Tracker
from kalmix.errors import ConfigError, KalmixError, nearest
from kalmix.intake.cells import NumberReader
from kalmix.workbench.flight import Flight, as_tracks
from kalmix.workbench.scenario import Scenario

_NUDGE = 1e-4  # degrees, over which the length of one is measured
_CLUTTER_MARGIN = 150.0  # sigmas beyond the targets over which clutter is spread


@dataclass(frozen=True)
class Moment:
    time: float  # when it is sent, counting from the start
    messages: list[Record]
    truth: list[Record]


def _as_sent(values: Any, reader: NumberReader) -> Any:
    values = values + reader.bias
    return ((90 - values) if reader.anticlockwise else values) / reader.scale


def _part(readings: dict[str, Any], rows: Any) -> Record:
    return {field: own[rows].tolist() if np.ndim(own) else own for field, own in readings.items()}


class World:
    def __init__(self, scenario: Scenario, config: Config, seed: int, start: float) -> None:
        self._scenario, self._config, self._start = scenario, config, start
        # Apart, so that the same seed gives the same flights whatever the sensors do.
        self._motion, self._rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
        self._labels: dict[str, str] = {}
        self.waveforms: dict[str, str] = {}  # by transmitter; whoever runs the world may change them
        if scenario.pipeline:
            self._pipeline = Pipeline(scenario.pipeline, config.pipelines[scenario.pipeline])
            settings: Any = self._pipeline.config
            if settings.essence()["origin"] == "each track's own":
                raise KalmixError("a scenario's positions are in metres, so a geodetic config needs an `origin`")
            self._workspace = cast(Tracker, self._pipeline.estimator).workspace()
            self._check_names()
            self._flights = {key: Flight(target, self._workspace) for key, target in scenario.targets.items()}
            self._transmitters = settings.transmitters
            self.waveforms = {
                name: next(iter(each.waveforms)) for name, each in self._transmitters.items() if each.waveforms
            }

    def _check_names(self) -> None:
        plan, tracker = self._pipeline.plan, self._workspace.spec

        def require(entry: str, names: Sequence[str], known: list[str]) -> None:
            for name in names:
                if name not in known:
                    raise ConfigError(f"{entry}: the config has no `{name}`; {nearest(name, known)}")

        states = [each.name for each in tracker.states[2 * tracker.dimensions :] if not each.is_fleeting]
        for key, target in self._scenario.targets.items():
            require(f"targets.{key}.states", list(target.states), states)
            require(f"targets.{key}.mode", [target.mode] if target.mode else [], [each.name for each in tracker.modes])
        for (name, quantities), sensor in zip(plan.quantities.items(), tracker.sensors, strict=True):
            if schedule := self._scenario.sensors.get(name):
                known = [q.name for q in quantities if not (q.is_reading or q.part or q.code == spec.WAVEFORM)]
                require(f"sensors.{name}.inputs", list(schedule.inputs), known)
                site = [] if sensor.receiver else [f"sensor_{axis}" for axis in "xyz"[: tracker.dimensions]]
                if missing := [own for own in (*sensor.model.inputs, *site) if own not in schedule.inputs]:
                    raise ConfigError(
                        f"sensors.{name}.inputs.{missing[0]}: is missing; give a number or a formula of `t`"
                    )

    def _groups(self) -> list[list[str]]:
        """The sensors that speak in one message: those that share a site's error and look together.

        Such a message names no sensor, so its fields must say whose each reading is.
        """
        groups: dict[object, list[str]] = {}
        for name, schedule in self._scenario.sensors.items():
            plan = self._pipeline.plan
            at, settings = list(plan.quantities).index(name), plan.config.sensors[name]
            others = {column.name for other, own in plan.sources.items() if other != name for column in own}
            pairs = zip(plan.quantities[name], plan.sources[name], strict=True)
            is_plain = others.isdisjoint(column.name for quantity, column in pairs if quantity.is_reading)
            is_alone = schedule.scans or schedule.inputs or not is_plain or getattr(settings, "bias", {}).get("time")
            shared = None if is_alone else self._workspace.spec.sensors[at].shared
            groups.setdefault((shared, schedule.period, schedule.offset) if shared else name, []).append(name)
        return list(groups.values())

    def _readings(self, name: str, flights: list[Flight], time: float, common: Floats | None) -> dict[str, Any]:
        """By the names that messages use: a value for each target, then for each false detection, or one for them all.

        `common` is, for each target, the error in sigmas of a site that other sensors share.
        """
        plan, workspace, rng = self._pipeline.plan, self._workspace, self._rng
        sensor, schedule = list(plan.quantities).index(name), self._scenario.sensors[name]
        pairs = list(zip(plan.quantities[name], plan.sources[name], strict=True))
        template, named = np.full(len(plan.columns), np.nan), dict[str, Any]()
        for quantity, column in pairs:
            if quantity.is_reading:
                template[plan.columns.index(column)] = 0.0
            elif quantity.code == spec.WAVEFORM:
                named[column.name] = next(
                    self.waveforms[own] for own, each in self._transmitters.items() if name in each.sensors
                )
                template[plan.columns.index(column)] = column.reader.cell(named[column.name])
            elif quantity.name in schedule.inputs and isinstance(column.reader, NumberReader):
                value = template[plan.columns.index(column)] = Formula(str(schedule.inputs[quantity.name]))({"t": time})
                named[column.name] = _as_sent(value, column.reader)
        truth = workspace.forecast(as_tracks(flights, workspace), 0.0)
        z, _ = workspace.expect(sensor, template, truth)
        r = workspace.measure(sensor, np.tile(template, (len(flights), 1)), truth.states)[1]
        noise, settings = rng.normal(size=z.shape), workspace.table.tables["sensors"][sensor]
        if common is not None:
            noise = math.sqrt(0.5) * (noise + common[:, None])
        correlation = np.nan_to_num(r[:, -1] / np.sqrt(r[:, spec.RANGE] * r[:, spec.RANGE_RATE]))
        noise[:, spec.RANGE_RATE] = (
            correlation * noise[:, spec.RANGE] + np.sqrt(1 - correlation**2) * noise[:, spec.RANGE_RATE]
        )
        z += noise * np.sqrt(r[:, :-1])
        false, found = rng.poisson(schedule.clutter) if flights else 0, {}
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
                low = np.maximum(np.fmin.reduce(values - _CLUTTER_MARGIN * sigma), quantity.low)
                high = np.minimum(np.fmax.reduce(values + _CLUTTER_MARGIN * sigma), quantity.high)
                values = np.append(values, low + (high - low) * rng.random(false))
            found[column.name] = _as_sent(values, reader)
        return found | named

    def _measure(self, names: list[str], time: float) -> Moment:
        config, rng, sender = self._pipeline.config, self._rng, names[0] if len(names) == 1 else None
        flights = {key: each for key, each in self._flights.items() if each.target.appears <= time < each.target.leaves}
        for flight in flights.values():
            flight.move_to(time, self._motion)
        keys, clock = list(flights), self._pipeline.plan.times[sender]
        stamp = self._start + time + getattr(config.sensors[names[0]], "bias", {}).get("time", 0.0)
        envelope: Record = {"pipeline": self._pipeline.name, clock.name: stamp / getattr(clock.reader, "scale", 1.0)}
        envelope |= {config.source("sensor")[0]: sender} if sender else {}
        common, messages = None if sender else rng.normal(size=len(keys)), dict[int, Record]()
        for name in names:
            schedule = self._scenario.sensors[name]
            is_seen = rng.random(len(keys)) < schedule.detection_probability
            is_seen &= np.array([key in (schedule.targets or flights) for key in keys], bool)
            readings = self._readings(name, list(flights.values()), time, common)
            # Where its model has no value, a sensor reads nothing.
            is_read = np.isfinite([own for own in readings.values() if np.ndim(own)]).any(axis=0)
            seen = np.flatnonzero(is_seen & is_read[: len(keys)]).tolist()
            if schedule.scans:
                rows = rng.permutation([*seen, *(len(keys) + np.flatnonzero(is_read[len(keys) :]))]).astype(int)
                messages[0] = envelope | _part(readings, rows)
                continue
            for row in seen:
                messages.setdefault(row, envelope | {config.source("key", sender)[0]: keys[row]})
                messages[row] |= _part(readings, row)
        truth = [{"time": self._start + time, "key": key, **flight.truth()} for key, flight in flights.items()]
        delay = max(self._scenario.sensors[name].delay for name in names)
        return Moment(time + rng.uniform(0, delay), list(messages.values()), truth)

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
            (schedule.offset, False, index, (self._measure, names, schedule.offset, schedule.period, 0))
            for index, names in enumerate(self._groups())
            for schedule in [scenario.sensors[names[0]]]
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
