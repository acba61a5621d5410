"""The bridge and the workers, against Mosquitto and three NATS servers."""

import asyncio
import contextlib
import json
import signal
import tomllib
from collections import defaultdict

import orjson
import pytest

from kalmix import Engine
from kalmix.adapters.store.journal import Kind, entry
from kalmix.adapters.transport.embedded_broker import free_port
from kalmix.adapters.transport.jetstream import JetStream
from kalmix.config import load_config
from kalmix.errors import KalmixError
from kalmix.live.cluster import frames
from kalmix.live.cluster.lease import Lease, LeaseLostError
from kalmix.live.cluster.partitioner import Partitioner
from kalmix.live.cluster.stream import StreamWriter
from tests.live import scenario
from tests.live.clients import Collector, flood, outsider
from tests.live.cluster.servers import NATS, deployment, held, shared
from tests.live.harness import MOSQUITTO, Process, until, wait_for_port
from tests.live.operating import COINS, ended, heads, logged
from tests.support import GPS, without_seq

pytestmark = pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")
SETTINGS = "\n[jetstream]\npartitions = 4\npatience = 2\n"


def by_key(lines):
    found = defaultdict(list)
    for estimate in map(orjson.loads, lines):
        found[estimate["pipeline"], estimate["key"]].append(without_seq(estimate))
    return found


async def test_nothing_is_lost_or_counted_twice_whatever_dies(tmp_path):
    messages = [
        (f"{topic}{at % 20 if 'message_id' not in str(payload) else ''}" if "coin" in topic else topic, payload)
        for at, (topic, payload) in enumerate(scenario.stream(24_000, 1, ids=0.1))
    ]
    _, expected = scenario.uninterrupted(tomllib.loads(scenario.CONFIG), messages)
    heard, parts = scenario.Heard(), iter([messages[at : at + 4000] for at in range(0, len(messages), 4000)])
    with deployment(tmp_path, scenario.CONFIG + SETTINGS) as system:
        collector = await Collector(system.broker.port, heard.add).connect()
        bridge, (first, second, third) = system.start("bridge"), [system.start("work") for _ in range(3)]
        async with outsider(system.broker.port) as outside:
            await outside.status(b"online")
        standby = system.start("bridge")
        await shared(4, first, second, third)

        async def in_mid_feed(fault):
            async def feed(part):
                for at in range(0, len(part), 200):
                    await flood(system.broker.port, part[at : at + 200])
                    await asyncio.sleep(0.02)

            before, feeding = len(heard), asyncio.create_task(feed(next(parts)))
            await until(lambda: len(heard) > before + 300)
            fault()
            await feeding

        await in_mid_feed(first.kill)
        await shared(4, second, third)
        await in_mid_feed(lambda: second.process.send_signal(signal.SIGSTOP))
        await shared(4, third)
        await in_mid_feed(lambda: second.process.send_signal(signal.SIGCONT))
        await logged(second, "another worker has taken a partition")
        await shared(4, second, third)  # by way of a snapshot
        await in_mid_feed(bridge.kill)
        await logged(standby, '"connected"')
        leader = (await system.stream("kalmix-0")).cluster.leader
        await in_mid_feed(system.servers[leader].kill)
        await until(lambda: len(heard) > len(expected) - 4000)
        await in_mid_feed(third.kill)
        await until(lambda: len(heard) >= len(expected))
        await shared(4, second)
        assert (second.stop(), standby.stop()) == (0, 0)
        await collector.close()
    assert by_key(heard.lines()) == by_key(expected)


