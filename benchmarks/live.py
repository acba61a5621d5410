"""The durable daemon beside a plain script, through Mosquitto at QoS 1. Linux only: `python -m benchmarks.live`."""

import asyncio
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

import orjson

from benchmarks.measure import against, row
from benchmarks.workload import CONFIG, messages
from kalmix.adapters.transport.mqtt import Broker, Delivery, connect
from kalmix.config import load_config
from kalmix.live.state_folder import StateFolder
from tests.live.clients import Collector, flood, outsider
from tests.live.harness import Mosquitto, Process, daemon, memory, until

KEYS, PINGS = 1000, 300
TOPIC = "kalmix/in/main"
SOAK_ROUNDS, SOAK_ROUND = 24, 10_000


def on_wire(records: list[dict[str, Any]], batch: int | None = None) -> list[tuple[str, bytes]]:
    payloads = [records[at : at + batch] for at in range(0, len(records), batch)] if batch else records
    return [(TOPIC, orjson.dumps(payload)) for payload in payloads]


def processor_time(process: Process) -> float:
    fields = Path(f"/proc/{process.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def multistatic(settings: str = "") -> str:
    return CONFIG.read_text().replace("outliers =", f"{settings}outliers =")


@asynccontextmanager
async def serving(plain: bool, config_text: str) -> AsyncIterator[tuple[int, Process]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (config := folder / "config.toml").write_text(config_text)
        broker = Mosquitto(folder, "allow_anonymous true\nmax_inflight_messages 1000").start()
        script = Process([sys.executable, "-m", "benchmarks.plain_script", CONFIG, broker.port], folder / "script.log")
        server = script if plain else daemon(folder, config, broker.url)
        try:
            async with outsider(broker.port) as outside:
                server.start()
                await outside.status(b"online")
            yield broker.port, server
        finally:
            server.kill()
            broker.kill()


async def race(plain: bool, count: int) -> tuple[float, float, float]:
    """Messages a second, the server's processor seconds for each, and the median seconds to an answer."""
    load, waits = on_wire(messages(KEYS + PINGS + count, KEYS)), []
    answers: asyncio.Queue[float] = asyncio.Queue()
    async with serving(plain, multistatic()) as (port, server):
        collector = await Collector(port, lambda _: answers.put_nowait(time.perf_counter())).connect()
        await flood(port, load[:KEYS])
        for _ in range(KEYS):
            await answers.get()

        sender = await connect(Broker("127.0.0.1", port), "sender")
        for message in load[KEYS : KEYS + PINGS]:
            await asyncio.sleep(0.01)
            sender.publish(*message)
            start = time.perf_counter()
            sender.flush()
            waits.append(await answers.get() - start)
        await sender.close()

        # The load is queued first, so that making it takes no processor from the server.
        server.process.send_signal(signal.SIGSTOP)
        await flood(port, load[KEYS + PINGS :])
        used, start = processor_time(server), time.perf_counter()
        server.process.send_signal(signal.SIGCONT)
        await until(lambda: answers.qsize() >= count)
        seconds, used = time.perf_counter() - start, processor_time(server) - used
        await collector.close()
    return count / seconds, used / count, statistics.median(waits)


async def batched(config_text: str, records: list[dict[str, Any]], estimates: int) -> float:
    """Seconds a message, with 100 in each payload. The config is to batch its estimates too."""
    heard = 0

    def hear(payload: bytes) -> None:
        nonlocal heard
        heard += payload.count(b'"seq"')

    async with serving(False, config_text) as (port, server):
        collector = await Collector(port, hear).connect()
        server.process.send_signal(signal.SIGSTOP)
        await flood(port, on_wire(records, 100))
        start = time.perf_counter()
        server.process.send_signal(signal.SIGCONT)
        await until(lambda: heard >= estimates)
        seconds = time.perf_counter() - start
        await collector.close()
    return seconds / len(records)


def churn(rounds: int) -> Iterator[list[tuple[str, bytes]]]:
    """In each round every key is new."""
    records = messages(SOAK_ROUND, SOAK_ROUND // 2)
    for number in range(rounds):
        now = time.time()
        yield on_wire([r | {"key": f"{number}-{r['key']}", "time": now + r["time"] / 100} for r in records])


async def soak() -> list[int]:
    """The daemon's resident memory after each round."""
    sizes: list[int] = []
    ended = 0

    def hear(payload: bytes) -> None:
        nonlocal ended
        ended += b'"ended"' in payload

    async with serving(False, multistatic("lateness = 0.5\nend_after = 1.5\n")) as (port, server):
        collector = await Collector(port, hear).connect()
        for load in churn(SOAK_ROUNDS):
            await flood(port, load)
            await until(lambda: ended >= len(sizes) * SOAK_ROUND // 2)  # so two rounds at most are alive
            sizes.append(memory(server))
        await collector.close()
    return sizes


def restarts(lengths: tuple[int, ...]) -> Iterator[tuple[int, float]]:
    """The seconds that recovery takes after a crash, at its worst: just before a snapshot is due."""
    config, records, sent = load_config(CONFIG), messages(KEYS, KEYS), 0
    with tempfile.TemporaryDirectory() as name:
        for length in lengths:
            with closing(StateFolder(config, Path(name), time.time())) as store:
                while sent < length or not store.snapshot_is_due:
                    while store.tidy(time.time()):
                        pass
                    load = on_wire([record | {"time": sent / KEYS} for record in records])
                    store.receive([Delivery(*message, 0, False, False) for message in load], True, time.time())
                    store.processor.ready.clear()
                    store.note_progress()
                    store.write()
                    sent += KEYS
            start = time.perf_counter()
            StateFolder(config, Path(name), time.time()).close()
            yield sent, time.perf_counter() - start


def pauses(tracks: int) -> list[float]:
    """The seconds of each step of a snapshot and of the pruning after it, with a topic for each track."""
    config, records, steps = load_config(CONFIG), messages(KEYS, KEYS), []
    with tempfile.TemporaryDirectory() as name, closing(StateFolder(config, Path(name), 0)) as store:
        for first in range(0, tracks, KEYS):
            load = on_wire([record | {"key": first + at} for at, record in enumerate(records)])
            topics = (f"{TOPIC}/{key}" for key in range(first, first + KEYS))
            store.receive([Delivery(t, m, 0, False, False) for t, (_, m) in zip(topics, load, strict=True)], True, 0)
            store.processor.ready.clear()
            store.write()
        assert len(store.engine.pipelines["main"].keys) == tracks
        for now in (0, 2 * config.journal.max_days * 86400):
            while (start := time.perf_counter()) and store.tidy(now):
                steps.append(time.perf_counter() - start)
    return steps


def targets() -> None:
    ours, theirs = asyncio.run(race(False, 50_000)), asyncio.run(race(True, 8000))
    together = asyncio.run(batched(multistatic("publish_batch = 100\n"), messages(300_000, KEYS), 300_000))
    against("kalmix run, durable, QoS 1", 1e6 / ours[0], "aiomqtt with FilterPy", 1e6 / theirs[0], 5)
    against("the same, 100 messages a payload", together * 1e6, "aiomqtt with FilterPy", 1e6 / theirs[0], 30)
    row("the daemon's and the peer's processor time a message", f"{ours[1] * 1e6:.0f}, {theirs[1] * 1e6:.0f} us")
    row("their median latency at light load", f"{ours[2] * 1e3:.1f}, {theirs[2] * 1e3:.1f} ms")


def main() -> None:
    sizes = asyncio.run(soak())
    for rounds in (SOAK_ROUNDS // 3, 2 * SOAK_ROUNDS // 3, SOAK_ROUNDS):
        row(f"the daemon after {rounds * SOAK_ROUND // 2:,} passing keys", f"{sizes[rounds - 1] / 1e6:.0f} MB")
    for length, seconds in restarts((1, 500_000)):
        row(f"recovery with {length:,} journal entries", f"{seconds:.2f} s")
    *_, second, longest = steps = sorted(pauses(500_000))
    row("a snapshot of 500,000 tracks: longest pause, next, all", f"{longest:.2f}, {second:.2f}, {sum(steps):.1f} s")


if __name__ == "__main__":
    main()
