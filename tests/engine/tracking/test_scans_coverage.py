"""What is learned or declared of where a sensor sees, and how existence follows from it."""

import numpy as np
import pytest

from kalmix.errors import KalmixError
from tests.engine.tracking.test_scans import aircraft, followed, run, scans
from tests.support import GPS

TARGETS = [(5000 + 0j, 50j)]


def beside_a_blind_sensor(**settings):
    blind = [{"time": time / 5 + 0.01, "sensor": "blind", "x": [], "y": []} for time in range(300)]
    slow = list(scans(TARGETS, 60, clutter=2, seen=1, sensor="slow"))[::4]
    return run(aircraft({"slow": GPS, "blind": GPS | settings}), sorted(slow + blind, key=lambda each: each["time"]))


def test_a_fast_sensor_that_sees_nothing_stops_no_track():
    estimates = beside_a_blind_sensor()
    assert followed(estimates, TARGETS) == [[0]]
    assert {each["status"] for each in estimates} == {"confirmed"}
    assert estimates[0]["time"] <= 20 and estimates[-1]["time"] == 56


def test_misses_count_only_within_the_field_of_view():
    away, towards, undeclared = (
        beside_a_blind_sensor(**settings)[0]
        for settings in ({"field_of_view": [180, 30]}, {"field_of_view": [-30, 120]}, {})
    )
    assert towards == undeclared
    assert (away["time"], -away["existence"]) < (towards["time"], -towards["existence"])


def test_a_field_of_view_needs_a_bearing():
    with pytest.raises(KalmixError, match="field_of_view"):
        aircraft({"a": {"model": "radar", "position": [0, 0], "sigma": {"range": 5}, "field_of_view": [0, 90]}})


def test_a_doubted_track_keeps_its_key():
    messages = list(scans(TARGETS, 110, clutter=0, seen=1))
    for message in messages[100:104]:
        message["x"] = message["y"] = []
    estimates = run(aircraft(), messages)
    assert {each["key"] for each in estimates} == {"track-1"}
    assert [each["status"] for each in estimates if each["time"] >= 100][:2] == ["tentative", "confirmed"]


def test_targets_that_meet_slowly_stay_two():
    targets = [(-200j, 5j), (200j, -5j)]
    estimates = run(aircraft(), scans(targets, 80, clutter=0, seen=1))
    assert np.unique([each["key"] for each in estimates], return_counts=True)[1].tolist() == pytest.approx(
        [77, 77], abs=2
    )
