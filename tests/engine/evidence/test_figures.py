"""Each published figure against scipy, and by simulation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from kalmix.engine.evidence.quantiles import beta_exceeds, quantiles
from tests.support import engine, feed_all


def last(messages, **pipeline):
    return feed_all(engine(**pipeline), messages)[-1]


def runs(values, name="value", **more):
    """A column for each key."""
    steps, keys = values.shape
    table = {"time": np.repeat(np.arange(steps), keys), "key": np.tile(np.arange(keys), steps), name: values.ravel()}
    return table | {column: np.full(values.size, value) for column, value in more.items()}


def test_quantiles_agree_with_scipy_at_every_size():
    a, b = 10 ** np.random.default_rng(0).uniform(-0.5, 8, (2, 3000))
    levels = np.array([0.001, 0.025, 0.95])
    np.testing.assert_allclose(quantiles(a, b, levels), stats.beta.ppf(levels, a[:, None], b[:, None]), rtol=1e-7)
    np.testing.assert_allclose(quantiles(a, None, levels), stats.gamma.ppf(levels, a[:, None]), rtol=1e-7)


@pytest.mark.parametrize(
    "counts", [(1, 1, 2, 5), (1, 40, 3, 30), (8503, 36199, 8280, 37211), (101, 900, 130, 880), (2, 3, 500, 900)]
)
def test_the_chance_that_one_proportion_exceeds_another(counts):
    first, second = stats.beta(*counts[:2]), stats.beta(*counts[2:])
    expected, _ = integrate.quad(lambda u: first.sf(second.ppf(u)), 0, 1)
    assert beta_exceeds(*np.array(counts, float)[:, None])[0] == pytest.approx(expected, abs=1e-5)


def test_keys_are_compared_with_the_baseline():
    rows = [("b", 3, 4.0), ("a", 9, 5.0), ("b", 0, 1.0)]
    subject = engine(kind="rate", prior={"shape": 1, "rate": 1}, compare_with="a")
    estimates = feed_all(subject, [dict(zip(("key", "count", "exposure"), row, strict=True)) for row in rows])
    expected, _ = integrate.quad(lambda u: stats.gamma.sf(stats.gamma.ppf(u, 10), 4), 0, 1)
    assert [estimate.get("exceeds") for estimate in estimates] == [None, None, pytest.approx(expected)]


def test_the_published_null_experiment():
    estimate = last([{"value": False}] * 100, kind="proportion")
    assert (estimate["half_maximum"], estimate["upper_bound"]) == pytest.approx((0.0069075, 0.029225), rel=2e-5)
    assert estimate["predictive"]["success"] == pytest.approx(1 / 102)
    assert "half_maximum" not in last([{"value": False}, {"value": True}], kind="proportion")


def test_the_bound_after_no_failure():
    estimate = last([{"count": 0, "exposure": 1000}], kind="rate", prior={"shape": 1, "rate": 1000})
    assert estimate["upper_bound"] == pytest.approx(0.001498, abs=5e-7)


@pytest.mark.parametrize(
    ("pipeline", "message", "parameters"),
    [
        ({"kind": "proportion", "prior": {"mean": 0.1, "strength": 20}}, {"value": 1}, [3, 18]),
        ({"kind": "rate", "prior": {"mean": 4, "strength": 2}}, {"count": 1, "exposure": 1}, [9, 3]),
        ({"kind": "mean", "prior": {"mean": 5, "strength": 4, "sigma": 2}}, {"value": 5}, [5, 5, 2.5, 8]),
        ({"kind": "categorical", "prior": {"a": 0.75, "b": 0.25}, "strength": 8}, {"value": " B"}, [6, 3]),
    ],
)
def test_a_prior_as_a_mean_and_a_strength(pipeline, message, parameters):
    assert list(last([message], **pipeline)["parameters"].values()) == pytest.approx(parameters)


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=30))
def test_categories_equal_the_batch_posterior(values):
    estimates = feed_all(engine(kind="categorical", prior=["a", "b", "c"]), [{"value": value} for value in values])
    counts = np.array([values.count(name) for name in "abc"])
    assert list(estimates[-1]["mean"].values()) == pytest.approx(stats.dirichlet.mean(counts + 1))
    assert estimates[-1]["interval"]["a"] == pytest.approx(
        stats.beta.interval(0.95, counts[0] + 1, counts[1:].sum() + 2)
    )
    orders = math.factorial(len(values)) / np.prod([math.factorial(count) for count in counts], dtype=float)
    together = stats.dirichlet_multinomial.pmf(counts, [1, 1, 1], len(values)) / orders
    assert sum(estimate["surprise"] for estimate in estimates) == pytest.approx(-math.log2(together))


def test_surprise_and_predictions():
    batch = last([{"successes": 7, "trials": 9}], kind="proportion", prior={"alpha": 2, "beta": 5})
    assert batch["surprise"] == pytest.approx(-math.log2(stats.betabinom.pmf(7, 9, 2, 5)))
    settings = {"prior": {"shape": 3, "rate": 2}, "horizon": 4, "risks": {"many": {"more_than": 10, "exposure": 4}}}
    counted, ahead = last([{"count": 5, "exposure": 1}], kind="rate", **settings), stats.nbinom(8, 3 / 7)
    assert counted["surprise"] == pytest.approx(-math.log2(stats.nbinom.pmf(5, 3, 2 / 3)))
    assert [*counted["predictive"].values(), counted["risks"]["many"]] == pytest.approx(
        [ahead.mean(), ahead.std(), ahead.sf(10)]
    )
    *_, before, after = feed_all(engine(kind="mean"), [{"value": value} for value in (1, 2, 6, 9)])
    student = stats.t(2, 3, math.sqrt(7 * 4 / 3))
    assert before["predictive"]["interval"] == pytest.approx(student.interval(0.95))
    assert after["surprise"] == pytest.approx(-math.log2(student.pdf(9)))


def test_forgetting_halves_the_data_and_keeps_the_prior():
    messages = [{"time": 0, "successes": 8, "trials": 12}, {"time": 60, "value": "unknown"}]
    assert last(messages, kind="proportion", half_life=60)["parameters"] == pytest.approx({"alpha": 5, "beta": 3})
    faded = last([{"time": 0, "value": 0}, {"time": 60, "value": 3}], kind="mean", half_life=60)
    assert faded["mean"] == pytest.approx(2)


def test_a_rate_from_event_times_or_a_counter_that_resets():
    prior = {"shape": 1, "rate": 1}
    events = last([{"time": 3600 * hour} for hour in (0, 1, 1, 5)], kind="rate", reads="events", per="h", prior=prior)
    assert events["parameters"] == {"shape": 4, "rate": 6}
    readings = [{"time": 10 * step, "count": count} for step, count in enumerate((100, 104, 104, 2, 5))]
    assert last(readings, kind="rate", reads="counter", prior=prior)["parameters"] == {"shape": 10, "rate": 41}


def test_a_fading_rate_of_steady_events_is_their_rate():
    estimate = last([{"time": 10.0 * step} for step in range(3000)], kind="rate", reads="events", half_life=2000)
    assert estimate["mean"] == pytest.approx(0.1, rel=0.005)


def test_p_values():
    test = last([{"successes": 16, "trials": 50}], kind="proportion", null=0.2)["test"]
    above, below = (stats.binomtest(16, 50, 0.2, side).pvalue for side in ("greater", "less"))
    assert list(test.values()) == pytest.approx([above, below, 2 * above, 1 / 51 / stats.binom.pmf(16, 50, 0.2)])
    test = last([{"count": 3, "exposure": 4}], kind="rate", null=2)["test"]
    assert [test["p_above"], test["p_below"]] == pytest.approx([stats.poisson.sf(2, 8), stats.poisson.cdf(3, 8)])
    values = [2.3, 1.9, 3.1, 2.8, 2.2]
    test = last([{"value": value} for value in values], kind="mean", null=2)["test"]
    expected = [stats.ttest_1samp(values, 2, alternative=side).pvalue for side in ("greater", "less", "two-sided")]
    assert list(test.values())[:3] == pytest.approx(expected)


def streams(kind, truth, steps, rng):
    shape = (steps, len(truth))
    if kind == "rate":
        return runs(rng.poisson(truth, shape), "count", exposure=1.0)
    return runs((rng.random(shape) < truth).astype(int) if kind == "proportion" else rng.normal(truth, 3, shape))


@pytest.mark.parametrize("kind", ["proportion", "rate", "mean"])
def test_intervals_cover_at_their_stated_rate(kind):
    rng = np.random.default_rng(0)
    truth = rng.random(6000) if kind == "proportion" else rng.gamma(2, 1, 6000)
    subject = engine(kind=kind, **({"prior": {"shape": 2, "rate": 1}} if kind == "rate" else {}))
    out = subject.feed_table(streams(kind, truth, 12, rng))
    low, high = out["interval"][-6000:].T
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.009)
    if kind != "mean":
        assert np.mean(truth < out["upper_bound"][-6000:]) == pytest.approx(0.95, abs=0.009)


@pytest.mark.parametrize("kind", ["proportion", "rate", "mean"])
def test_the_bayes_factor_may_be_read_after_every_message(kind):
    def ever_rejects(truth):
        out = engine(kind=kind, null=0.3).feed_table(streams(kind, np.full(400, truth), 400, np.random.default_rng(0)))
        return np.mean((out["test.bayes_factor"].reshape(400, 400) >= 20).any(axis=0))

    assert ever_rejects(0.3) <= 0.05
    assert ever_rejects(1.3 if kind == "mean" else 0.5) > 0.95


@pytest.mark.parametrize(
    ("kind", "before", "after"), [("proportion", 0.2, 0.5), ("rate", 3.0, 1.0), ("mean", 0.0, 6.0)]
)
def test_change_alarms_keep_their_false_rate_and_find_a_change(kind, before, after):
    rng, subject = np.random.default_rng(0), engine(kind=kind, change={"false_alarm_every": 1000})
    steady = subject.feed_table(streams(kind, np.full(200, before), 1000, rng))["changes"][-200:]
    assert steady.sum() <= 200
    changed = streams(kind, np.full(200, after), 150, rng)
    out = subject.feed_table(changed | {"time": changed["time"] + 1000})
    assert np.mean(out["changes"][-200:] > steady) > 0.95
    assert np.median(out["changed_at"][-200:]) == pytest.approx(1000, abs=5)
    assert np.median(out["mean"][-200:]) == pytest.approx(after, rel=0.1)


def test_a_few_wild_values_are_no_change():
    values = np.random.default_rng(0).normal(size=(400, 1))
    values[200:204] = 50
    assert engine(kind="mean", change={}).feed_table(runs(values))["changes"][-1] == 0


def test_the_two_rate_estimator():
    estimates = feed_all(engine(kind="drift", rates=[0.5, 0.1]), [{"value": bit} for bit in (1, 1, 0)])
    assert [estimate["probability"] for estimate in estimates] == pytest.approx([0.65, 0.735, 0.4865])
    assert estimates[-1]["surprise"] == pytest.approx(-math.log2(0.265))


@pytest.mark.parametrize("field", ["price", "return"])
def test_the_published_exposure_to_loss(field):
    z = stats.zscore(np.random.default_rng(0).normal(size=60), ddof=1)
    growth = 0.07 / 12 + 0.15 / math.sqrt(12) * z
    values = 100 * np.exp(np.cumsum([0, *growth])) if field == "price" else np.expm1(growth)
    estimate = last([{field: value} for value in values], kind="loss", periods_per_year=12, wealth=1e6)
    assert (estimate["probability_of_loss"], estimate["value_at_risk"]) == pytest.approx((0.12119, 161_992), rel=5e-5)


def test_the_predictive_value_at_risk_allows_for_short_histories():
    growth = np.random.default_rng(0).normal(0.005, 0.04, (36, 8000))
    out = engine(kind="loss", periods_per_year=12).feed_table(runs(np.expm1(growth[:24]), "return"))
    lost = -np.expm1(growth[24:].sum(axis=0))
    assert np.mean(lost > out["predictive.value_at_risk"][-8000:]) == pytest.approx(0.05, abs=0.008)
    assert np.mean(lost > out["value_at_risk"][-8000:]) > 0.08


def test_a_price_must_be_positive():
    subject = engine(kind="loss", periods_per_year=12)
    assert feed_all(subject, [{"price": 0}, {"price": -3}, {"return": -1}]) == []
    assert subject.rejected == {"impossible_value": 3}


def test_a_glitch_does_not_blind_the_watch_for_change():
    values = np.random.default_rng(0).normal(size=(300, 100)) + 3.0 * (np.arange(300) >= 100)[:, None]
    values[50] = 1000
    assert np.mean(engine(kind="mean", change={}).feed_table(runs(values))["changes"][-100:] > 0) >= 0.99


def test_a_wrong_prior_is_no_change():
    subject = engine(kind="rate", prior={"mean": 1, "strength": 100}, change={"false_alarm_every": 1e6})
    assert subject.feed_table(streams("rate", [3.0], 3000, np.random.default_rng(0)))["changes"][-1] == 0


def test_the_baseline_fades_too():
    messages = [{"time": 0, "key": "a", "successes": 90, "trials": 100}, {"time": 900, "key": "b", "value": "unknown"}]
    assert last(messages, kind="proportion", half_life=10, compare_with="a")["exceeds"] == pytest.approx(0.5)


def test_a_counter_that_dips_has_not_been_reset():
    readings = [{"time": step, "count": count} for step, count in enumerate((1000, 1010, 1009, 1020))]
    assert last(readings, kind="rate", reads="counter")["parameters"]["shape"] == 20.5


def test_quantiles_are_scipys_for_parameters_of_any_size():
    from scipy import special

    from kalmix.engine.evidence.quantiles import quantiles

    a, b = np.exp(np.random.default_rng(0).uniform(-2, 16, (2, 5000)))
    levels = np.array([0.025, 0.95, 0.975])
    assert quantiles(a, b, levels) == pytest.approx(special.betaincinv(a[:, None], b[:, None], levels), rel=1e-8)
    assert quantiles(a, None, levels) == pytest.approx(special.gammaincinv(a[:, None], levels), rel=1e-8)
