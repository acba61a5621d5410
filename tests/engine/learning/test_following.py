"""Pipelines that read another's estimates."""

import json

import numpy as np
import pytest

from kalmix import ConfigError, Engine
from kalmix.adapters.tables import Batch, Records
from tests.engine.learning.flights import flights
from tests.support import GPS, ROOT, engine, in_batches


def example():
    return Engine.from_file(ROOT / "configs/identify.toml")


def beliefs(messages):
    estimates = map(json.loads, in_batches(example(), messages, 1000).splitlines())
    return [estimate for estimate in estimates if estimate["pipeline"] == "identity"]


def test_the_example_names_unmarked_tracks_and_is_no_surer_than_it_is_right():
    messages, kinds = flights(180, marked=60)
    last = {each["key"]: each["posterior"] for each in beliefs(messages) if any(each["shares"].values())}
    unmarked = list(kinds)[60:]
    right = np.mean([max(last[key], key=last[key].get) == kinds[key] for key in unmarked])
    assert right > 0.9
    assert np.mean([max(last[key].values()) for key in unmarked]) < right + 0.03


def test_batching_and_a_restart_change_nothing():
    messages, _ = flights(16, 30, marked=6)
    whole = in_batches(example(), messages, len(messages))
    assert b'"ended"' in whole
    assert [in_batches(example(), messages, size) for size in (1, 7)] == [whole, whole]
    first, second = example(), example()
    start = in_batches(first, messages[:250], 64)
    second.restore({name: rows.copy() for name, rows in first.snapshot().items()})
    assert start + in_batches(second, messages[250:], 64) == whole


def test_followers_forget_a_track_that_ends_or_is_reset():
    subject, (messages, _) = example(), flights(3, 20, marked=3)
    topics = ["kalmix/in/motion" if "label" in message else "kalmix/in/tracks" for message in messages]
    subject.process(Batch(Records(messages), topics=topics, arrivals=np.array([each["time"] for each in messages])))
    assert subject.rejected == {}
    assert [block.pipeline for block in subject.reset("tracks", "t0") if block] == ["tracks", "motion", "identity"]
    assert [sorted(each.keys) for each in subject.pipelines.values()] == [["t1", "t2"]] * 3
    subject.tick(100, 140.0)
    assert [len(each.keys) for each in subject.pipelines.values()] == [0] * 3


def test_feed_table_goes_through_the_chain():
    messages, _ = flights(6, 20, marked=3)
    table = example().feed_table(
        {n: [each.get(n) for each in messages] for n in ("time", "key", "x", "y", "label")}, "identity"
    )
    assert table["posterior.drone"].tolist() == [each["posterior"]["drone"] for each in beliefs(messages)]


def test_a_reading_is_not_taken_for_the_estimate_of_the_same_name():
    leader = {"kind": "track", "sensors": {"gps": GPS}}
    subject = Engine(
        {"pipelines": {"east": {"kind": "mean", "follows": "air", "fields": {"value": "x"}}, "air": leader}}
    )
    subject.feed({"time": 0, "x": 0, "y": 0})
    track, mean = subject.feed({"time": 1, "x": 30, "y": 0})
    assert (mean["parameters"]["kappa"], mean["mean"]) == (2, pytest.approx(track["x"] / 2))


@pytest.mark.parametrize("step", [0.1, 1.0, 5.0])
def test_a_belief_does_not_depend_on_how_often_a_sensor_repeats_itself(step):
    sensor = {"likelihood": {"on": {"yes": 0.8, "no": 0.4}}, "independent_after": 10}
    subject = engine(kind="hypothesis", prior={"yes": 0.5, "no": 0.5}, sensors={"a": sensor})
    times = np.linspace(0, 20, round(20 / step) + 1)
    assert subject.feed_table({"time": times, "value": ["on"] * len(times)})["log_odds"][-1] == pytest.approx(np.log(8))


def test_an_estimate_that_the_follower_cannot_take_is_reported():
    second = {"kind": "rate", "follows": "a", "fields": {"count": "probability", "exposure": "slow"}}
    subject, details = Engine({"pipelines": {"a": {"kind": "drift"}, "b": second}}), []
    subject.on_reject = details.append
    assert len(subject.feed({"value": 1})) == 1
    assert [(each.place, each.detail) for each in details] == [("an estimate of a", "`count` must be a whole number")]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("b", "a", "makes a cycle: . -> . -> ."),
        ("a", None, "cycle"),
        ("c", None, "unknown pipeline"),
        ("b", None, "have no `value`"),
    ],
)
def test_bad_wiring_is_refused(a, b, message):
    with pytest.raises(ConfigError, match=message):
        Engine({"pipelines": {"a": {"kind": "drift", "follows": a}, "b": {"kind": "drift", "follows": b}}})


def chain(leader=(), follower=()):
    tracks = {"kind": "track", "sensors": {"gps": GPS}, "end_after": 200, **dict(leader)}
    motion = {"kind": "classifier", "follows": "tracks", "features": ["vx"], "classes": ["a", "b"], **dict(follower)}
    return Engine({"pipelines": {"tracks": tracks, "motion": motion}})


def test_a_mistyped_label_is_reported_though_the_tracker_takes_its_row():
    subject, rejections = chain(), []
    subject.on_reject = rejections.append
    assert len(subject.feed({"time": 0, "x": 0, "y": 0, "label": "c"})) == 2
    assert [each.detail for each in rejections] == ["`label` is 'c', not one of a, b"]
    assert subject.rejected == {"bad_value": 1}


def test_a_field_that_another_pipeline_can_read_is_no_fault():
    subject = Engine({"pipelines": {"a": {"kind": "mean"}, "b": {"kind": "proportion"}}})
    assert len(subject.feed({"value": 21.5})) == 1 and not subject.rejected


def test_the_end_of_an_old_track_leaves_the_mark_of_a_new_one():
    subject = chain()
    for time, label in ((0, "a"), (1, None), (1000, "b"), (1001, None), (1002, None)):
        last = subject.feed({"time": time, "key": "t", "x": 0, "y": 0, "label": label})[-1]
    assert last["labels"] >= 5 and subject.pipelines["motion"].snapshot()["class_counts"][1] == 3


def test_marks_name_their_key_and_time_as_the_leaders_messages_do():
    subject = chain({"fields": {"key": "id", "time": {"from": "at", "unit": "ms"}}})
    subject.feed({"at": 1000, "id": "t", "label": "a"})
    last = subject.feed({"at": 2000, "id": "t", "x": 0, "y": 0})[-1]
    assert (last["labels"], last["time"], list(subject.pipelines["motion"].keys)) == (1, 2, ["t"])


@pytest.mark.parametrize("when", [{"statu": "confirmed"}, {"status": "confirm"}])
def test_a_condition_that_no_estimate_could_meet_is_refused(when):
    with pytest.raises(ConfigError, match="did you mean"):
        chain(follower={"when": when})


def test_followers_forget_the_keys_of_a_dropped_leader_and_keep_their_model():
    old, new = chain(), chain({"origin": {"lat": 50, "lon": 8}})
    old.feed({"time": 0, "key": "t", "x": 0, "y": 0, "label": "a"})
    new.forget_followers(new.restore(old.snapshot(), old.config))
    assert new.feed({"time": 1, "key": "t", "x": 0, "y": 0})[-1]["labels"] == 1
