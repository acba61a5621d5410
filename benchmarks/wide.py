"""Every kind, preset and sensor model through each interface; then each writer and command. Words choose cases."""

import asyncio
import contextlib
import io
import sys
import tempfile
from collections import deque
from pathlib import Path

import orjson
import tomlkit

from benchmarks import live, workload
from benchmarks.cases import CASES
from benchmarks.measure import KALMIX, best_of, one_core, row, timed_command
from kalmix import Engine
from kalmix.replay.command import Options, replay

SMALL, LARGE = 100_000, 1_000_000
CONFIGS = workload.CONFIG.parent


def records(table):
    return [dict(zip(table, cells, strict=True)) for cells in zip(*(c.tolist() for c in table.values()), strict=True)]


def replayed(folder, settings, messages, suffix=".jsonl"):
    """Seconds a message. It runs in this process, so there is no start to take off."""
    config, log = folder / "config.toml", folder / "log.jsonl"
    config.write_text(tomlkit.dumps({"pipelines": {"main": settings}}))
    log.write_bytes(b"\n".join(map(orjson.dumps, messages)))
    with contextlib.redirect_stderr(io.StringIO()):
        return best_of(lambda _: replay(Options(config, [log], folder / f"out{suffix}")), repeats=2) / len(messages)


def interfaces(folder, settings, make):
    def fresh():
        engine = Engine({"pipelines": {"main": settings}})
        engine.warm_up()
        return engine

    small, large = make(SMALL), make(LARGE)
    messages = records(small)
    with one_core():
        costs = [best_of(lambda e, t=t: e.feed_table(t), fresh, 2) / len(t["time"]) for t in (small, large)]
        costs.append(best_of(lambda e: deque(map(e.feed, messages[:10_000]), 1), fresh, 2) / 10_000)
        costs.append(replayed(folder, settings, messages))
    answered = fresh().feed_table(small)
    expected = sum(answered["status"] != "coasting") if "status" in answered else len(answered["seq"])
    text = tomlkit.dumps({"pipelines": {"main": settings | {"publish_batch": 100}}})
    return [*costs, asyncio.run(live.batched(text, messages, expected))]


def writers(folder):
    settings, make = CASES["geodetic"]
    messages = records(make(SMALL))
    for suffix in (".jsonl", ".json", ".csv", ".parquet", ".geojson"):
        row(f"replay of geodetic tracks into {suffix}", f"{replayed(folder, settings, messages, suffix) * 1e6:.1f} us")


def commands(folder):
    scenario, config = CONFIGS / "scenarios/waveforms.toml", CONFIGS / "waveforms.toml"
    log, truth, estimates, packed = (folder / name for name in ("sim.jsonl", "truth.jsonl", "estimates.jsonl", "p.kmx"))
    for words in (
        ("simulate", scenario, "-o", log, "--truth", truth),
        ("replay", config, log, "-o", estimates),
        ("score", estimates, truth),
        ("report", config, log, "-o", folder / "report.html"),
        ("fit", config, log, "-o", folder / "fitted.toml"),
        ("init", CONFIGS / "samples/gps.nmea"),
        ("pack", CONFIGS / "room.toml", CONFIGS / "samples/room.csv", "-o", packed),
        ("unpack", packed),
        ("compile", config),
        ("schema",),
    ):
        row(f"kalmix {words[0]}, on a small input", f"{timed_command(*KALMIX, *words, repeats=2):.2f} s")


def main(words=()):
    with tempfile.TemporaryDirectory() as name:
        print(f"{'us a message':<28}{'table 1e5':>10}{'table 1e6':>10}{'feed':>10}{'replay':>10}{'MQTT':>10}")
        for case, (settings, make) in CASES.items():
            if not words or any(word in case for word in words):
                costs = interfaces(Path(name), settings, make)
                print(f"{case:<28}" + "".join(f"{cost * 1e6:>10.2f}" for cost in costs), flush=True)
        with one_core():
            for part in (writers, commands):
                if not words or part.__name__ in words:
                    part(Path(name))


if __name__ == "__main__":
    main(sys.argv[1:])
