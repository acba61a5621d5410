"""Received power, which falls with the logarithm of distance."""

import math

from kalmix.engine.symbolic.expressions import Value, dot, log, minus
from kalmix.engine.tracking.declarations import Setting, site
from kalmix.engine.tracking.declarations.sensor import Quantity, SensorModel, View


def _measure(view: View) -> dict[int, Value]:
    offset = minus(view.position, view.site)
    return {0: view.settings["power"] - view.settings["exponent"] * (5 / math.log(10)) * log(dot(offset, offset))}


MODEL = SensorModel(
    "signal",
    "`power` - 10 `exponent` log10(distance)",
    {
        "position": site("where it is"),
        "power": Setting("dBm at 1 m", -300, 300, is_required=True),
        "exponent": Setting("of the path loss; 2 in free space", 0.1, 20, default=2.0),
    },
    {"rssi": Quantity(0, low=-300, high=300, has_bias=True)},
    _measure,
    site="position",
    needs_site=True,
)
