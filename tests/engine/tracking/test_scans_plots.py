"""Rotating radars, detections with their own times and strengths, and what estimates say of association."""

import json

import numpy as np
import pytest

from kalmix.errors import KalmixError
from kalmix.replay.command import Options, replay
from tests.engine.tracking.test_scans import RADAR, aircraft, followed, run, scans
from tests.support import GPS, in_batches

ROTATING = {"radar": {"model": "radar", "position": [0, 0], "rotation": 4, "sigma": {"range": 10, "azimuth": 0.03}}}
TARGETS = [(-1500 + 20000j, 100 + 0j), (15000 - 3000j, 150j), (-9000 - 9000j, -120 + 40j), (-9000 - 9400j, -120 + 40j)]


def plots(targets, turns, clutter=2, direction=1, seed=0):
    """Time, range and azimuth, in order of time."""
    rng, found = np.random.default_rng(seed), []
    for start, velocity in targets:
        times = np.arange(0, 4 * turns, 0.001)
        places = start + velocity * times
        bearings = np.arctan2(places.real, places.imag)
        for at in np.flatnonzero(np.diff(np.floor(times / 4 - direction * np.unwrap(bearings) / (2 * np.pi)))):
            found.append(
                (times[at], abs(places[at]) + rng.normal(0, 10), np.degrees(bearings[at]) + rng.normal(0, 0.03))
            )
    found += [(t, rng.uniform(1e3, 3e4), direction * t * 90 % 360) for t in rng.uniform(0, 4 * turns, clutter * turns)]
    return np.array(sorted(found))


def singly(rows):
    return [{"time": time, "range": [distance], "azimuth": [bearing]} for time, distance, bearing in rows.tolist()]


def by_sector(rows, seconds):
    parts = np.split(rows, np.flatnonzero(np.diff(rows[:, 0] // seconds)) + 1)
    return [dict(zip(("time", "range", "azimuth"), part.T.tolist(), strict=True)) for part in parts]


@pytest.mark.parametrize(("seconds", "direction"), [(None, 1), (None, -1), (0.5, 1), (4, 1), (4, -1)])
def test_each_plot_gives_one_estimate_at_its_own_time(seconds, direction):
    rows = plots(TARGETS, 16, direction=direction)
    estimates = run(aircraft(ROTATING), by_sector(rows, seconds) if seconds else singly(rows))
    assert followed(estimates, TARGETS) == [[0], [1], [2], [3]]
    times = [e["time"] for e in estimates if e["time"] > 32]
    real = plots(TARGETS, 16, 0, direction)[:, 0]
    assert sorted(times) == pytest.approx(real[real > 32].tolist())


def test_a_miss_counts_once_a_turn_and_only_behind_the_beam():
    rows = plots(TARGETS[1:2], 10, 0)
    rest = np.arange(rows[-1, 0] + 0.05, rows[-1, 0] + 7.9, 0.1)
    subject, odds = aircraft(ROTATING), []
    run(subject, singly(rows))
    for time in rest.tolist():
        run(subject, [{"time": time, "range": [], "azimuth": []}])
        (stored,) = (column for name, column in subject.snapshot().items() if name.endswith("tracks.odds"))
        odds.append(stored[-1])
    (fell,) = np.flatnonzero(np.diff(odds))
    assert odds[-1] < odds[0]
    assert 4 < rest[fell + 1] - rows[-1, 0] < 4.5


def test_a_late_plot_is_put_in_its_place():
    messages = singly(plots(TARGETS, 12))
    late = messages.copy()
    for at in range(30, len(late) - 12, 5):
        late[at], late[at + 1] = late[at + 1], late[at]
    ends = [[(e["x"], e["y"], e["existence"]) for e in run(aircraft(ROTATING), own)[-4:]] for own in (messages, late)]
    assert ends[0] == ends[1]


def test_batches_and_restarts_change_nothing():
    rng = np.random.default_rng(0)
    messages = [m | {"strength": rng.normal(size=len(m["time"])).tolist()} for m in by_sector(plots(TARGETS, 12), 1)]
    whole, first, second = (aircraft(ROTATING) for _ in range(3))
    text = in_batches(first, messages[:25], 1)
    second.restore(first.snapshot())
    assert text + in_batches(second, messages[25:], 7) == in_batches(whole, messages, 500) != b""


def test_a_whole_scan_may_give_each_detection_its_own_time():
    targets, messages = [(0j, 200 + 0j), (5000j, -200j)], []
    for scan in range(15):
        times = [2 * scan + 0.1, 2 * scan + 1.7]
        places = np.array([p + v * time for (p, v), time in zip(targets, times, strict=True)])
        messages.append({"time": times, "x": places.real.tolist(), "y": places.imag.tolist()})
    for estimate in run(aircraft(), messages)[-2:]:
        at = estimate["detection"]
        assert [estimate[name] for name in ("time", "x", "y")] == pytest.approx(
            [messages[-1][name][at] for name in ("time", "x", "y")], abs=0.5
        )


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"time": [1.0]}, "unequal_arrays"),
        ({"strength": [1, 2, 3]}, "unequal_arrays"),
        ({"time": [1.0, "soon"]}, "bad_time"),
        ({"time": [1.0, 2.0], "x": 1, "y": 1}, "bad_time"),
    ],
)
def test_bad_arrays_are_rejected(more, reason):
    subject = aircraft()
    run(subject, [{"time": 1.0, "x": [0, 1], "y": [0, 1]} | more])
    assert dict(subject.rejected) == {reason: 1}


