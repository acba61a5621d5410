"""From what a message's clock says to the time that its estimator uses."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.stream.inbox import FOREIGN, Batch, Message
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.time.clock import observe
from kalmix.engine.stream.time.offsets import ABSURD, FIRST_DATE, LONGEST_LATENCY, RUN, by_arrival, by_others, source_of
from kalmix.engine.stream.time.records import Source, Timekeeper, Timeline

_GAP = 3.0  # usual steps
_LONGEST_WAIT = 3600.0  # for the backlog of a gap; and for a source that was on time to speak again


@inline
def _is_on_the_wall(keeper: Timekeeper, own: float, received: float) -> bool:
    """Whether arrivals are the measure of time: not for times counted from zero, nor for a fast simulation."""
    wall, lead = keeper.wall, own - received
    wall.is_dated |= own >= FIRST_DATE or received < FIRST_DATE
    if received - wall.last > _LONGEST_WAIT:
        wall.first, wall.is_proved = received, 0
    if abs(lead) <= keeper.tolerance:
        wall.last = received
        wall.is_proved |= received - wall.first >= 2.0 * keeper.tolerance
    passed = received - wall.led_at
    if lead > 0.0 and lead - wall.lead > 0.5 * passed:
        wall.hurried, wall.lead, wall.led_at = wall.hurried + 1, lead, received
    elif passed > _LONGEST_WAIT or wall.is_proved:
        wall.hurried, wall.lead, wall.led_at = 0, 0.0, received
    is_played = wall.hurried >= 2 and not wall.is_proved and lead < ABSURD
    return wall.is_dated and not is_played  # type: ignore[return-value]


@inline
def wait_of(inbox: Batch, message: Message) -> float:
    """For a message with no time that waited out an outage, how long it may have waited; else 0."""
    wait = message.arrival - message.stamp
    return wait if wait > LONGEST_LATENCY and not (message.has_time or inbox.is_led) else 0.0


@inline
def _begin(keeper: Timekeeper, line: Timeline) -> None:
    line.newest, line.received, line.step, line.heard = math.nan, math.nan, 0.0, 0
    line.gap_from = line.gap_to = math.nan
    for sensor in range(keeper.sensor_count if line.sources else 0):
        source = keeper.sources[line.sources][sensor]
        source.offset, source.last, source.reading = 0.0, 0.0, 0.0
        source.run_count = source.resumed = source.stopped = 0


@inline
def _is_gap(keeper: Timekeeper, line: Timeline, step: float) -> bool:
    return step > max(_GAP * line.step, keeper.lateness)


@inline
def _is_doubted(keeper: Timekeeper, line: Timeline, source: Source, message: Message) -> bool:
    """Whether it would drag its key to a time that the key's last sensor knew nothing of.

    The tracks that a scan ends cannot be taken back, so its leap must be borne out by the next even if it is alone.
    """
    time, is_unproved = message.time - source.offset, message.is_scan > 0 and source.run_count == 0
    most = keeper.doubts_scans_after if message.is_scan else keeper.doubts_after
    is_alone = time - max(line.newest, keeper.clock.now) > most and keeper.clock.steady > 1
    return is_alone and (line.sensor != message.sensor or is_unproved) and _is_gap(keeper, line, time - line.newest)


@inline
def _reading(inbox: Batch, message: Message) -> float:
    total = 0.0
    for column in range(inbox.columns):
        total += 0.0 if math.isnan(message.values[column]) else message.values[column]
    return total


@routine
def _note_offset(keeper: Timekeeper, at: int, row: int, sensor: int, offset: float, time: float) -> None:
    """It is news when a sensor's clock is found to be off, or right again, but not for each key that shares it."""
    known, source = keeper.sensors[sensor], source_of(keeper, keeper.timelines[at], sensor)
    is_found = source.offset == 0.0 and abs(offset - known.offset) > keeper.tolerance * (known.offset != 0.0)
    is_own = source.offset != 0.0 and source.offset == known.offset
    if (is_found and offset) or (is_own and not offset):
        news = keeper.news[keeper.news_count]
        news.row, news.sensor, news.offset, news.time = row, sensor, offset, time
        keeper.news_count += 1
    if (is_found and offset) or is_own:
        known.offset = offset
    source.offset, source.run_count = offset, 0


@routine
def _correct(inbox: Batch, at: int, row: int, received: float, is_ordered: bool) -> Reason:
    """For a message that is out of step, or whose key has had one. `received` is NaN if it is no guide."""
    keeper, message = inbox.timekeeper[0], inbox.messages[row]
    line, own = keeper.timelines[at], message.time
    source = source_of(keeper, line, message.sensor)
    before, is_played = source.offset, keeper.wall.hurried >= 2
    is_doubted = math.isnan(received) and not is_played and _is_doubted(keeper, line, source, message)
    if not math.isnan(received):
        offset = by_arrival(keeper, line, source, message, received, _reading(inbox, message))
        # It is on time, so its key must be in the future.
        message.rewinds = abs(own - offset - received) <= keeper.tolerance < line.newest - received - keeper.lateness
    elif is_ordered and own - before < line.newest - keeper.lateness and _resumes(keeper, line, message, own - before):
        offset, message.rewinds = before, 1
        if line.gap_sensor != message.sensor:
            _note_offset(keeper, at, row, line.gap_sensor, line.newest - (own - before), own - before)
    else:
        offset = 0.0 if is_played else by_others(keeper, line, source, message, is_doubted)
    message.time, source.last = own - offset, own
    if offset != before:
        if offset < before and own - before > line.newest and line.sensor == message.sensor:
            message.skipped = before - offset  # the key has so far gone by this clock
        _note_offset(keeper, at, row, message.sensor, offset, message.time)
    elif is_doubted:
        return Reason.CLOCK_AHEAD
    return Reason.ACCEPTED


