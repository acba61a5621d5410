"""Unlabelled detections in clutter."""

import json
from collections import defaultdict

import numpy as np
import pytest

from kalmix.adapters.tables import Batch, Records
from kalmix.replay.command import Options, replay
from tests.adapters.formats.logs import SAMPLES
from tests.engine.tracking.twin import measure
from tests.support import GPS, ROOT, feed_all, in_batches, state, tracker

RADAR = {"model": "radar", "position": [0, -3000], "sigma": {"range": 10, "azimuth": 0.1}}


def scans(targets, steps, seed=0, clutter=5, seen=0.9, **more):
    """Targets are (position, velocity) pairs of complex numbers, in a square 20 km wide."""
    rng = np.random.default_rng(seed)
    for time in range(steps):
        real = [p + v * time + complex(*rng.normal(0, 10, 2)) for p, v in targets if rng.random() < seen]
        points = rng.permutation([*real, *rng.uniform(-1e4, 1e4, (rng.poisson(clutter), 2)) @ [1, 1j]])
        yield {"time": float(time), "x": points.real.tolist(), "y": points.imag.tolist(), **more}


def aircraft(sensors=None, **settings):
    return tracker(sensors, target="aircraft", **settings)


def run(subject, messages):
    return [json.loads(line) for line in in_batches(subject, list(messages), 500).splitlines()]


def followed(estimates, targets, within=60):
    """For each key, the targets that it was nearest to, with -1 for none."""
    found = defaultdict(set)
    for e in (e for e in estimates if e["status"] == "confirmed"):
        gaps = sorted((abs(p + v * e["time"] - complex(e["x"], e["y"])), index) for index, (p, v) in enumerate(targets))
        if len(gaps) < 2 or gaps[1][0] > gaps[0][0] + within:
            found[e["key"]].add(gaps[0][1] if gaps[0][0] < within else -1)
    return sorted(map(sorted, found.values()))


@pytest.mark.parametrize("association", ["jpda", "gnn"])
@pytest.mark.parametrize("seed", range(5))
def test_crossing_targets_keep_their_keys(seed, association):
    targets = [(-3000 - 900j, 100 + 30j), (-3000 + 900j, 100 - 30j)]
    assert followed(run(aircraft(association=association), scans(targets, 60, seed)), targets) == [[0], [1]]


@pytest.mark.parametrize("seed", range(5))
def test_a_formation_is_not_merged(seed):
    targets = [(-5000 + 100j * place, 150 + 0j) for place in range(4)]
    estimates = run(aircraft(), scans(targets, 60, seed))
    assert all(len(own) == 1 for own in followed(estimates, targets, 45))
    assert followed([e for e in estimates if e["time"] > 25], targets, 45) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("clutter", [0.3, 5, 100])
def test_ten_minutes_of_clutter_confirm_no_track(clutter):
    subject = aircraft()
    assert (run(subject, scans([], 600, clutter=clutter)), subject.accepted) == ([], 600)


def test_two_returns_from_one_target_are_one_track():
    targets = [(0j, 50j), (8 + 0j, 50j)]
    assert len({e["key"] for e in run(aircraft(), scans(targets, 60)) if e["time"] > 15}) == 1


def test_a_lost_track_ends_and_its_key_is_never_used_again():
    gone = [message | {"time": message["time"] + 20} for message in scans([], 30)]
    back = [message | {"time": message["time"] + 50} for message in scans([(0j, 50j)], 10)]
    subject = aircraft()
    estimates = run(subject, [*scans([(0j, 50j)], 20), *gone, *back])
    first = [e["status"] for e in estimates if e["key"] == "track-1"]
    assert (first[0], first[-2:], first.count("ended")) == ("confirmed", ["tentative", "ended"], 1)
    assert list(subject.pipelines["main"].keys) == [estimates[-1]["key"]] == ["track-2"]


def test_tracks_end_when_the_scans_stop():
    subject, messages = aircraft(), list(scans([(0j, 50j)], 20))
    subject.process(Batch(Records(messages), arrivals=np.arange(20.0)))
    assert [block.columns()["status"].tolist() for _ in range(30) for block in subject.tick(1, 0) if len(block)] == [
        ["ended"]
    ]
    assert not subject.pipelines["main"].keys


def test_a_sensor_that_cannot_see_a_track_does_not_count_against_it():
    targets, near = [(5000 + 0j, 50j)], GPS | {"max_range": 1000}
    blind = [{"time": time / 10, "sensor": "near", "x": [], "y": []} for time in range(400)]
    messages = sorted([*scans(targets, 40, sensor="far"), *blind], key=lambda message: message["time"])
    assert followed(run(aircraft({"far": GPS, "near": near}), messages), targets) == [[0]]


def test_a_radar_sees_targets_across_north():
    targets = [(-1000 + 2000j, 50 + 0j), (3000 - 5000j, 80j)]
    messages = []
    for scan in scans(targets, 40):
        offsets = np.array(scan["x"]) + 1j * (np.array(scan["y"]) + 3000)
        azimuths = np.degrees(np.arctan2(offsets.real, offsets.imag)) % 360
        messages.append({"time": scan["time"], "range": abs(offsets), "azimuth": azimuths})
    assert followed(run(aircraft({"radar": RADAR}), messages), targets) == [[0], [1]]


