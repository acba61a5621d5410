"""The IMM-EKF (Nguyen and Dogancay 2020, section 2.4.3), on a bank that holds one track in each lane."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import WIDTH, Lanes, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.memory import lanes_from, local_like, transpose
from kalmix.engine.compiled.struct import Array, Matrix, Rows
from kalmix.engine.switching import transition
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.models.motion import move
from kalmix.engine.tracking.spec import Motion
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
def _lend(bank: Bank, owner: Motion, first: int, stop: int) -> None:
    """Give the states that only some modes estimate to the others, so that mixing does not drag them to zero."""
    total = every_lane(0.0)
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu + 1e-300 if bank.modes[m].motion == owner else 0.0
        total += bank.modes[m].weight
    for m in range(len(bank.modes)):
        bank.modes[m].weight /= total
    _match(bank, bank.x, bank.P, first, stop)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        if mode.motion != owner:
            for i in range(first, stop):
                mode.x[i] = bank.x[i]
                for j in range(len(mode.x)):
                    mode.P[i, j] = mode.P[j, i] = bank.P[i, j] if first <= j < stop else 0.0


@routine
def predict(bank: Bank, lanes: int) -> None:
    """Mix, with c_m = sum_l p_lm mu_l and weights p_lm mu_l / c_m, then move each mode by `bank.dt`. mu_m = c_m."""
    modes, n, d = bank.modes, len(bank.x), len(bank.axes)
    if anywhere(~(bank.dt == bank.last_dt)):
        transition(bank.switching, bank.dt, len(modes))
        bank.last_dt = bank.dt
    if len(bank.accelerations) > 0:
        _lend(bank, Motion.CONSTANT_ACCELERATION, 2 * d, 3 * d)
    if len(bank.turn) > 0:
        _lend(bank, Motion.COORDINATED_TURN, n - 1, n)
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
        mode = modes[m]
        mode.mu = mode.density
        move(bank, mode, local_like(mode.P), bank.dt, lanes)
        for i in range(2 * d):
            mode.predicted[i] = mode.x[i]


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
    """The same, with position and velocity from the solver's x (6) and P (6, 6)."""
    begin(bank, lane)
    d = len(bank.axes)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        for i in range(2 * d):
            row = i if i < d else 3 + i - d
            mode.x[i, lane] = mode.predicted[i, lane] = x[row]
            for j in range(2 * d):
                mode.P[i, j, lane] = P[row, j if j < d else 3 + j - d]
