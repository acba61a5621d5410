import json
from functools import reduce
from operator import xor

import numpy as np
import pyais
import pytest

from kalmix import Engine
from kalmix.errors import KalmixError
from tests.adapters.formats.logs import SAMPLES, records, replayed
from tests.support import GPS, ROOT, state, tracker

NOON = 1768478400


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\n"


def ais(**fields):
    return (
        pyais.encode_dict(
            {"type": 1, "mmsi": 2440007, "lat": 53, "lon": 5, "second": 58} | fields, sentence_type="VDM"
        )[0]
        + "\n"
    )


def test_nmea_gives_each_epoch_once_and_goes_over_midnight():
    fix = "4807.0380,S,01131.0000,W"
    log = sentence(f"GNGGA,235958,{fix},1,08,0.9,545.4,M,46.9,M,,") + sentence(
        f"GNRMC,235958,A,{fix},10,84.4,140126,,,A"
    )
    log += sentence("GNVTG,84.4,T,,M,10,N,18.5,K,A") + sentence(f"GNGGA,000001,{fix},1,08,0.9,545.4,M,46.9,M,,")
    log += sentence(f"GNRMC,000002,V,{fix},,,150126,,,N") + sentence(f"GNGGA,000003,{fix},1,08,0.9,5,M,4,M,,").replace(
        "S", "N"
    )
    (first, velocity, later), (bad,) = records("a.nmea", log)
    assert first == pytest.approx(
        {"time": NOON - 43202, "lat": -48.1173, "lon": -11.516667, "alt": 592.3, "hdop": 0.9}, abs=1e-6
    )
    assert velocity == pytest.approx({"time": first["time"], "speed": 5.1444, "course": 84.4}, abs=1e-4)
    assert (later["time"] - first["time"], bad.place) == (3, "a.nmea:6")


def test_ais_takes_its_time_from_beside_it_and_its_codes_are_missing():
    log = ais(speed=102.3, course=360) + sentence("GPZDA,120001,15,01,2026,00,00")
    log += (
        f"\\c:{NOON + 600}*00\\" + ais(lat=91, lon=181, speed=10, course=90, second=60) + ais().replace("1,1,", "1,1,7")
    )
    found, bad = records("a.nmea", log, format="ais")
    assert found[0] == {"key": "002440007", "lat": 53, "lon": 5, "time": NOON - 2}
    assert found[1] == {"key": "002440007", "speed": pytest.approx(5.14444), "course": 90, "time": NOON + 600}
    assert (len(found), len(bad)) == (2, 1)
    with pytest.raises(KalmixError, match="no time"):
        records("a.ais", ais())


def test_gpx_tracks_are_keys_and_waypoints_are_not_fixes():
    point = '<trkpt lat="1" lon="2"><ele>3</ele><time>2026-01-15T12:00:00Z</time><name>p</name></trkpt>'
    gpx = f'<gpx xmlns="urn:x"><wpt lat="9" lon="9"/><trk><name>walk</name><trkseg>{point}</trkseg></trk>'
    gpx += f"<trk><trkseg>{point}"
    found, (cut,) = records("a.gpx", gpx)
    assert [(record["key"], record["lat"], record["alt"]) for record in found] == [
        ("walk", "1", "3"),
        ("track 2", "1", "3"),
    ]
    assert "not XML" in cut.detail


@pytest.mark.parametrize(
    ("name", "key", "speed"),
    [
        ("gps.nmea", "default", 0.926),
        ("adsb.sbs", "3e4591", 222.7),
        ("ais.nmea", "244000007", 5.144),
        ("owntracks.txt", "user/phone", 11.11),
    ],
)
def test_each_ready_config_tracks_its_sample(name, key, speed):
    subject = Engine.from_file(ROOT / "configs" / f"{name.partition('.')[0]}.toml")
    last = json.loads(replayed(subject, name, (SAMPLES / name).read_bytes())[-1])
    # At walking pace, a little of the `stationary` mode remains.
    assert (last["key"], last["speed"], last["status"]) == (key, pytest.approx(speed, rel=0.01, abs=0.03), "confirmed")
    assert 0 < last["time"] - NOON < 100


def test_the_owntracks_recorder_and_messages_that_are_no_fix():
    subject = Engine.from_file(ROOT / "configs" / "owntracks.toml")
    lines = (
        f'2026-01-15T12:00:00Z\t*\t{{"_type":"{kind}","tst":{NOON},"lat":1,"lon":2,"acc":100}}\n'
        for kind in ("waypoint", "location")
    )
    (line,) = replayed(subject, "2026-01.rec", "".join(lines))
    assert (json.loads(line)["covariance"][0][0], subject.rejected) == (pytest.approx(66**2), {"ignored": 1})


def test_angles_from_x_units_and_no_data_codes():
    fields = {
        "azimuth": {"unit": "rad", "anticlockwise": True},
        "range": {"unit": "NM"},
        "range_rate": {"missing": [-999, "none"]},
    }
    radar = {"model": "radar", "position": [0, 0], "sigma": {"range": 50, "azimuth": 0.1, "range_rate": 1}}
    (estimate,) = tracker({"r": radar}, fields=fields).feed({"range": 2, "azimuth": np.pi, "range_rate": -999})
    np.testing.assert_allclose(state(estimate), [-3704, 0, 0, 0], atol=1e-3)


def test_a_messages_own_sigma_or_covariance():
    subject = tracker({"s": GPS}, fields={"covariance": "cov", "sigma_x": "sx"})
    own = [[4.0, -3.0], [-3.0, 9.0]]
    for key, (more, expected) in enumerate(
        [({"cov": own}, own), ({"sx": 2}, [[4, 0], [0, 100]]), ({}, 100 * np.eye(2))]
    ):
        (estimate,) = subject.feed({"key": key, "x": 10, "y": 20} | more)
        np.testing.assert_allclose(np.array(estimate["covariance"])[:2, :2], expected, atol=1e-6)
        np.testing.assert_allclose(state(estimate)[:2], [10, 20])
    assert (subject.feed({"key": "c", "x": 0, "y": 0, "cov": [[1, 5], [5, 1]]}), subject.rejected) == (
        [],
        {"impossible_value": 1},
    )
