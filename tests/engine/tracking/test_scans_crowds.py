"""Crowds, seen by sensors of which none fixes a position."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from kalmix.engine.tracking.association import candidates
from kalmix.engine.tracking.association.crossings import MESH, crossings
from tests.engine.tracking.test_scans import aircraft, run

SITES = np.array([[9e3, 24e3, 300], [26e3, -9e3, 200], [-22e3, 12e3, 250], [-3e3, -30e3, 400], [20e3, 18e3, 100]])


def bistatic(site, at, velocity):
    legs = [at - site, at]
    lengths = [np.linalg.norm(leg, axis=1) for leg in legs]
    rates = [(leg * velocity).sum(axis=1) / length for leg, length in zip(legs, lengths, strict=True)]
    settings = {"model": "bistatic", "transmitter": site.tolist(), "receiver": [0] * len(site)}
    return settings, {"range": (sum(lengths) - np.linalg.norm(site), 40), "range_rate": (sum(rates), 1)}


def bearing(site, at, _):
    azimuth = np.degrees(np.arctan2(*(at - site).T[:2]))
    return {"model": "radar", "position": site.tolist()}, {"azimuth": (azimuth, 0.05)}


def direction(site, at, velocity):
    settings, readings = bearing(site, at, velocity)
    elevation = np.degrees(np.arcsin((at - site)[:, 2] / np.linalg.norm(at - site, axis=1)))
    return settings, readings | {"elevation": (elevation, 0.05)}


def tdoa(site, at, _):
    difference = np.linalg.norm(at - site, axis=1) - np.linalg.norm(at, axis=1)
    settings = {"model": "tdoa", "position": site.tolist(), "reference": [0] * len(site)}
    return settings, {"range_difference": (difference, 10)}


def crowd(model, sensors, d, count, seed, seconds=30, clutter=2, turning=0.0):
    """The share of aircraft held over the last third of the time, and the share of tracks that are ghosts."""
    rng, messages, truth = np.random.default_rng(seed), [], []
    at = np.column_stack([rng.uniform(-2.5e4, 2.5e4, (count, 2)), rng.uniform(1e3, 1.1e4, count)])[:, :d]
    course = rng.uniform(80, 250, count) * np.exp(2j * np.pi * rng.random(count))
    turns, climb, settings = rng.normal(0, np.radians(turning), count), rng.normal(0, 3, count), {}
    for step in range(seconds * sensors):
        velocity, name = np.column_stack([course.real, course.imag, climb])[:, :d], str(step % sensors)
        own, readings = model(SITES[step % sensors, :d], at, velocity)
        settings[name] = own | {"sigma": {key: sigma for key, (_, sigma) in readings.items()}}
        seen, false = rng.random(count) < 0.9, rng.poisson(clutter)
        found = {
            key: [*rng.normal(z[seen], sigma), *rng.uniform(z.min(), z.max(), false)]
            for key, (z, sigma) in readings.items()
        }
        messages.append({"time": step / sensors, "sensor": name, **found})
        truth.append(at[:, :2])
        at, course = at + velocity / sensors, course * np.exp(1j * turns / sensors)
    estimates, held, shown = run(aircraft(settings, dimensions=d), messages), 0, 0
    for now in (times := range(2 * seconds // 3, seconds)):
        last = {e["key"]: e for e in estimates if e["time"] <= now}.values()
        places = [[e[a] + e["v" + a] * (now - e["time"]) for a in "xy"] for e in last if e["status"] != "ended"]
        gaps, nearest = cKDTree(truth[now * sensors]).query(np.reshape(places, (-1, 2)))
        held, shown = held + len(set(nearest[gaps < 500])), shown + len(places)
    return held / count / len(times), 1 - held / shown if shown else 0.0


@pytest.mark.parametrize(
    ("model", "sensors", "d", "count", "more"),
    [
        (bistatic, 3, 2, 50, {}),
        (bistatic, 3, 2, 40, {"turning": 2, "clutter": 20}),
        (bistatic, 4, 3, 30, {}),
        (bistatic, 3, 3, 4, {}),
        (bearing, 3, 2, 8, {}),
        (bearing, 4, 2, 15, {}),
        (direction, 2, 3, 10, {}),
        (direction, 3, 3, 30, {}),
        (tdoa, 4, 2, 15, {}),
    ],
)
def test_a_crowd_is_held_without_ghosts(model, sensors, d, count, more):
    held, ghosts = crowd(model, sensors, d, count, seed=1, **more)
    assert held > 0.93
    assert ghosts < 0.05


def test_a_crowd_beyond_the_budget_is_found_in_turns(monkeypatch):
    sizes, fit = [], candidates._Search.fit
    monkeypatch.setattr(candidates, "MOST_CANDIDATES", 500)
    monkeypatch.setattr(candidates._Search, "fit", lambda *given: sizes.append(len(given[1])) or fit(*given))
    held, ghosts = crowd(bistatic, 3, 2, 30, seed=0)
    assert 250 <= max(sizes) <= 500
    assert held > 0.9
    assert ghosts < 0.1


def test_the_likeliest_candidate_loses_to_two_that_explain_more():
    members = np.array([[0, 0, 0], [1, 1, 1], [0, 1, 0]])
    assert candidates.compete(members, np.array([60.0, 60.0, 70.0])) == pytest.approx([1, 1, 0], abs=0.01)


def test_equal_rivals_share_their_chain():
    assert candidates.compete(np.array([[0, 0], [0, 1]]), np.log([9.0, 9.0])) == pytest.approx([9 / 19] * 2)


def test_bearings_cross_where_their_angles_wrap():
    sites, target = np.array([[0.0, 0.0], [4e3, 0.0]]), np.array([1.0, -3e3])
    read = np.column_stack([np.arctan2(*(MESH - site).T) for site in sites])
    one, other = np.arctan2(*(target - sites).T)
    *_, places = crossings(read, [True, True], np.array([one - 2 * np.pi]), np.array([other]), 10)
    assert np.linalg.norm(places - target, axis=1).min() < 100
