"""Scans from sensors of which association knows only the declarations."""

import numpy as np
import pytest

from kalmix.engine.tracking import workspace
from kalmix.engine.tracking.sight import survey
from tests.engine.tracking.test_scans import RADAR, aircraft, followed, run, scans
from tests.support import state, tracker

TARGETS = [(-1000 - 6000j, 50 + 0j), (3000 + 2000j, 80j)]  # the first passes due south of the radar
SITE = complex(*RADAR["position"])


def from_site(turning=0.0):
    """Each scan's time, the sensor's heading, and the detections in the sensor's own frame."""
    for scan in scans(TARGETS, 40):
        heading = turning * scan["time"] % 360
        offsets = np.array(scan["x"]) + 1j * np.array(scan["y"]) - SITE
        yield {"time": scan["time"], "sensor_heading": heading}, offsets * np.exp(1j * np.radians(heading))


def polar(turning=0.0):
    return [head | {"range": abs(at), "azimuth": np.angle(1j * at.conj(), deg=True)} for head, at in from_site(turning)]


def test_a_radar_written_as_formulas_follows_what_the_built_in_one_does():
    measures = {"range": "hypot(x, y)", "azimuth": "atan2(x, y) * 57.29577951308232"}
    written = RADAR | {"model": "formula", "measures": measures, "angles": {"azimuth": "deg"}}
    own, built_in = (run(aircraft({"radar": sensor}), polar()) for sensor in (written, RADAR))
    assert followed(own, TARGETS) == [[0], [1]]
    np.testing.assert_allclose(*(sorted(tuple(state(e)) for e in each[-2:]) for each in (own, built_in)), atol=1)


def test_a_turning_radar():
    assert followed(run(aircraft({"radar": RADAR}), polar(turning=37)), TARGETS) == [[0], [1]]


@pytest.mark.parametrize("model", [{"model": "position"}, {"model": "formula", "measures": {"x": "x", "y": "y"}}])
def test_a_mounted_sensor_reaches_from_its_own_site(model):
    sensor = model | {"position": RADAR["position"], "heading": 0, "sigma": {"x": 10, "y": 10}, "max_range": 4000}
    messages = [head | {"x": at.real, "y": at.imag} for head, at in from_site(turning=37)]
    assert followed(run(aircraft({"lidar": sensor}), messages), TARGETS) == [[0]]


def test_a_camera_follows_people_on_the_ground():
    measures = {"u": "960 + 1000 * x / y", "v": "6000 / y"}
    camera = {"model": "formula", "measures": measures, "sigma": {"u": 2, "v": 2}}
    targets, rng, messages = [(-6 + 15j, 1 + 0j), (5 + 25j, -1 - 0.3j), (-3 + 20j, 0.5j)], np.random.default_rng(0), []
    for time in np.arange(50) / 5:
        at = np.array(
            [p + v * time for p, v in targets if rng.random() < 0.9] + [rng.uniform([-9, 9], [9, 40]) @ [1, 1j]]
        )
        u, v = rng.normal([960 + 1000 * at.real / at.imag, 6000 / at.imag], 2)
        messages.append({"time": time, "u": u, "v": v})
    assert followed(run(tracker({"camera": camera}, target="pedestrian"), messages), targets, 1) == [[0], [1], [2]]


@pytest.mark.parametrize("seed", range(3))
def test_four_tdoa_pairs_find_several_targets(seed):
    sites, rng, messages = [9e3 + 1e3j, -1e3 + 9e3j, -9e3 - 2e3j, 2e3 - 9e3j], np.random.default_rng(seed), []
    pair = {"model": "tdoa", "reference": [0, 0], "sigma": {"range_difference": 10}}
    sensors = {str(index): pair | {"position": [at.real, at.imag]} for index, at in enumerate(sites)}
    targets = [(-4000 + 3000j, 60 + 20j), (3000 + 4000j, -70j), (1000 - 5000j, -50 + 30j)]
    for step in range(160):
        at, site = np.array([p + v * step / 4 for p, v in targets if rng.random() < 0.9]), sites[step % 4]
        found = [*rng.normal(abs(at - site) - abs(at), 10), *rng.uniform(-9e3, 9e3, rng.poisson(0.5))]
        messages.append({"time": step / 4, "sensor": str(step % 4), "range_difference": found})
    assert followed(run(aircraft(sensors), messages), targets, 150) == [[0], [1], [2]]


def test_turning_direction_finders_are_chained():
    sites, rng, messages = [9e3 + 1e3j, -1e3 + 9e3j, -9e3 - 2e3j], np.random.default_rng(0), []
    finder = {"model": "radar", "sigma": {"azimuth": 0.1}}
    sensors = {str(index): finder | {"position": [at.real, at.imag]} for index, at in enumerate(sites)}
    for step in range(90):
        offsets, heading = np.array([p + v * step / 3 for p, v in TARGETS]) - sites[step % 3], 13 * step % 360
        azimuths = rng.normal(np.angle(1j * offsets.conj(), deg=True) - heading, 0.1) % 360
        messages.append({"time": step / 3, "sensor": str(step % 3), "sensor_heading": heading, "azimuth": azimuths})
    assert followed(run(aircraft(sensors), messages), TARGETS, 150) == [[0], [1]]


def test_signal_strengths_are_chained():
    sites, rng, messages = [0j, 20 + 0j, 20 + 20j, 20j], np.random.default_rng(0), []
    beacon = {"model": "signal", "power": -40, "sigma": {"rssi": 0.3}}
    sensors = {str(index): beacon | {"position": [at.real, at.imag]} for index, at in enumerate(sites)}
    targets = [(4 + 3j, 0.2 + 0j), (16 + 13j, 0.15j)]
    for step in range(80):  # until their strengths cross, when the tracks can exchange readings
        distances = abs(np.array([p + v * step / 8 for p, v in targets]) - sites[step % 4])
        rssi = rng.normal(-40 - 20 * np.log10(distances), 0.3)
        messages.append({"time": step / 8, "sensor": str(step % 4), "rssi": rssi})
    assert followed(run(tracker(sensors, target="pedestrian"), messages), targets, 2) == [[0], [1]]


@pytest.mark.parametrize(
    ("dimensions", "formulas", "axes", "fixes"),
    [
        (1, ["2 * x"], [0], True),
        (1, ["abs(x)"], [0], False),
        (2, ["vx", "x + y", "x - y"], [1, 2], True),
        (2, ["x + y", "2 * x + 2 * y"], [0, 1], False),
        (2, ["(x * vx + y * vy) / hypot(x, y)", "hypot(x, y)"], [1, 0], False),
        (3, ["sqrt(x * x + y * y + z * z)", "atan2(x, y)"], [0, 1], True),
        (3, ["x / y", "z / y"], [0, 1], False),
    ],
)
def test_what_one_detection_says(dimensions, formulas, axes, fixes, monkeypatch):
    measures, found = dict(zip("abc", formulas, strict=False)), []
    monkeypatch.setattr(workspace, "survey", lambda *given: found.append(survey(*given)) or found[-1])
    sensor = {"model": "formula", "measures": measures, "sigma": dict.fromkeys(measures, 1)}
    aircraft({"own": sensor}, dimensions=dimensions).feed({"time": 0} | {name: [] for name in measures})
    assert [(each.axes, each.fixes) for each in found] == [(axes, fixes)]
