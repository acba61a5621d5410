"""How a wrong clock is reported, and the hour that a time zone has twice."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from kalmix import Engine
from kalmix.adapters.tables import Batch, Records
from kalmix.replay.command import Options, replay
from kalmix.view.health import Health
from tests.support import GPS

START = 1_800_000_000.0
RATE = {"kind": "rate", "reads": "events", "per": "h"}


def events_of(pipeline, messages, size, restarts=False):
    """Each message is given with its arrival."""
    config, events = {"pipelines": {"main": pipeline}}, []
    engine = Engine(config)
    for at in range(0, len(messages), size):
        if restarts:
            snapshot, engine = engine.snapshot(), Engine(config)
            engine.restore(snapshot)
        engine.on_event = events.append
        arrivals, records = zip(*messages[at : at + size], strict=True)
        engine.process(Batch(Records(list(records)), arrivals=np.array(arrivals)))
    return events, engine


def an_hour_ahead(rows):
    return [(START + 10 * i, {"key": "door", "time": START + 10 * i + 3600 * (i in rows)}) for i in range(30)]


@pytest.mark.parametrize(("size", "restarts"), [(30, False), (7, False), (1, True)])
def test_an_offset_and_its_end_are_each_reported_once(size, restarts):
    events, _ = events_of(RATE, an_hour_ahead(range(10, 20)), size, restarts)
    common = {"pipeline": "main", "key": "door", "event": "clock"}
    assert events == [
        common | {"time": START + 100, "seq": 11, "active": True, "value": 3600},
        common | {"time": START + 200, "seq": 21, "active": False, "value": 0},
    ]


@pytest.mark.parametrize(("size", "restarts"), [(9, False), (1, False), (1, True)])
def test_an_event_waits_for_an_estimate(size, restarts):
    sensors = {
        "gps": GPS,
        "mast": {"model": "radar", "position": [0, 0], "sigma": {"range": 5}},
    }
    messages = [(START, {"key": "a", "sensor": "mast", "time": START + 3600, "range": 100})]
    messages += [(START + 1, {"key": "b", "sensor": "gps", "time": START + 1, "x": 1, "y": 2})]
    (event,), engine = events_of({"kind": "track", "sensors": sensors}, messages, size, restarts)
    assert [event[name] for name in ("key", "sensor", "time", "seq", "value")] == ["a", "mast", START, 1, 3600]
    assert [row.get("clock_offset") for row in Health(engine, "arrival").figures(START)["sensors"]] == [None, 3600]


def test_an_alarm_named_clock_keeps_its_name():
    events, _ = events_of(RATE | {"alarms": {"clock": {"above": 100}}}, an_hour_ahead(range(20, 30)), 30)
    assert [event["event"] for event in events] == ["clock", "_clock"]


def test_feed_and_the_summary_report_a_restart_at_1970(tmp_path, capsys):
    messages = [{"time": START + 10 * i if i < 10 else 10.0 * i} for i in range(20)]
    engine, events = Engine({"pipelines": {"main": RATE}}), []
    engine.on_event = events.append
    for message in messages:
        engine.feed(message)
    assert [(event["seq"], event["value"]) for event in events] == [(11, -START)]
    replayed(tmp_path, [messages], "file")
    assert "main: a clock was 1,800,000,000.0 s behind, and" in capsys.readouterr().err


def replayed(folder, logs, order):
    (config := folder / "config.toml").write_text(
        '[pipelines.main]\nkind = "rate"\nreads = "events"\nfields.time = { zone = "Europe/Paris" }'
    )
    paths = [folder / f"{at}.jsonl" for at in range(len(logs))]
    for path, log in zip(paths, logs, strict=True):
        path.write_text("".join(json.dumps(message) + "\n" for message in log))
    replay(Options(config, paths, folder / "out.jsonl", order=order))
    return [json.loads(line)["time"] for line in (folder / "out.jsonl").read_text().splitlines()]


def night(key, shift=0, first="2025-10-25T23:30Z"):
    times = [datetime.fromisoformat(first).timestamp() + shift + 300 * i for i in range(36)]
    local = (datetime.fromtimestamp(time, ZoneInfo("Europe/Paris")).replace(tzinfo=None) for time in times)
    return times, [{"key": key, "time": each.isoformat()} for each in local]


@pytest.mark.parametrize("first", ["2025-10-25T23:30Z", "2025-03-29T23:30Z"])
def test_local_times_run_on_through_a_change_of_the_clocks(first):
    times, messages = night("a", first=first)
    config = {"pipelines": {"main": RATE | {"fields": {"time": {"zone": "Europe/Paris"}}}}}
    engine = Engine(config)
    assert [engine.feed(message)[0]["time"] for message in messages] == times
    texts = [message["time"] for message in messages]
    for column in (texts, np.array(texts, "M8[s]")):
        assert Engine(config).feed_table({"time": column})["time"].tolist() == times
    for message, time in zip(messages, times, strict=True):  # live, the arrival decides even a first message
        (block,) = Engine(config).process(Batch(Records([message]), arrivals=np.array([time + 0.1]))).estimates
        assert block.columns()["time"].tolist() == [time]


@pytest.mark.parametrize("layout", ["two files", "grouped by key", "newest first"])
@pytest.mark.parametrize("order", ["auto", "time"])
def test_logs_are_ordered_through_the_hour_that_comes_twice(tmp_path, layout, order):
    (times, a), (others, b) = night("a"), night("b", 7)
    logs = {"two files": [a, b], "grouped by key": [a + b], "newest first": [a[::-1] + b[::-1]]}[layout]
    found = replayed(tmp_path, logs, order)
    assert (sorted(found) if (layout, order) == ("grouped by key", "auto") else found) == sorted(times + others)
