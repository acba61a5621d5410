"""The units that a field may be given in, as multiples of SI units and degrees."""

import math

from kalmix.engine.tracking.models.measurement import SENSORS

_FOOT, _NAUTICAL_MILE, _MILE = 0.3048, 1852.0, 1609.344

UNITS = {
    "length": {"m": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "ft": _FOOT, "NM": _NAUTICAL_MILE, "mi": _MILE},
    "speed": {"m/s": 1.0, "km/h": 1 / 3.6, "kt": _NAUTICAL_MILE / 3600, "mph": _MILE / 3600, "ft/min": _FOOT / 60},
    "angle": {"deg": 1.0, "rad": 180 / math.pi},
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86400.0},
    "fraction": {"%": 0.01},
    "frequency": {"Hz": 1.0, "kHz": 1e3},
}

MEASURES = {
    **{name: each.unit for model in SENSORS.values() for name, each in model.quantities.items() if each.unit},
    **dict.fromkeys(("horizontal", "sensor_x", "sensor_y", "sensor_z"), "length"),
    **dict.fromkeys(("sensor_vx", "sensor_vy", "sensor_vz"), "speed"),
    "sensor_heading": "angle",
    "time": "time",
    "return": "fraction",
}


def units_of(quantity: str) -> dict[str, float]:
    return UNITS.get(MEASURES.get(quantity.removeprefix("sigma_"), ""), {})
