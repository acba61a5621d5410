"""Scans and posteriors in a snapshot. What varies in length is stored end to end, beside its lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.stored import Rewiring, Snapshot, columns_of, fields, fill, part, runs, under
from kalmix.engine.tracking.association import tracklets
from kalmix.engine.tracking.association.clutter import Clutter
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.stored import ModeSet

_TRACK = fields("id", "odds", "first_odds", "confirmed", "hits", "proof", "born", "fixed_at", "hit_at", "nis")
_BY_SENSOR = fields("visible", "watched", "sighted", "seen_at", "in_view")
_CLUTTER = ("scans", "low", "high", "rates", "slowest", "tallies", "viewpoint")
_CHAIN = {
    "time": tracklets.TIME,
    "scan": tracklets.SCAN,
    "length": tracklets.LENGTH,
    "place": tracklets.PLACE,
    "rate": tracklets.RATE,
    "acceleration": tracklets.ACCELERATION,
}


def _lengths(arrays: Sequence[Any]) -> NDArray[np.int64]:
    return np.array([len(each) for each in arrays], np.int64)


def store_scans(scans: Sequence[Scan], columns: int) -> Snapshot:
    def gathered(name: str, kind: type, *shape: int) -> NDArray[Any]:
        return np.array([getattr(scan, name) for scan in scans], kind).reshape(len(scans), *shape)

    return {
        **{name: gathered(name, np.float64) for name in ("time", "digest")},
        **{name: gathered(name, np.int64) for name in ("sensor", "serial")},
        "template": gathered("template", np.float64, columns),
        "place": gathered("place", np.float64, 3),
        "detections": _lengths([scan.values for scan in scans]),
        "values": np.concatenate([np.zeros((0, columns)), *(scan.values for scan in scans)]),
        "absorptions": _lengths([scan.absorbed for scan in scans]),
        "absorbed": np.concatenate([np.zeros(0), *(scan.absorbed for scan in scans)]),
    }


def restore_scans(stored: Snapshot, rewiring: Rewiring) -> list[Scan]:
    return list(
        map(
            Scan,
            *(stored[name].tolist() for name in ("time", "sensor", "serial", "digest")),
            runs(rewiring.values(stored["values"]), stored["detections"]),
            rewiring.values(stored["template"]),
            stored["place"].copy(),
            runs(stored["absorbed"], stored["absorptions"]),
            strict=True,
        )
    )


def store_posteriors(posteriors: Sequence[Posterior], modes: ModeSet) -> Snapshot:
    """What is known of each sensor has a row for each sensor of each posterior."""
    clutter = [own for posterior in posteriors for own in posterior.clutter]
    chains = [own for posterior in posteriors for own in posterior.chains]
    points, ends = np.concatenate([own.points for own in clutter]), np.concatenate(chains)
    revisits = np.concatenate([posterior.revisits for posterior in posteriors])
    return {
        "time": np.array([posterior.time for posterior in posteriors]),
        "tracks": _lengths([posterior.tracks for posterior in posteriors]),
        **under(
            "tracks.",
            columns_of(np.concatenate([posterior.tracks for posterior in posteriors]), {**_TRACK, **_BY_SENSOR}),
        ),
        **under("states.", modes.store(np.concatenate([posterior.states for posterior in posteriors]))),
        "sensors.last_scan": revisits[:, 0],
        "sensors.revisit": revisits[:, 1],
        **{f"sensors.{name}": np.array([getattr(own, name) for own in clutter], float) for name in _CLUTTER},
        "sensors.clutter": _lengths([own.points for own in clutter]),
        "sensors.chains": _lengths(chains),
        "clutter.place": points[:, :2],
        "clutter.scan": points[:, 2],
        "clutter.track": points[:, 3],
        **{f"chains.{name}": ends[:, column] for name, column in _CHAIN.items()},
        "chains.values": ends[:, tracklets.VALUES :],
    }


def restore_posteriors(stored: Snapshot, empty: Posterior, states: NDArray[Any], rewiring: Rewiring) -> list[Posterior]:
    """Under other wiring only the last posterior's tracks stay, and all that was known of each sensor goes."""
    tracks, times = np.zeros(len(states), empty.tracks.dtype), stored["time"].tolist()
    fill(tracks, _TRACK, part("tracks.", stored))
    if rewiring.columns is None:
        tracks["visible"], tracks["seen_at"] = 0.5, times[-1]
        last = slice(len(tracks) - stored["tracks"][-1], None)
        return [Posterior(times[-1], states[last], tracks[last], empty.revisits, empty.clutter, empty.chains)]
    fill(tracks, _BY_SENSOR, part("tracks.", stored))
    sensors, count = part("sensors.", stored), len(empty.chains)
    points = np.column_stack([stored[f"clutter.{name}"] for name in ("place", "scan", "track")])
    clutter = [
        Clutter(points=own, **{name: sensors[name][row].copy() for name in _CLUTTER})
        for row, own in enumerate(runs(points, sensors["clutter"]))
    ]
    ends = np.column_stack([*(stored[f"chains.{name}"] for name in _CHAIN), rewiring.values(stored["chains.values"])])
    chains, revisits = runs(ends, sensors["chains"]), np.column_stack([sensors["last_scan"], sensors["revisit"]])
    rows = [slice(at, at + count) for at in range(0, len(chains), count)]
    return [
        Posterior(time, own_states, own_tracks, revisits[own], tuple(clutter[own]), tuple(chains[own]))
        for time, own_states, own_tracks, own in zip(
            times, runs(states, stored["tracks"]), runs(tracks, stored["tracks"]), rows, strict=True
        )
    ]
