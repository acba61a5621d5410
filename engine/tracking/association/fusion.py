"""Keyed tracks among the unlabelled: they take their own detections, and take over tracks of the same target."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from kalmix.engine.tracking.association.assignment import jointly
from kalmix.engine.tracking.association.existence import coincide
from kalmix.engine.tracking.association.gating import gate_scan
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import RANGE_RATE, TrackSpec
from kalmix.engine.tracking.workspace import Indexes, States, Workspace

_VAGUEST = 100.0  # a keyed track takes over no track whose variance is this many times smaller
_DETECTABLE = 0.5  # odds of one: a transponder says nothing of whether this sensor can see its owner


def share_out(
    workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan, keyed: States
) -> tuple[Scan, Indexes, Indexes]:
    """The scan without what the keyed tracks take; and those of them that take a detection, with its index."""
    named, rivals = workspace.forecast(keyed, scan.time), np.flatnonzero(posterior.tracks["hits"] > 1.5)
    if len(rivals):
        others = workspace.forecast(posterior.states[rivals], scan.time)
        own, nearest = np.arange(len(named)), cKDTree(others.mean[:, :3]).query(named.mean[:, :3])[1]
        spreads = [each.covariance[:, 0, 0] + each.covariance[:, 1, 1] for each in (named, others)]
        same = coincide(named, own, others, nearest, 0.0, widen=2.0) & (spreads[0] < _VAGUEST * spreads[1][nearest])
        scan = replace(scan, absorbed=posterior.tracks["id"][rivals[nearest[same]]])
        rivals = rivals[
            (posterior.tracks["confirmed"][rivals] > 0) & ~among(posterior.tracks["id"][rivals], scan.absorbed)
        ]
    settings = spec.sensors[scan.sensor]
    seen = gate_scan(
        workspace, settings, scan, workspace.forecast(np.concatenate([keyed, posterior.states[rivals]]), scan.time)
    )
    if not len(seen.tracks):
        return scan, seen.tracks, seen.detections
    clutter = posterior.clutter[scan.sensor].after_seeing(seen.in_sigmas, seen.z[:, RANGE_RATE])
    density, _ = clutter.density(
        seen.in_sigmas, seen.sight.axes, posterior.tracks["id"], len(seen.values), settings.clutter
    )
    detectable = np.where(seen.tracks < len(keyed), _DETECTABLE, settings.detection_probability)
    odds = detectable / (1 - detectable) * seen.likelihoods / density[seen.detections]
    odds *= jointly(seen.tracks, seen.detections, odds)
    won = np.flatnonzero((odds > (1 + np.bincount(seen.tracks, odds))[seen.tracks] / 2) & (seen.tracks < len(keyed)))
    taken, first = np.unique(seen.index[seen.detections[won]], return_index=True)
    return replace(scan, values=np.delete(scan.values, taken, axis=0)), seen.tracks[won][first], taken
