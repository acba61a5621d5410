"""Geodetic tracks against pyproj."""

import numpy as np
import pyproj
import pytest

from tests.support import feed_all, state, tracker

GEOD = pyproj.Geod(ellps="WGS84")
GNSS = {"model": "geodetic", "sigma": {"horizontal": 5.0, "speed": 0.5, "course": 1.0}}


@pytest.mark.parametrize("origin", [None, "far off"])
@pytest.mark.parametrize("with_velocity", [False, True])
@pytest.mark.parametrize(
    ("lat", "lon", "course"),
    [(51.5, -0.1, 80), (-17, 179.9, 90), (89.9, 10, 0), (-89.8, -60, 170), (0.01, 0.01, 225), (78, 15, 300)],
)
def test_a_great_circle_is_followed_anywhere(lat, lon, course, with_velocity, origin):
    origin = origin and dict(zip(("lon", "lat"), GEOD.fwd(lon, lat, 70, 2e6), strict=False))
    times = np.arange(0, 600, 5.0)
    lons, lats, back = GEOD.fwd(*np.broadcast_arrays(lon, lat, course, 200 * times))
    courses = (back + 180) % 360
    table = {"time": times, "lat": lats, "lon": lons} | (
        {"speed": times * 0 + 200, "course": courses} if with_velocity else {}
    )
    out = tracker({"gnss": GNSS}, target="aircraft", **({"origin": origin} if origin else {})).feed_table(table)
    assert GEOD.inv(out["lon"], out["lat"], lons, lats)[2][3:].max() < (2 if origin else 0.1)
    assert abs(out["speed"][5:] - 200).max() < (1.5 if origin else 0.02)
    assert abs((out["course"] - courses + 180) % 360 - 180)[5:].max() < (0.4 if origin else 0.05)
    assert not out["outlier"].any()
    if origin is None:
        np.testing.assert_allclose(
            out["vx"] + 1j * out["vy"], out["speed"] * np.exp(1j * np.radians(90 - out["course"])), atol=1e-9
        )


def test_covariance_is_east_and_north_at_the_target():
    """Near the pole, north swings round quickly; the sharp axis must stay along the course."""
    times = np.arange(0, 300, 5.0)
    lons, lats, back = GEOD.fwd(*np.broadcast_arrays(0.0, 89.8, 30.0, 200 * times))
    sensor = GNSS | {"sigma": {"horizontal": 500.0, "speed": 0.05, "course": 3.0}}
    table = {"time": times, "lat": lats, "lon": lons, "speed": times * 0 + 200, "course": (back + 180) % 360}
    out = tracker({"gnss": sensor}, target="aircraft").feed_table(table)
    sharpest = np.linalg.eigh(out["covariance"][-1, 2:, 2:])[1][:, 0]
    assert abs(sharpest @ [out["vx"][-1], out["vy"][-1]]) == pytest.approx(200, rel=1e-3)


def topocentric(origin):
    steps = "+proj=pipeline +step +proj=cart +ellps=WGS84 +step +proj=topocentric +ellps=WGS84"
    return pyproj.Transformer.from_pipeline(
        f"{steps} +lat_0={origin['lat']} +lon_0={origin['lon']} +h_0={origin['alt']}"
    )


def test_an_origin_gives_straight_east_north_and_up():
    origin, fix = {"lat": -33.9, "lon": 151.2, "alt": 40.0}, {"lat": -32.5, "lon": 152.9, "alt": 9000.0}
    site = {"lat": -33.0, "lon": 151.0, "alt": 700.0}
    target, radar = (np.array(topocentric(origin).transform(p["lon"], p["lat"], p["alt"])) for p in (fix, site))
    sensors = {
        "gnss": {"model": "geodetic", "sigma": {"horizontal": 5.0, "alt": 5.0}},
        "radar": {"model": "radar", "position": site, "sigma": {"range": 1.0}},
    }
    subject = tracker(sensors, dimensions=3, target="aircraft", origin=origin)
    for estimate in feed_all(subject, [{"time": 0, **fix}, {"time": 0, "range": np.linalg.norm(target - radar)}]):
        np.testing.assert_allclose(state(estimate)[:3], target, atol=1e-3)
        assert [estimate[name] for name in fix] == pytest.approx(list(fix.values()), rel=1e-8)


def test_level_flight_keeps_its_altitude_and_height_may_come_later():
    times = np.arange(0, 900, 10.0)
    lons, lats, _ = GEOD.fwd(*np.broadcast_arrays(8.0, 47.0, 45.0, 240 * times))
    sensor = {"model": "geodetic", "sigma": {"horizontal": 10.0, "alt": 10.0}}
    table = {"time": times, "lat": lats, "lon": lons, "alt": np.where(times < 20, np.nan, 11_000)}
    out = tracker({"adsb": sensor}, dimensions=3, target="aircraft").feed_table(table)
    assert not out["outlier"].any()
    assert (out["alt"][-1], out["vz"][-1]) == pytest.approx((11_000, 0), abs=0.01)
    assert out["speed"][-1] == pytest.approx(240 * (1 + 11_000 / 6.38e6), abs=0.02)


def test_half_a_position_is_rejected():
    subject = tracker({"gnss": GNSS}, target="aircraft")
    assert feed_all(subject, [{"time": 0, "lat": 5}, {"time": 1, "lat": 95, "lon": 5}]) == []
    assert subject.rejected == {"incomplete": 1, "impossible_value": 1}
