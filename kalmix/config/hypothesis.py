"""`kind = "hypothesis"`."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from kalmix.config.base import SensorBase
from kalmix.config.evidence import EvidenceBase, Probability, Seconds
from kalmix.config.section import EntryError, Number, Positive, Section, require_known
from kalmix.config.track import Transition


class Normal(Section):
    mean: Number
    sigma: Positive


class EvidenceSensor(SensorBase):
    reports: Literal["event", "state"] = "event"
    likelihood: dict[str, dict[str, Probability]] = Field(default_factory=dict)
    bins: list[Number] | None = Field(None, min_length=1)
    normal: dict[str, Normal] | None = None
    every: Seconds | None = None
    silence: dict[str, Probability] | None = None
    independent_after: Annotated[float, Field(ge=0, le=1e15)] | None = None

    @model_validator(mode="after")
    def _check_form(self) -> EvidenceSensor:
        if self.normal is not None and (self.likelihood or self.bins):
            raise EntryError("normal", "give this or a `likelihood`, not both")
        if self.bins and (len(self.bins) != len(self.likelihood) - 1 or any(a >= b for a, b in pairwise(self.bins))):
            raise EntryError("bins", "needs rising edges, one between each two entries of `likelihood`")
        if (self.every is None) != (self.silence is None):
            raise ValueError("`every` and `silence` go together: the expected period, and the likelihood of no report")
        if self.independent_after and self.reports == "state":
            raise EntryError("independent_after", "is for events; a state's reports never pile up")
        if len({word.strip().lower() for word in self.likelihood}) < len(self.likelihood):
            raise EntryError("likelihood", "has two values that differ only in letter case")
        return self


class Growth(Section):
    of: str
    rate: float = Field(gt=-1, le=1e6)
    interval: Seconds = 86400.0


class HypothesisPipeline(EvidenceBase):
    quantities = ("value", "likelihood_ratio", "likelihood")
    gives_probability = True
    explanations: ClassVar = {"incomplete": "`likelihood` needs a number for every hypothesis"}

    kind: Literal["hypothesis"]
    prior: dict[str, Probability] = Field(min_length=2)
    duration: dict[str, Seconds] | None = None
    transition: Transition | None = None
    half_life: Seconds | None = None
    growth: Growth | None = None
    sensors: Mapping[str, EvidenceSensor] = Field(default_factory=dict)

    def essence(self) -> dict[str, object]:
        return super().essence() | {"hypotheses": sorted(self.prior)}

    @model_validator(mode="after")
    def _check_hypotheses(self) -> HypothesisPipeline:
        if not math.isclose(total := sum(self.prior.values()), 1, abs_tol=0.011):
            raise EntryError("prior", f"sums to {total:g}, not 1")
        if (
            len(given := [n for n in ("duration", "transition", "half_life", "growth") if getattr(self, n) is not None])
            > 1
        ):
            raise EntryError(given[1], f"give this or `{given[0]}`, not both")
        if self.transition:
            self.transition.check_size(len(self.prior), "hypothesis")
        if self.growth:
            require_known("growth.of", [self.growth.of], self.prior, "hypothesis")
        tables: dict[str, Mapping[str, object] | None] = {"duration": self.duration}
        for name, sensor in self.sensors.items():
            tables |= {f"sensors.{name}.normal": sensor.normal, f"sensors.{name}.silence": sensor.silence}
            tables |= {f"sensors.{name}.likelihood.{word}": row for word, row in sensor.likelihood.items()}
        for entry, row in tables.items():
            require_known(entry, row or (), self.prior, "hypothesis")
            if row is not None and (missing := [hypothesis for hypothesis in self.prior if hypothesis not in row]):
                raise EntryError(
                    entry, f"needs a {'duration' if entry == 'duration' else 'likelihood'} under `{missing[0]}` too"
                )
        return self
