"""The multistatic workload: aircraft on gentle orbits, each seen once a second by three bistatic receivers."""

from pathlib import Path

import numpy as np

CONFIG = Path(__file__).parents[1] / "configs" / "multistatic.toml"
READINGS = ("r1", "d1", "r2", "d2", "r3", "d3")
_RECEIVERS = (20000 + 0j, 10000 + 15000j, -5000 + 12000j)


def columns(count, keys, first=0):
    """Messages `first` to `first + count`, with the keys taking turns."""
    rng = np.random.default_rng(first)
    step, key = np.divmod(np.arange(first, first + count), keys)
    rate = np.radians(5.0) * np.where(key % 2, 1, -1) * (0.5 + key % 7 / 12)
    velocity = (100 + 50j) * np.exp(1j * rate * step)
    position = 8000 + 6000j + (velocity - (100 + 50j)) / (1j * rate)
    table = {"time": step.astype(float), "key": np.array([f"a{n}" for n in range(keys)], object)[key]}
    for number, receiver in enumerate(_RECEIVERS, 1):
        legs = (position, position - receiver)
        path = sum(map(abs, legs)) - abs(receiver)
        closing = sum((velocity * leg.conjugate()).real / abs(leg) for leg in legs)
        table[f"r{number}"] = (path + rng.normal(0, 30, count)).round(3)
        table[f"d{number}"] = (closing + rng.normal(0, 2, count)).round(3)
    return table


def messages(count, keys, first=0):
    table = columns(count, keys, first)
    return [dict(zip(table, row, strict=True)) for row in zip(*(c.tolist() for c in table.values()), strict=True)]
