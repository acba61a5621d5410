"""CSV and its kin, as people save them."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from io import BufferedReader
from itertools import chain, repeat

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.formats.lines import whole_lines
from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.formats.spelling import date_speller, find_decimal, plain_numbers
from kalmix.adapters.tables import Batch, Columns, Rejection
from kalmix.engine.stream.reasons import Reason

_DELIMITERS = (",", ";", "\t", "|", " ")
_PREAMBLE = 60  # lines in which the header must come
_CELL_LINES = 20  # that a quoted cell may span, so that a stray quote cannot swallow the file
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def cells_of(line: str, delimiter: str = ",") -> list[str]:
    if '"' not in line:
        return line.split(delimiter) if delimiter != " " else line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _names(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in cells_of(line.lstrip("# "), delimiter)]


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


class _Sheet:
    """Everything about a file that its first lines show."""

    def __init__(self, lines: Sequence[str], name: str, hints: Hints) -> None:
        known, index, self._delimiter = _find_header(lines, hints)
        self._name, self._header_line = name, lines[index]
        self._header, self.skip = _names(lines[index], self._delimiter), index + 1
        if not known and (hints.columns or all(map(_NUMBER.fullmatch, self._header))):
            if not hints.columns and len(self._header) > 1:
                raise KalmixError(f"{name} has no header row; name its columns with `columns` under [input]")
            self._header, self._header_line, self.skip = list(hints.columns or ["value"]), "", index
        plain = list(map(plain_name, self._header))
        if twice := [own for own in self._header if plain_name(own) in hints.names and self._header.count(own) > 1]:
            raise KalmixError(f"{name}:{index + 1}: two columns are named `{twice[0]}`")
        self._used = [at for at, own in enumerate(plain) if own in hints.names]
        sample = [cells_of(line, self._delimiter) for line in lines[self.skip :] if line.strip()]
        if sum(len(row) == len(plain) + 1 and bool(row[-1].strip()) for row in sample) > len(sample) / 2:
            self._header.insert(0, "")  # R writes no name above its row names
            self._used = [at + 1 for at in self._used]
        kinds = {at: plain_name(self._header[at]) for at in self._used}
        self._numbers = [at for at, own in kinds.items() if own in hints.numbers | hints.times]
        cells = {at: [row[at] for row in sample if len(row) > at] for at in self._numbers}
        numbers = [cell for column in cells.values() for cell in column if _NUMBER.fullmatch(cell)]
        self._decimal = hints.decimal or find_decimal(numbers, self._delimiter)
        self._dates = {at: date_speller(cells[at], name) for at, own in kinds.items() if own in hints.times}
        self._open: list[tuple[int, str]] = []  # the lines of a row whose quote is not yet closed

    def _rows(self, lines: Sequence[str], first: int) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(lines, first):
            if not self._open and not (line.count('"') % 2 and re.search(f'(^|{re.escape(self._delimiter)}) *"', line)):
                yield number, line
                continue
            self._open.append((number, line))
            joined = "\n".join(text for _, text in self._open)
            if not joined.count('"') % 2 and len(cells_of(joined, self._delimiter)) == len(self._header):
                yield self._open[0][0], joined
                self._open = []
            elif len(self._open) > _CELL_LINES or not joined.count('"') % 2:
                yield from self._give_up()

    def ends_in_a_cell(self, lines: Sequence[str]) -> bool:
        """After these further lines."""
        deque(self._rows(lines, 0), 0)
        return bool(self._open)

    def _give_up(self) -> Iterator[tuple[int, str]]:
        lines, self._open = self._open, []
        yield from lines

    def _carefully(self, rows: Iterator[tuple[int, str]]) -> Batch:
        width, found, numbers, unreadable = len(self._header), [], [], []
        for number, line in rows:
            row = cells_of(line, self._delimiter)
            if not any(map(str.strip, row)) or line == self._header_line or (line[0] == "#" and len(row) != width):
                continue
            if len(row) > width and not any(map(str.strip, row[width:])):
                del row[width:]
            if len(line) > MOST_BYTES:
                reason, detail = Reason.TOO_LARGE, f"longer than the limit of {MOST_BYTES} bytes"
            elif len(row) != width:
                reason, detail = Reason.MALFORMED, f"{len(row)} cells, where the header has {width}"
            elif "\ufffd" in line and any("\ufffd" in row[at] for at in self._used):
                reason, detail = Reason.MALFORMED, "not UTF-8 text; save it so, or give its `encoding` under [input]"
            else:
                found.append(row)
                numbers.append(number)
                continue
            unreadable.append(Rejection(reason, detail, f"{self._name}:{number}", line[:200]))
        return self._batch(list(zip(*found, strict=True)), numbers, unreadable)

    def _batch(self, columns: list[Sequence[str]], numbers: Sequence[int], unreadable: list[Rejection]) -> Batch:
        for at in self._numbers if columns else ():
            spell = self._dates.get(at)
            columns[at] = list(map(spell, columns[at])) if spell else plain_numbers(columns[at], self._decimal)
        table = Columns(dict(zip(self._header, columns, strict=False)), len(numbers), nan_is_absent=False)
        return Batch(table, [self._name] * len(numbers), numbers, unreadable=unreadable)

    def _read(self, lines: list[str], first: int) -> Batch:
        delimiter, width = self._delimiter, len(self._header)
        text = delimiter.join(lines)
        regular = set(map(str.count, lines, repeat(delimiter))) == {width - 1} and delimiter != " " and width > 1
        odd = '"' in text or "\ufffd" in text or delimiter * (width - 1) in lines or self._header_line in lines
        if odd or self._open or not regular or len(text) > MOST_BYTES:
            return self._carefully(self._rows(lines, first))
        cells = text.split(delimiter)
        return self._batch([cells[at::width] for at in range(width)], range(first, first + len(lines)), [])

    def batches(self, chunks: Iterator[tuple[int, list[str]]]) -> Iterator[Batch]:
        yield from (self._read(lines, first) for first, lines in chunks)
        yield self._carefully(self._give_up())


def _decoded(lines: list[bytes]) -> list[str]:
    return b"\n".join(lines).decode(errors="replace").split("\n")


def _chunks(file: BufferedReader, start: int = 1) -> Iterator[tuple[int, list[str]]]:
    return ((first, _decoded(lines)) for first, lines in whole_lines(file, start))


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    chunks = _chunks(file)
    sample: list[str] = []
    for _, lines in chunks:  # from a pipe, the header and a row may take several reads
        sample += lines
        known, index, _ = _find_header(sample, hints)
        if len(sample) > (index + 1 if known else _PREAMBLE):
            break
    if any(map(str.strip, sample)):
        sheet = _Sheet(sample, name, hints)
        yield from sheet.batches(chain([(sheet.skip + 1, sample[sheet.skip :])], chunks))


def read_rest(head: BufferedReader, file: BufferedReader, first: int, name: str, hints: Hints) -> Iterator[Batch]:
    """From line `first` on, given the start of the file."""
    return (
        read(file, name, hints)
        if first == 1
        else _Sheet(next(_chunks(head))[1], name, hints).batches(_chunks(file, first))
    )


def rest_of_row(head: bytes, text: bytes, file: BufferedReader, is_first: bool, name: str, hints: Hints) -> bytes:
    """What must be read after `text`, which began with a row or with the file, for it to end with one."""
    tail = b"\n".join(text.rsplit(b"\n", _CELL_LINES + 1)[-_CELL_LINES - 1 :])
    if not any(line.count(b'"') % 2 for line in tail.splitlines()):
        return b""
    sheet, rest = _Sheet(_decoded(head.removeprefix(BOM_UTF8).splitlines()), name, hints), b""
    lines = _decoded(text.splitlines())[sheet.skip * is_first :]
    while sheet.ends_in_a_cell(lines) and (line := file.readline(MOST_BYTES + 1)):
        rest, lines = rest + line, _decoded(line.splitlines())
    return rest
