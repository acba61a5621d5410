"""Level turns, at a given rate or at an estimated one."""

from kalmix.engine.symbolic.expressions import Value, cos, follows, maximum, minimum, polynomial, sin, sqrt, where
from kalmix.engine.tracking.declarations import DEGREE, Setting
from kalmix.engine.tracking.declarations.motion import MOST_DENSITY, NOISE, TURN_RATE, MotionModel, Step

_MOST_ANGLE, _MOST_ANGLE_SIGMA, _LINEAR_ANGLE = 1.6, 0.5, 0.2  # radians in one step


def _turn(step: Step, rate: Value, added_noise: Value = 0.0) -> None:
    for axis in step.axes:
        step.integrate(axis, 2, None if axis == "z" else step.density(axis) * step.dt + added_noise)
    angle = rate * step.dt
    sine, cosine, square = sin(angle), cos(angle), angle * angle
    is_small = square < 1e-4  # the closed forms cancel
    along = step.dt * where(is_small, polynomial(square, (1, -1 / 6, 1 / 120)), sine / angle)
    aside = step.dt * where(is_small, angle * polynomial(square, (1 / 2, -1 / 24, 1 / 720)), (1.0 - cosine) / angle)
    x, y, vx, vy = (step.before[name] for name in ("x", "y", "vx", "vy"))
    step.after |= {"x": x + along * vx - aside * vy, "y": y + aside * vx + along * vy}
    step.after |= {"vx": cosine * vx - sine * vy, "vy": sine * vx + cosine * vy}


def _tamed(step: Step) -> tuple[Value, Value]:
    """Keep the angle turned in one step, and its sigma, to where the filter can tell one turn rate from another.

    Otherwise, on slow scans and after gaps, it can settle on whole circles between readings, at any speed.
    """
    rate, sigma = step.before["turn_rate"], sqrt(step.variances["turn_rate"]) * step.dt
    held = rate * minimum(1.0, _MOST_ANGLE / (abs(rate) * step.dt))
    # An angle error e shortens the step by a term in e^2, which F misses. Its variance, sigma^4 v^2 / 2, joins Q.
    excess = maximum(0.0, minimum(sigma**4, 1.0) - _LINEAR_ANGLE**4)
    added_noise = 0.5 * excess * (step.before["vx"] ** 2 + step.before["vy"] ** 2)
    return follows(held, rate * minimum(1.0, _MOST_ANGLE_SIGMA / sigma)), added_noise


def _coordinated(step: Step) -> None:
    rate, added_noise = _tamed(step) if step.is_careful else (step.before["turn_rate"], 0.0)
    _turn(step, rate, added_noise)
    step.after["turn_rate"], step.noise["turn_rate", "turn_rate"] = rate, step.settings["turn_noise"] * step.dt


_RATE = Setting("degrees a second, positive to the left", -1e6, 1e6, is_required=True, scale=DEGREE)
_RATE_NOISE = Setting(
    "density of the rate's random walk, deg²/s³", 0, MOST_DENSITY, default=1.0, scale=DEGREE**2, is_fitted=True
)

CONSTANT = MotionModel(
    "constant_turn",
    "A level turn at a given rate",
    NOISE | {"turn_rate": _RATE},
    lambda step: _turn(step, step.settings["turn_rate"]),
    dimensions=2,
)
COORDINATED = MotionModel(
    "coordinated_turn",
    "A level turn whose rate is estimated",
    NOISE | {"turn_noise": _RATE_NOISE},
    _coordinated,
    (TURN_RATE,),
    dimensions=2,
)
