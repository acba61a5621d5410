"""The update of the IMM-EKF: each measurement into every mode, and the modes' new probabilities.

A track that is alone in the bank would leave most lanes idle, so its modes are folded into the lanes of one filter.
"""

import math

from numba.cpython.unsafe.numbers import trailing_zeros

from kalmix.engine.compiled.functions import decay
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import WIDTH, Lanes, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.memory import local_like
from kalmix.engine.compiled.struct import Array, Matrix
from kalmix.engine.tracking.bank import Bank, Filter
from kalmix.engine.tracking.models.readings import has, is_defined, linearise, spread_first
from kalmix.engine.tracking.spec import READINGS
from kalmix.engine.tracking.table import Line, TrackTable


@inline
def _is_folded(bank: Bank, lanes: int) -> bool:
    return lanes == 1 and 1 < len(bank.modes) <= WIDTH


@inline
def _fold(mode: Filter, folded: Filter, takes: Number) -> None:
    """Copy a mode's first lane into the lanes of `takes`."""
    for i in range(len(folded.predicted)):
        folded.predicted[i] = where(takes, mode.predicted[i, 0], folded.predicted[i])
    for i in range(len(folded.x)):
        folded.x[i] = where(takes, mode.x[i, 0], folded.x[i])
        for j in range(len(folded.x)):
            if j >= i:
                folded.P[i, j] = where(takes, mode.P[i, j, 0], folded.P[i, j])


@inline
def open_update(bank: Bank, lanes: int) -> None:
    takes = every_lane(1.0)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.nis, mode.density = 0.0, 1.0
        for i in range(2 * len(bank.axes), len(bank.observed)):
            if bank.fleeting[i]:
                mode.x[i] = mode.predicted[i] = 0.0
                for j in range(len(mode.x)):
                    mode.P[i, j] = mode.P[j, i] = 1.0 if i == j else 0.0
        if _is_folded(bank, lanes):
            _fold(mode, bank.folded, takes > 0.0)
            takes = with_lane(takes, m, 0.0)


@inline
def _absorb(
    x: Array[Lanes], P: Matrix[Lanes], line: Line, point: Array[Lanes], observed: int, read: Number
) -> tuple[Number, Number, Number]:
    """One scalar update of x (n) and P's upper triangle (n, n). Returns y, 1 / s and s.

    y = line.y - h (x - point), s = h P h' + r, K = P h' / s and x += K y. In turn, these equal the stacked update.
    """
    h, Ph, left, n = local_like(x), local_like(x), local_like(P), len(x)
    y, r = where(read, line.y, 0.0), where(read, line.r, 1.0)
    for i in range(observed):
        h[i] = where(read, line.h[i], 0.0)
    for i in range(n):
        total = P[0, i] * h[0]
        for k in range(1, observed):
            total += P[min(i, k), max(i, k)] * h[k]
        Ph[i] = total
    s = r
    for k in range(observed):
        y -= h[k] * (x[k] - point[k])
        s += h[k] * Ph[k]
    inverse = 1.0 / s
    # Joseph's form, A (I - K h)' + K r K' with A = (I - K h) P, stays positive when a reading is far sharper than P.
    for i in range(n):
        gain = Ph[i] * inverse
        x[i] += gain * y
        for k in range(n):
            left[i, k] = P[min(i, k), max(i, k)] - gain * Ph[k]
    for i in range(n):
        excess = Ph[i] * inverse * r
        for k in range(observed):
            excess -= left[i, k] * h[k]
        for j in range(n):
            if j >= i:
                P[i, j] = left[i, j] + excess * (Ph[j] * inverse)
    return y, inverse, s