async def test_a_new_bridge_knows_the_repeats_that_rabbitmq_has_renumbered(rabbitmq, tmp_path):
    messages = [(f"kalmix/in/coin/k{at % 7}", b'{"value":1,"n":%d}' % at) for at in range(3000)]
    with deployment(tmp_path, COINS + SETTINGS) as system:
        system.broker = rabbitmq
        async with outsider(rabbitmq.port) as outside:
            bridge = system.start("bridge")
            await outside.status(b"online")
        store = await JetStream.connect(system.urls, load_config(system.config).jetstream.name)
        found = [[] for _ in range(4)]

        async def stored(until_has):
            while True:
                for index, own in enumerate(found):
                    own += [
                        frames.unpacked(await store.fetch(index, at)) for at in (await store.extent(index))[len(own) :]
                    ]
                payloads = [each.payload for own in found for frame in frames.in_force(own) for each in frame.entries]
                if until_has in payloads:
                    return [*filter(None, payloads)]
                await asyncio.sleep(0.05)

        async with asyncio.timeout(120):
            for start in range(0, len(messages), 1000):
                feeding = asyncio.create_task(flood(rabbitmq.port, messages[start : start + 1000]))
                await stored(messages[start + 50][1])
                bridge.kill()
                bridge = system.start("bridge")
                await feeding
            await stored(messages[-1][1])
            assert bridge.stop() == 0
            assert sorted(await stored(messages[-1][1])) == sorted(payload for _, payload in messages)
        await store.close()


async def test_a_deployment_through_stops_and_changes_of_config(tmp_path):
    tracker = '[pipelines.air]\nkind = "track"\ncoast_after = 1\nend_after = 3\n'
    tracker += 'sensors.gps = { model = "position", sigma = { x = 10, y = 10 } }\n'
    with deployment(tmp_path, COINS + tracker + SETTINGS) as system:
        async with outsider(system.broker.port) as outside:
            await outside.send("kalmix/in/coin/kept", "1", retain=True)
            bridge, worker = system.start("bridge"), system.start("work")
            await outside.status(b"online")
            await outside.send("kalmix/in/coin", [{"key": key, "value": 1} for key in "abcdefgh"])
            await outside.send("kalmix/in/air/a", {"x": 0, "y": 0})
            await outside.send("kalmix/in/coin/a", "{")
            assert [each["status"] for each in await outside.read("kalmix/out/air/a", 3)][1:] == ["coasting", "ended"]
            await outside.send("kalmix/control", {"reset": "h"})
            await outside.send("kalmix/control", {"pipeline": "coin", "reset": "h"})
            assert list(map(heads, await outside.read("kalmix/out/coin/h", 2))) == [1, 0]
            assert (worker.stop(), bridge.stop()) == (0, 0)
            await outside.status(b"offline")
            assert (await system.stream("kalmix-0")).state.first_seq > 1

            await outside.send("kalmix/in/coin/a", "1")
            system.config.write_text(COINS.replace('"proportion"', '"proportion"\nwhole = true') + tracker + SETTINGS)
            code, log = await ended(system.start("work"))
            assert (code, "coin: it is no longer split by key" in log) == (1, True)
            system.config.write_text(COINS + SETTINGS.replace("4", "5"))
            assert "put `partitions` back" in (await ended(system.start("bridge")))[1]
            system.config.write_text(COINS + "confidence = 0.9\n" + tracker + SETTINGS)
            system.start("bridge")
            await shared(4, worker := system.start("work"))
            assert list(map(heads, await outside.read("kalmix/out/coin/a", 2))) == [1, 2]
            assert len(held(worker)) == 4
            assert (
                len(outside.on("kalmix/out/coin/+")) == 11
            )  # nothing was published twice, nor the retained one taken again
            assert [json.loads(each)["reason"] for each in outside.on("kalmix/rejects")] == ["malformed"] * 2


async def test_a_full_backlog_drains_though_the_bridge_was_replaced(tmp_path):
    count, heard = 1000, scenario.Heard()
    with deployment(tmp_path, COINS + "[jetstream]\npartitions = 1\npatience = 1\nbacklog_megabytes = 8") as system:
        collector, bridge = await Collector(system.broker.port, heard.add).connect(), system.start("bridge")
        async with outsider(system.broker.port) as outside:
            await outside.status(b"online")
        await flood(system.broker.port, [("kalmix/in/coin", orjson.dumps({"value": 1, "pad": "x" * 10_000}))] * count)
        await logged(bridge, "backlog_megabytes")
        bridge.kill()
        await logged(system.start("bridge"), '"connected"')
        system.start("work")
        await until(lambda: len(heard) >= count)
        await collector.close()
    assert heads(orjson.loads(heard.lines()[-1])) == count


