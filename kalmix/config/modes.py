"""A tracker's modes, and the states that a user adds."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import Field, model_validator

from kalmix.config.declared import Metres, Sigma, check_settings, with_settings
from kalmix.config.formulas import Formula, check_formulas, check_names
from kalmix.config.section import EntryError, Number, Section, require_known
from kalmix.engine.tracking.declarations.motion import MOST_DENSITY, MotionModel
from kalmix.engine.tracking.models.motion import MOTIONS, formula
from kalmix.engine.tracking.spec import MOST_OWN

Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=1e-6, le=1e12)]


class OwnState(Section):
    start: Metres = 0.0
    sigma: Sigma
    noise: float = Field(0.0, ge=0, le=MOST_DENSITY)


@lru_cache(256)
def _written(rates: tuple[tuple[str, str], ...], constants: tuple[str, ...]) -> MotionModel:
    return formula.written({name: Formula(text) for name, text in rates}, constants)


class Mode(with_settings(Section, MOTIONS)):  # type: ignore[misc]
    probability: Fraction | None = None
    duration: Seconds | None = None
    acceleration: dict[str, str] = Field(default_factory=dict)
    rates: dict[str, str] = Field(default_factory=dict)
    constants: dict[str, Number] = Field(default_factory=dict, max_length=MOST_OWN)

    @property
    def declared(self) -> MotionModel:
        if self.model != "formula":
            return MOTIONS[self.model]
        rates = {f"v{axis}": text for axis, text in self.acceleration.items()} | self.rates
        return _written(tuple(rates.items()), tuple(self.constants))

    @model_validator(mode="after")
    def _check_settings(self) -> Mode:
        check_settings(self, MOTIONS, ("acceleration", "rates", "constants"))
        if self.model == "formula" and not (self.acceleration or self.rates):
            raise EntryError("acceleration", 'is missing; give a formula for an axis, such as { y = "-9.81" }')
        return self

    def check_within(self, entry: str, axes: str, kinematic: list[str], own: Iterable[str]) -> None:
        if (least := MOTIONS[self.model].dimensions) > len(axes):
            raise EntryError(f"{entry}.model", f"a {self.model} needs `dimensions` of {least} or more")
        require_known(f"{entry}.acceleration", self.acceleration, list(axes), "axis")
        require_known(f"{entry}.rates", self.rates, own, "state")
        check_names(f"{entry}.constants", self.constants, [*kinematic, *own, *formula.MODEL.settings])
        for part in ("acceleration", "rates"):
            check_formulas(f"{entry}.{part}", getattr(self, part), [*kinematic, *own, *self.constants])
