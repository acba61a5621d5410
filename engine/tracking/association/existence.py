"""The posterior after one more scan: joint integrated association, with tracks born, confirmed, merged and dropped."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association import ghosts
from kalmix.engine.tracking.association.assignment import jointly, nearest_neighbour
from kalmix.engine.tracking.association.gating import GatedScan, gate_scan, within_reach
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import RANGE_RATE, TrackSpec
from kalmix.engine.tracking.workspace import Forecast, Indexes, States, Workspace

type Tracks = NDArray[Any]

MOST_TRACKS = 30_000
_BIRTHS = 0.002  # new targets a scan, over the sensor's whole view. With the next, one false track in 250,000 scans
_CONFIRMING_ODDS, _CONFIRMING_HITS = 500.0, 3.5
_YOUNG = 2.5  # hits
_DROPPING_ODDS = 0.01  # of a confirmed track; a tentative one goes at a like share of the odds it began with
_LIFETIME = 30.0  # a target's mean stay, in units of `lost_after`
_HIDES, _REAPPEARS, _GLIMPSE = (
    0.02,
    0.05,
    0.02,
)  # each scan: a target passes out of a sensor's sight, or back, or is seen there
_SHADOW = 12.0  # NIS within which a second detection is taken for part of a confirmed target
_SAME_PLACE, _SAME_VELOCITY = 6.0, 12.0  # chi-squared
_SPOKEN_FOR = 0.05  # a detection that is this likely to be some track's starts no other
_COMPANION = 10.0  # times the reading's variance, for the same test
_PROVEN_HITS = 20.0  # by which a track has earned its whole `lost_after`
_PRECEDENCE = 1e4  # the most by which a track's record counts for it in an assignment


def patience(posterior: Posterior, spec: TrackSpec) -> float:
    """How long a track lives with no detection."""
    return max(spec.life.lost_after, 4 * float(np.fmax.reduce(posterior.revisits[:, 1], initial=0.0)))


def chi_squared(
    tracks: Forecast, one: Indexes, others: Forecast, other: Indexes, axes: slice, noise: float = 0.0
) -> Floats:
    offset = (tracks.mean[one] - others.mean[other])[:, axes, None]
    spread = (tracks.covariance[one] + others.covariance[other])[:, axes, axes] + (noise + 1e-12) * np.eye(
        offset.shape[1]
    )
    return np.asarray((offset * np.linalg.solve(spread, offset)).sum(axis=(1, 2)))


def coincide(
    tracks: Forecast, one: Indexes, others: Forecast, other: Indexes, noise: float, widen: float = 1.0
) -> NDArray[np.bool_]:
    if not len(one):
        return np.zeros(0, bool)
    near = chi_squared(tracks, one, others, other, slice(0, 3), noise) < _SAME_PLACE * widen
    near[near] = chi_squared(tracks, one[near], others, other[near], slice(3, 6)) < _SAME_VELOCITY * widen
    return near


def _associate(
    workspace: Workspace,
    spec: TrackSpec,
    posterior: Posterior,
    scan: Scan,
    seen: GatedScan,
    states: States,
    tracks: Tracks,
    density: Floats,
) -> tuple[States, Floats]:
    """Updates `tracks` in place. Returns the states, and each pair's share of its track."""
    owners, count = seen.tracks, len(tracks)
    visible = tracks["visible"][:, scan.sensor] * (1 - _HIDES - _REAPPEARS) + _REAPPEARS
    sure = spec.sensors[scan.sensor].detection_probability
    detectable = np.where(seen.in_view, visible * sure + (1 - visible) * _GLIMPSE, _GLIMPSE)
    ratios = detectable[owners] * seen.likelihoods / density[seen.detections]
    exists = tracks["odds"] / (1 + tracks["odds"])
    claims = ratios * (exists / (1 - exists * detectable))[owners]
    if not seen.sight.fixes and len(owners):
        allowed = ghosts.allowed(spec, posterior, scan, seen, tracks, ratios)
        ratios, claims = ratios * allowed, claims * allowed + 1e-300
    if spec.association == "gnn" or seen.sight.fixes:
        standing = np.where(
            tracks["confirmed"], 2 * _PRECEDENCE, np.clip(tracks["odds"] / tracks["first_odds"], 1, _PRECEDENCE)
        )
        against_miss = ratios / (1 - detectable[owners])
        chosen = nearest_neighbour(
            owners, seen.detections, against_miss * np.where(against_miss > 1, standing[owners], 1)
        )
    if spec.association == "gnn":
        ratios = ratios * chosen
    else:
        if seen.sight.fixes:
            # Averaging over swaps would draw neighbours together, so a detection that the best assignment gives to an
            # established track is that track's alone. A new track's gate is too wide to average over at all.
            young = (tracks["hits"] < _YOUNG)[owners]
            taken = np.bincount(seen.detections, chosen * ~young)[seen.detections] > 0
            allowed = (chosen > 0) | ~(taken | young)
            ratios, claims = ratios * allowed, claims * allowed + 1e-300
        ratios = ratios * jointly(owners, seen.detections, claims)
    evidence = 1 - detectable + np.bincount(owners, ratios, count)
    shares = ratios / evidence[owners] if spec.association == "jpda" else (ratios > 0).astype(float)
    hit = np.minimum(np.bincount(owners, shares, count), 1.0)

    tracks["odds"] = np.minimum(tracks["odds"] * evidence, 1e12)
    if_missed = visible * (1 - sure) / (1 - detectable)
    tracks["visible"][:, scan.sensor] = np.where(
        seen.in_view, hit * visible * sure / detectable + (1 - hit) * if_missed, visible
    )
    tracks["hits"] += hit
    tracks["in_view"][:, scan.sensor] = seen.in_view
    tracks["hit_at"][hit > 0.5] = tracks["seen_at"][hit > 0.5, scan.sensor] = scan.time
    tracks["nis"] = np.nan
    likeliest = np.argsort(shares, kind="stable")
    likeliest = likeliest[shares[likeliest] > 0.01]
    tracks["nis"][owners[likeliest]] = (seen.nis / (~np.isnan(seen.z)).sum(axis=1)[seen.detections])[likeliest]
    tracks["detection"] = -1
    taken = likeliest[shares[likeliest] > 1 - hit[owners[likeliest]]]
    tracks["detection"][owners[taken]] = seen.index[seen.detections[taken]]
    return workspace.blend(states, 1 - hit, seen.states, owners, shares), shares


