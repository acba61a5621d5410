"""Parquet. Only the columns that the config reads are decoded."""

from collections.abc import Iterator
from io import BufferedReader
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.tables import Batch, Cells, Columns

_ROWS = 4096


def _cells(column: Any) -> Cells:
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind):
        coded = column.dictionary_encode()  # keys repeat, so make each text once
        words = np.array([*coded.dictionary.to_pylist(), None], object)
        return np.asarray(
            words[(coded.indices.fill_null(len(words) - 1) if coded.null_count else coded.indices).to_numpy()]
        )
    if pa.types.is_decimal(kind):
        column = column.cast(pa.float64())
    elif pa.types.is_nested(kind) or (
        column.null_count and not (pa.types.is_floating(kind) or pa.types.is_temporal(kind))
    ):
        return list(column.to_pylist())
    return np.asarray(column.to_numpy(zero_copy_only=False))


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    wanted, first = hints.names | {each.partition(".")[0] for each in hints.names}, 1
    try:
        source = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        names = [own for own in source.schema_arrow.names if plain_name(own) in wanted or hints.every_column] or None
        for rows in source.iter_batches(_ROWS, columns=names, use_threads=False):
            table = Columns(dict(zip(rows.schema.names, map(_cells, rows.columns), strict=True)), len(rows), True)
            yield Batch(table, [name] * len(rows), range(first, first + len(rows)))
            first += len(rows)
    except (pa.ArrowException, OSError) as error:
        raise KalmixError(f"{name} cannot be read as Parquet: {error}") from None
