"""The multistatic workload through each interface, beside C++ and FilterPy, on one core."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections import deque
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import filterpy_replay, workload
from benchmarks.measure import KALMIX, against, best_of, one_core, resident_megabytes, row, run, timed_command
from kalmix import Engine

HERE = Path(__file__).parent
KEYS = 1000


def engine():
    fresh = Engine.from_file(workload.CONFIG)
    fresh.warm_up()
    return fresh


def write_log(path, count):
    with path.open("wb") as file:
        for first in range(0, count, 100_000):
            file.writelines(
                orjson.dumps(m) + b"\n" for m in workload.messages(min(count - first, 100_000), KEYS, first)
            )
    return path


def cpp_timer(folder):
    """Gives a function that runs the C++ once, for its microseconds a message."""
    table = workload.columns(2000, 1)
    np.column_stack([table[name] for name in workload.READINGS]).tofile(folder / "scans.bin")
    flags = ["-O3", "-march=native", "-DNDEBUG", "-I/usr/include/eigen3"]
    run("g++", *flags, HERE / "eigen_imm.cpp", "-o", folder / "eigen")
    ours = engine().feed_table(table)

    def microseconds():
        cost, *place = map(float, subprocess.check_output([folder / "eigen", folder / "scans.bin"]).split())
        assert np.allclose([ours["x"][-1], ours["y"][-1]], place, atol=1e-4)
        return cost

    return microseconds


def in_turns(*timers, turns=15):
    """The least of each. They alternate, so that a machine whose speed drifts treats them alike."""
    return [min(own) for own in zip(*([timer() for timer in timers] for _ in range(turns)), strict=True)]


def timer_of(work, count):
    return lambda: best_of(work, engine, repeats=1) / count * 1e6


def library(folder):
    cpp = cpp_timer(folder)
    cases = (("1,000 keys", 1_000_000, KEYS, 2), ("one key", 300_000, 1, 1), ("10,000 rows", 10_000, KEYS, None))
    for what, count, keys, target in cases:
        table = workload.columns(count, keys)
        ours, theirs = in_turns(timer_of(lambda fresh, table=table: fresh.feed_table(table), count), cpp)
        against(f"feed_table, {what}", ours, "C++", theirs, target)

    (pipeline,) = tomllib.loads(workload.CONFIG.read_text())["pipelines"].values()
    messages = workload.messages(5000, KEYS)
    works = (lambda fresh: map(fresh.feed, messages), lambda _: filterpy_replay.replay(pipeline, messages))
    ours, theirs = in_turns(
        *(timer_of(lambda e, work=work: deque(work(e), 1), len(messages)) for work in works), turns=5
    )
    against("feed, one message a call", ours, "FilterPy", theirs, 60)


def replay(folder):
    out, parquet = folder / "out.jsonl", folder / "log.parquet"
    script = [sys.executable, HERE / "filterpy_replay.py", "replay", workload.CONFIG]
    command = [*KALMIX, "replay", workload.CONFIG]
    tiny, small, large = (write_log(folder / f"{count}.jsonl", count) for count in (10, 20_000, 1_000_000))
    their_start, our_start = (timed_command(*program, tiny, "-o", out) for program in (script, command))
    theirs = (timed_command(*script, small, "-o", out, repeats=1) - their_start) / 20_000 * 1e6
    whole = timed_command(*command, large, "-o", out)
    against("replay, JSON Lines, less its start", whole - our_start, "the script", theirs, 100)
    against("the same for a million lines, start included", whole, "the script", theirs)
    times = []
    for count in (10, 1_000_000):
        pq.write_table(pa.table(workload.columns(count, KEYS)), parquet)
        times.append(timed_command(*command, parquet, "-o", folder / "out.parquet"))
    against("replay, Parquet, less its start", times[1] - times[0], "the script", theirs, 400)
    against("the same for a million rows, start included", times[1], "the script", theirs)
    row("a replay of ten lines, warm", f"{our_start:.2f} s", "target 1.5")
    cold = timed_command(*command, tiny, "-o", out, repeats=1, env={"KALMIX_CACHE": str(folder / "cache")})
    row("the same, compiling first", f"{cold:.1f} s")
    row("kalmix --help", f"{timed_command(*KALMIX, '--help'):.2f} s", "target 0.5")
    slowest = max(timed_command(*KALMIX, "check", config) for config in workload.CONFIG.parent.glob("*.toml"))
    row("kalmix check, on the slowest of the examples", f"{slowest:.2f} s", "target 0.5")


def memory():
    fresh, table = engine(), workload.columns(300_000, 100_000)
    before = resident_megabytes(os.getpid())
    for first in range(0, 300_000, 1000):
        fresh.feed_table({name: column[first : first + 1000] for name, column in table.items()})
    row("memory for each of 100,000 tracks", f"{(resident_megabytes(os.getpid()) - before) / 100:.1f} kB")

    sizes = []
    command = [*KALMIX, "replay", workload.CONFIG, "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        for first in range(0, 10_000_000, 100_000):
            child.stdin.write(b"".join(orjson.dumps(m) + b"\n" for m in workload.messages(100_000, KEYS, first)))
            sizes.append(resident_megabytes(child.pid))
    row("replay's memory after one and ten million messages", f"{sizes[9]:.0f}, {sizes[-1]:.0f} MB")


def targets():
    with one_core(), tempfile.TemporaryDirectory() as folder:
        library(Path(folder))
        replay(Path(folder))


if __name__ == "__main__":
    memory()
