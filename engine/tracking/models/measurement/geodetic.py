"""Latitude, longitude, speed and course. `models.readings` turns each into a position or velocity along some axis."""

from functools import partial

from kalmix.engine.symbolic.expressions import Value, dot, finite
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.declarations import DEGREE, LIGHT
from kalmix.engine.tracking.declarations.sensor import Guess, NoData, Quantity, SensorModel, View
from kalmix.engine.tracking.models.measurement.position import COVARIANCES, linear_guess
from kalmix.engine.tracking.spec import RANGE, VX, VY, VZ, X, Y, Z

# Phones send -1. The codes for vessels are AIS's, as is latitude 91. Its longitude 181 comes only with that,
# and is otherwise a real place, in feeds that count from 0 to 360.
_NO_SPEED = NoData(-1, in_any_unit=True), NoData(102.3 * 1852 / 3600, target="vessel")
_NO_COURSE = NoData(-1, in_any_unit=True), NoData(360, target="vessel")
_NO_ALT = (NoData(-9999, in_any_unit=True),)

_coordinate = partial(Quantity, scale=DEGREE, dimensions=2, sigma="horizontal", readings=(X, Y), is_fix=True)
_extra = partial(Quantity, is_dispensable=True)
_horizontal = partial(_extra, dimensions=2, readings=(VX, VY))


def _measure(view: View) -> dict[int, Value]:
    return {at: dot(view.own[3 * at : 3 * at + 3], view.position if at < VX else view.velocity) for at in range(RANGE)}


def _guess(view: View, seed: Value, height: Value) -> Guess:
    return linear_guess(
        view, [sum(finite(view.z[at] * view.own[3 * at + axis]) for at in range(VX)) for axis in range(3)]
    )


MODEL = SensorModel(
    "geodetic",
    "GPS, AIS and ADS-B",
    {},
    {
        "lat": _coordinate(spec.LAT, "angle", -90, 90, no_data=(NoData(91),)),
        "lon": _coordinate(spec.LON, "angle", -180, 360),
        "alt": _extra(spec.ALT, "length", -2e4, 1e8, dimensions=3, readings=(Z,), no_data=_NO_ALT),
        "speed": _horizontal(spec.SPEED, "speed", 0, LIGHT, has_slack=True, no_data=_NO_SPEED),
        "course": _horizontal(spec.COURSE, "angle", -360, 360, DEGREE, no_data=_NO_COURSE),
        "vertical_rate": _extra(spec.VERTICAL_RATE, "speed", -LIGHT, LIGHT, dimensions=3, readings=(VZ,)),
    },
    _measure,
    guess=_guess,
    covariances=COVARIANCES,
)
