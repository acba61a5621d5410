"""Whether a source's clock is off, and by how much.

Nothing arrives before it is sent, so a time that is ahead of its arrival is wrong at once. One that is behind may be a
backlog. A backlog comes faster than it was made, where a wrong clock stays behind by the same amount.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.stream.inbox import Message
from kalmix.engine.stream.time.records import Source, Timekeeper, Timeline

FIRST_DATE = 1e9  # a clock that was never set counts from 1970, 1980 or 2000
ABSURD = 10 * 365 * 86400.0  # no log has such a gap
RUN = 3  # messages
LONGEST_LATENCY = 120.0  # a source that is always further behind has a wrong clock, even if it harms no other
_SLOWEST = 0.2  # of the time that passes, the most that a running clock loses
_ZONE, _FURTHEST_ZONE = 1800.0, 14 * 3600.0


@inline
def source_of(keeper: Timekeeper, line: Timeline, sensor: int) -> Source:
    if not line.sources:
        keeper.source_rows += 1
        line.sources = keeper.source_rows
    return keeper.sources[line.sources][sensor]


@inline
def _zone(lead: float, tolerance: float) -> float:
    """The time zone that would explain it, or 0."""
    zone = _ZONE * math.floor(lead / _ZONE + 0.5)
    return zone if abs(zone) <= _FURTHEST_ZONE and abs(lead - zone) <= tolerance else 0.0


@inline
def _settled(keeper: Timekeeper, sensor: int, lead: float, tolerance: float) -> float:
    """The offset for a lead. One that is already known comes first, so that sources on one clock stay in step."""
    for other in range(keeper.sensor_count):
        known = keeper.sensors[(sensor + other) % keeper.sensor_count].offset
        if known and abs(lead - known) <= tolerance:
            return known
    return _zone(lead, tolerance) or lead + keeper.sensors[sensor].latency


@inline
def _keeps_pace(source: Source, own: float, lead: float, reference: float, tolerance: float) -> bool:
    """Note a message that is out of step. True once its source has stayed so while time passed."""
    slack = _SLOWEST * (reference - source.run_since)
    if not (source.run_count and own >= source.last and -tolerance - slack <= lead - source.run_lead <= tolerance):
        source.run_count, source.run_lead, source.run_since = 1, lead, reference
    source.run_count += own > source.last and reference > source.run_since
    passed = reference - source.run_since
    is_close = passed >= 0.5 and abs(lead - source.run_lead) <= 0.1 * passed
    return source.run_count >= RUN and (is_close or passed >= 2.0 * tolerance)


@inline
def _is_far_behind(keeper: Timekeeper, line: Timeline, time: float, received: float) -> bool:
    """Whether it is worth correcting, if its clock is the cause."""
    return received - time > max(LONGEST_LATENCY, keeper.lateness) or line.newest - time > keeper.lateness


@inline
def _has_stopped(keeper: Timekeeper, line: Timeline, source: Source, own: float, reading: float) -> bool:
    """Whether new readings keep coming with one time, for a key that was on time. A repeated reading is only stale."""
    if own != source.last or not line.received - line.newest <= keeper.tolerance:
        source.stopped = 0
    source.stopped += own == source.last and reading != source.reading
    source.reading = reading
    return source.stopped >= RUN - 1


@routine
def by_arrival(
    keeper: Timekeeper, line: Timeline, source: Source, message: Message, received: float, reading: float
) -> float:
    own, tolerance, offset = message.time, keeper.tolerance, source.offset
    lead, known = own - received, keeper.sensors[message.sensor].offset
    excess, is_unset = lead - offset, own < FIRST_DATE <= received
    if _has_stopped(keeper, line, source, own, reading) and (offset or _is_far_behind(keeper, line, own, received)):
        return lead + keeper.sensors[message.sensor].latency
    if (
        abs(excess) > tolerance
        and lead <= tolerance
        and not is_unset
        and (offset < 0.0 < excess or -lead < 0.1 * -excess)
    ):
        offset, excess = 0.0, lead  # it has been set right
    if tolerance < excess <= 2.0 * tolerance:  # a clock that runs fast is slewed, as a step would jolt the track
        return lead - tolerance
    if excess >= -tolerance:
        source.run_count = 0
        return _settled(keeper, message.sensor, lead, tolerance) if excess > tolerance else offset
    is_late = line.newest - (own - offset) > keeper.lateness
    # So is one that is known to be off and falls behind, rather than lose its messages until it is found again.
    if offset and is_late and -excess - 2.0 * tolerance < own - source.last <= LONGEST_LATENCY:
        return lead + keeper.sensors[message.sensor].latency
    is_new = not line.heard >> message.sensor % 63 & 1
    is_plain = (is_unset and (own <= source.last or offset > -ABSURD)) or (is_new and _zone(lead, tolerance) != 0.0)
    matters = _is_far_behind(keeper, line, own - offset, received)
    if not matters:
        source.run_count = 0
    if (
        is_plain
        or (known and abs(lead - known) <= tolerance)
        or (matters and _keeps_pace(source, own, lead, received, tolerance))
    ):
        return _settled(keeper, message.sensor, lead, tolerance)
    return offset


@routine
def by_others(keeper: Timekeeper, line: Timeline, source: Source, message: Message, is_doubted: bool) -> float:
    """With no arrival to go by, the key's time stands in for it. A source that is alone can only be absurdly wrong."""
    own, clock, offset = message.time, keeper.clock, source.offset
    # A source that has fallen behind its own times leaves its key standing, so only the other keys can show its pace.
    is_stuck = line.sensor == message.sensor and own - offset < line.newest - keeper.lateness < clock.now
    now = max(clock.now, line.newest) if is_stuck else clock.now if math.isnan(line.newest) else line.newest
    lead, tolerance = own - now, max(keeper.tolerance, 2.0 * line.step)
    if abs(lead) < 0.1 * abs(lead - offset) or abs(lead) <= tolerance < abs(lead - offset):  # it has been set right
        offset = 0.0
    has_restarted = offset < -ABSURD and own < min(FIRST_DATE, source.last - keeper.lateness)
    is_absurd = (has_restarted or abs(lead - offset) > ABSURD) and abs(own - clock.now) > ABSURD
    if is_absurd and clock.steady > 1 and clock.now >= FIRST_DATE:
        return own - max(now + (line.step if line.sensor == message.sensor else 0.0), clock.now)
    if not (is_doubted or lead - offset < -keeper.lateness):
        source.run_count = 0
    elif _keeps_pace(source, own, lead, now, tolerance):
        return _zone(lead, tolerance) or lead
    return offset
