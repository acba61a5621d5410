import re

from tests.live.operating import kalmix


def test_the_demo_shows_a_track_and_a_room():
    result = kalmix("demo", "--seconds", 3, "--port", 0)
    assert result.returncode == 0, result.stderr
    assert re.search(r"air/KMX101 .*\(\d+, \d+\) ±\d+ m", result.stdout)
    assert re.search(r"room/office .*occupied +\d+%", result.stdout)
