"""Noise that follows the waveform, and the choice of the next one."""

import json
import math
import tomllib
from pathlib import Path

import numpy as np
import pytest

from kalmix import Engine
from kalmix.engine.tracking.spec import bounds
from kalmix.workbench.simulate import Options, monte_carlo
from tests.support import tracker

CONFIGS = Path(__file__).parents[2] / "configs"
SCENARIO = CONFIGS / "scenarios/waveforms.toml"
CHECK = np.array([[44937.76, -14304.13], [-14304.13, 5691.43]])
FLOOR = {"range": 1e-3, "range_rate": 1e-3}
TX = {"sensors": ["rx"], "carrier": 10e9, "snr": {"db": 20, "range": 10000}}


def test_the_check_values():
    r11, r12, r22 = np.divide(bounds(10e-6, 1e10, math.tau * 10e9), 100)
    np.testing.assert_allclose([[r11, r12], [r12, r22]], CHECK, rtol=1e-6)


@pytest.mark.parametrize(("model", "distance", "factor"), [("radar", 1e4, 1), ("radar", 2e4, 16), ("bistatic", 1e4, 1)])
def test_a_look_is_weighed_by_the_whole_matrix(model, distance, factor):
    """Along the x axis, range and rate are x and vx; a bistatic sensor reads twice each, with four times the noise."""
    sites = {"position": [0, 0]} if model == "radar" else {"transmitter": [0, 0], "receiver": [0, 0]}
    subject = tracker(
        {"rx": {"model": model, "sigma": FLOOR} | sites},
        transmitters={"tx": TX | {"waveforms": {"up": {"length": 10e-6, "chirp": 1e10}}}},
        outliers="keep",
        initial={"state": {"x": distance, "y": 0}, "sigma": {"x": 300, "y": 1, "vx": 100, "vy": 1}},
    )
    twice = 1 if model == "radar" else 2
    look = {"time": 0, "range": twice * (distance + 50), "range_rate": twice * 20, "waveform": "up"}
    (estimate,) = subject.feed(look)
    expected = np.linalg.inv(np.diag([300.0**-2, 100.0**-2]) + np.linalg.inv(factor * CHECK))
    np.testing.assert_allclose(np.array(estimate["covariance"])[::2, ::2], expected, rtol=1e-4)
    shift = expected @ np.linalg.solve(factor * CHECK, [50, 20])
    np.testing.assert_allclose([estimate["x"] - distance, estimate["vx"]], shift, rtol=1e-3)


def test_an_unknown_waveform_is_rejected():
    subject, rejected = Engine.from_file(CONFIGS / "waveforms.toml"), []
    subject.on_reject = rejected.append
    assert subject.feed({"time": 0, "sensor": "rx1", "range": 5000, "waveform": "lung"}) == []
    assert "lung" in rejected[0].detail


def test_passive_transmitters_are_ranked():
    def pair(transmitter, sigma):
        return {"model": "bistatic", "transmitter": transmitter, "receiver": [0, 0], "sigma": {"range": sigma}}

    subject = tracker(
        {"fm": pair([30000, 0], 1500), "dvb": pair([30000, 0], 40)},
        transmitters={"fm": {"sensors": ["fm"]}, "dvb": {"sensors": ["dvb"]}},
        initial={"state": {"x": 9000, "y": 9000}, "sigma": {"x": 500, "y": 500, "vx": 10, "vy": 10}},
    )
    (estimate,) = subject.feed({"time": 0, "sensor": "fm", "range": 5600})
    assert estimate["scores"]["dvb"] < 0.7 * estimate["scores"]["fm"]


def test_weights_decide_whose_waveform_is_sent():
    def choices(**settings):
        config = tomllib.loads((CONFIGS / "waveforms.toml").read_text())
        config["pipelines"]["air"]["transmitters"]["tx"] |= settings
        lines = (CONFIGS / "samples/waveforms.jsonl").read_text().splitlines()
        subject, found = Engine(config), {"a1": [], "slow": []}
        for index, message in enumerate(map(json.loads, lines)):
            for key in found if index // 3 % 5 == 0 else ["a1"]:
                found[key] += [each["waveform"]["tx"] for each in subject.feed(message | {"key": key})]
        return found

    own = choices(choose_for="each")
    assert choices(weights={"a1": 1e12})["a1"] == own["a1"] != choices(weights={"slow": 1e12})["a1"]


def scores(waveform, count):
    return [monte_carlo(Options(SCENARIO, seed=seed, waveform=waveform))[0]["air"] for seed in range(count)]


@pytest.mark.parametrize("waveform", ["up", "down"])
def test_simulated_chirps_fit_their_own_noise(waveform):
    runs = scores(waveform, 4)
    assert np.median([run["nis"] for run in runs]) == pytest.approx(1, abs=0.15)


def test_choosing_beats_the_plain_short_pulse_and_stays_consistent():
    adaptive, fixed = scores(None, 8), scores("short", 8)
    assert np.mean([run["rmse"] for run in adaptive]) < np.mean([run["rmse"] for run in fixed])
    assert 0.7 < np.mean([run["nees"] for run in adaptive]) < 1.5
