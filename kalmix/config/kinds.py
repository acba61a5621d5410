"""The estimator kinds. Each is imported only when a config names it, so that a start pays for no other."""

from pkgutil import resolve_name
from typing import Any

from kalmix.config.base import PipelineBase
from kalmix.errors import nearest

# Its settings, a `PipelineBase`; and what makes a `Kind` of them. They are apart where that keeps numba out of `check`.
KINDS = {
    "track": ("config.track:TrackPipeline", "kinds.track:TrackKind"),
    "hypothesis": ("config.hypothesis:HypothesisPipeline", "kinds.hypothesis:build"),
    "proportion": ("config.evidence:ProportionPipeline", "kinds.evidence:build_proportion"),
    "categorical": ("config.evidence:CategoricalPipeline", "kinds.evidence:build_categorical"),
    "rate": ("config.evidence:RatePipeline", "kinds.evidence:build_rate"),
    "mean": ("config.evidence:MeanPipeline", "kinds.evidence:build_mean"),
    "level": ("config.evidence:LevelPipeline", "kinds.evidence:build_level"),
    "drift": ("config.evidence:DriftPipeline", "kinds.evidence:build_drift"),
    "loss": ("config.evidence:LossPipeline", "kinds.evidence:build_loss"),
    "classifier": ("config.classifier:ClassifierPipeline", "kinds.classifier:ClassifierKind"),
}


def settings_of(kind: str) -> type[PipelineBase]:
    settings: type[PipelineBase] = resolve_name(f"kalmix.{KINDS[kind][0]}")
    return settings


def as_its_kind(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    if "kind" not in table:
        raise ValueError(f"needs a `kind`: one of {', '.join(KINDS)}")
    if not isinstance(kind := table["kind"], str) or kind not in KINDS:
        raise ValueError(f"unknown kind `{kind}`; {nearest(kind, KINDS)}")
    return settings_of(kind).model_validate(table)
