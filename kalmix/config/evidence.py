"""The evidence kinds that estimate a number."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kalmix.config.base import PipelineBase
from kalmix.config.section import EntryError, NonNegative, Number, Positive, Section


def _open_probability(value: float) -> float:
    if value in (0, 1):
        raise ValueError(f"exactly {value:g} would pin the answer for ever; use {abs(value - 0.001):g} or so")
    if not 0 < value < 1:
        hint = f"; for {value:g}% write {value / 100:g}" if 1 < value < 100 else ""
        raise ValueError(f"must lie between 0 and 1{hint}")
    return value


Probability = Annotated[float, AfterValidator(_open_probability)]
Seconds = Annotated[float, Field(ge=1e-3, le=1e15)]


class EvidenceBase(PipelineBase):
    refresh: Annotated[float, Field(ge=0, le=1e15)] | None = None
    home_assistant: bool = False

    @model_validator(mode="after")
    def _check_topic(self) -> EvidenceBase:
        if self.home_assistant and self.publish_batch:
            raise EntryError("publish_batch", "cannot go with `home_assistant`, which reads one estimate at a time")
        if self.home_assistant and "{key}" not in self.template(""):
            raise EntryError("publish", "needs `{key}` in it, because Home Assistant reads one state from each topic")
        return self


class Change(Section):
    false_alarm_every: float = Field(10_000.0, ge=10, le=1e15)


class ConjugateBase(EvidenceBase):
    half_life: Seconds | None = None
    change: Change | None = None

    def stays_whole(self) -> bool:
        return super().stays_whole() or getattr(self, "compare_with", None) is not None


class _Prior(Section):
    """In its family's own parameters, or as a mean and a strength."""

    def _require_one_form(self, *forms: tuple[str, ...]) -> None:
        if self.model_fields_set not in map(set, forms):
            raise ValueError("give " + ", or else ".join(" and ".join(f"`{name}`" for name in form) for form in forms))


class BetaPrior(_Prior):
    alpha: Positive = 1.0
    beta: Positive = 1.0
    mean: Probability | None = None
    strength: Positive = 2.0

    @model_validator(mode="after")
    def _check(self) -> BetaPrior:
        self._require_one_form(("alpha", "beta"), ("mean", "strength"))
        return self

    def parameters(self) -> dict[str, float]:
        if self.mean is None:
            return {"alpha": self.alpha, "beta": self.beta}
        return {"alpha": self.mean * self.strength, "beta": (1 - self.mean) * self.strength}


class ProportionPipeline(ConjugateBase):
    quantities = ("value", "successes", "trials")
    gives_probability = True
    explanations: ClassVar = {
        "incomplete": "`successes` and `trials` go together",
        "impossible_value": "`successes` and `trials` must be whole numbers, with no more successes than trials",
    }

    kind: Literal["proportion"]
    prior: BetaPrior = BetaPrior.model_construct()
    confidence: Probability = 0.95
    null: Probability | None = None
    compare_with: str | None = None


def _as_counts(prior: Any) -> Any:
    if isinstance(prior, list) and all(isinstance(name, str) for name in prior):
        return dict.fromkeys(prior, 1.0)
    return prior


class CategoricalPipeline(ConjugateBase):
    quantities = ("value",)
    gives_probability = True

    kind: Literal["categorical"]
    prior: Annotated[
        dict[str, Positive],
        BeforeValidator(_as_counts, dict[str, float] | list[str]),
        Field(min_length=2, max_length=1000),
    ]
    strength: Positive | None = None

    def parameters(self) -> dict[str, float]:
        scale = self.strength / sum(self.prior.values()) if self.strength else 1.0
        return {name: count * scale for name, count in self.prior.items()}

    @model_validator(mode="after")
    def _check_names(self) -> CategoricalPipeline:
        if len({name.strip().lower() for name in self.prior}) < len(self.prior):
            raise EntryError("prior", "has two categories that differ only in letter case")
        return self