@inline
def _resumes(keeper: Timekeeper, line: Timeline, message: Message, time: float) -> bool:
    """Whether a source goes on from where its key was before a leap, which shows the leap to be wild."""
    if not line.gap_from < time < line.gap_to - keeper.lateness:
        return False
    source = source_of(keeper, line, message.sensor)
    is_first = line.gap_from == -math.inf and not time < FIRST_DATE <= line.newest < 2.0 * FIRST_DATE
    is_plain = (is_first or time - line.gap_from <= keeper.near) and line.gap_to - time > keeper.near
    goes_on = message.time > source.last >= line.gap_from and not _is_gap(
        keeper, line, 2.0 * (message.time - source.last)
    )
    source.resumed = source.resumed + 1 if goes_on else 1
    return is_plain or source.resumed >= RUN


@inline
def _advance(keeper: Timekeeper, line: Timeline, message: Message, received: float) -> None:
    step = message.time - line.newest - message.skipped
    if line.newest < FIRST_DATE <= message.time and step > ABSURD:  # its clock has been set
        step = line.step if math.isnan(received - line.received) else received - line.received
        message.skipped = message.time - line.newest - step
    if message.skipped and abs(keeper.clock.now - line.newest) <= keeper.near:
        keeper.clock.now += message.skipped
    if math.isnan(step):
        line.gap_from, line.gap_to, line.gap_sensor = -math.inf, message.time, message.sensor
    elif message.rewinds:
        line.gap_from = line.gap_to = math.nan
    elif _is_gap(keeper, line, step):
        line.gap_from, line.gap_to, line.gap_sensor = message.time - step, message.time, message.sensor
        message.awaited = min(step, _LONGEST_WAIT) if line.step or step > keeper.near else 0.0
        line.step = 2.0 * line.step or step
    elif step > 0.0:
        line.step = max(step, 0.9 * line.step)
        line.gap_from = math.nan if line.gap_from == -math.inf else line.gap_from
    if message.rewinds or not step < 0.0:
        line.received = line.received if message.time == line.newest else received
        line.newest, line.sensor = message.time, message.sensor


@inline
def decide(inbox: Batch, row: int, is_fresh: bool, is_ordered: bool, is_question: bool) -> Reason:
    """Set the message's `time`, and say how that stands to its key's.

    `is_fresh`: the key holds no belief. `is_question`: the message only asks for the belief at some time.
    """
    keeper, message = inbox.timekeeper[0], inbox.messages[row]
    if inbox.is_timed:
        return Reason.ACCEPTED
    own, at = message.time, 0 if message.is_scan else message.slot + 1
    received = message.stamp if math.isnan(message.arrival) else message.arrival
    guide = (
        received if not math.isnan(received) and (is_question or _is_on_the_wall(keeper, own, received)) else math.nan
    )
    if message.slot == FOREIGN and not message.is_scan:  # its clock is known only in its own partition
        if not own - guide > keeper.tolerance:
            observe(keeper, message, guide)
        return Reason.ACCEPTED
    line = keeper.timelines[at]
    if is_fresh:
        _begin(keeper, line)
    if wait_of(inbox, message) and own < line.newest:  # a queue keeps its order
        message.time = own = min(line.newest, message.arrival)
    if is_question:
        message.time -= keeper.sources[line.sources][message.sensor].offset * message.has_time
        if not message.time - guide > keeper.tolerance:
            observe(keeper, message, guide)
        return Reason.ACCEPTED

    if message.fold:  # of the two times that a local one can be, the first that is not in the past
        past = (
            (keeper.clock.now if is_fresh else line.newest) - own
            if math.isnan(guide)
            else guide - own - message.fold / 2.0
        )
        message.time = own = own + message.fold * (keeper.lateness < past < message.fold + keeper.near * (not is_fresh))
    reason, behind = Reason.ACCEPTED, line.newest - own
    if math.isnan(guide):
        is_sound = not (
            behind > keeper.lateness or -behind > keeper.doubts_scans_after or abs(own - keeper.clock.now) > ABSURD
        )
    else:
        is_sound = -LONGEST_LATENCY <= own - guide <= keeper.tolerance and not behind > keeper.lateness
        is_sound = is_sound and not (keeper.sensors[message.sensor].offset and guide - own > keeper.tolerance)
        if abs(own - guide) <= keeper.tolerance:
            keeper.sensors[message.sensor].latency = max(guide - own, 0.0)
    if message.has_time and (line.sources or not is_sound):
        reason = _correct(inbox, at, row, guide, is_ordered)
    elif not is_sound:
        message.rewinds = line.newest - guide > keeper.tolerance + keeper.lateness
    if reason == Reason.ACCEPTED:
        _advance(keeper, line, message, received)
    line.heard |= 1 << message.sensor % 63
    message.disordered = (is_ordered and line.newest - message.time > keeper.lateness) or message.rewinds
    observe(keeper, message, guide)
    return reason
