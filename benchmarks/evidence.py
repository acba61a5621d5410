"""Each evidence kind replayed beside the tracker, and the memory that a million keys take."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import orjson

from benchmarks import workload
from benchmarks.measure import KALMIX, row, timed_command
from benchmarks.tracking import write_log

COUNT = 500_000
SENSOR = "sensors.s.likelihood = { on = { yes = 0.6, no = 0.4 }, off = { yes = 0.4, no = 0.6 } }"
HYPOTHESIS = f'kind = "hypothesis"\nprior = {{ yes = 0.2, no = 0.8 }}\n{SENSOR}'


def bits(rng, n):
    return {"value": rng.random(n) < 0.3}


def counts(rng, n):
    return {"count": rng.poisson(2, n), "exposure": rng.uniform(0.5, 2, n).round(2)}


KINDS = {
    "hypothesis": (HYPOTHESIS, bits),
    "hypothesis, with durations": (f"{HYPOTHESIS}\nduration = {{ yes = 600, no = 3600 }}", bits),
    "proportion": ('kind = "proportion"', bits),
    "proportion, fading": ('kind = "proportion"\nhalf_life = 100', bits),
    "categorical": ('kind = "categorical"\nprior = ["0", "1", "2"]', lambda rng, n: {"value": rng.integers(3, size=n)}),
    "rate": ('kind = "rate"', counts),
    "rate, fading": ('kind = "rate"\nhalf_life = 20', counts),
    "mean": ('kind = "mean"', lambda rng, n: {"value": rng.normal(size=n).round(3)}),
    "drift": ('kind = "drift"', bits),
    "loss": ('kind = "loss"\nperiods_per_year = 252', lambda rng, n: {"price": rng.uniform(90, 110, n).round(2)}),
}


def write(path, readings, count, keys):
    rng = np.random.default_rng(0)
    table = {
        "time": (np.arange(count) / keys).round(3),
        "key": np.char.add("k", (rng.permutation(count) % keys).astype(str)),
    }
    table |= readings(rng, count)
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    path.write_bytes(b"".join(orjson.dumps(dict(zip(table, each, strict=True))) + b"\n" for each in rows))
    return path


def peak_megabytes(*command):
    """Measured in a process of its own, because a forked child begins with its parent's peak."""
    probe = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    probe += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", probe, *command], stderr=subprocess.DEVNULL)) / 1024


def microseconds(config, small, large):
    start, whole = (
        timed_command(*KALMIX, "replay", config, log, "-o", os.devnull, "--order", "file", repeats=2)
        for log in (small, large)
    )
    return (whole - start) / COUNT * 1e6


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as name:
        small, large, config = (Path(name, file) for file in ("small.jsonl", "large.jsonl", "config.toml"))
        tracking = microseconds(workload.CONFIG, write_log(small, 10), write_log(large, COUNT))
        row("replay, tracking", f"{tracking:.2f} us")
        for kind, (settings, readings) in KINDS.items():
            config.write_text(f"[pipelines.p]\n{settings}")
            ours = microseconds(config, write(small, readings, 10, 1000), write(large, readings, COUNT, 1000))
            peak = peak_megabytes(
                *KALMIX,
                "replay",
                config,
                write(large, readings, 2_000_000, 1_000_000),
                "-o",
                os.devnull,
                "--order",
                "file",
            )
            row(
                f"replay, {kind}",
                f"{ours:.2f} us",
                f"{tracking / ours:.1f} times tracking; a million keys, {peak:.0f} MB",
            )


if __name__ == "__main__":
    main()
