"""Take messages in order, and give those of different tracks a lane each."""

import math

from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.lanes import WIDTH
from kalmix.engine.compiled.memory import prefetch
from kalmix.engine.stream import history, silence
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.inbox import FOREIGN, Batch, Message, is_new
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.stream.time.decision import decide
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.management.admission import check_sensors, is_repeat, note_places
from kalmix.engine.tracking.report import OUTLIER
from kalmix.engine.tracking.requests import run_requests
from kalmix.engine.tracking.spec import COASTING, CONFIRMED, ENDED
from kalmix.engine.tracking.step import step
from kalmix.engine.tracking.table import Job, TrackTable

_SPARE_STATE = 1  # takes a prediction that is published but not kept


@inline
def _flush(bank: Bank, table: TrackTable, inbox: Batch) -> None:
    if table.job_count:
        step(bank, table, inbox)


@inline
def _queue(table: TrackTable, slot: int, node: int, source: int, target: int, row: int) -> Job:
    """Give a job the next lane. It is to publish an estimate unless `row` is negative."""
    job = table.jobs[table.job_count]
    table.job_count += 1
    job.slot, job.node, job.source, job.target, job.row = slot, node, source, target, row
    job.time, job.counted, job.estimate, job.window = table.nodes[node].time, 1, -1, 0
    if row >= 0:
        job.estimate = table.estimate_count
        table.estimate_count += 1
    table.tracks[slot].waiting = 1
    for offset in range(0, table.states.stride, 64):  # it arrives while the other lanes are being filled
        prefetch(table.states[source], offset)
        prefetch(table.states[target], offset)
    return job


@routine
def _announce(bank: Bank, table: TrackTable, inbox: Batch, slot: int, status: int, row: int, silent_for: float) -> None:
    """Publish a silent track's prediction for the moment that it began to coast, or ended."""
    _flush(bank, table, inbox)
    track = table.tracks[slot]
    head = table.nodes[track.chain.head]
    job = _queue(table, slot, NONE, head.state, _SPARE_STATE, row)
    job.status = status
    job.time = track.chain.published = max(head.time, track.read + silent_for, track.chain.published)
    _flush(bank, table, inbox)


@inline
def _drop(table: TrackTable, slot: int) -> None:
    silence.remove(table.queue, table.tracks, slot)
    history.cut_after(table, table.tracks[slot].chain, NONE)
    table.dropped[table.dropped_count] = slot
    table.dropped_count += 1


@routine
def _expire(bank: Bank, table: TrackTable, inbox: Batch, live: bool, row: int) -> None:
    queue, clock, near = table.queue, inbox.timekeeper[0].clock, inbox.timekeeper[0].near
    while True:
        if queue.oldest != NO_SLOT and clock.elapsed - table.tracks[queue.oldest].heard > table.end_after:
            slot, status, limit = queue.oldest, ENDED, table.end_after
        elif queue.cursor != NO_SLOT and clock.elapsed - table.tracks[queue.cursor].heard > table.coast_after:
            slot, status, limit = queue.cursor, COASTING, table.coast_after
        else:
            return
        if not live and -near <= clock.now - table.tracks[slot].read < limit - 1e-3:
            silence.hear(queue, table.tracks, slot, clock.elapsed)  # the clock has just leapt to this track's time
            continue
        _announce(bank, table, inbox, slot, status, row, limit)
        if status == ENDED:
            _drop(table, slot)
        else:
            queue.cursor = table.tracks[slot].newer


@routine
def _replay(bank: Bank, table: TrackTable, inbox: Batch, slot: int, changed: int, row: int) -> None:
    """Work a track's states out again from a node on, and publish the newest unless `row` is negative."""
    chain = table.tracks[slot].chain
    node, source = history.rewind(table, chain, changed)
    outlier = False
    while node != NONE:
        target = table.nodes[node].state or table.nodes[chain.head].state
        job = _queue(table, slot, node, source, target, row if node == chain.head else -1)
        job.counted = node == changed and row >= 0
        _flush(bank, table, inbox)
        outlier = job.outliers + job.doubts > 0 if node == changed else outlier
        node, source = table.nodes[node].next, target
    if row >= 0:
        table.estimates[table.estimate_count - 1][OUTLIER] = outlier


@inline
def _take_back(bank: Bank, table: TrackTable, inbox: Batch, slot: int, message: Message) -> None:
    """Undo the messages after this one, which were wild or only asked for predictions."""
    _flush(bank, table, inbox)
    track = table.tracks[slot]
    chain = track.chain
    keep = history.place_of(table, chain, message.time) if history.reaches(table, chain, message.time) else NONE
    current = keep != NONE and table.nodes[keep].state != NONE
    history.cut_after(table, chain, keep)
    if keep != NONE and not current:
        _replay(bank, table, inbox, slot, keep, -1)
    track.read = message.time if keep == NONE else table.states[table.nodes[keep].state].read


