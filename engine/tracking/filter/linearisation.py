"""From a sensor's declared h(x) to its two compiled functions: one linearises, and one guesses where a track is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations
from typing import Any

from kalmix.engine.symbolic.derivatives import jacobian
from kalmix.engine.symbolic.expressions import (
    Expression,
    Value,
    cos,
    dot,
    floor,
    in_order,
    is_constant,
    is_number,
    maximum,
    power,
    sin,
    sqrt,
    symbols_in,
    variable,
    where,
)
from kalmix.engine.symbolic.functions import Function, compile_function, places
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.declarations.sensor import CURVE, NOTHING, Guess, Reading, SensorModel, Vector, View
from kalmix.engine.tracking.spec import FIRST_CONSTANT, READINGS
from kalmix.engine.tracking.table import Linearisation, Measurement

_CURVATURE = 2.0  # four times the second-order term, because the error is much the same from one reading to the next
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class Shape:
    """All that a sensor's functions depend on. Its numbers are data, so moving it compiles nothing."""

    model: SensorModel
    readings: tuple[int, ...]
    dimensions: int
    states: tuple[str, ...]  # that follow position and velocity
    is_careful: bool
    is_mounted: bool
    is_correlated: bool
    shared: str | None  # the state that is the error of its shared site, in sigmas


@dataclass(frozen=True)
class Functions:
    linearise: Function
    guess: Function
    constants: list[int]  # that they read


@dataclass
class _Line:
    y: Value
    r: Value
    h: list[Value]


@cache
def _places() -> tuple[Any, Any]:
    return places(0, Measurement.dtype()), places(1, Linearisation.dtype())


def _view(shape: Shape) -> View:
    (measurement, linear), d = _places(), shape.dimensions

    def vector(numbers: Sequence[Value], first: int = 0) -> Vector:
        return (*numbers[first : first + d], 0.0, 0.0)[:3]

    constants, settings = measurement["constants"], dict[str, Any]()
    own = constants[spec.OWN - FIRST_CONSTANT :]
    for at, (name, axis) in enumerate(shape.model.constants()):
        if axis < 2:  # only a site has a second
            settings[name] = vector(own, at - 1) if axis else own[at]
    spread = [[linear["spread"][min(i, j)][max(i, j)] if max(i, j) < d else 0.0 for j in range(3)] for i in range(3)]
    return View(
        d,
        vector(linear["x"]),
        vector(linear["x"], d),
        dict(zip(shape.states, linear["x"][2 * d :], strict=False)),
        spread,
        vector(constants, spec.SENSOR_X - FIRST_CONSTANT),
        vector(constants, spec.SENSOR_VX - FIRST_CONSTANT),
        constants[spec.SENSOR_HEADING - FIRST_CONSTANT] if d > 1 else 0.0,
        shape.is_mounted,
        settings,
        own,
        *([measurement[name][at] if at in shape.readings else math.nan for at in range(READINGS)] for name in "zr"),
    )


def _readings(shape: Shape, view: View) -> dict[int, Reading]:
    found = shape.model.measure(view)
    return {at: own if isinstance(own := found[at], Reading) else Reading(own) for at in shape.readings}


def _curvature(gradient: Sequence[Value], view: View) -> Value:
    """tr(G P G P), for the Hessian G: twice the variance of what linearising leaves out."""
    d = view.dimensions
    upper = jacobian(gradient, view.position[:d])
    G = [[upper[min(i, j)][max(i, j)] for j in range(d)] for i in range(d)]
    GP = [[dot(G[i], view.spread[j][:d]) for j in range(d)] for i in range(d)]
    return sum(GP[i][i] ** 2 for i in range(d)) + 2.0 * sum(GP[i][j] * GP[j][i] for i, j in combinations(range(d), 2))


def _lines(shape: Shape) -> dict[int, _Line]:
    given, d, model = _view(shape), shape.dimensions, shape.model
    at, spread = (
        model.linearise_at(given) if model.linearise_at and shape.is_careful else (given.position, given.spread)
    )
    view = replace(given, position=(*map(variable, at[:d], "xyz", strict=False), 0.0, 0.0)[:3], spread=spread)
    unknowns = [*view.position[:d], *view.velocity[:d], *view.states.values()]
    moved = [0.0 if new is old else new - old for new, old in zip(at[:d], given.position, strict=False)]
    wrapping, lines = {each.code for each in model.quantities.values() if each.wraps}, {}
    for code, reading in _readings(shape, view).items():
        value, r = reading.value, view.r[code]
        if shape.shared:
            value, r = value + sqrt(0.5 * r) * view.states[shape.shared], 0.5 * r
        y, (h,) = view.z[code] - value, jacobian([value], unknowns)
        if code in wrapping:
            y -= math.tau * floor(y / math.tau + 0.5)
        elif shape.is_careful and all(is_constant(slope, 0) for slope in h[d : 2 * d]):
            curved = _CURVATURE * _curvature(h[:d], view)
            r = r if is_constant(curved, 0) else where(reading.is_straight, r, maximum(r, curved))
        h[:d] = [where(reading.is_blind, 0.0, slope) for slope in h[:d]]
        lines[code] = _Line(y + dot(h[:d], moved), r + reading.doubt, h)
    return lines