@routine
def _try(bank: Bank, table: TrackTable, mode: Filter, present: int) -> None:
    """Update `x` and `P` into `x0` and `P0`. `trial_nis` is sum y^2 / s, and `trial_spread` is sqrt(prod s / r).

    An iterated update starts again from the prediction, linearised half way to its last result. A whole step can swing
    to and fro for ever where h is strongly curved.
    """
    x, P, measurement, linear = local_like(mode.x), local_like(mode.P), table.measurement, table.linear
    observed, spread = len(bank.observed), mode.P
    for turn in range(bank.iterations):
        for i in range(observed):
            linear.x[i] = 0.5 * (linear.x[i] + mode.x0[i]) if turn else mode.predicted[i]
        linearise(table, measurement, spread, len(bank.axes), True)
        _copy(mode.x, mode.P, x, P)
        nis, variance, reading = every_lane(0.0), every_lane(1.0), 0
        while present >> reading:
            reading += trailing_zeros(present >> reading)
            read = measurement.z[reading] == measurement.z[reading]
            y, inverse, s = _absorb(x, P, linear.lines[reading], linear.x, observed, read)
            mode.scaled[reading], mode.precisions[reading] = y * inverse, inverse
            nis += y * y * inverse
            variance *= s / where(read, measurement.r[reading], 1.0)  # r is common to the modes: it keeps this in range
            reading += 1
        _copy(x, P, mode.x0, mode.P0)
        mode.trial_nis, mode.trial_spread, spread = nis, math.sqrt(variance), mode.P0


@routine
def _leave_out(bank: Bank, table: TrackTable, present: int) -> None:
    """Blank the readings that some mode has no value for, since the modes must be weighed on the same ones."""
    measurement, linear = table.measurement, table.linear
    for m in range(len(bank.modes)):
        for i in range(len(bank.observed)):
            linear.x[i] = bank.modes[m].predicted[i]
        linearise(table, measurement, bank.modes[m].P, len(bank.axes), True)
        for reading in range(READINGS):
            if has(present, reading):
                is_kept = is_defined(linear.lines[reading], len(bank.observed))
                measurement.z[reading] = where(is_kept, measurement.z[reading], math.nan)


@inline
def _copy(x: Array[Lanes], P: Matrix[Lanes], to_x: Array[Lanes], to_P: Matrix[Lanes]) -> None:
    for i in range(len(x)):
        to_x[i] = x[i]
        for j in range(len(x)):
            if j >= i:
                to_P[i, j] = P[i, j]


@inline
def _keep(mode: Filter, passed: Number) -> None:
    for i in range(len(mode.x)):
        mode.x[i] = where(passed, mode.x0[i], mode.x[i])
        for j in range(len(mode.x)):
            if j >= i:
                mode.P[i, j] = where(passed, mode.P0[i, j], mode.P[i, j])


@inline
def _mix_innovations(bank: Bank, table: TrackTable, present: int, is_folded: bool) -> None:
    """The modes are weighted by the root of this measurement's likelihood, and by precision.

    With none of the likelihood, a manoeuvre would pass for noise in the quiet modes; with all of it, noise would pass
    for a manoeuvre. Without precision, a vague mode would make the readings seem better than they are.
    """
    fit, best = every_lane(1e-300), every_lane(math.inf)
    for m in range(len(bank.modes)):  # over the whole message so far, as if its sensors had come one by one
        nis = bank.modes[m].nis + 0.5 * bank.modes[m].trial_nis
        best = where((bank.modes[m].mu > 0.0) & (nis < best), nis, best)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.weight = (
            mode.mu
            * mode.density
            * decay(0.5 * (best - mode.nis - 0.5 * mode.trial_nis))
            / math.sqrt(mode.trial_spread)
        )
        fit += mode.weight
    for reading in range(READINGS):
        if has(present, reading):
            total, weight, least = every_lane(0.0), every_lane(0.0), every_lane(math.inf)
            for m in range(len(bank.modes)):
                mode, folded = bank.modes[m], bank.folded
                scaled = every_lane(folded.scaled[reading, m]) if is_folded else mode.scaled[reading]
                precision = every_lane(folded.precisions[reading, m]) if is_folded else mode.precisions[reading]
                total, weight, nis = (
                    total + mode.weight * scaled,
                    weight + mode.weight * precision,
                    scaled * scaled / precision,
                )
                least = where((mode.mu > 0.0) & (nis < least), nis, least)
            bank.innovations[reading], bank.least[reading] = total / math.sqrt(weight * fit), least
            bank.shares[reading] = table.measurement.r[reading] * weight / fit


