"""A pipeline's own sense of time, which one wild sensor clock cannot move.

`elapsed` only grows, and measures silence: by message time in a replay, and by ticks when live. `now` is the time
that the messages agree on. It follows small steps at once, and a leap only when other messages bear the leap out.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import FLOAT, INT, Ref, struct

CLOCK = struct(
    elapsed=FLOAT,
    now=FLOAT,
    near=FLOAT,  # a larger step is a leap
    pause=FLOAT,  # the longest recent step
    steady=INT,  # messages near `now` since it last leapt
    run_count=INT,  # the present run of messages far from `now`
    run_sensor=INT,
    run_first=FLOAT,
    run_last=FLOAT,
)
_WITNESSES = 3


@inline
def _move(clock: Ref, message: Ref, time: float) -> None:
    if math.isnan(message.arrival):
        clock.elapsed += max(time - clock.now, 0.0)
    clock.now = time


@inline
def agrees(clock: Ref, time: float) -> bool:
    return bool(abs(time - clock.now) <= clock.near)


@inline
def observe(clock: Ref, message: Ref) -> None:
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
    lasting = clock.run_count >= _WITNESSES and time - clock.run_first >= min(3.0 * clock.pause, clock.near)
    if lasting or message.sensor != clock.run_sensor or abs(time - message.arrival) <= clock.near:
        _move(clock, message, min(time, clock.run_last + clock.near))
        clock.steady = 0
    clock.run_last = time
