"""Start a track from measurements alone.

Finds the position and velocity that best explain a window of recent messages, by damped Gauss-Newton. Where no one
measurement fixes the position, it runs from seeds all around, one in each lane, and waits while two places fit alike.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import WIDTH, Number, anywhere, every_lane, where
from kalmix.engine.compiled.vectors import Vector, add, dot, length, load, scale, store, subtract
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.inbox import Batch, value_of
from kalmix.engine.tracking.geodesy import copy_frame, set_frame, vertical_at
from kalmix.engine.tracking.models.measurement import linearise, spread_of
from kalmix.engine.tracking.models.readings import POLAR, clear, has, in_lane, read_measurement, spread_first
from kalmix.engine.tracking.spec import AZIMUTH, ELEVATION, LAT, LON, RANGE, READINGS, VX, Earth, X, Y, Z
from kalmix.engine.tracking.table import SEEDS, WINDOW, Solver, TrackTable

UNDETERMINED, MISFIT, SOLVED = range(3)

_ITERATIONS = 40
_FAR = 1e7  # metres: the sigma of a position that nothing is known about
_RIVAL_COST = 12.0  # another place that fits within this much chi-squared keeps the position open
_UNSEEN_HEIGHT = 1e4  # the sigma of a height that waits for its first reading


@inline
def _centre_frame(table: TrackTable, inbox: Batch, index: int, window: int) -> bool:
    """On the newest latitude and longitude in the window."""
    for _ in range(window):
        node = table.nodes[index]
        for sensor in range(node.sensor, node.sensor_stop):
            lat = value_of(inbox, node.values, sensor, LAT)
            if not math.isnan(lat):
                lon = value_of(inbox, node.values, sensor, LON)
                set_frame(table.solver.state.frame, vertical_at(math.radians(lat), math.radians(lon)), 0.0)
                return True
        index = node.previous
        if index == NONE:
            break
    return False


@routine
def _gather(table: TrackTable, inbox: Batch, index: int, window: int) -> None:
    """Put the window's measurements, newest first, in every lane."""
    solver, now = table.solver, table.nodes[index].time
    solver.count = 0
    for _ in range(window):
        node = table.nodes[index]
        for sensor in range(node.sensor, node.sensor_stop):
            if solver.count == WINDOW:
                return
            measurement = solver.measurements[solver.count]
            clear(measurement)
            present = read_measurement(table, inbox, node, sensor, solver.state, measurement, 0)
            if present:
                solver.present[solver.count], solver.ages[solver.count] = present, now - node.time
                solver.count += 1
                spread_first(measurement, present)
        index = node.previous
        if index == NONE:
            return


@inline
def _set_prior(table: TrackTable, seen: int) -> None:
    solver = table.solver
    for axis in range(3):
        solver.prior[axis], solver.prior[3 + axis] = 0.0, 0.0
        solver.weight[axis] = 1.0 / _FAR**2 if axis < table.dimensions else 1.0
        solver.weight[3 + axis] = (2.0 / (table.max_climb if axis == 2 else table.max_speed)) ** 2
    if table.dimensions == 3 and not (has(seen, Z) or has(seen, ELEVATION)):
        solver.prior[2] = table.height if seen & POLAR else 0.0
        solver.weight[2] = 1.0 / (table.height_sigma if seen & POLAR else _UNSEEN_HEIGHT) ** 2


