"""Start a track from measurements alone.

Finds the position and velocity that best explain a window of recent messages, by damped Gauss-Newton. Where no one
measurement fixes the position, it runs from seeds all around, one in each lane, and waits while two places fit alike.
The window grows for as long as that lasts, so no hypothesis is dropped before the readings rule it out.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import WIDTH, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.memory import call
from kalmix.engine.compiled.vectors import length, load, store, subtract
from kalmix.engine.stream.history import NONE, Node
from kalmix.engine.stream.inbox import Batch, value_of
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.declarations.sensor import AXIS, FIX, NOTHING
from kalmix.engine.tracking.geodesy import copy_frame, set_frame, vertical_at
from kalmix.engine.tracking.management.reckoning import believed
from kalmix.engine.tracking.management.tuning import apply_noise, learned_by
from kalmix.engine.tracking.models.readings import (
    clear,
    has,
    in_lane,
    is_defined,
    linearise,
    read_measurement,
    spread_first,
)
from kalmix.engine.tracking.spec import ALT, COURSE, LAT, LON, READINGS, SEEDS, SPEED, VERTICAL_RATE, Earth
from kalmix.engine.tracking.table import SOLVED_TOGETHER, WINDOW, Solver, TrackTable

UNDETERMINED, MISFIT, SOLVED = range(3)

_ITERATIONS = 40
_FAR = 1e7  # metres: the sigma of a position that nothing is known about
_RIVAL_COST = 12.0  # another place that fits within this much chi-squared keeps the position open
_UNDEFINED = 1e4  # what it counts against a seed to have a reading for which its model has no value
_UNSEEN_HEIGHT = 1e4  # the sigma of a height that waits for its first reading
_RECENT = 16  # messages that are never thinned out
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0  # thinning by its multiples cannot fall in step with sensors that take turns
_WILD = 4.0  # sigmas; in a long window, a reading further off than this loses weight
_CALMER, _CALMINGS = 0.1, 4  # each allowance for manoeuvres over the one before, and the most such steps
_LINEAR = 0.3  # the largest sigma of position that the filter is handed, over the distance to a site
_LINEAR_ALONE = 0.1  # the same for a lone sensor that finds range by moving, and has no other to correct it
_SAME_VERTICAL = 100.0  # metres, over which the earth drops under a millimetre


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


@inline
def _needs_vertical(inbox: Batch, node: Node, sensor: int) -> bool:
    """Whether it reads along up or north without saying where on the earth that is."""
    if not math.isnan(value_of(inbox, node.values, sensor, LAT)):
        return False
    for quantity in (ALT, SPEED, COURSE, VERTICAL_RATE):
        if not math.isnan(value_of(inbox, node.values, sensor, quantity)):
            return True
    return False


@routine
def _gather(bank: Bank, table: TrackTable, inbox: Batch, index: int, window: int) -> bool:
    """Put the window's measurements, newest first, in every lane. True if they depend on `solver.state.position`."""
    solver, now = table.solver, table.nodes[index].time
    solver.count, is_local = 0, False
    share = (SOLVED_TOGETHER - _RECENT) / max(window - _RECENT, 1)
    for back in range(window):
        node = table.nodes[index]
        is_kept = back < _RECENT or back * _GOLDEN % 1.0 < share
        for sensor in range(node.sensor, node.sensor_stop if is_kept else 0):
            if solver.count == SOLVED_TOGETHER:
                return is_local
            measurement = solver.measurements[solver.count]
            clear(measurement)
            present = read_measurement(table, inbox, node, sensor, solver.state, measurement, 0)
            if present and table.judges:
                learned = learned_by(bank, table, table.states[solver.track])
                apply_noise(table, learned, measurement, present * table.tunes, 0)
                present = believed(table, learned, measurement, present, 0)
            if present:
                solver.present[solver.count], solver.ages[solver.count] = present, now - node.time
                solver.count += 1
                spread_first(table, measurement, present)
                is_local = is_local or (table.earth != Earth.UNKNOWN and _needs_vertical(inbox, node, sensor))
        index = node.previous
        if index == NONE:
            break
    return is_local


