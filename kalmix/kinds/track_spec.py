"""Build a tracker: settle the defaults, and go from degrees to radians and from sites to positions."""

import math
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

from kalmix.config.declared import LEAST_SIGMA, Place, numbers_of
from kalmix.config.sensors import TrackSensor
from kalmix.config.track import TrackPipeline
from kalmix.engine.switching import Switching
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.declarations import DEGREE, FAR, LIGHT
from kalmix.engine.tracking.geodesy import site_position
from kalmix.engine.tracking.models.measurement.formula import LARGEST
from kalmix.engine.tracking.spec import Earth, Point
from kalmix.engine.tracking.tracker import Tracker
from kalmix.intake.cells import BAD, NumberReader, WordReader
from kalmix.intake.plan import Plan, Quantity

_SIGMA = NumberReader(missing=(0.0,))  # devices send 0 when they do not know their accuracy
_DEFAULT_DURATION = 30.0
_NOISE_REACH = 6.0  # sigmas by which noise may carry a reading past what is possible


class _Field(NamedTuple):
    quantity: Quantity
    scale: float = 1.0  # to the engine's unit
    sigma: float = 0.0  # in that unit


def _radians(place: Place) -> Point:
    return math.radians(place.lat), math.radians(place.lon), place.alt


def _frame(config: TrackPipeline) -> tuple[Earth, Point]:
    if origin := config.frame_origin():
        return Earth.TANGENT if config.dimensions == 3 else Earth.MAP, _radians(origin)
    geodetic = any(sensor.model == "geodetic" for sensor in config.sensors.values())
    return Earth.CARRIED if geodetic else Earth.UNKNOWN, (0.0, 0.0, 0.0)


def _position(config: TrackPipeline, site: list[float] | Place | None) -> Point | None:
    if site is None:
        return None
    axes = site_position(*_frame(config), _radians(site)) if isinstance(site, Place) else site
    x, y, z = [*axes[: config.dimensions], 0.0, 0.0][:3]
    return x, y, z


def _library(config: TrackPipeline, sensor: str) -> tuple[Quantity, tuple[float, float]] | None:
    """The `waveform` field of a sensor whose transmitter has a library, and its signal-to-noise ratio."""
    first = 0
    for transmitter in config.transmitters.values():
        if sensor in transmitter.sensors and transmitter.snr and transmitter.waveforms:
            codes = {name.strip().lower(): first + index for index, name in enumerate(transmitter.waveforms)}
            reader = WordReader(codes, BAD, f"one of {', '.join(transmitter.waveforms):.200}")
            field = Quantity("waveform", spec.WAVEFORM, 0, FAR, reader, is_reading=False)
            return field, (10 ** (transmitter.snr.db / 10), transmitter.snr.range)
        first += len(transmitter.waveforms)
    return None


def _transmitters(config: TrackPipeline) -> tuple[spec.Transmitter, ...]:
    return tuple(
        spec.Transmitter(
            name,
            tuple(map(list(config.sensors).index, each.sensors)),
            tuple((own, waveform.length, waveform.chirp) for own, waveform in each.waveforms.items()),
            math.tau * (each.carrier or 0.0),
            each.interval,
            each.weights if each.choose_for == "all" else None,
        )
        for name, each in config.transmitters.items()
    )


