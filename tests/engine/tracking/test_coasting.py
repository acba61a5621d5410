"""Where a silent target is said to be."""

import numpy as np
import pytest

from tests.support import feed_all, tracker


def drive(subject, speed):
    feed_all(subject, [{"time": time, "x": speed * time, "y": 0} for time in range(-60, 1, 2)])
    return subject


def car(**settings):
    return drive(tracker(target="vehicle", coast_after=1200, end_after=7200, **settings), 15)


def test_a_silent_car_comes_to_rest_and_its_covariance_holds_all_that_it_could_have_done():
    subject = car()
    other = [{"time": time, "key": "other", "x": 0, "y": 0} for time in range(100, 7500, 100)]
    estimates = [e for e in feed_all(subject, other) if e["key"] == "default"]
    assert [e["status"] for e in estimates] == ["coasting", "ended"]
    for e in estimates:
        P = np.array(e["covariance"])
        assert 0 < e["x"] < 2000 and abs(e["vx"]) < 0.01 and np.linalg.eigvalsh(P).min() > 0
        assert np.sqrt(P.diagonal()[:2]).max() < 0.52 * 60 * e["time"] and np.sqrt(P.diagonal()[2:]).max() < 31
        for x, y in (15 * e["time"], 0), (0, 0), (0, 15 * e["time"]):
            miss = np.array([x - e["x"], y - e["y"]])
            assert miss @ np.linalg.solve(P[:2, :2], miss) < 5.99


def test_messages_with_no_reading_do_not_carry_it_off():
    estimates = feed_all(car(), [{"time": time} for time in range(300, 7000, 300)])
    assert max(abs(e["x"]) for e in estimates if e["status"] == "coasting") < 2000


@pytest.mark.parametrize(("target", "speed", "gap"), [("aircraft", 240, 120), ("vessel", 8, 900)])
def test_an_airliner_and_a_ship_go_straight_on(target, speed, gap):
    ours, textbook = (
        drive(tracker(target=target, coast_after=limit, end_after=4 * gap), speed).feed({"time": gap})[-1]
        for limit in (gap / 2, 2 * gap)
    )
    assert (ours["status"], textbook["status"]) == ("coasting", "confirmed")
    assert (ours["x"], ours["vx"]) == (textbook["x"], textbook["vx"])


def test_the_next_reading_meets_the_filter_unchanged():
    messages = [{"time": 500}, {"time": 600, "x": 9000, "y": 0}]
    faded, plain = (
        feed_all(drive(tracker(target="vehicle", coast_after=limit, end_after=7200), 15), messages)
        for limit in (100, 1200)
    )
    assert faded[-2]["x"] < plain[-2]["x"]
    assert all(faded[-1][name] == plain[-1][name] for name in ("x", "vx", "covariance"))


def test_the_textbook_filter_goes_straight_on():
    modes = {"straight": {"model": "constant_velocity", "noise": 0.1}}
    assert car(outliers="keep", modes=modes).feed({"time": 3000})[-1]["x"] == pytest.approx(45_000, rel=0.01)


def test_a_restart_changes_nothing():
    old, new = car(), tracker(target="vehicle", coast_after=1200, end_after=7200)
    old.feed({"time": 600})
    new.restore(old.snapshot())
    assert new.feed({"time": 2000}) == old.feed({"time": 2000})