@inline
def _set_prior(bank: Bank, table: TrackTable, sees_height: bool, is_curved: bool) -> None:
    solver, d = table.solver, len(bank.axes)
    for axis in range(d):
        solver.prior[axis], solver.prior[d + axis], solver.weight[axis] = 0.0, 0.0, 1.0 / _FAR**2
        solver.weight[d + axis] = (2.0 / (table.max_climb if axis == 2 else table.max_speed)) ** 2
    for i in range(2 * d, len(bank.observed)):
        solver.prior[i], solver.weight[i] = bank.start_x[i], 1.0 / bank.start_variance[i]
    if d == 3 and not sees_height:
        solver.prior[2] = table.height if is_curved else 0.0
        solver.weight[2] = 1.0 / (table.height_sigma if is_curved else _UNSEEN_HEIGHT) ** 2


@inline
def _guess(table: TrackTable, index: int, first: int) -> None:
    """Ask a measurement's model where its target might be, for a seed in each lane."""
    linear, measurement = table.linear, table.solver.measurements[index]
    seeds, heights = every_lane(0.0), every_lane(0.0)
    for lane in range(WIDTH):
        seeds = with_lane(seeds, lane, first + lane)
        heights = with_lane(heights, lane, table.height + table.height_sigma * (lane % 2) * (2 - lane % 4))
    linear.seed, linear.height = seeds, heights
    call(table.sensors[measurement.sensor].guess, measurement, linear)


@routine
def _evaluate(bank: Bank, table: TrackTable, is_vague: bool) -> Number:
    """At `trial`: the cost sum y^2 / r, information sum h' h / r and gradient sum h' y / r, each with the prior's."""
    solver, linear, d, size = table.solver, table.linear, len(bank.axes), len(bank.observed)
    x, cost, solver.undefined, solver.forgiven = solver.trial, every_lane(0.0), 0.0, 0.0
    for i in range(size):
        offset = solver.prior[i] - x[i]
        cost += solver.weight[i] * offset * offset
        solver.gradient[i] = solver.weight[i] * offset
        for j in range(i + 1):
            solver.information[i, j] = solver.weight[i] if i == j else 0.0
    for index in range(solver.count):
        age, present = solver.ages[index], solver.present[index]
        # Readings of like age share a manoeuvre, so it does not average out.
        wander = solver.wander * max(1.0, index / _RECENT)
        for i in range(size):
            linear.x[i] = x[i] - age * x[d + i] if i < d else x[i]
        linearise(table, solver.measurements[index], solver.covariance, d, is_vague)
        for reading in range(READINGS):
            if has(present, reading):
                line = linear.lines[reading]
                defined = is_defined(line, size)
                solver.undefined += where(defined, 0.0, 1.0)
                h, y, r = line.h, where(defined, line.y, 0.0), where(defined, line.r, 1.0)
                for i in range(size):
                    h[i] = where(defined, h[i], 0.0)
                for axis in range(d):  # older readings count for less, as the target may have manoeuvred since
                    r += wander * age * (h[axis] * h[axis] * (age * age / 3.0) + h[d + axis] * h[d + axis])
                    h[d + axis] -= age * h[axis]
                for i in range(2 * d, size):
                    r += bank.modes[0].walks[i] * age * h[i] * h[i]
                weight = 1.0 / r
                square = weight * y * y
                if solver.count > WINDOW:  # Huber's loss, as a long window cannot wait for a wild reading to leave it
                    is_wild, sigmas = square > _WILD**2, math.sqrt(square)
                    weight = where(is_wild, weight * _WILD / sigmas, weight)
                    square = where(is_wild, _WILD * (2.0 * sigmas - _WILD), square)
                    solver.forgiven += where(is_wild, square - _WILD**2, 0.0)
                cost += square
                for i in range(size):
                    solver.gradient[i] += weight * h[i] * y
                    for j in range(i + 1):
                        solver.information[i, j] += weight * h[i] * h[j]
    return cost


