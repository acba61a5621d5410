"""The posterior after one more scan, as a Poisson multi-Bernoulli filter (Williams, 2015)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association import coverage, ghosts
from kalmix.engine.tracking.association.assignment import jointly, nearest_neighbour
from kalmix.engine.tracking.association.gating import GatedScan, gate_scan, within_reach
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import RANGE_RATE, TrackSpec
from kalmix.engine.tracking.workspace import Forecast, Indexes, States, Workspace

type Tracks = NDArray[Any]

MOST_TRACKS = 30_000
_CONFIRMING_ODDS, _DROPPING_ODDS = 500.0, 1e-4
_CONFIRMING_HITS = 3.5  # real clutter can repeat once or twice, which the odds do not allow for
_FADED = 0.03  # a track that was never confirmed goes at this share of the odds that it began with
# A target's expected stay, in units of `lost_after`. Most things that show are brief, and one that has lasted is likely
# to last, so it is a multiple of the age, up to a most.
_STAY_BY_AGE, _LONGEST_STAY = 3.0, 30.0
_GLIMPSES = 0.05  # of a target that is out of sight, in one `lost_after`
_EXTENT = 4.0  # the variance of a target's further returns, over that of its first
_FITS, _SAME_PLACE, _SAME_VELOCITY = 12.0, 6.0, 12.0  # chi-squared
_YOUNG = 2.5  # hits, until which a track's gate is too wide to average over
_PRECEDENCE = 1e4  # the most by which a track's record counts for it in an assignment
_UNSEEN = 3.5  # scans, after which a sensor is taken not to see a track
_HULL = 10.0  # times a reading's variance, within which a second track may be part of the first
_KNOWN_VELOCITY = 20.0  # hits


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


def _exists(tracks: Tracks) -> Floats:
    return np.asarray(tracks["odds"] / (1 + tracks["odds"]))


def _further_returns(seen: GatedScan, confirmed: NDArray[np.bool_], rate: float) -> Floats:
    """At each detection, the density of further returns from the targets that have another detection as their first."""
    readings = (~np.isnan(seen.z)).sum(axis=1)[seen.detections]
    spread = np.nan_to_num(np.exp(-seen.nis / (2 * _EXTENT)) / (math.tau * _EXTENT) ** (readings / 2))
    # A vague track's returns may lie anywhere in its gate, so they are that much thinner.
    spread *= np.fmin(seen.likelihoods * np.exp(seen.nis / 2) * (math.tau * _EXTENT) ** (readings / 2), 1.0)
    others = np.minimum(np.bincount(seen.tracks, seen.nis < _FITS)[seen.tracks] - (seen.nis < _FITS), 1)
    return np.bincount(seen.detections, rate * spread * others * confirmed[seen.tracks], len(seen.values))


def _weigh(spec: TrackSpec, seen: GatedScan, tracks: Tracks, detectable: Floats, ratios: Floats) -> Floats:
    """Each pair's likelihood ratio, times the chance that no other track has the detection."""
    owners, exists = seen.tracks, _exists(tracks)
    if spec.association == "gnn" or seen.sight.fixes:
        standing = np.where(
            (tracks["confirmed"] > 0) & (exists > _FADED),
            2 * _PRECEDENCE,
            np.clip(tracks["odds"] / tracks["first_odds"], 1, _PRECEDENCE),
        )
        against_miss = ratios / (1 - detectable[owners])
        chosen = nearest_neighbour(
            owners, seen.detections, against_miss * np.where(against_miss > 1, standing[owners], 1)
        )
        if spec.association == "gnn":
            return ratios * chosen
        # Hypotheses that differ by a swap are the same set of targets, and averaging over them would draw neighbours
        # together. So a detection that the best assignment gives to an established track is that track's alone.
        young = (tracks["hits"] < _YOUNG)[owners]
        taken = np.bincount(seen.detections, chosen * ~young)[seen.detections] > 0
        ratios = ratios * ((chosen > 0) | ~(taken | young))
    claims = ratios * (exists / (1 - exists * detectable))[owners] + 1e-300
    return ratios * jointly(owners, seen.detections, claims)


def _record(tracks: Tracks, scan: Scan, seen: GatedScan, shares: Floats, hit: Floats) -> None:
    """What each track took of this scan."""
    owners = seen.tracks
    tracks["in_view"][:, scan.sensor] = seen.in_view
    tracks["seen_at"][hit > 0.5, scan.sensor] = scan.time
    tracks["nis"] = np.nan
    likeliest = np.argsort(shares, kind="stable")
    likeliest = likeliest[shares[likeliest] > 0.01]
    tracks["nis"][owners[likeliest]] = (seen.nis / (~np.isnan(seen.z)).sum(axis=1)[seen.detections])[likeliest]
    tracks["detection"] = -1
    taken = likeliest[shares[likeliest] > 1 - hit[owners[likeliest]]]
    tracks["detection"][owners[taken]] = seen.index[seen.detections[taken]]


