"""Take each lane's message into its filters, a sensor at a time, leaving out whatever quantity is wrong."""

import math

from kalmix.engine.compiled.functions import log2
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import every_lane, where, with_lane
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.filter import update
from kalmix.engine.tracking.management.persistence import note_geometry
from kalmix.engine.tracking.management.reckoning import believed, reckon
from kalmix.engine.tracking.management.tuning import apply_noise, learn, learned_by
from kalmix.engine.tracking.models.readings import clear, has, read_measurement
from kalmix.engine.tracking.spec import READINGS
from kalmix.engine.tracking.table import Job, TrackTable


@inline
def _count(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@inline
def _learns(table: TrackTable, job: Job) -> bool:
    """Not from the readings of a track's first time, which are solved together however many messages bring them."""
    state = table.states[job.target]
    return state.hits > 1 or state.time > state.born


@routine
def _as_learned(bank: Bank, table: TrackTable, job: Job, present: int, lane: int) -> int:
    state, measurement = table.states[job.target], table.measurement
    learned = learned_by(bank, table, state)
    if table.sensors[measurement.sensor].is_reckoned and _learns(table, job):
        reckon(table, state, learned, measurement, present, lane)
    if table.tunes:  # only now, since a track that follows a wrong velocity learns that its fixes are noisy
        apply_noise(table, learned, measurement, present, lane)
    kept = believed(table, learned, measurement, present, lane)
    job.doubts += kept != present
    return kept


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
            own = _as_learned(bank, table, job, own, lane) if own and table.judges else own
            job.next_sensor += 1
        job.present = own
        more |= job.next_sensor < stop
        if own:
            gate = with_lane(gate, lane, table.gates[_count(own)])
            present, function = present | own, table.sensors[job.next_sensor - 1].linearise
    bank.gate = gate
    return present, more


@inline
def _note_outcome(bank: Bank, table: TrackTable, job: Job, lane: int) -> None:
    """Of a measurement's first trial, with all the readings that its model has a value for."""
    sensor, given = job.next_sensor - 1, job.present
    outcome = table.sensors[sensor].outcomes[lane]
    for reading in range(READINGS if bank.left_out else 0):
        job.present &= ~(math.isnan(table.measurement.z[reading, lane]) << reading)
    outcome.readings, outcome.left_out = _count(job.present), _count(given ^ job.present)
    outcome.least, outcome.average, outcome.passed = (
        bank.nis[lane],
        bank.average[lane],
        bank.nis[lane] <= bank.gate[lane],
    )
    outcome.noise = outcome.agility = 1.0
    if table.tunes and _learns(table, job):  # its record is against the declared sigmas
        learned = learned_by(bank, table, table.states[job.target])
        outcome.noise, outcome.agility = learn(bank, table, learned, sensor, job.present, lane), 1.0 + learned.agility
        outcome.least, outcome.average = outcome.least * outcome.noise, outcome.average * outcome.noise


@routine
def _drop_worst(bank: Bank, table: TrackTable, job: Job, lane: int) -> bool:
    """Leave one quantity out of a measurement that fails the gate. False if it has only one.

    The first that fails by itself is to blame, as it has spoilt the innovations after it. Else it is the worst.
    """
    settings, worst, most = table.sensors[job.next_sensor - 1], 0, -1.0
    for reading in range(READINGS):
        quantity, nis = settings.quantities[reading] & job.present, 0.0
        if has(quantity, reading) and not most > 1.0:
            for other in range(READINGS):
                nis += bank.least[other, lane] if has(quantity, other) else 0.0
            if not nis / table.gates[_count(quantity)] <= most:
                worst, most = quantity, nis / table.gates[_count(quantity)] if nis == nis else math.inf
    if worst == job.present:
        return False
    for reading in range(READINGS):
        if has(worst, reading):
            table.measurement.z[reading, lane] = math.nan
    # A wrong velocity beside a sound position is no sign that the track has lost its target.
    job.present, job.doubts, job.outliers = (
        job.present ^ worst,
        job.doubts + 1,
        job.outliers + (worst & ~settings.rates > 0),
    )
    bank.gate = with_lane(bank.gate, lane, table.gates[_count(job.present)])
    return True


@inline
def _settle(bank: Bank, table: TrackTable, present: int, lanes: int) -> None:
    """Try the measurements until each passes the gate, or is down to one quantity."""
    is_first = again = True
    while again:
        update.try_measurement(bank, table, present, lanes)
        again = False
        for lane in range(lanes):
            job = table.jobs[lane]
            if job.present and is_first:
                _note_outcome(bank, table, job, lane)
            if table.judges and job.present and not bank.nis[lane] <= bank.gate[lane]:
                again |= _drop_worst(bank, table, job, lane)
        is_first = False


@inline
def measure(bank: Bank, table: TrackTable, inbox: Batch, lanes: int) -> None:
    """Each sensor's measurement is gated by itself, just as if it came in a message of its own."""
    update.open_update(bank, lanes)
    for lane in range(lanes):
        job = table.jobs[lane]
        job.next_sensor, job.accepted, job.outliers, job.doubts = table.nodes[job.node].sensor, 0, 0, 0
    more, volume = True, every_lane(1.0)  # the product of 2 pi r over the accepted readings
    while more:
        present, more = _next_measurements(bank, table, inbox, lanes)
        if not present:
            break
        _settle(bank, table, present, lanes)
        update.keep_measurement(bank, lanes)
        z, r, variance = table.measurement.z, table.measurement.r, every_lane(1.0)
        for reading in range(READINGS):
            if has(present, reading):
                variance *= where(z[reading] == z[reading], math.tau * r[reading], 1.0)
        volume *= where(bank.nis <= bank.gate, variance, 1.0)
        for lane in range(lanes):
            job, passed = table.jobs[lane], bank.nis[lane] <= bank.gate[lane]
            job.accepted += _count(job.present) * passed
            job.outliers += job.present > 0 and not passed
            if table.tunes and job.present and passed and _learns(table, job):
                learned, at = learned_by(bank, table, table.states[job.target]), update.last_lines(bank, lanes, lane)
                note_geometry(bank, table, learned, job.next_sensor - 1, job.present, lane, at)
    update.close_update(bank, lanes)
    bank.surprise = bank.least_nis * (0.5 / math.log(2.0)) - log2(bank.likelihood / math.sqrt(volume))