@inline
def last_lines(bank: Bank, lanes: int, lane: int) -> int:
    """The lane of `table.linear.lines` that a trial leaves its last mode's in."""
    return len(bank.modes) - 1 if _is_folded(bank, lanes) else lane


@inline
def try_measurement(bank: Bank, table: TrackTable, present: int, lanes: int) -> None:
    """Try `table.measurement` in every mode. `bank.nis` is then the least NIS of any."""
    modes, folded, is_folded = bank.modes, bank.folded, _is_folded(bank, lanes)
    for attempt in range(2):
        bank.left_out = attempt
        if is_folded:
            spread_first(table, table.measurement, present)
            _try(bank, table, folded, present)
        best, average = every_lane(math.inf), every_lane(0.0)
        for m in range(len(modes)):
            mode = modes[m]
            if is_folded:
                mode.trial_nis, mode.trial_spread = every_lane(folded.trial_nis[m]), every_lane(folded.trial_spread[m])
            else:
                _try(bank, table, mode, present)
            best = where((mode.mu > 0.0) & (mode.trial_nis < best), mode.trial_nis, best)
            average += mode.mu * mode.trial_nis
        is_sound = average < math.inf
        if bank.left_out or not anywhere(~is_sound & (bank.gate < math.inf)):
            break
        _leave_out(bank, table, present)
    bank.nis, bank.average = where(is_sound, best, math.inf), average
    if table.judges:
        _mix_innovations(bank, table, present, is_folded)


@inline
def keep_measurement(bank: Bank, lanes: int) -> None:
    """Except in lanes where it failed `bank.gate`."""
    modes, folded, is_folded, passed = bank.modes, bank.folded, _is_folded(bank, lanes), bank.nis <= bank.gate
    for m in range(len(modes)):
        mode = modes[m]
        mode.nis += where(passed, mode.trial_nis, 0.0)
        mode.density /= where(passed, mode.trial_spread, 1.0)
        if not is_folded:
            _keep(mode, passed)
    if is_folded and bank.nis[0] <= bank.gate[0]:
        _copy(folded.x0, folded.P0, folded.x, folded.P)


@inline
def close_update(bank: Bank, lanes: int) -> None:
    """Only the upper triangles are left current."""
    folded, n = bank.folded, len(bank.x)
    for m in range(len(bank.modes) if _is_folded(bank, lanes) else 0):
        mode = bank.modes[m]
        for i in range(n):
            mode.x[i] = every_lane(folded.x[i, m])
            for j in range(n):
                if j >= i:
                    mode.P[i, j] = every_lane(folded.P[i, j, m])
    _weigh(bank)


@inline
def _weigh(bank: Bank) -> None:
    """mu_m is made proportional to mu_m density_m exp(-NIS_m / 2). Then `bank.nis` is sum mu_m NIS_m."""
    modes = bank.modes
    least = every_lane(math.inf)  # taken out of the exponents, so that they cannot all underflow
    for m in range(len(modes)):
        least = where((modes[m].mu > 0.0) & (modes[m].nis < least), modes[m].nis, least)
    total = every_lane(0.0)
    for m in range(len(modes)):
        mode = modes[m]
        mode.weight = mode.mu * mode.density * decay(0.5 * (least - mode.nis))
        total += mode.weight
    bank.nis, bank.likelihood, bank.least_nis = 0.0, total, least
    for m in range(len(modes)):
        modes[m].mu = where(total > 0.0, modes[m].weight / total, modes[m].mu)
        bank.nis += modes[m].mu * modes[m].nis
