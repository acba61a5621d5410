"""Build a tracker: settle the defaults, and go from degrees to radians and from sites to positions."""

import math
from itertools import combinations_with_replacement

from kalmix.config.sensors import LEAST_SIGMA, SIGMAS, Place, TrackSensor
from kalmix.config.track import TrackPipeline
from kalmix.engine.switching import Switching
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.geodesy import site_position
from kalmix.engine.tracking.spec import Earth, Point
from kalmix.engine.tracking.tracker import Tracker
from kalmix.engine.tracking.waveforms import LIGHT
from kalmix.intake.cells import BAD, NumberReader, WordReader
from kalmix.intake.plan import Plan, Quantity

_DEGREE = math.pi / 180
_FAR, _FAST = 1e12, LIGHT
_SIGMA = NumberReader(missing=(0.0,))  # devices send 0 when they do not know their accuracy
_DEFAULT_DURATION = 30.0
_DEFAULT_TURN_NOISE = 1.0
_NOISE_REACH = 6.0  # sigmas by which noise may carry a reading past what is possible

# The engine's quantity, the possible values, and the factor to the engine's unit.
_READINGS = {
    **{name: (spec.X + axis, -_FAR, _FAR, 1.0) for axis, name in enumerate("xyz")},
    **{f"v{name}": (spec.VX + axis, -_FAST, _FAST, 1.0) for axis, name in enumerate("xyz")},
    "range": (spec.RANGE, 0.0, _FAR, 1.0),
    "delay": (spec.RANGE, 0.0, _FAR / LIGHT, LIGHT),
    "range_rate": (spec.RANGE_RATE, -_FAST, _FAST, 1.0),
    "doppler": (spec.RANGE_RATE, -1e12, 1e12, -LIGHT),
    "azimuth": (spec.AZIMUTH, -360.0, 360.0, _DEGREE),
    "elevation": (spec.ELEVATION, -90.0, 90.0, _DEGREE),
    "lat": (spec.LAT, -90.0, 90.0, _DEGREE),
    "lon": (spec.LON, -180.0, 360.0, _DEGREE),
    "alt": (spec.ALT, -2e4, 1e8, 1.0),
    "speed": (spec.SPEED, 0.0, _FAST, 1.0),
    "course": (spec.COURSE, -360.0, 360.0, _DEGREE),
    "vertical_rate": (spec.VERTICAL_RATE, -_FAST, _FAST, 1.0),
}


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
            field = Quantity("waveform", spec.WAVEFORM, 0, _FAR, reader, is_reading=False)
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