def test_a_rotation_needs_a_bearing():
    with pytest.raises(KalmixError, match=r"rotation.*azimuth"):
        aircraft({"radar": ROTATING["radar"] | {"sigma": {"range": 10}}})


def test_estimates_name_their_detections_and_keyed_ones_do_not():
    messages = list(scans([(0j, 50j), (3000 + 0j, -50j)], 20, seen=1))
    subject = aircraft()
    estimates = run(subject, messages)
    assert len(estimates) > 20
    for e in estimates:
        own = messages[int(e["time"])]
        assert type(e["detection"]) is int
        assert abs(complex(own["x"][e["detection"]] - e["x"], own["y"][e["detection"]] - e["y"])) < 50
        assert 0.9 < e["existence"] <= 1
    (keyed,) = run(subject, [{"time": 19.5, "key": "a", "x": 9e3, "y": 9e3}])
    assert not {"existence", "detection"} & keyed.keys()


STRONG = [(0j, 0j), (2000j, 100 + 0j), (-4000 + 0j, 80j)]
FAINT, HEDGES = (5000 + 5000j, -150 + 0j), [(-3000 - 3000j, 0j), (6000 - 1000j, 0j)]


def scored(gain, scale=lambda strength: strength):
    rng = np.random.default_rng(1)
    for message in scans([*STRONG, FAINT, *HEDGES], 80):
        places = np.array(message["x"]) + 1j * np.array(message["y"])
        strong = sum(abs(places - p - v * message["time"]) < 60 for p, v in STRONG)
        yield message | {"strength": scale(rng.normal(size=len(places)) + gain * strong).tolist()}


def in_polar(messages):
    for message in messages:
        x, y = np.array(message.pop("x")), np.array(message.pop("y")) + 3000
        yield message | {"range": np.hypot(x, y).tolist(), "azimuth": np.degrees(np.arctan2(x, y)).tolist()}


def test_strength_removes_repeated_weak_boxes_on_any_scale():
    estimates = run(aircraft(), scored(4))
    assert followed([e for e in estimates if e["time"] > 50], STRONG) == [[0], [1], [2]]
    assert run(aircraft(), scored(4, np.exp)) == estimates


def test_a_radar_keeps_a_faint_target_that_travels():
    estimates = run(aircraft({"radar": RADAR}), in_polar(scored(4)))
    assert followed([e for e in estimates if e["time"] > 50], [*STRONG, FAINT]) == [[0], [1], [2], [3]]


def test_a_strength_that_means_nothing_removes_nothing():
    targets = [*STRONG, FAINT, *HEDGES]
    assert followed(run(aircraft(), scored(0)), targets) == [[index] for index in range(6)]


def test_smoothing_brings_the_tracks_of_scans_closer(tmp_path):
    targets, (config, log, out) = STRONG[1:], (tmp_path / name for name in ("c.toml", "in.jsonl", "out.jsonl"))
    config.write_text(
        '[pipelines.main]\nkind = "track"\ntarget = "aircraft"\n'
        'sensors.gps = { model = "position", sigma = { x = 10, y = 10 } }'
    )
    log.write_text("\n".join(map(json.dumps, scans(targets, 60))))
    errors, taken = [], []
    for smooth in (False, True):
        replay(Options(config, [log], out, smooth=smooth))
        live = [e for e in map(json.loads, out.read_text().splitlines()) if e["status"] == "confirmed"]
        errors.append(np.mean([min(abs(p + v * e["time"] - e["x"] - 1j * e["y"]) for p, v in targets) for e in live]))
        taken.append([(e["key"], e["existence"], e.get("detection")) for e in live])
    assert errors[1] < 0.7 * errors[0]
    assert taken[0] == taken[1]


def test_a_keyed_track_takes_its_plots_at_their_own_times():
    start, velocity = TARGETS[1]
    reports = [
        {"time": time, "key": "a", "x": (start + velocity * time).real, "y": (start + velocity * time).imag}
        for time in (-3.0, -2.0, -1.0)
    ]
    rows = plots(TARGETS[1:3], 8, 0)
    estimates = run(aircraft(ROTATING | {"gps": GPS}), reports + by_sector(rows, 4))
    assert {e["key"] for e in estimates} == {"a", "track-1"}
    assert [e["time"] for e in estimates if e["key"] == "a"][3:] == pytest.approx(plots(TARGETS[1:2], 8, 0)[:, 0])


def test_plots_may_be_positions_with_gaps_and_times_in_milliseconds():
    sensor = {"model": "position", "rotation": 4, "sigma": {"x": 15, "y": 15}}
    messages = []
    for part in by_sector(plots(TARGETS[:3], 12), 1):
        places = np.array(part["range"]) * np.exp(1j * np.radians(part["azimuth"]))
        times = [1.7e12 + 1e3 * time for time in part["time"]]
        messages.append({"time": [*times, times[0]], "x": [*places.imag, None], "y": [*places.real, None]})
    estimates = [e | {"time": e["time"] - 1.7e9} for e in run(aircraft({"lidar": sensor}), messages)]
    assert followed(estimates, TARGETS) == [[0], [1], [2]]
