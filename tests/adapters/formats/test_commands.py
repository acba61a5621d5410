"""Ordering, outputs, `kalmix init` and the schema."""

import csv
import json
import tomllib

import pyarrow.parquet as pq
import pytest

from benchmarks import workload
from kalmix import Engine
from kalmix.config import json_schema
from kalmix.errors import KalmixError
from kalmix.replay.command import Options, replay
from kalmix.workbench.starter import starter
from tests.adapters.formats.logs import SAMPLES, replayed
from tests.replay.test_replay import as_csv, as_lines
from tests.support import ROOT


def run(folder, config, name, text, out="out.jsonl"):
    (folder / name).write_text(text)
    replay(Options(config, [folder / name], out and folder / out))
    return out and (folder / out).read_bytes()


@pytest.mark.parametrize("arrange", [reversed, lambda rows: rows[::2] + rows[1::2]])
def test_a_file_out_of_order_is_replayed_in_time_order(tmp_path, capfd, arrange):
    messages = workload.messages(5000, 1)
    expected = run(tmp_path, workload.CONFIG, "a.csv", as_csv(messages))
    assert "time order" not in capfd.readouterr().err
    assert run(tmp_path, workload.CONFIG, "a.csv", as_csv(list(arrange(messages)))) == expected
    run(tmp_path, workload.CONFIG, "a.jsonl", as_lines(arrange(messages)), None)
    out, err = capfd.readouterr()
    assert (out.encode(), err.count("time order"), err.count("late:")) == (expected, 2, 0)


def test_a_capture_keeps_its_arrival_order(tmp_path, capfd):
    messages = workload.messages(20, 1)
    run(
        tmp_path,
        workload.CONFIG,
        "a.txt",
        "".join(f"kalmix/in/main {json.dumps(m)}\n" for m in messages[1:] + messages[:1]),
    )
    assert "1 rejected (1 late)" in capfd.readouterr().err


def test_every_output_holds_the_same_estimates(tmp_path):
    config, log = (
        ROOT / "configs" / "quickstart.toml",
        (SAMPLES / "quickstart.jsonl").read_text().replace("office", "=1+2"),
    )
    expected = [json.loads(line) for line in run(tmp_path, config, "a.jsonl", log).splitlines()]
    assert json.loads(run(tmp_path, config, "a.jsonl", log, "out.json")) == expected
    run(tmp_path, config, "a.jsonl", log, "out.parquet")
    sheet = list(csv.DictReader(run(tmp_path, config, "a.jsonl", log, "out.csv").decode().splitlines()))
    for estimate, row, cells in zip(expected, pq.read_table(tmp_path / "out.parquet").to_pylist(), sheet, strict=True):
        figure = estimate["covariance"][0][1] if "x" in estimate else estimate["posterior"]["empty"]
        column = "covariance.0.1" if "x" in estimate else "posterior.empty"
        assert (row["seq"], row["key"], row["status"], row[column]) == (
            estimate["seq"],
            estimate["key"],
            estimate.get("status"),
            figure,
        )
        assert (cells["key"], float(cells[column])) == (estimate["key"].replace("=", "'="), figure)


def test_geojson(tmp_path):
    text = run(tmp_path, ROOT / "configs" / "ais.toml", "a.nmea", (SAMPLES / "ais.nmea").read_text(), "out.geojson")
    first = json.loads(text)["features"][0]
    assert (first["geometry"]["coordinates"], first["properties"]["key"]) == (pytest.approx([5, 53]), "244000007")
    with pytest.raises(KalmixError, match="origin"):
        run(tmp_path, workload.CONFIG, "a.jsonl", "", "out.geojson")
    assert (tmp_path / "out.geojson").read_bytes() == text


@pytest.mark.parametrize(
    ("log", "expected", "guess"),
    [
        (
            "Timestamp;MMSI;Latitude;Longitude;SOG\n"
            + "".join(f"{10 * t};7;{50 + t * 0.000462};4;10\n".replace(".", ",") for t in range(30)),
            {"key": "7", "speed": pytest.approx(5.14, abs=0.02)},
            "speed is in kt",
        ),
        (
            "t,x (km),y (km)\n" + "".join(f"{t},{t / 5},1\n" for t in range(30)),
            {"vx": pytest.approx(200, abs=1)},
            "aircraft",
        ),
        ('{"at": {"time": 5}, "ok": true}', {"time": 5, "mean": pytest.approx(2 / 3)}, "proportion"),
        ("date,close\n2024-01-01,5\n2024-01-02,6\n", {"periods": 1}, "loss"),
        ("id,weather\n1,sun\n1,rain\n", {"mean": {"sun": 0.5, "rain": 0.5}}, "categorical"),
    ],
    ids=range(5),
)
def test_a_starter_config_replays_its_log(tmp_path, log, expected, guess):
    (path := tmp_path / "log").write_text(log)
    text, guesses = starter(path, None)
    last = json.loads(replayed(Engine(tomllib.loads(text)), "log", log)[-1])
    assert {name: last[name] for name in expected} == expected
    assert guess in " ".join(guesses)


@pytest.mark.parametrize("name", ["ais.nmea", "gps.nmea", "adsb.sbs", "owntracks.txt"])
def test_a_starter_config_tracks_a_feeds_sample(name):
    text, _ = starter(SAMPLES / name, None)
    assert "lat" in json.loads(replayed(Engine(tomllib.loads(text)), name, (SAMPLES / name).read_text())[-1])


def test_the_published_schema_is_current_and_accepts_the_examples():
    import jsonschema

    schema = json.loads((ROOT / "kalmix.schema.json").read_text())
    assert schema == json_schema(), "run `kalmix schema > kalmix.schema.json`"
    for path in (ROOT / "configs").glob("*.toml"):
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
