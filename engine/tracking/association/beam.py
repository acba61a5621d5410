"""Detections that have their own times, and the rotating beam that gives them a few at a time.

The filter knows only whole scans, each of one instant. So it is handed just the tracks that a message bears on, each
predicted to the time at which it would have been seen.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association import existence
from kalmix.engine.tracking.association.clutter import Clutter
from kalmix.engine.tracking.association.gating import bearings_of
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import AZIMUTH, RANGE, TrackSpec, X, Y
from kalmix.engine.tracking.workspace import States, Workspace

INDEX, TIME, STRENGTH = range(3)  # the columns of a scan's `plots`
_LAG = math.tau / 16  # how far past a track the beam must be for a miss, since its plot may lie a little further on
_SIGMAS = 6.0  # a little wider than the gate
_SUREST = 20.0  # so that a beam that is reversed is soon followed


class Beam(NamedTuple):
    time: float = math.nan
    bearing: float = math.nan  # at that time
    clockwise: float = 0.0  # the evidence that it turns that way

    @property
    def direction(self) -> float:
        return math.copysign(1.0, self.clockwise)


def _wrapped(angle: Any) -> Any:
    return (angle + math.pi) % math.tau - math.pi


def turned(beam: Beam, rotation: float, time: float, bearings: Floats, times: Floats) -> tuple[Beam, float]:
    """The beam at a message's time, as its plots show it, and the angle that it has swept since the last."""
    rate, known = math.tau / rotation, ~np.isnan(bearings)
    bearings, times = bearings[known], times[known]
    if math.isnan(beam.bearing):
        return Beam(time, float(bearings[times.argmax()])) if len(times) else beam, 0.0
    swept = rate * (time - beam.time)
    if len(times):
        moved, due = bearings - beam.bearing, rate * (times - beam.time)
        evidence = beam.clockwise + float((np.cos(moved - due) - np.cos(moved + due)).sum())
        beam = beam._replace(clockwise=min(max(evidence, -_SUREST), _SUREST))
        # It never turns back, or a track could be missed twice in one pass.
        swept = max(swept + float(_wrapped(beam.direction * moved - due)[times == times.max()].max()), 0.0)
    return beam._replace(time=time, bearing=(beam.bearing + beam.direction * swept) % math.tau), swept


def _nearest_on_circle(bearings: Floats, plots: Floats) -> tuple[NDArray[np.intp], Floats]:
    """For each bearing, the nearest plot and the angle to it."""
    order = np.argsort(plots % math.tau, kind="stable")[: np.count_nonzero(~np.isnan(plots))]
    if not len(order):
        return np.zeros(len(bearings), np.intp), np.full(len(bearings), np.inf)
    after = np.searchsorted(plots[order] % math.tau, bearings % math.tau)
    sides = order[np.array([after - 1, after % len(order)])]
    gaps = np.abs(_wrapped(plots[sides] - bearings))
    return np.where(gaps[0] < gaps[1], *sides), gaps.min(axis=0)


def _passed_off(workspace: Workspace, states: States, times: Floats, time: float) -> States:
    states = workspace.forecast(states, times).states
    states["time"] = time
    return states


def _at_own_times(workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan, times: Floats) -> Posterior:
    """One scan, with each track as it is at its own one of `times`."""
    if (scan.plots[:, TIME] == scan.time).all():
        return existence.advance(workspace, spec, posterior, scan)
    states = _passed_off(workspace, posterior.states, times, scan.time)
    after = existence.advance(workspace, spec, replace(posterior, states=states), scan)
    ids, states, tracks = posterior.tracks["id"], after.states.copy(), after.tracks.copy()
    order, old, hit = np.argsort(ids), among(tracks["id"], ids), tracks["detection"] >= 0
    states["time"][old] = times[order[np.searchsorted(ids, tracks["id"][old], sorter=order)]]
    states["time"][hit] = tracks["seen_at"][hit, scan.sensor] = scan.plots[tracks["detection"][hit], TIME]
    return replace(after, states=states, tracks=tracks)


def as_seen(workspace: Workspace, scan: Scan, states: States) -> States:
    """The states at the times of their nearest detections, passed off as of the scan's time."""
    if (scan.plots[:, TIME] == scan.time).all():
        return states
    return _passed_off(workspace, states, _nearest_times(workspace, scan, states), scan.time)


