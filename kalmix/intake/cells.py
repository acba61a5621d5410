"""Read one cell, or a column of them, as a float: NaN where it is absent and infinity where it cannot be read."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from kalmix.adapters.tables import Cells
from kalmix.engine.stream.estimator import Floats

ABSENT, BAD = math.nan, math.inf
NO_REPORT = ("unknown", "unavailable")
YES = ("true", "1", "on", "yes")
NO = ("false", "0", "off", "no")
BLANKS = frozenset({"", "null", "none", "na", "n/a", "#n/a", "-", *NO_REPORT})
_PLAIN = {float, int, type(None)}
DAY = 86400.0
_MOST_BITS = 4096  # Python refuses to print a very long integer


def is_null(cell: Any) -> bool:
    """None, or a data frame's own kind of it."""
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def as_text(cell: Any) -> str | None:
    """A key, sensor, id or word. The number 7 and the text "7" are one name, while "007" is another."""
    if isinstance(cell, str):
        return str(cell).strip()
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, int | np.integer):
        return None if isinstance(cell, int) and cell.bit_length() > _MOST_BITS else str(cell)
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell) if float(cell).is_integer() else cell)
    return "" if is_null(cell) else None


def without_point(word: str) -> str:
    """A data frame writes a column of whole numbers as 2.0 once it has a gap."""
    return word.removesuffix(".0") if word.removesuffix(".0").lstrip("-").isdigit() else word


@dataclass(frozen=True)
class NumberReader:
    scale: float = 1.0
    bias: float = 0.0  # taken off, after scaling
    missing: tuple[float | str, ...] = ()  # codes for "no data"
    anticlockwise: bool = False  # from x, where ours run clockwise from north
    expects = "a finite number"

    def _scaled(self, number: Any) -> Any:
        return self._converted(number) - self.bias

    def _converted(self, number: Any) -> Any:
        if self.anticlockwise:
            with np.errstate(invalid="ignore"):
                return np.where(np.isinf(number), BAD, (90.0 - number * self.scale) % 360.0)
        # Dividing makes 1500 ms exactly 1.5 s, which multiplying by 0.001 does not promise.
        divisor = round(1 / self.scale)
        return number / divisor if divisor > 1 and 1 / divisor == self.scale else number * self.scale

    def _other(self, cell: Any) -> float:
        return BAD

    def cell(self, cell: Any) -> float:
        if isinstance(cell, bool) or not isinstance(cell, str | Real):
            return ABSENT if is_null(cell) else self._other(cell)
        try:
            number = float(cell.replace("\u2212", "-") if isinstance(cell, str) else cell)
        except TypeError, OverflowError:
            return BAD
        except ValueError:
            word = str(cell).strip()
            return ABSENT if word.lower() in BLANKS or word in self.missing else self._other(cell)
        if number in self.missing or (isinstance(cell, str) and cell.strip() in self.missing):
            return ABSENT
        return float(self._scaled(number)) if math.isfinite(number) else BAD

    def _in_bulk(self, cells: Cells, nan_is_absent: bool) -> Floats | None:
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu" and cells.ndim == 1:
            return cells.astype(float, copy=False)
        kinds = set(map(type, cells))
        try:
            if kinds == {float} or kinds == {str}:
                numbers = np.fromiter(cells if float in kinds else map(float, cells), float, len(cells))
            elif kinds <= _PLAIN:
                numbers = np.array(cells, float)
            else:
                return None
        except ValueError, OverflowError:
            return None
        nans = np.count_nonzero(np.isnan(numbers))
        return numbers if not nans or nan_is_absent or nans == list(cells).count(None) else None

    def column(self, cells: Cells, nan_is_absent: bool) -> Floats:
        has_words = any(isinstance(code, str) for code in self.missing)
        if not has_words and (numbers := self._in_bulk(cells, nan_is_absent)) is not None:
            if self.missing:
                numbers = np.where(np.isin(numbers, self.missing), ABSENT, numbers)
            return numbers if self.scale == 1.0 and not (self.anticlockwise or self.bias) else self._scaled(numbers)
        return _each(self, cells, nan_is_absent)


