"""The evidence kinds."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from kalmix.config.base import (
    EntryError,
    NonNegative,
    Number,
    PipelineBase,
    Positive,
    Section,
    SensorBase,
    require_known,
)


def _open_probability(value: float) -> float:
    if value in (0, 1):
        raise ValueError(f"exactly {value:g} would pin the answer for ever; use {abs(value - 0.001):g} or so")
    if not 0 < value < 1:
        raise ValueError(
            "must lie between 0 and 1" + (f"; for {value:g}% write {value / 100:g}" if 1 < value < 100 else "")
        )
    return value


Probability = Annotated[float, AfterValidator(_open_probability)]


class EvidenceSensor(SensorBase):
    reports: Literal["event", "state"] = "event"
    likelihood: dict[str, dict[str, Probability]] = Field(min_length=1)


class HypothesisPipeline(PipelineBase):
    quantities = ("value",)

    kind: Literal["hypothesis"]
    prior: dict[str, Probability] = Field(min_length=2)
    sensors: Mapping[str, EvidenceSensor] = Field(min_length=1)

    def essence(self) -> dict[str, object]:
        return super().essence() | {"hypotheses": sorted(self.prior)}

    @model_validator(mode="after")
    def _check_hypotheses(self) -> "HypothesisPipeline":
        if not math.isclose(total := sum(self.prior.values()), 1, abs_tol=0.011):
            raise EntryError("prior", f"sums to {total:g}, not 1")
        for name, sensor in self.sensors.items():
            if len({word.strip().lower() for word in sensor.likelihood}) < len(sensor.likelihood):
                raise EntryError(f"sensors.{name}.likelihood", "has two values that differ only in letter case")
            for word, row in sensor.likelihood.items():
                entry = f"sensors.{name}.likelihood.{word}"
                require_known(entry, row, self.prior, "hypothesis")
                if missing := [hypothesis for hypothesis in self.prior if hypothesis not in row]:
                    raise EntryError(entry, f"needs a likelihood under `{missing[0]}` too")
        return self


class BetaPrior(Section):
    alpha: Positive
    beta: Positive


class ProportionPipeline(PipelineBase):
    quantities = ("value", "successes", "trials")

    kind: Literal["proportion"]
    prior: BetaPrior = BetaPrior.model_construct(alpha=1.0, beta=1.0)


class GammaPrior(Section):
    shape: Positive
    rate: NonNegative


class RatePipeline(PipelineBase):
    quantities = ("count", "exposure")

    kind: Literal["rate"]
    prior: GammaPrior = GammaPrior.model_construct(shape=0.5, rate=0.0)  # Jeffreys': it assumes no unit of exposure


class NormalPrior(Section):
    mu: Number
    kappa: Positive
    alpha: Positive
    beta: Positive


class MeanPipeline(PipelineBase):
    quantities = ("value",)

    kind: Literal["mean"]
    prior: NormalPrior = NormalPrior.model_construct(
        mu=0.0, kappa=0.0, alpha=-0.5, beta=0.0
    )  # gives Student's interval
