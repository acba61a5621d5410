"""Targets that the chains of several sensors could be of, and how likely each is.

The chains of two sensors are crossed. Each crossing is fitted for position and velocity, and then takes up whichever
chains of the other sensors are where it expects them. Many are ghosts, so they compete for the chains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association.assignment import gate
from kalmix.engine.tracking.association.crossings import MESH, crossings
from kalmix.engine.tracking.association.tracklets import ACCELERATION, AVERAGED, LENGTH, PLACE, RIPE, TIME, VALUES
from kalmix.engine.tracking.sight import survey
from kalmix.engine.tracking.spec import ELEVATION, RANGE, RANGE_RATE, TrackSpec, Z
from kalmix.engine.tracking.workspace import Indexes, Workspace

MOST_CANDIDATES = 12_000  # at each step of the search, which bounds the cost of a dense scan
_PARTNERS = 2  # sensors that one scan's chains are crossed with
_HEIGHTS = (-1.0, 0.0, 1.2)  # in sigmas from the usual. A range is too curved in height for one guess to serve
_MISFIT = 16.0  # the chi-squared that one more chain may add
_STRAY = 0.1  # the share of ripe chains that are of no target which the other sensors see
_UNRIPE = 0.2  # the chance that a target's chain is not ripe
_UNSEEN = 0.1  # the chance that a sensor has no chain of a target in its view
_SWEEPS = 40


class _View:
    """One sensor's chains, as measurements of a target's position and velocity at `time`."""

    def __init__(self, workspace: Workspace, sensor: int, chains: Floats, time: float, site: Floats) -> None:
        spec, d = workspace.spec, workspace.dimensions
        self.workspace, self.sensor, self.chains, self.ripe = workspace, sensor, chains, chains[:, LENGTH] >= RIPE
        z, r = workspace.measure(sensor, chains[:, VALUES:])
        self.ages, self.scans = np.unique(time - chains[:, TIME], return_inverse=True)
        # A hard turn shows in the chain's own acceleration, so that only such a target is allowed for it.
        r[:, RANGE_RATE] += np.nan_to_num(chains[:, ACCELERATION] * self.ages[self.scans]) ** 2 / 2
        present = ~np.isnan(r[:, :-1])
        self.readings = np.flatnonzero(present.any(axis=0))
        self.z, self.r = z[:, self.readings], r[:, self.readings]
        # A sensor may move or turn, so each scan's fullest detection stands for it as it then was.
        fullest = [int(np.argmax(present.sum(axis=1) * (self.scans == scan))) for scan in range(len(self.ages))]
        self.templates = chains[fullest, VALUES:]
        wrapping = {each.code for each in spec.sensors[sensor].model.quantities.values() if each.wraps}
        self.wraps = np.isin(self.readings, list(wrapping))
        probes = np.column_stack([MESH[::67] + site[:2], np.full((len(MESH[::67]), 4), site[2] + 1)])
        axes = survey(
            *workspace.read_at(sensor, self.templates[0], probes[:, [*range(d), *range(3, 3 + d)]]), wrapping
        ).axes
        self.axes = np.searchsorted(self.readings, axes)
        self.places = chains[:, PLACE]
        if axes and axes[0] in wrapping:  # as the newest scan would read them
            self.places = self.places + z[fullest[0], axes[0]] - self.places[fullest[0]]
        elif axes[:1] == [RANGE]:
            self.z[:, self.axes[0]] = self.places
            self.r[:, self.axes[0]] /= np.where(present[:, RANGE_RATE], np.minimum(chains[:, LENGTH], AVERAGED), 1)
        self.wander = math.exp(sum(m.probability * math.log(m.model.agility(m.settings) + 1e-12) for m in spec.modes))

    def expect(self, x: Floats, scan: int) -> tuple[Floats, Floats, Floats]:
        """The readings at one of the scans, their gradients, and the variance that manoeuvres have since added."""
        d, age, then = self.workspace.dimensions, self.ages[scan], x.copy()
        then[:, :d] -= age * x[:, d:]
        z, h = (each[:, self.readings] for each in self.workspace.read_at(self.sensor, self.templates[scan], then))
        wander = self.wander * age * (h**2 @ np.repeat([age**2 / 3, 1.0], d))
        h[..., d:] -= age * h[..., :d]
        return z, h, wander

    def residuals(self, x: Floats, chains: Indexes) -> tuple[Floats, Floats, Floats]:
        """Of each state against its chain, and their gradients, both in sigmas; and the sum of log sigmas."""
        y, r, h = self.z[chains], self.r[chains], np.empty((len(x), len(self.readings), x.shape[1]))
        for scan in range(len(self.ages)):
            if len(own := np.flatnonzero(self.scans[chains] == scan)):
                expected, h[own], wander = self.expect(x[own], scan)
                y[own] -= expected
                r[own] += wander
        y = np.where(self.wraps, (y + np.pi) % math.tau - np.pi, y)
        read, sigma = ~np.isnan(self.r[chains]), np.sqrt(r)
        h = np.where(read[..., None], h / sigma[..., None], 0.0)
        return np.where(read, y / sigma, 0.0), h, np.where(read, np.log(sigma), 0.0).sum(axis=1)


@dataclass(frozen=True)
class _Fits:
    members: Indexes  # a chain of each view, or -1
    x: Floats
    prior: Floats  # the mean that each is drawn to
    information: Floats
    misfit: Floats  # chi-squared

    def __getitem__(self, at: Indexes) -> _Fits:
        return _Fits(*(each[at] for each in vars(self).values()))

    def __add__(self, other: _Fits) -> _Fits:
        return _Fits(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


class _Search:
    def __init__(self, spec: TrackSpec, views: list[_View], site: Floats) -> None:
        self.spec, self.views, self.site, life, d = spec, views, site, spec.life, spec.dimensions
        self.sees_height = any({Z, ELEVATION} & set(view.readings.tolist()) for view in views)
        sigmas = [np.inf, np.inf, 1e4 if self.sees_height else life.height[1]][:d]
        self.weights = np.array([*sigmas, *[life.max_speed / 2, life.max_speed / 2, life.max_climb / 3][:d]]) ** -2.0
        self.level = min(d, 2)

    def distances(self, x: Floats) -> Floats:
        return np.asarray(np.linalg.norm(x[:, : self.level] - self.site[: self.level], axis=1))

    def fit(self, members: Indexes, x: Floats, prior: Floats, steps: int) -> _Fits:
        """By Gauss-Newton. The misfit is that which the last step predicts."""
        diagonal = np.arange(x.shape[1])
        for _ in range(steps):
            information, gradient = np.zeros((len(x), len(diagonal), len(diagonal))), self.weights * (prior - x)
            information[:, diagonal, diagonal], misfit = self.weights, (gradient * (prior - x)).sum(axis=1)
            # Where curves only graze, a step must not leave the neighbourhood.
            information[:, diagonal[: self.level], diagonal[: self.level]] = (self.distances(x)[:, None] / 2 + 1) ** -2
            for view, chains in zip(self.views, members.T, strict=True):
                if len(own := np.flatnonzero(chains >= 0)):
                    y, h, _ = view.residuals(x[own], chains[own])
                    misfit[own] += (y**2).sum(axis=1) + 0 * h.sum(axis=(1, 2))  # not a number, if the model has none
                    y, h = np.nan_to_num(y), np.nan_to_num(h)
                    information[own] += h.mT @ h
                    gradient[own] += np.einsum("tri,tr->ti", h, y)
            information[:, diagonal, diagonal] = information[:, diagonal, diagonal] * (1 + 1e-12) + 1e-30
            step = np.linalg.solve(information, gradient[..., None])[..., 0]
            x, misfit = x + step, misfit - (step * gradient).sum(axis=1)
        fits = _Fits(members, x, prior, information, misfit)
        return fits[np.flatnonzero(misfit < _MISFIT * np.maximum((members >= 0).sum(axis=1) - 1.5, 1))]

    def cross(self, partner: int, order: Indexes, most: int) -> _Fits:
        """The first view's chains, in this order, with the partner's ripe ones."""
        d, (usual, sigma), pair = self.spec.dimensions, self.spec.life.height, (self.views[0], self.views[partner])
        heights = [usual + sigma * each for each in (_HEIGHTS if d == 3 and not self.sees_height else (0.0,))]
        others, members, seeds = np.flatnonzero(pair[1].ripe), [], []
        for height in heights:
            mesh = np.zeros((len(MESH), 2 * d))
            mesh[:, :d] = np.column_stack([MESH + self.site[:2], np.full(len(MESH), height)])[:, :d]
            read = np.column_stack([view.expect(mesh, 0)[0][:, view.axes[0]] for view in pair])
            wraps, places = [bool(view.wraps[view.axes[0]]) for view in pair], pair[1].places[others]
            if d == 1:  # the second curve is the line itself
                read[:, 1], wraps[1], places = MESH[:, 1], False, np.zeros(len(others))
            one, other, at = crossings(read, wraps, pair[0].places[order], places, most // len(heights))
            members.append(np.full((len(at), len(self.views)), -1))
            members[-1][:, 0], members[-1][:, partner] = order[one], others[other]
            seeds.append(np.tile(mesh[0], (len(at), 1)))
            seeds[-1][:, : self.level] = (at + self.site[:2])[:, : self.level]
        return self.fit(np.concatenate(members), np.concatenate(seeds), np.concatenate(seeds), 3)

    def extend(self, fits: _Fits, at: int) -> _Fits:
        """These, and each with every chain of one more view that fits it."""
        view, lacking = self.views[at], fits[np.flatnonzero(fits.members[:, at] < 0)]
        if not len(lacking.x):
            return fits
        covariance, found = np.linalg.inv(lacking.information), []
        for scan in range(len(view.ages)):
            own, axes = np.flatnonzero(view.scans == scan), view.axes
            z, h, wander = (each[:, axes] for each in view.expect(lacking.x, scan))
            variance = ((h @ covariance) * h).sum(axis=2) + wander + view.r[own][:, axes].max(axis=0)
            which, chain = gate(view.z[own][:, axes], z, variance, view.wraps[axes])
            y = view.z[own[chain]][:, axes] - z[which]
            y = np.where(view.wraps[axes], (y + np.pi) % math.tau - np.pi, y)
            found.append((which, own[chain], (y**2 / variance[which]).sum(axis=1)))
        which, chain, surprise = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(surprise, kind="stable")[: min(np.count_nonzero(surprise < _MISFIT), MOST_CANDIDATES)]
        grown = lacking[which[best]]
        grown.members[:, at] = chain[best]
        fits += self.fit(grown.members, grown.x, grown.prior, 2)
        return fits[np.lexsort((fits.misfit, -(fits.members >= 0).sum(axis=1)))[:MOST_CANDIDATES]]

    def weigh(self, fits: _Fits) -> Floats:
        """The log odds of each against its chains being strays, by Laplace's approximation."""
        distances = self.distances(fits.x)
        scale = float(np.median(distances)) + 1e-3  # targets are spread as widely as the candidates, with a long tail
        targets = np.mean([view.ripe.sum() for view in self.views if view.ripe.any()])
        odds = math.log(targets) + self.level * math.log(math.sqrt(2) / scale) - 2 * np.log1p((distances / scale) ** 2)
        odds += (np.log(self.weights[self.level :]).sum() - np.linalg.slogdet(fits.information)[1] - fits.misfit) / 2
        spread = np.concatenate([np.full(self.level, scale**2), 1 / self.weights[self.level :]])
        for view, chains in zip(self.views, fits.members.T, strict=True):
            z, h, _ = view.expect(fits.x, 0)
            settings, read = self.spec.sensors[view.sensor], dict(zip(view.readings.tolist(), z.T, strict=True))
            hidden = (read.get(RANGE, 0.0) > settings.reach) | (abs(read.get(RANGE_RATE, np.inf)) < settings.blind_rate)
            odds += np.where((chains < 0) & ~np.asarray(hidden), math.log(_UNSEEN), 0.0)
            # Stray chains lie as widely as the readings of such targets would.
            widths = np.log(np.median(np.nan_to_num(h**2 @ spread), axis=0) + np.nanmax(view.r, axis=0)) / 2
            strays = np.where(view.ripe, _STRAY * view.ripe.sum(), (~view.ripe).sum() / _UNRIPE)
            worth = ~np.isnan(view.r) @ widths - np.log(strays)
            if len(own := np.flatnonzero(chains >= 0)):
                odds[own] += worth[chains[own]] - view.residuals(fits.x[own], chains[own])[2]
        return np.asarray(np.nan_to_num(odds, nan=-np.inf))


