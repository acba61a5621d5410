"""Self-tuning, errors that persist, and quantities that are wrong by themselves."""

import numpy as np
import pytest

from kalmix.view.health import Health
from tests.support import feed_all, in_batches, tracker

STEPS, KEYS = 400, 8
TIMES = np.arange(float(STEPS))[:, None] + np.zeros(KEYS)
PATH = np.stack([3000 * np.sin(TIMES / 150), 3000 * np.cos(TIMES / 150)])


def gps(sigma, **more):
    return {"gps": {"model": "position", "sigma": {"x": sigma, "y": sigma, **more}}}


def noise(sigma, memory=0.0):
    errors = np.random.default_rng(0).normal(0, sigma, PATH.shape)
    for step in range(1, STEPS):
        errors[:, step] = memory * errors[:, step - 1] + np.sqrt(1 - memory**2) * errors[:, step]
    return errors


def scores(subject, errors, **columns):
    """RMS error and mean NEES, once it has had time to learn."""
    table = {"time": TIMES, "key": TIMES * 0 + np.arange(KEYS), "x": (PATH + errors)[0], "y": (PATH + errors)[1]}
    out = subject.feed_table({name: column.ravel() for name, column in (table | columns).items()})
    late = out["time"] >= 100
    miss = (np.array([out["x"], out["y"]]) - PATH.reshape(2, -1)[:, out["row"]]).T[late]
    nees = (miss * np.linalg.solve(out["covariance"][late, :2, :2], miss[..., None])[..., 0]).sum(axis=1)
    return np.sqrt((miss**2).sum(axis=1).mean()), nees.mean()


def test_a_sigma_five_times_too_small_costs_little():
    right, wrong, untuned = (
        scores(tracker(gps(sigma), target="vehicle", tuning=tuning), noise(10))
        for sigma, tuning in ((10, True), (2, True), (2, False))
    )
    assert wrong[0] < 1.1 * right[0] < untuned[0] / 1.2
    assert 1 < wrong[1] < 3.5 < untuned[1] / 3


@pytest.mark.parametrize(("white", "lasting"), [(0.5, 5), (3, 4), (5, 0)])
def test_the_covariance_keeps_the_error_that_persists(white, lasting):
    errors = noise(lasting, 0.99) + noise(white)[::-1, ::-1]
    assert 1 < scores(tracker(gps(5), target="vehicle"), errors)[1] < 3.3


def test_modes_that_allow_too_little_are_widened():
    modes = {"calm": {"model": "constant_velocity", "noise": 0.003}}
    tuned, fixed = (scores(tracker(gps(10), modes=modes, tuning=each), noise(10))[0] for each in (True, False))
    assert tuned < 0.6 * fixed


def test_what_was_learned_is_shown_and_is_dropped_with_the_sigma_that_it_was_of():
    subject, changed = tracker(gps(2), target="vehicle"), tracker(gps(10), target="vehicle")
    scores(subject, noise(10))
    assert Health(subject, "time").figures(1.0)["sensors"][0]["noise"] == pytest.approx(5, rel=0.15)
    changed.restore(subject.snapshot(), subject.config)
    assert not changed.snapshot()["main/states.learned.channels.excess"].any()


@pytest.mark.parametrize("reported", [0.0, -1.0, 3.6], ids=["zero", "reversed", "in km/h"])
def test_a_wrong_velocity_costs_the_position_nothing(reported):
    vx, vy = reported * np.gradient(PATH, axis=1)
    alone = scores(tracker(gps(5), target="vehicle"), noise(5))
    assert scores(tracker(gps(5, vx=1, vy=1), target="vehicle"), noise(5), vx=vx, vy=vy)[0] < 1.1 * alone[0]


def test_a_velocity_is_believed_again_once_it_is_right():
    vx, vy = np.gradient(PATH, axis=1) * (TIMES > 50)
    alone = scores(tracker(gps(5), target="vehicle"), noise(5))
    assert scores(tracker(gps(5, vx=0.1, vy=0.1), target="vehicle"), noise(5), vx=vx, vy=vy)[0] < 0.6 * alone[0]


def test_a_wild_height_is_left_out_and_the_position_is_used():
    sound = [{"time": time, "key": key, "x": 100.0 * time, "y": 0.0, "z": 9e3} for time in range(20) for key in "ab"]
    lacking, wild = ([*sound[:-1], sound[-1] | {"x": 1910.0, "z": z}] for z in (None, 0.0))
    expected, found = (
        feed_all(tracker(gps(10, z=10), target="aircraft", dimensions=3), each)[-1] for each in (lacking, wild)
    )
    assert found["outlier"] and not expected["outlier"]
    assert [found[name] for name in "xyz"] == pytest.approx([expected[name] for name in "xyz"])
    assert (
        len({in_batches(tracker(gps(10, z=10), target="aircraft", dimensions=3), wild, size) for size in (1, 40)}) == 1
    )
