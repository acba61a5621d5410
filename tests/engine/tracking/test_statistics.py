"""Monte Carlo: each run is a key."""

import numpy as np
import pytest
from scipy.stats import chi2

from benchmarks import workload
from kalmix import Engine
from kalmix.adapters.tables import Batch, Columns
from kalmix.replay.smoothing import Smoother
from tests.support import tracker

CV = {"model": "constant_velocity"}


def by_step(runs, steps, dt, **columns):
    return {"time": np.repeat(np.arange(steps) * dt, runs), "key": np.tile(np.arange(runs), steps)} | {
        name: np.ravel(values) for name, values in columns.items()
    }


@pytest.mark.parametrize("started", ["from its measurements", "from initial"])
@pytest.mark.parametrize("tuning", [False, True])
def test_nees_and_nis_are_inside_their_bounds(started, tuning):
    runs, steps, dt, q, rng = 400, 60, 2.0, 0.5, np.random.default_rng(0)
    root = np.linalg.cholesky(q * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2)))
    truth = [[8000, 9000, 50, -20] + rng.normal(size=(runs, 4)) * [50, 50, 10, 10]]
    for _ in range(steps - 1):
        truth.append(truth[-1] @ (np.eye(4) + dt * np.eye(4, k=-2)) + rng.normal(size=(runs, 4)) @ root.T)
    x, y, vx, vy = np.moveaxis(truth := np.array(truth), 2, 0)
    readings = {
        "range": np.hypot(x, y) + rng.normal(0, 20, x.shape),
        "azimuth": np.degrees(np.arctan2(x, y)) + rng.normal(0, 0.2, x.shape),
        "range_rate": (x * vx + y * vy) / np.hypot(x, y) + rng.normal(0, 2, x.shape),
    }
    radar = {"model": "radar", "position": [0, 0], "sigma": {"range": 20, "azimuth": 0.2, "range_rate": 2}}
    initial = {"state": {"x": 8000, "y": 9000, "vx": 50, "vy": -20}, "sigma": {"x": 50, "y": 50, "vx": 10, "vy": 10}}
    modes = {name: CV | {"noise": q} for name in "abc"}
    subject = tracker(
        {"radar": radar}, modes=modes, tuning=tuning, **({"initial": initial} if started == "from initial" else {})
    )
    out = subject.feed_table(by_step(runs, steps, dt, **readings))

    errors = np.column_stack([out[name] for name in ("x", "y", "vx", "vy")]) - truth.reshape(-1, 4)
    nees = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(out["covariance"]), errors).reshape(steps, runs)
    for figure, freedom in ((nees, 4), (3 * out["nis"].reshape(steps, runs), 3)):
        low, high = chi2.ppf([0.005, 0.995], runs * freedom)
        totals = np.nansum(figure[3:], axis=1)
        low *= 0.95 if tuning else 1  # a filter that was already right can only be made more cautious
        assert np.mean((low < totals) & (totals < high)) > 0.93


