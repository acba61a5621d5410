import numpy as np
import pytest
from scipy.linalg import expm

from kalmix.engine.switching import Switching
from tests.support import GPS, feed_all, state, tracker

SHARP = dict.fromkeys(("x", "y", "vx", "vy"), 1e-9)
CV = {"model": "constant_velocity", "noise": 1.0}


def coasted(mode, times, state=None, sigma=None, **settings):
    modes = mode if "model" not in mode else dict.fromkeys("abc", mode)
    initial = {"state": {"x": 0, "y": 0} | (state or {}), "sigma": SHARP | (sigma or {})}
    return feed_all(tracker(modes=modes, initial=initial, **settings), [{"time": time, "x": None} for time in times])[
        -1
    ]


@pytest.mark.parametrize("times", [(0, 2), (0, 1, 2), (0, 0.3, 2)])
def test_noise_follows_the_step(times):
    np.testing.assert_allclose(np.array(coasted(CV, times)["covariance"])[::2, ::2], [[8 / 3, 2], [2, 2]])


@pytest.mark.parametrize("mode", [{"model": "constant_turn", "turn_rate": 0.0}, {"model": "coordinated_turn"}])
def test_a_turn_rate_of_zero_is_a_straight_line(mode):
    np.testing.assert_allclose(state(coasted(mode | {"noise": 1.0}, (0, 1), {"vx": 100})), [100, 0, 100, 0], atol=1e-12)


def test_a_positive_rate_turns_left():
    estimate = coasted({"model": "constant_turn", "turn_rate": 9.0, "noise": 0.0}, (0, 10), {"vx": 100})
    np.testing.assert_allclose(state(estimate)[2:], [0, 100], atol=1e-9)


def test_turn_rate_variance_grows_with_the_step():
    mode = {"model": "coordinated_turn", "noise": 0.0, "turn_noise": 0.01}
    estimate = coasted(mode, (0, 4, 5), {"vx": 100}, {"turn_rate": 1e-9})
    assert estimate["covariance"][3][3] == pytest.approx(0.04 * np.radians(100) ** 2)  # it shows in vy a second later


def three_modes():
    return {name: CV | {"probability": p} for name, p in zip("abc", (0.7, 0.2, 0.1), strict=True)}


def test_no_reading_leaves_the_mode_probabilities():
    estimate = coasted(three_modes(), (0, 1, 2.5), transition={"interval": 1, "matrix": np.eye(3).tolist()})
    assert list(estimate["modes"].values()) == pytest.approx([0.7, 0.2, 0.1])


@pytest.mark.parametrize("steps", [1, 2, 7, 2.5])
def test_a_matrix_is_raised_to_the_power_of_the_step(steps):
    generator = np.array([[-0.3, 0.2, 0.1], [0.05, -0.15, 0.1], [0.2, 0.2, -0.4]])
    transition = {"interval": 0.1, "matrix": expm(generator).tolist()}
    estimate = coasted(three_modes(), (1.7e9, 1.7e9 + 0.1 * steps), transition=transition)
    np.testing.assert_allclose(list(estimate["modes"].values()), [0.7, 0.2, 0.1] @ expm(generator * steps), rtol=1e-6)


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]],
        [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]],
        [[0.2, 0.8], [0.9, 0.1]],
        [[0.5, 0.5], [0.5, 0.5]],
    ],
)
def test_a_matrix_with_no_generator_gets_a_valid_one_nearby(matrix):
    generator = Switching.from_matrix(matrix, 1.0).generator
    assert (generator[~np.eye(len(matrix), dtype=bool)] >= 0).all()
    np.testing.assert_allclose(generator.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(expm(generator), matrix, atol=0.4 if matrix[0][0] == 0.2 else 0.01)


def test_mixing_does_not_drag_an_acceleration_to_zero():
    modes = {"cv": CV | {"duration": 5.0}, "ca": {"model": "constant_acceleration", "noise": 0.001, "duration": 5.0}}
    subject = tracker({"gauge": GPS | {"sigma": {"x": 0.1}}}, dimensions=1, modes=modes)
    feed_all(subject, [{"time": t, "x": 1.5 * t * t} for t in range(30)])
    before, after = feed_all(subject, [{"time": 29.001}, {"time": 29.101}])
    assert (after["vx"] - before["vx"]) / 0.1 / after["modes"]["ca"] == pytest.approx(3.0, rel=0.05)
