"""`kind = "level"` on simulated signals, beside an exponential average tuned on each signal's truth."""

from itertools import product

import numpy as np
from scipy.signal import lfilter

from kalmix import Engine

COUNT, SETTLED = 1500, 30


def _held(rng, t, every, sigma):
    changes = np.sort(rng.uniform(0, t[-1], int(t[-1] / every)))
    return rng.normal(0, sigma, len(changes) + 1)[np.searchsorted(changes, t)]


def _waits(t):
    return np.diff(t, prepend=t[0])


# The truth at times t, which are about 1 apart. It is read with noise of sigma 1.
SHAPES = {
    "constant": lambda rng, t, size: 0 * t,
    "random walk": lambda rng, t, size: np.cumsum(rng.normal(0, 0.15 * size * np.sqrt(_waits(t)))),
    "cycle": lambda rng, t, size: 5 * size * np.sin(t / rng.uniform(20, 120)),
    "ramps": lambda rng, t, size: np.cumsum(_held(rng, t, 150, 0.1 * size) * _waits(t)),
    "steps": lambda rng, t, size: _held(rng, t, 200, 5 * size),
    "settling": lambda rng, t, size: lfilter([0.04], [1, -0.96], _held(rng, t, 200, 6 * size)),
    "fill and drain": lambda rng, t, size: -0.04 * size * (t % rng.uniform(200, 500)),
    "calm and busy": lambda rng, t, size: np.cumsum(rng.normal(0, 0.3 * size, len(t)) * (_held(rng, t, 150, 1) > 0.4)),
}
SIZES = (0.2, 1.0, 5.0)
FLAWS = ("plain", "uneven", "rounded", "spikes", "heavy tails")


def signals(seed):
    """Each shape's and flaw's name, with the times, the readings and the truth."""
    rng = np.random.default_rng(seed)
    for (shape, make), size, flaw in product(SHAPES.items(), SIZES, FLAWS):
        t = np.cumsum(rng.exponential(1, COUNT) if flaw == "uneven" else np.ones(COUNT))
        truth = make(rng, t, size) + rng.uniform(0, 100)
        values = truth + (rng.standard_t(4, COUNT) if flaw == "heavy tails" else rng.normal(size=COUNT))
        if flaw == "rounded":
            values = 3 * np.round(values / 3)
        if flaw == "spikes":
            values += (rng.random(COUNT) < 0.02) * rng.normal(0, 50, COUNT)
        yield shape, flaw, t, values, truth


def rms(errors):
    return np.sqrt(np.mean(errors[SETTLED:] ** 2))


def tuned_average(values, truth):
    """Its error, with the best of 40 gains. It starts at the truth."""
    gains = np.geomspace(0.005, 1, 40)
    return min(rms(lfilter([gain], [1, gain - 1], values - truth[0]) + truth[0] - truth) for gain in gains)


def main():
    groups = {}
    for shape, flaw, t, values, truth in (each for seed in (100, 101, 102) for each in signals(seed)):
        table = Engine({"pipelines": {"a": {"kind": "level"}}}).feed_table({"time": t, "value": values})
        low, high = table["interval"].T
        ratio = rms(table["mean"] - truth) / tuned_average(values, truth)
        for group in (shape, flaw, "all"):
            groups.setdefault(group, []).append((ratio, ((low <= truth) & (truth <= high))[SETTLED:].mean()))
    print("| signals | error over the average's | at worst | truth inside the interval |\n| --- | --- | --- | --- |")
    for group in (*SHAPES, *FLAWS, "all"):
        ratios, inside = np.array(groups[group]).T
        print(f"| {group} | {np.exp(np.log(ratios).mean()):.2f} | {ratios.max():.2f} | {inside.mean():.1%} |")


if __name__ == "__main__":
    main()
