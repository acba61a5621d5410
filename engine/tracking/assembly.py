"""Lay a tracker's settings out in the memory that its kernels work on."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.struct import Dtype, Memory
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.silence import EMPTY
from kalmix.engine.switching import Switching
from kalmix.engine.symbolic.functions import Function
from kalmix.engine.tracking.bank import bank_dtype
from kalmix.engine.tracking.filter.linearisation import Shape, functions_for
from kalmix.engine.tracking.filter.prediction import prediction
from kalmix.engine.tracking.geodesy import frame_at
from kalmix.engine.tracking.management.consistency import MISFIT_COLUMNS
from kalmix.engine.tracking.spec import (
    FIRST_CONSTANT,
    OWN,
    RANGE_RATE,
    READINGS,
    SENSOR_HEADING,
    VX,
    Earth,
    TrackSpec,
    X,
    Y,
)
from kalmix.engine.tracking.table import Learned, Sensor, State, Track, TrackTable

# Chi-squared values that a sound measurement exceeds once in 100,000 times, for 1 to 10 readings.
_GATES = (0.0, 19.511, 23.026, 25.902, 28.473, 30.856, 33.107, 35.259, 37.332, 39.341, 41.296)
_NO_GATE = 1e300  # still turns away a measurement whose NIS overflows
_ITERATIONS = 8
TABLE = TrackTable.dtype()


def predictions(spec: TrackSpec, bank: Memory, smooths: bool = False) -> list[Function]:
    shape = tuple(spec.state_names), spec.dimensions, spec.reject_outliers, bank["modes"].dtype
    return [prediction(mode.model, *shape, smooths) for mode in spec.modes]


def new_bank(spec: TrackSpec, switching: Switching) -> Memory:
    states, names = spec.states, spec.state_names
    bank = Memory(bank_dtype(spec.dimensions, len(spec.modes), spec.observed, len(states)))
    switching.write(bank["switching"])
    bank["last_dt"]["lanes"], bank["iterations"] = math.nan, _ITERATIONS if spec.iterates else 1
    bank["start_x"], bank["start_variance"] = [each.start for each in states], [each.sigma**2 for each in states]
    bank["shown"], bank["fleeting"] = [each.shown for each in states], [each.is_fleeting for each in states]
    groups = dict.fromkeys(group for mode in spec.modes for group in mode.model.states)
    lent = [group.names(spec.dimensions) for group in groups if any(group not in m.model.states for m in spec.modes)]
    bank["lent_count"] = len(lent)
    for row, own in zip(bank["lent"], lent, strict=False):
        row[:] = names.index(own[0]), names.index(own[-1]) + 1
    bank.kept += (functions := predictions(spec, bank))
    for row, mode, function in zip(bank["modes"], spec.modes, functions, strict=True):
        row["function"], row["integrates"], row["probability"] = (
            function.address,
            mode.model.integrates,
            mode.probability,
        )
        row["settings"][: len(mode.settings)] = [mode.settings[name] for name in mode.model.settings]
        row["least_agility"] = mode.model.agility(mode.settings) == spec.agility and len(spec.modes) > 1
        row["walks"], row["assumed"] = [each.noise for each in states], math.nan
        for name in (
            name for group in groups if group not in mode.model.states for name in group.names(spec.dimensions)
        ):
            row["assumed"][names.index(name)] = mode.settings.get(name, 0.0)
    return bank


def _sensor_rows(spec: TrackSpec, kept: list[object]) -> NDArray[Any]:
    rows, d = np.zeros(len(spec.sensors), Sensor.dtype()), spec.dimensions
    for row, sensor in zip(rows, spec.sensors, strict=True):
        row["scales"][: len(sensor.scales)] = sensor.scales
        row["variances"][: len(sensor.sigmas)] = np.square(sensor.sigmas)
        row["bistatic"], row["transmitter"] = sensor.transmitter is not None, sensor.transmitter or 0.0
        row["snr"], row["snr_range"] = sensor.snr or (0.0, 0.0)
        row["has_covariance"], row["inputs"] = sensor.has_covariance, len(sensor.model.inputs)
        row["needs_place"], row["max_range"] = sensor.receiver is None, sensor.max_range
        row["is_mounted"], row["is_geodetic"] = sensor.is_mounted, sensor.is_geodetic
        row["place"][:3] = row["constants"][:3] = sensor.receiver or [
            math.nan if axis < d else 0.0 for axis in range(3)
        ]
        row["place"][SENSOR_HEADING - FIRST_CONSTANT] = math.nan  # until a message gives one
        row["constants"][SENSOR_HEADING - FIRST_CONSTANT] = sensor.heading
        row["constants"][OWN - FIRST_CONSTANT :][: len(sensor.constants)] = sensor.constants
        states, is_correlated = (
            tuple(spec.state_names[2 * d : spec.observed]),
            bool(sensor.has_covariance or sensor.snr),
        )
        flags = spec.reject_outliers, sensor.is_mounted, is_correlated
        kept.append(functions := functions_for(Shape(sensor.model, sensor.readings, d, states, *flags, sensor.shared)))
        row["linearise"], row["guess"] = functions.linearise.address, functions.guess.address
        row["used_count"], row["used"][: len(functions.constants)] = len(functions.constants), functions.constants
        is_linear = (X, Y) in sensor.model.covariances
        row["quantities"], row["rates"] = 1 << np.arange(READINGS), 1 << RANGE_RATE | is_linear * (7 << VX)
        row["is_reckoned"] = is_linear and not sensor.is_mounted
        for first in (X, VX) if is_linear else ():
            row["quantities"][first : first + 2] = 3 << first
    rows["is_reckoned"] *= any(
        row["is_reckoned"] and VX in each.readings for row, each in zip(rows, spec.sensors, strict=True)
    )
    for channel, (at, reading) in enumerate(spec.channels):
        rows["channels"][at, reading] = channel
    return rows


def learned_dtype(spec: TrackSpec) -> Dtype | None:
    return Learned.dtype(channels=len(spec.channels)) if spec.reject_outliers else None


def new_table(spec: TrackSpec, columns: int, numbers: int, width: int, copies_state: bool) -> Memory:
    table, learned = Memory(TABLE), learned_dtype(spec)
    table["learned_size"] = size = 0 if learned is None else learned.itemsize // 8
    table["judges"], table["tunes"], numbers = spec.reject_outliers, spec.tunes, numbers + size
    table.bind("sensors", _sensor_rows(spec, table.kept))
    table.bind("tracks", np.zeros(1, Track.dtype()))
    table.bind("nodes", np.zeros(1, Node.dtype(columns=columns)))
    table.bind("states", np.zeros(2, State.dtype(numbers=numbers)))
    table["copies_state"] = copied = copies_state * State.dtype(numbers=numbers).itemsize // 8
    table.bind("estimates", np.zeros((1, width + MISFIT_COLUMNS + copied)))
    table.bind("waveforms", np.array([own for each in spec.transmitters for own in each.bounds()] or [(0.0, 0.0, 0.0)]))
    table.bind("dropped", np.zeros(1, np.int64))
    table["state_pool"]["top"] = 1  # the driver's spare
    table["queue"], table["wake_at"], table["width"], life = EMPTY, math.inf, width, spec.life
    for name in ("dimensions", "earth", "lateness", "max_keys", "has_initial"):
        table[name] = getattr(spec, name)
    for name in ("max_speed", "max_climb", "coast_after", "end_after", "keeps_course"):
        table[name] = getattr(life, name)
    table["height"], table["height_sigma"] = life.height
    table["wander"], table["gates"] = spec.agility, _GATES if spec.reject_outliers else _NO_GATE
    table["reopens"] = spec.reject_outliers
    table["least_wander"] = min(mode.model.agility(mode.settings) for mode in spec.modes)
    if spec.earth != Earth.UNKNOWN:
        table["origin"] = frame_at(spec.origin)
    return table
