"""One pipeline, with some settings changed, over a table."""

import gc
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from kalmix.adapters.tables import Batch, Table
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome

type Values = dict[tuple[str, ...], Any]  # by path in the pipeline's table

_ROWS = 2048  # an engine makes room for all that a batch could need


def _engine(settings: dict[str, Any], values: Values) -> Engine:
    # The last trial's engine refers to itself. The collector counts objects, not bytes, so would let hundreds pile up.
    gc.collect(1)
    changed = deepcopy(settings)
    for path, value in values.items():
        inner = changed
        for name in path[:-1]:
            inner = inner.setdefault(name, {})
        inner[path[-1]] = value
    return Engine({"pipelines": {"trial": changed}})


def run_with(settings: dict[str, Any], values: Values, table: Table) -> Outcome:
    return _engine(settings, values).process(Batch(table))


def run_in_parts(settings: dict[str, Any], values: Values, table: Table) -> Iterator[tuple[int, Outcome]]:
    """Each part's first row, and its outcome, which is good only until the next."""
    engine = _engine(settings, values)
    for first in range(0, max(len(table), 1), _ROWS):
        yield first, engine.process(Batch(table.take(slice(first, first + _ROWS))))
