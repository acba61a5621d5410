"""A table of the config: strict, and helpful about unknown names."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kalmix.errors import nearest

Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Positive = Annotated[float, Field(gt=0, le=1e100)]
NonNegative = Annotated[float, Field(ge=0, le=1e100)]


class EntryError(ValueError):
    """A problem with an entry below the table being checked."""

    def __init__(self, entry: str, problem: str) -> None:
        super().__init__(problem)
        self.entry = entry


def require_known(entry: str, names: Iterable[str], known: Iterable[str], what: str = "name") -> None:
    for name in names:
        if name not in known:
            raise EntryError(f"{entry}.{name}".lstrip("."), f"unknown {what}; {nearest(name, known)}")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest(cls, table: Any) -> Any:
        if isinstance(table, dict):
            require_known("", table, [field.alias or name for name, field in cls.model_fields.items()])
        return table
