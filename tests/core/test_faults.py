"""Extreme but finite numbers stop nothing, and harm no belief for good."""

import json
import tomllib

import numpy as np
import pytest

from kalmix import Engine
from kalmix.config.kinds import KINDS
from kalmix.engine.tracking.association import existence
from tests.core.test_contract import LAB, RADAR, STREAMS, VARIANTS
from tests.support import GPS, ROOT, engine, feed_all, in_batches, tracker

EXTREMES = [0, 5e-324, 1e-300, 1e-200, 1e-100, 1e-15, 1e-9, 1e6, 2.9e8, 9e10, 1e12, 2**53, 1e30, 1e100, 1e154, 1.7e308]
OWN_SIGMA = {"fields": {"sigma_x": "acc", "sigma_y": "acc"}, "target": "aircraft", "sensors": {"a": GPS}}
PAIRS = {
    f"p{at}": {"model": "bistatic", "transmitter": site, "receiver": [0, 0], "sigma": {"range": 10, "range_rate": 1}}
    for at, site in enumerate([[900, 0], [0, 900], [-700, -700]])
}
FIX = {"model": "geodetic", "sigma": {"horizontal": 5, "speed": 1, "course": 5}}
(WAVEFORMS,) = tomllib.loads((ROOT / "configs/waveforms.toml").read_text())["pipelines"].values()


def near(rng, *centres):
    return [centre + rng.normal() for centre in centres]


def pair_scan(rng):
    name, places = str(rng.choice(list(PAIRS))), np.array([[500.0, 400.0], [-300.0, 800.0]])
    site = PAIRS[name]["transmitter"]
    paths = np.hypot(*places.T) + np.hypot(*(places - site).T) - np.hypot(*site)
    return {"key": None, "sensor": name, "range": near(rng, *paths), "range_rate": near(rng, 0, 0)}


def pulse(rng):
    name, place = str(rng.choice(list(WAVEFORMS["sensors"]))), np.array([8000.0, 5000.0])
    site = WAVEFORMS["sensors"][name]["receiver"]
    path = np.hypot(*place) + np.hypot(*(place - site)) - np.hypot(*site)
    return {"sensor": name, "range": path + rng.normal(), "range_rate": 0.0, "waveform": "short"}


TRACKERS = {
    "own sigmas": (OWN_SIGMA, lambda rng: {"x": rng.normal(), "y": rng.normal(), "acc": 3.0}),
    "no gate": (OWN_SIGMA | {"outliers": "keep"}, lambda rng: {"x": rng.normal(), "y": rng.normal(), "acc": 3.0}),
    "covariance": (
        {"fields": {"covariance": "c"}, "target": "aircraft", "sensors": {"a": GPS}},
        lambda rng: {"x": rng.normal(), "y": rng.normal(), "c": [[4.0, 1.0], [1.0, 4.0]]},
    ),
    "geodetic": (
        {"fields": {"sigma_horizontal": "acc", "sigma_speed": "acc"}, "target": "aircraft", "sensors": {"a": FIX}},
        lambda rng: {"lat": 50 + rng.normal(0, 1e-5), "lon": 8.0, "speed": 0.1, "course": 10.0, "acc": 3.0},
    ),
    "scans": (
        OWN_SIGMA,
        lambda rng: {"key": None, "x": near(rng, 0, 300, 600), "y": near(rng, 0, 0, 90), "acc": [3.0, 3.0, 3.0]},
    ),
    "radar scans": (
        {"fields": {"sigma_range": "acc"}, "target": "aircraft", "sensors": {"a": RADAR}},
        lambda rng: {"key": None, "range": near(rng, 900, 2000), "azimuth": [10, 50], "acc": [9, 9], "sensor_x": 0},
    ),
    "passive scans": ({"target": "aircraft", "sensors": PAIRS}, pair_scan),
    "waveforms": (WAVEFORMS, pulse),
}  # fmt: skip
EVIDENCE = {
    "counter": ({"kind": "rate", "reads": "counter", "change": {}}, lambda rng: {"count": int(rng.integers(99))}),
    "returns": ({"kind": "loss", "periods_per_year": 252}, lambda rng: {"return": rng.normal(0, 0.01)}),
    "ratios": (
        {"kind": "hypothesis", "prior": {"yes": 0.2, "no": 0.8}, "sensors": {"a": LAB}},
        lambda rng: {"sensor": "a", "likelihood_ratio": rng.uniform(0.5, 2)},
    ),
}
CASES = {
    **EVIDENCE,
    **{kind: ({"kind": kind} | STREAMS[kind][0], STREAMS[kind][1]) for kind in KINDS},
    **{
        f"{kind} in full": ({"kind": kind} | STREAMS[kind][0] | more, STREAMS[kind][1])
        for kind, more in VARIANTS.items()
    },
    **{name: ({"kind": "track"} | config, readings) for name, (config, readings) in TRACKERS.items()},
}


def spoiled(value, rng, share):
    if isinstance(value, list):
        return [spoiled(item, rng, share) for item in value]
    if isinstance(value, int | float) and rng.random() < share:
        return float(rng.choice(EXTREMES) * rng.choice([1, 1, -1]))
    return value


