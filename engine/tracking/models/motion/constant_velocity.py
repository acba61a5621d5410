"""A straight line, disturbed by white acceleration."""

from kalmix.engine.tracking.declarations.motion import NOISE, MotionModel, Step


def _move(step: Step) -> None:
    for axis in step.axes:
        step.integrate(axis, 2)


MODEL = MotionModel("constant_velocity", "A straight line", NOISE, _move)