class GammaPrior(_Prior):
    shape: Positive = 0.5  # Jeffreys' prior, which assumes no unit of exposure
    rate: NonNegative = 0.0
    mean: Positive | None = None
    strength: Positive = 1.0

    @model_validator(mode="after")
    def _check(self) -> GammaPrior:
        self._require_one_form(("shape", "rate"), ("mean", "strength"))
        return self

    def parameters(self) -> dict[str, float]:
        if self.mean is None:
            return {"shape": self.shape, "rate": self.rate}
        return {"shape": self.mean * self.strength, "rate": self.strength}


class Risk(Section):
    more_than: int = Field(ge=0, le=10**12)
    exposure: Positive = 1.0


class RatePipeline(ConjugateBase):
    quantities = ("count", "exposure")
    explanations: ClassVar = {
        "incomplete": "`count` and `exposure` go together; for bare events or a running counter, see `reads`",
        "impossible_value": "`count` must be a whole number",
    }

    kind: Literal["rate"]
    prior: GammaPrior = GammaPrior.model_construct()
    reads: Literal["counts", "events", "counter"] = "counts"
    per: Literal["s", "min", "h", "d"] = "s"
    horizon: Positive = 1.0
    risks: dict[str, Risk] = Field(default_factory=dict)
    confidence: Probability = 0.95
    null: Positive | None = None
    compare_with: str | None = None

    def essence(self) -> dict[str, object]:
        return super().essence() | {"per": self.per}

    @model_validator(mode="after")
    def _check_unit(self) -> RatePipeline:
        if self.reads == "counts" and "per" in self.model_fields_set:
            raise EntryError(
                "per", 'is for `reads = "events"` or "counter"; counts are per unit of your own `exposure`'
            )
        return self


class NormalPrior(_Prior):
    mu: Number = 0.0  # flat, which gives Student's interval
    kappa: Positive = 0.0
    alpha: Positive = -0.5
    beta: Positive = 0.0
    mean: Number | None = None
    strength: Positive = 1.0
    sigma: Positive = 1.0

    @model_validator(mode="after")
    def _check(self) -> NormalPrior:
        self._require_one_form(("mu", "kappa", "alpha", "beta"), ("mean", "strength", "sigma"))
        return self

    def parameters(self) -> dict[str, float]:
        if self.mean is None:
            return {"mu": self.mu, "kappa": self.kappa, "alpha": self.alpha, "beta": self.beta}
        half = self.strength / 2
        return {"mu": self.mean, "kappa": self.strength, "alpha": half, "beta": half * self.sigma**2}


class MeanPipeline(ConjugateBase):
    quantities = ("value",)

    kind: Literal["mean"]
    prior: NormalPrior = NormalPrior.model_construct()
    null: Number | None = None


class LevelPipeline(EvidenceBase):
    quantities = ("value",)

    kind: Literal["level"]
    unit: str | None = Field(None, min_length=1)  # these two only label the mean, for Home Assistant
    device_class: str | None = Field(None, pattern="^[a-z0-9_]+$")

    def entity_settings(self) -> dict[str, str]:
        settings = {"unit_of_measurement": self.unit, "device_class": self.device_class}
        return {name: value for name, value in settings.items() if value}

    @model_validator(mode="after")
    def _check_refresh(self) -> LevelPipeline:
        if self.refresh:
            raise EntryError("refresh", "is not for a level, which is published only when it is read")
        return self


class DriftPipeline(EvidenceBase):
    quantities = ("value",)
    gives_probability = True

    kind: Literal["drift"]
    rates: list[Annotated[float, Field(gt=0, le=1)]] = Field([1 / 16, 1 / 128], min_length=2, max_length=2)


class LossPipeline(EvidenceBase):
    quantities = ("price", "return")
    gives_probability = True

    kind: Literal["loss"]
    periods_per_year: Positive
    horizon: Positive = 1.0
    loss: float = Field(0.1, ge=0, lt=1)
    confidence: Probability = 0.95
    wealth: Positive = 1.0
    half_life: Seconds | None = None
