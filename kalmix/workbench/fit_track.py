"""A tracker's sigmas, noises, durations and biases of greatest likelihood, from a log with no truth.

The steps are those of Berndt, Hall, Hall and Hausman: each moment's gradient gives both the direction and the
information matrix, so few runs are needed and the standard errors come free.

A declared sigma is the sensor's whole error. A log shows only the white part of that, since an error that wanders
slowly looks like motion. So a sigma may be raised, and is never lowered.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kalmix.adapters.tables import Table
from kalmix.config import parse_config
from kalmix.config.declared import numbers_of
from kalmix.config.track import TrackPipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.errors import KalmixError
from kalmix.replay.dask.pool import Map
from kalmix.workbench.likelihood import Likelihood
from kalmix.workbench.trial import Values

_STEPS = 25
_NUDGE = 1e-3
_PRIOR_SIGMA = 4.0  # of a logarithm, or of a bias in sigmas; it only keeps undetermined settings from wandering
_LONGEST_STEP = 1.5
_UNDETERMINED = 1.0  # a standard error above this
_OUTLIER_COST = 8.0  # nats more than a usual message


@dataclass(frozen=True)
class _Setting:
    path: tuple[str, ...]
    start: float
    unit: float | None = None  # for a bias; the others are fitted as logarithms

    @property
    def is_sigma(self) -> bool:
        return (self.path[0], self.path[2]) == ("sensors", "sigma")

    def value(self, change: float) -> float:
        return self.start * math.exp(change) if self.unit is None else self.start + self.unit * change


def _settings(config: TrackPipeline, several: bool) -> list[_Setting]:
    found = []
    for index, (name, sensor) in enumerate(config.sensors.items()):
        found += [_Setting(("sensors", name, "sigma", quantity), sigma) for quantity, sigma in sensor.sigma.items()]
        biased = (quantity for quantity, each in sensor.declared.quantities.items() if each.has_bias)
        units: dict[str, float] = {quantity: sensor.sigma[quantity] for quantity in biased if quantity in sensor.sigma}
        units |= {"time": 0.1} if index and several else {}  # the first sensor's clock is the reference
        found += [
            _Setting(("sensors", name, "bias", own), sensor.bias.get(own, 0.0), unit) for own, unit in units.items()
        ]
    for name, mode in config.all_modes().items():
        declared = mode.declared.settings
        numbers = numbers_of(mode, declared)
        found += [
            _Setting(("modes", name, own), value) for own, value in numbers.items() if value and declared[own].is_fitted
        ]
        if not config.transition and len(config.all_modes()) > 1:
            found.append(_Setting(("modes", name, "duration"), mode.duration or 30.0))
    return found + [_Setting(("states", name, "noise"), own.noise) for name, own in config.states.items() if own.noise]


def _total(costs: Floats, counted: np.ndarray, missed: float) -> float:
    return float(np.where(np.isfinite(costs), costs, missed)[counted].sum())


class _Search:
    def __init__(self, likelihood: Likelihood, rows: slice, fitted: list[_Setting]) -> None:
        self._likelihood, self._rows, self.fitted = likelihood, rows, fitted

    def values(self, changes: Floats) -> Values:
        return {each.path: each.value(change) for each, change in zip(self.fitted, changes.tolist(), strict=True)}

    def costs(self, changes: Floats) -> Floats:
        return self._likelihood.costs(self.values(changes), self._rows)

    def _slopes(self, changes: Floats, costs: Floats, free: np.ndarray, spread: Map) -> Floats:
        """By setting and moment. With many sensors this is the largest thing held, so it is filled a row at a time."""
        nudged = spread(self.costs, list(changes + _NUDGE * np.eye(len(changes))[free]))
        slopes = np.empty((len(nudged), len(costs)))
        for row in slopes[::-1]:
            with np.errstate(invalid="ignore"):
                row[:] = np.nan_to_num((nudged.pop() - costs) / _NUDGE, nan=0, posinf=0, neginf=0).clip(-30, 30)
        return slopes

    def climb(self, changes: Floats, free: np.ndarray, spread: Map) -> tuple[Floats, Floats]:
        """The best changes, and their standard errors."""
        costs = self.costs(changes)
        for _ in range(_STEPS):
            counted, usual = ~np.isnan(costs), np.median(costs[np.isfinite(costs)]) + _OUTLIER_COST
            slopes = self._slopes(changes, costs, free, spread)
            gradient = slopes.sum(axis=1)
            slopes -= slopes.mean(axis=1, keepdims=True)
            covariance = np.linalg.inv(slopes @ slopes.T + np.eye(len(slopes)) / _PRIOR_SIGMA**2)
            del slopes
            step = np.zeros(len(changes))
            step[free] = -(covariance @ (gradient + changes[free] / _PRIOR_SIGMA**2))

            def total(each: Floats, at: Floats, counted: Any = counted, usual: Any = usual) -> float:
                return _total(each, counted, usual) + float(at @ at) / (2 * _PRIOR_SIGMA**2)

            best, before = None, total(costs, changes)
            step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
            for share in (1.0, 0.4, 0.1):
                tried = changes + share * step
                if (after := total(tried_costs := self.costs(tried), tried)) < before:
                    best, changes, costs = after, tried, tried_costs
                    break
            if best is None or before - best < 0.02:
                break
        errors = np.full(len(changes), np.inf)
        errors[free] = np.sqrt(covariance.diagonal())
        return changes, errors


def _rescale(search: _Search) -> Floats:
    """Sigmas far from right make all readings outliers, or none telling. So first scale them all by one factor."""
    is_sigma = np.array([each.is_sigma for each in search.fitted], float)

    def badness(change: float) -> float:
        costs = search.costs(is_sigma * change)
        return float(np.median(costs[~np.isnan(costs)])) if np.isfinite(costs).any() else math.inf

    best = min(np.arange(-5, 5.1, 0.5).tolist(), key=badness)
    if badness(best) == math.inf:
        raise KalmixError("no message updated a track; `kalmix check CONFIG INPUT` shows how they are read")
    return np.asarray(is_sigma * best)


def fit(settings: dict[str, Any], table: Table, split: int, spread: Map) -> Values:
    config = parse_config({"pipelines": {"trial": settings}}).pipelines["trial"]
    assert isinstance(config, TrackPipeline)
    modes = {name: mode.model_dump(exclude_defaults=True) for name, mode in config.all_modes().items()}
    values: Values = {}
    white: Values = {}  # the noises that are less than their sigmas; trials use them, and the config does not
    # A filter that tunes itself would make up for each setting on trial, and so hide its effect.
    likelihood = Likelihood(settings | {"modes": modes, "tuning": False}, table)
    known, given = slice(0, split), _settings(config, likelihood.has_several_senders)
    near = _Search(likelihood, known, given)
    starts = near.values(_rescale(near))
    scale = starts[given[0].path] / given[0].start
    fitted = [
        _Setting(each.path, starts[each.path], each.unit and each.unit * (1 if each.path[-1] == "time" else scale))
        for each in given
    ]
    search, is_bias = _Search(likelihood, known, fitted), np.array([each.unit is not None for each in fitted])
    changes, errors = search.climb(np.zeros(len(fitted)), np.ones(len(fitted), bool), spread)
    told = np.where(is_bias, np.abs(changes) > 3 * errors, errors < _UNDETERMINED)
    if (is_bias & ~told).any():  # the biases that may well be nothing are left out, and the rest settle again
        changes, _ = search.climb(np.where(is_bias & ~told, 0.0, changes), ~is_bias | told, spread)

    for each, was, change, error, sure in zip(
        fitted, given, changes.tolist(), errors.tolist(), told.tolist(), strict=True
    ):
        name, reach = ".".join(each.path), f"±{error:.0%}" if each.unit is None else f"±{error * each.unit:.2g}"
        if sure and each.is_sigma and (noise := each.value(change)) < was.start:
            white[each.path] = noise
            print(f"  {name}: stays {was.start:.4g}; its white noise is {noise:.4g} ({reach})")
        elif sure:
            values[each.path] = each.value(change)
            print(f"  {name}: {was.start:.4g} -> {values[each.path]:.4g} ({reach})")
        else:
            why = "cannot be determined from this log" if error >= _UNDETERMINED else f"no change found ({reach})"
            print(f"  {name}: {why}")
    if white:
        print("  A log cannot show an error that persists, so no sigma is lowered. Lower one only against known truth.")
    if not values:
        return values
    for when, own in (("before", white), ("after", white | values)):
        columns = likelihood.estimates(own)
        held_out = columns["row"] >= split
        surprise, nis, outliers = (np.nanmean(columns[name][held_out]) for name in ("surprise", "nis", "outlier"))
        print(f"  {when}: surprise {surprise:.3f} bits a message, NIS {nis:.2f}, outliers {outliers:.1%}")
    before, after = (likelihood.costs(own, slice(split, None)) for own in (white, white | values))
    if np.isfinite(after).any():
        usual, counted = np.median(after[np.isfinite(after)]) + _OUTLIER_COST, ~(np.isnan(before) & np.isnan(after))
        if _total(after, counted, usual) >= _total(before, counted, usual):
            print("  That is no better on the messages that were not fitted, so the settings are left as they were.")
            return {}
    if not config.modes and any(path[0] == "modes" for path in values):  # the preset's must then be spelled out
        return {("modes", name, own): v for name, mode in modes.items() for own, v in mode.items()} | values
    return values
