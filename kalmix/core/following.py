"""A pipeline that follows another: it takes that one's estimates as messages, in turn with its own."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.formats.hints import plain_name
from kalmix.adapters.tables import Batch, Cells, Columns, Indexes, Record, Records, Rejection, Table
from kalmix.core.outcome import Outcome
from kalmix.core.pipeline import Address, Pipeline
from kalmix.engine.stream.estimates import Estimates, joined
from kalmix.engine.stream.estimator import TIME, leaves
from kalmix.engine.stream.inbox import ANY_SENSOR
from kalmix.engine.stream.reasons import QUIET, Reason
from kalmix.errors import ConfigError, nearest
from kalmix.intake.cells import as_text

# The rows of a batch that are for a pipeline, and their addresses.
type Route = tuple[Indexes | None, Sequence[Address] | None]
NO_ROUTE: Route = np.empty(0, np.intp), None
NO_MESSAGES = Batch(Records([]))


def _as_objects(cells: Cells | None, table: Table) -> NDArray[Any]:
    if cells is None:
        return np.full(len(table), None)
    own = np.fromiter(cells if getattr(cells, "dtype", np.dtype(object)).kind in "OM" else cells.tolist(), object)  # type: ignore[union-attr]
    if table.nan_is_absent:
        own[[isinstance(cell, float) and math.isnan(cell) for cell in own]] = None
    return own


class _Woven:
    """Messages and estimates as one table. A field that the estimates have is read only from them."""

    nan_is_absent = False

    def __init__(self, own: Table, led: Table, order: Indexes, when: Mapping[str, Any]) -> None:
        self._own, self._led, self._order, self._when = own, led, order, when
        self._taken = set(map(plain_name, led.names))
        self.names = [*led.names, *(name for name in own.names if plain_name(str(name)) not in self._taken)]

    def __len__(self) -> int:
        return len(self._order)

    def column(self, name: str) -> Cells | None:
        own, led = None if plain_name(name) in self._taken else self._own.column(name), self._led.column(name)
        if led is not None and name in self._when:  # a condition on the estimates does not shut out the messages
            own = [self._when[name]] * len(self._own)
        if own is None and led is None:
            return None
        return np.concatenate([_as_objects(own, self._own), _as_objects(led, self._led)])[self._order]

    def records(self) -> list[Record]:
        records = [*self._own.records(), *self._led.records()]
        return [records[at] for at in self._order]

    def take(self, rows: Indexes | slice) -> Table:
        order = self._order[rows]
        is_own = order < len(self._own)
        own, led = self._own.take(order[is_own]), self._led.take(order[~is_own] - len(self._own))
        return _Woven(own, led, np.argsort(np.argsort(~is_own, kind="stable")), self._when)


def check_wiring(follower: Pipeline, leader: Pipeline) -> None:
    offered = dict(leaves(leader.decisions.layout))
    wanted, config = follower.plan.reading_names(), follower.config
    missing = [name for name in wanted if name not in offered and name != config.source("label")[0]]
    if missing and (config.has_one_model or len(missing) == len(wanted)):
        hint = "; `speed` needs an `origin`" * (missing[0] == "speed")
        raise ConfigError(
            f"pipelines.{follower.name}.follows: the estimates of {leader.name} have no `{missing[0]}`; "
            + nearest(missing[0], offered)
            + hint
        )
    for name, value in config.when.items():
        entry = f"pipelines.{follower.name}.when.{name}"
        if name not in offered:
            raise ConfigError(f"{entry}: the estimates of {leader.name} have no `{name}`; {nearest(name, offered)}")
        options = [str(as_text(option)) for option in getattr(offered[name], "options", [value])]
        if as_text(value) not in options:
            raise ConfigError(f"{entry}: is never `{value}`; {nearest(value, options)}")


def _fields(led: Estimates, wanted: Iterable[str]) -> Mapping[str, Cells]:
    columns, plain = led.columns(), set(map(plain_name, wanted))
    for path, leaf in leaves(led.layout):
        if path not in columns and isinstance(leaf, int):
            columns[path] = led.numbers[:, leaf]
    envelope = ("time", "key", "pipeline", "seq")
    return {name: cells for name, cells in columns.items() if plain_name(name) in plain and name not in envelope}


def _up_to_an_end(led: Estimates) -> NDArray[np.bool_]:
    """Which estimates are an end, or have one after them that the same message caused."""
    ends = np.flatnonzero(led.ended())
    next_ends_row = np.append(led.rows[ends], -1)[np.searchsorted(ends, np.arange(len(led)))]
    return np.asarray(next_ends_row == led.rows)


def follow(
    pipeline: Pipeline, led: Estimates, batch: Batch, route: Route, offered: bool, now: float
) -> tuple[Estimates, NDArray[Any], list[Rejection]]:
    """The estimates, the batch's messages as read, and those of the leader's estimates that were rejected.

    An estimate comes just after the message that caused it, so batching cannot change the order. A track's end comes
    before, because the message that brought it on may be the first of a new track under that key.
    """
    rows, addresses = route
    own = batch if rows is None else batch.take(rows)
    causes = np.concatenate([np.arange(len(own)) if rows is None else rows, led.rows])
    order = np.lexsort((np.concatenate([np.ones(len(own)), 2 * ~_up_to_an_end(led)]), causes))
    estimates = Batch(
        Columns(_fields(led, pipeline.plan.names.exact), len(led), nan_is_absent=True),
        files=[f"an estimate of {led.pipeline}"] * len(led),
    )

    def woven(mine: Any, blank: Any, theirs: Any) -> Any:
        return np.concatenate([np.full(len(own), blank) if mine is None else mine, theirs])[order]

    whole = Batch(
        _Woven(own.table, estimates.table, order, pipeline.config.when) if len(own) else estimates.table,
        topics=own.topics and woven(np.array(own.topics, object), None, np.full(len(led), "", object)),
        arrivals=woven(
            own.arrivals, math.nan, np.full(len(led), now) if batch.arrivals is None else batch.arrivals[led.rows]
        ),
        stamps=woven(own.stamps, math.nan, led.numbers[:, TIME]),
    )
    places = [*(addresses or [(ANY_SENSOR, "")] * len(own)), *((ANY_SENSOR, key) for key in led.keys.tolist())]
    places = [places[at] for at in order.tolist()]
    ends = np.flatnonzero(woven(None, False, led.ended())).tolist()
    blocks: list[Estimates] = []
    read: list[NDArray[Any]] = []
    for end, stop in pairwise([-1, *ends, len(whole)]):
        if end >= 0:
            for block in pipeline.reset(places[end][1]):
                blocks.append(replace(block.copy(), rows=np.full(len(block), end)))
            read.append(np.zeros(1, read[0].dtype))
        block, messages = pipeline.feed(whole.take(slice(end + 1, stop)), places[end + 1 : stop], offered)
        blocks.append(replace(block.copy(), rows=block.rows + end + 1))
        read.append(messages.copy())
    found, messages = joined(blocks), np.concatenate(read)[np.argsort(order)]
    found.rows = causes[order][found.rows]
    passed_on = Outcome(estimates)
    passed_on.add(pipeline, None, messages[len(own) :])
    return found, messages[: len(own)], list(passed_on.rejections(but=(*QUIET, Reason.NO_READING)))
