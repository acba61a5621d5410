"""Time difference of arrival: how much further the target is from one receiver than from another."""

from kalmix.engine.symbolic.expressions import Value, hypot, minus
from kalmix.engine.tracking.declarations import FAR, LIGHT, Setting, site
from kalmix.engine.tracking.declarations.sensor import Quantity, SensorModel, View


def _measure(view: View) -> dict[int, Value]:
    return {0: hypot(*minus(view.position, view.site)) - hypot(*minus(view.position, view.settings["reference"]))}


MODEL = SensorModel(
    "tdoa",
    "The distance to `position` less that to `reference`",
    {
        "position": site("where it is"),
        "reference": site("where the other receiver is", True),
        "speed": Setting("of the signal, in m/s", 1e-9, default=LIGHT),
    },
    {
        "range_difference": Quantity(0, "length", has_bias=True),
        "time_difference": Quantity(0, "time", -FAR / LIGHT, FAR / LIGHT, lambda own: own["speed"], has_bias=True),
    },
    _measure,
    site="position",
    needs_site=True,
    shares="reference",
)
