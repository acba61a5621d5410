"""One scan set against some tracks: which pairs are possible, and how likely each is."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association.assignment import gate
from kalmix.engine.tracking.association.posterior import Scan
from kalmix.engine.tracking.sight import Sight
from kalmix.engine.tracking.spec import AZIMUTH, RANGE, RANGE_RATE, Sensor, X, Y
from kalmix.engine.tracking.workspace import Forecast, Indexes, States, Workspace


@dataclass(frozen=True)
class GatedScan:
    values: Floats  # of the detections that can be used
    index: Indexes  # of each in the scan
    z: Floats
    r: Floats
    in_sigmas: Floats
    sight: Sight
    noise: float  # the variance of the first axis, in square metres at a typical track
    in_view: NDArray[np.bool_]  # of each track
    tracks: Indexes  # the pairs
    detections: Indexes
    states: States
    likelihoods: Floats
    nis: Floats


def within_reach(sensor: Sensor, site: Floats, positions: Floats) -> NDArray[np.bool_]:
    """A sensor that measures range is limited in that reading instead, which may be a path."""
    limit = np.inf if RANGE in sensor.readings else min(sensor.max_range, sensor.reach)
    return np.asarray(np.nansum((positions - site[: positions.shape[1]]) ** 2, axis=1) <= limit**2)


def bearings_of(z: Floats, site: Floats) -> Floats:
    return np.where(np.isnan(z[:, AZIMUTH]), np.arctan2(z[:, X] - site[0], z[:, Y] - site[1]), z[:, AZIMUTH])


def gate_scan(workspace: Workspace, sensor: Sensor, scan: Scan, tracks: Forecast) -> GatedScan:
    z, r = workspace.measure(scan.sensor, np.vstack([scan.template, scan.values]))
    sigmas, z, r = np.sqrt(r[0, :-1]), z[1:], r[1:, :-1]
    sight, d = workspace.sight(scan.sensor, scan.template, scan.place), workspace.dimensions
    axes, (expected, variance, h) = sight.axes, workspace.linearise(scan.sensor, scan.template, tracks)
    usable = ~np.isnan(z[:, axes]).any(axis=1) & ~(z[:, RANGE] > sensor.reach) & bool(axes)
    if sensor.max_range < np.inf:  # its readings are positions
        usable &= within_reach(sensor, np.zeros(d) if sensor.is_mounted else scan.place, z[:, :d])
    index = np.flatnonzero(usable)
    z, r, values = z[index], r[index], scan.values[index]
    in_view = within_reach(sensor, scan.place, tracks.mean[:, :d]) & ~np.isnan(expected[:, axes]).any(axis=1)
    in_view &= ~(expected[:, RANGE] > sensor.reach) & ~(np.abs(expected[:, RANGE_RATE]) < sensor.blind_rate)
    if sensor.view is not None:
        bearings = bearings_of(expected, np.zeros(3) if sensor.is_mounted else np.nan_to_num(scan.place))
        in_view &= (bearings - sensor.view[0]) % math.tau <= sensor.view[1]
    widest = r[:, axes].max(axis=0, initial=0.0)
    pairs = gate(z[:, axes], expected[:, axes], variance[:, axes] + widest, np.array(sight.wraps, bool))
    slopes = (h[:, axes[:1], :d] ** 2).sum(axis=(1, 2))
    slopes = np.sort(slopes[slopes > 0])
    noise = float(widest[0] / slopes[len(slopes) // 2]) if len(slopes) else 0.0
    updated = workspace.update(tracks, scan.sensor, scan.time, values, pairs)
    return GatedScan(values, index, z, r, z / sigmas, sight, noise, in_view, *pairs, *updated)
