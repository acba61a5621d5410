"""The cluster on servers that are not all up yet, and on a broker that grants little."""

import asyncio

import pytest

from kalmix.adapters.transport.jetstream import JetStream
from tests.live.clients import outsider
from tests.live.cluster.servers import NATS, deployment, shared
from tests.live.harness import MOSQUITTO, until
from tests.live.test_grants import COIN, seqs

pytestmark = pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")


async def test_a_late_server_and_a_narrow_broker(tmp_path, caplog):
    config = COIN + 'publish_batch = 100\nsubscribe = "$share/g/in/#"\n[mqtt]\nversion = "3.1.1"\n'
    with deployment(tmp_path, config + "[jetstream]\npartitions = 1\n") as cluster:
        cluster.servers["nats3"].kill()
        cluster.broker.stop()
        with (tmp_path / "mosquitto.conf").open("a") as settings:
            settings.write("max_packet_size 10240\nretain_available false\n")
        cluster.broker.start()

        store = await JetStream.connect(cluster.urls[:2], "early")
        setting_up = asyncio.create_task(store.set_up(1, 3, 1 << 20))
        await until(lambda: "too few NATS servers" in caplog.text or setting_up.done(), 60)
        assert not setting_up.done()
        cluster.servers["nats3"].start()
        await asyncio.wait_for(setting_up, 60)
        await store.close()

        async with outsider(cluster.broker.port) as outside:
            cluster.start("bridge")
            await shared(1, cluster.start("work"))
            await outside.status(b"online")
            await outside.send("in/a", [1] * 1000)
            await until(lambda: sorted(seqs(outside.on("kalmix/out/#"))) == [*range(1, 1001)], 60)
