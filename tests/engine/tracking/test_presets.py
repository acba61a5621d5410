"""The presets on the extremes of their classes. `benchmarks.presets` has the whole grid."""

import numpy as np
import pytest

from tests.support import tracker


def follow(target, interval, sigma, path):
    noise = np.random.default_rng(0).normal(0, sigma, (2, len(path)))
    subject = tracker({"s": {"model": "position", "sigma": {"x": sigma, "y": sigma}}}, target=target)
    out = subject.feed_table(
        {"time": np.arange(len(path)) * interval, "x": path.real + noise[0], "y": path.imag + noise[1]}
    )
    return out, abs(out["x"] + 1j * out["y"] - path)


@pytest.mark.parametrize(
    ("target", "interval", "sigma", "speed"), [("drone", 0.5, 2, 8), ("vehicle", 1.0, 5, 12), ("vessel", 10.0, 5, 3)]
)
def test_a_target_at_rest_is_given_no_speed_and_is_followed_when_it_leaves(target, interval, sigma, speed):
    speeds = np.interp(np.arange(400), [300, 310], [0, speed])
    out, miss = follow(target, interval, sigma, np.cumsum(speeds) * interval + 0j)
    assert np.median(np.hypot(out["vx"], out["vy"])[50:300]) < 0.03 * sigma / interval
    assert np.median(miss[50:300]) < 0.5 * sigma
    assert miss[300:].max() < 5 * sigma


@pytest.mark.parametrize("interval", [1.0, 4.0, 10.0])
def test_a_standard_rate_turn_after_a_long_cruise_is_no_outlier(interval):
    headings = np.interp(np.arange(200) * interval, [150 * interval, 150 * interval + 30], [0, np.pi / 2])
    out, miss = follow("aircraft", interval, 30, np.cumsum(240 * np.exp(1j * headings)) * interval)
    assert not out["outlier"].any()
    assert miss.max() < 150
