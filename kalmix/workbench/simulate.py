"""`kalmix simulate`: a world into a log, onto a broker, or many times over for its scores."""

import asyncio
import json
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.output import open_output, require_json_lines
from kalmix.adapters.tables import Record
from kalmix.adapters.transport.mqtt import Connection, connect
from kalmix.adapters.transport.topics import as_level, match
from kalmix.config import Config
from kalmix.core.engine import Engine
from kalmix.errors import KalmixError, nearest
from kalmix.live.link import broker_at
from kalmix.replay.dask.pool import Cluster
from kalmix.workbench.scenario import Scenario, load_scenario
from kalmix.workbench.score import score
from kalmix.workbench.world import Moment, World


@dataclass(frozen=True)
class Options:
    scenario: Path
    output: Path | None = None
    truth: Path | None = None
    broker: str | None = None
    speed: float = 1.0
    runs: int | None = None
    seed: int | None = None
    waveform: str | None = None
    cluster: Cluster = field(default_factory=Cluster)


def _world(
    options: Options, run: int = 0, start: float | None = None, loaded: tuple[Scenario, Config] | None = None
) -> tuple[World, Config]:
    scenario, config = loaded or load_scenario(options.scenario)
    seed = (scenario.seed if options.seed is None else options.seed) + run
    world = World(scenario, config, seed, scenario.start if start is None else start)
    if options.waveform:
        transmitters: Any = getattr(config.pipelines.get(scenario.pipeline or ""), "transmitters", {})
        owners = [name for name, each in transmitters.items() if options.waveform in each.waveforms]
        if not owners:
            known = [name for each in transmitters.values() for name in each.waveforms]
            raise KalmixError(f"there is no waveform `{options.waveform}`; {nearest(options.waveform, known)}")
        world.waveforms |= dict.fromkeys(owners, options.waveform)
    return world, config


def _closed_loop(world: World, engine: Engine, obeys: bool) -> Iterator[tuple[Moment, list[Record]]]:
    for moment in world.moments():
        estimates = [estimate for message in moment.messages for estimate in engine.feed(message)]
        for estimate in estimates if obeys else ():
            world.waveforms |= estimate.get("waveform", {})
        yield moment, estimates


def _run_once(options: Options, loaded: tuple[Scenario, Config], run: int) -> dict[str, Any]:
    world, config = _world(options, run, loaded=loaded)
    steps = list(_closed_loop(world, Engine(config), not options.waveform))
    return score(
        [each for _, estimates in steps for each in estimates], [row for moment, _ in steps for row in moment.truth]
    )


def monte_carlo(options: Options) -> list[dict[str, Any]]:
    run_once, others = partial(_run_once, options, load_scenario(options.scenario)), range(1, options.runs or 1)
    first = run_once(0)  # here, so that the workers find the kernels compiled
    if options.cluster:
        with options.cluster.mapper() as spread:
            return [first, *spread(run_once, others)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return [first, *pool.map(run_once, others, chunksize=4)]


def summarise(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """Each figure's mean over the runs, with its 95% interval."""
    summary: dict[str, Any] = {}
    for pipeline, figures in scores[0].items():
        for name in (name for name, value in figures.items() if isinstance(value, int | float)):
            values = np.array([run[pipeline][name] for run in scores if name in run.get(pipeline, ())])
            reach = 1.96 * values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else 0.0
            figure = {"mean": values.mean(), "interval": [values.mean() - reach, values.mean() + reach]}
            summary.setdefault(pipeline, {})[name] = figure
    return summary


def _topic(config: Config, message: Record) -> str:
    """One that the pipeline subscribes to. The message names its own key and sensor."""
    name = message["pipeline"]
    pattern = config.pipelines[name].all_filters(name)[0]
    return pattern.replace("+", "simulated").replace("#", as_level(str(message.get("key", "simulated"))))


async def publish(
    world: World, config: Config, client: Connection, speed: float, obeys: bool, truth: list[Record] | None
) -> None:
    """Send each moment when it is due, and follow the daemon's commands. The truth is added to `truth`."""
    commands = {
        template.replace("{key}", "+"): (transmitter, getattr(pipeline, "transmitters", {})[transmitter].waveforms)
        for name, pipeline in config.pipelines.items()
        for transmitter, template in pipeline.command_templates(name).items()
    }
    if commands and obeys:
        await client.subscribe(list(commands))
    began, sent = time.monotonic(), 0
    for moment in world.moments():
        await asyncio.sleep(began + moment.time / speed - time.monotonic())
        while sent - len(client.confirmed) >= client.window and not client.closed.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        if client.closed.is_set():
            raise KalmixError("the broker closed the connection")
        sent -= len(client.confirmed)
        client.confirmed.clear()
        for message in moment.messages:
            client.publish(_topic(config, message), orjson.dumps(message))
        client.flush()
        sent += len(moment.messages)
        if truth is not None:
            truth += moment.truth
        client.acknowledge(deliveries := client.take())
        for delivery in deliveries:
            for pattern, (transmitter, library) in commands.items():
                with suppress(ValueError, KeyError, TypeError):
                    if (
                        match(pattern, delivery.topic) is not None
                        and (name := orjson.loads(delivery.payload)["waveform"]) in library
                    ):
                        world.waveforms[transmitter] = name
    await client.round_trip()


async def _live(options: Options, url: str, truth: list[Record]) -> None:
    scenario, config = load_scenario(options.scenario)
    world, _ = _world(options, start=time.time(), loaded=(scenario, config))
    broker = broker_at(url, config.mqtt, (options.scenario.parent / scenario.config).parent)
    try:
        client = await connect(broker, f"kalmixsim{time.time_ns() % 10**12}")
    except OSError as error:
        raise KalmixError(f"cannot reach the broker at {broker}: {error}") from None
    try:
        await publish(world, config, client, options.speed, not options.waveform, truth if options.truth else None)
    finally:
        await client.close()


def main(options: Options) -> None:
    if options.runs:
        print(json.dumps(summarise(monte_carlo(options)), indent=1))
        return
    if options.cluster:
        raise KalmixError("--workers and --scheduler go with --runs")
    require_json_lines(options.output, options.truth)
    truth: list[Record] = []
    with ExitStack() as stack:
        if options.broker:
            asyncio.run(_live(options, options.broker, truth))
        else:
            (world, config), out = _world(options), stack.enter_context(open_output(options.output))
            adapts = world.waveforms and not options.waveform
            moments = (each for each, _ in _closed_loop(world, Engine(config), True)) if adapts else world.moments()
            for moment in moments:
                out.writelines(orjson.dumps(message) + b"\n" for message in moment.messages)
                truth += moment.truth if options.truth else []
        if options.truth:
            rows = {(row["time"], row["key"]): row for row in truth}
            stack.enter_context(open_output(options.truth)).writelines(
                orjson.dumps(rows[at]) + b"\n" for at in sorted(rows)
            )
