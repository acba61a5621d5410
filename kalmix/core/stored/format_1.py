"""From format 1, which held the kernels' structs as they lay in memory, to format 2.

Every number, name and order here is that of release 0.1.0, and none may follow today's code.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from kalmix.config import Config
from kalmix.core.stored import format_1_tracks
from kalmix.engine.stream.stored import Indexes, Snapshot, part, positions, text_column, under, walk
from kalmix.errors import KalmixError

_EVIDENCE_QUANTITIES = {
    "proportion": ("value", "successes", "trials"),
    "rate": ("count", "exposure"),
    "loss": ("price", "return"),
}


def _history(old: Snapshot, keys: NDArray[Any], slots: Indexes) -> tuple[Snapshot, NDArray[Any]]:
    chain, queue, clock = keys["chain"][slots], old["ledger"]["queue"], old["ledger"]["clock"]
    nodes = old["nodes"][walk(old["nodes"]["next"], chain["first"], chain["count"])]
    waiting = walk(keys["newer"], queue["oldest"], queue["length"])
    return {
        **{f"clock.{name}": np.array(clock[name]) for name in clock.dtype.names or () if name != "near"},
        "keys.messages": chain["count"],
        "keys.since_checkpoint": chain["unmarked"],
        "keys.checkpoint_time": chain["marked_at"],
        "keys.trimmed": chain["base"] != 0,
        **{f"keys.{name}": np.full(len(slots), -np.inf) for name in ("held_until", "last_unprompted")},
        "time.lines.newest": np.append(np.nan, np.where(chain["count"], old["nodes"]["time"][chain["head"]], np.nan)),
        **{f"messages.{name}": nodes[name] for name in ("time", "readings", "values")},
        "messages.first_sensor": nodes["sensor"],
        "messages.stop_sensor": nodes["sensor_stop"],
        "messages.has_state": nodes["state"] != 0,
        "silence.key": positions(waiting, slots),
        "silence.heard": keys["heard"][waiting],
        "silence.announced": np.array([*waiting.tolist(), -1].index(queue["cursor"])),
    }, old["states"][nodes["state"][nodes["state"] != 0]]


def _labelled(name: str, labels: list[str], numbers: NDArray[Any]) -> Snapshot:
    return {f"states.{name}": numbers, f"labels.{name}": text_column(labels)}


def _hypothesis(old: Snapshot, config: Any, numbers: NDArray[Any]) -> Snapshot:
    names, words = list(config.prior), old["words"].tolist()
    forms, known, expected, labels, at = [], [], [], [], 0
    for name, sensor in config.sensors.items() or [("", None)]:
        forms.append(form := ("words", "bins", "normal")[int(old["forms"][at])])
        rows = len(words) + 1 if form == "words" else len(sensor.likelihood) if form == "bins" else 2
        known.append(old["forms"][at + 1 : at + rows] == 0 if form == "words" else np.zeros(len(words), bool))
        expected.append(old["forms"][at + 1 + rows] > 0)
        labels.append(f"{name} ({sensor.reports if sensor else 'event'}, {'words' if form == 'words' else 'numbers'})")
        at += rows + 2
    new = _labelled("log_weight", names, numbers[:, : len(names)])
    for at, name in enumerate(("share", "value", "ratio", "time", "due")):
        new |= _labelled(f"sensor_{name}", labels, numbers[:, len(names) + at :: 5])
    return new | {
        "words": text_column(words),
        "sensors.form": text_column(forms),
        "sensors.words": np.array(known),
        "sensors.expected": np.array(expected),
        "log_prior": old["prior"][[sorted(names).index(name) for name in names]],
    }


def _conjugate(old: Snapshot, config: Any, numbers: NDArray[Any]) -> Snapshot:
    (reads, *parameters), names = old["reads"].tolist(), old["numbers"].tolist()
    parts = ["n", "mean", "spread"] if config.kind == "mean" else parameters
    new = {f"states.{name}": numbers[:, at] for at, name in enumerate(("counter", "changes", "changed_at"), 1)}
    for name, at in zip(("believed", "all", "steady", "watch"), count(4, len(parts))):
        labels = names[at:] if name == "watch" else parts if at < len(names) else []
        new |= _labelled(name, labels, numbers[:, at : at + len(labels)])
    return new | _labelled("begun", [reads], numbers[:, :1]) | {"parameters": text_column(parameters)}


def _unknown_time(keys: int, sensors: int) -> Snapshot:
    """Format 1 knew no offsets."""
    floats = {
        ("clock.", ()): "elapsed now pause run_first run_last",
        ("time.wall.", ()): "first last lead led_at",
        ("time.sensors.", (sensors,)): "offset latency",
        ("time.lines.", (keys + 1,)): "newest received step gap_from gap_to",
        ("time.sources.", (0,)): "offset last reading run_lead run_since",
        ("time.events.", (0,)): "offset time",
    }
    integers = (
        "steady run_count run_sensor",
        "is_dated is_proved hurried",
        "",
        "sensor gap_sensor heard",
        "line sensor stopped run_count resumed",
        "sensor",
    )
    new: Snapshot = {"time.events.key": text_column([])}
    for ((prefix, shape), names), more in zip(floats.items(), integers, strict=True):
        unknown = ("now", "newest", "received", "gap_from", "gap_to")
        new |= {prefix + name: np.full(shape, np.nan if name in unknown else 0.0) for name in names.split()}
        new |= {prefix + name: np.full(shape, -1 if name == "heard" else 0, np.int64) for name in more.split()}
    return new


def _evidence(old: Snapshot, config: Any, slots: Indexes) -> Snapshot:
    new, states = _history(old, old["keys"], slots)
    values, keys, numbers = new["messages.values"], old["keys"][slots], states["numbers"]
    new |= under("messages.", {"values": values[:, :-2], "own_time": values[:, -2], "unheard": values[:, -1]})
    new["keys.spoke"] = keys["spoke"]
    new |= {"keys.last_published": keys["gist"], "states.window": states["window"], "states.time": states["time"]}
    if names := {"drift": ("fast", "slow"), "loss": ("periods", "mean", "spread", "last_price")}.get(config.kind):
        return new | {f"states.{name}": numbers[:, at] for at, name in enumerate(names)}
    return new | (_hypothesis if config.kind == "hypothesis" else _conjugate)(old, config, numbers)


def _classifier(old: Snapshot, config: Any, slots: Indexes) -> Snapshot:
    latest, classes, weights = old["latest"][slots], len(config.classes), len(config.features) + 1
    return {
        "class_counts": old["counts"],
        "split_sides": old["sides"],
        "tree_splits": old["paths"],
        **{f"moments.{name}": old["moments"][name] for name in ("count", "mean", "squares")},
        **{f"members.{name}": old["members"][name] for name in ("right", "loss", "weight", "gradients")},
        **{f"units.{name}": old["units"][name] for name in ("seen", "right")},
        "units.weights": old["units"]["numbers"][:, :weights],
        "units.covariance": old["units"]["numbers"][:, weights:],
        **{f"score.{name}": np.array(old["score"][name]) for name in ("labels", "right", "loss")},
        "keys.mark": old["keys"]["mark"][slots] - 1,
        **{
            f"keys.{name}": latest[:, at]
            for at, name in enumerate(("time", "class", "labels", "accuracy", "log_loss"), 2)
        },
        "keys.posterior": latest[:, 7 : 7 + classes],
        "keys.likelihood": latest[:, 7 + classes : 7 + 2 * classes],
        "keys.members": latest[:, 7 + 2 * classes :],
    }


def _quantities(config: Any, sensor: str, codes: list[int]) -> Iterator[str]:
    """The names of a sensor's fields, of which format 1 has only the codes, padded with zeros."""
    if config.kind == "track":
        yield from format_1_tracks.quantities(config.sensors[sensor], codes)
    elif config.kind == "classifier":
        yield from (*config.features, "label")
    elif config.kind == "hypothesis":
        yield from ("value", "likelihood_ratio", *(f"likelihood.{name}" for name in config.prior if 2 in codes))
    else:
        yield from _EVIDENCE_QUANTITIES.get(config.kind, ["value"])[
            : 1 if getattr(config, "reads", "counts") != "counts" else 3
        ]


