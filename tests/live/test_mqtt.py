"""The daemon as an outside client sees it, through Mosquitto or else the embedded broker."""

import asyncio
import json
import time
import tomllib
from contextlib import asynccontextmanager, closing

import pytest

from kalmix.adapters.transport.embedded_broker import embedded_broker
from kalmix.adapters.transport.mqtt import Broker
from kalmix.config import parse_config
from kalmix.live.daemon import Daemon
from kalmix.live.state_folder import StateFolder
from tests.live import scenario
from tests.live.clients import outsider
from tests.live.harness import MOSQUITTO, Mosquitto, daemon, kalmix, until
from tests.live.operating import coins, heads

COIN = '[pipelines.coin]\nkind = "proportion"\n'
ROOM = """
[pipelines.room]
kind = "hypothesis"
prior = { busy = 0.5, empty = 0.5 }
[pipelines.room.sensors.motion]
subscribe = "home/+/motion"
likelihood = { on = { busy = 0.8, empty = 0.2 }, off = { busy = 0.2, empty = 0.8 } }
[pipelines.room.sensors.door]
subscribe = "home/+/door"
likelihood = { on = { busy = 0.6, empty = 0.4 }, off = { busy = 0.4, empty = 0.6 } }
"""


@asynccontextmanager
async def running(config, port, folder, version="auto" if MOSQUITTO else "3.1.1"):
    """A daemon in this process, which saves starting one."""
    with closing(StateFolder(parse_config(tomllib.loads(config)), folder / "state", time.time())) as store:
        service = Daemon(store, Broker("127.0.0.1", port, version))
        async with outsider(port) as outside, asyncio.TaskGroup() as group:
            group.create_task(service.run())
            await until(lambda: not service.not_ready())
            yield outside
            service.stop()


@pytest.mark.parametrize(("version", "logged"), [("auto", "p5"), ("5", "p5"), ("3.1.1", "p2")])
async def test_each_protocol_version(mosquitto, tmp_path, version, logged):
    async with running(COIN, mosquitto.port, tmp_path, version) as outside:
        await outside.send("kalmix/in/coin", {"value": 1})
        assert (await outside.read("kalmix/out/coin/default", 1))[0]["parameters"] == {"alpha": 2, "beta": 1}
    ours = [line for line in mosquitto.log.read_text().splitlines() if " as kalmix" in line]
    assert [f"({logged}," in line for line in ours] == [True, True]


async def test_a_broker_without_mqtt_5_gets_3_1_1(tmp_path, monkeypatch):
    monkeypatch.setattr("kalmix.adapters.transport.mqtt._TIMEOUT", 2.0)  # this one never answers
    async with embedded_broker() as broker, running(COIN, broker.port, tmp_path, "auto") as outside:
        await outside.send("kalmix/in/coin/a", "1")
        assert (await outside.read("kalmix/out/coin/a", 1))[0]["seq"] == 1


async def test_pipelines_keys_and_sensors_come_from_the_topic(port, tmp_path):
    async with running(COIN + ROOM, port, tmp_path) as outside:
        await outside.send("home/hall/motion", "on")
        await outside.send("home/hall/door", "on")
        await outside.send("kalmix/in/coin/a/b", [1, {"value": 0}, {"key": "own", "value": 1}])
        hall, coins = await outside.read("kalmix/out/room/hall", 2), await outside.read("kalmix/out/coin/+", 3)
    assert [each["posterior"]["busy"] for each in hall] == pytest.approx([0.8, 6 / 7])
    assert [(each["seq"], each["key"], each["mean"]) for each in coins] == [
        (3, "a/b", pytest.approx(2 / 3)),
        (4, "a/b", 0.5),
        (5, "own", pytest.approx(2 / 3)),
    ]


async def test_overlapping_filters_count_once_and_events_alike_count_twice(port, tmp_path):
    async with running(COIN + 'subscribe = ["a/+/c", "a/b/+", "a/b/c"]', port, tmp_path) as outside:
        for value in (1, 1, 0):
            await outside.send("a/b/c", {"time": 5, "key": "k", "value": value})
        await outside.send("a/x/y", {"key": "k", "value": 1})  # under the joined filter only
        await outside.send("a/b/y", {"key": "k", "value": 0})
        assert (await outside.read("kalmix/out/#", 4))[3]["parameters"] == {"alpha": 3, "beta": 3}


async def test_bad_messages_are_reported_and_change_nothing(port, tmp_path):
    bad = [
        (b'{"value": ', "malformed"),
        (b"\xff\xfe\x00", "malformed"),
        (b'{"value": NaN}', "malformed"),
        (b'{"value": "perhaps"}', "bad_value"),
        (b'{"successes": 3, "trials": 2}', "impossible_value"),
        (b'{"value": 1, "time": "soon"}', "bad_time"),
        (b'{"value": 1, "key": "%s"}' % (b"k" * 100_000), "bad_key"),
        (b'{"value": 1, "padding": "%s"}' % (b"x" * (1 << 20)), "too_large"),
        (json.dumps([1] * 10_001), "too_large"),
        (b"[" * 50_000 + b"]" * 50_000, "malformed"),
        (b'{"value": %s}' % (b"[" * 1020 + b"]" * 1020), "too_large"),
    ]
    async with running(COIN, port, tmp_path) as outside:
        for count, (payload, reason) in enumerate(bad, 1):
            await outside.send("kalmix/in/coin", payload)
            report = (await outside.read("kalmix/rejects", count))[-1]
            assert (report["reason"], report["source"]) == (reason, "kalmix/in/coin")
        await outside.send("kalmix/in/coin", "1")
        assert [each["parameters"] for each in await outside.read("kalmix/out/#", 1)] == [{"alpha": 2, "beta": 1}]
        assert max(map(len, outside.on("kalmix/rejects"))) <= 4096


