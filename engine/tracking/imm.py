"""The IMM-EKF (Nguyen and Dogancay 2020, section 2.4.3), on a bank that holds one track in each lane."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import LANES, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, Ref, array, struct
from kalmix.engine.switching import switching_dtype, transition
from kalmix.engine.tracking.looks import has
from kalmix.engine.tracking.motion import move
from kalmix.engine.tracking.sensors import linearise, spread_of
from kalmix.engine.tracking.spec import READINGS, Motion


def bank_dtype(dimensions: int, modes: int, accelerates: bool, turns: bool) -> Dtype:
    """The sizes that a kernel is compiled for."""
    n = dimensions * (2 + accelerates) + turns
    vector, matrix = array(LANES, n), array(LANES, n, n)
    mode = struct(
        x=vector,
        P=matrix,
        mu=LANES,
        predicted=array(LANES, 2 * dimensions),  # readings of one time share this linearisation point
        x0=vector,  # the mixed estimate; during an update, the one to go back to
        P0=matrix,
        weight=LANES,
        nis=LANES,  # of the message so far
        density=LANES,  # its likelihood, but for exp(-nis / 2)
        look_nis=LANES,
        look_variance=LANES,
        angle=LANES,
        turn_terms=array(LANES, 6),
        motion=INT,
        noise=FLOAT,
        vertical_noise=FLOAT,
        turn_rate=FLOAT,
        turn_noise=FLOAT,
        probability=FLOAT,
        padding=array(FLOAT, 2),  # keeps the next mode's lanes aligned
    )
    return struct(
        modes=array(mode, modes),
        x=vector,
        P=matrix,
        F=matrix,
        FP=matrix,
        h=vector,
        Ph=vector,
        gain=vector,
        dt=LANES,
        last_dt=LANES,
        added_noise=LANES,
        likelihood=LANES,  # of the message, but for exp(-least_nis / 2) and its constant
        least_nis=LANES,
        gate=LANES,
        nis=LANES,
        switching=switching_dtype(modes, LANES),
        careful=INT,  # allow for what linearising leaves out, which the textbook filter does not
        start_x=array(FLOAT, n),
        start_variance=array(FLOAT, n),
        # Only the lengths of these matter.
        axes=array(FLOAT, dimensions),
        accelerations=array(FLOAT, dimensions * accelerates),
        turn=array(FLOAT, int(turns)),
    )


def packed_size(dimensions: int, modes: int, states: int) -> int:
    return modes * (1 + 2 * dimensions + states + states * (states + 1) // 2)


@inline
def unpack(bank: Ref, lane: int, numbers: Ref) -> None:
    at = 0
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.mu = with_lane(mode.mu, lane, numbers[at])
        at += 1
        for i in range(len(mode.predicted)):
            mode.predicted[i, lane] = numbers[at]
            at += 1
        for i in range(len(mode.x)):
            mode.x[i, lane] = numbers[at]
            at += 1
            for j in range(i, len(mode.x)):
                mode.P[i, j, lane] = mode.P[j, i, lane] = numbers[at]
                at += 1


@inline
def pack(bank: Ref, lane: int, numbers: Ref) -> None:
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
            for j in range(i, len(mode.x)):
                numbers[at] = mode.P[i, j, lane]
                at += 1


@inline
def _match(bank: Ref, x: Ref, P: Ref, first: int, stop: int) -> None:
    """The mean and covariance of the modes under their `weight`, for states in range(first, stop)."""
    modes = bank.modes
    for i in range(first, stop):
        total = every_lane(0.0)
        for m in range(len(modes)):
            total += modes[m].weight * modes[m].x[i]
        x[i] = total
    for i in range(first, stop):
        for j in range(i, stop):
            total = every_lane(0.0)
            for m in range(len(modes)):
                mode = modes[m]
                total += mode.weight * (mode.P[i, j] + (mode.x[i] - x[i]) * (mode.x[j] - x[j]))
            P[i, j] = P[j, i] = total


@inline
def _lend(bank: Ref, owner: Motion, first: int, stop: int) -> None:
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
def predict(bank: Ref, lanes: int) -> None:
    """Mix the modes and move each on by `bank.dt`."""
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
        move(bank, mode, bank.dt, lanes)
        for i in range(2 * d):
            mode.predicted[i] = mode.x[i]


@inline
def open_update(bank: Ref) -> None:
    for m in range(len(bank.modes)):
        bank.modes[m].nis, bank.modes[m].density = 0.0, 1.0


@inline
def _absorb(bank: Ref, mode: Ref, line: Ref, read: Number, nominal: Number) -> None:
    """One scalar update. In turn, about one linearisation point, these equal the stacked update."""
    x, P, h, Ph, gain, n, d = mode.x, mode.P, bank.h, bank.Ph, bank.gain, len(mode.x), len(bank.axes)
    y, r = where(read, line.y, 0.0), where(read, line.r, 1.0)
    for i in range(d):
        h[i], h[d + i] = where(read, line.h[i], 0.0), where(read, line.h[3 + i], 0.0)
    for i in range(n):
        total = P[i, 0] * h[0]
        for k in range(1, 2 * d):
            total += P[i, k] * h[k]
        Ph[i] = total
    s = r
    for k in range(2 * d):
        y -= h[k] * (x[k] - mode.predicted[k])
        s += h[k] * Ph[k]
    inverse = 1.0 / s
    mode.look_nis += y * y * inverse
    mode.look_variance *= s / where(read, nominal, 1.0)  # a unit that is the same for every mode
    for i in range(n):
        gain[i] = Ph[i] * inverse
        x[i] += gain[i] * y
    # Joseph's form, A (I - K h)' + K r K' with A = (I - K h) P, stays positive when a reading is far sharper than P.
    for i in range(n):
        excess = gain[i] * r
        for k in range(2 * d):
            excess -= (P[i, k] - gain[i] * Ph[k]) * h[k]
        for j in range(i, n):
            P[i, j] = (P[i, j] - gain[i] * Ph[j]) + excess * gain[j]
    for i in range(n):
        for j in range(i):
            P[i, j] = P[j, i]


@inline
def _axes(numbers: Ref, first: int, d: int) -> tuple[Number, Number, Number]:
    zero = every_lane(0.0)
    return numbers[first], numbers[first + 1] if d > 1 else zero, numbers[first + 2] if d > 2 else zero


@routine
def update(bank: Ref, look: Ref, present: int, lines: Ref, lanes: int) -> Number:
    """Take one look into every mode, and set `bank.nis` to its NIS under the mode that fits it best.

    Lanes where that passes `bank.gate` are left as they were. Returns the NIS averaged over the modes.
    """
    modes, n, d = bank.modes, len(bank.x), len(bank.axes)
    best, average = every_lane(math.inf), every_lane(0.0)
    for m in range(len(modes)):
        mode = modes[m]
        for i in range(n):
            mode.x0[i] = mode.x[i]
            for j in range(i, n):
                mode.P0[i, j] = mode.P[i, j]
        position, velocity = _axes(mode.predicted, 0, d), _axes(mode.predicted, d, d)
        linearise(look, present, position, velocity, spread_of(mode.P, d), bank.careful > 0, lines, lanes)
        mode.look_nis, mode.look_variance = 0.0, 1.0
        for reading in range(READINGS):
            if has(present, reading):
                _absorb(bank, mode, lines[reading], look.z[reading] == look.z[reading], look.r[reading])
        best = where((mode.mu > 0.0) & (mode.look_nis < best), mode.look_nis, best)
        average += mode.mu * mode.look_nis
    bank.nis = best
    passed = best <= bank.gate
    for m in range(len(modes)):
        mode = modes[m]
        mode.nis += where(passed, mode.look_nis, 0.0)
        mode.density /= where(passed, math.sqrt(mode.look_variance), 1.0)
        if anywhere(~passed):
            for i in range(n):
                mode.x[i] = where(passed, mode.x[i], mode.x0[i])
                for j in range(i, n):
                    mode.P[i, j] = mode.P[j, i] = where(passed, mode.P[i, j], mode.P0[i, j])
    return average


@inline
def weigh(bank: Ref, lanes: int) -> None:
    """Turn the message's likelihoods into mode probabilities, and set `bank.nis` to its NIS under them."""
    modes = bank.modes
    least = every_lane(math.inf)  # taken out of the exponents, so that they cannot all underflow
    for m in range(len(modes)):
        least = where((modes[m].mu > 0.0) & (modes[m].nis < least), modes[m].nis, least)
    total = every_lane(0.0)
    for m in range(len(modes)):
        mode = modes[m]
        factor = exponent = 0.5 * (least - mode.nis)
        for lane in range(lanes):
            power = exponent[lane]
            factor = with_lane(factor, lane, math.exp(power) if power < 0.0 else 1.0)
        mode.weight = mode.mu * mode.density * factor
        total += mode.weight
    bank.nis, bank.likelihood, bank.least_nis = 0.0, total, least
    for m in range(len(modes)):
        modes[m].mu = where(total > 0.0, modes[m].weight / total, modes[m].mu)
        bank.nis += modes[m].mu * modes[m].nis


@inline
def combine(bank: Ref) -> None:
    """Set `bank.x` and `bank.P`, for position and velocity."""
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu
    _match(bank, bank.x, bank.P, 0, 2 * len(bank.axes))


@inline
def begin(bank: Ref, lane: int) -> None:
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
def begin_at(bank: Ref, lane: int, x: Ref, P: Ref) -> None:
    """The same, with position and velocity from a solution in three dimensions."""
    begin(bank, lane)
    d = len(bank.axes)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        for i in range(2 * d):
            row = i if i < d else 3 + i - d
            mode.x[i, lane] = mode.predicted[i, lane] = x[row]
            for j in range(2 * d):
                mode.P[i, j, lane] = P[row, j if j < d else 3 + j - d]
