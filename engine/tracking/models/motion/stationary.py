"""At rest, with a position that may wander."""

from dataclasses import replace

from kalmix.engine.tracking.declarations.motion import NOISE, MotionModel, Step


def _move(step: Step) -> None:
    for axis in step.axes:
        step.integrate(axis, 1)
        step.after["v" + axis] = 0.0


_SETTINGS = NOISE | {"noise": replace(NOISE["noise"], about="density of the position's random walk, m²/s")}
MODEL = MotionModel("stationary", "At rest", _SETTINGS, _move, agility=lambda _: 0.0)