def _nearest_times(workspace: Workspace, scan: Scan, states: States) -> Floats:
    """For each state, the time of the detection that is nearest to it."""
    times = np.full(len(states), scan.time)
    if (scan.plots[:, TIME] != scan.time).any():
        sight, (z, r) = (
            workspace.sight(scan.sensor, scan.template, scan.place),
            workspace.measure(scan.sensor, scan.values),
        )
        expected = workspace.glance(scan.sensor, scan.template, states, scan.time)[0]
        usable, seen = (np.flatnonzero(np.isfinite(each[:, sight.axes]).all(axis=1)) for each in (z, expected))
        if len(usable) and sight.axes:
            sigmas = np.sqrt(r[usable][:, sight.axes].max(axis=0))

            def placed(readings: Floats) -> Floats:
                own = readings[:, sight.axes]
                return np.hstack([np.where(sight.wraps, np.sin(own), own) / sigmas, np.cos(own) * sight.wraps / sigmas])

            times[seen] = scan.plots[usable[cKDTree(placed(z[usable])).query(placed(expected[seen]))[1]], TIME]
    return times


def _all_round(clutter: Clutter, z: Floats, r: Floats) -> Clutter:
    """A first plot shows that clutter and targets are spread over a whole disc, at least as far out as it is."""
    if not (len(z) and np.isnan(clutter.low[AZIMUTH])):
        return clutter
    corners = np.full((2, z.shape[1]), np.nan)
    corners[:, AZIMUTH], corners[:, RANGE] = z[0, AZIMUTH] + np.array([-math.pi, math.pi]), (0.0, z[0, RANGE])
    return clutter.after_seeing(corners / np.sqrt(r[0, :-1]), np.zeros(0), 0.0)


def advance(
    workspace: Workspace, spec: TrackSpec, posterior: Posterior, scan: Scan, beam: Beam
) -> tuple[Posterior, Beam]:
    settings, time, sensor = spec.sensors[scan.sensor], scan.time, scan.sensor
    if (rotation := settings.rotation) is None:
        return _at_own_times(workspace, spec, posterior, scan, _nearest_times(workspace, scan, posterior.states)), beam
    site = np.zeros(3) if settings.is_mounted else np.nan_to_num(scan.place)
    z, r = workspace.measure(sensor, scan.values)
    plots, times = bearings_of(z, site), np.append(scan.plots[:, TIME], time)
    beam, swept = turned(beam, rotation, time, plots, times[:-1])

    expected, positions, spread = workspace.glance(sensor, scan.template, posterior.states, time)
    bearings, seen_at = bearings_of(expected, site), posterior.tracks["seen_at"][:, sensor]
    behind = (beam.direction * (beam.bearing - bearings) - _LAG) % math.tau
    passed_at = time - (behind + _LAG) * rotation / math.tau
    missed = (behind < swept) & ((passed_at - seen_at > rotation / 2) | (time - seen_at >= rotation))
    missed |= among(posterior.tracks["id"], scan.absorbed)

    across, around = (np.sqrt(np.fmax.reduce(r[:, own], axis=None, initial=0.0)) for own in ([X, Y], [AZIMUTH]))
    width = _SIGMAS * ((spread + across) / np.hypot(*(positions - np.nan_to_num(scan.place))[:, :2].T) + around)
    nearest, gap = _nearest_on_circle(bearings, plots)
    near = (gap < width) & (times[nearest] - seen_at > rotation / 2)  # a target gives one plot a pass

    chosen, revisits = missed | near, posterior.revisits.copy()
    revisits[sensor] = time - rotation, rotation
    part = replace(
        posterior,
        time=time - rotation,
        states=posterior.states[chosen],
        tracks=posterior.tracks[chosen],
        revisits=revisits,
        clutter=tuple(_all_round(own, z, r) if at == sensor else own for at, own in enumerate(posterior.clutter)),
    )
    scan = replace(scan, share=min(swept / math.tau, 1.0))
    after = _at_own_times(workspace, spec, part, scan, np.where(near, times[nearest], time)[chosen])

    # A track that took no plot, and that the beam has yet to pass, stays as it was.
    ids = after.tracks["id"]
    changed = (after.tracks["detection"] >= 0) | ~among(ids, posterior.tracks["id"][near & ~missed])
    stays = ~missed & ~among(posterior.tracks["id"], ids[changed])
    others = posterior.tracks[stays]
    others["nis"], others["detection"] = np.nan, -1
    states, tracks = (
        np.concatenate([posterior.states[stays], after.states[changed]]),
        np.concatenate([others, after.tracks[changed]]),
    )
    return replace(after, states=states, tracks=tracks), beam
