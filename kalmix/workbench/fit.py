"""`kalmix fit`: settings from a log, written into the user's own config."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import tomlkit

from kalmix.adapters.output import open_output
from kalmix.adapters.tables import Record, Records
from kalmix.config import parse_config
from kalmix.core.engine import Engine
from kalmix.errors import KalmixError
from kalmix.replay.command import open_logs
from kalmix.replay.dask.pool import Map, one_by_one
from kalmix.replay.timeline import in_time_order
from kalmix.workbench import fit_evidence, fit_track

_MOST_MESSAGES = 30_000
_FITTED_SHARE = 0.7  # the rest is only for judging the result


def _sample(engine: Engine, inputs: Sequence[Path], label: str) -> list[Record]:
    with open_logs(engine, inputs, also=[label]) as (_, batches):
        first = islice(batches, _MOST_MESSAGES // 1000)
        records = [record for batch in in_time_order(first, engine.times) for record in batch.table.records()]
    return records[:_MOST_MESSAGES]


def _put(table: Any, path: Sequence[str], value: Any) -> None:
    for name in path[:-1]:
        if name not in table:
            table[name] = tomlkit.inline_table() if name != "modes" else tomlkit.table()
        table = table[name]
    table[path[-1]] = float(f"{value:.4g}") if isinstance(value, float) else value


def fit(config: Path, inputs: Sequence[Path], output: Path, label: str = "label", spread: Map = one_by_one) -> None:
    engine, document = Engine.from_file(config), tomlkit.parse(config.read_text("utf-8-sig"))
    records, fitted = _sample(engine, inputs, label), False
    for name, pipeline in engine.config.pipelines.items():
        own = [record for record in records if record.get("pipeline") in (name, None, "")]
        if pipeline.kind not in ("track", "hypothesis") or pipeline.follows or not own:
            print(f"{name}: left as it is; only a track or a hypothesis with its own messages can be fitted")
            continue
        table = Records(own, True)
        settings, split = document.unwrap()["pipelines"][name], int(len(own) * _FITTED_SHARE)
        print(f"{name}: fitting on the first {split:,} messages, and judging on the next {len(own) - split:,}")
        values = (
            fit_track.fit(settings, table, split, spread)
            if pipeline.kind == "track"
            else fit_evidence.fit(settings, table, split, label)
        )
        for path, value in values.items():
            _put(document, ("pipelines", name, *path), value)
        fitted = True
    if not fitted:
        raise KalmixError("there was nothing to fit")
    parse_config(document.unwrap(), "the fitted config")
    with open_output(output) as file:
        file.write(tomlkit.dumps(document).encode())
