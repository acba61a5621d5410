"""What every model owes: a right Jacobian, a simulation that its filter agrees with, and a start with no help."""

import numpy as np
import pytest

from kalmix import Engine
from kalmix.adapters.tables import Records
from kalmix.config import parse_config
from kalmix.core.pipeline import Pipeline
from kalmix.engine.tracking.models.measurement import SENSORS
from kalmix.engine.tracking.models.motion import MOTIONS
from kalmix.errors import ConfigError
from kalmix.replay.dask.pool import one_by_one
from kalmix.workbench import fit_track
from kalmix.workbench.scenario import Scenario
from kalmix.workbench.world import World

SITES = [[0, 0], [900, -100], [100, 800], [1000, 900]]
START = {"position": [400, 300], "velocity": [3, 2]}
STRAIGHT = {"model": "constant_velocity", "noise": 0.01}
FIXES = [{"sigma": {"x": 2, "y": 3}}]
# For each model, sensors that together determine a position.
SENSOR_EXAMPLES = {
    "position": [{"position": [50, -20], "heading": 30, "sigma": {"x": 2, "y": 3, "vy": 0.5}}],
    "geodetic": [{"sigma": {"horizontal": 3}}],
    "radar": [{"position": [50, -20], "heading": 200, "sigma": {"range": 2, "azimuth": 0.3, "range_rate": 0.2}}],
    "bistatic": [
        {
            "receiver": [0, 0],
            "transmitter": [900, 0],
            "carrier": 1e9,
            "sigma": {"range": 2, "azimuth": 0.3, "doppler": 1},
        }
    ],
    "tdoa": [{"position": site, "reference": SITES[0], "sigma": {"range_difference": 2}} for site in SITES[1:]],
    "signal": [{"position": site, "power": -40, "sigma": {"rssi": 0.1}} for site in SITES],
    "formula": [
        {
            "position": site,
            "heading": 220,
            "measures": {"turn": "degrees(atan2(x, y))", "far": "gain * hypot(x, y)"},
            "inputs": ["gain"],
            "angles": {"turn": "deg"},
            "sigma": {"turn": 0.3, "far": 4},
        }
        for site in SITES[:2]
    ],
}
# Each required setting takes its value from here, by name.
SETTINGS = {"noise": 0.01, "turn_rate": 2.0, "sigma": 1.0, "time_constant": 4.0}
MORE = {
    "formula": {"acceleration": {"x": "-k * vx * hypot(vx, vy)", "y": "0.1 * sin(x / 50)"}, "constants": {"k": 0.01}}
}


def tracker(model, sensors, mode=STRAIGHT, **more):
    own = {f"s{at}": {"model": model, **sensor} for at, sensor in enumerate(sensors)}
    origin = {"origin": {"lat": 50, "lon": 8}} if model == "geodetic" else {}
    return {
        "pipelines": {"p": {"kind": "track", "dimensions": 2, "sensors": own, "modes": {"m": mode}, **origin, **more}}
    }


def with_sensor(name):
    return tracker(name, SENSOR_EXAMPLES[name])


def with_motion(name):
    required = {own: SETTINGS[own] for own, setting in MOTIONS[name].settings.items() if setting.is_required}
    return tracker("position", FIXES, {"model": name, **required, **MORE.get(name, {})})


def pipeline_of(settings):
    return Pipeline("p", parse_config(settings).pipelines["p"])


def simulated(settings, targets=20, duration=30, **target):
    """The messages, and the truth by key and time."""
    sensors = {
        name: {"inputs": dict.fromkeys(own.get("inputs", ()), "2 + sin(t)")}
        for name, own in settings["pipelines"]["p"]["sensors"].items()
    }
    flights = {f"t{at}": START | {"mode": "m"} | target for at in range(targets)}
    scenario = {"config": "", "duration": duration, "pipeline": "p", "targets": flights, "sensors": sensors}
    moments = list(World(Scenario.model_validate(scenario), parse_config(settings), 1, 0.0).moments())
    truth = {(row["key"], row["time"]): row for moment in moments for row in moment.truth}
    return [message for moment in moments for message in moment.messages], truth


