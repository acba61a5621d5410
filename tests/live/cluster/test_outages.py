"""A bridge learns from its predecessor's lease since when the broker has gone unheard."""

import asyncio

import pytest

from kalmix.adapters.transport.jetstream import JetStream
from tests.live.clients import outsider
from tests.live.cluster.servers import NATS, deployment, shared
from tests.live.harness import MOSQUITTO
from tests.live.test_outages import CONFIG, NIGHT

pytestmark = pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")


async def test_a_night_with_no_bridge(tmp_path):
    with deployment(tmp_path, CONFIG + "[jetstream]\npartitions = 2\n") as cluster:
        async with outsider(cluster.broker.port) as outside, asyncio.timeout(120):
            bridge = cluster.start("bridge")
            await shared(2, cluster.start("work"))
            await outside.status(b"online")
            store = await JetStream.connect(cluster.urls, "kalmix")
            await store.set_up(2, 3, 500_000_000)
            while not (await store.record("bridge"))[0].get("heard"):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await asyncio.to_thread(bridge.stop)
            record, revision = await store.record("bridge")
            record["heard"]["broker"] -= NIGHT
            assert await store.replace("bridge", record, revision)
            await store.close()

            await outside.send("home/hall/motion", "on")
            cluster.start("bridge")
            hall = await outside.read("kalmix/out/room/hall", 1)
            await outside.send("home/study/motion", "on")
            study = await outside.read("kalmix/out/room/study", 1)
    assert hall[0]["posterior"]["busy"] == pytest.approx(0.2, abs=0.01)
    assert study[0]["posterior"]["busy"] > 0.9
