"""Dask on a large log, and JetStream's throughput, cost by stage and takeover. Words choose: `dask`, `jetstream`."""

import asyncio
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import orjson

from benchmarks.live import KEYS, multistatic, on_wire, processor_time
from benchmarks.measure import KALMIX, best_of, one_core, peak_megabytes, row, run
from benchmarks.tracking import write_log
from benchmarks.workload import CONFIG, messages
from tests.live.clients import Collector, flood, outsider
from tests.live.cluster.servers import deployment, shared
from tests.live.harness import until

LINES = 10_000_000


def dask(folder):
    log = write_log(folder / "log.jsonl", LINES)

    def clear():
        for output in folder.glob("*.out.jsonl"):
            output.unlink()
        os.sync()

    def command(*options, name="a"):
        return [*KALMIX, "replay", CONFIG, log, "-o", folder / f"{name}.out.jsonl", *options]

    def seconds(*options):
        return best_of(lambda _: run(*command(*options)), clear, 1)

    with one_core():
        alone, confined = seconds(), seconds("--workers", "1")
    one, two = seconds("--workers", "1"), seconds("--workers", "2")
    with ThreadPoolExecutor() as pool:
        pair = best_of(lambda _: list(pool.map(lambda name: run(*command(name=name)), "ab")), clear, 1)
    row("ten million lines, one process", f"{alone:.1f} s")
    row("one worker, with its client on the same core", f"{confined:.1f} s")
    row("one worker, with its client on another", f"{one:.1f} s")
    row("two workers", f"{two:.1f} s", f"{confined / two:.2f} and {one / two:.2f} times those; target 1.6")
    row("two unrelated replays at once", f"{pair:.1f} s", f"so this machine allows {2 * alone / pair:.2f}")
    clear()
    small = write_log(folder / "small.jsonl", LINES // 5)
    peaks = (
        peak_megabytes(*[each if word == log else word for word in command("--workers", "2")]) for each in (small, log)
    )
    row("the largest process, at two and ten million", "{:.0f}, {:.0f} MB".format(*peaks))


async def jetstream(folder, batch, count):
    heard, sent = 0, 0
    latest = {}  # when each partition's estimates came

    def hear(payload):
        nonlocal heard
        heard += payload.count(b'"seq"')
        latest.setdefault(int(payload.partition(b'"seq":')[2].partition(b",")[0]) >> 40, []).append(time.monotonic())

    async def longest_silence(fault):
        """In any partition, under a steady feed."""
        nonlocal sent
        latest.clear()
        for turn in range(500):
            if turn == 20:
                fault()
            await flood(port, [(topic, orjson.dumps(messages(100, KEYS, sent)))])
            sent += 100
            await asyncio.sleep(0.04)
        await until(lambda: heard >= sent)
        return max(b - a for times in latest.values() for a, b in pairwise(times))

    with deployment(folder, multistatic(f"publish_batch = {batch}\n" if batch else "")) as system:
        port, bridge, workers = system.broker.port, system.start("bridge"), [system.start("work") for _ in range(2)]
        collector = await Collector(port, hear).connect()
        async with outsider(port) as outside:
            await outside.status(b"online")
        await shared(8, *workers)
        load = on_wire(messages(count, KEYS), batch)
        topic, sent = load[0][0], count
        bridge.process.send_signal(signal.SIGSTOP)  # so that making the load takes no processor from the stages
        await flood(port, load)
        stages = {"bridge": [bridge], "workers": workers, "NATS": system.servers.values(), "Mosquitto": [system.broker]}
        used, start = {name: sum(map(processor_time, own)) for name, own in stages.items()}, time.perf_counter()
        bridge.process.send_signal(signal.SIGCONT)
        await until(lambda: heard >= count)
        row(f"{batch or 1} a payload, all on this machine", f"{count / (time.perf_counter() - start):,.0f} a second")
        for name, own in stages.items():
            row(f"  processor time of {name}", f"{(sum(map(processor_time, own)) - used[name]) / count * 1e6:.1f} us")
        if batch:
            row("longest silence after a worker is killed", f"{await longest_silence(workers[0].kill):.1f} s")
            leader = system.servers[(await system.stream("kalmix-0")).cluster.leader]
            row("and after a stream's leader is", f"{await longest_silence(leader.kill):.1f} s")
        await collector.close()


def main(words):
    for batch, count in ((None, 100_000), (100, 1_000_000)) if "dask" not in words else ():
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(jetstream(Path(folder), batch, count))
    if "jetstream" not in words:
        with tempfile.TemporaryDirectory() as folder:
            dask(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
