"""`kalmix demo`: a broker, simulated feeds and the real daemon in one process, with a live table."""

import asyncio
import math
import tempfile
import time
from contextlib import closing
from importlib import resources
from pathlib import Path
from typing import Any

import orjson
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kalmix.adapters.embedded_broker import embedded_broker
from kalmix.adapters.mqtt import Broker, connect
from kalmix.config import Config, load_config
from kalmix.demo import feeds
from kalmix.live.daemon import Daemon
from kalmix.live.ledger import Ledger
from kalmix.live.service import on_stop_signal

_ROWS = 20


def _summary(estimate: dict[str, Any]) -> tuple[str, str]:
    if "reason" in estimate:
        return estimate["detail"], estimate["reason"]
    if "posterior" in estimate:
        chance = estimate["posterior"]["occupied"]
        return f"occupied {chance:4.0%} {'█' * round(20 * chance)}", ""
    sigma = math.sqrt(estimate["covariance"][0][0] + estimate["covariance"][1][1])
    speed = math.hypot(estimate["vx"], estimate["vy"])
    place = f"({estimate['x']:.0f}, {estimate['y']:.0f}) ±{sigma:.0f} m, {speed:.0f} m/s"
    return f"{place}, turning {estimate['turn_rate']:+.1f}°/s", estimate["status"]


def _table(latest: dict[str, dict[str, Any]]) -> Table:
    table = Table("key", "estimate", "status", expand=True)
    for topic, estimate in sorted(latest.items())[:_ROWS]:
        table.add_row(*map(Text, (topic.removeprefix("kalmix/").removeprefix("out/"), *_summary(estimate))))
    return table


async def _simulate(config: Config, broker: Broker, daemon: Daemon, console: Console) -> None:
    """Publish as a sensor would, and show what a subscriber gets back."""
    client = await connect(broker, "kalmixdemo")
    await client.subscribe(["kalmix/out/#", config.topics.rejects])
    while daemon.not_ready():  # noqa: ASYNC110 - only at the start
        await asyncio.sleep(0.01)
    latest: dict[str, dict[str, Any]] = {}
    try:
        with Live(_table(latest), console=console, auto_refresh=False) as live:
            began = time.monotonic()
            for step, due in enumerate(feeds.messages(config, time.time()), 1):
                for topic, message in due:
                    client.publish(topic, orjson.dumps(message))
                client.flush()
                await asyncio.sleep(began + step * feeds.STEP - time.monotonic())
                client.confirmed.clear()
                client.acknowledge(deliveries := client.take())
                for delivery in deliveries:
                    if (estimate := _estimate(delivery.payload)) is not None:
                        latest[delivery.topic] = estimate
                live.update(_table(latest), refresh=True)
    finally:
        await client.close()


def _estimate(payload: bytes) -> dict[str, Any] | None:
    """Anyone may publish to the broker, so not all that arrives is ours."""
    try:
        _summary(estimate := orjson.loads(payload))
    except (ValueError, KeyError, TypeError):
        return None
    return dict(estimate)


async def _run(ledger: Ledger, seconds: float | None, port: int) -> None:
    console = Console(highlight=False)
    async with embedded_broker(port) as broker:
        at = f"-h {broker.host} -p {broker.port}"
        console.print(
            "An aircraft is seen by three bistatic receivers, and two sensors watch an office.\n"
            f"The broker is at {broker}. From another terminal, add a room or watch the estimates:\n"
            f"""  mosquitto_pub {at} -t kalmix/in/room/kitchen -m '{{"sensor": "motion", "value": "on"}}'\n"""
            f"  mosquitto_sub {at} -t 'kalmix/out/#'\n"
            "Ctrl-C ends the demo.",
            markup=False,
            soft_wrap=True,
        )
        daemon = Daemon(ledger, broker)
        on_stop_signal(daemon.stop)
        async with asyncio.TaskGroup() as tasks:
            simulation = tasks.create_task(_simulate(ledger.config, broker, daemon, console))
            if seconds is not None:
                asyncio.get_running_loop().call_later(seconds, daemon.stop)
            await daemon.run()
            simulation.cancel()


def run_demo(seconds: float | None, port: int) -> None:
    with resources.as_file(resources.files(__name__) / "config.toml") as path:
        config = load_config(path)
    with tempfile.TemporaryDirectory() as state, closing(Ledger(config, Path(state), time.time())) as ledger:
        asyncio.run(_run(ledger, seconds, port))
