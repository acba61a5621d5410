"""How each class of target moves and is seen: the grid on which the presets are chosen and judged."""

import zlib
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter

REPORTS = 250  # of each target
_SUBSTEPS = 8  # of the motion, between reports


class Behaviour(NamedTuple):
    """Straight legs, each followed by a turn or a stop. Pairs are ranges to draw from; units are SI and degrees."""

    speed: tuple[float, float]
    acceleration: float
    leg: float  # mean seconds
    turn_rate: tuple[float, float]
    turn: tuple[float, float]
    wander: float  # the sigma of what wind, waves or steering add to the velocity
    wander_time: float
    stops: float = 0.0  # the share of legs that end in one
    stop: float = 0.0  # mean seconds
    sway: float = 0.0  # the share of `wander` that remains at rest


class Sensor(NamedTuple):
    interval: float
    sigma: float
    velocity_sigma: float | None = None
    declared: float | None = None  # the sigma that the preset is given: ADS-B and AIS are often better than stated

    def __str__(self):
        velocity = f", {self.velocity_sigma:g} m/s" if self.velocity_sigma else ""
        return f"{self.interval:g} s, {self.sigma:g} m{velocity}" + (
            f" said to be {self.declared}" if self.declared else ""
        )


BEHAVIOURS = {
    "aircraft": {
        "airliner": Behaviour((200, 250), 0.4, 240, (0.7, 1.5), (10, 70), 0.7, 60),
        "fast jet": Behaviour((180, 280), 2, 150, (2, 6), (20, 120), 1, 30),
        "approach": Behaviour((80, 130), 0.7, 70, (1.5, 3), (30, 180), 1, 30),
        "circuits": Behaviour((35, 55), 0.7, 40, (3, 6), (80, 100), 1, 15),
        "survey": Behaviour((70, 110), 0.8, 12, (1, 4), (60, 300), 1.5, 15),
        "helicopter": Behaviour((20, 65), 1.2, 50, (3, 8), (20, 180), 1, 15, 0.25, 60, 0.2),
    },
    "drone": {
        "mapping": Behaviour((8, 12), 2, 30, (20, 40), (170, 190), 0.2, 5),
        "inspection": Behaviour((1, 5), 1.5, 8, (20, 60), (30, 150), 0.2, 3, 0.6, 25, 0.3),
        "fixed wing": Behaviour((16, 25), 1, 25, (8, 20), (45, 360), 0.7, 8),
        "sport": Behaviour((5, 25), 5, 4, (15, 45), (30, 180), 0.5, 3, 0.1, 4, 0.3),
    },
    "vehicle": {
        "parked": Behaviour((6, 14), 1.5, 20, (10, 25), (60, 100), 0.2, 8, 0.5, 600),
        "town": Behaviour((6, 15), 1.5, 18, (10, 25), (45, 100), 0.3, 8, 0.35, 25),
        "stop and go": Behaviour((2, 10), 1.2, 8, (1, 4), (5, 20), 0.2, 5, 0.6, 12),
        "country road": Behaviour((15, 25), 1, 12, (3, 9), (15, 70), 0.3, 8),
        "hard driving": Behaviour((8, 28), 5, 30, (10, 20), (20, 90), 0.3, 4, 0.2, 10),
        "motorway": Behaviour((26, 35), 0.5, 45, (0.5, 2), (5, 35), 0.3, 10),
    },
    "vessel": {
        "moored": Behaviour((2, 5), 0.05, 200, (0.5, 2), (30, 120), 0.05, 30, 0.6, 4000, 0.3),
        "cargo": Behaviour((6, 9), 0.01, 900, (0.1, 0.4), (10, 50), 0.06, 60),
        "ferry": Behaviour((5, 10), 0.08, 200, (0.5, 1.5), (20, 120), 0.1, 30, 0.3, 400, 0.1),
        "fishing": Behaviour((1, 4.5), 0.05, 150, (1, 3), (60, 200), 0.2, 20),
        "motorboat": Behaviour((2, 12), 0.4, 50, (2, 8), (20, 150), 0.25, 10, 0.1, 90, 0.5),
    },
    "pedestrian": {
        "standing": Behaviour((0.7, 1.4), 1, 6, (40, 90), (45, 180), 0.1, 2, 0.6, 120, 0.1),
        "strolling": Behaviour((0.6, 1.3), 0.7, 10, (20, 70), (20, 150), 0.15, 3, 0.25, 12, 0.1),
        "walking": Behaviour((1.3, 1.7), 0.7, 50, (30, 60), (45, 100), 0.1, 3, 0.1, 25, 0.1),
        "running": Behaviour((2.5, 4), 1, 25, (15, 45), (30, 180), 0.2, 3),
        "games": Behaviour((0.5, 4), 2, 2, (40, 120), (45, 180), 0.2, 2, 0.2, 3, 0.3),
    },
}
SENSORS = {
    "aircraft": [
        Sensor(1, 10),
        Sensor(1, 100),
        Sensor(5, 30),
        Sensor(5, 150),
        Sensor(2, 15, 1),
        Sensor(10, 10, declared=50),
    ],
    "drone": [Sensor(0.2, 0.5), Sensor(0.2, 5), Sensor(1, 2), Sensor(2, 15), Sensor(1, 2, 0.2)],
    "vehicle": [Sensor(0.2, 0.5), Sensor(1, 4), Sensor(1, 20), Sensor(10, 8), Sensor(1, 4, 0.3)],
    "vessel": [
        Sensor(2.5, 5),
        Sensor(2.5, 30),
        Sensor(10, 5),
        Sensor(60, 10),
        Sensor(10, 5, 0.15),
        Sensor(10, 2, declared=10),
    ],
    "pedestrian": [Sensor(0.1, 0.15), Sensor(0.5, 1), Sensor(1, 4), Sensor(5, 8), Sensor(1, 4, 0.3)],
}
BEHAVIOURS["any"] = {
    name: BEHAVIOURS[target][name]
    for target, name in (("aircraft", "approach"), ("vehicle", "town"), ("vessel", "ferry"), ("pedestrian", "walking"))
}
SENSORS["any"] = [Sensor(0.2, 0.5), Sensor(1, 4), Sensor(1, 30), Sensor(10, 10), Sensor(1, 4, 0.3)]