@inline
def _seed(table: TrackTable, guide: int, seed: int) -> Vector:
    """A place that agrees with the guiding measurement. Whatever that leaves open varies with the seed."""
    measurement, present = table.solver.measurements[guide], table.solver.present[guide]
    if not present & POLAR:
        position = (0.0, 0.0, 0.0)
        for reading in range(VX):
            if has(present, reading):
                position = add(position, scale(in_lane(measurement.axes[reading], 0), measurement.z[reading, 0]))
        return position
    receiver = in_lane(measurement.receiver, 0)
    baseline = scale(subtract(in_lane(measurement.transmitter, 0), receiver), measurement.bistatic[0])
    distance = max(measurement.z[RANGE, 0], math.sqrt(measurement.r[RANGE, 0]))
    path = distance * (2.0 - measurement.bistatic[0]) + length(baseline)
    azimuth = measurement.z[AZIMUTH, 0] if has(present, AZIMUTH) else math.tau * (seed + 0.5) / SEEDS
    elevation = measurement.z[ELEVATION, 0] if has(present, ELEVATION) else 0.0
    if table.dimensions == 3 and has(present, RANGE) and not has(present, ELEVATION):
        rise = table.height - receiver[2] + (table.height_sigma if seed % 2 else 0.0) * (1.0 if seed % 4 == 1 else -1.0)
        elevation = math.asin(min(max(2.0 * rise / path, -0.9), 0.9))
    level = math.cos(elevation)
    ray = (level * math.sin(azimuth), level * math.cos(azimuth), math.sin(elevation))
    if table.dimensions == 1:
        ray = (math.copysign(1.0, ray[0]), 0.0, 0.0)
    if not has(present, RANGE):
        return add(receiver, scale(ray, 1.6**seed))
    return add(receiver, scale(ray, (path * path - dot(baseline, baseline)) / (2.0 * (path - dot(baseline, ray)))))


@routine
def _evaluate(table: TrackTable, lanes: int, careful: bool) -> Number:
    """At `trial`: the cost sum y^2 / r, information sum h' h / r and gradient sum h' y / r, each with the prior's."""
    solver = table.solver
    x, cost = solver.trial, every_lane(0.0)
    for i in range(6):
        offset = solver.prior[i] - x[i]
        cost += solver.weight[i] * offset * offset
        solver.gradient[i] = solver.weight[i] * offset
        for j in range(i + 1):
            solver.information[i, j] = solver.weight[i] if i == j else 0.0
    velocity, spread = (x[3], x[4], x[5]), spread_of(solver.covariance, table.dimensions if careful else 0)
    for index in range(solver.count):
        age, present = solver.ages[index], solver.present[index]
        position = subtract(load(x), scale(velocity, age))
        linearise(solver.measurements[index], present, position, velocity, spread, careful, table.lines, lanes)
        for reading in range(READINGS):
            if has(present, reading):
                line = table.lines[reading]
                h, r = line.h, line.r
                for axis in range(3):  # older readings count for less, as the target may have manoeuvred since
                    r += table.wander * age * (h[axis] * h[axis] * (age * age / 3.0) + h[3 + axis] * h[3 + axis])
                    h[3 + axis] -= age * h[axis]
                weight = 1.0 / r
                cost += weight * line.y * line.y
                for i in range(6):
                    solver.gradient[i] += weight * h[i] * line.y
                    for j in range(i + 1):
                        solver.information[i, j] += weight * h[i] * h[j]
    return cost


@routine
def _invert(solver: Solver, damping: Number) -> None:
    """covariance = (information + damping diag(information))^-1, by Gauss-Jordan: a positive matrix needs no pivots."""
    C = solver.covariance
    for i in range(6):
        for j in range(i):
            C[i, j] = C[j, i] = solver.information[i, j]
        C[i, i] = solver.information[i, i] * (1.0 + damping)
    for k in range(6):
        inverse = 1.0 / C[k, k]
        C[k, k] = 1.0
        for j in range(6):
            C[k, j] *= inverse
        for i in range(6):
            if i != k:
                factor, C[i, k] = C[i, k], 0.0
                for j in range(6):
                    C[i, j] -= factor * C[k, j]


@inline
def _descend(table: TrackTable, lanes: int) -> Number:
    """From the seeds in `x` to their minima. Returns each one's cost and leaves its covariance."""
    solver = table.solver
    cost, damping, moving = every_lane(math.inf), every_lane(0.0), every_lane(0.0) == 0.0
    for i in range(6):
        solver.trial[i] = solver.x[i]
    for _ in range(_ITERATIONS):
        tried = _evaluate(table, lanes, False)
        better = moving & (tried < cost)
        moving = moving & ~(abs(tried - cost) < 1e-6)
        cost = where(better, tried, cost)
        damping = where(better, damping * 0.1, damping * 10.0 + 1e-5)
        for i in range(6):
            solver.x[i] = solver.trial[i] = where(better, solver.trial[i], solver.x[i])
        if anywhere(~better):
            _evaluate(table, lanes, False)
        if not anywhere(moving):
            break
        _invert(solver, damping)
        for i in range(6):
            for j in range(6):
                solver.trial[i] += solver.covariance[i, j] * solver.gradient[j]
    _invert(solver, every_lane(0.0))
    return cost


