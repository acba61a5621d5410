"""Simulate, replay, smooth, score and fit, as a user chains them."""

import gc
import json
import math
import re
import tomllib
import tracemalloc

import pytest

from kalmix.adapters.tables import Records
from kalmix.errors import KalmixError
from kalmix.replay import smoothing, timeline
from kalmix.replay.command import Options, replay
from kalmix.workbench import simulate
from kalmix.workbench.fit import fit
from kalmix.workbench.likelihood import Likelihood
from kalmix.workbench.score import read_records, score

RADARS = """
[pipelines.air]  # two towers
kind = "track"
target = "aircraft"
[pipelines.air.sensors]
a = { model = "radar", position = [0, 0], sigma = { range = 30, azimuth = 0.2 } }
b = { model = "radar", position = [20000, 0], sigma = { range = 50, azimuth = 0.3 } }
"""
GPS = """
[pipelines.air]
kind = "track"
target = "aircraft"
origin = { lat = 60, lon = 10 }
sensors.a = { model = "geodetic", sigma = { horizontal = 40 } }
"""
ROOM = """
[pipelines.room]
kind = "hypothesis"
prior = { busy = 0.3, empty = 0.7 }
sensors.motion = { reports = "state", likelihood = { on = { busy = 0.8, empty = 0.1 }, off = { busy = 0.2, empty = 0.9 } } }
"""  # noqa: E501
FLIGHTS = """
duration = 400
[targets]
p = { position = [9000, 9000], velocity = [100, 30], legs = [{ seconds = 30 }, { seconds = 30, turn_rate = 3 }] }
q = { position = [9000, -9000], velocity = [-80, 0], legs = [{ seconds = 20 }, { seconds = 40, turn_rate = -3 }] }
"""


class Bench:
    def __init__(self, folder):
        self.config, self.scenario, self.log, self.truth, self.out, self.fitted = (
            folder / name for name in ("c.toml", "s.toml", "log.jsonl", "truth.jsonl", "out.jsonl", "fitted.toml")
        )

    def simulate(self, config, scenario, **options):
        self.config.write_text(config)
        self.scenario.write_text('config = "c.toml"\n' + scenario)
        simulate.main(simulate.Options(self.scenario, self.log, self.truth, **options))
        return self.log.read_bytes()

    def score(self, config=None, smooth=False):
        replay(Options(config or self.config, [self.log], self.out, smooth=smooth))
        return next(iter(score(read_records(self.out), read_records(self.truth)).values()))

    def fit(self, config, log=None):
        self.config.write_text(config)
        fit(self.config, [log or self.log], self.fitted)
        return next(iter(tomllib.loads(self.fitted.read_text())["pipelines"].values()))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_seed_fixes_the_log(bench):
    scenario = FLIGHTS.replace("400", "50") + "[sensors]\na = { detection_probability = 0.5, delay = 3 }"
    first = bench.simulate(RADARS, scenario)
    assert first == bench.simulate(RADARS, scenario) != bench.simulate(RADARS, scenario, seed=1)
    times = [json.loads(line)["time"] for line in first.splitlines()]
    assert 30 < len(times) < 70 and times != sorted(times)


@pytest.mark.parametrize(
    ("config", "sensors"),
    [(RADARS, ""), (RADARS, "[sensors]\na = { scans = true, clutter = 3, detection_probability = 0.9 }"), (GPS, "")],
    ids=["keys", "scans", "geodetic"],
)
def test_smoothing_cuts_the_error_and_keeps_the_shape(bench, config, sensors):
    bench.simulate(config, FLIGHTS + sensors)
    filtered, before = bench.score(), read_records(bench.out)
    smoothed, after = bench.score(smooth=True), read_records(bench.out)
    assert smoothed["rmse"] < 0.7 * filtered["rmse"]
    assert 0.4 < smoothed["nees"] < 2 and 0.4 < filtered["nees"] < 2
    assert [(list(each), each["seq"], each["time"]) for each in after] == [
        (list(each), each["seq"], each["time"]) for each in before
    ]


