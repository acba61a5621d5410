"""What every kind of pipeline and sensor has."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kalmix.adapters.topics import filter_problem
from kalmix.config.decisions import Alarm, Bands
from kalmix.config.section import EntryError, NonNegative, Section, require_known
from kalmix.config.units import units_of
from kalmix.errors import nearest

ENVELOPE = ("time", "key", "sensor", "message_id")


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
    publish_events: Template | None = None
    publish_interval: NonNegative = 0.0
    lateness: NonNegative = 2.0
    max_keys: int = Field(2_000_000, gt=0, le=10**10)
    id_horizon: int = Field(100_000, gt=0)
    bands: Bands | None = None
    alarms: dict[str, Alarm] = Field(default_factory=dict)
    sensors: Mapping[str, SensorBase] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_fields(self) -> "PipelineBase":
        owners = {"fields": self.fields} | {f"sensors.{name}.fields": s.fields for name, s in self.sensors.items()}
        if reserved := {"change", "misfit"} & set(self.alarms):
            raise EntryError(f"alarms.{reserved.pop()}", "that is the name of a built-in event; choose another")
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

    def shown_at_home(self) -> bool:
        return getattr(self, "home_assistant", False)

    def event_template(self, name: str) -> str:
        return self.publish_events or f"kalmix/events/{name}/{{key}}"

    def template(self, name: str) -> str:
        return self.publish or f"kalmix/out/{name}/{{key}}"