@inline
def _is_determined(table: TrackTable, seeds: int, least: float) -> bool:
    solver = table.solver
    C = solver.best_covariance
    for i in range(6):
        if not C[i, i] > 0.0:
            return False
    spread = C[0, 0] + (C[1, 1] if table.dimensions > 1 else 0.0)
    if not spread < (0.1 * _FAR) ** 2:
        return False
    if seeds == 1:
        return True
    # The filter linearises, so the uncertainty must be small beside the distance to some site.
    reach = 0.0
    for index in range(solver.count):
        if solver.present[index] & POLAR:
            reach = max(reach, length(subtract(load(solver.best), in_lane(solver.measurements[index].receiver, 0))))
    if reach > 0.0 and spread > (0.3 * reach) ** 2:
        return False
    determinant = C[0, 0] * C[1, 1] - C[0, 1] * C[0, 1]
    for seed in range(seeds):
        dx, dy = solver.rivals[seed, 1] - solver.best[0], solver.rivals[seed, 2] - solver.best[1]
        apart = (dx * dx * C[1, 1] - 2.0 * dx * dy * C[0, 1] + dy * dy * C[0, 0]) / determinant
        if solver.rivals[seed, 0] < least + _RIVAL_COST and apart > 3.0 * _RIVAL_COST:
            return False
    return True


@routine
def solve(table: TrackTable, inbox: Batch, index: int, window: int) -> tuple[int, float]:
    """From `window` messages that end at a node, set `solver.best`, its covariance and `solver.state.frame`.

    Returns the outcome, and the chi-squared over its degrees of freedom.
    """
    solver = table.solver
    if table.earth == Earth.CARRIED:
        if not _centre_frame(table, inbox, index, window):
            return UNDETERMINED, 0.0
    else:
        copy_frame(table.origin, solver.state.frame)
    _gather(table, inbox, index, window)

    flat = 1 << X | (1 << Y if table.dimensions > 1 else 0)
    polar_fix = 1 << RANGE | 1 << AZIMUTH
    seen = readings = rank = guide = 0
    for at in range(solver.count):
        present = solver.present[at]
        seen |= present
        for reading in range(READINGS):
            readings += has(present, reading)
        fixes = present & flat == flat or present & polar_fix == polar_fix
        worth = 4 if fixes else 3 if has(present, RANGE) else 2 if has(present, AZIMUTH) else int(present & flat != 0)
        if worth > rank:
            rank, guide = worth, at
    if rank == 0:
        return UNDETERMINED, 0.0
    _set_prior(table, seen)

    seeds, least = 1 if rank in (1, 4) else SEEDS, math.inf
    for first in range(0, seeds, WIDTH):
        lanes = min(seeds, WIDTH)
        for lane in range(WIDTH):
            if lane < lanes:
                position = _seed(table, guide, first + lane)
            for axis in range(3):
                solver.x[axis, lane], solver.x[3 + axis, lane] = position[axis], 0.0
        costs = _descend(table, WIDTH)
        if seeds == 1 and seen & POLAR:  # a sharp range with a vague bearing is an arc, which the ellipse must cover
            _evaluate(table, WIDTH, True)
            _invert(solver, every_lane(0.0))
        for lane in range(lanes):
            cost = costs[lane]
            store(solver.rivals[first + lane], (cost, solver.x[0, lane], solver.x[1, lane]))
            if cost < least:
                least = cost
                for i in range(6):
                    solver.best[i] = solver.x[i, lane]
                    for j in range(6):
                        solver.best_covariance[i, j] = solver.covariance[max(i, j), min(i, j), lane]
    if least == math.inf or not _is_determined(table, seeds, least):
        return UNDETERMINED, 0.0
    freedom = max(readings - table.dimensions, 1)
    limit = freedom * (1.0 - 2.0 / (9.0 * freedom) + 3.5 * math.sqrt(2.0 / (9.0 * freedom))) ** 3  # Wilson-Hilferty
    return SOLVED if least <= limit else MISFIT, least / freedom
