"""Track start where no one sensor fixes a position, as with a bistatic pair's delay and Doppler.

Detections that no track explains are chained from scan to scan in each sensor's own readings. Chains of several
sensors are then solved together, and only a set that one target can explain starts a track.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product
from math import dist

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.sight import Sight
from kalmix.engine.tracking.spec import RANGE, RANGE_RATE, TrackSpec
from kalmix.engine.tracking.workspace import States, Workspace

# A chain is its last detection: these, then the message's values.
TIME, SCAN, LENGTH, PLACE, RATE, ACCELERATION, VALUES = range(7)
_RIPE = 3  # detections
_GAP = 2  # scans that a chain may skip
_MOST_CHAINS = 500
_MOST_SOLVES = 150  # for one scan
_SIGMAS = 4.0
_TURNING = 0.02  # radians a second: the sigma of an angle's rate


def extend(
    chains: Floats, time: float, scan: float, values: Floats, z: Floats, r: Floats, sight: Sight, spec: TrackSpec
) -> Floats:
    """The chains after a scan, with those that end in its detections last."""
    values, z, r = values[:_MOST_CHAINS], z[:_MOST_CHAINS], r[:_MOST_CHAINS]
    axis = sight.axes[0] if len(z) else 0
    new = np.column_stack(
        [
            np.tile([time, scan, 1.0], (len(z), 1)),
            z[:, axis] - sight.datum,
            z[:, RANGE_RATE],
            np.full(len(z), np.nan),
            values,
        ]
    )
    chains = chains[chains[:, SCAN] >= scan - 1 - _GAP]
    if len(chains) and len(new):
        dt = np.maximum(time - chains[:, TIME, None], 1e-6)
        moved, sped = new[:, PLACE] - chains[:, PLACE, None], new[:, RATE] - chains[:, RATE, None]
        agility = 2 * np.sqrt(spec.agility)  # a path has two legs
        drift = (new[:, RATE] + chains[:, RATE, None]) / 2 * (dt if axis == RANGE else np.nan)
        slack = (sight.slope * spec.life.max_speed * dt / 2) ** 2
        if sight.wraps[0]:
            moved, slack = (moved + np.pi) % (2 * np.pi) - np.pi, (_TURNING * dt) ** 2
        known = ~np.isnan(chains[:, ACCELERATION, None])
        surprise = np.where(
            np.isnan(drift), moved**2 / (2 * r[:, axis] + slack), (moved - drift) ** 2 / (2 * r[:, axis])
        )
        jerk = sped - np.where(known, chains[:, ACCELERATION, None] * dt, 0)
        surprise += np.nan_to_num(jerk**2 / (6 * r[:, RANGE_RATE] + (agility * dt * np.where(known, 0.15, 0.5)) ** 2))
        score = np.where(surprise < _SIGMAS**2, surprise - 4 * np.minimum(chains[:, LENGTH, None], _RIPE), np.inf)
        best, own = score.argmin(axis=0), np.arange(len(new))
        linked = np.isfinite(score[best, own]) & (score.argmin(axis=1)[best] == own)
        new[linked, LENGTH] += chains[best[linked], LENGTH]
        new[linked, ACCELERATION] = (sped / dt)[best, own][linked]
        chains = np.delete(chains, best[linked], axis=0)
    return np.concatenate([chains[-2 * _MOST_CHAINS :], new])


def _sets(chains: Sequence[Floats], sensor: int, time: float, size: int, spec: TrackSpec) -> Iterator[dict[int, int]]:
    """Of one ripe chain from each of `size` sensors, among them one that has just grown."""
    ripe = [np.flatnonzero(own[:, LENGTH] >= _RIPE).tolist() for own in chains]
    ripe[sensor] = [index for index in ripe[sensor] if chains[sensor][index, TIME] == time]
    for others in combinations([other for other, own in enumerate(ripe) if own and other != sensor], size - 1):
        members = (sensor, *others)
        for indexes in islice(product(*(ripe[member] for member in members)), 20 * _MOST_SOLVES):
            chosen = dict(zip(members, indexes, strict=True))
            if all(
                _can_meet(spec, a, chains[a][i], b, chains[b][j]) for (a, i), (b, j) in combinations(chosen.items(), 2)
            ):
                yield chosen


def _can_meet(spec: TrackSpec, a: int, one: Floats, b: int, other: Floats) -> bool:
    """Two paths to one target differ by no more than their sites are apart."""
    first, second = spec.sensors[a], spec.sensors[b]
    if not (first.transmitter and second.transmitter and first.receiver and second.receiver):
        return True
    if RANGE not in first.readings or RANGE not in second.readings:
        return True
    paths = (
        one[PLACE] + dist(first.transmitter, first.receiver) - other[PLACE] - dist(second.transmitter, second.receiver)
    )
    apart = dist(first.transmitter, second.transmitter) + dist(first.receiver, second.receiver)
    return bool(abs(paths) <= 1.02 * apart + 2 * spec.life.max_speed * (abs(one[TIME] - other[TIME]) + 1))


def match(
    workspace: Workspace, chains: Sequence[Floats], sensor: int, time: float, spec: TrackSpec, least: int
) -> tuple[States, NDArray[np.bool_], list[Floats]]:
    """New tracks, the sensors that each was seen by, and the chains that are left. More sensors come before fewer."""
    chains, budget = list(chains), _MOST_SOLVES
    born, seen = [np.zeros(0, workspace.state_dtype)], []
    for size in (spec.dimensions + 1, spec.dimensions, spec.dimensions - 1):
        if size < max(least, 2) or not (sets := list(islice(_sets(chains, sensor, time, size, spec), budget))):
            continue
        budget -= len(sets)
        rows = [sorted(((*chains[member][index], member) for member, index in each.items())) for each in sets]
        table = np.array(rows).reshape(len(sets) * size, -1)
        states, misfits = workspace.start(
            table[:, VALUES:-1], table[:, -1].astype(int), table[:, TIME], np.full(len(sets), size)
        )
        used: set[tuple[int, int]] = set()
        for index in np.argsort(misfits, kind="stable").tolist():
            if states["hits"][index] and used.isdisjoint(sets[index].items()):
                used |= sets[index].items()
                born.append(states[index : index + 1])
                seen.append([member in sets[index] for member in range(len(chains))])
        chains = [
            np.delete(own, [index for who, index in used if who == member], axis=0) for member, own in enumerate(chains)
        ]
    return np.concatenate(born), np.array(seen, bool).reshape(-1, len(chains)), chains
