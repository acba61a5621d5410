"""`kalmix score`: how good some estimates are, against the truth or by their own surprise."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.formats.logs import read_log
from kalmix.adapters.tables import Record, value_at
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.inbox import all_in_seconds
from kalmix.engine.tracking.geodesy import on_map
from kalmix.errors import KalmixError
from kalmix.intake.cells import FLAG, NumberReader, TimeReader, as_text, without_point

type Figures = dict[str, Any]
_NAMES = frozenset({"time", "key", "x", "y", "z", "lat", "lon", "label"})
_MOST_MOMENTS = 2000  # at which GOSPA is taken


def read_records(path: Path) -> list[Record]:
    with path.open("rb") as file:
        hints = Hints(_NAMES, _NAMES - {"key", "label", "time"}, frozenset({"time"}), every_column=True)
        records = [record for batch in read_log(file, str(path), hints) for record in batch.table.records()]
    if not records:
        raise KalmixError(f"{path} holds no rows")
    known = {name: plain_name(name) for name in {name for record in records for name in record}}
    if renamed := {name: plain for name, plain in known.items() if plain in _NAMES and plain not in known}:
        return [{renamed.get(name, name): cell for name, cell in record.items()} for record in records]
    return records


def _numbers(records: list[Record], *paths: str) -> Floats:
    columns = [NumberReader().column([value_at(record, path) for record in records], True) for path in paths]
    return np.column_stack(columns)


def _times(records: list[Record]) -> Floats:
    times = TimeReader().column([record.get("time") for record in records], True)
    return all_in_seconds(np.where(np.isnan(times).all(), np.arange(len(times)), times))


def _by_key(records: list[Record]) -> dict[str, np.ndarray]:
    rows, times = defaultdict(list), _times(records)
    for row in np.argsort(times, kind="stable").tolist():
        rows[as_text(records[row].get("key")) or "default"].append(row)
    return {key: np.array(own) for key, own in rows.items()}


class _Paths:
    """Where each true target is at any time of its life."""

    def __init__(self, truth: list[Record], positions: Floats) -> None:
        times = _times(truth)
        self.paths = {key: (times[rows], positions[rows]) for key, rows in _by_key(truth).items()}
        self.moments = np.unique(times)

    def at(self, key: str, times: Any) -> Floats:
        known, positions = self.paths[key]
        return np.column_stack([np.interp(times, known, axis, np.nan, np.nan) for axis in positions.T])


def _positions(estimates: list[Record], truth: list[Record]) -> tuple[Floats, Floats, list[str]]:
    if "lat" in truth[0] and "x" not in truth[0]:  # on a local map, which suits one region
        ours, real = (_numbers(records, "lat", "lon") for records in (estimates, truth))
        return on_map(real[0], ours), on_map(real[0], real), ["x", "y"]
    axes = [axis for axis in "xyz" if axis in truth[0] and np.isfinite(_numbers(estimates[:1], axis)).all()]
    return _numbers(estimates, *axes), _numbers(truth, *axes), axes


def _gospa(estimates: list[Record], ours: Floats, velocities: Floats, paths: _Paths, cutoff: float) -> Iterator[Any]:
    """At each moment: the cost, the numbers missed and false, and the pairs of a true key and an estimate's row."""
    times, latest = _times(estimates), {}
    pending = np.argsort(times, kind="stable").tolist()[::-1]
    moments = paths.moments[:: len(paths.moments) // _MOST_MOMENTS + 1]
    everywhere = {key: paths.at(key, moments) for key in paths.paths}
    for index, now in enumerate(moments):
        while pending and times[pending[-1]] <= now:
            latest[estimates[pending[-1]]["key"]] = pending[-1]
            if estimates[pending[-1]]["status"] == "ended":
                del latest[estimates[pending[-1]]["key"]]
            pending.pop()
        rows = np.array(list(latest.values()), int)
        real = {key: own[index] for key, own in everywhere.items() if not np.isnan(own[index, 0])}
        shown = ours[rows] + velocities[rows] * (now - times[rows, None])
        gaps = np.linalg.norm(np.reshape(list(real.values()), (-1, 1, ours.shape[1])) - shown, axis=2).clip(max=cutoff)
        pairs = [(i, j) for i, j in zip(*linear_sum_assignment(gaps**2), strict=True) if gaps[i, j] < cutoff]
        missed, false, keys = len(real) - len(pairs), len(rows) - len(pairs), list(real)
        cost = sum(gaps[pair] ** 2 for pair in pairs) + cutoff**2 / 2 * (missed + false)
        yield cost, missed, false, [(keys[i], rows[j]) for i, j in pairs]


def _tracks(estimates: list[Record], truth: list[Record], cutoff: float) -> Figures:
    ours, real, axes = _positions(estimates, truth)
    if unread := np.flatnonzero(~np.isfinite(real).all(axis=1)).tolist():
        raise KalmixError(f"a true position cannot be read: {truth[unread[0]]!s:.200}")
    paths, times, own_rows = _Paths(truth, real), _times(estimates), _by_key(estimates)
    costs, missed, false, pairs = zip(
        *_gospa(estimates, ours, _numbers(estimates, *("v" + a for a in axes)), paths, cutoff), strict=True
    )
    followers, errors = defaultdict(list), np.full(ours.shape, np.nan)
    for key, row in (pair for moment in pairs for pair in moment):
        followers[key].append(estimates[row]["key"])
        errors[row] = ours[row] - paths.at(key, times[row])[0]
    # A track under a true key is held to that target however far off it is. So is the only track of the only target.
    alone = next(iter(paths.paths)) if len(paths.paths) == len(own_rows) == 1 else None
    for key, rows in own_rows.items():
        if target := key if key in paths.paths else alone:
            errors[rows] = ours[rows] - paths.at(target, times[rows])
    # Of several estimates for one time, the last has them all.
    last = np.concatenate([rows[np.append(np.diff(times[rows]) > 0, True)] for rows in own_rows.values()])
    last = last[~np.isnan(errors[last, 0]) & np.array([estimates[row]["status"] != "ended" for row in last.tolist()])]
    figures: Figures = {
        "gospa": float(np.sqrt(np.mean(costs))),
        "missed": float(np.mean(missed)),
        "false": float(np.mean(false)),
    }
    figures["key_switches"] = sum(a != b for keys in followers.values() for a, b in pairwise(keys))
    if len(last):
        size = range(len(axes))
        entries = (f"covariance.{min(i, j)}.{max(i, j)}" for i in size for j in size)
        covariance = _numbers([estimates[row] for row in last.tolist()], *entries).reshape(-1, len(axes), len(axes))
        nees = (errors[last] * np.linalg.solve(covariance, errors[last, :, None])[..., 0]).sum(axis=1)
        figures["rmse"] = float(np.sqrt((errors[last] ** 2).sum(axis=1).mean()))
        figures["nees"] = float(nees.mean() / len(axes))
    return figures


def hypothesis_of(label: Any, names: list[str]) -> int:
    """Its index, or -1. Of two hypotheses, true is the first unless their own names say otherwise."""
    word, lowered = (as_text(label) or "").lower(), [name.lower() for name in names]
    if word in lowered or (word := without_point(word)) in lowered:
        return lowered.index(word)
    flag, flags = FLAG.cell(label), [FLAG.cell(name) for name in names]
    if flag not in (0, 1):
        return -1
    if flag in flags:
        return flags.index(flag)
    return 1 - int(flag) if len(names) == 2 else -1


def score_chances(chances: Floats, labels: np.ndarray) -> Figures:
    right, first = np.eye(chances.shape[1])[labels], chances[:, 0]
    bins = np.minimum((first * 10).astype(int), 9)
    return {
        "accuracy": float(np.mean(chances.argmax(axis=1) == labels)),
        "log_loss": float(-np.log(np.maximum(chances[right > 0], 1e-15)).mean()),
        "brier": float(((chances - right) ** 2).sum(axis=1).mean() / 2),
        "calibration": [
            {
                "said": float(first[bins == at].mean()),
                "happened": float(right[bins == at, 0].mean()),
                "count": int(np.sum(bins == at)),
            }
            for at in np.unique(bins)
        ],
    }


def _beliefs(estimates: list[Record], truth: list[Record]) -> Figures:
    first = estimates[0]
    in_columns = [name[10:] for name in first if name.startswith("posterior.") and first[name] not in ("", None)]
    names = list(first.get("posterior", in_columns))
    chances = _numbers(estimates, *(f"posterior.{name}" for name in names))
    times = _times(estimates)
    true_times = _times(truth)
    labels, pairs, own_rows = np.array([hypothesis_of(row["label"], names) for row in truth]), [], _by_key(estimates)
    for key, rows in _by_key(truth).items():
        if key in own_rows:  # each label is held against the newest estimate of its time
            at = times[own_rows[key]].searchsorted(true_times[rows], "right") - 1
            pairs.append(np.column_stack([own_rows[key][at], labels[rows]])[(at >= 0) & (labels[rows] >= 0)])
    if pairs and len(found := np.concatenate(pairs)):
        return {"judged": len(found)} | score_chances(chances[found[:, 0]], found[:, 1])
    return {"judged": 0}


def score(estimates: list[Record], truth: list[Record], cutoff: float = 500.0) -> dict[str, Figures]:
    """By pipeline."""
    pipelines, scores = defaultdict(list), {}
    for estimate in estimates:
        if "seq" not in estimate:
            raise KalmixError("the first file must hold Kalmix's estimates")
        pipelines[estimate["pipeline"]].append(estimate)
    places = [row for row in truth if row.get("x", row.get("lat")) not in ("", None)]
    labels = [row for row in truth if row.get("label") not in ("", None)]
    if unread := np.flatnonzero(~np.isfinite(_times(truth))).tolist() if truth else []:
        raise KalmixError(f"row {unread[0] + 1} of the truth has no time that can be read")
    if truth and not (places or labels):
        raise KalmixError("the truth needs `x` and `y`, `lat` and `lon`, or a `label`")
    for name, own in pipelines.items():
        figures: Figures = {"estimates": len(own)}
        scores[name] = figures
        for field, column in zip(("nis", "surprise"), _numbers(own, "nis", "surprise").T, strict=True):
            figures |= {field: float(np.nanmean(column))} if np.isfinite(column).any() else {}
        if not labels:  # a classifier keeps its own score
            learned = np.nan_to_num(_numbers(own, "labels", "accuracy", "log_loss"))
            count, accuracy, log_loss = learned[learned[:, 0].argmax()].tolist()
            figures |= {"judged": int(count), "accuracy": accuracy, "log_loss": log_loss} if count else {}
        if places and own[0].get("status"):
            figures |= _tracks(own, places, cutoff)
        elif labels and any(own[0].get(name) not in ("", None) for name in ("log_odds", "labels")):
            figures |= _beliefs(own, labels)
    return scores
