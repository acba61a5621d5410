"""The part of a sensor's error that persists, which no number of readings averages away.

It is whatever of the declared variance is not white. It is not estimated, only added to the published covariance.
Over one round of the sensors, J = sum h' h / r and M = sum h' h b / r^2, for a white variance r and a persistent one b.
A position that is fitted to them is then off by J^-1 M J^-1.
"""

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Matrix
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.management.tuning import noise_in_use, white_noise
from kalmix.engine.tracking.models.readings import has
from kalmix.engine.tracking.spec import READINGS
from kalmix.engine.tracking.table import Learned, TrackTable

_ROUND = 8.0  # measurements that J and M remember
_EKED = 0.02  # of the mean leverage


@inline
def note_geometry(
    bank: Bank, table: TrackTable, learned: Learned, sensor: int, present: int, lane: int, at: int
) -> None:
    """Of a measurement whose lines are in lane `at`. A reading counts once a round, however often it comes."""
    d, J, M = len(bank.axes), learned.information, learned.persistent
    learned.measurements += 1.0
    for i in range(d):
        for j in range(d):
            J[i, j], M[i, j] = J[i, j] * (1.0 - 1.0 / _ROUND), M[i, j] * (1.0 - 1.0 / _ROUND)
    for reading in range(READINGS):
        if has(present & ~table.sensors[sensor].rates, reading):
            channel, line = learned.channels[table.sensors[sensor].channels[reading]], table.linear.lines[reading]
            since = min(learned.measurements - channel.measured, _ROUND) if channel.measured else _ROUND
            channel.measured, weight = learned.measurements, since / (_ROUND * table.measurement.r[reading, lane])
            lasting = max(1.0 - white_noise(channel), 0.0) / noise_in_use(channel)
            for i in range(d):
                for j in range(d):
                    term = weight * line.h[i, at] * line.h[j, at]
                    J[i, j], M[i, j] = J[i, j] + term, M[i, j] + term * lasting


@inline
def _multiply(left: Matrix[float], right: Matrix[float], product: Matrix[float], d: int) -> None:
    for i in range(d):
        for j in range(d):
            total = 0.0
            for k in range(d):
                total += left[i, k] * right[k, j]
            product[i, j] = total


@routine
def add_persistent_error(bank: Bank, table: TrackTable, learned: Learned, lane: int) -> None:
    """To the position's part of `bank.P`.

    One round may leave a direction open that the track knows from its motion, so J is eked out with a little of P^-1.
    """
    d, P, G, A, B = len(bank.axes), table.work[0].cells, table.work[1].cells, table.work[2].cells, table.work[3].cells
    leverage = 0.0
    for i in range(d):
        for j in range(d):
            P[i, j] = A[i, j] = bank.P[i, j, lane]
            leverage += P[i, j] * learned.information[i, j]
    _multiply(P, learned.information, G, d)
    for i in range(d):
        G[i, i] += _EKED * leverage / d
    for k in range(d):  # A = G^-1 P = (J + c P^-1)^-1, by Gauss-Jordan
        for i in range(d):
            factor = (G[i, k] - (i == k)) / G[k, k]
            for j in range(d):
                B[i, j], P[i, j] = G[i, j] - factor * G[k, j], A[i, j] - factor * A[k, j]
        G, B, A, P = B, G, P, A
    _multiply(A, learned.persistent, G, d)
    _multiply(G, A, B, d)
    if 0.0 < B[0, 0] < 1e300:
        for i in range(d):
            for j in range(d):
                bank.P[i, j, lane] += B[min(i, j), max(i, j)]
