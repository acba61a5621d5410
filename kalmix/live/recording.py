"""Journal entries into the engine. The daemon, its recovery and a replay all go through `apply`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import orjson

from kalmix.adapters.formats.payloads import MOST_BYTES, UnreadableError, read_line, read_payload
from kalmix.adapters.store.database import Checkpoint, Reader, reading
from kalmix.adapters.store.journal import Entry, Kind, entry
from kalmix.adapters.tables import Batch, Record, Records, Rejection
from kalmix.adapters.transport.mqtt import Delivery
from kalmix.adapters.transport.topics import disjoint
from kalmix.config import Config, parse_config
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.engine.stream.reasons import Reason
from kalmix.errors import nearest
from kalmix.intake.cells import as_text
from kalmix.live.outages import Outage
from kalmix.live.upgrade import RELEASE

_MOST_ROWS = 4096


def filters_of(config: Config) -> list[str]:
    wanted = (pattern for name, pipeline in config.pipelines.items() for pattern in pipeline.all_filters(name))
    return disjoint([*wanted, config.topics.control, *[config.topics.birth] * config.shown_at_home()])


def entry_for(engine: Engine, delivery: Delivery, now: float) -> Entry | None:
    """None for a delivery that means nothing to this engine."""
    (topic, payload, packet_id, _, retained), topics = delivery, engine.config.topics
    if topic == topics.birth and engine.config.shown_at_home():
        return entry(now, Kind.RESTATE, packet_id=packet_id) if payload == b"online" and not retained else None
    if not payload or not (topic == topics.control or engine.subscribes_to(topic)):
        return None  # an empty payload only clears a retained message
    if len(payload) > MOST_BYTES:
        return entry(now, Kind.OVERSIZED, topic, payload[:200], packet_id)
    return entry(now, Kind.RETAINED if retained else Kind.MESSAGE, topic, payload, packet_id)


def entries_for(
    engine: Engine, deliveries: Sequence[Delivery], now: float, outage: Outage | None
) -> list[tuple[Entry, Delivery]]:
    """Of one batch. None of it is acknowledged yet, so a flagged packet id that it holds already is a retry."""
    found, ids = [], set()
    for each in deliveries:
        if not (each.duplicate and each.packet_id in ids) and (new := entry_for(engine, each, now)):
            if outage and (outage.is_queue or each.retained):
                new = new._replace(since=outage.since)
            found.append((new, each))
            ids.add(each.packet_id or None)
    return found


def _batches(entries: Iterator[Entry], by_topic: bool) -> Iterator[Batch]:
    records: list[Record] = []
    topics: list[str] = []
    arrivals: list[float] = []
    waits: list[float | None] = []
    unreadable: list[Rejection] = []

    def batch() -> Batch:
        places = {"topics": topics} if by_topic else {"files": topics}
        stamps = np.array(waits, float) if any(waits) else None
        return Batch(Records(records), arrivals=np.array(arrivals), unreadable=unreadable, stamps=stamps, **places)  # type: ignore[arg-type]

    for time, kind, topic, payload, _, _, since in entries:
        try:
            if kind == Kind.OVERSIZED:
                raise UnreadableError(Reason.TOO_LARGE, f"longer than the limit of {MOST_BYTES} bytes", payload)
            if kind == Kind.UNREADABLE:
                detail, _, line = payload.partition(b"\n")
                raise UnreadableError(Reason.MALFORMED, detail.decode(), line)
            found = read_payload(payload) if by_topic else [read_line(payload)]
        except UnreadableError as error:
            unreadable.append(error.at(topic))
            continue
        records += found
        topics += [topic] * len(found)
        arrivals += [time] * len(found)
        waits += [since] * len(found)
        if len(records) >= _MOST_ROWS:
            yield batch()
            records, topics, arrivals, waits, unreadable = [], [], [], [], []
    if records or unreadable:
        yield batch()


def read_reset(engine: Engine, payload: bytes) -> tuple[str, str]:
    """The pipeline and the key that a control message names."""
    order = read_line(payload)
    pipeline = order.get("pipeline", next(iter(engine.pipelines)) if len(engine.pipelines) == 1 else None)
    if not (key := as_text(order.get("reset"))) or not isinstance(pipeline, str):
        raise UnreadableError(Reason.MALFORMED, 'expected {"pipeline": NAME, "reset": KEY}', payload)
    if pipeline not in engine.pipelines:
        raise UnreadableError(Reason.NO_PIPELINE, f"unknown pipeline; {nearest(pipeline, engine.pipelines)}", payload)
    return pipeline, key


def _obey(engine: Engine, command: Entry) -> Outcome:
    try:
        pipeline, key = read_reset(engine, command.payload)
    except UnreadableError as error:
        return engine.process(Batch(Records([]), topics=[], unreadable=[error.at(command.topic)]))
    return Outcome(Batch(Records([])), engine.reset(pipeline, key))


def apply(engine: Engine, entries: Sequence[Entry]) -> Iterator[Outcome]:
    control = engine.config.topics.control

    def role(each: Entry) -> int | None:
        if each.kind in (Kind.MESSAGE, Kind.RETAINED, Kind.OVERSIZED):
            return None if each.topic == control else Kind.MESSAGE
        return each.kind

    for kind, run in groupby(entries, role):
        if kind is None:
            yield from (_obey(engine, command) for command in run)
        elif kind == Kind.TICK:
            yield from (Outcome(Batch(Records([])), engine.tick(float(tick.payload), tick.time)) for tick in run)
        elif kind == Kind.RESTATE:
            yield from (Outcome(Batch(Records([])), engine.restate()) for _ in run)
        elif kind != Kind.NEW_SESSION:
            yield from map(engine.process, _batches(run, kind == Kind.MESSAGE))


def config_text(config: Config) -> str:
    """All that decides the estimates, as it is stored beside a snapshot."""
    return config.model_dump_json(include={"pipelines", "topics"}, by_alias=True, exclude_unset=True)


def stored_config(checkpoint: Checkpoint) -> Config:
    return parse_config(orjson.loads(checkpoint.config), "the stored config")


def _rerun(reader: Reader, engine: Engine) -> Iterator[Outcome]:
    """The whole recording under another config, from those of its first beliefs that fit."""
    first = reader.checkpoints()[0]
    engine.restore(reader.snapshot(first), stored_config(first))
    for entries in reader.entries(first.position):
        yield from apply(engine, entries)


def replay_state(folder: Path, engine: Engine, say: Callable[[str], None]) -> Iterator[Outcome]:
    """What the daemon published, if `engine` has the daemon's config; else what it would have published."""
    with reading(folder) as reader:
        checkpoints = reader.checkpoints()
        if not checkpoints:
            return
        if checkpoints[0].position:
            say(f"{folder}: {checkpoints[0].position:,} entries have been pruned; starting from the state after them")
        notes = reader.notes()
        earlier = notes.get("release_from", 0) if notes.get("release") == RELEASE else notes.get("position", 0)
        if earlier > checkpoints[0].position:
            say(f"{folder}: another release recorded the entries up to {earlier:,}; their estimates may differ now")
        if stored_config(checkpoints[-1]).pipelines != engine.config.pipelines:
            say(f"{folder} was recorded under another config, so these estimates may differ from the live ones")
            yield from _rerun(reader, engine)
            return
        for checkpoint, following in zip(checkpoints, [*checkpoints[1:], None], strict=True):
            if checkpoint is checkpoints[0] or checkpoint.kept:  # the config may have changed here
                then = Engine(stored_config(checkpoint))
                then.restore(reader.snapshot(checkpoint))
                then.tally, then.on_event = engine.tally, engine.on_event
            for entries in reader.entries(checkpoint.position, following.position if following else None):
                yield from apply(then, entries)


def export(folder: Path) -> Iterator[bytes]:
    """The journal's messages as JSON Lines, in the shape of `mosquitto_sub -F %j`."""
    with reading(folder) as reader:
        for entries in reader.entries(checkpoints[0].position if (checkpoints := reader.checkpoints()) else 0):
            for time, kind, topic, payload, _, _, since in entries:
                if kind not in (Kind.TICK, Kind.NEW_SESSION, Kind.RESTATE, Kind.UNREADABLE):
                    place = {"topic": None, "source": topic} if kind == Kind.RECORD else {"topic": topic}
                    waited = {} if since is None else {"since": since}
                    line = {"tst": time, **waited, **place, "retain": int(kind == Kind.RETAINED)}
                    yield orjson.dumps(line | {"payload": payload.decode(errors="replace")}) + b"\n"
