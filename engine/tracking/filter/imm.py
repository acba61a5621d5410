"""The IMM-EKF (Nguyen and Dogancay 2020, section 2.4.3), on a bank that holds one track in each lane."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import WIDTH, Lanes, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.memory import call, lanes_from, local_like, transpose
from kalmix.engine.compiled.struct import Array, Matrix, Rows
from kalmix.engine.switching import transition
from kalmix.engine.tracking.bank import Bank, Filter
from kalmix.engine.tracking.table import State


@routine
def unpack(bank: Bank, states: Rows[State], lanes: int, wanted: Number) -> None:
    """Into the lanes where `wanted` is above zero, from the states that `bank.sources` numbers."""
    packed, square, size, takes = bank.packed, local_like(bank.square), len(bank.packed), wanted > 0.0
    for lane in range(lanes, WIDTH):
        bank.sources[lane] = bank.sources[0]
    numbers = states[bank.sources[0]].numbers
    for at in range(size if lanes == 1 else 0):
        packed[at] = numbers[at]
    for start in range(0, size if lanes > 1 else 0, WIDTH):
        first = min(start, size - WIDTH)
        for lane in range(WIDTH):
            square[lane] = lanes_from(states[bank.sources[lane]].numbers, first)
        transpose(square)
        for lane in range(WIDTH):
            packed[first + lane] = square[lane]
    at = 0
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.mu = where(takes, packed[at], mode.mu)
        at += 1
        for i in range(len(mode.predicted)):
            mode.predicted[i] = where(takes, packed[at], mode.predicted[i])
            at += 1
        for i in range(len(mode.x)):
            mode.x[i] = where(takes, packed[at], mode.x[i])
            at += 1
        for i in range(len(mode.x)):
            for j in range(len(mode.x)):
                if j >= i:
                    mode.P[i, j] = where(takes, packed[at], mode.P[i, j])
                    at += 1


@inline
def pack(bank: Bank, lane: int, numbers: Array[float]) -> None:
    at = 0
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        numbers[at] = mode.mu[lane]
        at += 1
        for i in range(len(mode.predicted)):
            numbers[at] = mode.predicted[i, lane]
            at += 1
        for i in range(len(mode.x)):
            numbers[at] = mode.x[i, lane]
            at += 1
        for i in range(len(mode.x)):
            for j in range(i, len(mode.x)):
                numbers[at] = mode.P[i, j, lane]
                at += 1


@inline
def _match(bank: Bank, x: Array[Lanes], P: Matrix[Lanes], first: int, stop: int) -> None:
    """Moment matching over states in range(first, stop): x = sum w x_m, P = sum w (P_m + (x_m - x)(x_m - x)')."""
    modes, mean, gap, sums = bank.modes, local_like(x), local_like(x), local_like(P)
    for i in range(first, stop):
        total = every_lane(0.0)
        for m in range(len(modes)):
            total += modes[m].weight * modes[m].x[i]
        mean[i] = total
        for j in range(first, stop):
            sums[i, j] = 0.0
    for m in range(len(modes)):
        mode = modes[m]
        for i in range(first, stop):
            gap[i] = mode.x[i] - mean[i]
        for i in range(first, stop):
            for j in range(first, stop):
                if j >= i:
                    sums[i, j] += mode.weight * (mode.P[i, j] + gap[i] * gap[j])
    for i in range(first, stop):
        x[i] = mean[i]
        for j in range(first, stop):
            if j >= i:
                P[i, j] = P[j, i] = sums[i, j]


@inline
def _lend(bank: Bank, first: int, stop: int) -> None:
    """Give the states that only some modes estimate to the others, so that mixing does not drag them to zero."""
    total = every_lane(0.0)
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu + 1e-300 if math.isnan(bank.modes[m].assumed[first]) else 0.0
        total += bank.modes[m].weight
    for m in range(len(bank.modes)):
        bank.modes[m].weight /= total
    _match(bank, bank.x, bank.P, first, stop)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        if not math.isnan(mode.assumed[first]):
            for i in range(first, stop):
                mode.x[i] = bank.x[i]
                for j in range(len(mode.x)):
                    mode.P[i, j] = mode.P[j, i] = bank.P[i, j] if first <= j < stop else 0.0


@routine
def mix(bank: Bank) -> None:
    """Into `x0` and `P0`, for `bank.dt`, with c_m = sum_l p_lm mu_l and weights p_lm mu_l / c_m. mu_m = c_m."""
    modes, n = bank.modes, len(bank.x)
    if anywhere(~(bank.dt == bank.last_dt)):
        transition(bank.switching, bank.dt, len(modes))
        bank.last_dt = bank.dt
    for group in range(bank.lent_count if n > len(bank.observed) else 0):
        _lend(bank, bank.lent[group, 0], bank.lent[group, 1])
    for m in range(len(modes)):
        c = every_lane(0.0)
        for source in range(len(modes)):
            c += bank.switching.p[source, m] * modes[source].mu
        for source in range(len(modes)):
            share = bank.switching.p[source, m] * modes[source].mu / c
            modes[source].weight = where(c > 0.0, share, 1.0 if source == m else 0.0)
        _match(bank, modes[m].x0, modes[m].P0, 0, n)
        modes[m].density = c
    for m in range(len(modes)):
        modes[m].mu = modes[m].density
        modes[m].agility = where(bank.agility > modes[m].least_agility, bank.agility, modes[m].least_agility)


@inline
def move(mode: Filter, function: int, dt: Number, cross: Matrix[Lanes]) -> None:
    """Predict `x0` and `P0` into `x` and `P`, in as many parts as the mode's `prediction` asks for."""
    mode.whole = mode.remaining = mode.stride = dt
    call(function, mode, cross)
    while mode.integrates and anywhere(mode.remaining > 0.0):
        for i in range(len(mode.x)):
            mode.x0[i] = mode.x[i]
            for j in range(i, len(mode.x)):
                mode.P0[i, j] = mode.P[i, j]
        call(function, mode, cross)
    for i in range(len(mode.predicted)):
        mode.predicted[i] = mode.x[i]


@inline
def predict(bank: Bank) -> None:
    mix(bank)
    for m in range(len(bank.modes)):
        move(bank.modes[m], bank.modes[m].function, bank.dt, bank.P)


@inline
def combine(bank: Bank) -> None:
    """Match `bank.x` (2d) and `bank.P` (2d, 2d) to the modes, weighted by mu."""
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu
    _match(bank, bank.x, bank.P, 0, 2 * len(bank.axes))


@inline
def checksum(bank: Bank) -> Number:
    """A sum over the combined estimate, which is finite only if all of that is, and no variance is negative."""
    found = every_lane(0.0)
    for i in range(2 * len(bank.axes)):
        found += where(bank.P[i, i] >= 0.0, bank.x[i] + bank.P[i, i], math.nan)
    return found


@inline
def begin(bank: Bank, lane: int) -> None:
    """Set a lane to the starting estimate."""
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.mu = with_lane(mode.mu, lane, mode.probability)
        for i in range(len(mode.x)):
            mode.x[i, lane] = bank.start_x[i]
            for j in range(len(mode.x)):
                mode.P[i, j, lane] = bank.start_variance[i] if i == j else 0.0
        for i in range(len(mode.predicted)):
            mode.predicted[i, lane] = bank.start_x[i]


@inline
def begin_at(bank: Bank, lane: int, x: Array[float], P: Matrix[float]) -> None:
    """The same, with the observed states from the solver."""
    begin(bank, lane)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        for i in range(len(bank.observed)):
            mode.x[i, lane] = mode.predicted[i, lane] = x[i]
            for j in range(len(bank.observed)):
                mode.P[i, j, lane] = P[i, j]
