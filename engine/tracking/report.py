"""Write a lane of the bank as an estimate."""

import math
from itertools import count

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array
from kalmix.engine.compiled.vectors import cross, dot, load
from kalmix.engine.stream.estimator import FIRST_COLUMN, ROW, SLOT, TIME, Choice, Layout, Shape, Whole
from kalmix.engine.stream.history import NONE
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.geodesy import lat_lon, locate, place, set_frame
from kalmix.engine.tracking.management.life import CONFIRMING_HITS
from kalmix.engine.tracking.spec import COASTING, CONFIRMED, STATUSES, TENTATIVE, Earth, TrackSpec
from kalmix.engine.tracking.table import Job, State, TrackTable

STATUS, OUTLIER, NIS, SURPRISE, _STATE = range(FIRST_COLUMN, FIRST_COLUMN + 5)


def track_layout(spec: TrackSpec) -> tuple[Layout, int]:
    """The layout and the number of columns, in the order that `report` writes them."""
    column, names = count(_STATE), spec.state_names[: 2 * spec.dimensions]
    layout: dict[str, Shape] = {name: next(column) for name in names}
    size = range(len(names))
    upper = {(i, j): next(column) for i in size for j in size[i:]}
    layout["covariance"] = [[upper[min(i, j), max(i, j)] for j in size] for i in size]
    layout["modes"] = {mode.name: next(column) for mode in spec.modes}
    if own := [each.name for each in spec.states if each.shown and each.is_observed]:
        layout["states"] = {name: next(column) for name in own}
    layout |= {each.name: next(column) for each in spec.states if each.shown and not each.is_observed}
    if spec.earth != Earth.UNKNOWN:
        layout |= {name: next(column) for name in ("lat", "lon", "speed", "course", "alt")[: 2 + spec.dimensions]}
    layout |= {"status": Choice(STATUS, STATUSES), "outlier": Choice(OUTLIER, (False, True)), "nis": NIS}
    layout["surprise"] = SURPRISE
    width = next(column) + 2
    layout["existence"], layout["detection"] = association_columns(width)
    return layout, width


def association_columns(width: int) -> tuple[int, Whole]:
    """Of `existence` and `detection`. They come last, and `report` leaves them alone."""
    return width - 2, Whole(width - 1)


@inline
def _upper(n: int, i: int, j: int) -> int:
    """The column of a covariance entry."""
    i, j = min(i, j), max(i, j)
    return _STATE + n + i * n - i * (i - 1) // 2 + j - i


@inline
def _rotate(estimate: Array[float], n: int, first: int, cosine: float, sine: float) -> None:
    """Turn two neighbouring axes of the covariance."""
    a, b = first, first + 1
    for other in range(n):
        if other != a and other != b:
            u, v = estimate[_upper(n, a, other)], estimate[_upper(n, b, other)]
            estimate[_upper(n, a, other)], estimate[_upper(n, b, other)] = cosine * u + sine * v, cosine * v - sine * u
    aa, ab, bb = estimate[_upper(n, a, a)], estimate[_upper(n, a, b)], estimate[_upper(n, b, b)]
    estimate[_upper(n, a, a)] = cosine * cosine * aa + 2.0 * cosine * sine * ab + sine * sine * bb
    estimate[_upper(n, b, b)] = sine * sine * aa - 2.0 * cosine * sine * ab + cosine * cosine * bb
    estimate[_upper(n, a, b)] = cosine * sine * (bb - aa) + (cosine * cosine - sine * sine) * ab


@routine
def _report_earth(table: TrackTable, state: State, estimate: Array[float], column: int) -> None:
    d, velocity = table.dimensions, load(state.velocity)
    vertical, height = locate(state.frame, table.earth, load(state.position))
    _, east, up, stretch = place(state.frame, table.earth, vertical, height)
    eastward, northward = dot(east, velocity) / stretch, dot(cross(up, east), velocity) / stretch
    lat, lon = lat_lon(vertical)
    estimate[column], estimate[column + 1] = math.degrees(lat), math.degrees(lon)
    estimate[column + 2] = math.sqrt(eastward * eastward + northward * northward)
    estimate[column + 3] = math.degrees(math.atan2(eastward, northward)) % 360.0 % 360.0  # -1e-20 first gives 360
    if d == 3:
        estimate[column + 4] = height
    if table.earth == Earth.CARRIED:
        home = table.solver.state.frame
        set_frame(home, load(state.home), 0.0)
        estimate[_STATE], estimate[_STATE + 1], _ = place(home, Earth.MAP.value, vertical, 0.0)[0]
        estimate[_STATE + d], estimate[_STATE + d + 1] = eastward, northward
        _rotate(estimate, 2 * d, 0, east[0], east[1])
        _rotate(estimate, 2 * d, d, east[0], east[1])


@inline
def report(bank: Bank, table: TrackTable, lane: int, job: Job, state: State) -> None:
    estimate, n = table.estimates[job.estimate], 2 * len(bank.axes)
    estimate[ROW], estimate[SLOT], estimate[TIME] = job.row, job.slot, state.time
    if job.node == NONE:
        estimate[STATUS] = job.status
    elif state.time - state.fixed >= table.coast_after:
        estimate[STATUS] = COASTING
    else:
        estimate[STATUS] = CONFIRMED if state.hits >= CONFIRMING_HITS else TENTATIVE
    estimate[OUTLIER] = job.outliers + job.doubts > 0
    estimate[NIS] = bank.nis[lane] / job.accepted if job.accepted else math.nan
    estimate[SURPRISE] = bank.surprise[lane] if job.accepted else math.nan
    column = _STATE + n
    for i in range(n):  # adding zero hides a minus sign on one, which a neighbouring lane could otherwise decide
        estimate[_STATE + i] = bank.x[i, lane] + 0.0
        for j in range(i, n):
            estimate[column] = bank.P[i, j, lane] + 0.0
            column += 1
    for m in range(len(bank.modes)):
        estimate[column] = bank.modes[m].mu[lane]
        column += 1
    for i in range(n, len(bank.x)):
        if bank.shown[i]:
            total = 0.0
            for m in range(len(bank.modes)):
                mode = bank.modes[m]
                total += mode.mu[lane] * (mode.x[i, lane] if math.isnan(mode.assumed[i]) else mode.assumed[i])
            estimate[column] = total * bank.shown[i]
            column += 1
    if table.earth != Earth.UNKNOWN:
        _report_earth(table, state, estimate, column)
