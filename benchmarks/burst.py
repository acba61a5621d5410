"""How much of a burst comes through a stock Mosquitto, beside `mosquitto_sub`: `python -m benchmarks.burst`."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import row
from tests.live.harness import Process, StockMosquitto, daemon, until
from tests.live.operating import coins, endpoint, metrics

COUNT, ROUNDS = 20_000, 3
TOPIC = "kalmix/in/coin"


def options(broker: StockMosquitto) -> list[str]:
    return ["-h", "127.0.0.1", "-p", str(broker.port), "-q", "1", "-t", TOPIC]


async def burst(broker: StockMosquitto, count: Callable[[], int]) -> int:
    """The count, once it has stopped rising."""
    lines, seen = b'{"value": 1}\n' * COUNT, -1
    await asyncio.to_thread(subprocess.run, ["mosquitto_pub", *options(broker), "-l"], input=lines, check=True)
    while seen < (seen := count()) < COUNT:  # noqa: ASYNC110
        await asyncio.sleep(1)
    return seen


async def by_kalmix(folder: Path, broker: StockMosquitto, version: str) -> int:
    config = coins(folder, f'[mqtt]\nversion = "{version}"\n')
    process = daemon(folder, config, broker.url, "--http", "127.0.0.1:0").start()
    try:
        url = await endpoint(process)
        await until(lambda: metrics(url)["kalmix_ready"])
        return await burst(broker, lambda: int(metrics(url)["kalmix_received_total"]))
    finally:
        process.kill()


async def by_mosquitto_sub(folder: Path, broker: StockMosquitto, version: str) -> int:
    process = Process(["mosquitto_sub", *options(broker), "-V", version.replace(".", "")], folder / "heard").start()
    try:
        await asyncio.sleep(0.5)
        return await burst(broker, lambda: process.log.read_bytes().count(b"\n"))
    finally:
        process.kill()


def main() -> None:
    for version in ("5", "3.1.1"):
        for name, receive in (("kalmix run", by_kalmix), ("mosquitto_sub -q 1", by_mosquitto_sub)):
            counts = []
            for _ in range(ROUNDS):
                with tempfile.TemporaryDirectory() as folder:
                    broker = StockMosquitto(Path(folder)).start()
                    try:
                        counts.append(asyncio.run(receive(Path(folder), broker, version)))
                    finally:
                        broker.kill()
            figures = "; ".join(f"{count:,}" for count in counts)
            row(f"of {COUNT:,} over MQTT {version}, {name}", figures, f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
