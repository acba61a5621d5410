"""A user's own h(x)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from kalmix.engine.symbolic.expressions import Value
from kalmix.engine.tracking.declarations import Setting, site
from kalmix.engine.tracking.declarations.sensor import HEADING, Quantity, SensorModel, View
from kalmix.engine.tracking.spec import RANGE

MOST_MEASURES, MOST_INPUTS = RANGE, 8
LARGEST = 1e100
MODEL = SensorModel(
    "formula",
    "[Your own](models.md)",
    {"position": site("where it is"), "heading": HEADING},
    {},
    lambda _: {},
    "position",
)


def written(
    measures: Mapping[str, Callable[[Mapping[str, Value]], Value]],
    constants: Iterable[str],
    inputs: Iterable[str],
    angles: Mapping[str, float],
) -> SensorModel:
    """`angles` gives the radians in the unit of each quantity that wraps."""

    def measure(view: View) -> dict[int, Value]:
        position, velocity = view.in_own_frame()
        state = dict(zip(("x", "y", "z", "vx", "vy", "vz"), [*position, *velocity], strict=True))
        names = {**state, **view.states, **view.settings}
        return {at: formula(names) * angles.get(name, 1.0) for at, (name, formula) in enumerate(measures.items())}

    quantities = {
        name: Quantity(at, None, -LARGEST, LARGEST, angles.get(name, 1.0), wraps=name in angles)
        for at, name in enumerate(measures)
    }
    settings = {**MODEL.settings, **dict.fromkeys(constants, Setting("a constant"))}
    return replace(MODEL, settings=settings, quantities=quantities, measure=measure, inputs=tuple(inputs))