@routine
def _invert(bank: Bank, solver: Solver, damping: Number) -> None:
    """covariance = (information + damping diag(information))^-1, by Gauss-Jordan: a positive matrix needs no pivots."""
    C, size = solver.covariance, len(bank.observed)
    for i in range(size):
        for j in range(i):
            C[i, j] = C[j, i] = solver.information[i, j]
        C[i, i] = solver.information[i, i] * (1.0 + damping)
    for k in range(size):
        inverse = 1.0 / C[k, k]
        C[k, k] = 1.0
        for j in range(size):
            C[k, j] *= inverse
        for i in range(size):
            if i != k:
                factor, C[i, k] = C[i, k], 0.0
                for j in range(size):
                    C[i, j] -= factor * C[k, j]


@inline
def _descend(bank: Bank, table: TrackTable) -> Number:
    """From the seeds in `x` to their minima. Returns each one's cost and leaves its covariance."""
    solver, size = table.solver, len(bank.observed)
    cost, damping, moving = every_lane(math.inf), every_lane(0.0), every_lane(0.0) == 0.0
    undefined = every_lane(math.inf)  # a step is never bought by losing a reading
    for i in range(size):
        solver.trial[i] = solver.x[i]
    for _ in range(_ITERATIONS):
        tried = _evaluate(bank, table, False)
        better = moving & ((solver.undefined < undefined) | ((solver.undefined == undefined) & (tried < cost)))
        undefined = where(better, solver.undefined, undefined)
        moving = moving & ~(abs(tried - cost) < 1e-6)
        cost = where(better, tried, cost)
        damping = where(better, damping * 0.1, damping * 10.0 + 1e-5)
        for i in range(size):
            solver.x[i] = solver.trial[i] = where(better, solver.trial[i], solver.x[i])
        if anywhere(~better):
            _evaluate(bank, table, False)
        if not anywhere(moving):
            break
        _invert(bank, solver, damping)
        for i in range(size):
            for j in range(size):
                solver.trial[i] += solver.covariance[i, j] * solver.gradient[j]
    _invert(bank, solver, every_lane(0.0))
    return cost


@inline
def _linear_reach(table: TrackTable) -> float:
    """The sigma of position within which the filter may linearise: a part of the distance to the furthest site."""
    solver, reach, sensors = table.solver, 0.0, 0
    for index in range(solver.count):
        newest = 0  # a moving sensor counts where it is now
        while solver.measurements[newest].sensor != solver.measurements[index].sensor:
            newest += 1
        if newest == index and not math.isnan(solver.sites[index, 0]):
            reach = max(reach, length(subtract(load(solver.state.position), load(solver.sites[index]))))
            sensors += 1
    solver.reach = reach
    has_moved = length(subtract(load(solver.sites[0]), load(solver.sites[solver.count - 1]))) > 0.0
    return reach * (_LINEAR_ALONE if sensors == 1 and has_moved else _LINEAR)


@inline
def _is_determined(bank: Bank, table: TrackTable, least: float) -> bool:
    solver, size = table.solver, len(bank.observed)
    C, seeds = solver.best_covariance, solver.seeds
    for i in range(size):
        if not C[i, i] > 0.0:
            return False
    spread = C[0, 0] + (C[1, 1] if table.dimensions > 1 else 0.0)
    if not spread < (0.1 * _FAR) ** 2:
        return False
    if seeds == 1:
        return True
    if 0.0 < _linear_reach(table) ** 2 < spread:
        return False
    xx, xy, yy = (C[0, 0], C[0, 1], C[1, 1]) if len(bank.axes) > 1 else (C[0, 0], 0.0, math.inf)
    for seed in range(seeds):
        dx, dy = solver.rivals[seed, 1] - solver.best[0], solver.rivals[seed, 2] - solver.best[1]
        apart = dx * dx / xx + (dy - dx * xy / xx) ** 2 / (yy - xy * xy / xx)
        if solver.rivals[seed, 0] < least + _RIVAL_COST and apart > 3.0 * _RIVAL_COST:
            return False
    return True


