"""What waited for the daemon during an outage is not taken for the present."""

import asyncio
import json
import time
import tomllib
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.store.database import reading
from kalmix.adapters.store.journal import Kind, entry
from kalmix.adapters.transport.mqtt import Broker
from kalmix.config import parse_config
from kalmix.live.cluster.frames import Frame, unpacked
from kalmix.live.daemon import Daemon
from kalmix.live.sources import FileSource
from kalmix.live.state_folder import StateFolder
from tests.live.clients import outsider
from tests.live.harness import kalmix, until

NIGHT = 8 * 3600.0
CONFIG = """
[pipelines.room]
kind = "hypothesis"
prior = { busy = 0.2, empty = 0.8 }
duration = { busy = 600, empty = 2400 }
[pipelines.room.sensors.motion]
subscribe = "home/+/motion"
likelihood = { on = { busy = 0.9, empty = 0.01 } }
[pipelines.room.sensors.bed]
subscribe = "home/+/bed"
reports = "state"
every = 60
silence = { busy = 0.01, empty = 0.9 }
likelihood = { on = { busy = 0.8, empty = 0.1 }, off = { busy = 0.2, empty = 0.9 } }
[pipelines.calls]
kind = "rate"
reads = "events"
per = "h"
half_life = 3600
change = {}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A daemon in this process, whose wall clock is `ago` seconds back. It yields the estimates as they come."""

    @asynccontextmanager
    async def running(broker, ago=0.0, follow=None):
        clock = SimpleNamespace(time=lambda: time.time() - ago, monotonic=time.monotonic)
        for module in ("live.intake", "live.daemon", "adapters.transport.mqtt"):
            monkeypatch.setattr(f"kalmix.{module}.time", clock)
        with closing(StateFolder(parse_config(tomllib.loads(CONFIG)), tmp_path / "state", clock.time())) as store:
            sources = [FileSource(follow, store.notes, Hints())] if follow else []
            service = Daemon(store, broker, sources, [lambda ready: running.made.extend(e.payload for e in ready)])
            async with asyncio.TaskGroup() as group:
                group.create_task(service.run())
                await until(lambda: not service.not_ready())
                yield
                service.stop()
            for source in sources:
                source.close()

    running.made = []
    return running


def last(lines, key):
    return next((each for each in map(json.loads, reversed(lines)) if each.get("key") == key), None)


def waits(folder):
    with reading(folder / "state") as reader:
        messages = [e for some in reader.entries(0) for e in some if e.kind <= Kind.RECORD]
    return [round((each.time - (each.since or each.time)) / 3600) for each in messages]


@pytest.mark.parametrize("version", ["5", "3.1.1"])  # the latter's queue comes 20 at a time
async def test_a_night_in_the_brokers_queue(mosquitto, tmp_path, run, version):
    broker = Broker("127.0.0.1", mosquitto.port, version)
    async with outsider(mosquitto.port) as outside:
        async with run(broker, ago=NIGHT):
            await outside.send("kalmix/in/calls/desk", {})
            await until(lambda: last(run.made, "desk"))
        for _ in range(80):
            await outside.send("kalmix/in/calls/desk", {})
        for topic, word in [("hall/motion", "on"), ("attic/bed", "off"), ("attic/bed", "on")]:
            await outside.send(f"home/{topic}", word)
        await outside.send("home/shed/motion", "on", qos=0, retain=True)  # not queued, but retained
        await outside.send("home/porch/motion", {"value": "on", "time": time.time()})
        async with run(broker):
            await until(lambda: last(run.made, "shed"))
            await outside.send("home/study/motion", "on")
            await until(lambda: last(run.made, "study"))
    assert waits(tmp_path) == [0, *[8] * 85, 0]

    config, export = tmp_path / "config.toml", tmp_path / "export.jsonl"
    config.write_text(CONFIG)
    assert kalmix("replay", config, tmp_path / "state").stdout.splitlines() == [bytes(e).strip() for e in run.made]
    kalmix("export", tmp_path / "state", "-o", export)
    for lines in (run.made, kalmix("replay", config, export).stdout.splitlines()):
        firsts = lines[::-1]
        busy = {key: last(firsts, key)["posterior"]["busy"] for key in ("hall", "shed", "porch", "study")}
        assert [busy["hall"], busy["shed"]] == pytest.approx([0.2, 0.2], abs=0.01)
        assert min(busy["porch"], busy["study"]) > 0.9
        attic = [each for each in map(json.loads, lines) if each.get("key") == "attic"][1]
        assert attic["posterior"]["busy"] == pytest.approx(2 / 3, abs=0.01)  # neither `off` nor silent
        assert last(lines, "desk")["mean"] == pytest.approx(10, rel=0.1)
        assert last(lines, "desk")["changes"] == 0


async def test_a_short_break_is_no_outage(mosquitto, tmp_path, run):
    broker = Broker("127.0.0.1", mosquitto.port)
    async with outsider(mosquitto.port) as outside:
        async with run(broker):
            pass
        await outside.send("home/hall/motion", "on")
        async with run(broker):
            await until(lambda: last(run.made, "hall"))
    assert last(run.made, "hall")["posterior"]["busy"] > 0.9


async def test_lines_written_during_the_night(tmp_path, run):
    def write(key):
        with log.open("a") as file:
            print(json.dumps({"pipeline": "room", "key": key, "sensor": "motion", "value": "on"}), file=file)

    log = tmp_path / "log.jsonl"
    for ago, before, after in [(NIGHT, "porch", "shed"), (0.0, "hall", "study")]:
        write(before)
        async with run(None, ago, log):
            await until(lambda key=before: last(run.made, key))
            write(after)
            await until(lambda key=after: last(run.made, key))
    assert waits(tmp_path) == [0, 0, 8, 0]
    assert last(run.made, "hall")["posterior"]["busy"] == pytest.approx(0.2, abs=0.01)


def test_a_partitions_frame_keeps_the_wait():
    fresh = entry(NIGHT, Kind.RETAINED, "a", b"1", 7)
    frame = Frame((1, 2), (1, 0), [], [fresh._replace(since=1.5), fresh])
    assert unpacked(frame.packed()) == frame
