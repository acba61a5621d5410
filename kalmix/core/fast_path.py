"""A short way in and out for one plain message, which spares it the cost of a batch's arrays.

It only carries numbers. Whatever is unusual about a message or an estimate is left to the batch path.
"""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from kalmix.adapters.tables import Record
from kalmix.core.pipeline import Pipeline
from kalmix.engine.stream.estimator import SLOT, TIME, Choice, Floats, Shape, Whole, leaves
from kalmix.engine.stream.inbox import ANY_SENSOR, KEYED, UNKNOWN
from kalmix.intake.cells import DAY, NumberReader, Reader, TimeReader, goes_back
from kalmix.intake.keys import DEFAULT_KEY, how_keyless

_MOST_FORMS = 256
_NUMBERS = frozenset({float, int})
_AS_GIVEN = (NumberReader(), TimeReader())


@dataclass(frozen=True, slots=True)
class _Form:
    """How to read the messages that have one set of names."""

    cells: Callable[[Record], tuple[Any, ...]]
    readers: list[Reader]
    as_given: bool  # a number needs no converting
    spread: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # over a message's words, from those numbers and five more


def _expression(shape: Shape) -> str:
    """Names go in by `repr`, so they stay text."""
    if isinstance(shape, Whole):
        return f"int(row[{shape}])"
    if isinstance(shape, int):
        return f"row[{shape}]"
    if isinstance(shape, Choice):
        return f"{tuple(shape.options)!r}[int(row[{shape.column}])]"
    if isinstance(shape, Mapping):
        return "{" + ", ".join(f"{name!r}: {_expression(part)}" for name, part in shape.items()) + "}"
    return "[" + ", ".join(map(_expression, shape)) + "]"


class FastPath:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._inbox = pipeline, pipeline.plan.inbox
        self._forms: dict[tuple[str, ...], _Form | None] = {}
        self._key, self._sensor = (pipeline.config.source(field)[0] for field in ("key", "sensor"))
        self._has_targets = pipeline.kind.takes_scans
        self._zone = getattr(pipeline.plan.times[None].reader, "zone", None)
        self._dtype = dtype = self._inbox.open(0).dtype
        self._pack = struct.Struct(
            "".join(dtype[name].base.char * (dtype[name].itemsize // 8) for name in dtype.names or ()).replace("l", "q")
        ).pack_into
        self._reason = (dtype.names or ()).index("reason")
        # A keyed track's estimates always lack these, so they need not be searched for.
        layout = pipeline.decisions.layout if self._has_targets else {}
        self._blanks = tuple(at for name in ("existence", "detection") if isinstance(at := layout.get(name), int))
        self._around_blanks = slice(min(self._blanks, default=0)), slice(max(self._blanks, default=-1) + 1, None)
        self._builder = lru_cache(_MOST_FORMS)(self._new_builder)

    def _new_builder(self, gaps: tuple[int, ...]) -> Callable[..., Record] | None:
        """For estimates with no value in those columns; or None if a field would then be only part there."""
        layout: dict[str, Shape] = {}
        for name, shape in self.pipeline.decisions.layout.items():
            missing = [getattr(leaf, "column", leaf) in gaps for _, leaf in leaves(shape)]
            if any(missing) != all(missing):
                return None
            layout |= {} if any(missing) else {name: shape}
        envelope = f"'time': row[{TIME}], 'pipeline': {self.pipeline.name!r}, 'key': key, 'seq': seq"
        # One expression builds an estimate several times faster than a walk over its layout does.
        return eval(f"lambda row, key, seq: {{{envelope}, {_expression(layout)[1:]}")  # type: ignore[no-any-return]

    def _form(self, names: tuple[str, ...]) -> _Form | None:
        plan = self.pipeline.plan
        columns = [plan.times[None], *plan.columns]
        nested = any("." in name and name.partition(".")[0] in names for name in plan.names.exact)
        if nested or plan.names.strays(names) or plan.config.source("message_id")[0] in names or columns[0].date:
            return None
        present = [column for column in columns if column.name in names]
        if not present:
            return None
        for index, column in enumerate(plan.columns):
            if column in present:
                self._inbox.expect(index)
        absent, zero, slot, sensor, keyless = range(len(present), len(present) + 5)
        time, *values = (present.index(column) if column in present else absent for column in columns)
        places = {"time": time, "arrival": absent, "stamp": absent, "slot": slot, "sensor": sensor, "keyless": keyless}
        words = [places.get(name, zero) for name in (self._dtype.names or ())[:-1]]
        names_read, readers = [column.name for column in present], [column.reader for column in present]
        return _Form(
            itemgetter(*names_read) if len(present) > 1 else lambda message: (message[names_read[0]],),
            readers,
            all(reader in _AS_GIVEN for reader in readers),
            itemgetter(*words, *values),
        )

    def take(self, message: Record) -> Floats | None:
        """The estimator's answer; or None, with nothing changed, if the message must go as a batch."""
        names = tuple(message)
        try:
            form = self._forms[names]
        except KeyError:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            form = self._forms[names] = self._form(names)
        if form is None:
            return None
        pipeline, cells = self.pipeline, form.cells(message)
        key, named = message.get(self._key), message.get(self._sensor)
        try:
            if not (form.as_given and _NUMBERS.issuperset(map(type, cells)) and math.isfinite(sum(cells, 0.0))):
                cells = tuple([reader.cell(cell) for reader, cell in zip(form.readers, cells, strict=True)])
                if math.inf in cells or (self._zone and goes_back(self._zone, cells[0] // DAY)):
                    return None
            sensor = ANY_SENSOR if named is None else pipeline.sensors[named]
            if sensor == UNKNOWN or (slot := pipeline.keys[key]) == UNKNOWN:
                return None
        except OverflowError, TypeError:
            return None
        keyless = how_keyless(key) if self._has_targets and slot == pipeline.keys.get(DEFAULT_KEY) else KEYED
        self._pack(self._inbox.open_one(), 0, *form.spread((*cells, math.nan, 0, slot, sensor, keyless)))
        self._inbox.screen()
        return pipeline.estimate()

    def plain_estimate(self, numbers: Floats, seq: int) -> Record | None:
        """If the message was accepted, and its one estimate raises no event."""
        pipeline = self.pipeline
        if len(numbers) != 1 or self._inbox.words[self._reason] or pipeline.clock_events.waiting:
            return None
        if (row := pipeline.decisions.uneventful(numbers, pipeline.keys.slots)) is None:
            return None
        gaps, (before, after) = self._blanks, self._around_blanks
        if not math.isfinite(sum(row[before]) + sum(row[after])) or (gaps and math.isfinite(row[gaps[0]])):
            gaps = tuple([column for column, number in enumerate(row) if not math.isfinite(number)])
        if (build := self._builder(gaps)) is None:
            return None
        estimate = build(row, pipeline.keys.names[int(row[SLOT])], seq)
        pipeline.release_vacant()
        return estimate
