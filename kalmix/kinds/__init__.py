"""From a pipeline's config to its estimator. A kind is one function and one row of `BUILDERS`."""

from importlib import import_module

from kalmix.config import PipelineConfig
from kalmix.engine.stream.estimator import Estimator
from kalmix.intake.plan import Plan

# Each is imported when it is needed, so that a start pays only for its own kinds.
BUILDERS = {
    "track": ("track", "build"),
    "hypothesis": ("hypothesis", "build"),
    "proportion": ("evidence", "build_proportion"),
    "categorical": ("evidence", "build_categorical"),
    "rate": ("evidence", "build_rate"),
    "mean": ("evidence", "build_mean"),
    "drift": ("evidence", "build_drift"),
    "loss": ("evidence", "build_loss"),
    "classifier": ("classifier", "build"),
}


def build(config: PipelineConfig) -> tuple[Plan, Estimator]:
    module, function = BUILDERS[config.kind]
    built: tuple[Plan, Estimator] = getattr(import_module(f"{__name__}.{module}"), function)(config)
    return built
