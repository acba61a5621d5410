"""`kalmix demo`: a broker, simulated feeds and the real daemon in one process, with the live page and a table."""

import asyncio
import math
import os
import sys
import tempfile
import threading
import time
import webbrowser
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kalmix.adapters.transport.mqtt import Broker, connect
from kalmix.config import Config
from kalmix.core.engine import Engine
from kalmix.errors import extra
from kalmix.live.daemon import Daemon
from kalmix.live.signals import on_stop_signal
from kalmix.live.state_folder import StateFolder
from kalmix.live.web import listen, serve
from kalmix.view.page import page
from kalmix.workbench.scenario import load_scenario
from kalmix.workbench.simulate import publish
from kalmix.workbench.world import World

with extra("demo"):
    from kalmix.adapters.transport.embedded_broker import embedded_broker

_ROWS = 20
_REFRESH = 0.25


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


async def _simulate(world: World, config: Config, broker: Broker, daemon: Daemon) -> None:
    client = await connect(broker, "kalmixsensors")
    while daemon.not_ready():  # noqa: ASYNC110 - only at the start
        await asyncio.sleep(0.01)
    try:
        await publish(world, config, client, speed=1.0, obeys=True, truth=None)
    finally:
        await client.close()


async def _watch(config: Config, broker: Broker, console: Console) -> None:
    """Show what any subscriber gets."""
    client = await connect(broker, "kalmixdemo")
    await client.subscribe(["kalmix/out/#", config.topics.rejects])
    latest: dict[str, dict[str, Any]] = {}
    try:
        with Live(_table(latest), console=console, auto_refresh=False) as live:
            while True:
                await asyncio.sleep(_REFRESH)
                client.acknowledge(deliveries := client.take())
                for delivery in deliveries:
                    if (estimate := _estimate(delivery.payload)) is not None:
                        latest[delivery.topic] = estimate
                latest = {topic: estimate for topic, estimate in latest.items() if estimate.get("status") != "ended"}
                live.update(_table(latest), refresh=True)
    finally:
        await client.close()


def _estimate(payload: bytes) -> dict[str, Any] | None:
    """Anyone may publish to the broker, so not all that arrives is ours."""
    try:
        _summary(estimate := orjson.loads(payload))
    except ValueError, KeyError, TypeError:
        return None
    return dict(estimate)


async def _run(store: StateFolder, world: World, seconds: float | None, port: int, browser: bool) -> None:
    console, html = Console(highlight=False), page(None)
    async with (
        embedded_broker(port) as broker,
        serve((daemon := Daemon(store, broker)).status, listen(None), html) as url,
    ):
        at = f"-h {broker.host} -p {broker.port}"
        console.print(
            "Three bistatic receivers follow KMX101. A radar sees it too, and three nameless aircraft in clutter.\n"
            "Two sensors watch an office.\n"
            f"The live page is at {url}\n"
            f"The broker is at {broker}. From another terminal, add a room or watch the estimates:\n"
            f"""  mosquitto_pub {at} -t kalmix/in/room/kitchen -m '{{"sensor": "motion", "value": "on"}}'\n"""
            f"  mosquitto_sub {at} -t 'kalmix/out/#'\n"
            "Ctrl-C ends the demo.",
            markup=False,
            soft_wrap=True,
        )
        if browser and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # some browsers block
        on_stop_signal(daemon.stop)
        async with asyncio.TaskGroup() as tasks:
            jobs = (_watch(store.config, broker, console), _simulate(world, store.config, broker, daemon))
            running = [tasks.create_task(job) for job in jobs]
            if seconds is not None:
                asyncio.get_running_loop().call_later(seconds, daemon.stop)
            await daemon.run()
            for task in running:
                task.cancel()


def run_demo(seconds: float | None, port: int, browser: bool) -> None:
    scenario, config = load_scenario(Path(__file__).with_name("scenario.toml"))
    rehearsal = Engine(config)  # so that nothing is left to compile once the clock runs
    for moment in islice(World(scenario, config, scenario.seed, 0.0).moments(), 20):
        for message in moment.messages:
            rehearsal.feed(message)
    with tempfile.TemporaryDirectory() as state, closing(StateFolder(config, Path(state), time.time())) as store:
        asyncio.run(_run(store, World(scenario, config, scenario.seed, time.time()), seconds, port, browser))
