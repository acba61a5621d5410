import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support import engine, feed_all


def hypothesis(prior, **sensors):
    return engine(kind="hypothesis", prior={"yes": prior, "no": 1 - prior}, sensors=sensors)


def sensor(if_yes, if_no, **settings):
    return {"likelihood": {"on": {"yes": if_yes, "no": if_no}, "off": {"yes": 1 - if_yes, "no": 1 - if_no}}, **settings}


def chances(subject, values):
    return [estimate["posterior"]["yes"] for estimate in feed_all(subject, [{"value": value} for value in values])]


def test_the_published_lab_test():
    found = chances(hypothesis(0.05, lab=sensor(0.95, 0.4)), ["on"] * 10)
    assert [found[0], found[2], found[9]] == pytest.approx([0.11111, 0.41352, 0.99668], abs=1e-5)


def test_a_belief_comes_back_from_near_certainty():
    assert chances(hypothesis(0.3, lab=sensor(0.9, 0.1)), ["on"] * 900 + ["off"] * 900)[-1] == pytest.approx(0.3)


def test_any_number_of_hypotheses():
    likelihood = {"six": {"fair": 1 / 6, "loaded": 0.5, "shy": 0.01}}
    subject = engine(
        kind="hypothesis", prior={"fair": 0.8, "loaded": 0.1, "shy": 0.1}, sensors={"die": {"likelihood": likelihood}}
    )
    weights = np.array([0.8 / 36, 0.1 / 4, 0.1e-4])
    assert list(feed_all(subject, [{"value": "six"}] * 2)[-1]["posterior"].values()) == pytest.approx(
        weights / weights.sum()
    )


def test_a_right_but_surprising_answer():
    assert chances(hypothesis(0.66, s=sensor(0.9999, 0.66, reports="state")), ["off"]) == [
        pytest.approx(0.000571, abs=5e-7)
    ]


def test_a_chatty_state_sensor_counts_once_and_can_be_withdrawn():
    found = chances(hypothesis(0.2, tv=sensor(0.7, 0.4, reports="state")), ["on"] * 1000 + ["unavailable"])
    assert [found[0], found[-2], found[-1]] == pytest.approx([7 / 23, 7 / 23, 0.2])


def test_a_state_sensor_is_late_only_against_its_own_last_report():
    subject = hypothesis(0.5, a=sensor(0.8, 0.2, reports="state"), b=sensor(0.8, 0.2, reports="state"))
    rows = [(100, "a", "on"), (10, "b", "on"), (99, "a", "off"), (50, "a", "off")]
    estimates = feed_all(subject, [dict(zip(("time", "sensor", "value"), row, strict=True)) for row in rows])
    assert [(e["time"], round(e["posterior"]["yes"], 3)) for e in estimates] == [(100, 0.8), (100, 0.941), (100, 0.941)]
    assert subject.rejected == {"late": 1}


@pytest.mark.parametrize("value", ["ON", " on ", True, "true", 1, 1.0, "1", "yes"])
def test_words_are_read_as_people_mean_them(value):
    assert chances(hypothesis(0.5, s=sensor(0.8, 0.2)), [value]) == [pytest.approx(0.8)]
    assert engine(kind="proportion").feed({"value": value})[0]["parameters"] == {"alpha": 2, "beta": 1}


def assert_matches(estimate, distribution):
    assert [estimate["mean"], *estimate["interval"]] == pytest.approx(
        [distribution.mean(), *distribution.interval(0.95)], rel=1e-8
    )


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 500)), min_size=1, max_size=8))
def test_a_proportion_equals_the_batch_posterior(counts):
    subject = engine(kind="proportion", prior={"alpha": 0.5, "beta": 2})
    last = feed_all(subject, [{"successes": s, "trials": s + f} for s, f in counts])[-1]
    assert_matches(last, stats.beta(*np.sum(counts, axis=0) + np.array([0.5, 2])))


@given(st.lists(st.tuples(st.integers(0, 500), st.floats(0, 1e4)), min_size=1, max_size=8))
def test_a_rate_equals_the_batch_posterior(counts):
    last = feed_all(
        engine(kind="rate", prior={"shape": 0.7, "rate": 3}), [{"count": c, "exposure": e} for c, e in counts]
    )[-1]
    shape, rate = np.sum(counts, axis=0) + np.array([0.7, 3])
    assert_matches(last, stats.gamma(shape, scale=1 / rate))


@given(st.lists(st.integers(-1000, 1000), min_size=3, max_size=12, unique=True), st.sampled_from([0, 1e9]))
def test_a_mean_with_no_prior_gives_students_interval(values, offset):
    estimates = feed_all(engine(kind="mean"), [{"value": value + offset} for value in values])
    expected = stats.t(len(values) - 1, np.mean(values), stats.sem(values)).interval(0.95)
    assert np.subtract(estimates[-1]["interval"], offset) == pytest.approx(expected, abs=1e-5)
    assert "interval" not in estimates[0]


def test_survivors_count_as_exposure():
    messages = [{"count": 1, "exposure": t} for t in range(1, 6)] + [{"count": 0, "exposure": 6}] * 100
    assert feed_all(engine(kind="rate", prior={"shape": 1, "rate": 10}), messages)[-1]["parameters"] == {
        "shape": 6,
        "rate": 625,
    }


@pytest.mark.parametrize(
    ("kind", "message", "reason"),
    [
        ("proportion", {"successes": 3, "trials": 2}, "impossible_value"),
        ("proportion", {"successes": 3}, "incomplete"),
        ("proportion", {"value": 0.5}, "bad_value"),
        ("rate", {"count": 1, "exposure": -2}, "impossible_value"),
        ("rate", {"count": 1.5, "exposure": 2}, "impossible_value"),
        ("mean", {"other": 1}, "no_reading"),
    ],
)
def test_impossible_evidence_is_rejected(kind, message, reason):
    subject = engine(kind=kind)
    assert (subject.feed(message), subject.rejected) == ([], {reason: 1})
    assert not subject.pipelines["main"].keys


def test_an_id_is_recognised_within_its_horizon():
    subject = engine(kind="proportion", id_horizon=3)
    assert [len(subject.feed({"message_id": name, "value": 1})) for name in "abacdefa"] == [1, 1, 0, 1, 1, 1, 1, 1]
