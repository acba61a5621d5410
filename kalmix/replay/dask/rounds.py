"""A replay on a Dask cluster, a round of pieces at a time, so that neither the log nor its estimates are held whole.

Each partition's state comes back here after a round. So a lost worker costs only the rounds under way.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from kalmix.adapters.formats.pieces import PIECE_BYTES, Piece
from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.core.partitioning import Partitioning, ScannedError
from kalmix.engine.stream.reasons import Reason
from kalmix.replay.dask import stages
from kalmix.replay.dask.stages import Fate, Parcel, Report

_PIECES_A_WORKER = 3  # in a round, unless the state is so large that passing it round would be most of the work
_MOST_PARTITIONS = 16  # each sees every message, so more would add work and save no time


def shared_path(client: Any, path: Path) -> Path | None:
    """Where the workers find this very file, if they do. Else its bytes must travel by way of the scheduler."""
    path = path.resolve()
    own = stages.identity_of(path)
    return path if own and set(client.run(stages.identity_of, path).values()) == {own} else None


class _Reread:
    """A piece, decoded again here only if one of its messages has to be shown."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece

    @cached_property
    def batches(self) -> list[Batch]:
        return list(self._piece.batches())


class _DistantOutcome(Outcome):
    def __init__(self, piece: _Reread, index: int, fates: Sequence[Fate], engine: Engine) -> None:
        super().__init__(Batch(Records([{}] * fates[0].length), topics=[] if fates[0].captured else None))
        self._piece, self._index = piece, index
        for fate in fates:
            self.strays += fate.strays
            for name, rows, messages in fate.readings:
                self.add(engine.pipelines[name], rows, messages)

    def rejection(self, row: int, reason: Reason | None = None) -> Rejection:
        self.batch = self._piece.batches[self._index]
        return super().rejection(row, reason)


class Replay:
    """Gives outcomes, and counts them in `engine`, as if that had done the work. JSON Lines go straight to `text`."""

    def __init__(self, client: Any, engine: Engine, whole: frozenset[str], text: BinaryIO | None, quiet: bool) -> None:
        self._client, self._engine, self._text, self._quiet = client, engine, text, quiet
        self._workers = max(len(client.nthreads()), 1)
        self._partitioning = Partitioning(min(self._workers, _MOST_PARTITIONS), whole)
        name = getattr(text, "name", None)
        self._shared_file = (
            shared_path(client, Path(name)) if isinstance(name, str) and name.endswith(".part") else None
        )
        self._end: Any = 0
        self._reports = [Report() for _ in range(self._partitioning.count)]

    def _submit(self, function: Any, *arguments: Any, priority: int = 0) -> Any:
        return self._client.submit(function, *arguments, pure=False, priority=priority)

    def _read(self, pieces: Iterator[Piece]) -> list[tuple[Piece, Any]]:
        state = sum(rows.nbytes for report in self._reports for rows in report.snapshot.values())
        count = max(_PIECES_A_WORKER * self._workers, state // PIECE_BYTES // 2)
        return [(piece, self._submit(stages.read, self._engine.config, piece)) for piece in islice(pieces, count)]

    def outcomes(self, source: Iterable[Piece]) -> Iterator[Outcome]:
        pieces, engine = iter(source), self._engine
        coming, finishing = self._read(pieces), iter(())
        while taken := coming:
            given = [future for _, future in taken]
            advancing = [
                self._submit(
                    stages.advance,
                    engine.config,
                    self._partitioning,
                    index,
                    Parcel(report.snapshot),
                    *given,
                    priority=2,
                )
                for index, report in enumerate(self._reports)
            ]
            parts = [
                [self._submit(getitem, each, at, priority=3) for each in advancing] for at in range(len(taken) + 1)
            ]
            coming = self._read(pieces)
            yield from finishing
            self._reports = [parcel.content for parcel in self._client.gather(parts.pop())]
            if self._shared_file and not isinstance(self._end, int):
                self._end = self._end.result()  # or each round's tasks would depend on the last's, and all be kept
            if scanned := next((report.scanned for report in self._reports if report.scanned), None):
                raise ScannedError(scanned)
            writing = []
            for at, ((piece, _), own) in enumerate(zip(taken, parts, strict=True)):
                fates = list(zip(*(report.fates[at] for report in self._reports), strict=True))
                written = (
                    None if self._quiet else self._submit(stages.write, engine.seq, bool(self._text), *own, priority=1)
                )
                if written and self._shared_file:
                    start, self._end = self._end, self._submit(stages.end_of, written, self._end, priority=4)
                    written = self._submit(stages.store, written, self._shared_file, start, priority=4)
                writing.append((_Reread(piece), fates, written))
                engine.seq += sum(fate.estimates for batch in fates for fate in batch)
            finishing = self._finish(writing)  # type: ignore[assignment]
        yield from finishing
        engine.tally.estimates = engine.seq
        for report in self._reports:
            for name, totals in report.totals.items():
                engine.tally.elsewhere[name] = engine.tally.elsewhere.get(name, 0) + totals

    def _finish(self, writing: list[tuple[_Reread, Any, Any]]) -> Iterator[Outcome]:
        engine = self._engine
        while writing:
            piece, fates, written = writing.pop(0)
            texts, batches, events = written.result().content if written else ([], [], [])
            if self._text:
                self._text.writelines(texts)
            for line in events if engine.on_event else ():
                engine.on_event(orjson.loads(line))  # type: ignore[misc]
            for index, own in enumerate(fates):
                outcome = _DistantOutcome(piece, index, own, engine)
                for block in batches[index] if batches else ():
                    outcome.estimates.append(replace(block, layout=engine.pipelines[block.pipeline].decisions.layout))
                engine.count(outcome)
                yield outcome
