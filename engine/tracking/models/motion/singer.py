"""Singer's model: an acceleration that is estimated, and that fades as new manoeuvres replace it.

F and Q are exact. Each entry is a power of dt times a function of x = dt / time_constant, indexed by how many
integrations lie between the acceleration and its row and column.
"""

from collections.abc import Mapping
from math import factorial

from kalmix.engine.symbolic.expressions import Value, exp, polynomial, where
from kalmix.engine.tracking.declarations import Setting
from kalmix.engine.tracking.declarations.motion import ACCELERATION, MotionModel, Step

_SMALL, _TERMS = 0.5, range(17)  # below this x the closed forms cancel, and so many terms of a series are exact
_START = 10.0  # seconds, about as long as a track takes to start


def _responses(x: Value) -> list[Value]:
    """What a unit of acceleration has become after the step, over dt^k."""
    e = exp(-x)
    closed = e, (1 - e) / x, (x - 1 + e) / x**2
    return [where(x < _SMALL, polynomial(-x, (1 / factorial(n + k) for n in _TERMS)), closed[k]) for k in range(3)]


def _spreads(x: Value) -> dict[tuple[int, int], Value]:
    """The integrals of the responses' products, over dt^(k+m+1)."""
    e, once, twice = _responses(x)
    closed = {
        (0, 2): (1 - e * e - 2 * x * e) / (2 * x**3),
        (1, 1): (2 * x - 3 + 4 * e - e * e) / (2 * x**3),
        (2, 2): (1 - e * e + 2 * x * (1 - 2 * e - x + x * x / 3)) / (2 * x**5),
    }
    found = {(0, 0): once * (1 + e) / 2, (0, 1): once**2 / 2, (1, 2): twice**2 / 2}
    for (k, m), value in closed.items():
        terms = (
            sum(1 / (factorial(i + k) * factorial(n - i + m)) for i in range(n + 1)) / (n + k + m + 1) for n in _TERMS
        )
        found[k, m] = where(x < _SMALL, polynomial(-x, terms), value)
    return found


def _move(step: Step) -> None:
    x = step.dt / step.settings["time_constant"]
    F, spreads = [each * step.dt**k for k, each in enumerate(_responses(x))], _spreads(x)
    for axis in step.axes:
        names, sigma = ("a" + axis, "v" + axis, axis), step.settings["vertical_sigma" if axis == "z" else "sigma"]
        a, v, position = (step.before[name] for name in names)
        step.after |= zip(names, (F[0] * a, v + F[1] * a, position + step.dt * v + F[2] * a), strict=True)
        for (k, m), spread in spreads.items():
            step.noise[names[k], names[m]] = 2 * sigma**2 * (x * step.dt ** (k + m) * spread)


def _agility(settings: Mapping[str, float]) -> float:
    """In the long run the density is 2 sigma^2 time_constant, but a long manoeuvre does not get that far in a start."""
    return settings["sigma"] ** 2 * min(2 * settings["time_constant"], _START)


_SETTINGS = {
    "sigma": Setting("the acceleration's sigma, m/s²", 0, 1e7, is_required=True, is_fitted=True),
    "vertical_sigma": Setting("the same in z", 0, 1e7, default="sigma"),
    "time_constant": Setting("the seconds that a manoeuvre lasts", 1e-6, 1e12, is_required=True, is_fitted=True),
}
MODEL = MotionModel("singer", "An acceleration that fades", _SETTINGS, _move, (ACCELERATION,), agility=_agility)