@pytest.mark.parametrize(
    ("config", "sensors"),
    [(RADARS, "[sensors]\na = { scans = true, clutter = 3 }"), (GPS.replace("origin =", "# "), "")],
    ids=["scans", "own map"],
)
def test_smoothing_in_chunks_changes_nothing(bench, monkeypatch, config, sensors):
    def smoothed():
        replay(Options(bench.config, [bench.log], bench.out, smooth=True))
        return read_records(bench.out)

    bench.simulate(RADARS if sensors else GPS, FLIGHTS.replace("400", "60") + sensors)
    bench.config.write_text(config)
    whole = smoothed()
    monkeypatch.setattr(timeline, "_ROWS", 7)
    monkeypatch.setattr(smoothing, "_CHUNK", 1)
    for one, other in zip(whole, smoothed(), strict=True):
        assert (one["seq"], one["key"]) == (other["seq"], other["key"])
        for name in one.keys() & {"x", "y", "vx", "lat"}:
            assert one[name] == pytest.approx(other[name], rel=1e-7, abs=1e-6)
        assert one["covariance"][0] == pytest.approx(other["covariance"][0], rel=1e-6, abs=1e-6)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_smoothing_a_longer_log_takes_no_more_memory(bench):
    def peak(count):
        rows = ({"time": i // 50, "key": i % 50, "lat": 60, "lon": 10} for i in range(count))
        bench.log.write_text("\n".join(map(json.dumps, rows)))
        return peak_bytes(lambda: replay(Options(bench.config, [bench.log], bench.out, smooth=True)))

    bench.config.write_text(GPS)
    peak(100)
    assert peak(27_000) < 1.3 * peak(9000)


def test_smoothing_a_track_that_carries_its_own_map(bench):
    bench.simulate(GPS, FLIGHTS)
    replay(Options(bench.config, [bench.log], bench.out, smooth=True))
    on_one_map = read_records(bench.out)
    bench.config.write_text(GPS.replace("origin =", "# "))
    replay(Options(bench.config, [bench.log], bench.out, smooth=True))
    for name in ("lat", "lon"):
        assert [each[name] for each in read_records(bench.out)] == pytest.approx(
            [each[name] for each in on_one_map], abs=2e-5
        )


@pytest.mark.parametrize("wrong", [5, 0.2])
def test_fit_raises_sigmas_but_lowers_none_and_keeps_comments(bench, wrong, capsys):
    bench.simulate(RADARS, FLIGHTS)
    config = RADARS.replace("30, azimuth = 0.2", f"{30 * wrong}, azimuth = {0.2 * wrong}")
    sensors = bench.fit(config.replace("50, azimuth = 0.3", f"{50 * wrong}, azimuth = {0.3 * wrong}"))["sensors"]
    true = [30, 0.2, 50, 0.3]
    written = [*sensors["a"]["sigma"].values(), *sensors["b"]["sigma"].values()]
    white = [float(each) for each in re.findall(r"white noise is ([\d.]+)", capsys.readouterr().out)]
    if wrong > 1:  # the rest of the declared error may be one that persists
        assert written == [each * wrong for each in true] and white == pytest.approx(true, rel=0.15)
    else:
        assert written == pytest.approx(true, rel=0.15) and not white
    assert "bias" not in sensors["b"] and "# two towers" in bench.fitted.read_text()


def test_the_memory_of_a_fit_grows_with_neither_trials_nor_unread_fields():
    settings = tomllib.loads(GPS)["pipelines"]["air"]

    def peak(trials, fields):
        rows = [{"time": i, "lat": 60, "lon": 10, f"note {i % fields}": 1} for i in range(3000)]

        def run():
            likelihood = Likelihood(settings, Records(rows, True))
            for _ in range(trials):
                likelihood.costs({}, slice(0, 3000))

        return peak_bytes(run)

    peak(1, 1)
    gc.disable()  # the command line lets it run only seldom
    try:
        assert peak(20, 3000) < 1.5 * peak(2, 1)
    finally:
        gc.enable()


def test_fit_finds_biases(bench, capsys):
    biased = RADARS.replace("azimuth = 0.3 }", "azimuth = 0.3 }, bias = { range = 80, azimuth = -0.5, time = 0.4 }")
    bench.simulate(biased, FLIGHTS)
    found = bench.fit(RADARS)["sensors"]["b"]["bias"]
    assert found == pytest.approx({"range": 80, "azimuth": -0.5, "time": 0.4}, rel=0.3)
    assert "cannot be determined" in capsys.readouterr().out
    assert bench.score(bench.fitted)["rmse"] < 0.7 * bench.score()["rmse"]


def test_fit_counts_likelihoods_in_a_labelled_log(bench, tmp_path):
    bench.simulate(ROOM, 'duration = 5000\nsubjects.hall = { pipeline = "room", stay = 10 }')
    assert bench.score()["accuracy"] > 0.84
    rows = zip(read_records(bench.log), read_records(bench.truth), strict=True)
    (labelled := tmp_path / "labelled.jsonl").write_text("".join(json.dumps(a | b) + "\n" for a, b in rows))
    found = bench.fit(ROOM.replace("0.8", "0.5").replace("0.2", "0.5"), labelled)
    assert found["sensors"]["motion"]["likelihood"]["on"] == pytest.approx({"busy": 0.8, "empty": 0.1}, abs=0.04)
    with pytest.raises(KalmixError, match="--label"):
        bench.fit(ROOM)


def test_scores_worked_by_hand():
    def track(time, key, x):
        fixed = {"pipeline": "p", "seq": 1, "status": "confirmed", "y": 0, "vx": 0, "vy": 0}
        return fixed | {"time": time, "key": key, "x": x, "covariance": [[9, 0], [0, 9]]}

    truth = [{"time": time, "key": key, "x": x, "y": 0} for time in (0, 1) for key, x in (("a", 0), ("b", 1000))]
    figures = score([track(0, "1", 3), track(1, "1", 500), track(1, "2", 3)], truth, cutoff=10)["p"]
    assert (figures["rmse"], figures["nees"], figures["key_switches"]) == (3, 0.5, 1)
    assert figures["gospa"] == pytest.approx(math.sqrt((9 + 50 + 9 + 100) / 2))

    beliefs = [
        {"pipeline": "p", "seq": 1, "time": time, "log_odds": 0, "posterior": {"on": p, "off": 1 - p}}
        for time, p in enumerate([0.8, 0.6])
    ]
    figures = score(beliefs, [{"time": 0, "label": "on"}, {"time": 1, "label": "off"}])["p"]
    assert (figures["log_loss"], figures["brier"]) == pytest.approx((-math.log(0.8 * 0.4) / 2, (0.04 + 0.36) / 2))


def test_truth_as_a_spreadsheet_saves_it(bench):
    bench.simulate(RADARS, FLIGHTS.replace("400", "20"))
    clean, rows = bench.score(), read_records(bench.truth)
    bench.truth = bench.truth.with_suffix(".csv")
    lines = ["Time;Key;X;Y", *(f"{r['time']};{r['key']};{r['x']};{r['y']}".replace(".", ",") for r in rows)]
    bench.truth.write_text("\r\n".join(lines), "utf-8-sig")
    assert bench.score() == clean
    bench.truth.write_text("time,key,x,y\n1,p,9000,north\n")
    with pytest.raises(KalmixError, match="north"):
        bench.score()


def test_monte_carlo_reports_intervals(bench, capsys):
    bench.simulate(RADARS, FLIGHTS.replace("400", "20"))
    simulate.main(simulate.Options(bench.scenario, runs=4))
    rmse = json.loads(capsys.readouterr().out)["air"]["rmse"]
    assert 0 < rmse["interval"][0] < rmse["mean"] < rmse["interval"][1] < 100


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ("[sensors.c]", "`c` is not one"),
        ("[sensors.a]\nclutter = 3", "scans = true"),
        ("[sensors.a]\nperod = 1", "period"),
    ],
)
def test_a_bad_scenario_names_the_cause(bench, addition, cause):
    with pytest.raises(KalmixError, match=cause):
        bench.simulate(RADARS, FLIGHTS + addition)


def test_fit_sees_every_sensor_of_those_that_report_together(bench, capsys):
    bench.simulate(RADARS, FLIGHTS)
    bench.fit(RADARS)
    errors = re.findall(r"sigma.*±(\d+)%", capsys.readouterr().out)
    assert len(errors) == 4 and max(map(int, errors)) < 6


def test_fit_changes_nothing_that_does_not_hold_for_the_rest_of_the_log(bench):
    noisy = bench.simulate(RADARS.replace("range = 30", "range = 300"), FLIGHTS).splitlines(keepends=True)
    clean = bench.simulate(RADARS, FLIGHTS).splitlines(keepends=True)
    split = len(clean) * 7 // 10
    bench.log.write_bytes(b"".join(noisy[:split] + clean[split:]))
    bench.fit(RADARS)
    assert bench.fitted.read_text() == RADARS


def test_a_simulation_is_not_written_under_another_formats_name(bench):
    bench.log = bench.log.with_suffix(".csv")
    with pytest.raises(KalmixError, match=r"end its name in \.jsonl"):
        bench.simulate(RADARS, FLIGHTS)
    with pytest.raises(KalmixError, match="is a config"):
        simulate.main(simulate.Options(bench.config))