@routine
def _skip(table: TrackTable, slot: int, seconds: float) -> None:
    """Put a track's whole past later."""
    track, node = table.tracks[slot], table.tracks[slot].chain.first
    track.read, track.chain.marked_at = track.read + seconds, track.chain.marked_at + seconds
    while node != NONE:
        table.nodes[node].time += seconds
        if table.nodes[node].state != NONE:
            state = table.states[table.nodes[node].state]
            state.time, state.read, state.born = state.time + seconds, state.read + seconds, state.born + seconds
            state.fixed, state.doubted = state.fixed + seconds, state.doubted + seconds
        node = table.nodes[node].next


@inline
def _take(bank: Bank, table: TrackTable, inbox: Batch, row: int) -> Reason:
    message = inbox.messages[row]
    reason = check_sensors(table, inbox, message)
    if reason != Reason.ACCEPTED:
        return reason
    is_keyed = message.slot != FOREIGN and not message.is_scan
    is_fresh = is_keyed and not table.tracks[message.slot].listed
    reason = decide(inbox, row, is_fresh, True, message.readings == 0 and not message.is_scan)
    if reason != Reason.ACCEPTED:
        return reason
    if message.skipped and is_keyed and not is_fresh:
        _flush(bank, table, inbox)
        _skip(table, message.slot, message.skipped)
    note_places(table, inbox, message)
    _expire(bank, table, inbox, not math.isnan(message.arrival), row)

    if message.slot == FOREIGN:
        return Reason.ELSEWHERE
    if message.is_scan:
        return Reason.ACCEPTED

    slot, time = message.slot, message.time
    track = table.tracks[slot]
    chain = track.chain
    if track.waiting or table.job_count == WIDTH:
        _flush(bank, table, inbox)
    if not track.listed:
        if message.readings == 0 and not table.has_initial:
            return Reason.NO_READING
        if table.queue.length >= table.max_keys:
            return Reason.TOO_MANY_KEYS
        track.read = time
    elif message.rewinds or (message.readings and track.read <= time < table.nodes[chain.head].time - table.lateness):
        _take_back(bank, table, inbox, slot, message)
        chain.published = -math.inf if message.rewinds else chain.published
    elif not history.reaches(table, chain, time):
        message.disordered = 1
        return Reason.LATE
    elif time - track.read > table.end_after:
        if message.readings == 0:
            return Reason.NO_READING
        _announce(bank, table, inbox, slot, ENDED, row, table.end_after)

    before = history.place_of(table, chain, time)
    if message.readings and table.nodes[before].time == time and is_repeat(table, inbox, before, message):
        return Reason.DUPLICATE
    if message.readings or not track.listed:
        track.read = max(track.read, time)
        silence.hear(table.queue, table.tracks, slot, inbox.timekeeper[0].clock.elapsed)
    node = history.insert(table, chain, before, message, inbox.columns)
    if message.readings == 0:  # a reading may yet come from before the time that it asks about
        chain.held_until = max(chain.held_until, time + table.lateness)
    is_past = table.nodes[chain.head].time < chain.published
    if node == chain.head:
        source = history.adopt_head(table, chain)
        _queue(table, slot, node, source, table.nodes[node].state, -1 if is_past else row)
    else:
        _flush(bank, table, inbox)
        _replay(bank, table, inbox, slot, node, -1 if is_past else row)
    if is_past:  # a later time has been published, so this is a better prediction for that time
        _announce(
            bank,
            table,
            inbox,
            slot,
            COASTING if chain.published - track.read >= table.coast_after else CONFIRMED,
            row,
            0.0,
        )
    return Reason.ACCEPTED


@kernel
def advance(bank: Bank, table: TrackTable, inbox: Batch, first: int, stop: int, ticked: float, ending: int) -> int:
    """End a track, let seconds of live time pass, and take messages, each if asked.

    Returns the row to go on from. That is before `stop` after a scan, or when unlabelled tracks are due to be lost.
    """
    table.estimate_count = table.unstarted = 0
    run_requests(bank, table, inbox)
    if ending != NO_SLOT:
        _announce(bank, table, inbox, ending, ENDED, 0, 0.0)
        _drop(table, ending)
    if ticked > 0.0:
        inbox.timekeeper[0].clock.elapsed += ticked
        _expire(bank, table, inbox, True, 0)
    for row in range(first, stop):
        if is_new(inbox, row):
            reason = _take(bank, table, inbox, row)
            if reason != Reason.ACCEPTED:  # the step may have marked a fault already
                inbox.messages[row].reason = reason.value
            elif inbox.messages[row].left_out:
                table.sensors[inbox.messages[row].left_out_of].fit.left_out += inbox.messages[row].left_out
            if inbox.messages[row].is_scan or inbox.timekeeper[0].clock.elapsed > table.wake_at:
                stop = row + 1
                break
    _flush(bank, table, inbox)
    return stop
