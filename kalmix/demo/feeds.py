"""The demo's simulated world: an aircraft that flies legs and turns, and an office that people come and go from."""

import cmath
import math
import random
from collections.abc import Iterator
from itertools import count
from typing import Any

from kalmix.config import Config

STEP = 0.25
_LEG, _TURN, _TURN_RATE = 15.0, 30.0, math.radians(6.0)
_VISIT = 12.0


def _complex(site: Any) -> complex:
    return complex(*site)


def messages(config: Config, start: float) -> Iterator[list[tuple[str, dict[str, Any]]]]:
    """For each step, the topics and messages to publish."""
    chance = random.Random(1)
    receivers: Any = config.pipelines["air"].sensors
    detectors: Any = config.pipelines["room"].sensors
    position, velocity = complex(9000, 8000), complex(140, 30)
    for step in count():
        elapsed, due = step * STEP, []
        for name, sensor in receivers.items():
            legs = [position - _complex(site) for site in (sensor.transmitter, sensor.receiver)]
            path = sum(map(abs, legs)) - abs(legs[0] - legs[1])
            rate = sum((velocity * leg.conjugate()).real / abs(leg) for leg in legs)
            readings = {"range": path, "range_rate": rate}
            noisy = {quantity: chance.gauss(value, sensor.sigma[quantity]) for quantity, value in readings.items()}
            due.append(("kalmix/in/air/KMX101", {"time": start + elapsed, "sensor": name, **noisy}))
        if elapsed % 1 == 0:
            truth = "empty" if elapsed // _VISIT % 2 else "occupied"
            for name, sensor in detectors.items():
                value = "on" if chance.random() < sensor.likelihood["on"][truth] else "off"
                due.append(("kalmix/in/room/office", {"time": start + elapsed, "sensor": name, "value": value}))
        yield due
        half_turn = cmath.exp(0.5j * _TURN_RATE * STEP * (elapsed % (_LEG + _TURN) >= _LEG))
        position += velocity * half_turn * STEP
        velocity *= half_turn * half_turn