def _plan(behaviour, until, rng):
    """The time, speed and heading at each change. It begins long before 0, so a track starts at any point of it."""
    stop = min(behaviour.stop, until / 2)  # a filter tuned on targets that never leave would need no motion at all
    time = -rng.uniform(3, 6) * (behaviour.leg + stop)
    knots = [(time, rng.uniform(*behaviour.speed), rng.uniform(0, 360))]

    def go(seconds, speed=None, turn=0.0):
        time, was, heading = knots[-1]
        knots.append((time + seconds, was if speed is None else speed, heading + turn))

    def reach(speed):
        go(abs(speed - knots[-1][1]) / (behaviour.acceleration * rng.uniform(0.6, 1.4)), speed)

    while knots[-1][0] < until:
        go(rng.gamma(2, behaviour.leg / 2))
        if rng.random() < behaviour.stops:
            reach(0.0)
            go(rng.gamma(2, stop / 2))
        else:
            turn = rng.uniform(*behaviour.turn)
            go(turn / rng.uniform(*behaviour.turn_rate), turn=turn * rng.choice((-1, 1)))
        if knots[-1][1] == 0 or rng.random() < 0.5:
            reach(rng.uniform(*behaviour.speed))
    return np.transpose(knots)


def _path(behaviour, interval, rng):
    """Position and velocity at each report, as complex numbers."""
    dt = interval / _SUBSTEPS
    times = np.arange(REPORTS * _SUBSTEPS) * dt
    at, *plan = _plan(behaviour, times[-1], rng)
    easing = max(round(behaviour.wander_time / 5 / dt), 1)  # nothing rolls into a turn at once
    speed, heading = (uniform_filter1d(np.interp(times, at, each), easing, mode="nearest") for each in plan)
    keep, kicks = np.exp(-dt / behaviour.wander_time), rng.normal(size=(len(times), 2)) @ [1, 1j]
    kicks[1:] *= np.sqrt(1 - keep**2)
    wander = behaviour.wander * lfilter([1], [1, -keep], kicks)
    velocity = speed * np.exp(1j * np.radians(heading)) + wander * np.clip(
        speed / behaviour.speed[0], behaviour.sway, 1
    )
    position = (np.cumsum(velocity) - velocity / 2) * dt
    return position[::_SUBSTEPS], velocity[::_SUBSTEPS]


def simulate(behaviour, sensor, targets, seed):
    """The readings and the true x, y, vx and vy, each by report, target and quantity."""
    rng = np.random.default_rng([seed, zlib.crc32(repr((behaviour, sensor)).encode())])
    position, velocity = np.transpose([_path(behaviour, sensor.interval, rng) for _ in range(targets)], (1, 2, 0))
    truth = np.stack([position.real, position.imag, velocity.real, velocity.imag], -1)
    sigmas = [sensor.sigma] * 2 + [sensor.velocity_sigma or np.nan] * 2
    return truth + sigmas * rng.normal(size=truth.shape), truth
