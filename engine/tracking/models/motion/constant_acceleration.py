"""An acceleration that is estimated, and disturbed by white jerk."""

from dataclasses import replace

from kalmix.engine.tracking.declarations.motion import ACCELERATION, NOISE, MotionModel, Step


def _move(step: Step) -> None:
    for axis in step.axes:
        step.integrate(axis, 3)


_SETTINGS = NOISE | {"noise": replace(NOISE["noise"], about="density of white jerk, m²/s⁵")}
MODEL = MotionModel("constant_acceleration", "An estimated acceleration", _SETTINGS, _move, (ACCELERATION,))
