"""Codes for "no data", impossible readings and empty keys, as real devices send them."""

import pytest

from tests.support import GPS, feed_all, in_batches, tracker

RECEIVER = {"model": "geodetic", "sigma": {"horizontal": 10.0, "speed": 0.5, "course": 5.0}}
FIELDS = {"speed": {"from": "sog", "unit": "kt"}, "sigma_horizontal": "acc"}


def ship(target="vessel"):
    return tracker({"gps": RECEIVER}, target=target, fields=FIELDS)


def fix(time, **changes):
    return {"time": time, "lat": 50 + time * 4.625e-5, "lon": 4.0, "sog": 10.0, "course": 0.0, "acc": 8} | changes


def after(subject, **changes):
    return feed_all(subject, [*map(fix, range(5)), fix(5, **changes), fix(6)])


def left_out(subject):
    return subject.snapshot()["main/sensors.left_out"].sum()


@pytest.mark.parametrize(
    ("sent", "missing", "counted"),
    [
        ({"lat": 0, "lon": 0}, ["lat", "lon", "sog", "course"], 0),
        ({"lat": "0.000", "lon": "-0.0", "acc": -1}, ["lat", "lon", "sog", "course"], 0),
        ({"lat": 91, "lon": 181}, ["lat", "lon"], 0),
        ({"lat": 91, "lon": 181, "sog": 102.3, "course": 360}, ["lat", "lon", "sog", "course"], 0),
        ({"sog": 102.3}, ["sog"], 0),
        ({"sog": -1, "course": -1}, ["sog", "course"], 0),
        ({"course": 360}, ["course"], 0),
        ({"course": 511}, ["course"], 1),
        ({"sog": -50, "course": 1e30}, ["sog", "course"], 2),
        ({"acc": -1}, ["acc"], 1),
    ],
)
def test_a_code_or_an_impossible_reading_is_as_if_absent(sent, missing, counted):
    subject = ship()
    assert after(subject, **sent) == after(ship(), **dict.fromkeys(missing))
    assert (subject.rejected, left_out(subject)) == ({}, counted)
    messages = [*map(fix, range(5)), fix(5, **sent), fix(6)]
    assert in_batches(ship(), messages, 7) == in_batches(ship(), messages, 1)


def test_a_ships_codes_are_real_readings_of_a_car():
    assert after(ship("vehicle"), course=360) != after(ship("vehicle"), course=None)


@pytest.mark.parametrize("place", [{"lat": 0, "lon": 4}, {"lat": 50, "lon": 0}, {"lat": 50, "lon": 181}])
def test_the_equator_and_the_meridians_are_places(place):
    (estimate,) = ship().feed(place)
    assert (estimate["lat"], estimate["lon"] % 360) == pytest.approx((place["lat"], place["lon"]), abs=1e-9)


def test_a_message_with_nothing_sound_is_rejected_with_its_cause():
    subject, told = ship(), []
    subject.on_reject = told.append
    assert feed_all(subject, [fix(0, lat=0, lon=0), {"time": 1, "course": 511}, fix(2, lat=95)]) == []
    assert [each.reason.label for each in told] == ["no_reading", "impossible_value", "impossible_value"]
    assert "0, 0" in told[0].detail


def rows(keys, name="key"):
    return [{"time": time, name: key, "x": 0, "y": 0} for time, key in enumerate(keys)]


@pytest.mark.parametrize("empty", [None, "", "  ", float("nan")])
def test_an_empty_key_joins_no_target_in_a_feed_with_keys(empty):
    messages, subject, told = rows([empty, "a", empty, "default", empty, "b"]), tracker(), []
    subject.on_reject = told.append
    assert [(e["time"], e["key"]) for e in feed_all(subject, messages)] == [
        (0, "default"),
        (1, "a"),
        (3, "default"),
        (5, "b"),
    ]
    assert subject.rejected == {"bad_key": 2} and "`key` is empty" in told[0].detail
    assert len({in_batches(tracker(), messages, size) for size in (1, 2, 6)}) == 1
    assert in_batches(tracker(), messages, 6).count(b"\n") == 4


def test_that_a_feed_has_keys_outlasts_a_restart():
    old, new = tracker(), tracker()
    feed_all(old, rows(["a"]))
    new.restore(old.snapshot())
    assert (new.feed({"time": 1, "x": 0, "y": 0}), new.rejected) == ([], {"bad_key": 1})


def test_a_key_that_the_config_names_may_not_be_blank_even_at_first():
    assert [e["key"] for e in feed_all(tracker(fields={"key": "mmsi"}), rows(["", "", "a"], "mmsi"))] == ["a"]


def test_what_needs_no_key():
    assert [e["key"] for e in feed_all(tracker(), rows(["", None, ""]))] == ["default"] * 3
    subject = tracker({"named": GPS, "lone": GPS})
    feed_all(subject, [rows(["a"])[0] | {"sensor": "named"}, {"time": 1, "sensor": "lone", "x": 0, "y": 0}])
    subject.feed({"time": 2, "sensor": "named", "x": [500.0], "y": [0.0]})
    assert subject.rejected == {}
