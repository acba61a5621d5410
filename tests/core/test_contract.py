"""What holds for every estimator kind. A kind with no entry in `STREAMS` fails here."""

import json

import numpy as np
import pytest

from kalmix import Engine
from kalmix.config.kinds import KINDS
from tests.support import GPS, engine, feed_all, in_batches

LAB = {"likelihood": {"on": {"yes": 0.6, "no": 0.4}, "off": {"yes": 0.4, "no": 0.6}}}
RADAR = {"model": "radar", "position": [0, -900], "sigma": {"range": 10, "azimuth": 1}}

# For each kind: a config, and a maker of readings.
STREAMS = {
    "track": (
        {"target": "aircraft", "end_after": 20, "sensors": {"a": GPS, "b": RADAR}},
        lambda rng: rng.choice(
            [{"x": rng.normal(0, 10), "y": rng.normal(0, 10)}, {"range": rng.normal(900, 10), "azimuth": rng.normal()},
             {"x": 900.0, "y": 0.0}],
            p=[0.5, 0.4, 0.1],
        ),
    ),
    "hypothesis": (
        {"prior": {"yes": 0.2, "no": 0.8}, "sensors": {"a": LAB, "b": LAB | {"reports": "state"}}},
        lambda rng: {"sensor": str(rng.choice(["a", "b"])), "value": str(rng.choice(["on", "off", "unknown"]))},
    ),
    "proportion": ({}, lambda rng: {"successes": int(rng.integers(3)), "trials": 2}),
    "rate": ({}, lambda rng: {"exposure": rng.uniform(0.1, 2), "count": int(rng.poisson(2))}),
    "mean": ({}, lambda rng: {"value": rng.normal(5, 2)}),
    "level": ({}, lambda rng: {"value": rng.normal(5, 2) + 80 * (rng.random() < 0.05)}),
    "categorical": ({"prior": ["a", "b", "c"]}, lambda rng: {"value": str(rng.choice(["a", "b", "c"]))}),
    "drift": ({}, lambda rng: {"value": int(rng.integers(2))}),
    "loss": ({"periods_per_year": 252}, lambda rng: {"price": rng.uniform(90, 110)}),
    "classifier": (
        {"features": ["u", "v"], "classes": ["a", "b", "c"]},
        lambda rng: {"u": rng.normal(), "label": [None, "a", "b", "c"][rng.integers(4)], "v": rng.normal()},
    ),
}  # fmt: skip
TIMED = {"refresh": 1.0, "alarms": {"high": {"above": 0.5}}, "bands": {}}
EXPECTED = {"every": 3.0, "silence": {"yes": 0.3, "no": 0.6}}
VARIANTS = {
    "hypothesis": TIMED
    | {"duration": {"yes": 9, "no": 30}, "sensors": {"a": LAB | EXPECTED, "b": LAB | EXPECTED | {"reports": "state"}}},
    "proportion": TIMED | {"half_life": 5.0, "null": 0.5, "compare_with": "k3", "change": {"false_alarm_every": 10}},
    "rate": TIMED | {"reads": "events", "half_life": 5.0, "null": 1.0},
    "mean": TIMED | {"half_life": 50.0, "null": 5.0, "change": {"false_alarm_every": 10}},
    "level": {"alarms": {"high": {"above": 5.5}}, "bands": {"names": ["low", "high"], "edges": [5]}},
    "classifier": {"learner": ["perceptron", "logistic"], "combine": "grading", "alarms": {"a": {"above": 0.4}}},
    "track": {"alarms": {"east": {"of": "x", "above": 5}}},
}


@pytest.fixture(params=[*KINDS, *(f"{kind} in full" for kind in VARIANTS)])
def kind(request):
    return request.param


def fresh(kind):
    name, _, full = kind.partition(" ")
    return engine(kind=name, **STREAMS[name][0] | (VARIANTS[name] if full else {}))


def stream(kind, count=1500):
    """Keys that come and go, with late messages and repeated ids."""
    rng = np.random.default_rng(0)
    return [
        {
            "time": index / 10 - rng.uniform(0, 3) * (rng.random() < 0.1),
            "key": f"k{index // 100 + rng.integers(12)}",
            "message_id": int(rng.integers(400)),
            **STREAMS[kind.split()[0]][1](rng),
        }
        for index in range(count)
    ]


def test_results_do_not_depend_on_batching(kind):
    messages = stream(kind)
    whole = in_batches(fresh(kind), messages, len(messages))
    assert whole.count(b"\n") > 1000
    assert [in_batches(fresh(kind), messages, size) for size in (1, 7)] == [whole, whole]


