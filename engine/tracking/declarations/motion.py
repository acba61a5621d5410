"""How a motion model is declared. Its function runs once, on symbols, and what it returns is compiled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import factorial

from kalmix.engine.symbolic.expressions import Value
from kalmix.engine.tracking.declarations import DEGREE, Setting

MOST_DENSITY = 1e15
NOISE = {
    "noise": Setting("density of white acceleration, m²/s³", 0, MOST_DENSITY, is_required=True, is_fitted=True),
    "vertical_noise": Setting("`noise` for z", 0, MOST_DENSITY, default="noise"),
}


@dataclass(frozen=True)
class States:
    """Beyond position and velocity. Every mode holds them, and one that has no use for them borrows the others'."""

    name: str
    on_each_axis: bool
    sigma: str  # the preset's entry for the start of a track
    scale: float = 1.0  # from the unit of the config and the estimates
    is_shown: bool = False

    def names(self, dimensions: int) -> list[str]:
        return [self.name + axis for axis in "xyz"[:dimensions]] if self.on_each_axis else [self.name]


ACCELERATION = States("a", True, "acceleration_sigma")
TURN_RATE = States("turn_rate", False, "turn_sigma", DEGREE, is_shown=True)


@dataclass
class Step:
    """A model turns `before` into `after`, and fills `noise`. A state that it leaves out stays as it was."""

    axes: str
    dt: Value
    settings: Mapping[str, Value]
    before: Mapping[str, Value]
    variances: Mapping[str, Value]  # before
    is_careful: bool  # allow for what linearising leaves out, which the textbook filter does not
    # A model that integrates takes only a part of `whole` at a time. It sets `dt` to that, and `stride` to the next.
    whole: Value
    stride: Value
    # The densities of the user's states' random walks. A model that integrates puts them in `noise` itself.
    walks: Mapping[str, Value] = field(default_factory=dict)
    after: dict[str, Value] = field(default_factory=dict)
    noise: dict[tuple[str, str], Value] = field(default_factory=dict)  # Q, with each pair once

    def density(self, axis: str) -> Value:
        return self.settings["vertical_noise" if axis == "z" else "noise"]

    def integrate(self, axis: str, orders: int, variance: Value = None) -> None:
        """Along one axis, the last of so many of position, velocity and acceleration takes a random walk.

        With k and l integrations from that one, Q = q dt^(k+l+1) / (k! l! (k+l+1)). `variance` replaces q dt.
        """
        names = [order + axis for order in ("", "v", "a")[:orders]]
        variance = self.density(axis) * self.dt if variance is None else variance
        for i, name in enumerate(names):
            self.after[name] = sum(
                self.before[later] * (self.dt**k / factorial(k)) for k, later in enumerate(names[i:])
            )
            for j in range(i, orders):
                k, m = orders - 1 - i, orders - 1 - j
                self.noise[name, names[j]] = variance * (
                    self.dt ** (k + m) / (factorial(k) * factorial(m) * (k + m + 1))
                )


@dataclass(frozen=True, eq=False)
class MotionModel:
    name: str
    about: str
    settings: Mapping[str, Setting]
    move: Callable[[Step], None]
    states: tuple[States, ...] = ()
    dimensions: int = 1  # the fewest that it needs
    integrates: bool = False
    # The density of white acceleration that it is most like, which track start and association allow for.
    agility: Callable[[Mapping[str, float]], float] = lambda settings: settings["noise"]
