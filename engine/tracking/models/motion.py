"""The motion models: x = f(x) and P = F P F' + Q for one mode."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import Lanes, Number, every_lane, where, with_lane
from kalmix.engine.compiled.memory import local_like
from kalmix.engine.compiled.struct import Array, Matrix
from kalmix.engine.tracking.bank import Bank, Filter
from kalmix.engine.tracking.spec import Motion

_MOST_ANGLE, _MOST_ANGLE_SIGMA, _LINEAR_ANGLE = 1.6, 0.5, 0.2  # radians in one step


@inline
def _turn_terms(mode: Filter, rate: Number, dt: Number, lanes: int) -> None:
    """sin a, cos a, sin(a) / a, (1 - cos a) / a and the last two's derivatives, for the angle turned."""
    terms = mode.turn_terms
    for lane in range(lanes):
        angle = rate[lane] * dt[lane]
        if angle == mode.angle[lane]:
            continue
        mode.angle = with_lane(mode.angle, lane, angle)
        sine, cosine, square = math.sin(angle), math.cos(angle), angle * angle
        terms[0, lane], terms[1, lane] = sine, cosine
        if square < 1e-6:  # the closed forms cancel
            terms[2, lane], terms[3, lane] = 1.0 - square / 6.0, angle * (0.5 - square / 24.0)
            terms[4, lane], terms[5, lane] = angle * (square / 30.0 - 1.0 / 3.0), 0.5 - square / 8.0
        else:
            along, aside = sine / angle, (1.0 - cosine) / angle
            terms[2, lane], terms[3, lane] = along, aside
            terms[4, lane], terms[5, lane] = (cosine - along) / angle, (sine - aside) / angle


@inline
def _turn(bank: Bank, F: Matrix[Lanes], mode: Filter, x: Array[Lanes], dt: Number, lanes: int) -> None:
    d, w = len(bank.axes), len(x) - 1
    estimated = len(bank.turn) > 0 and mode.motion == Motion.COORDINATED_TURN
    _turn_terms(mode, x[w] if estimated else every_lane(mode.turn_rate), dt, lanes)
    terms = mode.turn_terms
    sine, cosine, along, aside = terms[0], terms[1], terms[2] * dt, terms[3] * dt
    F[0, d], F[0, d + 1], F[1, d], F[1, d + 1] = along, -aside, aside, along
    F[d, d], F[d, d + 1], F[d + 1, d], F[d + 1, d + 1] = cosine, -sine, sine, cosine


@inline
def _turn_rate_gradient(bank: Bank, F: Matrix[Lanes], mode: Filter, dt: Number) -> None:
    d, w, before, after = len(bank.axes), len(mode.x) - 1, mode.x0, mode.x
    along, aside = mode.turn_terms[4] * dt * dt, mode.turn_terms[5] * dt * dt
    F[0, w], F[1, w] = along * before[d] - aside * before[d + 1], aside * before[d] + along * before[d + 1]
    F[d, w], F[d + 1, w] = -dt * after[d + 1], dt * after[d]


@inline
def _add_noise(bank: Bank, mode: Filter, P: Matrix[Lanes], dt: Number) -> None:
    """P += Q, in the upper triangle: white acceleration of density q on each axis, or white jerk."""
    d = len(bank.axes)
    dt2 = dt * dt
    for p in range(d):
        q, v, a = dt * mode.vertical_noise if p == 2 else dt * mode.noise + bank.added_noise, p + d, p + 2 * d
        if len(bank.accelerations) > 0 and mode.motion == Motion.CONSTANT_ACCELERATION:
            P[p, p] += q * dt2 * dt2 * (1.0 / 20.0)
            P[p, v] += q * dt2 * dt * (1.0 / 8.0)
            P[p, a] += q * dt2 * (1.0 / 6.0)
            P[v, v] += q * dt2 * (1.0 / 3.0)
            P[v, a] += q * dt * 0.5
            P[a, a] += q
        else:
            P[p, p] += q * dt2 * (1.0 / 3.0)
            P[p, v] += q * dt * 0.5
            P[v, v] += q
    if len(bank.turn) > 0:
        P[len(P) - 1, len(P) - 1] += mode.turn_noise * dt


@inline
def _tame_turn(bank: Bank, mode: Filter, dt: Number) -> None:
    """Keep the angle turned in one step, and its sigma, to where the filter can tell one turn rate from another.

    Otherwise, on slow scans and after gaps, it can settle on whole circles between readings, at any speed.
    """
    x, P, w = mode.x0, mode.P0, len(mode.x0) - 1
    angle, sigma = abs(x[w]) * dt, math.sqrt(P[w, w]) * dt
    x[w] *= where(angle > _MOST_ANGLE, _MOST_ANGLE / angle, 1.0)
    shrink = where(sigma > _MOST_ANGLE_SIGMA, _MOST_ANGLE_SIGMA / sigma, 1.0)
    for i in range(w):
        P[i, w] = P[w, i] = P[i, w] * shrink
    P[w, w] *= shrink * shrink
    # An angle error e shortens the step by a term in e^2, which F misses. Its variance, sigma^4 v^2 / 2, joins Q.
    d, fourth = len(bank.axes), sigma * sigma * sigma * sigma
    excess = where(fourth > 1.0, 1.0, fourth) - _LINEAR_ANGLE**4
    bank.added_noise = where(excess > 0.0, 0.5 * excess * (x[d] * x[d] + x[d + 1] * x[d + 1]), 0.0)


@inline
def move(bank: Bank, mode: Filter, FP: Matrix[Lanes], dt: Number, lanes: int) -> None:
    """Predict the mode's mixed estimate, `x0` and `P0`, into `x` and the upper triangle of `P`."""
    F, n, d = local_like(mode.P), len(mode.x), len(bank.axes)
    bank.added_noise = 0.0
    if len(bank.turn) > 0 and mode.motion == Motion.COORDINATED_TURN and bank.careful:
        _tame_turn(bank, mode, dt)
    for i in range(n):
        for j in range(n):
            F[i, j] = 1.0 if i == j else 0.0
    for p in range(d):
        F[p, p + d] = dt
        if len(bank.accelerations) > 0 and mode.motion == Motion.CONSTANT_ACCELERATION:
            F[p, p + 2 * d], F[p + d, p + 2 * d] = 0.5 * dt * dt, dt
    if d > 1 and (mode.motion == Motion.CONSTANT_TURN or mode.motion == Motion.COORDINATED_TURN):
        _turn(bank, F, mode, mode.x0, dt, lanes)
    for i in range(n):
        total = F[i, 0] * mode.x0[0]
        for k in range(1, n):
            total += F[i, k] * mode.x0[k]
        mode.x[i] = total
    if len(bank.turn) > 0 and mode.motion == Motion.COORDINATED_TURN:
        _turn_rate_gradient(bank, F, mode, dt)

    # Nothing depends on position but itself, so F's first d columns are those of the identity.
    for i in range(n):
        for j in range(n):
            total = F[i, d] * mode.P0[d, j]
            for k in range(d + 1, n):
                total += F[i, k] * mode.P0[k, j]
            FP[i, j] = total + mode.P0[i, j] if i < d else total
    for i in range(n):
        for j in range(n):
            if j >= i:
                total = FP[i, d] * F[j, d]
                for k in range(d + 1, n):
                    total += FP[i, k] * F[j, k]
                mode.P[i, j] = total + FP[i, j] if j < d else total
    _add_noise(bank, mode, mode.P, dt)
