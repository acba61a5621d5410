"""A sensor's clutter, learned from the detections that led to no track. Places are in sigmas of its readings."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import cKDTree

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association import coverage
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.spec import READINGS

_SCANS, _POINTS = 100, 500  # that are remembered
_NEIGHBOURS = 5
_RATES = 100  # before a gap about zero is taken for a blind band
_LEAST_SPAN = 100.0
_LEAST_CELL = 3.0  # no knot of clutter is taken to be tighter than this
_SETTLED_AFTER = 3  # scans; newer detections may still be waiting in tentative tracks


@dataclass(frozen=True)
class Clutter:
    scans: float = 0.0
    low: Floats = field(default_factory=lambda: np.full(READINGS, np.nan))  # of all detections
    high: Floats = field(default_factory=lambda: np.full(READINGS, np.nan))
    # The last detections that no confirmed track took: place, scan, and the tentative track that has it, or -1.
    points: Floats = field(default_factory=lambda: np.zeros((0, 4)))

    # Where its bearings are from. Infinite if it gives ranges or the like instead, and NaN if it fixes positions.
    viewpoint: Floats = field(default_factory=lambda: np.full(3, np.nan))
    tallies: Floats = field(default_factory=lambda: np.zeros((coverage.ROWS, 2)))  # of how it sees targets
    rates: float = 0.0  # how many range rates it has given, and the least of them
    slowest: float = math.inf

    @property
    def blind_rate(self) -> float:
        return self.slowest if self.rates >= _RATES else 0.0

    def after_seeing(self, z: Floats, rates: Floats, share: float = 1.0) -> Clutter:
        low, high = self.low, self.high
        if len(z):
            low, high = np.fmin(low, np.fmin.reduce(z)), np.fmax(high, np.fmax.reduce(z))
        rates = np.abs(rates[~np.isnan(rates)])
        slowest = float(rates.min(initial=self.slowest))
        return replace(
            self, scans=self.scans + share, low=low, high=high, rates=self.rates + len(rates), slowest=slowest
        )

    def with_points(self, places: Floats, owners: Floats, confirmed: Floats) -> Clutter:
        """Add this scan's, and drop those whose tracks have proved real."""
        new = np.zeros((len(places), 4))
        new[:, : places.shape[1]], new[:, 2], new[:, 3] = places, self.scans, owners
        points = np.concatenate([self.points, new])
        points = points[(points[:, 2] > self.scans - _SCANS) & ~among(points[:, 3], confirmed)]
        if len(points) > _POINTS:
            points = points[points[:, 2] >= min(points[-_POINTS, 2], self.scans - 2 * _SETTLED_AFTER)]
        return replace(self, points=points)

    def density(
        self, z: Floats, axes: list[int], waiting: Floats, unexplained: int, given: float | None
    ) -> tuple[Floats, float]:
        """At each detection, and that of one detection a scan spread evenly. `waiting` are the living tracks."""
        spans = np.maximum(self.high - self.low, _LEAST_SPAN)
        spans[axes] = 1.0
        extra = np.where(np.isnan(z), 1.0, spans).prod(axis=1)
        area = float(np.maximum(self.high - self.low, _LEAST_SPAN)[axes].prod())
        even = 1 / (area * float(extra.max()))
        if given is not None:
            return given / (area * extra), even
        settled = self.points[~among(self.points[:, 3], waiting)]
        first = self.points[0, 2] if len(self.points) > _POINTS / 2 else max(self.scans - _SCANS, 0)
        scans = max(self.scans - first - _SETTLED_AFTER, 1)
        # Until enough tracks have settled, whatever no track explains counts as clutter.
        overall = max(len(settled) + 0.5, unexplained if self.scans <= 2 * _SETTLED_AFTER else 0) / scans / area
        if len(settled) < 2 * _NEIGHBOURS:
            return overall / extra, even
        tree = cKDTree(settled[:, : len(axes)], balanced_tree=False, compact_nodes=False)
        radius = np.maximum(tree.query(z[:, axes], [_NEIGHBOURS])[0][:, 0], _LEAST_CELL)
        local = _NEIGHBOURS / scans / (math.pi * radius**2 if len(axes) == 2 else 2 * radius)
        return np.maximum(local, overall / 2) / extra, even
