"""One pipeline, with some settings changed, over a table."""

from copy import deepcopy
from typing import Any

from kalmix.adapters.tables import Batch, Table
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome

type Values = dict[tuple[str, ...], Any]  # by path in the pipeline's table


def run_with(settings: dict[str, Any], values: Values, table: Table) -> Outcome:
    changed = deepcopy(settings)
    for path, value in values.items():
        inner = changed
        for name in path[:-1]:
            inner = inner.setdefault(name, {})
        inner[path[-1]] = value
    return Engine({"pipelines": {"trial": changed}}).process(Batch(table))