def _newborn(like: Tracks, count: int, scan: Scan, odds: Any, seen_by: NDArray[np.bool_]) -> Tracks:
    tracks = np.zeros(count, like.dtype)
    tracks["odds"] = tracks["first_odds"] = odds
    tracks["id"], tracks["hits"], tracks["nis"] = scan.serial * 2**14 + np.arange(count), 1, np.nan
    tracks["detection"] = -1
    tracks["born"], tracks["hit_at"], tracks["fixed_at"] = scan.time, scan.time, -np.inf
    tracks["visible"], tracks["seen_at"] = np.where(seen_by, 1.0, -1.0), np.where(seen_by, scan.time, -np.inf)
    return tracks


def _duplicates(
    workspace: Workspace, posterior: Posterior, time: float, states: States, tracks: Tracks, noise: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The tracks that cannot be told from a neighbour with a better record, and those that are part of its hull."""
    now, own = workspace.forecast(states, time), np.arange(len(tracks))
    nearest = cKDTree(now.mean[:, :3], balanced_tree=False).query(now.mean[:, :3], 2)[1]
    other = np.where(nearest[:, 1] == own, nearest[:, 0], nearest[:, 1])
    rank = np.lexsort((-tracks["id"], tracks["hits"], tracks["confirmed"])).argsort()
    lesser = rank < rank[other]
    # A track that has grown vague through a miss is not thereby its neighbour, so the sharper of the two is used.
    spread = np.einsum("tii->t", now.covariance[:, :3, :3])
    covariance = now.covariance.copy()
    covariance[:, :3, :3] = now.covariance[np.where(spread < spread[other], own, other), :3, :3]
    now = replace(now, covariance=covariance)
    # A hull gives a sharp sensor the same two returns at every scan, so only another sensor can tell that it is one.
    ages = (time - tracks["seen_at"]) / posterior.revisits[:, 1]
    part = lesser & ((ages > _UNSEEN) & (ages[other] < _UNSEEN)).any(axis=1) & (ages < _UNSEEN).any(axis=1)
    part[part] = coincide(now, own[part], now, other[part], noise * _HULL)
    lesser[lesser] = coincide(now, own[lesser], now, other[lesser], noise / 2)
    return lesser, part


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
    confirmed, wait = tracks["confirmed"] > 0, patience(posterior, spec)
    ready = (tracks["odds"] > _CONFIRMING_ODDS) & (tracks["hits"] > _CONFIRMING_HITS)
    keep = tracks["odds"] > np.where(confirmed, _DROPPING_ODDS, _FADED * np.minimum(tracks["first_odds"], 1))
    keep &= scan.time - tracks["hit_at"] <= wait
    fixed = scan.time - tracks["fixed_at"] <= 2 * wait
    if not seen.sight.fixes:
        real, possible = ghosts.judge(workspace, spec, posterior, scan, states, tracks, wait)
        ready, keep = ready & (real | fixed), keep & (possible | fixed)
    rivals = np.flatnonzero(keep & (tracks["hits"] > 1.5))
    if len(rivals) > 1:
        noise = seen.noise if seen.sight.fixes else 0.0
        same, part = _duplicates(workspace, posterior, scan.time, states[rivals], tracks[rivals], noise)
        # Two targets that were once told apart stay two, however close they come.
        keep[rivals[same & ~(confirmed & fixed)[rivals]]] = False
        ready[rivals[part]] = False
        keep[rivals[part & (tracks["hits"][rivals] > _KNOWN_VELOCITY)]] = False
    tracks["confirmed"] |= ready & keep
    return np.flatnonzero(keep)


def _one_viewpoint(posterior: Posterior, spec: TrackSpec, own: Floats, sensor: int) -> bool:
    """Whether all that could be chained are bearings from this sensor's place or platform, which meet only there."""
    gaps = [np.linalg.norm(other.viewpoint - own) for other in posterior.clutter]
    return bool(
        np.isfinite(own).all()
        and not np.greater(gaps, spec.life.max_speed * np.nan_to_num(posterior.revisits[sensor, 1])).any()
    )


def _predict(workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan) -> tuple[Tracks, Forecast]:
    time, wait = scan.time, patience(posterior, spec)
    alive = ~among(posterior.tracks["id"], scan.absorbed) & (time - posterior.tracks["hit_at"] <= 2 * wait)
    tracks = posterior.tracks[alive]
    stay = np.minimum(_STAY_BY_AGE * (time - tracks["born"] + wait), _LONGEST_STAY * wait)
    stays = np.exp(-min(time - posterior.time, 1e9) / stay)
    tracks["odds"] *= stays / (1 + tracks["odds"] * (1 - stays))
    return tracks, workspace.forecast(posterior.states[alive], time)


def advance(workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan) -> Posterior:
    time, sensor, settings = scan.time, scan.sensor, spec.sensors[scan.sensor]
    revisits, last_look = posterior.revisits.copy(), posterior.revisits[sensor, 0]
    if (gap := time - last_look) > 0:  # one long pause does not make a slow sensor
        usual = revisits[sensor, 1]
        revisits[sensor, 1] = np.fmin(gap, 1.2 * usual) if gap > usual else np.fmax(gap, 0.9 * usual)
    revisits[sensor, 0] = time
    posterior = replace(posterior, revisits=revisits)
    tracks, forecast = _predict(workspace, spec, posterior, scan)
    settings = replace(settings, blind_rate=settings.blind_rate or posterior.clutter[sensor].blind_rate)
    seen = gate_scan(workspace, settings, scan, forecast)
    count, owners, confirmed = len(seen.values), seen.tracks, tracks["confirmed"] > 0
    clutter = posterior.clutter[sensor].after_seeing(seen.in_sigmas, seen.z[:, RANGE_RATE], scan.share)
    if not seen.sight.fixes:
        bearings = seen.sight.wraps[:1] == [True]
        clutter = replace(clutter, viewpoint=np.nan_to_num(scan.place) if bearings else np.full(3, np.inf))

    # A target passes in and out of a sensor's sight as time goes, not as scans do, or a fast sensor would outvote a
    # slow one. In the long run it is in sight as much as others have been at that place.
    tallies, cells = clutter.tallies, coverage.cells(scan.place, forecast.mean)
    elapsed = float(np.nan_to_num(revisits[sensor, 1])) / patience(posterior, spec)
    usual, visible = coverage.covered(tallies, cells), tracks["visible"][:, sensor]
    visible = np.where(visible < 0, usual, usual + (visible - usual) * math.exp(-elapsed))
    visible *= 1 - max(coverage.rate(tallies, coverage.HIDES), 0.0)
    sure = min(max(coverage.rate(tallies, coverage.DETECTED, settings.detection_probability), 0.05), 0.99)
    glimpse = min(_GLIMPSES * elapsed + 1e-6, sure)
    detectable = glimpse + seen.in_view * visible * (sure - glimpse)

    # A track that the sensor has lost grows so vague that everything would pass for its further return.
    held = confirmed & (time - tracks["seen_at"][:, sensor] < _UNSEEN * revisits[sensor, 1])
    echoes = _further_returns(seen, held, coverage.rate(tallies, coverage.EXTRA) * seen.sight.fixes)
    density, even = np.ones(0), 0.0
    if count:
        explained = len(np.unique(seen.detections[confirmed[owners]]))
        density, even = clutter.density(
            seen.in_sigmas, seen.sight.axes, tracks["id"], count - explained, settings.clutter
        )
        if scan.ratios is not None:  # for tracks and births alike
            density = density / scan.ratios[seen.index]
    # Targets not yet detected: those born since the last scan, and what is left of one that was there at the start.
    births = even * (coverage.rate(tallies, coverage.BORN) + (1 - sure) ** (clutter.scans - 1))
    ratios = detectable[owners] * seen.likelihoods / (density + echoes + births)[seen.detections]
    # What a bearing or a range lines up with may be any distance off, and fixed clutter lines up scan after scan. So
    # for a track that another sensor fixes, its scans over the slowest revisit weigh as one, and cannot keep it alive.
    witness = seen.sight.fixes | (time - tracks["fixed_at"] > 2 * patience(posterior, spec))
    if not seen.sight.fixes and len(owners):
        ratios = ratios * (ghosts.allowed(spec, posterior, scan, seen, tracks, ratios) | ~witness[owners])
        ratios = ratios * (witness | (tracks["hits"] > _YOUNG))[owners]
    ratios = _weigh(spec, seen, tracks, detectable, ratios)
    evidence = 1 - detectable + np.bincount(owners, ratios, len(tracks))
    shares = ratios / evidence[owners] if spec.association == "jpda" else (ratios > 0).astype(float)
    hit = np.minimum(np.bincount(owners, shares, len(tracks)), 1.0)
    weight = np.where(witness, 1.0, np.nan_to_num(revisits[sensor, 1] / np.fmax.reduce(revisits[:, 1])))
    states = workspace.blend(forecast.states, 1 - hit * weight, seen.states, owners, shares * weight[owners])
    tracks["odds"] = np.minimum(tracks["odds"] * evidence**weight, 1e12)
    after = hit * visible * sure / detectable + (1 - hit) * visible * (1 - sure) / (1 - detectable)
    tracks["visible"][:, sensor] = after = np.where(seen.in_view, after, visible)
    gaps = np.rint((time - tracks["seen_at"][confirmed & (hit > 0.5), sensor]) / revisits[sensor, 1])
    tracks["hits"] += hit * witness
    tracks["hit_at"][(hit > 0.5) & witness] = time
    tracks["fixed_at"][(hit > 0.5) & seen.sight.fixes] = time
    _record(tracks, scan, seen, shares, hit)
    kept = _survivors(workspace, spec, posterior, scan, seen, states, tracks)

    takers, chains = np.full(count, -1.0), list(posterior.chains)
    chances = shares * _exists(tracks)[owners]
    likely = np.flatnonzero(shares > 0.5)[np.argsort(chances[shares > 0.5], kind="stable")]
    takers[seen.detections[likely]] = tracks["id"][owners[likely]]
    unclaimed = np.maximum(1 - np.bincount(seen.detections, chances, count), 0)
    if seen.sight.fixes:
        free = np.flatnonzero(unclaimed > 0.5)[: MOST_TRACKS - len(kept)]
        born, _ = workspace.start(seen.values[free], sensor, np.full(len(free), time), np.ones(len(free), np.intp))
        exists = (unclaimed * births / (births + density + echoes))[free]
        new = _newborn(tracks, len(free), scan, exists / (1 - exists + 1e-9), np.arange(len(chains)) == sensor)
        new["fixed_at"], new["detection"] = time, seen.index[free]
        takers[free] = np.where(takers[free] < 0, new["id"], takers[free])
        started = (born["hits"] > 0) & within_reach(settings, scan.place, born["position"][:, : spec.dimensions])
        new, born = new[started], born[started]
    elif _one_viewpoint(posterior, spec, clutter.viewpoint, sensor):
        born, new = states[:0], tracks[:0]
    else:
        born, seen_by, chains = ghosts.start(workspace, spec, posterior, scan, seen, states, tracks, chances, kept)
        new = _newborn(tracks, len(born), scan, 0.1, seen_by)

    watched, sighted = tracks["watched"][:, sensor], tracks["sighted"][:, sensor]
    watched += elapsed * (confirmed & seen.in_view)
    sighted += elapsed * (confirmed & seen.in_view) * after
    shown = (tracks["hit_at"] >= last_look) & (tracks["hit_at"] > tracks["born"])
    echoed = echoes / (echoes + density)
    rates = {
        # Single misses are to runs of two detections as the chance of a miss is to one. Ends of tracks do not enter.
        coverage.DETECTED: (np.sum(gaps == 1) - np.sum(gaps == 2), np.sum(gaps == 1)),
        # Runs of three misses or more, beyond those that chance gives.
        coverage.HIDES: (np.sum((gaps[np.isfinite(gaps)] > 3) - (1 - sure) ** 3), np.isfinite(gaps).sum()),
        coverage.EXTRA: ((unclaimed * echoed).sum(), hit[confirmed].sum()),
        coverage.BORN: (np.count_nonzero(tracks["confirmed"]) - np.count_nonzero(confirmed), scan.share),
    }
    clutter = replace(clutter, tallies=coverage.tallied(tallies, rates, cells[shown], sighted[shown], watched[shown]))
    watched[shown] = sighted[shown] = 0.0

    unowned = (echoed < 0.5) & ~among(takers, tracks["id"][(tracks["confirmed"] > 0) & witness])
    proved = tracks["id"][((tracks["confirmed"] > 0) | (tracks["odds"] > 1)) & witness]
    takers[among(takers, tracks["id"][~witness])] = -1
    clutter = clutter.with_points(seen.in_sigmas[unowned][:, seen.sight.axes], takers[unowned], proved)
    clutters = (*posterior.clutter[:sensor], clutter, *posterior.clutter[sensor + 1 :])
    states, tracks = np.concatenate([states[kept], born]), np.concatenate([tracks[kept], new])
    return Posterior(time, states, tracks, revisits, clutters, tuple(chains))
