"""CSV with a header row."""

import csv
from collections.abc import Iterator
from io import BufferedReader

from kalmix.adapters.readers.json_lines import whole_lines
from kalmix.adapters.tables import Batch, Columns, Rejection
from kalmix.engine.reasons import Reason


def cells_of(line: str) -> list[str]:
    """One line by itself, so that a stray quote cannot swallow the lines after it."""
    try:
        return next(csv.reader([line], skipinitialspace=True)) if '"' in line else line.split(",")
    except csv.Error:
        return [line]


def read(file: BufferedReader, name: str) -> Iterator[Batch]:
    header: list[str] = []
    for first, lines in whole_lines(file):
        rows, numbers, unreadable = [], [], []
        for number, line in enumerate(b"\n".join(lines).decode("utf-8-sig", "replace").split("\n"), first):
            if not line.strip(", \r"):
                continue
            row = cells_of(line.rstrip("\r"))
            if not header:
                header = [cell.strip() for cell in row]
            elif len(row) == len(header):
                rows.append(row)
                numbers.append(number)
            else:
                detail = f"{len(row)} cells, where the header has {len(header)}"
                unreadable.append(Rejection(Reason.MALFORMED, detail, f"{name}:{number}", line[:200]))
        table = Columns(dict(zip(header, zip(*rows, strict=True), strict=False)), len(rows), nan_is_absent=False)
        yield Batch(table, [name] * len(rows), numbers, unreadable=unreadable)
