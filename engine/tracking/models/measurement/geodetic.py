"""Latitude, longitude, speed and course. `models.readings` turns each into a position or velocity along some axis."""

from kalmix.engine.symbolic.expressions import Value, dot, finite
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.declarations import DEGREE, LIGHT
from kalmix.engine.tracking.declarations.sensor import Guess, Quantity, SensorModel, View
from kalmix.engine.tracking.models.measurement.position import COVARIANCES, linear_guess
from kalmix.engine.tracking.spec import RANGE, VX, VY, VZ, X, Y, Z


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
        "lat": Quantity(spec.LAT, "angle", -90, 90, DEGREE, 2, sigma="horizontal", readings=(X, Y)),
        "lon": Quantity(spec.LON, "angle", -180, 360, DEGREE, 2, sigma="horizontal", readings=(X, Y)),
        "alt": Quantity(spec.ALT, "length", -2e4, 1e8, dimensions=3, readings=(Z,)),
        "speed": Quantity(spec.SPEED, "speed", 0, LIGHT, dimensions=2, has_slack=True, readings=(VX, VY)),
        "course": Quantity(spec.COURSE, "angle", -360, 360, DEGREE, 2, readings=(VX, VY)),
        "vertical_rate": Quantity(spec.VERTICAL_RATE, "speed", -LIGHT, LIGHT, dimensions=3, readings=(VZ,)),
    },
    _measure,
    guess=_guess,
    covariances=COVARIANCES,
)
