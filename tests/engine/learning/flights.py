"""Birds, drones and aircraft, told apart by how they move."""

import numpy as np

HABITS = {
    "bird": (11.0, 3.0, 20.0),
    "drone": (16.0, 4.0, 3.0),
    "aircraft": (38.0, 5.0, 1.0),
}  # speed, its spread, turns


def flights(count, seconds=60, seed=0, marked=0, step=1.0):
    """Messages in time order, and each key's kind. The first `marked` flights are marked as they begin."""
    rng, messages, kinds = np.random.default_rng(seed), [], {}
    for number in range(count):
        kinds[key := f"t{number}"] = kind = list(HABITS)[number % 3]
        speed, spread, turns = HABITS[kind]
        rates = np.repeat(rng.normal(0, np.radians(turns), seconds), round(5 / step))[: round(seconds / step)]
        path = np.cumsum(
            abs(rng.normal(speed, spread)) * step * np.exp(1j * (rng.uniform(0, 7) + np.cumsum(rates) * step))
        )
        path += rng.normal(0, 2, len(path)) + 1j * rng.normal(0, 2, len(path))
        start = 10.0 * number
        messages += [{"time": start, "key": key, "label": kind}] * (number < marked)
        messages += [
            {"time": start + at * step, "key": key, "x": round(z.real, 1), "y": round(z.imag, 1)}
            for at, z in enumerate(path.tolist())
        ]
    return sorted(messages, key=lambda message: message["time"]), kinds
