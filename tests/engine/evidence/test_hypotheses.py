"""Hypotheses that change with time, numeric evidence and silence."""

import math
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import expm

from kalmix.adapters.tables import Batch, Records
from tests.engine.evidence.test_basics import sensor
from tests.support import engine, feed_all

STAYS = {"duration": {"yes": 600, "no": 3600}}
GENERATOR = np.array([[-1 / 600, 1 / 600], [1 / 3600, -1 / 3600]])
DYNAMICS = [
    STAYS,
    {"transition": {"interval": 60, "matrix": [[0.9, 0.1], [0.02, 0.98]]}},
    {"half_life": 300},
    {"growth": {"of": "yes", "rate": 0.1, "interval": 600}},
]
QUIET = {"every": 60, "silence": {"yes": 0.3, "no": 0.9}}


def belief(prior=0.2, sensors=None, **settings):
    sensors = {"s": sensor(0.9, 0.2)} if sensors is None else sensors
    return engine(kind="hypothesis", prior={"yes": prior, "no": 1 - prior}, sensors=sensors, **settings)


def chance(subject, *reports):
    messages = [dict(zip(("time", "value", "sensor"), report, strict=False)) for report in reports]
    return feed_all(subject, messages)[-1]["posterior"]["yes"]


def odds(p):
    return p / (1 - p)


@given(st.lists(st.tuples(st.floats(0, 5000), st.booleans()), min_size=1, max_size=12))
def test_durations_give_the_forward_algorithm(steps):
    p, times = np.array([0.2, 0.8]), np.cumsum([dt for dt, _ in steps])
    for dt, (_, on) in zip(np.diff(times, prepend=times[0]), steps, strict=True):
        p = p @ expm(GENERATOR * dt) * ([0.9, 0.2] if on else [0.1, 0.8])
    assert chance(belief(**STAYS), *zip(times, [on for _, on in steps], strict=True)) == pytest.approx(p[0] / p.sum())


def test_a_matrix_applies_once_an_interval():
    expected = np.array([9 / 17, 8 / 17]) @ np.linalg.matrix_power(DYNAMICS[1]["transition"]["matrix"], 3)
    assert chance(belief(**DYNAMICS[1]), (0, "on"), (180, "unknown")) == pytest.approx(expected[0])


def test_a_half_life_goes_half_way_back_to_the_prior():
    assert chance(belief(half_life=300), (0, "on"), (300, "unknown")) == pytest.approx((9 / 17 + 0.2) / 2)


def test_growth_agrees_while_small_and_never_passes_one():
    growth = {"of": "yes", "rate": 0.5}
    assert chance(belief(1e-9, growth=growth), (0, "unknown"), (3 * 86400, "unknown")) == pytest.approx(1.5**3 * 1e-9)
    assert 0.999 < chance(belief(0.9, growth=growth), (0, "unknown"), (20 * 86400, "unknown")) < 1


def test_the_published_quiet_days():
    subject = belief(sensors={"s": sensor(0.56, 0.08)})
    assert chance(subject, *((day, "off") for day in range(20))) * 7.5e6 == pytest.approx(0.735, abs=5e-4)
    assert chance(subject, *((day, "off") for day in range(20, 40))) == pytest.approx(3.8e-14, rel=0.02)


@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_a_state_neither_fades_nor_piles_up(dynamics):
    def after(*reports):
        return odds(chance(belief(sensors={"s": sensor(0.9, 0.2, reports="state")}, **dynamics), *reports))

    nothing = after((0, "unknown"), (3000, "unknown"))
    assert after(*((t, "on") for t in range(0, 3001, 60))) == pytest.approx(4.5 * nothing)
    assert after((0, "on"), (3000, "off")) == pytest.approx(nothing / 8)
    assert after((0, "on"), (3000, "unavailable")) == pytest.approx(nothing)


def test_late_events_are_put_in_their_place_or_rejected():
    subject = belief(lateness=100, **STAYS)
    steady = [(time, "on") for time in range(0, 561, 40)]  # with no gap, for which a backlog would be awaited
    late = chance(subject, *steady, (490, "off"), (100, "off"))
    assert late == chance(belief(**STAYS), *sorted([*steady, (490, "off")]))
    assert subject.rejected == {"late": 1}


def test_one_wild_time_does_not_freeze_a_belief():
    reports = [(1.7e9 + t, "on") for t in range(0, 50, 10)]
    wild, timed = (chance(belief(**STAYS), *reports[:3], (time, "off"), *reports[3:]) for time in (4e9, 1.7e9 + 30))
    assert wild == timed


@pytest.mark.parametrize(("wait", "missed"), [(60, 0), (89, 0), (91, 1), (600, 9), (60_000, 999)])
def test_each_missed_report_is_evidence(wait, missed):
    subject = belief(0.5, {"s": sensor(0.9, 0.2) | QUIET})
    last = feed_all(subject, [{"time": t, "value": "unknown"} for t in (0, wait)])[-1]
    assert last["log_odds"] == pytest.approx(missed * math.log(1 / 3))