async def test_a_password_may_be_escaped_and_a_wrong_one_is_refused(tmp_path):
    port = free_port()
    command = [NATS, "--addr", "127.0.0.1", "--port", str(port), "--user", "u", "--pass", "p@ss"]
    server = Process(command, tmp_path / "nats.log").start()
    try:
        wait_for_port(port, server)
        await (await JetStream.connect([f"nats://u:p%40ss@127.0.0.1:{port}"], "test")).close()
        with pytest.raises(KalmixError, match="refused the user name or password"):
            await JetStream.connect([f"nats://u:pass@127.0.0.1:{port}"], "test")
    finally:
        server.kill()


async def test_those_who_were_only_paused_cannot_write_over_their_successors(tmp_path):
    with deployment(tmp_path, "") as system:
        store = await JetStream.connect(system.urls, "test")
        await store.set_up(1, 3, 10**8)
        old, new = (Lease(store, "role", 0.3) for _ in range(2))
        assert await old.is_free()
        assert await old.take()
        await old.write(position=1)
        assert not await new.is_free()
        await asyncio.sleep(0.4)
        assert await new.is_free()
        assert await new.take()
        attempts = await asyncio.gather(old.write(), old.write(position=2), return_exceptions=True)  # a beat and a save
        assert list(map(type, attempts)) == [LeaseLostError] * 2 and not old.is_fresh
        assert (await store.record("role"))[0]["position"] == 1

        before, after = (entry(0.0, Kind.MESSAGE, "t", b"1", number) for number in (1, 2))
        old_stream, new_stream = (StreamWriter(store, 0, lease.epoch, 1e8) for lease in (old, new))
        await old_stream.recover()
        assert await old_stream.send([], [before])
        await new_stream.recover()
        assert new_stream.holds([before, after], {1, 2}) == {1}
        assert not await old_stream.send([], [after])
        stored = [frames.unpacked(await store.fetch(0, at)) for at in await store.extent(0)]
        assert [each for frame in frames.in_force(stored) for each in frame.entries] == [before]
        await store.close()


async def test_the_layout_moves_up_to_this_format_and_never_down(tmp_path):
    with deployment(tmp_path, "") as system:
        store = await JetStream.connect(system.urls, "test")
        await store.set_up(1, 3, 10**8)
        for was, partitions, refusal in ((1, 2, "put `partitions` back"), (1, 1, None), (3, 1, "upgrade Kalmix")):
            await store.replace("layout", {"format": was, "partitions": 1}, (await store.record("layout"))[1])
            with pytest.raises(KalmixError, match=refusal) if refusal else contextlib.nullcontext():
                await store.set_up(partitions, 3, 10**8)
            assert (await store.record("layout"))[0] == {"format": was if refusal else 2, "partitions": 1}
        await store.close()


def test_scans_and_shared_models_stay_in_one_partition():
    pipelines = {
        "air": {"kind": "track", "sensors": {"gps": GPS}},
        "kind": {"kind": "classifier", "features": ["x"], "classes": ["a", "b"]},
    }
    partitioner, keyed = (
        Partitioner(Engine({"pipelines": pipelines})),
        [{"key": key, "x": 1, "y": 1} for key in range(800)],
    )

    def sizes(name, messages):
        shares = partitioner.split([entry(0.0, Kind.MESSAGE, f"kalmix/in/{name}", orjson.dumps(messages))])
        return sorted(len(orjson.loads(each.payload)) for share in shares for each in share)

    assert (len(found := sizes("air", keyed)), sum(found), min(found) > 70) == (8, 800, True)
    assert sizes("kind", keyed) == [800]
    assert sizes("air", [{"x": [1, 2], "y": [3, 4]}, *keyed]) == [801]
    assert sizes("air", keyed) == [800]
