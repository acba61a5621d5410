"""From a pipeline's config to its estimator. A kind is one function and one row of `BUILDERS`."""

from collections.abc import Callable
from typing import Any

from kalmix.engine.estimator import Estimator
from kalmix.intake.plan import Plan
from kalmix.kinds import evidence, track

BUILDERS: dict[str, Callable[[Any], tuple[Plan, Estimator]]] = {
    "track": track.build,
    "hypothesis": evidence.build_hypothesis,
    "proportion": evidence.build_conjugate,
    "rate": evidence.build_conjugate,
    "mean": evidence.build_conjugate,
}
