"""What the page needs to know of a pipeline, beside its estimates."""

from typing import Any

from kalmix.core.pipeline import Pipeline


def describe(pipeline: Pipeline) -> dict[str, Any]:
    config = pipeline.config
    bands = {"bands": config.bands.model_dump()} if config.bands else {}
    return {"kind": config.kind, "headline": pipeline.estimator.headline, **bands, **pipeline.kind.describe()}
