"""`--on-change rebuild`: beliefs worked out again from the journal, under a new config."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kalmix.adapters.store.database import Reader
from kalmix.config import Config
from kalmix.config.base import PipelineBase, SensorBase
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.engine.stream.reasons import Reason
from kalmix.errors import KalmixError
from kalmix.live.recording import apply, stored_config


def _pipeline_as_recorded[Settings: PipelineBase](new: Settings, old: PipelineBase) -> Settings:
    known = set(old.field_names())  # of any other field, the old config said nothing

    def reading_as(now: PipelineBase | SensorBase, then: PipelineBase | SensorBase) -> dict[str, object]:
        fields = {name: source for name, source in now.fields.items() if name not in known}
        fields |= {name: source for name, source in then.fields.items() if name in new.field_names()}
        return {"fields": fields, "subscribe": then.subscribe}

    sensors = {
        name: now.model_copy(update=reading_as(now, old.sensors.get(name, now))) for name, now in new.sensors.items()
    }
    return new.model_copy(update=reading_as(new, old) | {"sensors": sensors})


def _as_recorded(new: Config, old: Config) -> Config:
    """The new config, but finding messages and their fields where they were when the old one recorded them."""
    pipelines = {name: _pipeline_as_recorded(now, old.pipelines.get(name, now)) for name, now in new.pipelines.items()}
    return new.model_copy(update={"pipelines": pipelines, "topics": old.topics})


def _stretches(reader: Reader) -> Iterator[tuple[Config, int, int | None]]:
    """Each config that the journal was recorded under, with the positions after which and until which."""
    checkpoints = reader.checkpoints()
    starts = [
        checkpoint
        for at, checkpoint in enumerate(checkpoints)
        if not at or checkpoint.config != checkpoints[at - 1].config
    ]
    for checkpoint, following in zip(starts, [*starts[1:], None], strict=True):
        yield stored_config(checkpoint), checkpoint.position, following.position if following else None


def _fates(outcome: Outcome, name: str, is_follower: bool) -> Counter[int]:
    """How many messages came to this pipeline, by reason."""
    fates: Counter[int] = Counter()
    for pipeline, _, messages in outcome.readings:
        if pipeline.name == name:
            fates.update(messages["reason"].tolist())
    if is_follower:  # its leader's estimates are messages to it
        made = sum(len(block) for block in outcome.estimates if block.pipeline == name)
        fates[Reason.ACCEPTED] = max(fates[Reason.ACCEPTED], made)
    return fates


def _rejected(fates: Counter[int]) -> str:
    reasons = [f"{count:,} {Reason(reason).label}" for reason, count in fates.most_common() if reason]
    return f"rejected: {', '.join(reasons) or 'none'}"


def rebuild(reader: Reader, engine: Engine, names: Sequence[str]) -> dict[str, str]:
    """Give these pipelines, which had beliefs, new ones. Returns what each was made from."""
    fates: dict[str, Counter[int]] = {name: Counter() for name in names}
    first = reader.checkpoints()[0]
    snapshot, config = reader.snapshot(first), stored_config(first)
    for recorded, after, until in _stretches(reader):
        then = Engine(_as_recorded(engine.config, recorded))
        then.restore(snapshot, config)
        for entries in reader.entries(after, until):
            for outcome in apply(then, entries):
                for name in names:
                    fates[name] += _fates(outcome, name, bool(engine.config.pipelines[name].follows))
        snapshot, config = then.snapshot(), then.config
    if empty := [name for name in names if not fates[name][Reason.ACCEPTED]]:
        raise KalmixError(
            "these beliefs cannot be rebuilt, because the journal holds no message that the new config accepts:\n"
            + "".join(f"  {name} ({_rejected(fates[name])})\n" for name in empty)
            + "Nothing has been touched. Put the config back, or start them afresh with --on-change reset"
        )
    for name in names:
        engine.pipelines[name].restore(then.pipelines[name].snapshot())
    return {
        name: f"rebuilt from {own[Reason.ACCEPTED]:,} of the journal's messages ({_rejected(own)})"
        for name, own in fates.items()
    }
