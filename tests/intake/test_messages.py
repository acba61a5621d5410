"""How a message's time, key, sensor and fields are read."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from kalmix import Engine
from tests.support import GPS, engine, feed_all, tracker


@pytest.mark.parametrize(
    "time",
    [
        1700000000.5,
        "1700000000.5",
        1700000000500,
        1700000000500000,
        1700000000500000000,
        "2023-11-14T22:13:20.5Z",
        "2023-11-14 22:13:20.500",
        "2023-11-14T23:13:20.5+01:00",
        datetime(2023, 11, 14, 22, 13, 20, 500_000, UTC),
    ],
)
def test_times(time):
    assert engine(kind="mean").feed({"time": time, "value": 1})[0]["time"] == 1700000000.5


def test_messages_with_no_time_are_taken_in_order():
    assert [e["time"] for e in feed_all(engine(kind="mean"), [{"value": 1}] * 3)] == [0, 1, 2]


def test_keys_stay_text():
    keys = ["007", 7, "7", 7.0, "3e4591", None, 'a"\\\n/é😀']
    estimates = feed_all(engine(kind="mean"), [{"key": key, "value": 1} for key in keys])
    assert [e["key"] for e in estimates] == ["007", "7", "7", "7", "3e4591", "default", keys[-1]]


def test_fields_rename_nest_and_convert():
    fields = {"time": {"from": "at", "unit": "ms"}, "key": "who.id", "x": {"from": "p.0", "unit": "km"}, "y": "p.1"}
    (estimate,) = tracker(fields=fields).feed({"at": 1500, "who": {"id": "k"}, "p": [1.5, 2]})
    assert (estimate["time"], estimate["key"], estimate["x"], estimate["y"]) == (
        1.5,
        "k",
        pytest.approx(1500),
        pytest.approx(2),
    )


def test_a_sensor_may_have_its_own_names_for_time_and_key():
    subject = tracker({"a": GPS, "b": GPS | {"fields": {"time": "t", "key": "id", "x": "e", "y": "n"}}})
    estimates = feed_all(subject, [{"time": 1, "key": "k", "x": 0, "y": 0}, {"t": 2, "id": "k", "e": 0, "n": 0}])
    assert [(e["time"], e["key"]) for e in estimates] == [(1, "k"), (2, "k")]


@pytest.mark.parametrize(
    ("message", "reason", "words"),
    [
        ({"x": 1, "y": 2}, "ambiguous_sensor", "could be from left or right"),
        ({"sensor": "lfet", "x": 1}, "unknown_sensor", "did you mean `left`"),
        ({"sensor": "left", "x": True}, "bad_value", "`x` is True"),
        ({"sensor": "right", "x": 300, "y": 0}, "impossible_value", "max_range"),
        ({"sensor": "left", "east": 1}, "no_reading", "the message has sensor, east"),
        ({"sensor": "left", "x": 1, "time": "noon"}, "bad_time", "'noon'"),
        ({"sensor": "left", "x": 1, "key": "k" * 257}, "bad_key", "256"),
        ({"sensor": "left", "x": 1, "key": ["k"]}, "bad_key", "256"),
        ({"sensor": "left", "x": 1, "message_id": {}}, "bad_id", "message_id"),
        ("text", "malformed", "not a mapping"),
    ],
)
def test_a_rejection_names_its_cause(message, reason, words):
    subject, seen = tracker({"left": GPS, "right": GPS | {"max_range": 200}}), []
    subject.on_reject = seen.append
    assert (subject.feed(message), subject.rejected) == ([], {reason: 1})
    assert words in seen[0].detail


def test_a_message_goes_to_the_pipelines_that_can_read_it():
    subject = Engine({"pipelines": {"t": {"kind": "track", "sensors": {"gps": GPS}}, "m": {"kind": "mean"}}})
    estimates = feed_all(subject, [{"x": 1, "y": 2}, {"value": 3}, {"other": 4}, {"pipeline": "z", "value": 3}])
    assert [e["pipeline"] for e in estimates] == ["t", "m"]
    assert subject.rejected == {"no_reading": 1, "no_pipeline": 1}


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_data_frame_with_gaps_and_timestamps(zone):
    times = pd.date_range("2024-01-01", periods=3, freq="s", tz=zone)
    frame = pd.DataFrame({"time": times, "key": [7, 7, 7], "x": [0, np.nan, 2], "y": pd.array([0, None, 0], "Int64")})
    table = tracker().feed_table(frame)
    assert table["time"].tolist() == [time.timestamp() for time in times]
    assert (table["key"].tolist(), table["covariance"].shape) == (["7"] * 3, (3, 4, 4))


def test_an_empty_or_ragged_table():
    assert tracker().feed_table({"x": []})["covariance"].shape == (0, 4, 4)
    with pytest.raises(ValueError, match="one length"):
        tracker().feed_table({"x": [1], "y": [1, 2]})
