"""Timing, and the table that it goes in."""

import os
import subprocess
import sys
import time

KALMIX = [sys.executable, "-m", "kalmix"]


def best_of(work, prepare=lambda: None, repeats=3):
    """The least time, in seconds, that `work(prepare())` takes."""
    times = []
    for _ in range(repeats):
        prepared = prepare()
        began = time.perf_counter()
        work(prepared)
        times.append(time.perf_counter() - began)
    return min(times)


def run(*command, env=None):
    subprocess.run(command, check=True, capture_output=True, env=os.environ | (env or {}))


def timed_command(*command, repeats=3, env=None):
    return best_of(lambda _: run(*command, env=env), repeats=repeats)


def resident_megabytes(pid="self"):
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) / 1024


def row(what, figure, note=""):
    print(f"{what:<58}{figure:>14}  {note}", flush=True)
