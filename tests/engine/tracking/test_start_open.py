"""Starts whose geometry stays open for a while: slow sensors in turn, bearings alone, and altitude far away."""

import numpy as np
import pytest

from tests.engine.tracking.test_earth import topocentric
from tests.engine.tracking.test_start import nees
from tests.engine.tracking.twin import measure
from tests.support import feed_all, in_batches, state, tracker

ROOM = np.array([[0, 0, 2.8], [10, 0, 0.3], [11, 8, 2.8], [0, 7, 0.3], [5, -1, 2.8], [6, 9, 0.3]])
BEACONS = {
    "range": ({"model": "radar"}, 0.3, lambda p, site: np.linalg.norm(p - site)),
    "rssi": ({"model": "signal", "power": -50}, 1.5, lambda p, site: -50 - 20 * np.log10(np.linalg.norm(p - site))),
    "range_difference": (
        {"model": "tdoa"},
        0.3,
        lambda p, site: np.linalg.norm(p - site) - np.linalg.norm(p - np.array([5, 4, 3])[: len(p)]),
    ),
}


def in_turn(quantity, d, speed, step, seed, count=60):
    """Estimates of a tag that circles in a room while one beacon at a time reads it, and where it was at each."""
    rng, (settings, sigma, expected) = np.random.default_rng(seed), BEACONS[quantity]
    sites = ROOM[: 2 * d, :d]
    settings = settings | {"sigma": {quantity: sigma}} | ({"reference": [5, 4, 3][:d]} if "diff" in quantity else {})
    sensors = {str(i): settings | {"position": site.tolist()} for i, site in enumerate(sites)}
    angles = rng.uniform(0, 2 * np.pi) + speed / 3 * step * np.arange(count)
    path = np.column_stack([5 + 3 * np.cos(angles), 4 + 3 * np.sin(angles), np.full(count, 1.2)])[:, :d]
    messages = [
        {
            "time": i * step,
            "sensor": str(i % len(sites)),
            quantity: rng.normal(expected(p, sites[i % len(sites)]), sigma),
        }
        for i, p in enumerate(path)
    ]
    estimates = feed_all(tracker(sensors, dimensions=d, target="pedestrian"), messages)
    return estimates, path[len(path) - len(estimates) :]


@pytest.mark.parametrize("speed", [0, 0.3])
@pytest.mark.parametrize(("quantity", "d"), [("range", 2), ("range", 3), ("rssi", 2), ("range_difference", 2)])
def test_slow_beacons_in_turn_start_a_track_and_keep_it(quantity, d, speed):
    runs = [in_turn(quantity, d, speed, 1.5, seed) for seed in range(7)]
    assert max(estimates[0]["time"] for estimates, _ in runs) < 30
    assert np.median([nees(estimates[0], path[0, :2]) for estimates, path in runs]) < 6
    misses = [np.linalg.norm(state(e)[:2] - p[:2]) for run in runs for e, p in zip(*run, strict=True)]
    assert np.median(misses) < 2
    assert np.median([e["covariance"][0][0] for estimates, _ in runs for e in estimates]) < 4**2  # it never runs away


def sonar(noise=1e-5, **settings):
    sensors = {"sonar": {"model": "radar", "position": [0, 0], "sigma": {"azimuth": 1.0}}}
    modes = {"straight": {"model": "constant_velocity", "noise": noise}} if noise else None
    return tracker(sensors, target="vessel", modes=modes, **settings)


def bearings(seed, distance=5000, leg=600, step=10, turn=120):
    """From a ship that turns once, half way. Returns the messages, and the target's last position."""
    rng, times = np.random.default_rng(seed), np.arange(0, 2 * leg, step)
    courses = np.radians(np.where(times < leg, 150, 150 - turn))
    own = np.cumsum(4.0 * step * np.column_stack([np.sin(courses), np.cos(courses)]), axis=0)
    target = np.array([distance, 0]) + np.outer(times, rng.uniform([-1, -2], [1, 2]))
    azimuths = rng.normal(np.degrees(np.arctan2(*(target - own).T)), 1.0)
    rows = np.column_stack([times, azimuths, own]).tolist()
    return [dict(zip(("time", "azimuth", "sensor_x", "sensor_y"), row, strict=True)) for row in rows], target[-1]


