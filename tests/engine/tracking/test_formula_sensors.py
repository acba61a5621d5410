"""Formula sensors, headings, TDOA and the iterated update, against NumPy and the built-in sensors."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from tests.engine.tracking.reference import STILL, assert_gaussian, initial, updated
from tests.support import feed_all, in_batches, state, tracker

MEAN, SIGMA = np.array([-300.0, 400, 0, -3]), np.array([3.0, 4, 1, 2])
P = np.diag(SIGMA**2)
CV = {"only": {"model": "constant_velocity", "noise": 0.5}}


def formula(measures, sigma=1.0, **more):
    return {"model": "formula", "measures": measures, "sigma": dict.fromkeys(measures, sigma)} | more


def known(sensor, mean=MEAN, sigma=SIGMA, **settings):
    return tracker({"s": sensor}, modes=STILL, initial=initial(mean, sigma), **settings)


def first(sensor, message, **settings):
    return known(sensor, **{"outliers": "keep"} | settings).feed({"time": 0} | message)[-1]


def assert_same(estimate, other, tolerance=1e-9):
    assert_gaussian(estimate, state(other), np.array(other["covariance"]), tolerance)


def left_out(subject):
    return subject.snapshot()["main/sensors.left_out"].sum()


NO_VALUE = ["sqrt(x)", "1 / (x + 300)", "log(x + 300)", "x ** 0.3", "asin(x)", "exp(-10 * x)"]


@pytest.mark.parametrize("settings", [{}, {"outliers": "keep"}, {"update": "iterated"}], ids=str)
@pytest.mark.parametrize(
    "text", [*NO_VALUE, "max(sqrt(x), 0) + y", "min(0, sqrt(x)) + y", "atan2(sqrt(x), y)", "x if log(x) < 1 else y"]
)
def test_a_reading_with_no_value_is_left_out_and_counted(text, settings):
    subject = known(formula({"odd": text, "north": "y"}), **settings)
    (estimate,) = subject.feed({"time": 0, "odd": 1.0, "north": 402.0})
    assert_gaussian(estimate, *updated(MEAN, P, [2.0], np.eye(4)[1:2], 1.0), 1e-9)
    assert (left_out(subject), estimate["outlier"]) == (1, False)
    (alone,) = subject.feed({"time": 1e-3, "odd": 1.0})
    assert_same(alone, estimate, 1e-2)
    assert (left_out(subject), alone["outlier"]) == (2, False)


def test_a_reading_with_no_value_leaves_other_keys_alone():
    sensor, rng = formula({"east": "x", "north": "y", "root": "sqrt(x)"}), np.random.default_rng(1)
    messages = [
        {"time": t, "key": str(x), "east": rng.normal(x), "north": rng.normal(), "root": rng.normal(abs(x) ** 0.5)}
        for t in range(20)
        for x in (-900, 400, 900, -400, 1600)
    ]
    subjects = [tracker({"s": sensor}, modes=CV) for _ in range(3)]
    assert in_batches(subjects[0], messages, 1) == in_batches(subjects[1], messages, 100)
    assert 34 <= left_out(subjects[0]) == left_out(subjects[1]) <= 40  # those that start a track are not counted
    for estimate in feed_all(subjects[2], messages)[-5:]:
        assert estimate["status"] == "confirmed" and abs(estimate["x"] - int(estimate["key"])) < 3


@pytest.mark.parametrize("turns", [-1, 0, 1, 5])
@pytest.mark.parametrize(
    ("text", "angles", "unit"), [("atan2(x, y)", ["b"], 1), ("degrees(atan2(x, y))", {"b": "deg"}, 180 / np.pi)]
)
def test_an_angle_wraps(text, angles, unit, turns):
    mean, reading = np.array([1.0, -400, 0, 0]), -np.pi + 0.004 + 2 * np.pi * turns
    estimate = first(formula({"b": text}, 0.01 * unit, angles=angles), {"b": reading * unit}, mean=mean)
    H = np.array([[-400, -1, 0, 0]]) / (400**2 + 1)
    assert_gaussian(estimate, *updated(mean, P, [0.004 + np.arctan(1 / 400)], H, 1e-4), 1e-9)


def test_inputs_are_read_from_each_message_and_one_that_is_missing_is_refused():
    subject = known(formula({"along": "a * x + b * y"}, inputs=["a", "b"]), outliers="keep")
    expected = MEAN, P
    for a, b in (1.0, 0.0), (0.6, -0.8):
        H = np.array([[a, b, 0, 0]])
        expected = updated(*expected, H @ MEAN + 2 - H @ expected[0], H, 1.0)
        assert_gaussian(subject.feed({"time": 0, "a": a, "b": b, "along": (H @ MEAN + 2).item()})[-1], *expected, 1e-9)
    assert subject.feed({"time": 1, "a": 1.0, "along": 5.0}) == []
    assert subject.rejected == {"incomplete": 1}


def with_offset(name="offset"):
    sensor = formula({"east": "x", "north": "y", "shifted": f"x + {name}" if name else "x + 7"})
    return tracker({"s": sensor}, modes=CV, states={name: {"start": 1.0, "sigma": 20.0}} if name else {})


SHIFTED = [{"time": t, "east": 2.0 * t, "north": 5.0, "shifted": 2.0 * t + 7} for t in range(40)]


def test_a_state_goes_through_a_snapshot():
    old, new = with_offset(), with_offset()
    assert feed_all(old, SHIFTED[:20])[-1]["states"]["offset"] == pytest.approx(7, abs=0.1)
    assert not new.restore(old.snapshot())
    assert feed_all(new, SHIFTED[20:]) == feed_all(old, SHIFTED[20:])


@pytest.mark.parametrize(("was", "now"), [(None, "offset"), ("offset", None), ("offset", "other")])
def test_a_track_goes_on_when_the_config_gains_or_loses_a_state(was, now):
    old, new = with_offset(was), with_offset(now)
    feed_all(old, SHIFTED[:20])
    assert not new.restore(old.snapshot(), old.config)
    (coasting,) = new.feed(nothing := {"time": 19.5, "east": None})
    assert_same(coasting, old.feed(nothing)[-1])
    assert coasting.get("states") == ({now: 1.0} if now else None)
    assert feed_all(new, SHIFTED[20:])[-1].get("states") == ({now: pytest.approx(7, abs=0.1)} if now else None)


SITE, HEADING = [100.0, -50.0], 250.0
_OFFSET, _TURN = np.array([-298.0, 403.0]) - SITE, np.radians(HEADING)
_AZIMUTH = np.degrees(np.arctan2(*_OFFSET))
_OWN = np.array([[np.cos(_TURN), -np.sin(_TURN)], [np.sin(_TURN), np.cos(_TURN)]]) @ _OFFSET
_POLAR = {"sigma": {"azimuth": 0.2}}
_PLAIN = {"model": "position", "sigma": {"x": 2.0, "y": 2.0}}
MOUNTED = {
    "radar": ({"model": "radar", "position": SITE} | _POLAR, {"azimuth": (_AZIMUTH - HEADING) % 360}),
    "bistatic": (
        {"model": "bistatic", "receiver": SITE, "transmitter": [0.0, 900.0]} | _POLAR,
        {"azimuth": (_AZIMUTH - HEADING) % 360},
    ),
    "position": (_PLAIN | {"position": SITE}, {"x": _OWN[0], "y": _OWN[1]}),
    "formula": (formula({"right": "x", "ahead": "y"}, 2.0, position=SITE), {"right": _OWN[0], "ahead": _OWN[1]}),
}


@pytest.mark.parametrize(
    ("setting", "field"),
    [({"heading": HEADING}, {}), ({"heading": HEADING - 360}, {}), ({"heading": 0.0}, {"sensor_heading": HEADING})],
)
@pytest.mark.parametrize("name", MOUNTED)
def test_a_heading_turns_a_sensors_readings(name, setting, field):
    sensor, message = MOUNTED[name]
    expected = (
        first(sensor, {"azimuth": _AZIMUTH}) if "azimuth" in message else first(_PLAIN, {"x": -298.0, "y": 403.0})
    )
    assert_same(first(sensor | setting, {name: float(value) for name, value in message.items()} | field), expected)


def test_tdoa_pairs_in_one_message_share_their_references_error():
    sites, reference, errors = np.array([[900.0, 0], [0, 1200], [-800, -500]]), np.array([50.0, 60]), [1.5, -2.0, 0.7]
    pair = {"model": "tdoa", "reference": reference.tolist(), "sigma": {"range_difference": 2.0}}
    sensors = {
        f"s{at}": pair | {"position": site.tolist(), "fields": {"range_difference": f"d{at}"}}
        for at, site in enumerate(sites)
    }
    out, back = MEAN[:2] - sites, MEAN[:2] - reference
    far, near = np.linalg.norm(out, axis=1), np.linalg.norm(back)
    message = {f"d{at}": float(value) for at, value in enumerate(far - near + errors)}
    subject = tracker(sensors, modes=STILL, initial=initial(MEAN, SIGMA), outliers="keep")
    H = np.pad(out / far[:, None] - back / near, ((0, 0), (0, 2)))
    expected = updated(MEAN, P, errors, H, 2.0 * (np.eye(3) + 1))
    assert_gaussian(subject.feed({"time": 0} | message)[-1], *expected, 1e-9)


@pytest.mark.parametrize("outliers", ["keep", "reject"])
def test_the_bistatic_sensor_as_formulas_is_the_built_in_one(outliers):
    sigma, rng = {"range": 5.0, "azimuth": 0.5, "range_rate": 0.3}, np.random.default_rng(2)
    built_in = {"model": "bistatic", "receiver": [0.0, 0.0], "transmitter": [2000.0, 0.0], "sigma": sigma}
    measures = {
        "range": "hypot(x, y) + hypot(x - tx, y) - tx",
        "azimuth": "degrees(atan2(x, y))",
        "range_rate": "(x*vx + y*vy) / hypot(x, y) + ((x - tx)*vx + y*vy) / hypot(x - tx, y)",
    }
    written = formula(measures, constants={"tx": 2000.0}, angles={"azimuth": "deg"}) | {"sigma": sigma}
    start, messages = np.array([-300.0, 4000, 20, -10]), []
    for time in range(40):
        legs = start[:2] + time * start[2:] - [[0, 0], [2000, 0]]
        far = np.linalg.norm(legs, axis=1)
        exact = far.sum() - 2000, np.degrees(np.arctan2(*legs[0])) % 360, (legs @ start[2:] / far).sum()
        messages.append({"time": time} | dict(zip(sigma, rng.normal(exact, [*sigma.values()]).tolist(), strict=True)))
    settings = {"modes": CV, "initial": initial(start, SIGMA), "outliers": outliers}
    for own, other in zip(
        *(feed_all(tracker({"s": s}, **settings), messages) for s in (written, built_in)), strict=True
    ):
        assert_same(own, other, 1e-7 if outliers == "keep" else 1e-3)


def test_the_iterated_update_finds_the_most_probable_state_where_the_extended_one_misses():
    sensor = formula({"r": "hypot(x, y)", "b": "atan2(x, y)"}, 0.01, angles=["b"])
    mean, sigma, z = (
        np.array([10.0, 10, 0, 0]),
        np.array([8.0, 8, 1, 1]),
        np.array([np.hypot(2, 18), np.arctan2(2, 18)]),
    )

    def misfit(p):
        return np.append((p - mean[:2]) / 8, (z - [np.hypot(*p), np.arctan2(*p)]) / 0.01)

    best, message = least_squares(misfit, mean[:2]).x, {"r": z[0].item(), "b": z[1].item()}
    extended, iterated = (
        np.linalg.norm(state(first(sensor, message, mean=mean, sigma=sigma, update=update))[:2] - best)
        for update in ("extended", "iterated")
    )
    assert iterated < 0.02 and extended > 2
