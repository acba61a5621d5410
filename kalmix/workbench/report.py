"""`kalmix report`: a replay as one file that anyone can open."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.output import open_output
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.core.engine import Engine
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import TIME
from kalmix.engine.stream.reasons import QUIET
from kalmix.replay.collected import Collected
from kalmix.replay.command import open_logs
from kalmix.replay.summary import Summary
from kalmix.replay.timeline import in_time_order
from kalmix.view.describe import describe
from kalmix.view.health import MOST_REJECTIONS, Health
from kalmix.view.page import page
from kalmix.workbench.score import read_records, score

_ESTIMATES, _DETECTIONS, _TRUTHS = 60_000, 40_000, 20_000  # the most that a report holds
_DECIMALS = {"x": 2, "y": 2, "z": 2, "lat": 7, "lon": 7}


def _evenly(items: list[Any], most: int) -> list[Any]:
    return items[:: len(items) // most + 1]


def _thinned(block: Estimates, most: int) -> Estimates:
    """Every nth estimate of each key, counting back from its last, with fewer digits."""
    keys = np.unique(block.keys.astype(str), return_inverse=True)[1]
    order, counts = np.argsort(keys, kind="stable"), np.bincount(keys)
    from_end = np.repeat(np.cumsum(counts), counts) - 1 - np.arange(len(keys))
    stride = -(-len(keys) // max(most - len(counts), 1)) if len(keys) > most else 1
    kept = block.take(np.sort(order[from_end % stride == 0])[-most:])
    numbers = kept.numbers
    with np.errstate(all="ignore"):
        scale = 10.0 ** (4 - np.floor(np.log10(np.abs(numbers))))
        short = np.where((scale >= 1) & (scale < 1e22), np.round(numbers * scale) / scale, numbers)
    short[:, TIME] = numbers[:, TIME]
    for name, decimals in _DECIMALS.items():
        if isinstance(column := block.layout.get(name), int):
            short[:, column] = numbers[:, column].round(decimals)
    return replace(kept, numbers=short)


def _scores(block: Estimates, truth: list[dict[str, Any]]) -> dict[str, Any]:
    if truth:
        return score(list(map(orjson.loads, JsonWriter().lines([block]))), truth)[block.pipeline]
    columns = block.columns()
    own = ((name, columns.get(name, np.nan)) for name in ("nis", "surprise"))
    return {"estimates": len(block)} | {name: float(np.nanmean(each)) for name, each in own if np.isfinite(each).any()}


def report(config: Path, inputs: Sequence[Path], output: Path, truth: Path | None, tiles: str | None) -> None:
    engine, real = Engine.from_file(config), read_records(truth) if truth else []
    collected, health, seen, stride = Collected(), Health(engine, "time"), [], 1
    summary = Summary(engine, None, None)
    with open_logs(engine, inputs) as (_, batches):
        for outcome in map(engine.process, in_time_order(batches, engine.times)):
            collected.write(outcome.estimates)
            summary.add(outcome)
            for rejection in islice(outcome.rejections(but=QUIET), MOST_REJECTIONS):
                health.reject(rejection)
            for pipeline, _rows, messages in outcome.readings:
                health.hear(pipeline, messages)
                rows = np.flatnonzero(messages["reason"] == 0)[::stride]
                if found := pipeline.kind.detections(messages, rows, pipeline.keys.names):
                    seen += [each | {"pipeline": pipeline.name} for each in found(200)]
            if len(seen) > _DETECTIONS:
                seen, stride = seen[::2], 2 * stride
    summary.conclude()
    blocks = collected.whole()
    shown = [_thinned(block, _ESTIMATES // len(blocks)) for block in blocks]
    data = {
        "title": ", ".join(path.name for path in inputs),
        "pipelines": {name: describe(pipeline) for name, pipeline in engine.pipelines.items()},
        "health": health.figures(),
        "scores": {block.pipeline: _scores(block, real) for block in blocks},
        "detections": _evenly(seen, _DETECTIONS),
        "truth": [{name: row.get(name) for name in ("x", "y", "lat", "lon")} for row in _evenly(real, _TRUTHS)],
        "estimates": list(map(orjson.Fragment, JsonWriter().lines(shown))),
    }
    with open_output(output) as file:
        file.write(page(tiles, orjson.dumps(data)))
