"""One scan set against some tracks: which pairs are possible, and how likely each is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association.assignment import gate
from kalmix.engine.tracking.association.posterior import Scan
from kalmix.engine.tracking.spec import AZIMUTH, ELEVATION, RANGE, RANGE_RATE, Sensor, X, Y
from kalmix.engine.tracking.workspace import Forecast, Indexes, States, Workspace

_GATED_BY = (X, Y, RANGE, AZIMUTH, RANGE_RATE, ELEVATION)  # the first two that a sensor reads


@dataclass(frozen=True)
class GatedScan:
    values: Floats  # of the detections that can be used
    index: Indexes  # of each in the scan
    z: Floats
    r: Floats
    in_sigmas: Floats
    axes: list[int]
    fixes: bool  # one detection is a position
    in_view: NDArray[np.bool_]  # of each track
    tracks: Indexes  # the pairs
    detections: Indexes
    states: States
    likelihoods: Floats
    nis: Floats


def gate_scan(workspace: Workspace, sensor: Sensor, scan: Scan, tracks: Forecast) -> GatedScan:
    z, r = workspace.measure(scan.sensor, np.vstack([scan.template, scan.values]))
    sigmas, z, r = np.sqrt(r[0, :-1]), z[1:], r[1:, :-1]
    axes = [axis for axis in _GATED_BY if not np.isnan(sigmas[axis])][:2]
    expected, variance = workspace.expect(scan.sensor, scan.template, tracks)

    def within_reach(places: Floats) -> NDArray[np.bool_]:
        if sensor.max_range == np.inf == sensor.reach:
            return np.ones(len(places), bool)
        if sensor.reach < np.inf:
            return np.asarray(~(places[:, RANGE] > sensor.reach))
        site, d = scan.place, workspace.dimensions
        return np.asarray(np.nansum((places[:, :d] - site[:d]) ** 2, axis=1) <= sensor.max_range**2)

    index = np.flatnonzero(~np.isnan(z[:, axes]).any(axis=1) & within_reach(z) & bool(axes))
    z, r, values = z[index], r[index], scan.values[index]
    in_view = within_reach(expected) & ~(np.abs(expected[:, RANGE_RATE]) < sensor.blind_rate)
    widest = r[:, axes].max(axis=0, initial=0.0)
    pairs = gate(z[:, axes], expected[:, axes], variance[:, axes] + widest, np.array(axes) == AZIMUTH)
    fixes = axes in ([X, Y], [RANGE, AZIMUTH]) or (workspace.dimensions == 1 and X in axes)
    updated = workspace.update(tracks, scan.sensor, scan.time, values, pairs)
    return GatedScan(values, index, z, r, z / sigmas, axes, fixes, in_view, *pairs, *updated)
