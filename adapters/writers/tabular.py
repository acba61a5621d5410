"""CSV and Parquet: a column for each number, under its dotted path, over all the pipelines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import TIME, Choice, Layout, Whole, leaves

_GROUP_ROWS = 1 << 16
_FORMULA = r"^([=+\-@\t\r\n＝＋－＠])"  # noqa: RUF001 - spreadsheets take the wide forms too


def _columns(layout: Layout) -> Iterator[tuple[str, int | Choice]]:
    """Of a covariance, only the upper triangle."""
    seen = set()
    for path, leaf in leaves(layout):
        if not (path.startswith("covariance.") and leaf in seen):
            yield path, leaf
        seen.add(leaf)


def _schema(layouts: Mapping[str, Layout]) -> Any:
    fields = {"time": pa.float64(), "pipeline": pa.string(), "key": pa.string(), "seq": pa.int64()}
    for layout in layouts.values():
        for path, leaf in _columns(layout):
            fields[path] = pa.float64() if isinstance(leaf, int) else pa.scalar(leaf.options[0]).type
            fields[path] = pa.int64() if isinstance(leaf, Whole) else fields[path]
    return pa.schema(fields)


def _table(schema: Any, blocks: Sequence[Estimates]) -> Any:
    tables = []
    for block in blocks:
        numbers = block.numbers.T.copy()
        gaps = ~np.isfinite(numbers)
        arrays = {"time": numbers[TIME], "pipeline": pa.repeat(block.pipeline, len(block)), "seq": block.seq}
        arrays["key"] = pa.array(block.keys, pa.string())
        for path, leaf in _columns(block.layout):
            column = leaf if isinstance(leaf, int) else leaf.column
            values = pa.array(numbers[column], mask=gaps[column] if gaps[column].any() else None)
            arrays[path] = values if isinstance(leaf, int) else pa.array(leaf.options).take(values.cast(pa.int32()))
        own = [arrays[field.name] if field.name in arrays else pa.nulls(len(block), field.type) for field in schema]
        tables.append(pa.table(own, schema=schema))
    return pa.concat_tables(tables).sort_by("seq") if len(tables) > 1 else tables[0]


def _as_text(texts: Any) -> Any:
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")


class Csv:
    """A text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None:
        self._schema = _schema(layouts)
        self._writer = pyarrow.csv.CSVWriter(file, self._schema)

    def write(self, blocks: Sequence[Estimates]) -> None:
        if blocks := [block for block in blocks if len(block)]:
            columns = _table(self._schema, blocks).columns
            safe = [_as_text(column) if column.type == pa.string() else column for column in columns]
            self._writer.write_table(pa.table(safe, schema=self._schema))

    def close(self) -> None:
        self._writer.close()


class Parquet:
    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None:
        self._schema = _schema(layouts)
        self._waiting: list[Any] = []
        # Estimates' floats neither repeat nor compress, so only the other columns are worth the effort.
        others = [field.name for field in self._schema if field.type != pa.float64() or field.name == "time"]
        texts = [field.name for field in self._schema if field.type == pa.string()]
        self._writer = pyarrow.parquet.ParquetWriter(
            file,
            self._schema,
            use_dictionary=texts,
            write_statistics=["time", "seq"],
            compression={name: "snappy" if name in others else "none" for name in self._schema.names},
        )

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
            self._waiting = []

    def write(self, blocks: Sequence[Estimates]) -> None:
        if blocks := [block for block in blocks if len(block)]:
            self._waiting.append(_table(self._schema, blocks))
        if sum(map(len, self._waiting)) >= _GROUP_ROWS or len(self._waiting) > 256:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()
