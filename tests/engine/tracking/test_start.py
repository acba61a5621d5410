"""Tracks that start from their measurements, and awkward geometry."""

import numpy as np
import pytest

from tests.engine.tracking.twin import measure
from tests.support import GPS, feed_all, state, tracker


def ranger(*position, sigma=0.1):
    return {"model": "radar", "position": list(position), "sigma": {"range": sigma}}


def readings(sensors, path, rng=None, stagger=0.0):
    """A message from each sensor for each (time, state)."""
    for time, truth in path:
        for index, (name, sensor) in enumerate(sensors.items()):
            d, now = len(truth) // 2, np.array(truth, float)
            now[:d] += now[d:] * index * stagger
            yield {"time": time + index * stagger, "sensor": name} | {
                quantity: float(np.real(measure(sensor, quantity, now, d))) + (rng.normal(0, sigma) if rng else 0)
                for quantity, sigma in sensor["sigma"].items()
            }


def line(position, velocity, times):
    return [(t, [*np.add(position, np.multiply(velocity, t)), *velocity]) for t in times]


def nees(estimate, position):
    error = state(estimate)[: len(position)] - position
    return error @ np.linalg.solve(np.array(estimate["covariance"])[: len(error), : len(error)], error)


def test_the_first_covariance_follows_the_geometry():
    radar = {"model": "radar", "position": [0, 0], "sigma": {"range": 10, "azimuth": np.degrees(0.01).item()}}
    (estimate,) = tracker({"radar": radar}).feed({"time": 0, "range": 10_000, "azimuth": 90})
    np.testing.assert_allclose(np.array(estimate["covariance"])[:2, :2], np.diag([100, 10_000]), atol=0.01)
    assert estimate["status"] == "tentative"


def test_ranges_are_gathered_until_the_mirror_image_is_ruled_out():
    sensors = {"a": ranger(0, 0), "b": ranger(10, 0), "c": ranger(20, 0), "d": ranger(5, 12)}
    subject = tracker(sensors, target="pedestrian")
    answers = [subject.feed(message) for message in readings(sensors, line([7, -4], [0, 0], [0]), stagger=0.01)]
    assert [len(answer) for answer in answers] == [0, 0, 0, 1]
    np.testing.assert_allclose(state(answers[-1][0])[:2], [7, -4], atol=0.01)


def test_two_ranges_never_fix_a_position():
    sensors = {"a": ranger(0, 0), "b": ranger(10, 0)}
    subject = tracker(sensors, target="pedestrian")
    assert feed_all(subject, readings(sensors, line([3, 5], [1, 0], range(50)))) == []
    assert subject.accepted == 100


def test_anchors_on_a_ceiling_find_the_tag_below_them():
    sensors = {str(i): ranger(x, y, 3.0, sigma=0.05) for i, (x, y) in enumerate([(0, 0), (8, 0), (8, 6), (0, 6)])}
    path = line([2, 2, 1.0], [0.5, 0.2, 0], np.arange(40) * 0.1)
    estimates = feed_all(
        tracker(sensors, dimensions=3, target="pedestrian"), readings(sensors, path, np.random.default_rng(0), 0.02)
    )
    np.testing.assert_allclose(state(estimates[-1])[:3], path[-1][1][:3], atol=0.3)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("d", [2, 3])
def test_bistatic_ranges_alone_start_a_track_anywhere(d, seed):
    rng = np.random.default_rng(seed)
    masts = [[4e3, 28e3, 350], [31e3, -3e3, 250], [-6e3, -24e3, 400], [-27e3, 8e3, 300]][: d + 1]
    shared = {"model": "bistatic", "receiver": [0.0] * d, "carrier": 2e8, "sigma": {"range": 30, "doppler": 1}}
    sensors = {str(i): shared | {"transmitter": mast[:d]} for i, mast in enumerate(masts)}
    position, velocity = [*rng.uniform(-4e4, 4e4, 2), rng.uniform(1e3, 1e4)][:d], [*rng.uniform(-150, 150, 2), 0][:d]
    subject = tracker(sensors, dimensions=d, target="aircraft")
    estimates = feed_all(subject, readings(sensors, line(position, velocity, range(20)), rng, 0.2))
    assert estimates[0]["time"] < 3
    assert nees(estimates[-1], np.add(position, np.multiply(velocity, estimates[-1]["time"]))[:2]) < 15