def _readings(sensor: TrackSensor, named: Set[str], has_waveforms: bool, target: str | None) -> Iterator[_Field]:
    numbers = numbers_of(sensor, sensor.declared.settings)
    for name, quantity in sensor.declared.quantities.items():
        if (sigma := sensor.sigma.get(sigma_name := quantity.sigma or name)) is None:
            continue
        code, scale = quantity.code, quantity.scale(numbers) if callable(quantity.scale) else quantity.scale
        slack, sigma_scale = _NOISE_REACH * sigma * quantity.has_slack, 1.0 if quantity.sigma else abs(scale)
        low, high = quantity.low - slack, quantity.high + slack
        if code == spec.RANGE:  # under a waveform its noise is mostly that's
            low, high = -FAR if has_waveforms else low, sensor.max_range / scale if sensor.max_range else quantity.high
        if (own := f"sigma_{sigma_name}") in named:
            accuracy = Quantity(own, spec.SIGMA + code, LEAST_SIGMA, FAR, _SIGMA, is_reading=False)
            yield _Field(replace(accuracy, is_dispensable=quantity.is_dispensable or quantity.is_fix), sigma_scale)
        no_data = tuple(each for each in quantity.no_data if target is None or each.target in (None, target))
        reading = Quantity(
            name, code, low, high, no_data=no_data, is_dispensable=quantity.is_dispensable, is_fix=quantity.is_fix
        )
        yield _Field(reading, scale, sigma * sigma_scale)


def _context(name: str, code: int, low: float, high: float, scale: float = 1.0, part: str = "") -> _Field:
    return _Field(Quantity(name, code, low, high, is_reading=False, part=part), scale)


def _covariance(dimensions: int) -> Iterator[_Field]:
    for index, (i, j) in enumerate(combinations_with_replacement(range(3), 2)):
        if j < dimensions:
            low = LEAST_SIGMA**2 if i == j else -FAR
            yield _context("covariance", spec.COVARIANCE + index, low, FAR, part=f".{i}.{j}")


def _place(sensor: TrackSensor, dimensions: int, is_placed: bool) -> Iterator[_Field]:
    """What a message may say of where its sensor is. These fields come last."""
    moves = is_placed and (sensor.reads(spec.RANGE_RATE) or not sensor.declared.needs_site)
    for axis, name in enumerate("xyz"[:dimensions] if is_placed or sensor.max_range else ""):
        yield _context(f"sensor_{name}", spec.SENSOR_X + axis, -FAR, FAR)
        if moves:
            yield _context(f"sensor_v{name}", spec.SENSOR_VX + axis, -LIGHT, LIGHT)
    if is_placed and dimensions > 1 and "heading" in sensor.declared.settings:
        yield _context("sensor_heading", spec.SENSOR_HEADING, -360.0, 360.0, DEGREE)


def _sensor(
    config: TrackPipeline, name: str, sensor: TrackSensor, shared: str | None
) -> tuple[list[Quantity], spec.Sensor]:
    model, library, named = sensor.declared, _library(config, name), config.fields.keys() | sensor.fields.keys()
    sites = {setting: _position(config, site) for setting, site in sensor.sites().items()}
    numbers = {own: value * model.settings[own].scale for own, value in numbers_of(sensor, model.settings).items()}
    turns = "heading" in model.settings and ("heading" in numbers or "sensor_heading" in named)
    is_mounted = not model.needs_site and (turns or bool(sensor.measures and sites))
    has_covariance = "covariance" in named and (spec.X, spec.Y) in model.covariances
    fields = [
        *_readings(sensor, named, bool(library), config.target),
        *([_Field(library[0])] if library else ()),
        *(_covariance(config.dimensions) if has_covariance else ()),
        *(_context(own, spec.OWN + model.constants().index((own, 0)), -LARGEST, LARGEST) for own in model.inputs),
        *_place(sensor, config.dimensions, model.needs_site or is_mounted),
    ]
    given = [each for own, each in model.quantities.items() if (each.sigma or own) in sensor.sigma]
    scales = {field.quantity.name: abs(field.scale) for field in fields}
    return [field.quantity for field in fields], spec.Sensor(
        model,
        tuple(sorted({reading for each in given for reading in each.readings or [each.code]})),
        tuple(site[axis] if (site := sites.get(own)) else numbers.get(own, 0.0) for own, axis in model.constants()),
        numbers.get("heading", 0.0),
        is_mounted,
        shared,
        tuple(field.scale for field in fields),
        tuple(field.sigma for field in fields),
        sites.get(model.site or "", None if model.needs_site else (0.0, 0.0, 0.0)),
        sites.get("transmitter"),
        sensor.max_range if sensor.max_range and sensor.model == "position" else math.inf,
        has_covariance,
        sensor.max_range if sensor.max_range and sensor.model != "position" else math.inf,
        sensor.detection_probability,
        sensor.clutter,
        (sensor.blind_band or 0.0) * scales.get("doppler", 1.0),
        library[1] if library else None,
        sensor.rotation,
        (math.radians(view[0]), math.radians((view[1] - view[0]) % 360 or 360))
        if (view := sensor.field_of_view)
        else None,
    )


