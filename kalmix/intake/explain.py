"""Say in words why a message was rejected."""

import re
from typing import Any

from kalmix.adapters.tables import Record, value_at
from kalmix.engine.stream.reasons import Reason
from kalmix.errors import nearest
from kalmix.intake.cells import BLANKS, as_text
from kalmix.intake.keys import LONGEST_KEY
from kalmix.intake.plan import Plan
from kalmix.intake.scans import MOST_DETECTIONS, is_array


def _shown(value: Any) -> str:
    try:
        return f"{value.item() if hasattr(value, 'item') else value!r:.60}"
    except ValueError, RecursionError:
        return "unprintable"


def _is_blank(cell: Any) -> bool:
    return (text := as_text(cell)) is not None and text.lower() in BLANKS


def _about_field(plan: Plan, reason: Reason, record: Record, sensor: int, culprit: int) -> str:
    column = plan.columns[culprit]
    cell = value_at(record, column.name)
    said = f"`{column.name}` is {_shown(cell)}"
    if reason == Reason.AMBIGUOUS_SENSOR:
        rivals = [name for name, columns in plan.sources.items() if any(c.name == column.name for c in columns)]
        return (
            f"`{column.name}` could be from {' or '.join(rivals[:5])}; name one in `{plan.config.source('sensor')[0]}`"
        )
    name = list(plan.quantities)[sensor]
    quantity = plan.quantities[name][plan.sources[name].index(column)]
    if reason == Reason.UNKNOWN_VALUE:
        words = getattr(plan.config.sensors.get(name), "likelihood", ())
        return f"{said}, for which sensor {name} has no likelihood; {nearest(cell, words)}"
    if reason == Reason.IMPOSSIBLE_VALUE:
        return f"{said}, but {quantity.name} {quantity.rule or f'lies between {quantity.low:g} and {quantity.high:g}'}"
    comma = "; if the comma groups thousands or marks decimals, give `decimal` under [input]"
    has_comma = isinstance(cell, str) and re.fullmatch(r"[-+\d.]+,[\d.,]+", cell[:40])
    return f"{said}, not {column.reader.expects}{comma if has_comma else ''}"


def explain(plan: Plan, reason: Reason, record: Record, sensor: int, culprit: int, known: list[str]) -> str:
    """`known` has the sensors of every pipeline that saw the message."""
    record = {name: record[strays[0]] for name, strays in plan.names.strays(record).items()} | record
    if culprit >= 0:
        return _about_field(plan, reason, record, sensor, culprit)
    config = plan.config
    time, key, named = (config.source(field)[0] for field in ("time", "key", "sensor"))
    match reason:
        case _ if reason.label in config.explanations:
            return config.explanations[reason.label]
        case Reason.BAD_TIME if as_text(value_at(record, time)) == "":
            return f"`{time}` is missing, though other messages have it"
        case Reason.BAD_TIME:
            return f"`{time}` is {_shown(value_at(record, time))}, not Unix seconds or ISO 8601; see its `format`"
        case Reason.BAD_KEY if as_text(value_at(record, key)) == "":
            return f"`{key}` is empty, and in a feed with keys that could be any target"
        case Reason.BAD_KEY | Reason.BAD_ID:
            name = key if reason == Reason.BAD_KEY else config.source("message_id")[0]
            return f"`{name}` must be a number or a text of at most {LONGEST_KEY} characters"
        case Reason.UNKNOWN_SENSOR:
            return f"`{named}` is {_shown(value_at(record, named))}; {nearest(value_at(record, named), known)}"
        case Reason.NO_READING:
            filled = [str(name) for name, cell in record.items() if not _is_blank(cell)]
            given = ", ".join(filled[:12]) or "nothing"
            if any(not _is_blank(value_at(record, name)) for name in plan.reading_names()):
                return 'its readings are codes for "no data", such as a fix of 0, 0'
            return f"no value for {', '.join(plan.reading_names()[:12])}; the message has {given:.200}; see `fields`"
        case Reason.UNEQUAL_ARRAYS:
            arrays = ((name, cell) for name in plan.reading_names() if is_array(cell := value_at(record, name)))
            return "a scan's arrays must be of one length, but " + ", ".join(
                f"`{name}` has {len(own)}" for name, own in arrays
            )
        case Reason.TOO_LARGE:
            return f"more than the limit of {MOST_DETECTIONS} detections in a scan"
        case Reason.IGNORED:
            return "it does not meet the pipeline's `when`"
        case Reason.DUPLICATE:
            return "the same reading, or the same `message_id`, was already counted"
        case Reason.LATE:
            return f"older than the history that its key keeps, which is `lateness` ({config.lateness:g} s) or more"
        case Reason.CLOCK_AHEAD:
            return "its time is far ahead of the other messages; check the sensor's clock"
        case Reason.FAULT:
            return "the estimator's arithmetic broke down on it; look for an extreme value in it, or just before it"
        case _:
            return f"the pipeline already holds `max_keys` ({config.max_keys}) keys"
