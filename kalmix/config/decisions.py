"""Bands and alarms, which any pipeline may have."""

from itertools import pairwise

from pydantic import Field, model_validator

from kalmix.config.section import EntryError, Number, Section


class Bands(Section):
    of: str | None = None
    names: list[str] = Field(["very unlikely", "unlikely", "possible", "likely", "very likely"], min_length=2)
    edges: list[Number] = Field([0.1, 1 / 3, 2 / 3, 0.9])

    @model_validator(mode="after")
    def _check_edges(self) -> Bands:
        if len(self.edges) != len(self.names) - 1 or any(a >= b for a, b in pairwise(self.edges)):
            raise EntryError("edges", f"needs {len(self.names) - 1} rising numbers, one between each two `names`")
        return self


class Alarm(Section):
    of: str | None = None
    above: Number | None = None
    below: Number | None = None
    clear: Number | None = None

    @model_validator(mode="after")
    def _check_levels(self) -> Alarm:
        if (self.above is None) == (self.below is None):
            raise ValueError("give one of `above` and `below`")
        level, clear, sign = self.levels()
        if sign * clear > sign * level:
            raise EntryError("clear", f"must not be {'above' if sign > 0 else 'below'} the level that raises the alarm")
        return self

    def levels(self) -> tuple[float, float, float]:
        """The level, the clearing level and the sign. By default it clears a tenth of the way back."""
        level, sign = (self.below or 0.0, -1.0) if self.above is None else (self.above, 1.0)
        return level, level - sign * abs(level) / 10 if self.clear is None else self.clear, sign
