"""The real daemon and the real Mosquitto, interrupted."""

import asyncio
import random
import resource
import sys
from contextlib import closing, suppress

import pytest

from kalmix.adapters.store.database import reading
from kalmix.config import load_config
from kalmix.live.state_folder import StateFolder
from tests.live import scenario
from tests.live.clients import Collector, flood, outsider
from tests.live.harness import daemon, kalmix, memory, until
from tests.live.kills import BROKERS, Counts, through_kills
from tests.live.rabbitmq import RABBITMQ

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "config.toml").write_text(scenario.CONFIG)
    return path


async def online(started, process, port):
    async with outsider(port) as outside:
        started(process)
        await outside.status(b"online")
    return process


class Relay:
    """Passes the daemon's connections on to the broker, and can break them partway through a packet."""

    def __init__(self, port):
        self._port, self._fuse, self._writers, self.cuts = port, None, [], 0

    def cut_after(self, size):
        self._fuse = size

    async def _pump(self, reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(1 << 16):
                if self._fuse is not None:
                    data, self._fuse = data[: self._fuse], self._fuse - len(data)
                writer.write(data)
                if self._fuse is not None and self._fuse <= 0:
                    self._fuse, self.cuts = None, self.cuts + 1
                    while self._writers:
                        self._writers.pop().transport.abort()
                await writer.drain()

    async def serve(self, reader, writer):
        with suppress(OSError), closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            self._writers += [writer, far_writer]
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))


@pytest.mark.parametrize("name", BROKERS)
async def test_each_input_counts_once_through_kills(needs_mosquitto, started, tmp_path, name):
    """`python -m benchmarks.kills` is the long run. RabbitMQ's ids cannot tell apart events that look alike."""
    if name == "rabbitmq" and not RABBITMQ:
        pytest.skip("RabbitMQ is not installed")
    counts = await through_kills(started(BROKERS[name](tmp_path)), tmp_path, 2400, 3, alike=name != "rabbitmq")
    assert counts == Counts(sent=2400, counted=2400, doubled=0, missing=0, dropped=0)


async def test_estimates_are_the_same_through_kills_restarts_and_cuts(mosquitto, started, config, tmp_path):
    """Half of the messages have a `message_id`. Of the others, half are events that look alike."""
    chance, messages, heard = random.Random(1), scenario.stream(10_000, seed=1), scenario.Heard()
    engine, expected = scenario.uninterrupted(load_config(config), messages)
    faults = ["kill"] * 2 + ["broker"] + ["cut"] * 2
    chance.shuffle(faults)
    share, relay = len(messages) // len(faults), Relay(mosquitto.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        collector = await Collector(mosquitto.port, heard.add).connect()
        process = await online(started, daemon(tmp_path, config, url), mosquitto.port)
        for number, fault in enumerate(faults):
            sending = asyncio.create_task(flood(mosquitto.port, messages[number * share : (number + 1) * share]))
            if fault == "cut":
                cuts = relay.cuts
                relay.cut_after(chance.randrange(30_000, 150_000))
                await until(lambda cuts=cuts: relay.cuts > cuts)
            else:
                moment = (number + chance.uniform(0, 0.8)) * len(expected) / len(faults)
                await until(lambda moment=moment: len(heard) >= moment)
            if fault == "kill":
                assert process.process.poll() is None
                process.kill()
                process.start()
            await sending  # a publisher's own retry, with no `message_id`, would be a new event
            if fault == "broker":
                assert mosquitto.stop() == 0
                mosquitto.start()
                await collector.connect()
        await until(lambda: len(heard) >= len(expected))
        process.process.terminate()
        await until(lambda: process.process.poll() is not None)
        await collector.close()
    assert process.process.returncode == 0
    assert heard.lines() == expected
    assert kalmix("replay", config, tmp_path / "state").stdout.splitlines() == expected
    with closing(StateFolder(load_config(config), tmp_path / "state", 0)) as state:
        assert state.store.position >= len(messages)
        for number in range(50):  # each track's whole state shows in its next estimate
            probe = {"pipeline": "main", "key": f"t{number}", "time": 101, "r1": 3400}
            assert state.engine.feed(probe) == engine.feed(probe) != []


@linux_only
async def test_a_full_disk_stops_acknowledgements_and_says_why(mosquitto, started, config, tmp_path):
    messages, heard = scenario.stream(3000, seed=2), scenario.Heard()
    _, expected = scenario.uninterrupted(load_config(config), messages)
    collector = await Collector(mosquitto.port, heard.add).connect()
    process = await online(started, daemon(tmp_path, config, mosquitto.url), mosquitto.port)
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)

    async def fill_disk(some, complaints):
        resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE, (16_000, unlimited))  # room for the log alone
        await flood(mosquitto.port, some)
        await until(lambda: process.log.read_text().count("is the disk full?") == complaints)

    await fill_disk(messages[:1500], 1)
    assert "kalmix.db" in process.log.read_text().splitlines()[-1]
    with reading(tmp_path / "state") as reader:
        assert not heard and not any(entry.payload for entries in reader.entries(0) for entry in entries)
    resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await until(lambda: len(heard) > 1000)
    assert "writing works again" in process.log.read_text()

    await fill_disk(messages[1500:], 2)
    assert process.stop() == 1
    assert "was not acknowledged" in process.log.read_text()
    process.start()  # anything that had been acknowledged would now be gone
    await until(lambda: len(heard) >= len(expected))
    await collector.close()
    assert heard.lines() == expected


@linux_only
async def test_a_burst_takes_bounded_memory(mosquitto, started, config, tmp_path):
    config.write_text('[pipelines.coin]\nkind = "proportion"\n[journal]\nmax_megabytes = 40')
    heard, count, padded = scenario.Heard(), 1000, b'{"value": 1, "padding": "%s"}' % (b"x" * 200_000)
    collector = await Collector(mosquitto.port, heard.add).connect()
    process = await online(started, daemon(tmp_path, config, mosquitto.url), mosquitto.port)
    before = memory(process)
    process.kill()
    await flood(mosquitto.port, [("kalmix/in/coin", padded)] * count)
    process.start()
    await until(lambda: len(heard) >= count)
    await collector.close()
    assert b'"alpha":1001.0' in heard[count]
    assert memory(process, "VmHWM") - before < count * len(padded) / 3


async def test_a_retained_message_counts_once_through_restarts_of_both(mosquitto, started, config, tmp_path):
    heard = scenario.Heard()
    collector = await Collector(mosquitto.port, heard.add).connect()
    async with outsider(mosquitto.port) as outside:
        await outside.send("kalmix/in/coin/kept", "1", retain=True)
    process = await online(started, daemon(tmp_path, config, mosquitto.url), mosquitto.port)
    for reconnects in (1, 2, 3):
        await until(lambda n=reconnects: len(heard) >= n)
        mosquitto.stop()  # while nothing is being sent
        if reconnects == 2:
            process.kill()
            process.start()
        mosquitto.start()
        await collector.connect()
        await until(lambda n=reconnects: process.log.read_text().count('"connected"') >= 2 * (n + 1))
        await flood(mosquitto.port, [("kalmix/in/coin/kept", b"0")])
    await until(lambda: len(heard) >= 4)
    await collector.close()
    assert b'"parameters":{"alpha":2.0,"beta":4.0}' in heard[4]
