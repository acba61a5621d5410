"""One noisy number that moves."""

import json

import jinja2
import numpy as np
import pytest

from kalmix import Engine
from kalmix.config.service import Topics
from kalmix.errors import ConfigError
from kalmix.live.home_assistant import discovery
from tests.support import engine, feed_all


def follow(values, times=None):
    return engine(kind="level").feed_table({"value": values} | ({} if times is None else {"time": times}))


def noise(count, sigma=1.0):
    return np.random.default_rng(0).normal(0, sigma, count)


def inside(table, truth, since=30):
    low, high = table["interval"].T
    return ((low <= truth) & (truth <= high))[since:].mean()


@pytest.mark.parametrize("q", [0.003, 0.1, 1.0])
def test_a_random_walk_is_followed_almost_as_by_the_best_filter(q):
    truth = np.cumsum(np.random.default_rng(1).normal(0, q**0.5, 5000))
    table = follow(truth + noise(5000))
    best = (np.sqrt(q * q + 4 * q) - q) / 2
    assert np.mean((table["mean"] - truth)[30:] ** 2) ** 0.5 < 1.12 * best**0.5
    assert 0.9 < inside(table, truth) < 0.99
    assert np.nanmedian(table["noise"]) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(("scale", "offset", "wait"), [(1e-6, 0, 1), (1e9, 0, 1e-3), (1, 1e9, 3600), (1e90, 0, 1)])
def test_units_do_not_matter(scale, offset, wait):
    values, times = 5 * np.sin(np.arange(400) / 30) + noise(400), np.arange(400.0)
    plain, scaled = follow(values, times), follow(offset + scale * values, wait * times)
    assert (scaled["mean"] - offset) / scale == pytest.approx(plain["mean"], abs=1e-3)
    assert scaled["trend"] / scale * wait == pytest.approx(plain["trend"], abs=1e-3)


def test_the_trend_is_by_the_second_or_with_no_times_by_the_reading():
    times = np.cumsum(np.random.default_rng(1).exponential(60, 500))
    assert follow(0.01 * times + noise(500), times)["trend"][-1] == pytest.approx(0.01, rel=0.1)
    assert follow(0.5 * np.arange(500) + noise(500))["trend"][-1] == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("sigma", [0, 0.1])
@pytest.mark.parametrize("spikes", [[-127], [85, 85], [40, 60], [90, -50, 70], [1e100, -1e100]])
@pytest.mark.parametrize("at", [0, 2, 6, 100])
def test_spikes_are_passed_over(sigma, spikes, at):
    values = 20 + noise(200, sigma)
    values[at : at + len(spikes)] = values[150 : 150 + len(spikes)] = spikes
    table = follow(values)
    assert abs(table["mean"][4 if at > 4 else 12 :] - 20).max() < 0.3
    assert table["outliers"][149 + len(spikes)] == len(spikes)


def test_a_code_that_repeats_is_doubted_for_longer_but_not_for_ever():
    means = follow(np.r_[20 + noise(100, 0.1), [-127] * 15, 20 + noise(3, 0.1)])["mean"]
    assert means[[109, 114, 117]] == pytest.approx([20, -127, 20], abs=0.3)


@pytest.mark.parametrize(("size", "sigma", "within"), [(1e6, 1, 3), (-10, 1, 3), (3, 1, 8), (100, 0, 3), (1, 0, 3)])
def test_steps_are_followed(size, sigma, within):
    truth = np.repeat([20, 20 + size, 20], 100)
    errors = abs(follow(truth + noise(300, sigma))["mean"] - truth)
    assert errors.reshape(3, 100)[1:, within - 1 :].max() <= (1.6 * sigma or 0.25 * min(size, 1))


def test_readings_with_no_noise_are_given_back():
    assert (follow(np.full(50, 7.3))["mean"] == 7.3).all()
    assert (follow(np.zeros(50))["mean"] == 0).all()
    ramp = np.r_[np.zeros(50), np.arange(100.0)]
    assert follow(ramp)["mean"][54:] == pytest.approx(ramp[54:], abs=0.1)


@pytest.mark.parametrize("start", [0, 20])
@pytest.mark.parametrize("sigma", [0.05, 0.3])
def test_the_interval_allows_for_coarse_rounding(start, sigma):
    truth = start + np.arange(3000) / 300
    table = follow(np.round(truth + noise(3000, sigma)))
    assert inside(table, truth, 500) > 0.9  # by when the rounding has shown
    assert abs(table["mean"] - truth).max() < 1


@pytest.mark.parametrize("factor", [30, 1 / 30])
def test_a_change_of_noise_is_learned(factor):
    table = follow(noise(2000) * np.repeat([1, factor], [300, 1700]))
    assert table["noise"][400 if factor > 1 else -1] == pytest.approx(factor, rel=0.3)


def test_an_outage_does_not_throw_a_trend_far():
    times = np.r_[np.arange(200.0), 1e5 + np.arange(50)]
    truth = np.minimum(0.2 * times, 50)
    assert abs(follow(truth + noise(250), times)["mean"] - truth)[200:].max() < 12


def test_a_late_reading_is_put_in_its_place():
    messages = [{"time": at / 2, "value": value} for at, value in enumerate(noise(40))]
    swapped = [*messages[:30], messages[31], messages[30], *messages[32:]]
    assert feed_all(engine(kind="level"), swapped)[-1] == feed_all(engine(kind="level"), messages)[-1]


def test_one_reading_has_no_interval():
    (estimate,) = engine(kind="level").feed({"value": 3})
    assert estimate["mean"] == 3
    assert "interval" not in estimate


def test_it_follows_another_pipeline():
    second = {"kind": "level", "follows": "a", "fields": {"value": "trend"}}
    subject = Engine({"pipelines": {"a": {"kind": "level"}, "b": second}})
    last = feed_all(subject, [{"pipeline": "a", "time": at, "value": 2 * at} for at in range(100)])[-1]
    assert (last["pipeline"], last["mean"]) == ("b", pytest.approx(2, abs=0.01))


def test_a_spike_raises_no_alarm_and_a_step_does():
    subject, events = engine(kind="level", alarms={"hot": {"above": 30}}), []
    subject.on_event = events.append
    values = noise(100, 0.2) + np.repeat([20, 85, 20, 35], [40, 2, 38, 20])
    feed_all(subject, [{"time": at, "value": value} for at, value in enumerate(values)])
    assert [(event["event"], event["time"]) for event in events] == [("hot", 82)]


def test_home_assistant_is_told_the_unit_and_class():
    subject = engine(kind="level", home_assistant=True, unit="°C", device_class="temperature")
    (estimate,) = subject.feed({"value": 21.5})
    ((_, payload),) = discovery(Topics(), subject.pipelines["main"], "k", "state")
    entity = json.loads(payload)
    assert (entity["unit_of_measurement"], entity["device_class"]) == ("°C", "temperature")
    assert jinja2.Template(entity["value_template"]).render(value_json=estimate) == "21.5"


def test_refresh_is_refused():
    with pytest.raises(ConfigError, match="only when it is read"):
        engine(kind="level", refresh=5)