@pytest.mark.parametrize(
    "geometry", [{}, {"distance": 2500, "leg": 300, "step": 2}, {"distance": 12_000, "leg": 2000, "turn": 150}], ids=str
)
def test_bearings_alone_wait_for_the_turn_and_then_find_the_range(geometry):
    errors = []
    for seed in range(5):
        messages, truth = bearings(seed, **geometry)
        estimates = feed_all(sonar(), messages)
        assert estimates[0]["time"] > geometry.get("leg", 600)
        errors.append(nees(estimates[-1], truth))
    assert np.median(errors) < 5


def test_a_wild_bearing_does_not_cost_the_first_leg():
    messages, truth = bearings(0)
    sound = feed_all(sonar(), messages)
    messages[40]["azimuth"] += 70
    estimates = feed_all(sonar(), messages)
    assert estimates[0]["time"] < sound[0]["time"] + 120
    assert nees(estimates[-1], truth) < 9


def test_a_long_window_is_the_same_in_batches_through_a_snapshot_and_out_of_order():
    messages, _ = bearings(1, step=3)
    whole = in_batches(sonar(lateness=10), messages, 1)
    assert whole
    assert in_batches(sonar(lateness=10), messages, 37) == whole
    old, new = sonar(lateness=10), sonar(lateness=10)
    assert feed_all(old, messages[:171]) == []
    new.restore(old.snapshot())
    assert in_batches(new, messages[171:], 5) == whole
    swapped = [messages[at ^ 1] for at in range(len(messages))]
    late, ordered = (feed_all(sonar(lateness=10), each)[-1] for each in (swapped, messages))
    np.testing.assert_allclose(state(late), state(ordered), rtol=1e-9)


RADAR = {"model": "radar", "position": [0, 0, 0], "sigma": {"range": 15, "azimuth": 0.06}}
PASSIVE = {"model": "bistatic", "receiver": [0, 0, 0], "sigma": {"range": 15}}
MASTS = [[9e4, 1e5, 0], [1e5, -8e4, 0], [-7e4, 2e4, 0]]


@pytest.mark.parametrize(
    "sensors",
    [
        [RADAR],
        [RADAR | {"position": [-5e4, 3e4, -200]}],
        [PASSIVE | {"transmitter": MASTS[0], "sigma": RADAR["sigma"]}],
        [PASSIVE | {"transmitter": mast} for mast in MASTS],
    ],
    ids=["radar", "elsewhere", "bistatic", "ranges"],
)
def test_an_altitude_is_along_the_vertical_at_the_target(sensors):
    origin = {"lat": 47.0, "lon": 9.0, "alt": 0.0}
    truth = np.array([*topocentric(origin).transform(11.0, 47.8, 10_000), 0, 0, 0])
    named = {str(i): each for i, each in enumerate(sensors)}
    altimeter = {"model": "geodetic", "sigma": {"alt": 8}}
    subject = tracker(named | {"altimeter": altimeter}, dimensions=3, target="aircraft", origin=origin)
    messages = [{"time": 0, "sensor": "altimeter", "alt": 10_000}] + [
        {"time": 0, "sensor": name}
        | {each: float(np.real(measure(sensor, each, truth, 3))) for each in sensor["sigma"]}
        for name, sensor in named.items()
    ]
    first = feed_all(subject, messages)[-1]
    assert first["alt"] == pytest.approx(10_000, abs=1)
    np.testing.assert_allclose(state(first)[:3], truth[:3], atol=2)
