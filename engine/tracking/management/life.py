"""Decide, after each message, whether a track goes on as it is or starts afresh from its recent messages.

Outliers that agree with one another mean that the track is what went wrong, by a bad first fix or a manoeuvre that no
mode allows. So rejection can never lock a target out. Nor can vagueness: a track that its filter can no longer
linearise is solved again.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.vectors import length, load, store, subtract
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.geodesy import copy_frame, separation
from kalmix.engine.tracking.management.initiation import MISFIT, SOLVED, solve
from kalmix.engine.tracking.table import LONG_WINDOW, WINDOW, Frame, Job, State, TrackTable

CONFIRMING_HITS = 3
_STRIKES = 3  # outliers before a restart is tried; one fewer for a tentative track
_GROWTH = 16  # a long window is solved again when one part in this many is new
_VAGUE = 0.5  # the sigma of position, over the distance to the sites, beyond which the filter cannot recover
_CLEAN = 0xFF  # this many messages without an outlier end a spell of them


@inline
def begin_life(state: State, frame: Frame, hits: int) -> None:
    state.hits, state.born, state.fixed = hits, state.time, state.time
    state.misses = state.failures = state.wait = 0
    state.reach = 0.0
    state.starts += 1
    copy_frame(frame, state.frame)


@inline
def _adopt(table: TrackTable, state: State, hits: int) -> None:
    """Begin from the solver's result."""
    begin_life(state, table.solver.state.frame, hits)
    state.reach = table.solver.reach if table.reopens and not table.request_count else 0.0


@inline
def _first_start(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State) -> bool:
    state.window = min(state.window + 1, LONG_WINDOW)
    if state.window > WINDOW and state.wait > 0:
        state.wait -= 1
        return False
    # A scan's detections may belong to different targets, and enough calm would make a ghost of them.
    outcome, misfit = solve(bank, table, inbox, job.node, state.window, table.request_count == 0)
    if table.solver.seeds <= 1:  # what is missing is a kind of reading, which no length of window makes up for
        state.window = min(state.window, WINDOW)
    state.wait = state.window // _GROWTH if state.window > WINDOW else 0
    job.misfit = misfit
    if outcome == MISFIT and state.hits == 0:
        state.failures += 1
        if state.failures < _STRIKES:  # a wild reading, which a shorter window will lose
            state.window //= 2
            return False
        for i in range(len(bank.observed)):  # the sigmas are too small for any window to fit
            for j in range(len(bank.observed)):
                table.solver.best_covariance[i, j] *= misfit
    elif outcome != SOLVED:
        return False
    _adopt(table, state, 1)
    store(state.home, load(state.frame.up))
    return True


@inline
def _restart(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State) -> bool:
    tentative = state.hits < CONFIRMING_HITS
    lost = state.time - state.fixed >= table.coast_after  # after so long, a reading is worth more than the prediction
    strikes = window = 0
    while strikes < (1 if lost else _STRIKES - tentative):
        if state.misses >> window == 0:
            return False
        strikes += state.misses >> window & 1
        window += 1
    if state.wait > 0:
        state.wait -= 1
        return False
    solver = table.solver
    if solve(bank, table, inbox, job.node, window, False)[0] != SOLVED:
        state.failures += 1
        state.wait = min(state.failures - 1, 8)  # a sensor that stays wrong must not cost a search at every message
        return False
    # A jump that the target cannot have made is believed only when it lasts, or the track was too young to trust.
    jump = separation(state.frame, solver.state.frame) + length(
        subtract(load(solver.state.position), load(state.position))
    )
    reach = 2.0 * table.max_speed * (state.time - min(state.doubted, state.fixed))
    patience = min(state.doubted - state.born, table.coast_after / 3.0)
    if not (tentative or jump <= reach or state.time - state.doubted >= patience):
        return False
    born = state.born
    _adopt(table, state, 1 if lost else max(state.hits, 2))
    state.window = 0
    if tentative:
        store(state.home, load(state.frame.up))
    else:
        state.born = born
    return True


@inline
def _is_vague(bank: Bank, state: State, lane: int) -> bool:
    spread = 0.0
    for m in range(len(bank.modes)):
        for axis in range(min(len(bank.axes), 2)):
            spread += bank.modes[m].mu[lane] * bank.modes[m].P[axis, axis, lane]
    return spread > (_VAGUE * state.reach) ** 2


@inline
def _since_silence(table: TrackTable, index: int, window: int) -> int:
    """How many of the window's messages follow a gap that makes up most of its time; all, if there is none."""
    now, longest, after = table.nodes[index].time, 0.0, window
    for back in range(1, window):
        previous = table.nodes[index].previous
        if previous == NONE:
            break
        gap = table.nodes[index].time - table.nodes[previous].time
        if gap > longest:
            longest, after = gap, back
        index = previous
    return after if 2.0 * longest > now - table.nodes[index].time else window


@routine
def _reopen(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State) -> bool:
    """Solve a vague track from its recent messages. The filter goes on until they determine it."""
    if state.wait > 0:
        state.wait -= 1
        return False
    window = _since_silence(table, job.node, state.window)
    outcome = solve(bank, table, inbox, job.node, window, True)[0]
    if outcome == MISFIT:  # a turn or a wild reading, which a shorter window will lose
        window //= 2
        outcome = solve(bank, table, inbox, job.node, max(window, 1), True)[0]
        state.window = window if outcome == MISFIT else state.window
    if outcome != SOLVED:
        state.wait = window // _GROWTH
        return False
    born = state.born
    _adopt(table, state, max(state.hits, 2))
    state.born = born
    return True


@routine
def _reconsider(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State) -> bool:
    # Readings of the first time are solved together, however many messages bring them.
    if state.hits == 0 or (state.hits == 1 and state.time == state.born):
        return _first_start(bank, table, inbox, job, state)
    return _restart(bank, table, inbox, job, state)


@inline
def manage(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State, lane: int) -> bool:
    """Note how the message fared. True if the track is to start from the solver's result."""
    if state.hits == 0 or (state.hits == 1 and state.time == state.born):
        return _reconsider(bank, table, inbox, job, state)
    if job.accepted and state.time > state.fixed:
        state.hits += 1
        state.fixed = state.time
    if job.outliers and not state.misses & _CLEAN:
        state.doubted, state.failures, state.wait = state.time, 0, 0
    state.misses = (state.misses << 1 | (job.outliers > 0)) & ((1 << WINDOW) - 1)
    kept = min(state.window + 1, WINDOW) if state.reach > 0.0 else 0
    state.window = max(int(math.log2(state.misses)) + 1 if state.misses else 0, kept)
    if job.outliers > 0 and _reconsider(bank, table, inbox, job, state):
        return True
    return kept > 0 and _is_vague(bank, state, lane) and _reopen(bank, table, inbox, job, state)