def _pipeline(old: Snapshot, config: Any) -> Snapshot:
    names = orjson.loads(old["names"].tobytes())
    slots, sensors = np.flatnonzero([key is not None for key in names["keys"]]), names["sensors"] or [""]
    codes, columns = old["fields"].tolist() if "fields" in old else ([[]], [count()])
    wiring = {
        (index, quantity): column
        for index, sensor in enumerate(sensors)
        for quantity, column in zip(_quantities(config, sensor, codes[index]), columns[index], strict=False)
    }
    latches = np.vstack([old["latches"], np.zeros((len(names["keys"]), old["latches"].shape[1]))])
    ids = list(zip(*names["ids"], strict=True)) or [()] * 4
    new: Snapshot = {
        "keys": text_column(names["keys"][slot] for slot in slots.tolist()),
        "sensors": text_column(sensors),
        "wiring.sensor": np.array([sensor for sensor, _ in wiring], np.int64),
        "wiring.quantity": text_column(quantity for _, quantity in wiring),
        "wiring.column": np.array(list(wiring.values()), np.int64),
        "clock.untimed": np.array(names["untimed"]),
        "clock.last_time": old["last_time"],
        **_unknown_time(len(slots), len(sensors)),
        "ids.key": text_column(ids[0]),
        "ids.sensor": np.array(ids[1], np.int64),
        "ids.id": text_column(ids[2]),
        "ids.age": np.array(ids[3], np.int64),
        "alarms": text_column(old["latch_names"].tolist()),
        "keys.alarms": latches[slots],
    }
    if config.kind == "track":
        history, states = _history(old, old["tracks"], slots)
        return new | history | format_1_tracks.tracker(old, config, slots, states)
    return new | (_classifier if config.kind == "classifier" else _evidence)(old, config, slots)


def to_format_2(old: Snapshot, config: Config) -> Snapshot:
    new = {name: column for name, column in old.items() if "/" not in name} | {"format": np.array(2)}
    for name, pipeline in config.pipelines.items():
        if own := part(f"{name}/", old):
            try:
                new |= under(f"{name}/", _pipeline(own, pipeline))
            except (LookupError, ValueError) as error:
                raise KalmixError(f"the snapshot of `{name}` was taken under another config; give that too") from error
    return new
