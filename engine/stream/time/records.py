"""What a pipeline knows of time: its own, each key's, and that of each source whose clock is in doubt.

A source is one sensor's messages for one key, since each phone has its own clock. All of a sensor's scans are one.
"""

from kalmix.engine.compiled.struct import Array, Rows, Struct


class Clock(Struct):
    """The pipeline's own, which one wild source cannot move."""

    elapsed: float  # it only grows, and measures silence: by the messages' times in a replay, and by ticks when live
    now: float  # the time that the messages agree on
    pause: float  # the longest recent step
    steady: int  # messages near `now` since it last leapt
    run_count: int  # the present run of messages far from `now`
    run_sensor: int
    run_first: float
    run_last: float


class Wall(Struct):
    """How far arrival times can be believed. A simulation or a recording may be sent faster than real time."""

    is_dated: int  # some message had a date, so one with none comes from a clock that was never set
    first: float  # the arrivals that began and ended the last spell of messages that were on time
    last: float
    is_proved: int  # that spell lasted
    lead: float  # of the furthest time yet over its arrival
    led_at: float
    hurried: int  # messages in a row that ran further ahead, faster than a clock can


class Timeline(Struct):
    """One key's."""

    newest: float
    received: float  # the arrival of the message that had it
    sensor: int
    step: float  # the usual one between its times
    gap_from: float  # its last gap, which a backlog may fill or a wild time may have made
    gap_to: float
    gap_sensor: int
    heard: int  # a bit for each sensor
    sources: int  # its row of them, if it has needed one


class Source(Struct):
    offset: float  # its clock less the true time
    last: float  # by its own clock
    reading: float  # the sum of that message's values, which tells a repeat from a clock that has stopped
    stopped: int  # new readings in a row with that same time
    run_count: int  # its present run of messages that are out of step by much the same amount
    run_lead: float
    run_since: float
    resumed: int  # messages in a row that went on from before its key's last gap


class Sensor(Struct):
    offset: float  # the last that was found, since many keys may be timed by one clock
    latency: float


class News(Struct):
    row: int
    sensor: int
    offset: float
    time: float


class Timekeeper(Struct):
    clock: Clock
    wall: Wall
    tolerance: float  # a clock that is ahead by no more is right
    lateness: float
    near: float  # a larger step of the pipeline's time is a leap
    doubts_after: float  # a leap that only another sensor claims is not believed beyond this: for a key, and for scans
    doubts_scans_after: float
    timelines: Rows[Timeline]  # that of the scans, and then one for each slot
    sources: Rows[Array[Source]]
    source_rows: int
    sensors: Rows[Sensor]
    sensor_count: int
    news: Rows[News]  # offsets that were found or lost in this batch
    news_count: int