def storm(readings, seed, count=240):
    """Sound, then spoiled, then sound again. Some steps in time are extreme too."""
    rng, time = np.random.default_rng(seed), 0.0
    for index in range(count):
        share = [0.03, 0.2, 0.7][seed % 3] * (count / 6 < index < count / 2)
        time += float(rng.choice([0, 1e-300, 1e-12, 100, 1e6, 1e9])) if rng.random() < share / 5 else 0.5
        yield {"time": time, "key": f"k{index % 2}"} | {n: spoiled(v, rng, share) for n, v in readings(rng).items()}


@pytest.mark.parametrize("name", CASES)
def test_every_kind_outlives_extreme_numbers(name, seeds=range(3)):
    config, readings = CASES[name]
    for seed in seeds:
        messages, subject = list(storm(readings, seed)), engine(**config)
        whole = in_batches(subject, messages, len(messages))
        assert in_batches(engine(**config), messages, 7) == whole
        estimates = [json.loads(line) for line in whole.splitlines()]
        figure = subject.pipelines["main"].estimator.headline.partition(".")[0]
        assert any(figure in each for each in estimates[-5:]) and b"null" not in whole, seed
        assert subject.pipelines["main"]._faults == 0  # the last resort was not needed
        assert subject.accepted + subject.rejected.total() == len(messages)
        if messages[-1]["time"] < 1e9:
            assert estimates[-1]["time"] > messages[-10]["time"], seed
        else:  # a leap of decades may be corrected as a wrong clock, but the last messages are still answered
            assert len(whole) > len(in_batches(engine(**config), messages[:-10], len(messages))), seed
        assert engine(**config).restore(subject.snapshot()) == {}


def scans(count, **spoilt):
    for time in range(count):
        x = [start + 60.0 * time for start in (0, 3000, 6000)]
        yield {"time": time, "x": x, "y": [0.0, 0.0, 900.0], "acc": spoilt.get(f"at_{time}", [3.0] * 3)}


def test_a_sigma_that_cannot_be_is_refused_and_zero_means_unknown():
    subject, rejections = tracker(**OWN_SIGMA), []
    subject.on_reject = rejections.append
    estimates = feed_all(subject, scans(30, at_9=[3.0, 1e-200, 3.0], at_12=[0.0, 0.0, 3.0]))
    assert [(each.reason.label, "sigma_x lies between 1e-15" in each.detail) for each in rejections] == [
        ("impossible_value", True)
    ]
    assert len({each["key"] for each in estimates}) == 3


@pytest.mark.parametrize("size", [1, 100])
def test_a_broken_track_starts_afresh_and_the_others_go_on(size):
    messages = [{"time": time, "key": key, "x": 0.0, "y": 0.0} for time in range(20) for key in "ab"]
    sound, broken = tracker(lateness=0), tracker(lateness=0)
    feed_all(sound, messages[:20])
    snapshot = sound.snapshot()
    snapshot["main/states.mode_mean"][: len(snapshot["main/states.time"]) // 2] = np.nan  # those of the first key
    broken.restore(snapshot)
    got = [json.loads(line) for line in in_batches(broken, messages[20:], size).splitlines()]
    expected = feed_all(sound, messages[20:])
    assert broken.rejected == {"fault": 1}
    assert [each["time"] for each in got if each["key"] == "a"] == list(range(11, 20))
    assert [each["covariance"] for each in got if each["key"] == "b"] == [each["covariance"] for each in expected[1::2]]


def test_a_scan_that_breaks_the_association_is_as_if_it_never_came(monkeypatch):
    advance, messages = existence.advance, list(scans(30))
    expected = feed_all(tracker(**OWN_SIGMA), messages[:9] + messages[10:])
    monkeypatch.setattr(existence, "advance", lambda *given: 1 / 0 if given[-1].time == 9 else advance(*given))
    subject = tracker(**OWN_SIGMA)
    assert feed_all(subject, messages) == expected != []
    assert subject.rejected == {"fault": 1}


def test_a_belief_that_breaks_every_scan_is_dropped(monkeypatch):
    advance, subject = existence.advance, tracker(**OWN_SIGMA)
    monkeypatch.setattr(existence, "advance", lambda *given: 1 / 0 if given[-2].time == 9 else advance(*given))
    assert {each["key"] for each in feed_all(subject, scans(40))[-3:]} == {"track-4", "track-5", "track-6"}


def test_an_unforeseen_fault_stops_no_other_pipeline(monkeypatch, caplog):
    monkeypatch.setattr("kalmix.core.pipeline.CHECKED", False)
    subject = Engine({"pipelines": {"a": {"kind": "mean"}, "b": {"kind": "mean"}}})
    monkeypatch.setattr(subject.pipelines["a"].estimator, "feed", lambda _: [][0])
    lines = in_batches(subject, [{"pipeline": name, "value": 1} for name in "ab"], 2).splitlines()
    assert [json.loads(line)["pipeline"] for line in lines] == ["b"]
    assert subject.rejected == {"fault": 1} and "IndexError" in caplog.text
