"""How a measurement model is declared. Its functions run once, on symbols, and what they return is compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kalmix.engine.symbolic.expressions import Value, cos, minus, sin
from kalmix.engine.tracking.declarations import DEGREE, FAR, Setting

type Vector = Sequence[Value]  # three axes, of which those beyond the dimensions are 0

# How much a measurement says of where its target is, for the start of a track.
NOTHING, AXIS, CURVE, BEARING, DISTANCE, FIX = range(6)
HEADING = Setting("degrees clockwise from north, or from y, that it faces", -360, 360, scale=DEGREE)


@dataclass(frozen=True)
class NoData:
    """A number that devices send for "no data"."""

    value: float  # in SI units or degrees
    in_any_unit: bool = False  # it is sent as this number, whatever the field's unit
    target: str | None = None  # it is a real reading where the config names another target


@dataclass(frozen=True)
class Quantity:
    code: int  # one of `spec`'s; below `READINGS`, it is also the reading that it gives
    unit: str | None = None  # what it measures, as `config.units` names it
    low: float = -FAR
    high: float = FAR
    scale: float | Callable[[Mapping[str, Any]], float] = 1.0  # to its reading's unit, perhaps given the settings
    dimensions: int = 1  # the fewest that it needs
    wraps: bool = False
    has_slack: bool = False  # noise can carry it past `low` or `high`
    has_bias: bool = False  # which `kalmix fit` should look for
    needs: str | None = None  # a setting
    sigma: str | None = None  # the name of its sigma, if that is another, in metres
    readings: tuple[int, ...] = ()  # that the kernel makes of it, if its code is none
    no_data: tuple[NoData, ...] = ()
    is_dispensable: bool = False  # an impossible value is left out, and the rest of its message is used
    is_fix: bool = False  # one of a pair that is lost together, and whose 0, 0 means that nothing was measured


@dataclass(frozen=True)
class View:
    """A target and a sensor."""

    dimensions: int
    position: Vector
    velocity: Vector
    states: Mapping[str, Value]  # the user's own
    spread: Sequence[Vector]  # the position's covariance
    site: Vector
    site_velocity: Vector
    heading: Value
    is_mounted: bool  # the config says that it reads in its own frame
    settings: Mapping[str, Any]  # a value, or for a site a vector; and the message's inputs
    own: Sequence[Value]  # the same, as the kernel numbers them
    z: Sequence[Value]  # by reading: what was read, or NaN
    r: Sequence[Value]  # and its variance

    def in_own_frame(self) -> tuple[Vector, Vector]:
        """Position and velocity. For a mounted sensor they are from its site, with y ahead and x to the right."""
        if not self.is_mounted:
            return self.position, self.velocity
        ahead = sin(self.heading), cos(self.heading)
        offset, velocity = minus(self.position, self.site), minus(self.velocity, self.site_velocity)
        return turned(offset, *ahead), turned(velocity, *ahead)


def turned(vector: Vector, sine: Value, cosine: Value) -> Vector:
    """Anticlockwise."""
    x, y, z = vector
    return cosine * x - sine * y, sine * x + cosine * y, z


@dataclass(frozen=True)
class Reading:
    """An expected reading, where the geometry can make it say less than its sigma claims."""

    value: Value
    doubt: Value = 0.0  # a variance that joins its own
    is_blind: Value = False  # the gradient by position is unknown here
    is_straight: Value = False  # so no allowance is made for curvature


@dataclass(frozen=True)
class Guess:
    """Where a track might start."""

    position: Vector
    rank: Value
    sees_height: Value
    is_linear: bool = False


@dataclass(frozen=True, eq=False)
class SensorModel:
    name: str
    about: str
    settings: Mapping[str, Setting]
    quantities: Mapping[str, Quantity]
    measure: Callable[[View], Mapping[int, Value | Reading]]  # h(x), by reading
    site: str | None = None  # the setting that says where it is; messages may move it
    needs_site: bool = False
    # All else is optional.
    guess: Callable[[View, Value, Value], Guess] | None = None  # from a seed in range(SEEDS), and a likely height
    linearise_at: Callable[[View], tuple[Vector, Sequence[Vector]]] | None = None  # a better position and spread
    covariances: Mapping[tuple[int, int], int] = field(default_factory=dict)  # which of a message's joins two readings
    shares: str | None = None  # a site that gives half the variance, and is common to the sensors that name it
    inputs: tuple[str, ...] = ()  # numbers that each message brings

    def sigmas(self) -> list[str]:
        return list(dict.fromkeys(each.sigma or name for name, each in self.quantities.items()))

    def constants(self) -> list[tuple[str, int]]:
        """Its own numbers in order, each a name and an axis."""
        own = {name: each for name, each in self.settings.items() if name not in (self.site, "heading")}
        numbers = [(name, axis) for name, each in own.items() for axis in range(3 if each.is_site else 1)]
        return numbers + [(name, 0) for name in self.inputs]
