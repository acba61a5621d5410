"""Split live messages among partitions by their keys."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, groupby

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

    def split(self, entries: Sequence[Entry]) -> list[list[Entry]]:
        """Each partition gets at most one entry for each that is given, in their order."""
        shares: list[dict[int, Entry]] = [{} for _ in range(self.partitioning.count)]
        by_topic: dict[int, list[Record]] = {}
        from_sources: dict[int, list[Record]] = {}
        for at, entry in enumerate(entries):
            is_control = entry.topic == self._engine.config.topics.control
            if entry.kind in (Kind.TICK, Kind.RESTATE) or (is_control and self._is_reset(entry)):
                for share in shares:
                    share[at] = entry
            elif entry.kind in (Kind.MESSAGE, Kind.RETAINED, Kind.RECORD) and not is_control:
                with suppress(UnreadableError):
                    (from_sources if entry.kind == Kind.RECORD else by_topic)[at] = read_payload(entry.payload)
        for found in filter(None, (by_topic, from_sources)):
            records, origins = [*chain(*found.values())], [at for at, own in found.items() for _ in own]
            batch = Batch(Records(records), topics=[entries[at].topic for at in origins] if found is by_topic else None)
            for index, rows in self._rows_by_partition(batch).items():
                for at, own_rows in groupby(sorted(rows), origins.__getitem__):
                    own, entry = [records[row] for row in own_rows], entries[at]
                    shares[index][at] = (
                        entry if len(own) == len(found[at]) else entry._replace(payload=orjson.dumps(own))
                    )
        # The first partition says what is wrong with any that has no other place.
        shares[0] |= {at: entries[at] for at in set(range(len(entries))).difference(*shares)}
        return [[share[at] for at in sorted(share)] for share in shares]
