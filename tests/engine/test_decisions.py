import numpy as np
import pytest

from kalmix import ConfigError
from tests.support import GPS, engine, feed_all, tracker


def listening(subject):
    events = []
    subject.on_event = events.append
    return subject, events


def test_an_alarm_gives_an_event_only_when_it_is_crossed():
    settings = {"kind": "drift", "rates": [0.5, 0.5], "bands": {}, "alarms": {"high": {"above": 0.8, "clear": 0.3}}}
    subject, events = listening(engine(**settings))
    estimates = feed_all(subject, [{"value": bit} for bit in (1, 1, 0, 1, 1, 0, 0, 0)])
    assert [estimate["alarms"]["high"] for estimate in estimates] == [False, *[True] * 5, False, False]
    assert [(e["event"], e["active"], e["seq"], e["value"]) for e in events] == [
        ("high", True, 2, 0.875),
        ("high", False, 7, estimates[6]["probability"]),
    ]
    assert [estimate["band"] for estimate in estimates[1:3]] == ["likely", "possible"]

    restored, later = listening(engine(**settings))
    feed_all(subject, [{"value": 1}] * 3)
    restored.restore(subject.snapshot())
    assert (restored.feed({"value": 1})[0]["alarms"], later) == ({"high": True}, [])


def test_a_track_clears_its_alarm_when_it_ends():
    subject, events = listening(tracker(target="aircraft", alarms={"west": {"of": "x", "below": -100}}))
    feed_all(subject, [{"time": 0, "x": -500, "y": 0}, {"time": 1000, "x": 0, "y": 0}])
    assert [(event["time"], event["active"]) for event in events] == [(0, True), (180, False)]


def test_an_alarm_on_an_unknown_field_is_refused():
    with pytest.raises(ConfigError, match=r"alarms\.a\.of: .*did you mean `upper_bound`"):
        engine(kind="proportion", alarms={"a": {"of": "upper", "above": 1}})


def test_a_sensor_that_stops_fitting_raises_an_alarm_and_clears_it():
    rng, steps = np.random.default_rng(0), 20_000
    noise = rng.normal(0, 10, (2, steps))
    noise[:, rng.random(steps) < 0.02] *= 50
    noise[:, 10_001:11_000:2] *= 4
    subject, events = listening(tracker({"a": GPS, "b": GPS}, target="aircraft"))
    subject.feed_table(
        {"time": np.arange(steps) / 4, "sensor": ["a", "b"] * (steps // 2), "x": noise[0], "y": noise[1]}
    )
    assert [(e["event"], e["active"]) for e in events if e["sensor"] == "b"] == [("misfit", True), ("misfit", False)]
    assert (events[0]["sensor"], events[0]["seq"] // 100, events[-1]["seq"] // 1000) == ("b", 100, 11)
