"""The pipeline's own time follows small steps at once, and a leap only when other messages bear the leap out."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.stream.inbox import Message
from kalmix.engine.stream.time.records import Clock, Timekeeper

_CONFIRMATIONS = 3


@inline
def _move(clock: Clock, message: Message, time: float) -> None:
    if math.isnan(message.arrival):
        clock.elapsed += max(time - clock.now, 0.0)
    clock.now = time


@inline
def observe(keeper: Timekeeper, message: Message, received: float) -> None:
    clock, near, time = keeper.clock, keeper.near, message.time
    if math.isnan(clock.now):
        clock.now = time
    if abs(time - clock.now) <= near:
        clock.run_count = 0
        clock.steady += 1
        if time > clock.now:
            clock.pause = max(time - clock.now, 0.9 * clock.pause)
            _move(clock, message, time)
        return
    if time < clock.now <= received + keeper.tolerance:  # a backlog
        return
    if clock.run_count == 0 or time < clock.run_last - near:
        clock.run_count, clock.run_sensor, clock.run_first, clock.run_last = 0, message.sensor, time, time
    clock.run_count += 1
    # The run must outlast the pauses of the other sources, or they may just not have spoken yet.
    lasting = clock.run_count >= _CONFIRMATIONS and time - clock.run_first >= min(3.0 * clock.pause, near)
    if lasting or message.sensor != clock.run_sensor or abs(time - message.arrival) <= near:
        _move(clock, message, min(time, clock.run_last + near))
        clock.steady = 0
    clock.run_last = time