def assert_starts_and_is_consistent(settings, messages, truth):
    engine = Engine(settings)
    estimates = [estimate for message in messages for estimate in engine.feed(message)]
    assert not any(engine.rejected.values())
    nees = {}
    for each in estimates:  # the last of a moment has heard every sensor
        true = truth[each["key"], each["time"]]
        error = np.array([each[axis] - true[axis] for axis in "xy"])
        nees[each["key"], each["time"]] = error @ np.linalg.solve(np.array(each["covariance"])[:2, :2], error) / 2
    assert all(nees[key, time] < 10 for key, time in truth if time == 2)
    assert 0.6 < np.mean([nees[key, time] for key, time in truth if time >= 5]) < 1.4
    assert 0.8 < np.mean([each["nis"] for each in estimates if each["time"] >= 5 and not each["outlier"]]) < 1.2
    return estimates


def around(workspace, x, step, P):
    """Tracks at x, with the covariance P; then certain ones at x, and a step to each side of it in each state."""
    points = x + np.vstack([np.zeros((2, len(x))), step * np.eye(len(x)), -step * np.eye(len(x))])
    states = workspace.states_at(np.zeros((len(points), 6)), 0.0)
    mu, _, covariances = workspace.modes_of(states)
    covariances[0] = P
    return workspace.with_modes(states, mu, points[:, None], covariances)


def differences(values, step):
    ahead, behind = np.split(values[2:], 2)
    return (ahead - behind).T / (2 * step)


def random_covariances(size, scale):
    """Enough that only the right Jacobian, up to its sign, carries them all rightly."""
    return [scale * root @ root.T for root in np.random.default_rng(0).normal(size=(size + 1, size, size))]


@pytest.mark.parametrize("name", SENSORS)
def test_a_sensors_jacobian_matches_differences(name):
    pipeline = pipeline_of(with_sensor(name))
    workspace, plan = pipeline.estimator.workspace(), pipeline.plan
    template = np.full(len(plan.columns), np.nan)
    for quantity, column in zip(plan.quantities["s0"], plan.sources["s0"], strict=True):
        if quantity.is_reading or quantity.name == "gain":
            template[plan.columns.index(column)] = 2.0
    read = list(workspace.spec.sensors[0].readings)
    for P in random_covariances(4, 1.0):
        z, s = workspace.expect(
            0, template, workspace.forecast(around(workspace, np.array([400, 300, 3, 2.0]), 1e-3, P), 0.0)
        )
        H = differences(z[:, read], 1e-3)
        assert s[0, read] == pytest.approx(np.diag(H @ P @ H.T), rel=1e-5)


