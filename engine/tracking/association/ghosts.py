"""Tracks of sensors whose detections do not fix a position: how they start, and which of them are ghosts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association import candidates, tracklets
from kalmix.engine.tracking.association.gating import GatedScan
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.sight import Sight
from kalmix.engine.tracking.spec import TrackSpec
from kalmix.engine.tracking.workspace import Forecast, Indexes, States, Workspace

type Tracks = NDArray[Any]
type Mask = NDArray[np.bool_]

_LEAST_DOUBT, _MOST_DOUBT = 0.01, 0.3  # the chance of being a ghost with which a candidate may become a track
_DOUBLING = 5.0  # scans of waiting, over which that doubles
_PROBATION = 8.0  # revisits that a track which could be a ghost must last to be confirmed


def _support(tracks: Tracks, posterior: Posterior, time: float) -> Floats:
    """How many sensors have seen each track lately."""
    return np.asarray(
        (time - tracks["seen_at"] <= 3.5 * np.nan_to_num(posterior.revisits[:, 1], nan=np.inf)).sum(axis=1)
    )


def _could_be_ghosts(tracks: Tracks, posterior: Posterior, time: float, sight: Sight) -> Mask:
    """Two bearings, or as many ranges as dimensions, always meet somewhere, whether or not they are of one target."""
    return np.asarray(_support(tracks, posterior, time) <= sight.needed)


def _oddity(tracks: Forecast, spec: TrackSpec) -> Floats:
    """Chi-squared of height and climb against the usual. A ghost takes whatever values make its ranges meet."""
    (usual, sigma), (height, climb) = spec.life.height, tracks.mean[:, 2::3].T
    climbing = climb**2 / (tracks.covariance[:, 5, 5] + (spec.life.max_climb / 5) ** 2)
    return np.asarray((height - usual) ** 2 / (tracks.covariance[:, 2, 2] + sigma**2) + climbing)


def allowed(spec: TrackSpec, posterior: Posterior, scan: Scan, seen: GatedScan, tracks: Tracks, ratios: Floats) -> Mask:
    """The gated pairs that may be associated, given their likelihood ratios. Adds to the tracks' proof in place.

    A ghost lives on real targets' detections. So a track that could be one may not have a detection that fits a track
    with a better record.
    """
    doubtful = _could_be_ghosts(tracks, posterior, scan.time, seen.sight)
    rank = np.lexsort((tracks["hits"], tracks["proof"], ~doubtful)).argsort()[seen.tracks]
    best = np.zeros(len(seen.values), rank.dtype)
    np.maximum.at(best, seen.detections, rank * (ratios > 1))
    tracks["proof"] += ~doubtful
    return np.asarray(~doubtful[seen.tracks] | (rank >= best[seen.detections]))


def judge(
    workspace: Workspace,
    spec: TrackSpec,
    posterior: Posterior,
    scan: Scan,
    states: States,
    tracks: Tracks,
    patience: float,
) -> tuple[Mask, Mask]:
    """After the scan's update: the tracks that may be confirmed, and those that may be kept."""
    revisit = float(np.fmax.reduce(posterior.revisits[:, 1], initial=0.0)) or np.inf
    support, age = _support(tracks, posterior, scan.time), scan.time - tracks["born"]
    needed = workspace.sight(scan.sensor, scan.template, scan.place).needed
    unexcused = tracks["in_view"].sum(axis=1) > support  # a sensor that should see it does not
    ready = (support > needed) | (age >= _PROBATION * revisit * np.where(unexcused, 4, 1))
    keep = (tracks["confirmed"] > 0) | (support >= needed)
    keep &= scan.time - np.sort(tracks["seen_at"])[:, -min(2, len(posterior.chains))] <= 2 * patience
    if spec.dimensions == 3 and len(unproven := np.flatnonzero(keep & (tracks["proof"] == 0))):
        oddity = _oddity(workspace.forecast(states[unproven], scan.time), spec)
        ready[unproven] &= oddity < 4
        keep[unproven] &= oddity < 12
    return ready, keep


