"""Run a group of jobs, each one message of a different track, through the filter side by side."""

import math

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import anywhere, every_lane, with_lane
from kalmix.engine.compiled.memory import as_floats
from kalmix.engine.compiled.vectors import load
from kalmix.engine.stream.estimator import SLOT
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.coasting import note_straying, report_plausibly
from kalmix.engine.tracking.filter import imm
from kalmix.engine.tracking.geodesy import carry
from kalmix.engine.tracking.management.consistency import MISFIT_COLUMNS, tally
from kalmix.engine.tracking.management.life import CONFIRMING_HITS, begin_life, manage
from kalmix.engine.tracking.management.persistence import add_persistent_error
from kalmix.engine.tracking.management.tuning import learned_by
from kalmix.engine.tracking.measuring import measure
from kalmix.engine.tracking.spec import Earth
from kalmix.engine.tracking.table import LONG_WINDOW, WINDOW, Job, State, TrackTable

_HEADER_WORDS = State.dtype().itemsize // 8


@inline
def _load(bank: Bank, table: TrackTable, lanes: int) -> None:
    """Bring each lane to its job's time."""
    dt, stays, agility = every_lane(0.0), every_lane(0.0), every_lane(1.0)
    for lane in range(lanes):
        job = table.jobs[lane]
        source, state = table.states[job.source], table.states[job.target]
        if job.source == NONE or (job.node != NONE and job.time - source.read > table.end_after):
            job.source = NONE
            state.window, state.hits, state.failures = job.window, 0, 0
            state.read, state.step = job.time, 0.0
            state.starts = source.starts
        else:
            if job.source != job.target:
                for word in range(_HEADER_WORDS):
                    as_floats(state)[word] = as_floats(source)[word]
            if state.hits > 0 and job.time > state.time:
                state.step = job.time - state.time
                dt = with_lane(dt, lane, state.step)
            elif state.hits > 0:
                stays = with_lane(stays, lane, 1.0)
        state.time, bank.sources[lane] = job.time, job.source
        if table.learned_size:
            for at in range(len(bank.packed), len(bank.packed) + table.learned_size * (job.source != job.target)):
                state.numbers[at] = 0.0 if job.source == NONE else source.numbers[at]
            agility = with_lane(agility, lane, 1.0 + learned_by(bank, table, state).agility)
    bank.dt, bank.agility = dt, agility
    if anywhere(dt > 0.0):
        imm.unpack(bank, table.states, lanes, every_lane(1.0))
        imm.predict(bank)
    if anywhere(stays > 0.0):
        imm.unpack(bank, table.states, lanes, stays)
    for lane in range(lanes):
        job = table.jobs[lane]
        state = table.states[job.target]
        if state.hits == 0:
            imm.begin(bank, lane)
            if table.has_initial:
                begin_life(state, table.origin, CONFIRMING_HITS)
                for axis in range(3):
                    state.position[axis] = bank.start_x[axis] if axis < len(bank.axes) else 0.0
                    state.velocity[axis] = bank.start_x[len(bank.axes) + axis] if axis < len(bank.axes) else 0.0


@inline
def _keep(bank: Bank, table: TrackTable, lane: int, state: State) -> None:
    d = len(bank.axes)
    if d > 1 and table.earth == Earth.CARRIED:
        carry(state.frame, load(state.position))
        for axis in range(2):
            for m in range(len(bank.modes)):
                bank.modes[m].x[axis, lane] -= state.position[axis]
                bank.modes[m].predicted[axis, lane] -= state.position[axis]
            state.position[axis] = 0.0
    imm.pack(bank, lane, state.numbers)


@inline
def _set_aside(bank: Bank, table: TrackTable, inbox: Batch, job: Job, state: State) -> None:
    """The track's numbers have broken down, so it starts afresh from the next message."""
    state.hits = state.window = state.failures = 0
    for at in range(len(bank.packed), len(bank.packed) + table.learned_size):
        state.numbers[at] = 0.0
    if job.estimate >= 0 and job.node != NONE:
        inbox.messages[job.row].reason = Reason.FAULT.value


@routine
def step(bank: Bank, table: TrackTable, inbox: Batch) -> None:
    lanes, d = table.job_count, len(bank.axes)
    table.job_count = 0
    _load(bank, table, lanes)
    measure(bank, table, inbox, lanes)
    for lane in range(lanes):
        job = table.jobs[lane]
        state = table.states[job.target]
        table.tracks[job.slot].waiting = 0
        tally(table, job, lane)
        if table.nodes[job.node].readings:
            state.read = job.time
            table.solver.track = job.target
            if manage(bank, table, inbox, job, state, lane):
                imm.begin_at(bank, lane, table.solver.best, table.solver.best_covariance)
                job.accepted = job.outliers = job.doubts = 0
                for axis in range(2 if d > 1 and table.learned_size and table.earth == Earth.CARRIED else 0):
                    # Its frame is another now, so dead reckoning goes on from the new position.
                    learned_by(bank, table, state).reckoning.offset[axis] = (
                        table.solver.best[axis] - state.position[axis]
                    )
        elif state.window:  # an empty message still takes a place in the window
            state.window = min(state.window + 1, WINDOW if state.hits else LONG_WINDOW)
            state.misses = state.misses << 1 & (1 << WINDOW) - 1
    imm.combine(bank)
    checksum = imm.checksum(bank)
    for lane in range(lanes):
        job = table.jobs[lane]
        state = table.states[job.target]
        if state.hits and not math.isfinite(checksum[lane]) and not table.request_count:
            _set_aside(bank, table, inbox, job, state)
        if state.hits == 0:
            if job.estimate >= 0:
                table.estimates[job.estimate][SLOT], table.unstarted = NO_SLOT, 1
            continue
        note_straying(bank, lane, state)
        if table.learned_size:
            learned = learned_by(bank, table, state)
            for axis in range(min(d, 2)):
                learned.reckoning.offset[axis] -= bank.x[axis, lane] - state.position[axis]
            if job.estimate >= 0 and learned.persistent[0, 0] + learned.persistent[d - 1, d - 1] > 0.0:
                add_persistent_error(bank, table, learned, lane)
        for axis in range(3):
            state.position[axis] = bank.x[axis, lane] if axis < d else 0.0
            state.velocity[axis] = bank.x[d + axis, lane] if axis < d else 0.0
        if job.estimate >= 0:
            report_plausibly(bank, table, lane, job, state)
            if table.copies_state:
                copy = table.estimates[job.estimate]
                imm.pack(bank, lane, state.numbers)
                for word in range(table.copies_state):
                    copy[table.width + MISFIT_COLUMNS + word] = as_floats(state)[word]
        _keep(bank, table, lane, state)
        assert_finite(state.numbers, 0, 0 if table.request_count else len(bank.packed))
