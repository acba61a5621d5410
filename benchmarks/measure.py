"""Timing, and the table that it goes in."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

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


def against(what, ours, peer, theirs, target=None):
    """Both in microseconds a message."""
    verdict = "" if target is None else f"; target {target}, {'met' if theirs / ours >= target else 'MISSED'}"
    row(what, f"{ours:.2f} us", f"{theirs / ours:.1f} times {peer} at {theirs:.3g} us{verdict}")


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def peak_megabytes(*command):
    """Measured in a process of its own, because a forked child begins with its parent's peak."""
    probe = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    probe += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", probe, *command], stderr=subprocess.DEVNULL)) / 1024
