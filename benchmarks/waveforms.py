"""Adaptive waveform selection against each fixed waveform of the same library, on the same seeds."""

import numpy as np

from benchmarks import workload
from benchmarks.measure import row
from kalmix.config import load_config
from kalmix.workbench.simulate import Options, monte_carlo

RUNS = 200
SCENARIO = workload.CONFIG.parent / "scenarios" / "waveforms.toml"


def main():
    library = load_config(workload.CONFIG.with_name("waveforms.toml")).pipelines["air"].transmitters["tx"].waveforms
    errors = {}
    for name in (None, *library):
        runs = [run["air"] for run in monte_carlo(Options(SCENARIO, runs=RUNS, waveform=name))]
        errors[name], nees = (np.array([run[figure] for run in runs]) for figure in ("rmse", "nees"))
        row(f"position RMSE, {name or 'adaptive'}", f"{errors[name].mean():.1f} m", f"NEES an axis {nees.mean():.2f}")
    best = min(library, key=lambda name: errors[name].mean())
    gain = (errors[best] - errors[None]) / errors[best].mean()
    row(
        f"gain over {best}, with its 95% interval", f"{gain.mean():.1%}", f"± {1.96 * gain.std(ddof=1) / RUNS**0.5:.1%}"
    )


if __name__ == "__main__":
    main()
