"""Deal live messages out to partitions by their keys."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import orjson

from kalmix.adapters.formats.payloads import UnreadableError, read_payload
from kalmix.adapters.store.journal import Entry, Kind
from kalmix.adapters.tables import Batch, Cells, Record, Records
from kalmix.core.engine import Engine
from kalmix.core.partitioning import Partitioning, whole_pipelines
from kalmix.intake.keys import as_key
from kalmix.live.recording import read_reset

log = logging.getLogger("kalmix")


class Partitioner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.partitioning = Partitioning(engine.config.jetstream.partitions, frozenset())
        self.keep_whole(whole_pipelines(engine.config))

    def keep_whole(self, names: Iterable[str]) -> None:
        whole = self.partitioning.whole.union(names).intersection(self._engine.pipelines)
        self.partitioning = replace(self.partitioning, whole=whole)
        self._of = {name: lru_cache(1 << 18, True)(partial(self._partition, name)) for name in self._engine.pipelines}

    def _partition(self, pipeline: str, cell: object) -> int:
        return self.partitioning.of(self._engine.config, pipeline, as_key(cell) or "")

    def _partitions(self, pipeline: str, cells: Cells) -> list[int]:
        try:
            return list(map(self._of[pipeline], cells))
        except TypeError:  # a list for a key, which a worker will reject
            return [self._partition(pipeline, cell) for cell in cells]

    def _rows_by_partition(self, batch: Batch) -> dict[int, set[int]]:
        found = defaultdict(set)
        for pipeline, rows, addresses in self._engine.route(batch):
            cells, has_scan = pipeline.glance(batch if rows is None else batch.take(rows), addresses)
            if has_scan and pipeline.name not in self.partitioning.whole:
                log.info("a pipeline has scans, so it stays whole from now on", extra={"pipeline": pipeline.name})
                self.keep_whole([pipeline.name])
            numbers = range(len(batch)) if rows is None else rows.tolist()
            for row, index in zip(numbers, self._partitions(pipeline.name, cells), strict=True):
                found[index].add(row)
        return found

    def _is_reset(self, command: Entry) -> bool:
        try:
            return bool(read_reset(self._engine, command.payload))
        except UnreadableError:
            return False

    def deal(self, entries: Sequence[Entry]) -> list[list[Entry]]:
        """Each partition gets at most one entry for each that is given, in their order."""
        hands: list[dict[int, Entry]] = [{} for _ in range(self.partitioning.count)]
        records: list[Record] = []
        origins: list[int] = []
        sizes: dict[int, int] = {}
        for at, entry in enumerate(entries):
            is_control = entry.topic == self._engine.config.topics.control
            if entry.kind in (Kind.TICK, Kind.RESTATE) or (is_control and self._is_reset(entry)):
                for hand in hands:
                    hand[at] = entry
                continue
            try:
                found = [] if is_control or entry.kind == Kind.OVERSIZED else read_payload(entry.payload)
            except UnreadableError:
                found = []
            if not found:  # the first partition says what is wrong with it
                hands[0][at] = entry
            records += found
            origins += [at] * (sizes.setdefault(at, len(found)))
        batch = Batch(Records(records), topics=[entries[at].topic for at in origins])
        for index, rows in self._rows_by_partition(batch).items():
            parts = defaultdict(list)
            for row in sorted(rows):
                parts[origins[row]].append(records[row])
            for at, own in parts.items():
                hands[index][at] = (
                    entries[at] if len(own) == sizes[at] else entries[at]._replace(payload=orjson.dumps(own))
                )
        return [[hand[at] for at in sorted(hand)] for hand in hands]