def test_a_restored_snapshot_goes_on_alike(kind):
    messages, first, second = stream(kind), fresh(kind), fresh(kind)
    in_batches(first, messages[:700], 64)
    snapshot = {name: array.copy() for name, array in first.snapshot().items()}
    assert not any(array.dtype.hasobject for array in snapshot.values())
    assert second.restore(snapshot) == {}
    assert in_batches(second, messages[700:], 64) == in_batches(first, messages[700:], 64)


def test_feed_table_gives_what_feed_gives(kind):
    messages = stream(kind, 400)
    names = dict.fromkeys(name for message in messages for name in message)
    table = fresh(kind).feed_table({name: [message.get(name) for message in messages] for name in names})
    estimates = feed_all(fresh(kind), messages)
    assert len(table["seq"]) == len(estimates)
    for index, estimate in enumerate(estimates):
        for name, value in estimate.items():
            parts = (
                {f"{name}.{part}": inner for part, inner in value.items()} if isinstance(value, dict) else {name: value}
            )
            assert {column: np.asarray(table[column][index]).tolist() for column in parts} == parts


@pytest.mark.parametrize(
    "junk", [float("nan"), float("inf"), 1e300, 10**400, "junk", "NaN", [[1]], {"a": 1}, b"1"], ids=range(9)
)
def test_a_bad_value_changes_nothing(kind, junk):
    messages = stream(kind, 40)
    spoiled = []
    for message in messages:
        spoiled += [message | {list(message)[-1]: junk}, message | {"time": junk}, message]
    subject, details = fresh(kind), []
    subject.on_reject = details.append
    assert feed_all(subject, spoiled) == feed_all(fresh(kind), messages)
    assert len(details) == subject.rejected.total() >= 80


def test_a_reset_key_starts_afresh(kind):
    subject, (message,) = fresh(kind), stream(kind, 1)
    message = message | {"message_id": None, "label": None}
    (first,) = subject.feed(message)
    assert sum(map(len, subject.reset("main", message["key"]))) == 1
    assert not subject.pipelines["main"].keys
    (again,) = subject.feed(message)
    assert again | {"seq": 1} == first


def test_several_pipelines_share_one_rising_seq():
    config = {"pipelines": {kind: {"kind": kind, **settings} for kind, (settings, _) in STREAMS.items()}}
    streams = [[message | {"pipeline": kind} for message in stream(kind, 100)] for kind in STREAMS]
    messages = [message for turn in zip(*streams, strict=True) for message in turn]
    text = in_batches(Engine(config), messages, 1000)
    estimates = [json.loads(line) for line in text.splitlines()]
    assert [estimate["seq"] for estimate in estimates] == list(range(1, len(estimates) + 1))
    assert {estimate["pipeline"] for estimate in estimates} == set(STREAMS)
    assert in_batches(Engine(config), messages, 3) == text


@pytest.mark.parametrize("spell", [lambda value: value, str, np.float64], ids=["plain", "text", "numpy"])
def test_one_message_at_a_time_gives_what_a_batch_gives(kind, spell):
    messages = [
        {
            name: spell(value) if isinstance(value, float) else value
            for name, value in each.items()
            if name != "message_id"
        }
        for each in stream(kind, 600)
    ]
    for at, odd in enumerate(
        [{"key": True}, {"key": [1]}, {"key": 7}, {"sensor": "?"}, {"time": 10**400}, {"Key": "a"}]
    ):
        messages[50 * at + 9] |= odd
    single, batched, events = fresh(kind), fresh(kind), ([], [])
    single.on_event, batched.on_event = events[0].append, events[1].append
    assert feed_all(single, messages) == list(map(json.loads, in_batches(batched, messages, 64).splitlines()))
    assert (single.tally, events[0]) == (batched.tally, events[1])
    assert sorted(single.pipelines["main"].keys) == sorted(batched.pipelines["main"].keys)


def test_names_that_look_like_code_stay_text():
    names = ["'}; 1/0 #", '"\\\n{key}']
    (estimate,) = Engine({"pipelines": {"'\\": {"kind": "hypothesis", "prior": dict.fromkeys(names, 0.5)}}}).feed(
        {"likelihood_ratio": 3}
    )
    assert (estimate["pipeline"], list(estimate["posterior"])) == ("'\\", names)


def test_one_message_at_a_time_to_named_pipelines_gives_what_a_batch_gives():
    config = {"pipelines": {kind: {"kind": kind, **own} for kind, (own, _) in STREAMS.items()}}
    streams = [[message | {"pipeline": kind, "message_id": None} for message in stream(kind, 150)] for kind in STREAMS]
    messages = [
        {k: v for k, v in each.items() if v is not None} for turn in zip(*streams, strict=True) for each in turn
    ]
    single, batched = Engine(config), Engine(config)
    assert feed_all(single, messages) == list(map(json.loads, in_batches(batched, messages, 64).splitlines()))
    assert single.tally == batched.tally