def _newborn(like: Tracks, count: int, scan: Scan, odds: Any, seen_by: NDArray[np.bool_]) -> Tracks:
    tracks = np.zeros(count, like.dtype)
    tracks["odds"] = tracks["first_odds"] = odds
    tracks["id"], tracks["hits"], tracks["nis"] = scan.serial * 2**14 + np.arange(count), 1, np.nan
    tracks["detection"] = -1
    tracks["born"] = tracks["hit_at"] = scan.time
    tracks["visible"], tracks["seen_at"] = np.where(seen_by, 1.0, 0.8), np.where(seen_by, scan.time, -np.inf)
    return tracks


def _survivors(
    workspace: Workspace,
    spec: TrackSpec,
    posterior: Posterior,
    scan: Scan,
    seen: GatedScan,
    states: States,
    tracks: Tracks,
) -> Indexes:
    """Confirms tracks in place, and returns those to keep."""
    ready = (tracks["odds"] > _CONFIRMING_ODDS) & (tracks["hits"] > _CONFIRMING_HITS)
    silent = scan.time - tracks["hit_at"]
    keep = tracks["odds"] > np.where(
        tracks["confirmed"], _DROPPING_ODDS, 3 * _DROPPING_ODDS * np.minimum(tracks["first_odds"], 1)
    )
    revisit = float(np.fmax.reduce(posterior.revisits[:, 1], initial=0.0)) or np.inf
    earned = np.maximum(patience(posterior, spec) * np.minimum(tracks["hits"] / _PROVEN_HITS, 1), 2.5 * revisit)
    keep &= silent <= np.where(tracks["confirmed"], np.minimum(earned, patience(posterior, spec)), 3.5 * revisit)
    if not seen.sight.fixes:
        real, possible = ghosts.judge(workspace, spec, posterior, scan, states, tracks, patience(posterior, spec))
        ready, keep = ready & real, keep & possible
    rivals = np.flatnonzero(keep & (tracks["hits"] > 1.5))
    if len(rivals) > 1:
        now = workspace.forecast(states[rivals], scan.time)
        noise = seen.noise if seen.sight.fixes else 0.0
        own = np.arange(len(rivals))
        nearest = cKDTree(now.mean[:, :3], balanced_tree=False).query(now.mean[:, :3], 2)[1]
        other = np.where(nearest[:, 1] == own, nearest[:, 0], nearest[:, 1])
        rank = np.lexsort((-tracks["id"][rivals], tracks["hits"][rivals], tracks["confirmed"][rivals])).argsort()
        lesser = own[rank < rank[other]]
        # A track that has grown vague through a miss is not thereby its neighbour, so the sharper of the two is used.
        spread = np.einsum("tii->t", now.covariance[:, :3, :3])
        covariance = now.covariance.copy()
        covariance[:, :3, :3] = now.covariance[np.where(spread < spread[other], own, other), :3, :3]
        now = replace(now, covariance=covariance)
        keep[rivals[lesser[coincide(now, lesser, now, other[lesser], noise / 2)]]] = False
        # A large target can give one sensor two returns. The second shows as a companion that another sensor lacks.
        ages = (scan.time - tracks["seen_at"][rivals]) / posterior.revisits[:, 1]
        lesser = lesser[((ages[lesser] > 3.5) & (ages[other[lesser]] < 3.5)).any(axis=1)]
        ready[rivals[lesser[coincide(now, lesser, now, other[lesser], noise * _COMPANION)]]] = False
        lesser = lesser[tracks["hits"][rivals[lesser]] > _PROVEN_HITS]  # so that its velocity is known
        keep[rivals[lesser[coincide(now, lesser, now, other[lesser], noise * _COMPANION / 2)]]] = False
    tracks["confirmed"] |= ready & keep
    return np.flatnonzero(keep)


