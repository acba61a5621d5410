"""Estimates into a file, by its extension. A format is one class and one row of `_WRITERS`."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, Protocol

from kalmix.adapters.errors import KalmixError
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import Layout

_WRITERS = {
    **dict.fromkeys(("", ".jsonl", ".ndjson"), ("text", "JsonLines")),
    ".json": ("text", "JsonArray"),
    ".geojson": ("text", "GeoJson"),
    ".csv": ("tabular", "Csv"),
    ".parquet": ("tabular", "Parquet"),
}


class Writer(Protocol):
    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None: ...

    def write(self, blocks: Sequence[Estimates]) -> None: ...

    def close(self) -> None: ...


def writer_for(path: Path | None) -> type[Writer]:
    suffix = path.suffix.lower() if path else ""
    if suffix not in _WRITERS:
        raise KalmixError(f"{path}: cannot write {suffix} files; use one of {', '.join(filter(None, _WRITERS))}")
    module, name = _WRITERS[suffix]
    kind: type[Writer] = getattr(import_module(f"{__name__}.{module}"), name)
    return kind
