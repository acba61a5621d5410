"""What a bridge and its workers show of themselves, and a bridge's sources."""

import asyncio
import json
import urllib.request

import pytest

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.clients import outsider
from tests.live.cluster.servers import NATS, deployment, held, shared
from tests.live.harness import MOSQUITTO, until
from tests.live.operating import COINS, endpoint, get, heads, metrics

pytestmark = pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")
SETTINGS = "\n[jetstream]\npartitions = 4\npatience = 2\n"
KEYS = "abcdefghijklmnop"


def first_frame(url):
    with urllib.request.urlopen(f"{url}/api/stream", timeout=30) as response:
        return json.loads(response.readline().removeprefix(b"data: "))


async def test_each_process_shows_its_own_part(tmp_path):
    with deployment(tmp_path, COINS + SETTINGS) as system:
        bridge, *workers = (system.start(role, "--http", "0") for role in ("bridge", "work", "work"))
        door, *urls = [await endpoint(each) for each in (bridge, *workers)]
        await until(lambda: get(f"{door}/readyz")[0] == 200)
        standby = await endpoint(system.start("bridge", "--http", "0"))
        await until(lambda: get(f"{standby}/readyz") == (503, "standing by\n"))
        await shared(4, *workers)
        await until(lambda: all(len(held(each)) == 2 for each in workers))
        async with outsider(system.broker.port) as outside:
            await outside.send("kalmix/in/coin/a", "{")
            await outside.send("kalmix/in/coin", [{"key": key, "value": 1} for key in KEYS])
            await outside.read("kalmix/out/coin/+", len(KEYS))
            await outside.read("kalmix/rejects", 1)

        await until(lambda: metrics(door)["kalmix_stored_total"] == 2)
        assert first_frame(door)["health"]["trouble"] is None
        figures, shown = list(map(metrics, urls)), []
        for name, total in (("received_total", 17), ("estimates_total", 16), ("rejected_total malformed", 1)):
            assert sum(each[f"kalmix_{name}"] for each in figures) == total
        for worker, url, own in zip(workers, urls, figures, strict=True):
            await until(lambda url=url: get(f"{url}/readyz")[0] == 200)
            keys, frame = [each["key"] for each in json.loads(get(f"{url}/api/estimates/coin")[1])], first_frame(url)
            assert sum(own[f"kalmix_keys {index} coin"] for index in held(worker)) == len(keys) > 0
            assert {each["key"] for each in frame["estimates"]} == set(keys)
            rows = {row["name"] for row in frame["health"]["pipelines"]}
            assert rows == {f"coin, partition {index}" for index in held(worker)}
            assert heads(json.loads(get(f"{url}/api/estimates/coin/{keys[-1]}")[1])) == 1
            shown += keys
        assert sorted(shown) == [*KEYS]

        assert workers[0].stop() == 0
        await until(lambda: len(json.loads(get(f"{urls[1]}/api/estimates/coin")[1])) == len(KEYS))
        system.broker.kill()
        await until(lambda: get(f"{door}/readyz")[0] == get(f"{urls[1]}/readyz")[0] == 503)


async def test_the_bridge_splits_a_source_by_key(tmp_path):
    lines = [json.dumps({"key": key, "value": 1}) for key in KEYS * 2] + ["junk", '{"pipeline": "none"}', ""]
    port, writers = free_port(), []

    async def feed(_, writer):
        writers.append(writer)
        writer.write("\n".join(lines).encode())

    source = f'[sources.feed]\nurl = "tcp://127.0.0.1:{port}"\nformat = "json"\n'
    with deployment(tmp_path, COINS + source + SETTINGS) as system:
        server = await asyncio.start_server(feed, "127.0.0.1", port)
        async with outsider(system.broker.port) as outside:
            system.start("bridge"), system.start("work")
            estimates = await outside.read("kalmix/out/coin/+", 2 * len(KEYS))
            rejections = await outside.read("kalmix/rejects", 2)
        for each in (*writers, server):
            each.close()
    assert sorted((each["key"], heads(each)) for each in estimates) == [(key, n) for key in KEYS for n in (1, 2)]
    assert len({each["seq"] >> 40 for each in estimates}) == 4
    assert (len(rejections), len(writers)) == (2, 1)