def advance(workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan) -> Posterior:
    time, sensor, settings = scan.time, scan.sensor, spec.sensors[scan.sensor]
    revisits = posterior.revisits.copy()
    if (gap := time - revisits[sensor, 0]) > 0:  # one long pause does not make a slow sensor
        usual = revisits[sensor, 1]
        revisits[sensor, 1] = np.fmin(gap, 1.2 * usual) if gap > usual else np.fmax(gap, 0.9 * usual)
    revisits[sensor, 0] = time
    posterior = replace(posterior, revisits=revisits)

    alive = ~among(posterior.tracks["id"], scan.absorbed) & (
        time - posterior.tracks["hit_at"] <= 2 * patience(posterior, spec)
    )
    tracks, forecast = posterior.tracks[alive], workspace.forecast(posterior.states[alive], time)
    stays = np.exp(-min(time - posterior.time, 1e9) / (_LIFETIME * patience(posterior, spec)))
    tracks["odds"] *= stays / (1 + tracks["odds"] * (1 - stays))
    settings = replace(settings, blind_rate=settings.blind_rate or posterior.clutter[sensor].blind_rate)
    seen = gate_scan(workspace, settings, scan, forecast)
    count, clutter = (
        len(seen.values),
        posterior.clutter[sensor].after_seeing(seen.in_sigmas, seen.z[:, RANGE_RATE], scan.share),
    )
    shadowed = np.bincount(seen.detections, (tracks["confirmed"][seen.tracks] > 0) & (seen.nis < _SHADOW), count) > 0
    density, even = np.ones(0), 0.0
    if count:
        density, even = clutter.density(
            seen.in_sigmas, seen.sight.axes, tracks["id"], count - int(shadowed.sum()), settings.clutter
        )
        if scan.ratios is not None:  # for tracks and births alike
            density = density / scan.ratios[seen.index]
    states, shares = _associate(workspace, spec, posterior, scan, seen, forecast.states, tracks, density)
    kept = _survivors(workspace, spec, posterior, scan, seen, states, tracks)

    owners, chains = np.full(count, -1.0), list(posterior.chains)
    chances = shares * (tracks["odds"] / (1 + tracks["odds"]))[seen.tracks]
    likely = np.flatnonzero(shares > 0.5)[np.argsort(chances[shares > 0.5], kind="stable")]
    owners[seen.detections[likely]] = tracks["id"][seen.tracks[likely]]
    if seen.sight.fixes:
        free = np.flatnonzero((np.bincount(seen.detections, chances, count) < _SPOKEN_FOR) & ~shadowed)[
            : MOST_TRACKS - len(kept)
        ]
        born, _ = workspace.start(seen.values[free], sensor, np.full(len(free), time), np.ones(len(free), np.intp))
        odds = np.minimum(_BIRTHS * even / density[free], 1.0)
        new = _newborn(tracks, len(free), scan, odds, np.arange(len(chains)) == sensor)
        new["detection"] = seen.index[free]
        owners[free] = np.where(owners[free] < 0, new["id"], owners[free])
        started = (born["hits"] > 0) & within_reach(settings, scan.place, born["position"][:, : spec.dimensions])
        new, born = new[started], born[started]
    else:
        born, seen_by, chains = ghosts.start(workspace, spec, posterior, scan, seen, states, tracks, chances, kept)
        new = _newborn(tracks, len(born), scan, 0.1, seen_by)

    unowned = ~shadowed & ~among(owners, tracks["id"][tracks["confirmed"] > 0])
    proved = tracks["id"][(tracks["confirmed"] > 0) | (tracks["odds"] > 1)]
    clutter = clutter.with_points(seen.in_sigmas[unowned][:, seen.sight.axes], owners[unowned], proved)
    clutters = (*posterior.clutter[:sensor], clutter, *posterior.clutter[sensor + 1 :])
    states, tracks = np.concatenate([states[kept], born]), np.concatenate([tracks[kept], new])
    return Posterior(time, states, tracks, revisits, clutters, tuple(chains))