def _sensor(config: TrackPipeline, own_name: str, sensor: TrackSensor) -> tuple[list[Quantity], spec.Sensor]:
    quantities, scales, sigmas = [], [], []
    named = config.fields.keys() | sensor.fields.keys()
    library = _library(config, own_name)
    for sigma_name in (name for name in SIGMAS[sensor.model] if name in sensor.sigma):
        sigma = sensor.sigma[sigma_name]
        for name in ("lat", "lon") if sigma_name == "horizontal" else (sigma_name,):
            code, low, high, scale = _READINGS[name]
            if name == "doppler" and sensor.carrier:  # a radar's range is half its path
                scale /= sensor.carrier * (2 if sensor.model == "radar" else 1)
            if code == spec.RANGE and sensor.max_range:
                high = sensor.max_range / scale
            slack = _NOISE_REACH * sigma if code in (spec.RANGE, spec.AZIMUTH, spec.ELEVATION, spec.SPEED) else 0.0
            if library and code == spec.RANGE:  # its noise is mostly the waveform's
                slack = _FAR
            if f"sigma_{sigma_name}" in named:
                own = Quantity(f"sigma_{sigma_name}", spec.SIGMA + code, LEAST_SIGMA, _FAR, _SIGMA, is_reading=False)
                quantities.append(own)
                scales.append(1.0 if sigma_name == "horizontal" else scale)
                sigmas.append(0.0)
            quantities.append(Quantity(name, code, low - slack, high + (slack if code != spec.RANGE else 0.0)))
            scales.append(scale)
            sigmas.append(sigma if sigma_name == "horizontal" else sigma * abs(scale))
    polar = sensor.model in ("radar", "bistatic")
    if library:
        quantities.append(library[0])
    has_covariance = "covariance" in named and not polar
    for index, (i, j) in enumerate(combinations_with_replacement(range(3), 2)):
        if has_covariance and j < config.dimensions:
            low = LEAST_SIGMA**2 if i == j else -_FAR
            entry = Quantity("covariance", spec.COVARIANCE + index, low, _FAR, is_reading=False, part=f".{i}.{j}")
            quantities.append(entry)
    for axis, name in enumerate("xyz"[: config.dimensions] if polar or sensor.max_range else ""):
        quantities.append(Quantity(f"sensor_{name}", spec.SENSOR_X + axis, -_FAR, _FAR, is_reading=False))
        if sensor.sigma.keys() & {"range_rate", "doppler"}:
            quantities.append(Quantity(f"sensor_v{name}", spec.SENSOR_VX + axis, -_FAST, _FAST, is_reading=False))
    scales += [1.0] * (len(quantities) - len(scales))
    receiver = _position(config, sensor.position or sensor.receiver or (None if polar else [0.0] * 3))
    reach = sensor.max_range if sensor.max_range and not polar else math.inf
    by_name = {quantity.name: abs(scale) for quantity, scale in zip(quantities, scales, strict=True)}
    return quantities, spec.Sensor(
        tuple(scales),
        tuple(sigmas),
        receiver,
        _position(config, sensor.transmitter),
        reach,
        has_covariance,
        sensor.max_range if sensor.max_range and polar else math.inf,
        sensor.detection_probability,
        sensor.clutter,
        (sensor.blind_band or 0.0) * by_name.get("doppler", 1.0),
        library[1] if library else None,
    )


def _modes(config: TrackPipeline) -> tuple[spec.Mode, ...]:
    modes = config.all_modes()
    given = [mode.probability for mode in modes.values() if mode.probability is not None]
    share = max(1 - sum(given), 0.0) / max(len(modes) - len(given), 1)
    total = sum(given) + share * (len(modes) - len(given))
    return tuple(
        spec.Mode(
            name,
            mode.motion,
            mode.noise,
            mode.noise if mode.vertical_noise is None else mode.vertical_noise,
            math.radians(mode.turn_rate or 0.0),
            (_DEFAULT_TURN_NOISE if mode.turn_noise is None else mode.turn_noise) * _DEGREE**2,
            (share if mode.probability is None else mode.probability) / total,
        )
        for name, mode in modes.items()
    )


def _life(config: TrackPipeline) -> spec.Life:
    preset = config.preset
    return spec.Life(
        config.max_speed or preset["max_speed"],
        preset["max_climb"],
        *config.lifetimes(),
        config.lost_after or preset["lost_after"],
        tuple(preset["height"]),
        math.radians(preset["turn_sigma"]),
        preset["acceleration_sigma"],
    )


def _initial(config: TrackPipeline, life: spec.Life) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    if config.initial is None:
        return None
    defaults = {"v": life.max_speed / 2, "a": life.acceleration_sigma, "t": math.degrees(life.turn_sigma)}
    units = {name: _DEGREE if name == "turn_rate" else 1.0 for name in config.state_names()}
    return (
        tuple(config.initial.state.get(name, 0.0) * unit for name, unit in units.items()),
        tuple((config.initial.sigma.get(name) or defaults[name[0]]) * unit for name, unit in units.items()),
    )


def build(config: TrackPipeline) -> tuple[Plan, Tracker]:
    sensors = {name: _sensor(config, name, sensor) for name, sensor in config.sensors.items()}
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
        _modes(config),
        tuple(sensor for _, sensor in sensors.values()),
        life,
        _initial(config, life),
        config.outliers == "reject",
        *_frame(config),
        config.lateness,
        config.max_keys,
        config.association,
        _transmitters(config),
    )
    return plan, Tracker(settings, switching, plan.inbox)