def _decorrelate(shape: Shape, lines: Mapping[int, _Line]) -> None:
    """From each reading, take what the earlier ones say of its error, which leaves independent readings."""
    measurement, _ = _places()
    z, given = measurement["z"], measurement["constants"][spec.COVARIANCE - FIRST_CONSTANT :]
    pairs = {pair: entry for pair, entry in shape.model.covariances.items() if set(pair) <= lines.keys()}
    C = {(i, j): where(is_number(z[i] + z[j]), given[entry], 0.0) for (i, j), entry in pairs.items()}
    for i, j in sorted(C):
        first, second, both = lines[i], lines[j], is_number(z[i] + z[j])
        share = where(both, C[i, j] / first.r, 0.0)
        second.y, second.r = second.y - where(both, share * first.y, 0.0), second.r - share * C[i, j]
        second.h = [own - where(both, share * other, 0.0) for own, other in zip(second.h, first.h, strict=True)]
        C |= {(j, k): C[j, k] - share * C[i, k] for k in lines if (j, k) in C}


def _sites(values: Sequence[Value], axis: Expression, state: set[Value]) -> Iterator[Value]:
    """Each c for which the formulas hold `axis - c`. That is how a site shows in them, whoever wrote them."""
    for each in in_order(values):
        if each.operation in ("add", "subtract") and axis in each.operands:
            other = each.operands[each.operands[0] is axis]
            if state.isdisjoint(symbols_in([other])):
                yield other if each.operation == "subtract" else -other


def _spiral(shape: Shape, view: View, seed: Value, height: Value) -> tuple[Guess, Vector]:
    """With no inverse to go by: seeds at every scale and in every direction, about the middle of the sites."""
    d, values = shape.dimensions, {at: each.value for at, each in _readings(shape, view).items()}
    state = {*view.position[:d], *view.velocity[:d], *view.states.values()}
    found = [list(_sites(list(values.values()), axis, state)) or [0.0] for axis in view.position[:d]]
    centre = (*(sum(own) / len(own) for own in found), 0.0, 0.0)[:3]
    radius, angle = 0.5 * power(1.6, seed), _GOLDEN_ANGLE * seed
    rank: Value = NOTHING
    sees_height: Value = False
    for at, value in values.items():
        uses = set(symbols_in([value]))
        if uses.intersection(view.position[:2]):
            rank = where(is_number(view.z[at]), CURVE, rank)
        elif view.position[2] in uses:
            sees_height = is_number(view.z[at]) | sees_height
    return Guess((centre[0] + radius * sin(angle), centre[1] + radius * cos(angle), height), rank, sees_height), centre


def _guess(shape: Shape) -> dict[Expression, Value]:
    view, (_, linear) = _view(shape), _places()
    asked = view, linear["seed"], linear["height"]
    guess, site = (shape.model.guess(*asked), view.site) if shape.model.guess else _spiral(shape, *asked)
    outputs = dict(zip(linear["guess"][: shape.dimensions], guess.position, strict=False))
    outputs |= dict(zip(linear["site"], [math.nan] * 3 if guess.is_linear else site, strict=True))
    return outputs | {linear["rank"]: guess.rank, linear["sees_height"]: where(guess.sees_height, 1.0, 0.0)}


@lru_cache(256)
def functions_for(shape: Shape) -> Functions:
    (measurement, linear), lines, outputs = _places(), _lines(shape), dict[Expression, Value]()
    if shape.is_correlated:
        _decorrelate(shape, lines)
    for code, line in lines.items():
        own = linear["lines"][code]
        outputs |= {own["y"]: line.y, own["r"]: line.r} | dict(zip(own["h"], line.h, strict=False))
    guess = _guess(shape)
    read = set(symbols_in([*outputs.values(), *guess.values()]))
    used = [at for at, place in enumerate(measurement["constants"]) if place in read]
    return Functions(compile_function(outputs), compile_function(guess), used)
