"""Range, its rate, and angles: from one site, or over a path from a transmitter to a receiver."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kalmix.engine.symbolic.expressions import (
    Value,
    atan2,
    cos,
    dot,
    follows,
    hypot,
    is_number,
    maximum,
    minimum,
    minus,
    power,
    sin,
    sqrt,
    where,
)
from kalmix.engine.tracking.declarations import DEGREE, FAR, LIGHT, Setting, site
from kalmix.engine.tracking.declarations.sensor import (
    BEARING,
    DISTANCE,
    FIX,
    HEADING,
    NOTHING,
    Guess,
    Quantity,
    Reading,
    SensorModel,
    Vector,
    View,
)
from kalmix.engine.tracking.spec import AZIMUTH, ELEVATION, RANGE, RANGE_RATE, SEEDS

_TINY = 1e-18  # square metres added to a squared distance, so that a target on a sensor divides by no zero


def _leg(offset: Vector, velocity: Vector) -> tuple[Value, Value]:
    """Its length, and that length's rate."""
    distance = sqrt(dot(offset, offset) + _TINY)
    return distance, dot(offset, velocity) / distance


def _path(view: View, spread: Value) -> dict[int, Reading]:
    path, rate = _leg(minus(view.position, view.site), minus(view.velocity, view.site_velocity))
    is_blind = path * path < spread
    if transmitter := view.settings.get("transmitter"):
        out, out_rate = _leg(minus(view.position, transmitter), view.velocity)
        span, span_rate = _leg(minus(view.site, transmitter), view.site_velocity)
        path, rate, is_blind = path + (out - span), rate + (out_rate - span_rate), is_blind | (out * out < spread)
    # With a site inside the track's own uncertainty the direction to it is unknown, and the reading says little.
    unsure = dot(view.velocity, view.velocity) + view.z[RANGE_RATE] ** 2
    return {
        RANGE: Reading(path, where(is_blind, spread, 0.0), is_straight=is_blind),
        RANGE_RATE: Reading(rate, where(is_blind, unsure, 0.0), is_blind),
    }


def _measure(view: View) -> dict[int, Value | Reading]:
    (east, north, up), spread = minus(view.position, view.site), view.spread[0][0] + view.spread[1][1]
    ground2, bearing = east * east + north * north + _TINY, view.z[AZIMUTH] + view.heading
    # Close by or overhead, an azimuth is far from linear. There the reading is "on this ray", which is linear.
    on_ray = view.z[AZIMUTH] + (cos(bearing) * east - sin(bearing) * north) / follows(sqrt(ground2 + spread), 0.0)
    overhead = where(ground2 < spread, spread / (ground2 + up * up), 0.0)
    return {
        **_path(view, spread),
        AZIMUTH: where(ground2 < 4.0 * spread, on_ray, atan2(east, north) - view.heading),
        ELEVATION: Reading(atan2(up, sqrt(ground2)), overhead, is_straight=True),
    }


def _swing(view: View) -> tuple[Vector, Sequence[Vector]]:
    """The linearisation point and its spread: moved round to the measured bearing, if the prediction is far vaguer."""
    (east, north, _), P, bearing = minus(view.position, view.site), view.spread, view.z[AZIMUTH] + view.heading
    ground2 = east * east + north * north + _TINY
    across = (P[0][0] * north * north - 2.0 * P[0][1] * east * north + P[1][1] * east * east) / ground2
    share = ground2 * view.r[AZIMUTH] / across
    swings = is_number(bearing + view.z[RANGE]) & (share < 0.25) & (2.0 * across * across > view.r[RANGE] * ground2)
    x = where(swings, view.site[0] + sqrt(ground2) * sin(bearing), view.position[0])
    y = where(swings, view.site[1] + sqrt(ground2) * cos(bearing), view.position[1])
    share = where(swings, share, 1.0)
    return (x, y, view.position[2]), [[P[i][j] * (1.0 if i == j == 2 else share) for j in range(3)] for i in range(3)]


def _guess(view: View, seed: Value, height: Value) -> Guess:
    """A place that agrees with the readings. Whatever they leave open varies with the seed."""
    has_range, has_azimuth, has_elevation = (is_number(view.z[at]) for at in (RANGE, AZIMUTH, ELEVATION))
    transmitter, distance = view.settings.get("transmitter"), maximum(view.z[RANGE], sqrt(view.r[RANGE]))
    baseline = minus(transmitter or view.site, view.site)
    path = distance + hypot(*baseline) if transmitter else 2.0 * distance
    azimuth = where(has_azimuth, view.z[AZIMUTH] + view.heading, (seed + 0.5) * (math.tau / SEEDS))
    rise = where(has_range, minimum(maximum(2.0 * (height - view.site[2]) / path, -0.9), 0.9), 0.0)
    up = where(has_elevation, sin(view.z[ELEVATION]), rise) if view.dimensions == 3 else 0.0
    ray = sqrt(1.0 - up * up) * sin(azimuth), sqrt(1.0 - up * up) * cos(azimuth), up
    if view.dimensions == 1:
        ray = where(ray[0] < 0.0, -1.0, 1.0), 0.0, 0.0
    reach = (path * path - dot(baseline, baseline)) / (2.0 * (path - dot(baseline, ray)))
    reach = where(has_range, reach, power(1.6, seed))
    rank = where(has_range, where(has_azimuth, FIX, DISTANCE), where(has_azimuth, BEARING, NOTHING))
    return Guess([at + reach * along for at, along in zip(view.site, ray, strict=True)], rank, has_elevation)


def _doppler(legs: int) -> dict[str, Quantity]:
    """A radar's range is half its path."""
    return {
        "doppler": Quantity(RANGE_RATE, "frequency", scale=lambda own: -LIGHT / legs / own["carrier"], needs="carrier")
    }


_SETTINGS = {"heading": HEADING, "carrier": Setting("the carrier frequency, in Hz", 1e-9, 1e100)}
_RANGE = {"range": Quantity(RANGE, "length", 0, has_slack=True, has_bias=True)}
_DELAY = {"delay": Quantity(RANGE, "time", 0, FAR / LIGHT, LIGHT, has_slack=True, has_bias=True)}
_OTHERS = {
    "azimuth": Quantity(AZIMUTH, "angle", -360, 360, DEGREE, 2, wraps=True, has_slack=True, has_bias=True),
    "elevation": Quantity(ELEVATION, "angle", -90, 90, DEGREE, 3, has_slack=True),
    "range_rate": Quantity(RANGE_RATE, "speed", -LIGHT, LIGHT),
}

RADAR = SensorModel(
    "radar",
    "Range and angles from one site, as also of UWB, sonar and lidar",
    {"position": site("where it is")} | _SETTINGS,
    _RANGE | _OTHERS | _doppler(2),
    _measure,
    site="position",
    needs_site=True,
    guess=_guess,
    linearise_at=_swing,
    covariances={(RANGE, RANGE_RATE): 1},
)
BISTATIC = replace(
    RADAR,
    name="bistatic",
    about="A path by way of the target, less the direct one; angles are at the receiver",
    settings={"receiver": site("where it is"), "transmitter": site("where the transmitter is", True)} | _SETTINGS,
    quantities=_RANGE | _DELAY | _OTHERS | _doppler(1),
    site="receiver",
)