def _from_text(text: str) -> datetime:
    """ISO 8601, or near it: with slashes, short parts or a closing UTC."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = re.sub(r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-", re.sub(r"\s*(UTC|GMT|z)$", "Z", text))
        return datetime.fromisoformat(re.sub(r"(?<=[- T])(\d)(?=[-: T]|$)", r"0\1", re.sub(r" (?=[-+]\d)", "", text)))


@lru_cache(1024)
def goes_back(zone: str, day: float) -> bool:
    """Whether the zone's clocks are put back on or just after a day, which is counted from 1970."""
    try:
        before, after = (datetime.fromtimestamp(each * DAY, ZoneInfo(zone)).utcoffset() for each in (day, day + 2))
    except ValueError, OverflowError, OSError:
        return False
    return before > after  # type: ignore[operator]


@dataclass(frozen=True)
class TimeReader(NumberReader):
    format: str | None = None
    zone: str | None = None
    fold: int = 0  # 1 reads a local time that comes twice as the second
    expects = "Unix seconds or ISO 8601"

    def _other(self, cell: Any) -> float:
        try:
            if isinstance(cell, str):
                cell = datetime.strptime(cell.strip(), self.format) if self.format else _from_text(cell.strip())
            aware = cell if cell.tzinfo else cell.replace(tzinfo=ZoneInfo(self.zone) if self.zone else UTC)
            aware = aware.replace(fold=1) if self.fold and not cell.tzinfo else aware
            return float(aware.timestamp())
        except ValueError, AttributeError, OverflowError, re.error:
            return BAD

    def cell(self, cell: Any) -> float:
        if isinstance(cell, np.datetime64):
            return float(self.column(np.array([cell]), True)[0])
        if self.format and isinstance(cell, str | int) and as_text(cell):  # 20240131 is a date, not a number
            return self._other(str(cell))
        return super().cell(cell)

    def column(self, cells: Cells, nan_is_absent: bool) -> Floats:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            if self.zone:
                return _each(self, cells.astype("M8[us]").tolist(), nan_is_absent)
            return np.asarray((cells - np.datetime64(0, "us")).astype("m8[us]") / np.timedelta64(1, "s"))
        if self.format:
            return _each(self, cells.tolist() if isinstance(cells, np.ndarray) else cells, nan_is_absent)
        return super().column(cells, nan_is_absent)


@dataclass(frozen=True)
class ReportReader(NumberReader):
    """A number, from a sensor that may also say that it has nothing to report."""

    nothing: float = ABSENT

    def cell(self, cell: Any) -> float:
        return self.nothing if isinstance(cell, str) and cell.strip().lower() in NO_REPORT else super().cell(cell)


@dataclass(frozen=True)
class FeatureReader(NumberReader):
    """A number, or a truth value as 1 or 0."""

    def _other(self, cell: Any) -> float:
        return FLAG.cell(cell)


@dataclass(frozen=True, eq=False)
class WordReader:
    codes: Mapping[str, float]  # by word, in lower case
    otherwise: float
    expects: str

    def cell(self, cell: Any) -> float:
        text = as_text(cell)
        if text is None or (isinstance(cell, float) and not math.isfinite(cell)):
            return BAD
        if (word := text.lower()) not in self.codes:
            word = without_point(word)
        return self.codes.get(word, self.otherwise if word else ABSENT)

    def column(self, cells: Cells, nan_is_absent: bool) -> Floats:
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        if set(map(type, cells)) - {type(None)} in ({str}, {bool}, {int}):  # few distinct words, so read each once
            codes = {cell: self.cell(cell) for cell in set(cells)}
            return np.fromiter(map(codes.__getitem__, cells), float, len(cells))
        return _each(self, cells, nan_is_absent)


type Reader = NumberReader | WordReader


def _each(reader: Reader, cells: Cells, nan_is_absent: bool) -> Floats:
    if nan_is_absent:
        cells = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
    return np.fromiter(map(reader.cell, cells), float, len(cells))


FLAG = WordReader(
    dict.fromkeys(BLANKS, ABSENT)
    | dict.fromkeys(NO_REPORT, -1.0)
    | dict.fromkeys((*YES, "success"), 1.0)
    | dict.fromkeys((*NO, "failure"), 0.0),
    BAD,
    "true or false",
)
