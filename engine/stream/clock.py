"""A pipeline's own sense of time, which one wild sensor clock cannot move.

`elapsed` only grows, and measures silence: by message time in a replay, and by ticks when live. `now` is the time
that the messages agree on. It follows small steps at once, and a leap only when other messages bear the leap out.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Struct
from kalmix.engine.stream.history import NONE, Chain, History, place_of, reaches
from kalmix.engine.stream.inbox import Message
from kalmix.engine.stream.silence import Queue

_CONFIRMATIONS = 3
_UNSET_CLOCK = 1e9  # a clock that was never set counts from 1970 or 2000


class Clock(Struct):
    elapsed: float
    now: float
    near: float  # a larger step is a leap
    pause: float  # the longest recent step
    steady: int  # messages near `now` since it last leapt
    run_count: int  # the present run of messages far from `now`
    run_sensor: int
    run_first: float
    run_last: float


class Timing(Struct):
    clock: Clock
    queue: Queue


class TimedHistory(History):
    """What every kind's table begins with."""

    timing: Timing


@inline
def _move(clock: Clock, message: Message, time: float) -> None:
    if math.isnan(message.arrival):
        clock.elapsed += max(time - clock.now, 0.0)
    clock.now = time


@inline
def agrees(clock: Clock, time: float) -> bool:
    return abs(time - clock.now) <= clock.near


@inline
def observe(clock: Clock, message: Message) -> None:
    time = message.time
    if math.isnan(clock.now):
        clock.now = time
    if agrees(clock, time):
        clock.run_count = 0
        clock.steady += 1
        if time > clock.now:
            clock.pause = max(time - clock.now, 0.9 * clock.pause)
            _move(clock, message, time)
        return
    if clock.run_count == 0 or time < clock.run_last - clock.near:
        clock.run_count, clock.run_sensor, clock.run_first, clock.run_last = 0, message.sensor, time, time
    clock.run_count += 1
    # The run must outlast the pauses of the other sources, or they may just not have spoken yet.
    lasting = clock.run_count >= _CONFIRMATIONS and time - clock.run_first >= min(3.0 * clock.pause, clock.near)
    if lasting or message.sensor != clock.run_sensor or abs(time - message.arrival) <= clock.near:
        _move(clock, message, min(time, clock.run_last + clock.near))
        clock.steady = 0
    clock.run_last = time


@routine
def exposes_wild_head(table: TimedHistory, chain: Chain, message: Message) -> bool:
    """Whether a message that seems too late shows, rather, that its key was dragged ahead."""
    near = table.timing.clock.near
    head = table.nodes[chain.head]
    if abs(head.time - message.arrival) <= table.lateness:
        return False
    if abs(message.time - message.arrival) <= table.lateness:
        return True
    before = place_of(table, chain, message.time)
    if before == NONE:  # a key of one message has no better claim than this one
        unset = message.time < _UNSET_CLOCK <= head.time < 2e9
        return chain.count == 1 and head.time - message.time > near and not unset
    node = table.nodes[before]
    resumes = 0.0 < message.time - node.time <= near < table.nodes[node.next].time - message.time
    return resumes and reaches(table, chain, message.time)
