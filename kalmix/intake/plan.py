"""Which of a message's names feed which sensor's quantities."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kalmix.config.base import ENVELOPE, PipelineBase
from kalmix.config.units import units_of
from kalmix.engine.stream.inbox import MOST_CODES, Field, Inbox
from kalmix.engine.stream.time.keeper import Keeper
from kalmix.engine.tracking.declarations.sensor import NoData
from kalmix.engine.tracking.spec import RANGE
from kalmix.intake.cells import NumberReader, Reader, TimeReader
from kalmix.intake.view import Names


@dataclass(frozen=True)
class Quantity:
    """What a sensor may report: our name for it, the estimator's number for it, and its possible values."""

    name: str
    code: int
    low: float
    high: float
    reader: Reader = NumberReader()  # noqa: RUF009 - frozen
    is_reading: bool = True
    rule: str = ""  # the possible values in words, where the bounds alone would puzzle
    part: str = ""  # a path within the field
    no_data: tuple[NoData, ...] = ()
    is_dispensable: bool = False
    is_fix: bool = False


@dataclass(frozen=True)
class Column:
    name: str  # in the message
    reader: Reader
    date: str | None = None  # the name of a date that goes before a time of day


def column_for(config: PipelineBase, field: str, sensor: str | None, reader: Reader, part: str = "") -> Column:
    name, source = config.source(field, sensor)
    if isinstance(reader, TimeReader):
        reader = replace(reader, format=source.format, zone=source.zone)
    if isinstance(reader, NumberReader):
        scale = source.scale * (units_of(field)[source.unit] if source.unit else 1.0)
        bias = 0.0 if field == "time" else getattr(config.sensors.get(sensor or ""), "bias", {}).get(field, 0.0)
        missing = (*reader.missing, *source.missing)
        reader = replace(reader, scale=scale, bias=bias, missing=missing, anticlockwise=source.anticlockwise)
    return Column(f"{name}{part}", reader, source.date)


def _codes(quantity: Quantity, reader: Reader) -> tuple[float, ...]:
    """Its codes for "no data", once read. An anticlockwise angle has none, as they would wrap onto real ones."""
    codes = []
    if isinstance(reader, NumberReader) and not reader.anticlockwise:
        codes = [reader.cell(own.value) if own.in_any_unit else own.value - reader.bias for own in quantity.no_data]
    return (*codes, *[math.nan] * (MOST_CODES - len(codes)))


class Plan:
    def __init__(self, config: PipelineBase, quantities: Mapping[str, Sequence[Quantity]], needs_time: bool) -> None:
        self.config, self.quantities = config, quantities
        self.sources = {
            sensor: [column_for(config, quantity.name, sensor, quantity.reader, quantity.part) for quantity in own]
            for sensor, own in quantities.items()
        }
        self.columns = list(dict.fromkeys(column for columns in self.sources.values() for column in columns))
        self.times = {sensor: column_for(config, "time", sensor, TimeReader()) for sensor in [None, *quantities]}
        # A formula sensor may have a quantity of its own by this name.
        self.strengths = {
            sensor: column_for(config, "strength", sensor, NumberReader())
            for sensor, own in quantities.items()
            if "strength" in config.quantities and all(quantity.name != "strength" for quantity in own)
        }
        envelope = (config.source(field, sensor)[0] for field in ENVELOPE for sensor in self.times)
        dates = (column.date for column in self.times.values() if column.date)
        read = (column.name for column in (*self.columns, *self.strengths.values()))
        self.names = Names([*envelope, *dates, *read, *config.when, "pipeline"])
        claims = Counter(name for columns in self.sources.values() for name in {column.name for column in columns})
        index = {column: at for at, column in enumerate(self.columns)}
        fields = [
            [
                Field(
                    q.code,
                    index[column],
                    q.low,
                    q.high,
                    q.is_reading,
                    claims[column.name] > 1,
                    q.is_dispensable,
                    q.is_fix,
                    _codes(q, column.reader),
                )
                for q, column in zip(own, self.sources[sensor], strict=True)
            ]
            for sensor, own in quantities.items()
        ]
        # Of each column, over its sensors. A scan's detection that is merely out of reach is passed over, not rejected.
        self.widest_bounds = [(math.inf, -math.inf)] * len(self.columns)
        for field in (field for own in fields for field in own):
            low, high = self.widest_bounds[field.column]
            reach = 1e12 if field.quantity == RANGE else field.high
            self.widest_bounds[field.column] = min(low, field.low), max(high, reach)
        self.inbox = Inbox(
            fields,
            len(self.columns),
            config.source("time")[1].unit is None,
            needs_time,
            Keeper(len(fields), config.lateness),
        )
        self.inbox.memory["is_led"] = bool(config.follows)
        self.inbox.memory.tables["sensors"]["names_key"] = [
            "key" in config.fields or "key" in getattr(config.sensors.get(sensor), "fields", ())
            for sensor in quantities
        ]

    def wiring(self) -> dict[tuple[int, str], int]:
        """The column of each quantity of each sensor."""
        return {
            (sensor, quantity.name + quantity.part): field.column
            for sensor, own in enumerate(self.quantities.values())
            for quantity, field in zip(own, self.inbox.fields_of(sensor), strict=True)
        }

    def columns_then(self, was: Mapping[tuple[int, str], int]) -> list[int] | None:
        """Where each column was under another wiring, or -1; or None if a message of then would be misread."""
        now, sources = self.wiring(), [set[int]() for _ in self.columns]
        for name, column in now.items():
            sources[column].add(was.get(name, -1))
        return [own.pop() for own in sources] if was.keys() <= now.keys() and max(map(len, sources)) == 1 else None

    def reading_names(self) -> list[str]:
        """The names in a message that carry a reading."""
        pairs = (zip(own, self.sources[sensor], strict=True) for sensor, own in self.quantities.items())
        return list(dict.fromkeys(column.name for pair in pairs for quantity, column in pair if quantity.is_reading))