@pytest.mark.parametrize("name", MOTIONS)
def test_a_motions_jacobian_matches_differences(name):
    workspace = pipeline_of(with_motion(name)).estimator.workspace()
    size = len(workspace.spec.states)
    x = np.array([400, 300, 3, 2] + [0.05] * (size - 4))
    for P in random_covariances(size, 1e-4):
        _, after, covariances = workspace.modes_of(workspace.forecast(around(workspace, x, 1e-4, P), 1.5).states)
        F = differences(after[:, 0], 1e-4)
        np.testing.assert_allclose(covariances[0, 0] - covariances[1, 0], F @ P @ F.T, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", SENSORS)
def test_a_sensor_starts_tracks_and_agrees_with_its_simulation(name):
    assert_starts_and_is_consistent(with_sensor(name), *simulated(with_sensor(name)))


@pytest.mark.parametrize("name", MOTIONS)
def test_a_motion_starts_tracks_and_agrees_with_its_simulation(name):
    assert_starts_and_is_consistent(with_motion(name), *simulated(with_motion(name)))


def test_pairs_with_one_reference_come_in_one_message_with_half_their_variance_in_common():
    pairs = [own | {"fields": {"range_difference": f"d{at}"}} for at, own in enumerate(SENSOR_EXAMPLES["tdoa"])]
    settings = tracker("tdoa", pairs)
    messages, truth = simulated(settings)
    places = np.array([[truth[each["key"], each["time"]][axis] for axis in "xy"] for each in messages])
    distances = np.linalg.norm(places[:, None] - SITES, axis=2)
    errors = [[each[f"d{at}"] for at in range(3)] for each in messages] - (distances[:, 1:] - distances[:, :1])
    assert np.cov(errors.T) == pytest.approx(2 + 2 * np.eye(3), abs=0.6)
    assert_starts_and_is_consistent(settings, messages, truth)


def test_a_targets_own_state_is_simulated_and_found():
    ranges = [{"position": site, "measures": {"far": "hypot(x, y) + lag"}, "sigma": {"far": 2}} for site in SITES]
    settings = tracker("formula", ranges, states={"lag": {"sigma": 50}})
    messages, truth = simulated(settings, states={"lag": 40})
    assert truth["t0", 29]["states"] == {"lag": pytest.approx(40)}
    assert assert_starts_and_is_consistent(settings, messages, truth)[-1]["states"]["lag"] == pytest.approx(40, abs=1)
    with pytest.raises(ConfigError, match=r"no `lagg`.*lag"):
        simulated(settings, states={"lagg": 40})


@pytest.mark.parametrize("name", SENSORS)
def test_the_page_draws_sites_and_detections_where_they_are(name):
    settings = with_sensor(name)
    pipeline, (messages, _) = pipeline_of(settings), simulated(settings, 1, 1)
    plan, example = pipeline.plan, SENSOR_EXAMPLES[name][0]
    rows = np.zeros(
        1,
        [
            ("time", float),
            ("slot", int),
            ("sensor", int),
            ("sensor_stop", int),
            ("values", float, (len(plan.columns),)),
        ],
    )
    rows["sensor_stop"], rows["values"] = 1, [messages[0].get(column.name, np.nan) for column in plan.columns]
    marks = pipeline.kind.detections(rows, np.arange(1), np.array(["t0"]))(1)
    assert len(marks) == bool(SENSORS[name].guess)
    for mark in marks:
        if name == "geodetic":
            assert np.degrees([mark["lat"], mark["lon"]]) == pytest.approx([messages[0]["lat"], messages[0]["lon"]])
        else:
            assert [mark["x"], mark["y"]] == pytest.approx(START["position"], abs=15)
    sites = [example[own] for own, setting in SENSORS[name].settings.items() if setting.is_site]
    assert list(map(list, pipeline.kind.describe()["sites"].get("s0", {}).values())) == sites


@pytest.mark.parametrize(("motion", "setting"), [("singer", "sigma"), ("formula", "noise")])
def test_fit_finds_a_formula_sensors_sigma_and_a_modes_declared_setting(motion, setting):
    mode = with_motion(motion)["pipelines"]["p"]["modes"]["m"]
    messages, _ = simulated(tracker("formula", SENSOR_EXAMPLES["formula"], mode), 10, 60)
    sensors = [own | {"sigma": {"turn": 0.3, "far": 1.5}} for own in SENSOR_EXAMPLES["formula"]]
    wrong = tracker("formula", sensors, mode | {setting: 5 * mode[setting]})["pipelines"]["p"]
    found = fit_track.fit(wrong, Records(messages, True), 900, one_by_one)
    assert found["sensors", "s0", "sigma", "far"] == pytest.approx(4, rel=0.15)
    assert found["modes", "m", setting] == pytest.approx(mode[setting], rel=0.6)


def test_a_simulated_sensor_reads_nothing_where_its_formula_has_no_value():
    settings = tracker("formula", [{"measures": {"root": "sqrt(x - 405)"}, "sigma": {"root": 0.01}}])
    scans = {"s0": {"scans": True, "clutter": 3}}
    scenario = {"config": "", "duration": 4, "pipeline": "p", "targets": {"a": START}, "sensors": scans}
    moments = World(Scenario.model_validate(scenario), parse_config(settings), 1, 0.0).moments()
    read = [moment.messages[0]["root"] for moment in moments]
    assert [bool(each) for each in read] == [False, False, True, True]
    assert read[3] == pytest.approx([2] * len(read[3]), abs=1.6)
