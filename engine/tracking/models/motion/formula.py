"""A user's own acceleration, and rates of their own states, integrated by Runge-Kutta with a step that adapts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

from numpy.polynomial.legendre import leggauss

from kalmix.engine.symbolic.derivatives import jacobian
from kalmix.engine.symbolic.expressions import (
    Value,
    dot,
    finite,
    hypot,
    maximum,
    minimum,
    polynomial,
    sqrt,
    variable,
    where,
)
from kalmix.engine.tracking.declarations import Setting
from kalmix.engine.tracking.declarations.motion import NOISE, MotionModel, Step

type Formula = Callable[[Mapping[str, Value]], Value]
type State = Mapping[str, Value]

_TOLERANCE = 1e-7  # of the speed, in each part of a step
_MOST_CHANGE = 0.15  # the part's length times the fastest rate of decay or swing, which keeps F and Q right too
_MOST_PARTS, _MOST_STIFF_PARTS = 20_000, 1_000_000  # for accuracy, and to stay stable
_UNSTABLE = 2.5  # of the same product, beyond which Runge-Kutta diverges
_GAUSS = [(float(node + 1) / 2, float(weight) / 2) for node, weight in zip(*leggauss(4), strict=True)]  # on 0 to 1


def _runge_kutta[Key](
    slope: Callable[[Mapping[Key, Value]], Mapping[Key, Value]], start: Mapping[Key, Value], h: Value
) -> tuple[dict[Key, Value], list[Mapping[Key, Value]]]:
    """The end of a step of the fourth order, and its four slopes."""
    k = [slope(start)]
    for share in (0.5, 0.5, 1.0):
        k.append(slope({key: value + share * h * k[-1][key] for key, value in start.items()}))
    end = {key: value + h / 6 * (k[0][key] + k[3][key] + 2 * (k[1][key] + k[2][key])) for key, value in start.items()}
    return end, k


def _noise(step: Step, A: Mapping[str, State], h: Value) -> dict[tuple[str, str], Value]:
    """Q, the integral of exp(A t) W exp(A t)', by Gauss's rule. As a sum of squares it cannot have a negative part."""
    Q: dict[tuple[str, str], Value] = dict.fromkeys(combinations_with_replacement(A, 2), 0.0)
    for source, density in ({"v" + axis: step.density(axis) for axis in step.axes} | dict(step.walks)).items():
        terms: list[State] = [{name: float(name == source) for name in A}]  # of Taylor's series for its column
        for k in range(1, 5):
            terms.append({name: dot(row.values(), terms[-1].values()) * (h / k) for name, row in A.items()})
        for node, weight in _GAUSS:
            column = {name: polynomial(node, (term[name] for term in terms)) for name in A}
            Q = {(a, b): total + density * h * weight * column[a] * column[b] for (a, b), total in Q.items()}
    return Q


def _move(rates: Mapping[str, Formula], step: Step) -> None:
    def slope(state: State) -> State:  # where a formula has no value, there is no force
        own = {name: finite(rate({**step.settings, **state})) for name, rate in rates.items()}
        return dict.fromkeys(state, 0.0) | {axis: state["v" + axis] for axis in step.axes} | own

    before, h = step.before, minimum(step.dt, step.stride)
    end, k = _runge_kutta(slope, before, h)
    middle = {name: variable(0.5 * (before[name] + end[name]), name) for name in before}
    rows = jacobian(list(slope(middle).values()), list(middle.values()))
    A = {name: dict(zip(before, row, strict=True)) for name, row in zip(before, rows, strict=True)}

    # The last slope against that at the end gives the error of a method of the third order.
    last, velocities = slope(end), ["v" + axis for axis in step.axes]
    speed = hypot(*(before[name] for name in velocities)) + hypot(*(end[name] for name in velocities)) + 1e-3
    sizes = {name: speed if name in velocities else abs(before[name]) + abs(end[name]) + 1e-300 for name in rates}
    error = maximum(0.0, *(h * abs(last[name] - k[3][name]) / (6 * _TOLERANCE * size) for name, size in sizes.items()))
    decay = (abs(A[a][b]) for a in rates for b in (velocities if a in velocities else [a]))
    swing = (sqrt(sqrt((A[a][b] * A[b][a]) ** 2)) for a in rates for b in before if a != b)
    fastest = maximum(1e-300, *decay, *swing)
    change = h * fastest
    least = maximum(step.whole / _MOST_STIFF_PARTS, minimum(step.whole / _MOST_PARTS, 0.4 / fastest))
    excess = maximum(change / _MOST_CHANGE, sqrt(sqrt(error)))

    is_taken, is_stable = (excess < 1.0) | (h < 1.001 * least), change < _UNSTABLE
    step.dt, step.stride = where(is_taken, h, 0.0), maximum(least, h * minimum(maximum(0.1, 0.85 / excess), 5.0))
    for axis in step.axes:  # for a part that is not taken, or that cannot be
        step.integrate(axis, 2)
    step.noise |= {(name, name): density * step.dt for name, density in step.walks.items()}
    is_used = is_taken & is_stable
    step.after = {name: where(is_used, end[name], step.after.get(name, before[name])) for name in before}
    step.noise = {pair: where(is_used, Q, step.noise.get(pair, 0.0)) for pair, Q in _noise(step, A, h).items()}


MODEL = MotionModel("formula", "[Your own](models.md)", NOISE, partial(_move, {}), integrates=True)


def written(rates: Mapping[str, Formula], constants: Iterable[str]) -> MotionModel:
    """With the rate of each state that has one. A velocity's is the acceleration."""
    return replace(MODEL, settings=NOISE | dict.fromkeys(constants, Setting("a constant")), move=partial(_move, rates))
