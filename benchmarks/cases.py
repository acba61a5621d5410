"""Workloads beside the multistatic one. Each is a pipeline's settings, and a maker of `count` messages as columns."""

import tomllib
from functools import partial

import numpy as np

from benchmarks import workload

KEYS = 1000
(MULTISTATIC,) = tomllib.loads(workload.CONFIG.read_text())["pipelines"].values()
SPEEDS = {"aircraft": 150.0, "drone": 12.0, "vehicle": 20.0, "vessel": 6.0, "pedestrian": 1.3}
FLAT, SOLID = {"x": 5.0, "y": 5.0}, {"x": 5.0, "y": 5.0, "z": 5.0}


def envelope(count, keys=KEYS):
    step, key = np.divmod(np.arange(count), keys)
    return {
        "time": step.astype(float),
        "key": np.char.add("k", np.arange(min(keys, count)).astype(str)).astype(object)[key],
    }


def flights(count, sigmas, speed=150.0, keys=KEYS, uneven=False):
    """Targets on circles of their own, as the sensor with those sigmas reads them."""
    rng, table, key = np.random.default_rng(1), envelope(count, keys), np.arange(count) % keys
    if uneven:
        table["time"] = (np.arange(count) + rng.uniform(0, 0.9, count)) / keys + rng.uniform(0, 0.6, count)
    rate = np.radians(0.3 + key % 11 / 4) * np.where(key % 2, 1, -1)
    velocity = speed * np.exp(1j * (key + rate * table["time"]))
    place, height = 90_000 + 60_000j + velocity / (1j * rate), np.full(count, 3000.0)
    truth = {"x": place.real, "y": place.imag, "z": height, "alt": height, "speed": np.full(count, speed)}
    truth |= {
        "range": abs(place),
        "azimuth": 90 - np.angle(place, deg=True),
        "course": (90 - np.angle(velocity, deg=True)) % 360,
    }
    truth["range_rate"] = (velocity * place.conjugate()).real / abs(place)
    if "elevation" in sigmas:
        truth |= {"range": np.hypot(abs(place), height), "elevation": np.degrees(np.arctan2(height, abs(place)))}
    for name, sigma in sigmas.items():
        if name == "horizontal":
            degrees = (place - 60_000j + rng.normal(0, sigma, count) + 1j * rng.normal(0, sigma, count)) / 111_000
            table |= {"lat": degrees.imag.round(7), "lon": degrees.real.round(7)}
        else:
            table[name] = (truth[name] + rng.normal(0, sigma, count)).round(3)
    return table


def tracker(model, sigmas, target="aircraft", dimensions=2, **flying):
    sensor = {"model": model, "sigma": sigmas} | ({"position": [0.0] * dimensions} if model == "radar" else {})
    settings = {"kind": "track", "target": target, "dimensions": dimensions, "sensors": {"s": sensor}}
    return settings, partial(flights, sigmas=sigmas, speed=SPEEDS[target], **flying)


def late(count):
    """A tenth of the messages come after their key's next."""
    table = workload.columns(count, KEYS)
    order = np.argsort(np.arange(count) + 1.5 * KEYS * (np.random.default_rng(2).random(count) < 0.1))
    return {name: column[order] for name, column in table.items()}


def rejected(count):
    table = workload.columns(count, KEYS)
    return table | {"r1": np.where(np.random.default_rng(3).random(count) < 0.1, -1e9, table["r1"])}


def uneven(count):
    table = workload.columns(count, KEYS)
    return table | {"time": table["time"] + np.random.default_rng(4).uniform(0, 0.02, count)}


def evidence(readings, keys=KEYS):
    return lambda count: envelope(count, keys) | readings(np.random.default_rng(5), count)


def bits(rng, n):
    return {"value": rng.random(n) < 0.3}


def counts(rng, n):
    return {"count": rng.poisson(2, n), "exposure": rng.uniform(0.5, 2, n).round(2)}


def normal(rng, n):
    return {"value": rng.normal(size=n).round(3)}


def labelled(rng, n):
    label = rng.integers(3, size=n)
    return {f"f{i}": rng.normal(label * (i % 3), 1).round(3) for i in range(8)} | {"label": label}


LIKELIHOOD = {"on": {"yes": 0.6, "no": 0.4}, "off": {"yes": 0.4, "no": 0.6}}
HYPOTHESIS = {"kind": "hypothesis", "prior": {"yes": 0.2, "no": 0.8}, "sensors": {"s": {"likelihood": LIKELIHOOD}}}
CLASSES = ["0", "1", "2"]
CASES = {
    "multistatic": (MULTISTATIC, partial(workload.columns, keys=KEYS)),
    "  uneven steps": (MULTISTATIC, uneven),
    "  one key": (MULTISTATIC, partial(workload.columns, keys=1)),
    "  10% late": (MULTISTATIC, late),
    "  10% rejected": (MULTISTATIC, rejected),
    **{f"position, {target}": tracker("position", FLAT, target) for target in SPEEDS},
    "position, uneven steps": tracker("position", FLAT, uneven=True),
    "position, one key": tracker("position", FLAT, keys=1),
    "position, every key new": tracker("position", FLAT, keys=10**6),
    "position, 3-D": tracker("position", SOLID, dimensions=3),
    "radar": tracker("radar", {"range": 30.0, "azimuth": 0.1, "range_rate": 2.0}),
    "radar, 3-D": tracker("radar", {"range": 30.0, "azimuth": 0.1, "elevation": 0.2}, dimensions=3),
    "geodetic": tracker("geodetic", {"horizontal": 10.0, "speed": 0.5, "course": 2.0}, "vessel"),
    "geodetic, 3-D": tracker("geodetic", {"horizontal": 30.0, "alt": 15.0}, dimensions=3),
    "hypothesis": (HYPOTHESIS, evidence(bits)),
    "  with durations": (HYPOTHESIS | {"duration": {"yes": 600, "no": 3600}}, evidence(bits)),
    "  with an alarm": (HYPOTHESIS | {"alarms": {"high": {"above": 0.9}}}, evidence(bits)),
    "  every key new": (HYPOTHESIS, evidence(bits, 10**6)),
    "proportion": ({"kind": "proportion"}, evidence(bits)),
    "proportion, fading": ({"kind": "proportion", "half_life": 100}, evidence(bits)),
    "categorical": (
        {"kind": "categorical", "prior": CLASSES},
        evidence(lambda rng, n: {"value": rng.integers(3, size=n)}),
    ),
    "rate": ({"kind": "rate"}, evidence(counts)),
    "rate, fading": ({"kind": "rate", "half_life": 20}, evidence(counts)),
    "mean": ({"kind": "mean"}, evidence(normal)),
    "level": ({"kind": "level"}, evidence(normal)),
    "drift": ({"kind": "drift"}, evidence(bits)),
    "loss": (
        {"kind": "loss", "periods_per_year": 252},
        evidence(lambda rng, n: {"price": rng.uniform(90, 110, n).round(2)}),
    ),
    "classifier": (
        {"kind": "classifier", "features": [f"f{i}" for i in range(8)], "classes": CLASSES},
        evidence(labelled),
    ),
}
