"""Stationary, Singer and formula modes, against matrix exponentials and SciPy's integrator."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.engine.tracking.reference import assert_gaussian, coasted, initial, smoothed, through_smooth, van_loan
from tests.support import feed_all, in_batches, state, tracker

MEAN, SIGMA = np.array([30.0, -20, 4, 7, 1, -2]), np.array([3.0, 4, 1, 2, 0.5, 0.7])
STATIONARY = {"model": "stationary", "noise": 0.3}


def formula(x, y, noise=0.5, **more):
    return {"model": "formula", "acceleration": {"x": x, "y": y}, "noise": noise} | more


def plane(A, W):
    return lambda dt: van_loan(np.kron(A, np.eye(2)), np.kron(np.diag(W), np.eye(2)), dt)


def singer(tau):
    mode = {"model": "singer", "sigma": 3.0, "time_constant": tau}
    return mode, plane([[0, 1, 0], [0, 0, 1], [0, 0, -1 / tau]], [0, 0, 18 / tau])


def spring(k, c):
    return formula("-k*x - c*vx", "-k*y - c*vy", constants={"k": k, "c": c}), plane([[0, 1], [-k, -c]], [0, 0.5])


LINEAR = {
    "stationary": (STATIONARY, lambda dt: (np.diag([1.0, 1, 0, 0]), np.diag([0.3, 0.3, 0, 0]) * dt), 1e-10),
    "singer": (*singer(8.0), 1e-9),
    "brief singer": (*singer(0.01), 1e-9),
    "lasting singer": (*singer(1e7), 1e-9),
    "spring": (*spring(0.25, 0.0), 2e-3),
    "damped spring": (*spring(4.0, 0.3), 2e-3),
    "stiff": (*spring(0.0, 200.0), 2e-3),
}
DRAG = formula("-0.02*hypot(vx, vy)*vx", "-9.81 - 0.02*hypot(vx, vy)*vy")


@pytest.mark.parametrize("dt", [1e-3, 1.0, 3.99, 4.01, 60.0, 1000.0])
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_mode_is_its_matrix_exponential(name, dt):
    mode, step, tolerance = LINEAR[name]
    F, Q = step(dt)
    x, sigma = MEAN[: len(F)], SIGMA[: len(F)]
    for times in (0, dt), (0, dt / 2, dt):  # only a second step shows the acceleration's part of F and Q
        assert_gaussian(coasted(mode, x, sigma, times), F @ x, (F * sigma**2) @ F.T + Q, tolerance)


@pytest.mark.parametrize("name", ["stationary", "singer", "damped spring"])
def test_a_linear_mode_is_smoothed_as_in_the_textbook(name, tmp_path):
    (mode, step, tolerance), rng = LINEAR[name], np.random.default_rng(1)
    times, readings = np.cumsum(rng.uniform(0.2, 3, 12)), rng.normal(MEAN[:2], 10, (12, 2))
    steps = [step(dt) for dt in np.diff(times)]
    x, sigma = MEAN[: len(steps[0][0])], SIGMA[: len(steps[0][0])]
    found = through_smooth(tmp_path, times, readings, modes={"only": mode}, initial=initial(x, sigma), outliers="keep")
    for estimate, expected in zip(found, smoothed(x, np.diag(sigma**2), steps, readings), strict=True):
        assert_gaussian(estimate, *expected, max(tolerance, 1e-6))


def test_a_stationary_track_starts_by_itself_and_averages():
    readings = np.random.default_rng(2).normal([500, -300], 10, (50, 2))
    subject = tracker(modes={"only": STATIONARY | {"noise": 0.0}})
    last = feed_all(subject, [{"time": t, "x": x, "y": y} for t, (x, y) in enumerate(readings.tolist())])[-1]
    assert_gaussian(last, np.append(readings.mean(axis=0), [0, 0]), np.diag([2.0, 2, 0, 0]), 1e-3)


def test_stopping_and_going_are_told_apart_and_smoothed(tmp_path):
    times = np.arange(180.0)
    speed = 20 * np.clip(np.minimum(times - 60, 120 - times) / 10, 0, 1)
    truth = np.outer(np.cumsum(speed), [0.6, 0.8])
    readings = truth + np.random.default_rng(3).normal(0, 10, truth.shape)
    modes = {"parked": STATIONARY | {"noise": 0.01}, "moving": singer(8.0)[0] | {"sigma": 1.5}}
    filtered = feed_all(
        tracker(modes=modes), [{"time": t, "x": x, "y": y} for t, (x, y) in enumerate(readings.tolist())]
    )
    errors = []
    for found in filtered, through_smooth(tmp_path, times, readings, modes=modes):
        parked = np.array([each["modes"]["parked"] for each in found])
        assert min(parked[20:55].mean(), parked[145:].mean()) > 0.7 and parked[75:110].mean() < 0.1
        errors.append(np.sqrt(np.mean((np.array([state(each)[:2] for each in found]) - truth) ** 2)))
    assert errors[1] < 0.7 * errors[0] < 0.7 * 7


def integrated(slope, x, P, W, dt):
    """The mean, with P' = A P + P A' + W along it. A comes from complex steps."""
    n = len(x)

    def both(_, y):
        A = np.array([slope(y[:n] + 1e-30j * unit).imag * 1e30 for unit in np.eye(n)]).T
        AP = A @ y[n:].reshape(n, n)
        return np.append(slope(y[:n]), AP + AP.T + W)

    end = solve_ivp(both, (0, dt), np.append(x, P), "DOP853", rtol=1e-9, atol=1e-9).y[:, -1]
    return end[:n], end[n:].reshape(n, n)


def falling(s):
    return np.append(s[2:], [0, -9.81] - 0.02 * np.sqrt(s[2:] @ s[2:]) * s[2:])


def orbiting(s):
    return np.append(s[2:], -3.986e14 * s[:2] / (s[:2] @ s[:2]) ** 1.5)


ORBIT = formula("-mu*x/hypot(x, y)**3", "-mu*y/hypot(x, y)**3", constants={"mu": 3.986e14})


@pytest.mark.parametrize(
    ("mode", "slope", "x", "dt"),
    [
        *((DRAG, falling, [0, 100, 0, 0], dt) for dt in (0.01, 2.0, 100.0)),
        (DRAG, falling, [0, 0, 800, 300], 30.0),
        *((ORBIT, orbiting, [7e6, 0, 0, 8500], dt) for dt in (1.0, 600.0, 30_000.0)),
    ],
)
def test_a_curved_formula_is_integrated_over_any_step(mode, slope, x, dt):
    expected = integrated(slope, np.array(x, float), np.diag(SIGMA[:4] ** 2), np.diag([0, 0, 0.5, 0.5]), dt)
    estimate = coasted(mode, x, SIGMA[:4], (0, dt))
    assert_gaussian(estimate, *expected, 5e-3)
    for part in slice(2), slice(2, 4):
        assert np.linalg.norm((state(estimate) - expected[0])[part]) < 1e-4 * np.linalg.norm(expected[0][part])


@pytest.mark.parametrize("dt", [0.1, 5.0, 200.0])
@pytest.mark.parametrize("decay", [0.0, 0.25])
def test_a_state_follows_its_rate_and_passes_its_noise_on(decay, dt):
    mode = formula("push", "0", rates={"push": "-k * push"}, constants={"k": decay})
    estimate = coasted(mode, MEAN[:4], SIGMA[:4], (0, dt), states={"push": {"start": 2.0, "sigma": 0.5, "noise": 3.0}})
    A = np.zeros((5, 5))
    A[0, 2], A[1, 3], A[2, 4], A[4, 4] = 1, 1, 1, -decay
    F, Q = van_loan(A, np.diag([0, 0, 0.5, 0.5, 3.0]), dt)
    x = F @ [*MEAN[:4], 2]
    assert_gaussian(estimate, x, (F * SIGMA[:5] ** 2) @ F.T + Q, 1e-3)
    assert estimate["states"]["push"] == pytest.approx(x[4], abs=1e-6)


def test_a_formula_mode_does_not_depend_on_batching():
    rng = np.random.default_rng(4)
    messages = [
        {"time": time, "key": f"k{rng.integers(11)}", "x": rng.normal(0, 10), "y": rng.normal(-20 * time, 10)}
        for time in np.cumsum(rng.exponential(0.3, 300)).tolist()
    ]
    found = {in_batches(tracker(modes={"only": DRAG}), messages, size) for size in (1, 7, 300)}
    assert len(found) == 1 and found.pop().count(b"\n") >= 300