def _modes(config: TrackPipeline) -> Iterator[spec.Mode]:
    modes = config.all_modes()
    given = [mode.probability for mode in modes.values() if mode.probability is not None]
    share = max(1 - sum(given), 0.0) / max(len(modes) - len(given), 1)
    total = sum(given) + share * (len(modes) - len(given))
    for name, mode in modes.items():
        model = mode.declared
        settings = {own: value * model.settings[own].scale for own, value in numbers_of(mode, model.settings).items()}
        yield spec.Mode(name, model, settings, (share if mode.probability is None else mode.probability) / total)


def _life(config: TrackPipeline) -> spec.Life:
    preset = config.preset
    # The textbook's filter, and a user's own law of motion, are taken at their word.
    fades = config.outliers == "reject" and all(mode.model != "formula" for mode in config.all_modes().values())
    return spec.Life(
        config.max_speed or preset["max_speed"],
        preset["max_climb"],
        *config.lifetimes(),
        config.lost_after or preset["lost_after"],
        tuple(preset["height"]),
        preset["keeps_course"] if fades else math.inf,
    )


def _states(config: TrackPipeline, life: spec.Life) -> Iterator[spec.State]:
    starts, sigmas = (config.initial.state, config.initial.sigma) if config.initial else ({}, {})

    def state(name: str, start: float, sigma: float, scale: float = 1.0, **more: Any) -> spec.State:
        return spec.State(name, starts.get(name, start) * scale, sigmas.get(name, sigma) * scale, **more)

    yield from (state(name, 0.0, life.max_speed / 2) for name in config.kinematic_names())
    yield from (state(name, own.start, own.sigma, noise=own.noise, shown=1.0) for name, own in config.states.items())
    yield from (spec.State(name, 0.0, 1.0, is_fleeting=True) for name in dict.fromkeys(config.shared_errors().values()))
    for group in config.state_groups():
        for name in group.names(config.dimensions):
            yield state(
                name,
                0.0,
                config.preset[group.sigma],
                group.scale,
                is_observed=False,
                shown=group.is_shown / group.scale,
            )


def build(config: TrackPipeline) -> tuple[Plan, Tracker]:
    shared = config.shared_errors()
    sensors = {name: _sensor(config, name, sensor, shared.get(name)) for name, sensor in config.sensors.items()}
    plan = Plan(config, {name: quantities for name, (quantities, _) in sensors.items()}, needs_time=True)
    if config.transition:
        switching = Switching.from_matrix(config.transition.matrix, config.transition.interval)
    else:
        switching = Switching.from_durations(
            [mode.duration or _DEFAULT_DURATION for mode in config.all_modes().values()]
        )
    life = _life(config)
    settings = spec.TrackSpec(
        config.dimensions,
        tuple(_modes(config)),
        tuple(sensor for _, sensor in sensors.values()),
        life,
        tuple(_states(config, life)),
        config.initial is not None,
        config.outliers == "reject",
        config.update == "iterated",
        config.tuning and config.outliers == "reject",
        *_frame(config),
        config.lateness,
        config.max_keys,
        config.association,
        _transmitters(config),
    )
    return plan, Tracker(settings, switching, plan.inbox)
