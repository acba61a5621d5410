"""Outliers, repeats, silence, late messages and wild clocks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import GPS, feed_all, in_batches, state, tracker, without_seq

NOW = 1.7e9
TWO = {"a": GPS, "b": GPS}


def fixes(times, key="k", speed=100.0, **more):
    return [{"time": NOW + t, "key": key, "x": speed * t, "y": 0.0, **more} for t in times]


def aircraft(sensors=None, **settings):
    return tracker(sensors, target="aircraft", **settings)


def test_an_outlier_gives_the_prediction_flagged():
    wild, empty = fixes(range(12)), fixes(range(12))
    wild[8]["y"], empty[8] = 5000.0, {"time": NOW + 8, "key": "k"}
    ours, predicted = (feed_all(aircraft(tuning=False), each) for each in (wild, empty))  # tuning notes a wild reading
    assert [estimate["outlier"] for estimate in ours] == [t == 8 for t in range(12)]
    np.testing.assert_allclose([state(e) for e in ours], [state(e) for e in predicted], atol=1e-9)


def test_a_bad_first_fix_is_left_behind():
    messages = fixes(range(6))
    messages[0]["y"] = 80_000.0
    np.testing.assert_allclose(state(feed_all(aircraft(), messages)[3]), [300, 0, 100, 0], atol=2)


def test_a_manoeuvre_that_no_mode_allows_is_not_locked_out():
    modes = dict.fromkeys("abc", {"model": "constant_velocity", "noise": 1e-4})  # noqa: RUF024
    back = [{"time": NOW + t, "key": "k", "x": 3000 - 100.0 * (t - 30), "y": 0.0} for t in range(30, 40)]
    estimates = feed_all(tracker(modes=modes), fixes(range(30)) + back)
    assert sum(estimate["outlier"] for estimate in estimates) <= 2
    np.testing.assert_allclose(state(estimates[-1]), [2100, 0, -100, 0], atol=2)


def test_an_impossible_jump_is_believed_only_once_it_lasts():
    for seconds, believed in ((5, False), (15, True)):
        estimates = feed_all(aircraft(), fixes(range(60)) + fixes(range(60, 60 + seconds), y=50_000.0))
        assert (estimates[-1]["y"] > 49_000) == believed


def test_a_sensor_far_noisier_than_its_sigma_is_still_used():
    rng = np.random.default_rng(0)
    messages = [m | {"x": m["x"] + rng.normal(0, 100), "y": rng.normal(0, 100)} for m in fixes(range(300))]
    assert np.mean([estimate["outlier"] for estimate in feed_all(aircraft(), messages)[100:]]) < 0.05


def test_a_repeated_fix_is_counted_once():
    subject = aircraft()
    assert feed_all(subject, fixes([0, 0, 1, 2, 1, 2, 3])) == feed_all(aircraft(), fixes(range(4)))
    assert subject.rejected == {"duplicate": 3}


def test_a_silent_track_coasts_and_ends_by_message_time():
    subject = aircraft()
    estimates = feed_all(subject, fixes(range(5), "gone") + fixes(range(5, 300), "stays"))
    gone = [(e["time"] - NOW, e["status"], round(e["x"], -2)) for e in estimates if e["key"] == "gone"]
    assert gone[1:3] == [(1, "tentative", 100), (2, "confirmed", 200)]
    assert gone[5:] == [(34, "coasting", 3400), (184, "ended", 18400)]
    assert list(subject.pipelines["main"].keys) == ["stays"]


def test_a_key_that_returns_after_a_long_gap_starts_afresh():
    statuses = [estimate["status"] for estimate in feed_all(aircraft(), fixes([0, 1, 2, 5000, 9000, 9001]))]
    assert [s for s in statuses[3:] if s != "coasting"] == ["ended", "tentative", "ended", "tentative", "tentative"]


def test_more_keys_than_the_limit_are_refused_until_one_ends():
    subject = aircraft(max_keys=2)
    feed_all(subject, [*fixes([0], "a"), *fixes([0], "b"), *fixes([0], "c"), *fixes(range(1, 200), "b")])
    assert subject.rejected == {"too_many_keys": 1}
    assert subject.feed(*fixes([200], "c"))


@given(st.integers(0, 2**32), st.sampled_from([0.02, 0.3, 1.5]))
def test_late_messages_end_in_the_state_of_sorted_ones(seed, step):
    rng = np.random.default_rng(seed)
    messages = [m | {"y": rng.normal(0, 10) + 4000 * (rng.random() < 0.15)} for m in fixes(np.arange(200) * step)]
    shuffled = sorted(messages, key=lambda m: m["time"] + rng.uniform(0, 2) * (rng.random() < 0.3))
    late, ordered = aircraft(), aircraft()
    assert in_batches(late, shuffled, 50).count(b"\n") == in_batches(ordered, messages, 50).count(b"\n") == 200
    (last,) = fixes([200 * step])
    assert late.feed(last) == ordered.feed(last)


def test_a_message_beyond_lateness_is_rejected():
    subject = aircraft()
    estimates = feed_all(subject, fixes([*range(10), 7.5, 3.5]))
    assert (len(estimates), estimates[-1]["time"], subject.rejected) == (11, NOW + 9, {"late": 1})


@pytest.mark.parametrize("offset", [90, 3600, 1e6, 6e8, -3600, -NOW])
@pytest.mark.parametrize("always", [False, True])
def test_a_wild_clock_does_not_freeze_expire_or_lock_out(offset, always):
    good, mixed = [], []
    for t in range(300):
        good += fixes([t], "k", sensor="a") + fixes([t], "other", sensor="a")
        mixed += good[-2:]
        if t == 20 or (always and t > 20):
            mixed += fixes([t + 0.5], "k", sensor="b", time=NOW + t + 0.5 + offset)
            mixed += fixes([t + 0.5], "wild", sensor="b", time=NOW + t + 0.5 + offset)

    def on_time(messages):
        estimates = feed_all(aircraft(TWO), messages)
        return [without_seq(e) for e in estimates if e["key"] == "other"], [e for e in estimates if e["key"] == "k"]

    (other, shared), (sound_other, sound_shared) = on_time(mixed), on_time(good)
    assert other == sound_other
    assert {e["time"] for e in shared} >= {e["time"] for e in sound_shared}
    assert "ended" not in {e["status"] for e in shared}
    # A log tells the wild sensor's offset only to within a step, in which the target flies 100 m.
    assert shared[-1]["time"] == pytest.approx(NOW + 299, abs=1)
    assert shared[-1]["x"] == pytest.approx(100 * (shared[-1]["time"] - NOW), abs=60)


@pytest.mark.parametrize("offset", [100, 3600, 6e8])
@pytest.mark.parametrize("at", [0, 1, 10])
def test_one_wild_time_from_the_only_sensor_is_undone(at, offset):
    messages = fixes(range(20))
    messages[at]["time"] += offset
    subject = aircraft()
    estimates = feed_all(subject, messages)
    assert (estimates[-1]["time"], estimates[-1]["status"]) == (NOW + 19, "confirmed")
    assert subject.accepted >= 19