def compete(members: Indexes, log_odds: Floats) -> Floats:
    """The chance of each candidate, given that a chain is of one target at most, by belief propagation."""
    which, sensor = np.nonzero(members >= 0)
    chain = members[which, sensor] * members.shape[1] + sensor
    log_odds, taken = np.clip(log_odds, -200, 200), np.zeros(len(which))  # -log of the chance that a chain is left free
    for _ in range(_SWEEPS):
        claims = np.exp((log_odds - np.bincount(which, taken, len(members)))[which] + taken)
        # The greatest claim is summed apart, or rounding would lose its rivals.
        greatest = np.zeros(chain.max() + 1)
        np.maximum.at(greatest, chain, claims)
        leads = claims == greatest[chain]
        rivals = np.bincount(chain, claims * ~leads)[chain] - claims * ~leads
        rivals += (np.bincount(chain, leads)[chain] - leads) * greatest[chain]
        taken = (taken + np.log1p(np.maximum(rivals, 0))) / 2  # damped, as the graph is full of short loops
    return np.asarray(1 / (1 + np.exp(np.minimum(np.bincount(which, taken, len(members)) - log_odds, 200))))


def propose(
    workspace: Workspace, chains: Sequence[Floats], sensor: int, time: float, site: Floats, least: int, turn: int
) -> tuple[Indexes, Floats]:
    """Sets of `least` chains or more with one of this sensor's, as a chain of each sensor or -1, and their chances.

    What does not fit the budget comes round with a later `turn`.
    """
    nothing, site = (np.zeros((0, len(chains)), np.intp), np.zeros(0)), np.nan_to_num(site)
    sensors = [at for at in np.roll(np.arange(len(chains)), -sensor).tolist() if len(chains[at])]
    views = [view for at in sensors if len((view := _View(workspace, at, chains[at], time, site)).axes)]
    partners = [at for at, view in enumerate(views) if at and view.ripe.any()]
    if not partners or views[0].sensor != sensor:
        return nothing
    search, partners = _Search(workspace.spec, views, site), np.roll(partners, turn)[:_PARTNERS].tolist()
    order = np.random.default_rng(turn).permutation(np.flatnonzero(views[0].ripe))
    first, *rest = (search.cross(partner, order, MOST_CANDIDATES // len(partners)) for partner in partners)
    fits = sum(rest, first)
    for at in range(1, len(views)):
        fits = search.extend(fits, at)
    fits = fits[np.flatnonzero((fits.members >= 0).sum(axis=1) >= least)]
    fits.prior[:, 2 : workspace.dimensions] = workspace.spec.life.height[0]
    if not len((fits := search.fit(fits.members, fits.x, fits.prior, 2)).x):
        return nothing
    odds = search.weigh(fits)
    best = np.argsort(-odds, kind="stable")
    best = best[np.unique(fits.members[best], axis=0, return_index=True)[1]]  # a set may be found several times
    members = np.full((len(best), len(chains)), -1)
    members[:, [view.sensor for view in views]] = fits.members[best]
    return members, compete(members, odds[best])