def test_crossed_bearings_start_a_track():
    sensors = {
        name: {"model": "radar", "position": [x, 0], "sigma": {"azimuth": 0.5}} for name, x in (("a", 0), ("b", 3000))
    }
    (estimate,) = feed_all(tracker(sensors), readings(sensors, line([1000, 4000], [0, 0], [0])))
    np.testing.assert_allclose(state(estimate)[:2], [1000, 4000], atol=1)


def test_a_wild_range_among_the_first_does_not_spoil_the_start():
    sensors = {"a": ranger(0, 0), "b": ranger(10, 0), "c": ranger(5, 12), "d": ranger(-3, 7)}
    messages = list(readings(sensors, line([4, 4], [0.5, 0], np.arange(10) * 0.1), stagger=0.02))
    messages[1]["range"] += 6
    assert nees(feed_all(tracker(sensors, target="pedestrian"), messages)[-1], [4.48, 4]) < 9


def test_readings_of_one_time_start_alike_in_one_message_or_several():
    places = [(0, 0), (10, 0), (5, 12), (-3, 7)]
    sensors = {f"s{i}": ranger(*place) | {"fields": {"range": f"r{i}"}} for i, place in enumerate(places)}
    split = [
        {"time": m["time"], "r" + m["sensor"][1]: m["range"]}
        for m in readings(sensors, line([4, 4], [1, 0], range(5)), np.random.default_rng(0))
    ]
    joined = [a | b | c | d for a, b, c, d in zip(*[iter(split)] * 4, strict=True)]
    last_of_each_time = {e["time"]: e for e in feed_all(tracker(sensors, target="pedestrian"), split)}
    for whole in feed_all(tracker(sensors, target="pedestrian"), joined):
        np.testing.assert_allclose(state(last_of_each_time[whole["time"]]), state(whole), atol=1e-9)
        np.testing.assert_allclose(last_of_each_time[whole["time"]]["covariance"], whole["covariance"], atol=1e-9)


def test_a_track_goes_on_past_the_zenith():
    sensors = {
        "radar": {"model": "radar", "position": [0, 0, 0], "sigma": {"range": 10, "azimuth": 0.3, "elevation": 0.3}}
    }
    path = line([0, -3000, 2000], [0, 100, 0], np.arange(61) + 1e-9)
    subject = tracker(sensors, dimensions=3, target="aircraft")
    estimates = feed_all(subject, readings(sensors, path, np.random.default_rng(0)))
    assert len(estimates) == 61
    assert max(nees(estimate, truth[:3]) for estimate, (_, truth) in zip(estimates, path, strict=True)) < 20


@pytest.mark.parametrize(
    "sensor",
    [
        {
            "model": "bistatic",
            "transmitter": [-3000, 0],
            "receiver": [3000, 0],
            "sigma": {"range": 10, "range_rate": 1},
        },
        {"model": "radar", "position": [0, 0], "sigma": {"range": 10, "range_rate": 1}},
    ],
)
def test_blind_geometry_claims_no_knowledge(sensor):
    initial = {"state": {"x": 0, "y": 0}, "sigma": {"x": 100, "y": 100, "vx": 5, "vy": 5}}
    (estimate,) = tracker({"s": sensor}, initial=initial).feed({"time": 0, "range": 0, "range_rate": 0})
    np.testing.assert_allclose(np.diag(estimate["covariance"]), [1e4, 1e4, 25, 25], rtol=0.01)


def test_a_moving_sensor_is_where_it_last_said():
    radar = {"model": "radar", "sigma": {"range": 1, "azimuth": 0.1, "range_rate": 0.1}}
    subject = tracker({"radar": radar})
    assert subject.feed({"time": 0, "range": 500, "azimuth": 0}) == []
    assert subject.rejected == {"incomplete": 1}
    own = {"sensor_x": 100, "sensor_vy": 10, "azimuth": 0, "range_rate": -10}
    last = feed_all(subject, [own | {"time": t, "sensor_y": 10 * t, "range": 500 - 10 * t} for t in range(10)])[-1]
    np.testing.assert_allclose(state(last), [100, 500, 0, 0], atol=0.05)
    (other,) = subject.feed({"time": 9, "key": "other", "range": 50, "azimuth": 90})
    np.testing.assert_allclose(state(other)[:2], [150, 90], atol=0.01)


def test_a_reading_with_no_value_does_not_hold_up_the_start():
    root = {"model": "formula", "measures": {"q": "sqrt(x)"}, "sigma": {"q": 100}}
    (estimate,) = tracker({"gps": GPS, "root": root}).feed({"time": 0, "x": -500, "y": 0, "q": 2})
    assert estimate["x"] == pytest.approx(-500, abs=1)