@pytest.fixture(scope="module")
def toolbox():
    """The manoeuvring target of the EKF/UKF toolbox manual (Hartikainen, Solin and Sarkka)."""
    runs, dt, rng = 2000, 0.1, np.random.default_rng(1)
    slow = np.linalg.cholesky(0.01 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))
    fast = np.linalg.cholesky(
        [[dt**5 / 20, dt**4 / 8, dt**3 / 6], [dt**4 / 8, dt**3 / 3, dt**2 / 2], [dt**3 / 6, dt**2 / 2, dt]]
    )
    x, path = np.tile([[0.0, 0.0, 0.0], [0.0, -1.0, 0.0]], (runs // 2, 1)), []
    for step in range(1, 201):
        if 51 <= step <= 70 or 121 <= step <= 150:
            x = x @ np.array([[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]]).T + rng.normal(size=(runs, 3)) @ fast.T
        else:
            x = np.column_stack([x[:, :2] @ [[1, 0], [dt, 1]] + rng.normal(size=(runs, 2)) @ slow.T, np.zeros(runs)])
        path.append(x[:, 0])
    seen = path + rng.normal(0, 0.1**0.5, (200, runs))
    return np.ravel(path), by_step(runs // 2, 200, dt, x=seen[:, ::2], y=seen[:, 1::2])


def toolbox_tracker(start, stay):
    sigma = dict.fromkeys(("x", "y", "vx", "vy"), 0.1**0.5) | dict.fromkeys(("ax", "ay"), 0.5**0.5)
    return tracker(
        {"gauge": {"model": "position", "sigma": {"x": 0.1**0.5, "y": 0.1**0.5}}},
        outliers="keep",
        modes={
            "cv": CV | {"noise": 0.01, "probability": start},
            "ca": {"model": "constant_acceleration", "noise": 1.0},
        },
        transition={"interval": 0.1, "matrix": [[stay, 1 - stay], [1 - stay, stay]]},
        initial={"state": {"x": 0, "y": -0.1, "vy": -1}, "sigma": sigma},
    )


def mean_square(out, truth):
    return np.mean((np.column_stack([out["x"], out["y"]]).ravel() - truth) ** 2)


@pytest.mark.parametrize(("start", "stay", "published"), [(1.0, 1.0, 0.1554), (0.0, 1.0, 0.0317), (0.9, 0.98, 0.0229)])
def test_the_published_toolbox_errors(toolbox, start, stay, published):
    truth, table = toolbox
    assert mean_square(toolbox_tracker(start, stay).feed_table(table), truth) == pytest.approx(published, rel=0.05)


def test_the_published_smoother_error(toolbox):
    (truth, table), subject = toolbox, toolbox_tracker(0.9, 0.98)
    smoother = Smoother(subject)
    smoother.write(subject.process(Batch(Columns(table, len(table["time"]), True))).estimates)
    ((block,),) = smoother.smoothed()
    smoother.close()
    assert mean_square(block.columns(), truth) == pytest.approx(0.0057, rel=0.1)


def test_covariance_is_still_positive_after_a_million_steps():
    out = Engine.from_file(workload.CONFIG).feed_table(workload.columns(1_000_000, 1))
    assert len(out["x"]) > 999_000
    assert np.linalg.eigvalsh(out["covariance"][::100]).min() > 0.01


def test_a_sharp_reading_after_a_vague_prediction_leaves_a_positive_covariance():
    modes = {name: CV | {"noise": 1e6} for name in "abc"}
    subject = tracker({"laser": {"model": "position", "sigma": {"x": 1e-4, "y": 1e-4}}}, modes=modes)
    out = subject.feed_table({"time": np.arange(20) * 100.0, "x": np.arange(20.0), "y": np.zeros(20)})
    np.testing.assert_allclose(out["covariance"][:, 0, 0], 1e-8, rtol=1e-3)


@pytest.mark.parametrize(("dt", "gap"), [(4.0, 0), (12.0, 0), (4.0, 25)])
def test_the_aircraft_preset_holds_turns_on_slow_scans_and_over_gaps(dt, gap):
    runs, steps, rng = 60, 80, np.random.default_rng(0)
    rates = np.radians(rng.choice([0, 0, 3, -3], (steps // 4, runs))).repeat(4, axis=0)
    path = (
        3e4
        + 3e4j
        + np.cumsum(200 * dt * np.exp(1j * (rng.uniform(0, 7, runs) + np.cumsum(rates * dt, axis=0))), axis=0)
    )
    azimuth = np.degrees(np.arctan2(path.real, path.imag)) + rng.normal(0, 0.2, path.shape)
    table = by_step(runs, steps, dt, range=abs(path) + rng.normal(0, 30, path.shape), azimuth=azimuth)
    heard = (table["time"] < 40 * dt) | (table["time"] >= (40 + gap) * dt)
    radar = {"model": "radar", "position": [0, 0], "sigma": {"range": 30, "azimuth": 0.2}}
    out = tracker({"radar": radar}, target="aircraft").feed_table(
        {name: column[heard] for name, column in table.items()}
    )
    errors = abs(out["x"] + 1j * out["y"] - path.ravel()[heard][out["row"]])[out["status"] != "coasting"]
    assert np.percentile(errors, 99.5) < 1000
    assert out["outlier"].mean() < 0.003
