"""A batch's cells under the names that the config uses."""

from collections.abc import Iterable
from typing import Any

from kalmix.adapters.formats.hints import plain_name
from kalmix.adapters.tables import Batch, Cells
from kalmix.config.base import TOPIC_PREFIX


def _part(topic: str, levels: list[int]) -> str | None:
    parts = topic.split("/")
    return "/".join(parts[level] for level in levels) if all(-len(parts) <= n < len(parts) for n in levels) else None


class Names:
    """Those that a pipeline reads. A message's name in another letter case, or with other spaces, stands for one."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact = set(names)
        self._by_plain = {plain_name(name): name for name in sorted(self.exact)}

    def strays(self, present: Iterable[Any]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for own in present:
            if own not in self.exact and isinstance(own, str) and (name := self._by_plain.get(plain_name(own))):
                found.setdefault(name, []).append(own)
        return found


class View:
    def __init__(self, batch: Batch, names: Names) -> None:
        self._batch, self._strays = batch, names.strays(batch.table.names)
        self.nan_is_absent = batch.table.nan_is_absent

    def __len__(self) -> int:
        return len(self._batch)

    def column(self, name: str) -> Cells | None:
        table, topics = self._batch.table, self._batch.topics
        if name.startswith(TOPIC_PREFIX):
            levels = [int(level) for level in name.removeprefix(TOPIC_PREFIX).split()]
            return None if topics is None else [_part(topic, levels) for topic in topics]
        cells = table.column(name)
        for stray in sorted(self._strays.get(name, ())):
            other = table.column(stray)
            if cells is not None and other is not None:
                other = [b if a is None else a for a, b in zip(cells, other, strict=True)]
            cells = other
        return cells
