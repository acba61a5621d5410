"""The kernel against two independent filters."""

import tomllib

import numpy as np
import pytest

from benchmarks import filterpy_replay, workload
from kalmix import Engine
from tests.engine.tracking.twin import Twin, measure
from tests.support import engine, feed_all, state

STRAIGHT = {"model": "constant_velocity", "noise": 0.2, "duration": 40.0}
LEFT = {"model": "constant_turn", "turn_rate": 4.0, "noise": 1.0, "duration": 15.0}
TURN = {"model": "coordinated_turn", "noise": 0.5, "turn_noise": 0.3, "duration": 20.0}
SPEEDING = {"model": "constant_acceleration", "noise": 0.1, "duration": 9.0}
MIXES = {
    1: [STRAIGHT, SPEEDING],
    2: [STRAIGHT, LEFT, TURN],
    3: [STRAIGHT, LEFT, TURN, SPEEDING, SPEEDING | {"noise": 2.0}],
}


def scenario(d):
    """Every sensor model with every quantity that these dimensions allow."""
    axes = "xyz"[:d]
    angles = dict(list({"azimuth": 0.4, "elevation": 0.5}.items())[: d - 1])
    radar = {"model": "radar", "position": [100.0, -200.0, 10.0][:d], "carrier": 1e9}
    bistatic = {
        "model": "bistatic",
        "transmitter": [-6e3, 1e3, 90.0][:d],
        "receiver": [-2e3, -3e3, 5.0][:d],
        "carrier": 2e8,
    }
    sensors = {
        "fix": {"model": "position", "sigma": dict.fromkeys(axes, 20.0) | {"v" + axis: 3.0 for axis in axes}},
        "radar": radar | {"sigma": {"range": 15.0, "range_rate": 1.0, **angles}},
        "pulse": radar | {"sigma": {"doppler": 8.0}},
        "pair": bistatic | {"sigma": {"range": 30.0, "range_rate": 2.0, **angles}},
        "passive": bistatic | {"sigma": {"delay": 1e-7, "doppler": 1.0}},
    }
    start = dict(zip([*axes, *("v" + a for a in axes)], [*[9e3, 7e3, 2e3][:d], *[60.0, -80.0, 3.0][:d]], strict=True))
    sigma = {name: 60.0 if len(name) == 1 else 8.0 for name in start}
    sigma |= {"a" + axis: 1.0 for axis in axes if d != 2} | ({"turn_rate": 3.0} if d > 1 else {})
    modes = {f"m{index}": mode for index, mode in enumerate(MIXES[d])}
    initial = {"state": start, "sigma": sigma}
    return {
        "kind": "track",
        "dimensions": d,
        "outliers": "keep",
        "modes": modes,
        "sensors": sensors,
        "initial": initial,
    }


@pytest.mark.parametrize("d", [1, 2, 3])
def test_agrees_with_the_twin_and_so_with_numerical_jacobians(d):
    pipeline, rng = scenario(d), np.random.default_rng(d)
    subject, twin = engine(**pipeline), Twin(pipeline)
    truth, time = twin.x[0].copy(), 0.0
    for step in range(80):
        name = list(pipeline["sensors"])[step % 5]
        sensor = pipeline["sensors"][name]
        message = {"time": time, "sensor": name} | {
            quantity: float(np.real(measure(sensor, quantity, truth, d))) + rng.normal(0, sigma)
            for quantity, sigma in sensor["sigma"].items()
            if rng.random() < 0.8
        }
        (estimate,), (x, P, mu) = subject.feed(message), twin.feed(message)
        np.testing.assert_allclose(state(estimate), x, rtol=1e-8, atol=1e-7)
        np.testing.assert_allclose(estimate["covariance"], P, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(list(estimate["modes"].values()), mu, atol=1e-8)
        dt = float(rng.choice([0.001, rng.uniform(0.2, 3.0)], p=[0.1, 0.9]))
        truth, time = twin.move(LEFT if d > 1 and 25 < step < 55 else STRAIGHT, truth, dt).real, time + dt


def test_agrees_with_filterpy():
    messages = workload.messages(300, 3)
    (pipeline,) = tomllib.loads(workload.CONFIG.read_text())["pipelines"].values()
    ours = feed_all(Engine.from_file(workload.CONFIG), messages)
    for estimate, theirs in zip(ours, filterpy_replay.replay(pipeline, messages), strict=True):
        np.testing.assert_allclose(state(estimate), state(theirs), rtol=1e-8, atol=1e-6)
        np.testing.assert_allclose(estimate["covariance"], theirs["covariance"], rtol=1e-6, atol=1e-6)
        assert estimate["modes"] == pytest.approx(theirs["modes"], abs=1e-8)


def test_the_twin_gives_the_published_bistatic_values():
    sensor = {"model": "bistatic", "transmitter": [0, 0], "receiver": [6000, 0], "carrier": 1e8}
    target = np.array([3000.0, 4000.0, 0.0, 100.0])
    assert measure(sensor, "range", target, 2) == pytest.approx(4000)
    assert measure(sensor, "doppler", target, 2) == pytest.approx(-53.370, abs=5e-4)
