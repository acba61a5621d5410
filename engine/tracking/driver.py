"""Take messages in order, and deal those of different tracks into lanes."""

import math

from kalmix.engine import history, silence
from kalmix.engine.clock import exposes_wild_head, observe
from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.lanes import WIDTH
from kalmix.engine.compiled.memory import prefetch
from kalmix.engine.compiled.struct import Ref
from kalmix.engine.history import NONE
from kalmix.engine.inbox import FOREIGN, is_new
from kalmix.engine.reasons import Reason
from kalmix.engine.silence import NO_SLOT
from kalmix.engine.tracking.admit import check_sensors, is_repeat, note_places, runs_ahead
from kalmix.engine.tracking.errands import run_errands
from kalmix.engine.tracking.report import OUTLIER
from kalmix.engine.tracking.spec import COASTING, ENDED
from kalmix.engine.tracking.step import step

_SPARE_STATE = 1  # takes a prediction that is published but not kept


@inline
def _flush(bank: Ref, book: Ref, inbox: Ref) -> None:
    if book.job_count:
        step(bank, book, inbox)


@inline
def _queue(book: Ref, slot: int, node: int, source: int, target: int, row: int) -> Ref:
    """Give a job the next lane. It is to publish an estimate unless `row` is negative."""
    job = book.jobs[book.job_count]
    book.job_count += 1
    job.slot, job.node, job.source, job.target, job.row = slot, node, source, target, row
    job.time, job.counted, job.estimate, job.window = book.nodes[node].time, 1, -1, 0
    if row >= 0:
        job.estimate = book.estimate_count
        book.estimate_count += 1
    book.tracks[slot].waiting = 1
    for offset in range(0, book.states.stride, 64):  # it arrives while the other lanes are being filled
        prefetch(book.states[source], offset)
        prefetch(book.states[target], offset)
    return job


@routine
def _announce(bank: Ref, book: Ref, inbox: Ref, slot: int, status: int, row: int, silent_for: float) -> None:
    """Publish a silent track's prediction for the moment that it began to coast, or ended."""
    _flush(bank, book, inbox)
    track = book.tracks[slot]
    head = book.nodes[track.chain.head]
    job = _queue(book, slot, NONE, head.state, _SPARE_STATE, row)
    job.status, job.time = status, max(head.time, track.read + silent_for)
    _flush(bank, book, inbox)


@inline
def _drop(book: Ref, slot: int) -> None:
    silence.remove(book.ledger.queue, book.tracks, slot)
    history.cut_after(book, book.tracks[slot].chain, NONE)
    book.dropped[book.dropped_count] = slot
    book.dropped_count += 1


@routine
def _expire(bank: Ref, book: Ref, inbox: Ref, live: bool, row: int) -> None:
    queue, clock = book.ledger.queue, book.ledger.clock
    while True:
        if queue.oldest != NO_SLOT and clock.elapsed - book.tracks[queue.oldest].heard > book.end_after:
            slot, status, limit = queue.oldest, ENDED, book.end_after
        elif queue.cursor != NO_SLOT and clock.elapsed - book.tracks[queue.cursor].heard > book.coast_after:
            slot, status, limit = queue.cursor, COASTING, book.coast_after
        else:
            return
        if not live and -clock.near <= clock.now - book.tracks[slot].read < limit - 1e-3:
            silence.hear(
                book.ledger.queue, book.tracks, slot, book.ledger.clock.elapsed
            )  # the clock has just leapt to where this track already was
            continue
        _announce(bank, book, inbox, slot, status, row, limit)
        if status == ENDED:
            _drop(book, slot)
        else:
            queue.cursor = book.tracks[slot].newer


@routine
def _replay(bank: Ref, book: Ref, inbox: Ref, slot: int, changed: int, row: int) -> None:
    """Work a track's states out again from a node on, and publish the newest unless `row` is negative."""
    chain = book.tracks[slot].chain
    node, source = history.rewind(book, chain, changed)
    outlier = False
    while node != NONE:
        target = book.nodes[node].state or book.nodes[chain.head].state
        job = _queue(book, slot, node, source, target, row if node == chain.head else -1)
        job.counted = node == changed and row >= 0
        _flush(bank, book, inbox)
        outlier = job.outliers > 0 if node == changed else outlier
        node, source = book.nodes[node].next, target
    if row >= 0:
        book.estimates[book.estimate_count - 1][OUTLIER] = outlier