def test_a_state_sensor_that_falls_silent_counts_once():
    sensors = {"s": sensor(0.9, 0.2, reports="state") | QUIET, "other": sensor(0.5, 0.5)}
    assert chance(belief(0.5, sensors), (0, "on", "s"), (6000, "on", "other")) == pytest.approx(0.25)


def test_beliefs_drift_out_live_until_they_settle():
    subject = belief(**STAYS)
    first = chance(subject, (0, "on"))
    drifted = [deepcopy(block.columns()) for _ in range(9000) for block in subject.tick(1.0, 0.0) if len(block)]
    times, chances = (np.concatenate([columns[name] for columns in drifted]) for name in ("time", "posterior.yes"))
    np.testing.assert_allclose(chances, [([first, 1 - first] @ expm(GENERATOR * t))[0] for t in times])
    assert (times[0], chances[-1]) == (30, pytest.approx(1 / 7, abs=0.003))
    assert len(times) < 80


def test_a_replay_drifts_only_if_asked():
    messages = [{"time": t, "value": "on"} for t in (0, 350)]
    plain, asked = feed_all(belief(**STAYS), messages), feed_all(belief(refresh=100, **STAYS), messages)
    assert [estimate["time"] for estimate in asked] == [0, 100, 200, 300, 350]
    assert [e["posterior"] for e in plain] == [asked[0]["posterior"], asked[-1]["posterior"]]


@pytest.mark.parametrize(("value", "ratio"), [(-5, 1 / 7), (50, 1), (299.9, 1), (300, 7), ("unavailable", 1)])
def test_bins(value, ratio):
    rows = {name: {"yes": p, "no": 0.8 - p} for name, p in (("dark", 0.1), ("dim", 0.4), ("bright", 0.7))}
    assert odds(chance(belief(0.5, {"s": {"bins": [50, 300], "likelihood": rows}}), (0, value))) == pytest.approx(ratio)


def test_normal_likelihoods():
    normal = {"yes": {"mean": 900, "sigma": 250}, "no": {"mean": 500, "sigma": 100}}
    expected = stats.norm.pdf(640, 900, 250) / stats.norm.pdf(640, 500, 100)
    assert odds(chance(belief(0.5, {"s": {"normal": normal}}), (0, 640))) == pytest.approx(expected)


def test_a_message_may_bring_its_own_ratio():
    subject = belief(0.5, {})
    last = feed_all(subject, [{"likelihood_ratio": ratio} for ratio in (4, 0, -1, 0.5)])[-1]
    assert (last["posterior"]["yes"], subject.rejected) == (pytest.approx(2 / 3), {"impossible_value": 2})


@pytest.mark.parametrize("dynamics", [{}, {"half_life": 100}])
def test_the_shares_add_up_to_the_log_odds(dynamics):
    subject = belief(0.66, {"a": sensor(0.9999, 0.66, reports="state"), "b": sensor(0.9, 0.2)}, **dynamics)
    last = feed_all(subject, [{"time": 0, "sensor": "b", "value": "on"}, {"time": 100, "sensor": "a", "value": "off"}])[
        -1
    ]
    assert last["shares"]["a"] == pytest.approx(math.log(0.0001 / 0.34))
    assert last["log_odds"] == pytest.approx(math.log(odds(0.66)) + sum(last["shares"].values()))
    assert (last["shares"]["b"] < math.log(4.5) / 2) == bool(dynamics)


@pytest.mark.parametrize("always", [False, True])
def test_a_clock_an_hour_ahead_locks_nothing_out(always):
    subject = belief(sensors={"a": sensor(0.6, 0.4), "b": sensor(0.6, 0.4)}, **STAYS)
    wild = [t == 5 or (always and t % 2 and t > 5) for t in range(200)]
    chance(subject, *((1.7e9 + t + 3600 * ahead, "on", "ab"[bool(ahead)]) for t, ahead in enumerate(wild)))
    assert not subject.rejected


def test_a_new_prior_applies_to_the_keys_that_are_kept():
    old, new = belief(0.25), belief(0.75)
    chance(old, (0, "on"))
    new.restore(old.snapshot(), old.config)
    assert chance(new, (1, "off")) == pytest.approx(chance(belief(0.75), (0, "on"), (1, "off")))


def test_the_time_that_the_daemon_was_down_is_not_silence():
    subject = belief(0.5, {"s": sensor(0.9, 0.2) | QUIET})
    for arrival in (1.7e9, 1.7e9 + 600):
        (block,) = subject.process(Batch(Records([{"value": "unknown"}]), arrivals=np.array([arrival]))).estimates
    assert block.columns()["log_odds"][0] == 0
