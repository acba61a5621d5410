"""SIGHUP, to a bridge and its workers."""

import asyncio

import pytest

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.clients import outsider
from tests.live.cluster.servers import NATS, deployment, held, shared
from tests.live.cluster.test_monitoring import SETTINGS
from tests.live.harness import MOSQUITTO, until
from tests.live.operating import COINS, heads
from tests.live.test_reload import DICE, HEAD, reload

pytestmark = pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")


async def test_a_cluster_reloads_without_losing_a_message_or_a_lease(tmp_path):
    writers, sent, enough = [], 0, asyncio.Event()
    server = await asyncio.start_server(lambda _, writer: writers.append(writer), "127.0.0.1", port := free_port())
    text = COINS + f'[sources.t]\nurl = "tcp://127.0.0.1:{port}"\n' + SETTINGS.replace("patience = 2", "patience = 5")

    async def send(outside):
        nonlocal sent
        while not enough.is_set():
            writers[0].write(HEAD % b"tcp")
            await outside.send("kalmix/in/coin/mqtt", {"value": 1})
            sent += 1
            await asyncio.sleep(0.03)

    with deployment(tmp_path, text) as system:
        *workers, bridge = map(system.start, ("work", "work", "bridge"))
        async with outsider(system.broker.port) as outside:
            await outside.status(b"online")
            await shared(4, *workers)
            await until(lambda: writers and all(len(held(each)) == 2 for each in workers))
            sending, before = asyncio.create_task(send(outside)), list(map(held, workers))
            for bad in (text.replace("partitions = 4", "partitions = 2"), text.replace("coin", "dice")):
                system.config.write_text(bad)
                await asyncio.gather(*(reload(each, "cannot reload") for each in (*workers, bridge)))
            system.config.write_text(text + DICE)
            await asyncio.gather(*map(reload, workers))
            await reload(bridge)
            await until(lambda: outside.on("kalmix/status")[-2:] == [b"offline", b"online"])
            enough.set()
            await sending
            await outside.send("kalmix/in/dice/d", {"value": 1})
            assert heads((await outside.read("kalmix/out/dice/d", 1))[0]) == 1
            for key in ("tcp", "mqtt"):
                assert list(map(heads, await outside.read(f"kalmix/out/coin/{key}", sent))) == [*range(1, sent + 1)]
        assert (list(map(held, workers)), len(writers)) == (before, 1)
        assert [each.stop() for each in (bridge, *workers)] == [0, 0, 0]
    for each in (*writers, server):
        each.close()
