"""What every kind of pipeline and sensor has."""

from collections.abc import Mapping
from typing import Annotated, ClassVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kalmix.adapters.transport.topics import filter_problem
from kalmix.config.decisions import Alarm, Bands
from kalmix.config.section import EntryError, NonNegative, Positive, Section, require_known
from kalmix.config.units import units_of
from kalmix.errors import nearest

ENVELOPE = ("time", "key", "sensor", "message_id")
TOPIC_PREFIX = "topic level "  # of the name of a field that is taken from the topic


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
    list[str],
    BeforeValidator(lambda v: [v] if isinstance(v, str) else v, str | list[str]),
    AfterValidator(_checked_filters),
]
Template = Annotated[str, AfterValidator(_checked_template)]


def _checked_zone(zone: str) -> str:
    try:
        ZoneInfo(zone)
    except KeyError, ValueError, OSError:
        raise ValueError(f"unknown time zone; {nearest(zone, sorted(available_timezones()))}") from None
    return zone


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


class Source(Section):
    """Where in a message one of our fields is, and how it is written."""

    name: str | None = Field(None, alias="from", min_length=1)
    topic: Annotated[list[int], BeforeValidator(listed, int | list[int])] | None = None
    unit: str | None = None
    scale: Positive = 1.0
    missing: Annotated[list[float | str], BeforeValidator(listed, float | str | list[float | str])] = Field(
        default_factory=list
    )
    anticlockwise: bool = False
    format: str | None = None
    zone: Annotated[str, AfterValidator(_checked_zone)] | None = None
    date: str | None = None

    def check_suits(self, entry: str, field: str) -> None:
        if self.unit is not None and self.unit not in units_of(field):
            raise EntryError(
                f"{entry}.unit", f"`{self.unit}` is no unit of {field}; {nearest(self.unit, units_of(field))}"
            )
        owners = {"anticlockwise": ("azimuth", "course", "sensor_heading")} | dict.fromkeys(
            ("format", "zone", "date"), ("time",)
        )
        for setting, fields in owners.items():
            if getattr(self, setting) and field not in fields:
                raise EntryError(f"{entry}.{setting}", f"is only for {' and '.join(fields)}")
        if self.topic and self.name:
            raise EntryError(f"{entry}.topic", "give this or `from`, not both")


_AS_NAMED = Source.model_construct()
Fields = dict[str, Annotated[Source, BeforeValidator(lambda v: {"from": v} if isinstance(v, str) else v, str | Source)]]


class SensorBase(Section):
    subscribe: Filters = Field(default_factory=list)
    fields: Fields = Field(default_factory=dict)


class PipelineBase(Section):
    quantities: ClassVar[tuple[str, ...]]  # the fields that this kind reads, beside the envelope
    gives_probability: ClassVar[bool] = False  # as its headline figure
    has_one_model: ClassVar[bool] = False  # for all its keys, which needs every one of its fields
    explanations: ClassVar[Mapping[str, str]] = {}  # of the reasons for which its estimator rejects a message

    kind: str
    subscribe: Filters | None = None
    follows: str | None = None
    publish: Template | None = None
    fields: Fields = Field(default_factory=dict)
    publish_events: Template | None = None
    publish_interval: NonNegative = 0.0
    publish_batch: int | None = Field(None, ge=1, le=1000)
    when: dict[str, str | int | bool] = Field(default_factory=dict)
    whole: bool = False
    lateness: NonNegative = 2.0
    max_keys: int = Field(2_000_000, gt=0, le=10**10)
    id_horizon: int = Field(100_000, gt=0)
    bands: Bands | None = None
    alarms: dict[str, Alarm] = Field(default_factory=dict)
    sensors: Mapping[str, SensorBase] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_fields(self) -> PipelineBase:
        owners = {"fields": self.fields} | {f"sensors.{name}.fields": s.fields for name, s in self.sensors.items()}
        if reserved := {"change", "misfit"} & set(self.alarms):
            raise EntryError(f"alarms.{reserved.pop()}", "that is the name of a built-in event; choose another")
        for entry, fields in owners.items():
            require_known(entry, fields, self.field_names(), "field")
            if "sensor" in fields and entry != "fields":
                raise EntryError(f"{entry}.sensor", "belongs in the pipeline's `fields`")
            for name, source in fields.items():
                source.check_suits(f"{entry}.{name}", name)
        return self

    def field_names(self) -> tuple[str, ...]:
        return ENVELOPE + self.quantities

    def essence(self) -> dict[str, object]:
        """What a stored belief depends on for its meaning. If any of this changes, the belief cannot be kept."""
        return {"kind": self.kind}

    def stays_whole(self) -> bool:
        """Whether one key's estimates depend on another's, so that it cannot be split among partitions."""
        return self.whole or self.has_one_model or self.follows is not None

    def source(self, field: str, sensor: str | None = None) -> tuple[str, Source]:
        """The name that messages use for one of our fields, and how to read it."""
        own = self.sensors[sensor].fields if sensor is not None and sensor in self.sensors else {}
        source = own.get(field) or self.fields.get(field) or _AS_NAMED
        return TOPIC_PREFIX + " ".join(map(str, source.topic)) if source.topic else source.name or field, source

    def filters(self, name: str) -> list[str]:
        return [f"kalmix/in/{name}/#"] if self.subscribe is None else self.subscribe

    def all_filters(self, name: str) -> list[str]:
        return [*self.filters(name), *(pattern for sensor in self.sensors.values() for pattern in sensor.subscribe)]

    def command_templates(self, name: str) -> dict[str, str]:
        return {}

    def shown_at_home(self) -> bool:
        return getattr(self, "home_assistant", False)

    def entity_settings(self) -> dict[str, str]:
        """What Home Assistant is told of the headline figure."""
        return {}

    def event_template(self, name: str) -> str:
        return self.publish_events or f"kalmix/events/{name}/{{key}}"

    def template(self, name: str) -> str:
        return self.publish or f"kalmix/out/{name}" + ("" if self.publish_batch else "/{key}")