@inline
def _take_back(bank: Ref, book: Ref, inbox: Ref, slot: int, message: Ref) -> None:
    """Undo the messages that a wild clock put after this one."""
    track = book.tracks[slot]
    chain, head = track.chain, book.nodes[track.chain.head]
    if head.sensor != message.sensor:
        track.distrusted, track.lead = head.sensor + 1, head.time - message.time
    keep = history.place_of(book, chain, message.time) if history.reaches(book, chain, message.time) else NONE
    current = keep != NONE and book.nodes[keep].state != NONE
    history.cut_after(book, chain, keep)
    if keep != NONE and not current:
        _replay(bank, book, inbox, slot, keep, -1)
    track.read = message.time if keep == NONE else book.states[book.nodes[keep].state].read


@inline
def _take(bank: Ref, book: Ref, inbox: Ref, row: int) -> Reason:
    message = inbox.messages[row]
    reason = check_sensors(book, inbox, message)
    if reason != Reason.ACCEPTED:
        return reason
    note_places(book, inbox, message)
    observe(book.ledger.clock, message)
    _expire(bank, book, inbox, not math.isnan(message.arrival), row)

    if message.slot == FOREIGN:
        return Reason.ELSEWHERE
    if message.is_scan:
        return Reason.ACCEPTED

    slot, time = message.slot, message.time
    track = book.tracks[slot]
    chain = track.chain
    if track.waiting or book.job_count == WIDTH:
        _flush(bank, book, inbox)
    if not track.listed:
        if message.readings == 0 and not book.has_initial:
            return Reason.NO_READING
        if book.ledger.queue.length >= book.max_keys:
            return Reason.TOO_MANY_KEYS
        track.read, track.distrusted = time, 0
    elif book.nodes[chain.head].time - time > book.lateness or not history.reaches(book, chain, time):
        message.disordered = 1
        if not (message.readings and exposes_wild_head(book, chain, message)):
            return Reason.LATE
        _flush(bank, book, inbox)
        _take_back(bank, book, inbox, slot, message)
    elif runs_ahead(book, track, message):
        return Reason.CLOCK_AHEAD
    elif time - track.read > book.end_after:
        if message.readings == 0:
            return Reason.NO_READING
        _announce(bank, book, inbox, slot, ENDED, row, book.end_after)

    before = history.place_of(book, chain, time)
    if message.readings and book.nodes[before].time == time and is_repeat(book, inbox, before, message):
        return Reason.DUPLICATE
    if message.readings or not track.listed:
        track.read = max(track.read, time)
        silence.hear(book.ledger.queue, book.tracks, slot, book.ledger.clock.elapsed)
    node = history.insert(book, chain, before, message, inbox.columns)
    if node == chain.head:
        source = history.adopt_head(book, chain)
        _queue(book, slot, node, source, book.nodes[node].state, row)
    else:
        _flush(bank, book, inbox)
        _replay(bank, book, inbox, slot, node, row)
    return Reason.ACCEPTED


@kernel
def advance(bank: Ref, book: Ref, inbox: Ref, first: int, stop: int, ticked: float, ending: int) -> int:
    """End a track, let seconds of live time pass, and take messages, each if asked.

    Returns the row to go on from. That is before `stop` after a scan, or when unlabelled tracks are due to be lost.
    """
    book.estimate_count = book.unstarted = 0
    run_errands(bank, book, inbox)
    if ending != NO_SLOT:
        _announce(bank, book, inbox, ending, ENDED, 0, 0.0)
        _drop(book, ending)
    if ticked > 0.0:
        book.ledger.clock.elapsed += ticked
        _expire(bank, book, inbox, True, 0)
    for row in range(first, stop):
        if is_new(inbox, row):
            inbox.messages[row].reason = _take(bank, book, inbox, row).value
            if inbox.messages[row].is_scan or book.ledger.clock.elapsed > book.ledger.wake_at:
                stop = row + 1
                break
    _flush(bank, book, inbox)
    return stop
