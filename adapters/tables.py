"""A batch of messages, held as records or as columns, whichever its source gave."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, Protocol

import numpy as np
import orjson
from numpy.typing import NDArray

from kalmix.engine.stream.reasons import Reason

type Cells = Sequence[Any] | NDArray[Any]
type Record = dict[str, Any]
type Indexes = NDArray[np.intp]


def value_at(record: Any, path: str) -> Any:
    """The value at a name or a dotted path, in which a number indexes a list."""
    if isinstance(record, list | tuple | np.ndarray):
        head, _, rest = path.partition(".")
        inner = record[int(head)] if head.isdecimal() and int(head) < len(record) else None
    elif isinstance(record, dict):
        if path in record:
            return record[path]
        head, _, rest = path.partition(".")
        inner = record.get(head)
    else:
        return None
    return value_at(inner, rest) if rest else inner


class Table(Protocol):
    nan_is_absent: bool  # as in a data frame; elsewhere NaN is a bad value

    @property
    def names(self) -> Iterable[str]: ...

    def __len__(self) -> int: ...

    def column(self, name: str) -> Cells | None:
        """None if no message has it."""

    def records(self) -> list[Record]: ...

    def take(self, rows: Indexes | slice) -> Table: ...


class Records:
    def __init__(self, records: list[Record], nan_is_absent: bool = False) -> None:
        self._records, self.nan_is_absent = records, nan_is_absent

    def __len__(self) -> int:
        return len(self._records)

    @cached_property
    def names(self) -> set[str]:
        return set().union(*self._records)

    def column(self, name: str) -> Cells | None:
        if "." in name and name.partition(".")[0] in self.names:
            return [value_at(record, name) for record in self._records]
        return list(map(dict.get, self._records, repeat(name))) if name in self.names else None

    def records(self) -> list[Record]:
        return self._records

    def take(self, rows: Indexes | slice) -> Records:
        return Records(pick(self._records, rows), self.nan_is_absent)


class Columns:
    def __init__(self, columns: Mapping[str, Cells], length: int, nan_is_absent: bool) -> None:
        self._columns, self._length, self.nan_is_absent = columns, length, nan_is_absent
        self.names = columns.keys()

    def __len__(self) -> int:
        return self._length

    def column(self, name: str) -> Cells | None:
        head, _, rest = name.partition(".")
        if name not in self._columns and head in self._columns:
            return [value_at(cell, rest) for cell in self._columns[head]]
        return self._columns.get(name)

    def records(self) -> list[Record]:
        return [dict(zip(self._columns, row, strict=True)) for row in zip(*self._columns.values(), strict=True)]

    def take(self, rows: Indexes | slice) -> Columns:
        length = len(range(self._length)[rows] if isinstance(rows, slice) else rows)
        return Columns({name: pick(cells, rows) for name, cells in self._columns.items()}, length, self.nan_is_absent)


def pick(cells: Any, rows: Indexes | slice) -> Any:
    if isinstance(rows, slice) or isinstance(cells, np.ndarray):
        return cells[rows]
    return [cells[row] for row in rows.tolist()]


@dataclass(frozen=True)
class Rejection:
    reason: Reason
    detail: str
    place: str  # a file and line, or a topic
    message: Any  # as it came, or the start of its text

    def as_json(self) -> bytes:
        record = {"reason": self.reason.label, "detail": self.detail, "source": self.place}
        try:
            return orjson.dumps(record | {"message": self.message})
        except orjson.JSONEncodeError:  # nested deeper than orjson writes
            return orjson.dumps(record)


@dataclass
class Batch:
    table: Table
    files: Sequence[str] | None = None
    lines: Sequence[int] | None = None
    topics: Sequence[str] | None = None
    arrivals: NDArray[np.float64] | None = None  # wall-clock times, for live messages
    unreadable: list[Rejection] = field(default_factory=list)  # input that never became a message
    stamps: NDArray[np.float64] | None = None  # when a capture received each, which times a message with no time

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_captured(self) -> bool:
        """From a broker."""
        return self.topics is not None or (self.stamps is not None and bool((self.stamps > 0).any()))

    def place(self, row: int) -> str:
        if self.files is not None:
            return self.files[row] if self.lines is None else f"{self.files[row]}:{self.lines[row]}"
        return "" if self.topics is None else self.topics[row]

    def take(self, rows: Indexes | slice) -> Batch:
        parts = (self.files, self.lines, self.topics, self.arrivals, self.stamps)
        files, lines, topics, arrivals, stamps = (None if part is None else pick(part, rows) for part in parts)
        return Batch(self.table.take(rows), files, lines, topics, arrivals, stamps=stamps)


def if_any(times: Sequence[float]) -> NDArray[np.float64] | None:
    """A column of times for a batch, or None if all are NaN."""
    column = np.array(times, float)
    return None if np.isnan(column).all() else column
