"""From a pipeline's config to its estimator. A kind is one function and one row of `BUILDERS`."""

from collections.abc import Callable
from typing import Any

from kalmix.engine.estimator import Estimator
from kalmix.intake.plan import Plan
from kalmix.kinds import classifier, evidence, hypothesis, track

BUILDERS: dict[str, Callable[[Any], tuple[Plan, Estimator]]] = {
    "track": track.build,
    "hypothesis": hypothesis.build,
    "proportion": evidence.build_proportion,
    "categorical": evidence.build_categorical,
    "rate": evidence.build_rate,
    "mean": evidence.build_mean,
    "drift": evidence.build_drift,
    "loss": evidence.build_loss,
    "classifier": classifier.build,
}
