"""What every kind of pipeline and sensor has."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from kalmix.adapters.topics import filter_problem
from kalmix.config.units import units_of
from kalmix.errors import nearest

Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Positive = Annotated[float, Field(gt=0, le=1e100)]
NonNegative = Annotated[float, Field(ge=0, le=1e100)]

ENVELOPE = ("time", "key", "sensor", "message_id")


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


def _checked_filters(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if problem := filter_problem(pattern):
            raise ValueError(problem)
    return patterns


def _checked_template(template: str) -> str:
    if not template or not template.isprintable() or set(template.replace("{key}", "")) & set("+#{}"):
        raise ValueError("must be a topic without wildcards, in which only `{key}` is filled in")
    return template


Filters = Annotated[
    list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), AfterValidator(_checked_filters)
]
Template = Annotated[str, AfterValidator(_checked_template)]


class Source(Section):
    """Where in a message one of our fields is."""

    name: str | None = Field(None, alias="from", min_length=1)
    unit: str | None = None


Fields = dict[str, Annotated[Source, BeforeValidator(lambda v: {"from": v} if isinstance(v, str) else v)]]


class SensorBase(Section):
    subscribe: Filters = Field(default_factory=list)
    fields: Fields = Field(default_factory=dict)


class PipelineBase(Section):
    quantities: ClassVar[tuple[str, ...]]  # the fields that this kind reads, beside the envelope

    subscribe: Filters | None = None
    publish: Template | None = None
    fields: Fields = Field(default_factory=dict)
    publish_interval: NonNegative = 0.0
    lateness: NonNegative = 2.0
    max_keys: int = Field(2_000_000, gt=0, le=10**10)
    id_horizon: int = Field(100_000, gt=0)
    sensors: Mapping[str, SensorBase] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_fields(self) -> "PipelineBase":
        owners = {"fields": self.fields} | {f"sensors.{name}.fields": s.fields for name, s in self.sensors.items()}
        for entry, fields in owners.items():
            require_known(entry, fields, ENVELOPE + self.quantities, "field")
            if "sensor" in fields and entry != "fields":
                raise EntryError(f"{entry}.sensor", "belongs in the pipeline's `fields`")
            for name, source in fields.items():
                if source.unit is not None and source.unit not in units_of(name):
                    problem = f"`{source.unit}` is no unit of {name}; {nearest(source.unit, units_of(name))}"
                    raise EntryError(f"{entry}.{name}.unit", problem)
        return self

    def essence(self) -> dict[str, object]:
        """What a stored belief depends on for its meaning. If any of this changes, the belief cannot be kept."""
        return {"kind": getattr(self, "kind", None)}

    def source(self, field: str, sensor: str | None = None) -> tuple[str, Source]:
        """The name that messages use for one of our fields, and how to read it."""
        own = self.sensors[sensor].fields if sensor is not None and sensor in self.sensors else {}
        source = own.get(field) or self.fields.get(field) or Source.model_construct()
        return source.name or field, source

    def filters(self, name: str) -> list[str]:
        return [f"kalmix/in/{name}/#"] if self.subscribe is None else self.subscribe

    def all_filters(self, name: str) -> list[str]:
        return [*self.filters(name), *(pattern for sensor in self.sensors.values() for pattern in sensor.subscribe)]

    def template(self, name: str) -> str:
        return self.publish or f"kalmix/out/{name}/{{key}}"
