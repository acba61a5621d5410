"""The Engine: the one driver behind the library, replay and the daemon."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from kalmix.adapters.tables import Batch, Records, Rejection
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.config import Config, load_config, parse_config
from kalmix.config.base import PipelineBase
from kalmix.core.fast_path import FastPath
from kalmix.core.following import NO_MESSAGES, NO_ROUTE, Route, check_wiring, follow
from kalmix.core.outcome import Outcome
from kalmix.core.partitioning import Partitioning
from kalmix.core.pipeline import Pipeline
from kalmix.core.routing import Router
from kalmix.core.stored import FORMAT, upgraded
from kalmix.core.table import Gathered, as_columns
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import Floats, Snapshot
from kalmix.engine.stream.inbox import all_in_seconds
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.stored import part, texts_in, under
from kalmix.errors import ConfigError, nearest

_TABLE_CHUNK = 4096  # rows at a time, so that a chunk's messages and estimates stay in the processor's cache


@dataclass
class Tally:
    accepted: int = 0
    estimates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    elsewhere: dict[str, Floats] = field(default_factory=dict)  # by pipeline, the totals of other processes


class Engine:
    """Messages in, estimates out. It reads no clock, and the same messages always give the same estimates.

    A bad message raises nothing and changes nothing. It is counted in `rejected` and passed to `on_reject`.
    """

    def __init__(self, config: Config | Mapping[str, Any]) -> None:
        self.config = config if isinstance(config, Config) else parse_config(config)
        self.pipelines = {name: Pipeline(name, settings) for name, settings in self.config.pipelines.items()}
        self.tally = Tally()
        self.on_reject: Callable[[Rejection], object] | None = None
        self.on_event: Callable[[dict[str, Any]], object] | None = None
        self.seq = 0
        self._router = Router(list(self.pipelines.values()))
        self._followers = {name: str(self.config.pipelines[name].follows) for name in self.config.followers()}
        for follower, leader in self._followers.items():
            check_wiring(self.pipelines[follower], self.pipelines[leader])
        self._json = JsonWriter()
        chained = {*self._followers, *self._followers.values()}
        plain = {name: each for name, each in self.pipelines.items() if each.reads_plainly and name not in chained}
        self._fast_paths = {name: FastPath(pipeline) for name, pipeline in plain.items()}
        self.route = self._router.route
        self.subscribes_to = self._router.subscribes_to

    @property
    def accepted(self) -> int:
        return self.tally.accepted

    @property
    def rejected(self) -> Counter[str]:
        return self.tally.rejected

    @property
    def needs_ticks(self) -> bool:
        return any(pipeline.estimator.needs_ticks and pipeline.keys for pipeline in self.pipelines.values())

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        config = load_config(path)
        try:
            return cls(config)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    def feed(self, message: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The estimates that one message leads to, as they would be published."""
        if (
            type(message) is dict
            and (fast_path := self._fast_path_for(message))
            and (numbers := fast_path.take(message)) is not None
        ):
            if estimate := fast_path.plain_estimate(numbers, self.seq + 1):
                self.seq += 1
                self.tally.accepted += 1
                self.tally.estimates += 1
                return [estimate]
            outcome = Outcome(Batch(Records([message])), [fast_path.pipeline.collect(numbers)])
            outcome.add(fast_path.pipeline, None, fast_path.pipeline.plan.inbox.open(1))
            return list(map(orjson.loads, self._json.lines(self._conclude(outcome).estimates)))
        if isinstance(message, Mapping):
            batch = Batch(Records([dict(message)]))
        else:
            batch = Batch(Records([]), unreadable=[Rejection(Reason.MALFORMED, "not a mapping", "", message)])
        return list(map(orjson.loads, self._json.lines(self.process(batch).estimates)))

    def _fast_path_for(self, message: dict[str, Any]) -> FastPath | None:
        name = next(iter(self.pipelines)) if len(self.pipelines) == 1 else message.get("pipeline")
        return self._fast_paths.get(name) if isinstance(name, str) else None

    def feed_table(self, columns: Any, pipeline: str | None = None) -> dict[str, NDArray[Any]]:
        """Feed each row of a data frame, or of a mapping from name to array, in which NaN means absent.

        Returns name to array, with `row`, the input row that each estimate answers. With several pipelines, name one.
        """
        if pipeline not in self.pipelines and (pipeline is not None or len(self.pipelines) > 1):
            raise ValueError(f"name a pipeline to feed; {nearest(pipeline, self.pipelines)}")
        chain = [chosen := self.pipelines[pipeline or next(iter(self.pipelines))]]
        while leader := chain[-1].config.follows:
            chain.append(self.pipelines[leader])
        table, router = as_columns(columns), Router(chain)
        gathered = Gathered(chosen.decisions.layout, len(table))
        for start in range(0, max(len(table), 1), _TABLE_CHUNK):
            blocks = self._process(Batch(table.take(slice(start, start + _TABLE_CHUNK))), router).estimates
            gathered.add(next(block for block in blocks if block.pipeline == chosen.name), start)
        return gathered.columns()

    def process(self, batch: Batch) -> Outcome:
        return self._process(batch, self._router)

    def tick(self, seconds: float, now: float) -> list[Estimates]:
        """Let live time pass, which is what ends a silent track in the daemon. `now` is the wall clock."""
        blocks: list[Estimates] = []
        for name in [*(name for name in self.pipelines if name not in self._followers), *self._followers]:
            blocks += self._passed_on([self.pipelines[name].tick(float(seconds), now).copy()], now)
        return self._number(blocks)

    def reset(self, pipeline: str, key: str) -> list[Estimates]:
        """Forget one key's belief. A track gets its `ended` estimate."""
        if pipeline not in self.pipelines:
            raise ValueError(f"unknown pipeline `{pipeline}`; {nearest(pipeline, self.pipelines)}")
        return self._number(self._passed_on(self.pipelines[pipeline].reset(key), math.nan))

    def restate(self) -> list[Estimates]:
        """A fresh estimate of every belief that Home Assistant shows."""
        return self._number([each.restate() for each in self.pipelines.values() if each.config.shown_at_home()])

    def snapshot(self) -> Snapshot:
        """A copy of the whole state, as arrays of plain numbers."""
        snapshot = {"format": np.array(FORMAT), "seq": np.array(self.seq)}
        for name, pipeline in self.pipelines.items():
            snapshot |= under(f"{name}/", pipeline.snapshot())
        return snapshot

    def restore(self, snapshot: Snapshot, config: Config | None = None) -> dict[str, str]:
        """Into a new engine, from a snapshot taken under `config`, by default its own.

        Returns the pipelines whose beliefs do not fit this engine and were left out, each with the reason.
        """
        snapshot = upgraded(snapshot, config or self.config)
        self.seq, lost = int(snapshot["seq"]), {}
        for name, old in (config or self.config).pipelines.items():
            if not (own := part(f"{name}/", snapshot)):
                raise ValueError(f"the snapshot has no pipeline `{name}`; also give the config that it was taken under")
            if why := misfit(old, self.config.pipelines.get(name)):
                if old.has_one_model or texts_in(own["keys"]):
                    lost[name] = why
            else:
                self.pipelines[name].restore(own)
        return lost

    def forget_followers(self, leaders: Iterable[str]) -> None:
        """Once their beliefs are dropped, a key may come back as another target. A classifier keeps its model."""
        dropped = set(leaders)
        for name, leader in self._followers.items():
            if leader in dropped:
                dropped.add(name)
                for key in list(self.pipelines[name].keys):
                    self.pipelines[name].reset(key)

    def keep_to(self, partitioning: Partitioning, index: int) -> None:
        """Take on only the keys of one partition. Call it after any `restore`."""
        for name, pipeline in self.pipelines.items():
            is_own = partial(partitioning.gives, self.config, index, name)
            pipeline.is_split = name not in partitioning.whole
            pipeline.is_elsewhere = not (pipeline.is_split or is_own(""))
            pipeline.keys.keep_to(is_own)
        self._fast_paths = {}

    def times(self, batch: Batch) -> Floats:
        """Each message's own time in seconds, or NaN."""
        times = reduce(np.fmin, (pipeline.times(batch) for pipeline in self.pipelines.values()))
        return all_in_seconds(np.array(times))

    def folds(self, batch: Batch, times: Floats) -> Floats | None:
        """For those `times`, the seconds to a local one's second meaning, or 0. None if none can have one."""
        found = [own for each in self.pipelines.values() if (own := each.folds(batch, times)) is not None]
        return reduce(np.fmax, found) if found else None

    def warm_up(self) -> None:
        """Load or compile every kernel now, and not at the first message."""
        self._json.lines([pipeline.feed(Batch(Records([])), None, False)[0] for pipeline in self.pipelines.values()])

    def _process(self, batch: Batch, router: Router) -> Outcome:
        outcome = Outcome(batch)
        offered, routes = batch.topics is None and len(router.pipelines) > 1, {}
        for pipeline, rows, addresses in router.route(batch):
            if pipeline.name in self._followers:
                routes[pipeline.name] = rows, addresses
                continue
            estimates, messages = pipeline.feed(batch if rows is None else batch.take(rows), addresses, offered)
            if rows is not None:
                estimates.rows = rows[estimates.rows]
            outcome.estimates.append(estimates)
            outcome.add(pipeline, rows, messages)
        if self._followers:
            self._feed_followers(outcome, routes, offered, math.nan)
        return self._conclude(outcome)

    def _conclude(self, outcome: Outcome) -> Outcome:
        self._number(outcome.estimates)
        self.count(outcome)
        return outcome

    def count(self, outcome: Outcome) -> None:
        accepted = len(outcome.batch) - int(np.count_nonzero(outcome.reasons))
        self.tally.accepted += accepted
        if accepted < len(outcome.batch) or outcome.strays or outcome.overruled():
            self._count_rejections(outcome)

    def _count_rejections(self, outcome: Outcome) -> None:
        counts = enumerate(np.bincount(outcome.reasons).tolist())
        self.rejected.update({Reason(reason).label: count for reason, count in counts if reason and count})
        self.rejected.update(rejection.reason.label for rejection in outcome.strays)
        self.rejected.update(reason.label for _, reason in outcome.overruled())
        if self.on_reject:
            for rejection in outcome.rejections():
                self.on_reject(rejection)

    def _feed_followers(self, outcome: Outcome, routes: Mapping[str, Route], offered: bool, now: float) -> None:
        made = {block.pipeline: block for block in outcome.estimates}
        for name, leader in self._followers.items():
            if leader in made or name in routes:
                pipeline, route = self.pipelines[name], routes.get(name, NO_ROUTE)
                led = made[leader] if leader in made else self.pipelines[leader].no_estimates()
                made[name], messages, refused = follow(pipeline, led, outcome.batch, route, offered, now)
                outcome.estimates.append(made[name])
                outcome.strays += refused
                if name in routes:
                    outcome.add(pipeline, route[0], messages)

    def _passed_on(self, blocks: list[Estimates], now: float) -> list[Estimates]:
        """With what their followers make of them."""
        outcome = Outcome(NO_MESSAGES, blocks)
        if any(blocks):
            self._feed_followers(outcome, {}, False, now)
            self._count_rejections(outcome)
        return outcome.estimates

    def _number(self, blocks: list[Estimates]) -> list[Estimates]:
        self.seq = number(blocks, self.seq)
        self.tally.estimates += sum(map(len, blocks))
        if self.on_event:
            for line in self._json.lines([block.events for block in blocks if block.events]):
                self.on_event(orjson.loads(line))
        return blocks


def number(blocks: list[Estimates], last_seq: int) -> int:
    """By message and then by pipeline, so that `seq` does not depend on batching. Returns the new last one."""
    seq = np.arange(last_seq + 1, last_seq + 1 + sum(map(len, blocks)))
    last_seq += len(seq)
    if len(blocks) > 1:
        seq[np.argsort(np.concatenate([block.rows for block in blocks]), kind="stable")] = seq.copy()
    for block in blocks:
        block.seq, seq = seq[: len(block)], seq[len(block) :]
        if block.events:
            block.events.seq = block.seq[block.events.rows]
    return last_seq


def misfit(old: PipelineBase, new: PipelineBase | None) -> str | None:
    if new is None:
        return "it is no longer in the config"
    now = new.essence()
    changes = (
        f"{name}: {was} before, {now.get(name)} now" for name, was in old.essence().items() if now.get(name) != was
    )
    return next(changes, None)
