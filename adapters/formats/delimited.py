"""CSV and its kin, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.formats.spelling import find_day_first, find_decimal, iso_date, plain_numbers
from kalmix.adapters.tables import Batch, Columns, Rejection
from kalmix.engine.stream.reasons import Reason

_DELIMITERS = (",", ";", "\t", "|", " ")
_PREAMBLE = 60  # lines in which the header must come
_CELL_LINES = 20  # that a quoted cell may span, so that a stray quote cannot swallow the file
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter) if delimiter != " " else line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _names(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in _cells(line.lstrip("# "), delimiter)]


def _find_header(lines: Sequence[str], hints: Hints) -> tuple[int, int, str]:
    """How many known names it has, its index and its delimiter. With no known name, the width of most rows decides."""
    options = []
    for delimiter in _DELIMITERS:
        rows = [_names(line, delimiter) for line in lines[:_PREAMBLE]]
        (usual, votes), *_ = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1) or [(0, 0)]
        for index, row in enumerate(rows):
            known, fits = len(hints.names & set(map(plain_name, row))), any(row) and len(row) == usual
            if (known and (delimiter != " " or fits)) or fits:
                options.append(
                    (
                        known,
                        fits,
                        usual > 1 and delimiter != " ",
                        votes * (usual > 1),
                        sum(map(bool, row)) > 1,
                        -index,
                        delimiter,
                    )
                )
    known, *_, index, delimiter = max(options, key=lambda option: option[:-1], default=(0, 0, ","))
    return int(known), -int(index), str(delimiter)


class CsvDecoder(Decoder):
    """A file's first lines are held until they show its header, its delimiter and how it spells numbers and dates."""

    remembers = ("opening", "header", "header_line", "delimiter", "decimal", "day_first", "unclosed")
    opening: Sequence[str] | None = ()  # None once the header is known
    header: Sequence[str] = ()
    header_line, delimiter = "", ","
    decimal: str | None = None
    day_first: Mapping[str, bool | None] = {}  # by the name of a time column
    unclosed: Sequence[tuple[int, str]] = ()  # the lines of a row whose quote is not yet closed

    def _among(self, names: frozenset[str]) -> list[int]:
        return [at for at, own in enumerate(self.header) if plain_name(own) in names]

    def _take_header(self, lines: Sequence[str], known: int, index: int, delimiter: str) -> int:
        """Returns how many of the lines come before the first row."""
        header, line, skip = _names(lines[index], delimiter), lines[index], index + 1
        if not known and (self.hints.columns or all(map(_NUMBER.fullmatch, header))):
            if not self.hints.columns and len(header) > 1:
                raise KalmixError(f"{self.name} has no header row; name its columns with `columns` under [input]")
            header, line, skip = list(self.hints.columns or ["value"]), "", index
        if twice := [own for own in header if plain_name(own) in self.hints.names and header.count(own) > 1]:
            raise KalmixError(f"{self.name}:{index + 1}: two columns are named `{twice[0]}`")
        sample = [_cells(line, delimiter) for line in lines[skip:] if line.strip()]
        if sum(len(row) == len(header) + 1 and bool(row[-1].strip()) for row in sample) > len(sample) / 2:
            header.insert(0, "")  # R writes no name above its row names
        self.header, self.header_line, self.delimiter, self.decimal = header, line, delimiter, None
        self._learn([[row[at] for row in sample if len(row) > at] for at in range(len(header))])
        return skip

    def _learn(self, columns: Sequence[Sequence[str]]) -> None:
        """Whatever is still unknown of the spelling."""
        for at in self._among(self.hints.times):
            if self.day_first.get(name := self.header[at]) is None:
                self.day_first = {**self.day_first, name: find_day_first(columns[at], self.name)}
        # In the few rows that a live decoder has, the points of a date could be all that shows.
        spelt = self._among(self.hints.numbers if self.live else self.hints.numbers | self.hints.times)
        numbers = (cell for at in spelt for cell in columns[at] if _NUMBER.fullmatch(cell))
        self.decimal = self.hints.decimal or self.decimal or find_decimal(list(numbers), self.delimiter)

    def _is_row(self, line: str) -> bool:
        """Under the header in hand, as against a title or another header."""
        cells = _names(line, self.delimiter)
        is_filled = all(cells) or any(map(_NUMBER.fullmatch, cells))
        return len(cells) == len(self.header) and is_filled and 2 * len({*cells} & {*self.header}) < len(cells)

    def _open(self, lines: list[str], is_all: bool) -> Iterator[Batch]:
        known, index, delimiter = _find_header(lines, self.hints)
        has_row = any(map(str.strip, lines[index + 1 :]))
        is_bare = self.hints.columns or any(map(_NUMBER.fullmatch, lines))
        if any(map(self._is_row, lines[: index + 1] if known else lines)):
            skip = 0  # after copytruncate, the writer goes on with no header
        elif is_all or len(lines) > _PREAMBLE or (has_row if known else self.live and is_bare):
            skip = self._take_header(lines, known, index, delimiter)
        else:
            return
        self.opening = None
        yield self._read(lines[skip:], self.line + 1 - len(lines) + skip)

    def decode(self, lines: list[bytes], first: int) -> Iterator[Batch]:
        texts, self.line = b"\n".join(lines).decode(errors="replace").split("\n"), first + len(lines) - 1
        if self.opening is None:
            yield self._read(texts, first)
        elif self.opening or any(map(str.strip, texts)):
            self.opening = [*self.opening, *texts]
            yield from self._open(self.opening, is_all=False)

    def finish(self) -> Iterator[Batch]:
        lines, self.opening = list(self.opening or ()), ()
        if lines:
            yield from self._open(lines, is_all=True)
        self.opening = ()
        if self.unclosed:
            yield self._carefully(self._give_up())

    def is_settled(self, text: bytes) -> bool:
        tail = b"\n".join(text.rsplit(b"\n", _CELL_LINES + 1)[-_CELL_LINES - 1 :])
        return self.opening is None and not (self.unclosed or any(line.count(b'"') % 2 for line in tail.splitlines()))

    def _rows(self, lines: Sequence[str], first: int) -> Iterator[tuple[int, str]]:
        opens_a_cell = re.compile(f'(^|{re.escape(self.delimiter)}) *"').search
        for number, line in enumerate(lines, first):
            if not self.unclosed and not (line.count('"') % 2 and opens_a_cell(line)):
                yield number, line
                continue
            self.unclosed = [*self.unclosed, (number, line)]
            joined = "\n".join(text for _, text in self.unclosed)
            if not joined.count('"') % 2 and len(_cells(joined, self.delimiter)) == len(self.header):
                yield self._give_up()[0][0], joined
            elif len(self.unclosed) > _CELL_LINES or not joined.count('"') % 2:
                yield from self._give_up()

    def _give_up(self) -> Sequence[tuple[int, str]]:
        lines, self.unclosed = self.unclosed, ()
        return lines

    def _carefully(self, rows: Iterable[tuple[int, str]]) -> Batch:
        width, found, numbers, unreadable = len(self.header), [], [], []
        for number, line in rows:
            row = _cells(line, self.delimiter)
            if not any(map(str.strip, row)) or line == self.header_line or (line[0] == "#" and len(row) != width):
                continue
            if self.live and list(map(str.strip, row)) == self.header:  # a restarted writer may spell it anew
                continue
            if len(row) > width and not any(map(str.strip, row[width:])):
                del row[width:]
            if len(line) > MOST_BYTES:
                reason, detail = Reason.TOO_LARGE, f"longer than the limit of {MOST_BYTES} bytes"
            elif len(row) != width:
                reason, detail = Reason.MALFORMED, f"{len(row)} cells, where the header has {width}"
            elif "\ufffd" in line and any("\ufffd" in row[at] for at in self._among(self.hints.names)):
                reason, detail = Reason.MALFORMED, "not UTF-8 text; save it so, or give its `encoding` under [input]"
            else:
                found.append(row)
                numbers.append(number)
                continue
            unreadable.append(Rejection(reason, detail, f"{self.name}:{number}", line[:200]))
        return self._batch(list(zip(*found, strict=True)), numbers, unreadable)

    def _batch(self, columns: list[Sequence[str]], numbers: Sequence[int], unreadable: list[Rejection]) -> Batch:
        if columns and self.live:
            self._learn(columns)
        for at in self._among(self.hints.numbers | self.hints.times) if columns else ():
            if (day_first := self.day_first.get(self.header[at])) is None:
                columns[at] = plain_numbers(columns[at], self.decimal)
            else:
                columns[at] = list(map(iso_date, columns[at], repeat(day_first)))
        table = Columns(dict(zip(self.header, columns, strict=False)), len(numbers), nan_is_absent=False)
        return Batch(table, [self.name] * len(numbers), numbers, unreadable=unreadable)

    def _read(self, lines: list[str], first: int) -> Batch:
        delimiter, width = self.delimiter, len(self.header)
        text = delimiter.join(lines)
        regular = set(map(str.count, lines, repeat(delimiter))) == {width - 1} and delimiter != " " and width > 1
        odd = '"' in text or "\ufffd" in text or delimiter * (width - 1) in lines or self.header_line in lines
        if odd or self.live or self.unclosed or not regular or len(text) > MOST_BYTES:
            return self._carefully(self._rows(lines, first))
        cells = text.split(delimiter)
        return self._batch([cells[at::width] for at in range(width)], range(first, first + len(lines)), [])
