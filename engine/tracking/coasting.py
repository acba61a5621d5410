"""Where a silent target can plausibly be.

A motion model is made for the seconds between readings. Over a long silence it would drive a car on for hours, and
spread it faster than it can move. Only what is published is corrected, so the filter meets the next reading as ever.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.memory import local_like
from kalmix.engine.compiled.vectors import dot, load
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.report import report
from kalmix.engine.tracking.table import Job, State, TrackTable


@inline
def note_straying(bank: Bank, lane: int, state: State) -> None:
    """Call it while the state still has its position from before the step."""
    d, speed2, variance = len(bank.axes), 0.0, 0.0
    if state.fixed < state.time:
        for axis in range(d):
            state.strayed[axis] += bank.x[axis, lane] - state.position[axis]
        return
    for axis in range(d):
        state.strayed[axis] = 0.0
        speed2 += bank.x[d + axis, lane] * bank.x[d + axis, lane]
        variance += bank.P[axis, axis, lane]
    state.fixed_speed, state.fixed_variance = math.sqrt(speed2), variance


@routine
def _fade(bank: Bank, table: TrackTable, lane: int, state: State) -> None:
    """The target keeps its course for `keeps_course`, and then the memory of its velocity fades at that same pace."""
    d, silent, keeps = len(bank.axes), state.time - state.fixed, table.keeps_course
    memory = math.exp(min(1.0 - silent / keeps, 0.0))
    distance = math.sqrt(dot(load(state.strayed), load(state.strayed)))
    reach = min(distance, state.fixed_speed * keeps * (2.0 - memory)) if silent > keeps else distance
    shift = local_like(bank.x)
    for axis in range(d):
        shift[axis] = state.strayed[axis] * (reach / distance - 1.0) if reach < distance else 0.0
        shift[d + axis] = state.velocity[axis] * (memory - 1.0)
        state.position[axis] += shift[axis, lane]
        state.velocity[axis] += shift[d + axis, lane]
    # It may have gone straight on after all, so the error about the new mean includes the shift.
    for i in range(2 * d):
        bank.x[i, lane] += shift[i, lane]
        for j in range(2 * d):
            bank.P[i, j, lane] += shift[i, lane] * shift[j, lane]
    # No sigma need be more than that of an even spread over the disc that it can reach, which is half the radius.
    fastest = max(table.max_speed, state.fixed_speed)
    for i in range(2 * d):
        radius = fastest * silent + reach if i < d else fastest + state.fixed_speed * memory
        most = 0.25 * radius * radius + (state.fixed_variance if i < d else 0.0)
        if bank.P[i, i, lane] > most:
            factor = math.sqrt(most / bank.P[i, i, lane])
            for j in range(2 * d):
                bank.P[i, j, lane] *= factor
                bank.P[j, i, lane] *= factor


@inline
def report_plausibly(bank: Bank, table: TrackTable, lane: int, job: Job, state: State) -> None:
    """The lane's combined estimate may change, but its modes and the state do not."""
    position, velocity = load(state.position), load(state.velocity)
    if state.time >= state.fixed + table.coast_after and table.keeps_course < math.inf and not table.request_count:
        _fade(bank, table, lane, state)
    report(bank, table, lane, job, state)
    for axis in range(3):
        state.position[axis], state.velocity[axis] = position[axis], velocity[axis]
