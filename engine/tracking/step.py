"""Run a group of jobs, each one message of a different track, through the filter side by side."""

import math

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.functions import log2
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import anywhere, every_lane, where, with_lane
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
from kalmix.engine.tracking.filter.update import close_update, open_update, take_measurement
from kalmix.engine.tracking.geodesy import carry
from kalmix.engine.tracking.management.consistency import MISFIT_COLUMNS, tally
from kalmix.engine.tracking.management.life import CONFIRMING_HITS, begin_life, manage, tolerate
from kalmix.engine.tracking.models.readings import clear, has, read_measurement
from kalmix.engine.tracking.spec import READINGS, Earth
from kalmix.engine.tracking.table import LONG_WINDOW, WINDOW, Job, State, TrackTable

_HEADER_WORDS = State.dtype().itemsize // 8


@inline
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@inline
def _load(bank: Bank, table: TrackTable, lanes: int) -> None:
    """Bring each lane to its job's time."""
    dt, stays = every_lane(0.0), every_lane(0.0)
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
    bank.dt = dt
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
def _next_measurements(bank: Bank, table: TrackTable, inbox: Batch, lanes: int) -> tuple[int, bool]:
    """Put each lane's next measurement in `table.measurement`, unless it needs another function than the first lane's.

    Returns the readings that any of them holds, and whether there may be more.
    """
    clear(table.measurement)
    gate, present, function, more = every_lane(math.inf), 0, 0, False
    for lane in range(lanes):
        job = table.jobs[lane]
        node, state = table.nodes[job.node], table.states[job.target]
        own, stop = 0, node.sensor_stop if state.hits > 0 else 0
        while own == 0 and job.next_sensor < stop and function in (0, table.sensors[job.next_sensor].linearise):
            own = read_measurement(table, inbox, node, job.next_sensor, state, table.measurement, lane)
            job.next_sensor += 1
        job.readings = _count_bits(own)
        more |= job.next_sensor < stop
        if own:
            gate = with_lane(gate, lane, table.gates[job.readings] * state.tolerance)
            present, function = present | own, table.sensors[job.next_sensor - 1].linearise
    bank.gate = gate
    return present, more


@inline
def _update(bank: Bank, table: TrackTable, inbox: Batch, lanes: int) -> None:
    """Each sensor's measurement is gated by itself, just as if it came in a message of its own."""
    open_update(bank, lanes)
    for lane in range(lanes):
        job = table.jobs[lane]
        job.next_sensor, job.accepted, job.outliers = table.nodes[job.node].sensor, 0, 0
    more, volume = True, every_lane(1.0)  # the product of 2 pi r over the accepted readings
    while more:
        present, more = _next_measurements(bank, table, inbox, lanes)
        if not present:
            break
        average = take_measurement(bank, table, present, lanes)
        z, r, variance = table.measurement.z, table.measurement.r, every_lane(1.0)
        for reading in range(READINGS):
            if has(present, reading):
                variance *= where(z[reading] == z[reading], math.tau * r[reading], 1.0)
        volume *= where(bank.nis <= bank.gate, variance, 1.0)
        for lane in range(lanes):
            job = table.jobs[lane]
            if job.readings == 0:
                continue
            outcome = table.sensors[job.next_sensor - 1].outcomes[lane]
            if bank.left_out:
                outcome.left_out = job.readings
                for reading in range(READINGS):
                    outcome.left_out -= not math.isnan(z[reading, lane])
                job.readings -= outcome.left_out
                if job.readings == 0:
                    continue
            outcome.readings, outcome.least, outcome.average = job.readings, bank.nis[lane], average[lane]
            outcome.passed = bank.nis[lane] <= bank.gate[lane]
            job.accepted += job.readings * outcome.passed
            job.outliers += 1 - outcome.passed
            tolerate(table.states[job.target], bank.nis[lane] / job.readings)
    close_update(bank, lanes)
    bank.surprise = bank.least_nis * (0.5 / math.log(2.0)) - log2(bank.likelihood / math.sqrt(volume))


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
def _set_aside(table: TrackTable, inbox: Batch, job: Job, state: State) -> None:
    """The track's numbers have broken down, so it starts afresh from the next message."""
    state.hits = state.window = state.failures = 0
    if job.estimate >= 0 and job.node != NONE:
        inbox.messages[job.row].reason = Reason.FAULT.value


@routine
def step(bank: Bank, table: TrackTable, inbox: Batch) -> None:
    lanes, d = table.job_count, len(bank.axes)
    table.job_count = 0
    _load(bank, table, lanes)
    _update(bank, table, inbox, lanes)
    for lane in range(lanes):
        job = table.jobs[lane]
        state = table.states[job.target]
        table.tracks[job.slot].waiting = 0
        tally(table, job, lane)
        if table.nodes[job.node].readings:
            state.read = job.time
            if manage(bank, table, inbox, job, state):
                imm.begin_at(bank, lane, table.solver.best, table.solver.best_covariance)
                job.accepted = job.outliers = 0
        elif state.window:  # an empty message still takes a place in the window
            state.window = min(state.window + 1, WINDOW if state.hits else LONG_WINDOW)
            state.misses = state.misses << 1 & (1 << WINDOW) - 1
    imm.combine(bank)
    checksum = imm.checksum(bank)
    for lane in range(lanes):
        job = table.jobs[lane]
        state = table.states[job.target]
        if state.hits and not math.isfinite(checksum[lane]) and not table.request_count:
            _set_aside(table, inbox, job, state)
        if state.hits == 0:
            if job.estimate >= 0:
                table.estimates[job.estimate][SLOT], table.unstarted = NO_SLOT, 1
            continue
        note_straying(bank, lane, state)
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