def start(
    workspace: Workspace,
    spec: TrackSpec,
    posterior: Posterior,
    scan: Scan,
    seen: GatedScan,
    states: States,
    tracks: Tracks,
    chances: Floats,
    kept: Indexes,
) -> tuple[States, Mask, list[Floats]]:
    """New tracks, the sensors that saw each, and every sensor's chains.

    `states` and `tracks` are those that the scan was gated with, now updated, of which `kept` live on. `chances` has,
    for each gated pair, the chance that the track exists and gave the detection.
    """
    chains, time, sensor = list(posterior.chains), scan.time, scan.sensor
    solid = ~_could_be_ghosts(tracks, posterior, time, seen.sight)
    free = np.flatnonzero(np.bincount(seen.detections, chances * solid[seen.tracks], len(seen.values)) < 0.5)
    number = posterior.clutter[sensor].scans + 1
    chains[sensor] = tracklets.extend(
        chains[sensor], time, number, seen.values[free], seen.z[free], seen.r[free], seen.sight, spec
    )
    chains = [
        own[time - own[:, tracklets.TIME] <= 3.5 * np.nan_to_num(revisit)]
        for own, revisit in zip(chains, posterior.revisits[:, 1], strict=True)
    ]
    return _match(workspace, chains, scan, max(seen.sight.needed, 2), int(number))


def _match(
    workspace: Workspace, chains: list[Floats], scan: Scan, least: int, turn: int
) -> tuple[States, Mask, list[Floats]]:
    """Tracks from the candidates that win their chains, the sensors that saw each, and the chains that are left."""
    born, seen_by = np.zeros(0, workspace.state_dtype), np.zeros((0, len(chains)), bool)
    ready = [own[:, tracklets.LENGTH] >= tracklets.RIPE for own in chains]
    ready[scan.sensor] &= chains[scan.sensor][:, tracklets.TIME] == scan.time
    if not ready[scan.sensor].any() or sum(own.any() for own in ready) < least:
        return born, seen_by, chains
    members, chances = candidates.propose(workspace, chains, scan.sensor, scan.time, scan.place, least, turn)
    sets: list[list[tuple[int, int]]] = []
    used: set[tuple[int, int]] = set()
    # A track that a spare sensor sees takes its detections out of the contest, so it waits to be nearly certain.
    lengths = [np.append(own[:, tracklets.LENGTH], np.inf)[at] for own, at in zip(chains, members.T, strict=True)]
    waited = np.where((members >= 0).sum(axis=1) > least, np.min(lengths, axis=0) - tracklets.RIPE, np.inf)
    likely = np.flatnonzero(1 - chances < np.minimum(_LEAST_DOUBT * 2 ** (waited / _DOUBLING), _MOST_DOUBT))
    for row in members[likely[np.argsort(-chances[likely], kind="stable")]].tolist():
        own = [(sensor, chain) for sensor, chain in enumerate(row) if chain >= 0]
        if used.isdisjoint(own) and all(ready[sensor][chain] for sensor, chain in own):
            used.update(own)
            sets.append(sorted(own, key=lambda each: chains[each[0]][each[1], tracklets.TIME]))
    if not sets:
        return born, seen_by, chains
    ends = np.array([chains[sensor][chain] for own in sets for sensor, chain in own])
    (sensors, indexes), sizes = np.concatenate(sets).T, np.array([len(own) for own in sets])
    born, _ = workspace.start(ends[:, tracklets.VALUES :], sensors, ends[:, tracklets.TIME], sizes)
    owners, solved = np.repeat(np.arange(len(sets)), sizes), born["hits"] > 0
    seen_by = np.zeros((len(sets), len(chains)), bool)
    seen_by[owners, sensors] = True
    left = [np.delete(own, indexes[solved[owners] & (sensors == at)], axis=0) for at, own in enumerate(chains)]
    return born[solved], seen_by[solved], left
