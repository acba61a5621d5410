"""The multistatic workload through each interface, beside C++ and FilterPy, on one core."""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import orjson

from benchmarks import filterpy_replay, workload
from benchmarks.measure import KALMIX, best_of, resident_megabytes, row, run, timed_command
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


def cpp_microseconds(folder):
    table = workload.columns(2000, 1)
    np.column_stack([table[name] for name in workload.READINGS]).tofile(folder / "scans.bin")
    flags = ["-O3", "-march=native", "-DNDEBUG", "-I/usr/include/eigen3"]
    run("g++", *flags, HERE / "eigen_imm.cpp", "-o", folder / "eigen")
    runs = [subprocess.check_output([folder / "eigen", folder / "scans.bin"]).split() for _ in range(3)]
    ours = engine().feed_table(table)
    assert np.allclose([ours["x"][-1], ours["y"][-1]], [float(word) for word in runs[0][1:]], atol=1e-4)
    return min(float(words[0]) for words in runs)


def library(folder):
    cpp = cpp_microseconds(folder)
    row("C++ with Eigen, one track, no input or output", f"{cpp:.2f} us")
    for what, count, keys in (("1,000 keys", 1_000_000, KEYS), ("one key", 300_000, 1), ("10,000 rows", 10_000, KEYS)):
        table = workload.columns(count, keys)
        ours = best_of(lambda fresh, table=table: fresh.feed_table(table), engine) / count * 1e6
        row(f"feed_table, {what}", f"{ours:.2f} us", f"{cpp / ours:.1f} times C++")

    (pipeline,) = tomllib.loads(workload.CONFIG.read_text())["pipelines"].values()
    messages = workload.messages(5000, KEYS)
    theirs = best_of(lambda _: list(filterpy_replay.replay(pipeline, messages)), repeats=2) / len(messages) * 1e6
    ours = best_of(lambda fresh: [fresh.feed(message) for message in messages], engine) / len(messages) * 1e6
    row("FilterPy, one message a call", f"{theirs:.0f} us")
    row("feed, one message a call", f"{ours:.1f} us", f"{theirs / ours:.0f} times FilterPy")


def replay(folder):
    out = folder / "out.jsonl"
    script = [sys.executable, HERE / "filterpy_replay.py", "replay", workload.CONFIG]
    command = [*KALMIX, "replay", workload.CONFIG]
    tiny, small, large = (write_log(folder / f"{count}.jsonl", count) for count in (10, 20_000, 1_000_000))
    their_start, our_start = (timed_command(*program, tiny, "-o", out) for program in (script, command))
    theirs = (timed_command(*script, small, "-o", out, repeats=1) - their_start) / 20_000 * 1e6
    whole = timed_command(*command, large, "-o", out)
    row("FilterPy script, JSON Lines, less its start", f"{theirs:.0f} us")
    row(
        "kalmix replay, a million lines, less its start",
        f"{whole - our_start:.2f} us",
        f"{theirs / (whole - our_start):.0f} times the script",
    )
    row("kalmix replay, a million lines, start included", f"{whole:.2f} us", f"{theirs / whole:.0f} times the script")
    row("a replay of ten lines, warm", f"{our_start:.2f} s")
    cold = timed_command(*command, tiny, "-o", out, repeats=1, env={"KALMIX_CACHE": str(folder / "cache")})
    row("the same, compiling first", f"{cold:.1f} s")
    row("kalmix --help", f"{timed_command(*KALMIX, '--help'):.2f} s")
    row("kalmix check", f"{timed_command(*KALMIX, 'check', workload.CONFIG):.2f} s")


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


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        library(Path(folder))
        replay(Path(folder))
    memory()


if __name__ == "__main__":
    main()
