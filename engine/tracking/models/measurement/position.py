"""Position and velocity along axes: the track's, or a mounted sensor's own."""

from kalmix.engine.symbolic.expressions import Value, cos, finite, is_number, sin, where
from kalmix.engine.tracking.declarations import LIGHT, site
from kalmix.engine.tracking.declarations.sensor import (
    AXIS,
    FIX,
    HEADING,
    NOTHING,
    Guess,
    Quantity,
    SensorModel,
    Vector,
    View,
    turned,
)
from kalmix.engine.tracking.spec import VX, X, Y, Z

COVARIANCES = {(X, Y): 1, (X, Z): 2, (Y, Z): 4}


def linear_guess(view: View, position: Vector) -> Guess:
    x, y = is_number(view.z[X]), is_number(view.z[Y if view.dimensions > 1 else X])
    rank = where(x, where(y, FIX, AXIS), where(y, AXIS, NOTHING))
    return Guess(position, rank, is_number(view.z[Z]), is_linear=True)


def _measure(view: View) -> dict[int, Value]:
    position, velocity = view.in_own_frame()
    return dict(enumerate([*position, *velocity]))


def _guess(view: View, seed: Value, height: Value) -> Guess:
    read: Vector = [finite(z) for z in view.z[:VX]]
    if view.is_mounted:
        read = [
            at + offset
            for at, offset in zip(view.site, turned(read, -sin(view.heading), cos(view.heading)), strict=True)
        ]
    return linear_guess(view, read)


MODEL = SensorModel(
    "position",
    "Position and velocity along axes",
    {"position": site("where it is"), "heading": HEADING},
    {name: Quantity(X + axis, "length", dimensions=axis + 1) for axis, name in enumerate("xyz")}
    | {f"v{name}": Quantity(VX + axis, "speed", -LIGHT, LIGHT, dimensions=axis + 1) for axis, name in enumerate("xyz")},
    _measure,
    site="position",
    guess=_guess,
    covariances=COVARIANCES,
)