def test_an_identity_takes_over_the_radar_track():
    targets = [(0j, 100 + 0j), (3000j, 100 + 0j)]
    messages = list(scans(targets, 40, sensor="radar"))
    messages[20:20] = [{"time": 20.4, "key": "3e4591", "sensor": "adsb", "x": 2040, "y": 0}]
    estimates = run(aircraft({"radar": GPS, "adsb": GPS}), messages)
    later = [e for e in estimates if e["time"] > 25]
    assert followed(later, targets) == [[0], [1]]
    assert sum(e["key"] == "3e4591" for e in later) >= 10
    assert [round(e["y"], -2) for e in estimates if e["status"] == "ended"] == [0]


def test_late_scans_batching_and_snapshots():
    targets = [(-3000 - 900j, 100 + 30j), (-3000 + 900j, 100 - 30j)]
    ordered = list(scans(targets, 40, seen=1.0))
    shuffled = [ordered[index ^ (index % 8 < 2)] for index in range(40)]
    whole = in_batches(aircraft(), shuffled, 40)
    first, second = aircraft(), aircraft()
    text = in_batches(first, shuffled[:17], 1)
    second.restore({name: array.copy() for name, array in first.snapshot().items()})
    assert text + in_batches(second, shuffled[17:], 3) == whole
    last = [
        sorted(map(tuple, map(state, estimates[-2:])))
        for estimates in (run(aircraft(), shuffled), run(aircraft(), ordered))
    ]
    np.testing.assert_allclose(*last, rtol=1e-9)
    assert (second.feed(ordered[5]), second.feed(ordered[39]), second.rejected) == ([], [], {"late": 1, "duplicate": 1})


def test_one_wild_time_ends_no_track():
    messages = list(scans([(0j, 50j)], 30))
    messages[15]["time"] += 3600
    subject = aircraft()
    assert {(e["key"], e["status"]) for e in run(subject, messages)} == {("track-1", "confirmed")}
    assert subject.rejected == {"clock_ahead": 1}


@pytest.mark.parametrize(
    ("scan", "reason", "words"),
    [
        ({"x": [1, 2], "y": [1]}, "unequal_arrays", "`x` has 2, `y` has 1"),
        ({"x": [0] * 10_001, "y": [0] * 10_001}, "too_large", "10000"),
        ({"x": [1, "far"], "y": [1, 2]}, "bad_value", "`x` is"),
        ({"key": "k", "x": [1], "y": [1]}, "bad_value", "`x` is"),
    ],
)
def test_a_bad_scan_is_rejected(scan, reason, words):
    subject, seen = aircraft(), []
    subject.on_reject = seen.append
    assert (subject.feed(scan), subject.rejected) == ([], {reason: 1})
    assert words in seen[0].detail


def test_the_densest_scan_allowed_is_taken():
    rng, subject = np.random.default_rng(0), aircraft()
    feed_all(subject, [{"time": t, "x": rng.normal(0, 30, 10_000), "y": rng.normal(0, 30, 10_000)} for t in range(4)])
    assert subject.accepted == 4


@pytest.mark.parametrize("seed", range(8))
def test_passive_radar_finds_aircraft_and_no_ghosts(seed):
    rng = np.random.default_rng(seed)
    masts = [[9e3, 24e3, 300], [26e3, -9e3, 200], [-3e3, -30e3, 400], [-22e3, 12e3, 250]]
    pair = {"model": "bistatic", "receiver": [0, 0, 15], "carrier": 3e8, "sigma": {"range": 40, "doppler": 1}}
    sensors = {str(index): pair | {"transmitter": mast} for index, mast in enumerate(masts)}
    starts = np.column_stack(
        [rng.uniform(-2.5e4, 2.5e4, (5, 2)), rng.uniform(1e3, 1e4, 5), rng.normal(0, 110, (5, 2)), np.zeros(5)]
    )
    messages = []
    for step in range(240):
        time, name = step / 4, str(step % 4)
        states = [np.concatenate([each[:3] + each[3:] * time, each[3:]]) for each in starts if rng.random() < 0.9]
        real = [[measure(sensors[name], quantity, x, 3).real for quantity in pair["sigma"]] for x in states]
        found = np.vstack(
            [
                np.reshape(real, (-1, 2)) + rng.normal(0, [40, 1], (len(real), 2)),
                rng.uniform([0, -400], [9e4, 400], (5, 2)),
            ]
        )
        found = found[(abs(found[:, 1]) > 12) & (found[:, 0] > 0)]
        messages.append({"time": time, "sensor": name, "range": found[:, 0], "doppler": found[:, 1]})
    estimates = run(aircraft(sensors, dimensions=3), messages)
    targets = [(complex(*each[:2]), complex(*each[3:5])) for each in starts]
    assert followed(estimates, targets, 500) == [[index] for index in range(5)]
    heights = [min(abs(starts[:, 2] - e["z"])) / e["covariance"][2][2] ** 0.5 for e in estimates]
    assert np.percentile(heights, 95) < 3


def test_files_that_name_no_sensor(tmp_path):
    frames = json.loads((SAMPLES / "blah2.json").read_text() + "]")
    names = ("north", "east", "west")
    for name in names:
        (tmp_path / f"{name}.json").write_text(
            json.dumps([each | {"sensor": None} for each in frames if each["sensor"] == name])
        )
    inputs = [type(tmp_path)(f"{name}={tmp_path / name}.json") for name in names]
    replay(Options(ROOT / "configs" / "blah2.toml", inputs, tmp_path / "out.jsonl"))
    last = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert (last["key"], last["speed"]) == ("track-1", pytest.approx(150, abs=5))