@routine
def _search(bank: Bank, table: TrackTable) -> tuple[int, float]:
    """Descend from every seed to the best fit of the gathered measurements. Returns what `solve` does."""
    solver = table.solver
    d, size, linear = len(bank.axes), len(bank.observed), table.linear
    readings, rank, guide, sees_height, is_curved = 0, float(NOTHING), 0, False, False
    for at in range(solver.count):
        for reading in range(READINGS):
            readings += has(solver.present[at], reading)
        _guess(table, at, 0)
        store(solver.sites[at], in_lane(linear.site, 0, 0))
        sees_height, is_curved = (
            sees_height or linear.sees_height[0] > 0.0,
            is_curved or not math.isnan(linear.site[0, 0]),
        )
        if linear.rank[0] > rank:
            rank, guide = linear.rank[0], at
    if rank == NOTHING:
        return UNDETERMINED, 0.0
    _set_prior(bank, table, sees_height, is_curved)

    seeds, least, chi_squared = 1 if rank in (AXIS, FIX) else SEEDS, math.inf, math.inf
    solver.seeds = seeds
    for first in range(0, seeds, WIDTH):
        lanes = min(seeds, WIDTH)
        _guess(table, guide, first)
        for i in range(size):
            solver.x[i] = solver.prior[i]
        for axis in range(d):
            solver.x[axis] = linear.guess[axis] if seeds > 1 else every_lane(linear.guess[axis, 0])
        costs = _descend(bank, table)
        squares = costs - solver.forgiven
        if seeds == 1 and is_curved:  # a sharp range with a vague bearing is an arc, which the ellipse must cover
            _evaluate(bank, table, True)
            _invert(bank, solver, every_lane(0.0))
        for lane in range(lanes):
            cost = costs[lane] + _UNDEFINED * solver.undefined[lane]
            store(solver.rivals[first + lane], (cost, solver.x[0, lane], solver.x[1, lane]))
            if cost < least:
                least, chi_squared = cost, squares[lane]
                for i in range(size):
                    solver.best[i] = solver.x[i, lane]
                    for j in range(size):
                        solver.best_covariance[i, j] = solver.covariance[max(i, j), min(i, j), lane]
    if least == math.inf:
        return UNDETERMINED, 0.0
    for axis in range(3):
        solver.state.position[axis] = solver.best[axis] if axis < d else 0.0
    if not _is_determined(bank, table, least):
        return UNDETERMINED, 0.0
    freedom = max(readings - table.dimensions, 1)
    limit = freedom * (1.0 - 2.0 / (9.0 * freedom) + 3.5 * math.sqrt(2.0 / (9.0 * freedom))) ** 3  # Wilson-Hilferty
    return SOLVED if chi_squared <= limit else MISFIT, chi_squared / freedom


@routine
def _solve_at(bank: Bank, table: TrackTable, inbox: Batch, index: int, window: int, wander: float) -> tuple[int, float]:
    """An altitude is along the vertical at the target, so it is read again at the solution."""
    solver, outcome, misfit = table.solver, UNDETERMINED, 0.0
    solver.wander = wander
    for _ in range(3):
        read_at, is_local = load(solver.state.position), _gather(bank, table, inbox, index, window)
        outcome, misfit = _search(bank, table)
        if not (is_local and length(subtract(load(solver.state.position), read_at)) > _SAME_VERTICAL):
            break
    return outcome, misfit


@routine
def solve(bank: Bank, table: TrackTable, inbox: Batch, index: int, window: int, calms: bool) -> tuple[int, float]:
    """From `window` messages that end at a node, set `solver.best`, its covariance and `solver.state.frame`.

    The target may manoeuvre as the noisiest mode does. If that leaves the position open and it `calms`, calmer targets
    are tried, down to the calmest mode. Returns the outcome, and the chi-squared over its degrees of freedom.
    """
    solver, wander = table.solver, table.wander
    solver.seeds, solver.reach = 0, 0.0
    if table.earth == Earth.CARRIED:
        if not _centre_frame(table, inbox, index, window):
            return UNDETERMINED, 0.0
    else:
        copy_frame(table.origin, solver.state.frame)
    store(solver.state.position, (0.0, 0.0, 0.0))
    outcome, misfit = UNDETERMINED, 0.0
    for _ in range(1 + _CALMINGS if calms else 1):
        outcome, misfit = _solve_at(bank, table, inbox, index, window, wander)
        is_timed = solver.seeds > 1 and solver.ages[solver.count - 1] > 0.0
        if outcome != UNDETERMINED or not is_timed or wander <= table.least_wander:
            break
        wander = max(wander * _CALMER, table.least_wander)
    return outcome, misfit