async def test_a_key_stays_in_its_topic(port, tmp_path):
    levels = {"a/b": "a%2Fb", "+": "%2B", "#": "%23", "a\0b": "a%00b", "%23": "%2523", "\uffff": "%EF%BF%BF", "é": "é"}
    async with running(COIN, port, tmp_path) as outside:
        await outside.send("kalmix/in/coin", [{"key": key, "value": 1} for key in levels])
        for key, level in levels.items():
            assert [each["key"] for each in await outside.read(f"kalmix/out/coin/{level}", 1)] == [key]


async def test_an_estimate_too_large_for_the_broker_does_not_block_the_rest(needs_mosquitto, started, tmp_path, caplog):
    broker = started(Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 500"))
    async with running(COIN, broker.port, tmp_path) as outside:
        await outside.send("kalmix/in/coin", [{"key": "k" * 250, "value": 1}, {"key": "short", "value": 1}])
        assert [each["key"] for each in await outside.read("kalmix/out/#", 1)] == ["short"]
    assert "refused to publish" in caplog.text


async def test_a_control_message_resets_one_key(port, tmp_path):
    both = [{"key": key, "value": 1} for key in "ab"]
    async with running(COIN + ROOM, port, tmp_path) as outside:
        await outside.send("kalmix/in/coin", both)
        await outside.send("kalmix/control", {"pipeline": "con", "reset": "b"})
        await outside.send("kalmix/control", {"pipeline": "coin", "reset": "a"})
        await outside.send("kalmix/in/coin", both)
        assert [each["parameters"]["alpha"] for each in await outside.read("kalmix/out/#", 5)] == [2, 2, 1, 2, 3]
        assert "coin" in (await outside.read("kalmix/rejects", 1))[0]["detail"]


@pytest.mark.parametrize("interval", [0.2, 1000])
async def test_publish_interval_sends_the_first_and_the_newest(port, tmp_path, interval):
    async with outsider(port) as watcher:
        async with running(COIN + f"publish_interval = {interval}", port, tmp_path) as outside:
            await outside.send("kalmix/in/coin", [{"key": "a", "value": 1}] * 50 + [{"key": "b", "value": 1}])
            await watcher.read("kalmix/out/#", 3 if interval < 1 else 2)  # a stop lets the held one go
        assert [each["seq"] for each in await watcher.read("kalmix/out/#", 3)] == [1, 51, 50]


async def test_ticks_end_a_silent_track_and_are_replayed(port, tmp_path):
    config = scenario.CONFIG.replace("1e6", "0.5\nlateness = 0.1").replace("2e6", "2.1")
    async with running(config, port, tmp_path) as outside:
        await outside.send("kalmix/in/main/a", {"time": 0, "r1": 3400, "r2": 1200})
        await until(lambda: b'"ended"' in b"".join(outside.on("kalmix/out/#")), 60)
    (tmp_path / "config.toml").write_text(config)
    replayed = kalmix("replay", tmp_path / "config.toml", tmp_path / "state")
    assert replayed.stdout.splitlines() == outside.on("kalmix/out/#")


async def test_the_command_from_start_to_stop(port, started, tmp_path):
    (config := tmp_path / "config.toml").write_text(scenario.CONFIG)
    messages, state = scenario.stream(200, seed=3, ids=0), tmp_path / "state"
    named = [json.loads(p) | dict(zip(("pipeline", "key"), t.split("/")[2:], strict=True)) for t, p in messages]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, named)))
    async with outsider(port) as outside:
        process = started(daemon(tmp_path, config, f"mqtt://127.0.0.1:{port}"))
        await outside.status(b"online")
        for message in messages:
            await outside.send(*message)
        await outside.read("kalmix/out/#", len(messages))
        for recording in (log, state):
            replayed = await asyncio.to_thread(kalmix, "replay", config, recording)
            assert replayed.stdout.splitlines() == outside.on("kalmix/out/#")
        exported = (await asyncio.to_thread(kalmix, "export", state)).stdout.splitlines()
        assert [(line["topic"], line["payload"].encode()) for line in map(json.loads, exported)] == messages

        assert await asyncio.to_thread(process.stop) == 0
        await outside.status(b"offline")
        process.start()
        await outside.status(b"online")
        await outside.send("kalmix/in/coin", "1")
        estimates = await outside.read("kalmix/out/#", len(messages) + 1)
        assert [each["seq"] for each in estimates] == list(range(1, len(messages) + 2))  # none came again
        process.kill()
        await outside.status(b"offline")
    async with outsider(port) as latecomer:
        await latecomer.status(b"offline")


async def test_batched_estimates_come_in_arrays_that_the_broker_allows(needs_mosquitto, started, tmp_path):
    broker = started(Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 20000"))
    async with outsider(broker.port) as outside:
        started(daemon(tmp_path, coins(tmp_path, "publish_batch = 100"), broker.url))
        await outside.status(b"online")
        await outside.send("kalmix/in/coin", [1] * 1000)
        await until(lambda: sum(payload.count(b'"seq"') for payload in outside.on("kalmix/out/coin")) >= 1000)
    arrays = await outside.read("kalmix/out/coin", 1)
    assert [heads(estimate) for array in arrays for estimate in array] == list(range(1, 1001))
    assert 10 < len(arrays) < 30
