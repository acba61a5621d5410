"""What a conjugate posterior says, worked out for a whole batch at once: intervals, bounds, predictions and tests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from kalmix.engine.evidence.beliefs import Columns
from kalmix.engine.evidence.families import CATEGORICAL, MEAN, PROPORTION, RATE
from kalmix.engine.evidence.quantiles import beta_exceeds, quantiles
from kalmix.engine.stream.estimator import Floats, Shape, leaves

type Figures = dict[str, Any]  # columns, nested as in the estimate
_TAIL = 0.025
_MOST_LOG = 690.0


@dataclass(frozen=True)
class Questions:
    confidence: float = 0.95
    null: float | None = None
    horizon: float = 1.0  # the exposure that a rate's prediction is for
    risks: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # more than so many, in so much exposure


def _test(above: Floats, below: Floats, log_factor: Floats) -> Figures:
    two_sided, factor = np.minimum(2 * np.minimum(above, below), 1), np.exp(np.minimum(log_factor, _MOST_LOG))
    return {"test": {"p_above": above, "p_below": below, "p_two_sided": two_sided, "bayes_factor": factor}}


class Summary:
    def __init__(self, family: int, prior: Mapping[str, float], asked: Questions, compares: bool, column: Columns):
        self._prior, self._asked, self._compares = prior, asked, compares
        self._levels = np.array([_TAIL, 1 - _TAIL, asked.confidence])
        methods = {PROPORTION: self._proportion, CATEGORICAL: self._categorical, RATE: self._rate, MEAN: self._mean}
        self._figures = methods[family]

        def place(figures: Any) -> Any:
            if isinstance(figures, dict):
                return {name: place(inner) for name, inner in figures.items()}
            return [place(inner) for inner in figures] if isinstance(figures, list) else column()

        empty = np.empty((len(prior), 0))
        self.layout: dict[str, Shape] = place(self._figures(empty, empty[: 3 if family == MEAN else None], empty))
        self._columns = [leaf for _, leaf in leaves(self.layout)]

    def fill(self, estimates: Floats, parameters: Floats, tally: Floats, baseline: Floats) -> None:
        """Each argument after the first has a row for each of its parts."""
        pending, columns = [self._figures(parameters, tally, baseline)], iter(self._columns)
        while pending:
            figure = pending.pop()
            if isinstance(figure, dict | list):
                pending += reversed(list(figure.values()) if isinstance(figure, dict) else figure)
            else:
                estimates[:, next(columns)] = figure

    def _proportion(self, p: Floats, tally: Floats, baseline: Floats) -> Figures:
        (a, b), (successes, failures), null = p, tally, self._asked.null
        low, high, bound = quantiles(a, b, self._levels).T
        half = np.where((successes == 0) & (failures > 0), -np.expm1(-math.log(2) / failures), np.nan)
        figures = {"mean": a / (a + b), "interval": [low, high], "upper_bound": bound, "half_maximum": half}
        figures["predictive"] = {"success": figures["mean"]}
        if null is not None:
            a0, b0 = self._prior.values()
            marginal = special.betaln(a0 + successes, b0 + failures) - special.betaln(a0, b0)
            above = np.where(successes > 0, special.betainc(successes, failures + 1, null), 1)
            below = np.where(failures > 0, special.betainc(failures, successes + 1, 1 - null), 1)
            figures |= _test(above, below, marginal - successes * math.log(null) - failures * math.log1p(-null))
        return figures | ({"exceeds": beta_exceeds(a, b, *baseline)} if self._compares else {})

    def _categorical(self, p: Floats, tally: Floats, baseline: Floats) -> Figures:
        strength = sum(p[1:], p[0])
        means = dict(zip(self._prior, p / strength, strict=True))
        ends = quantiles(p.ravel(), (strength - p).ravel(), self._levels[:2]).reshape(*p.shape, 2)
        bounds = (list(own.T) for own in ends)
        return {"mean": means, "interval": dict(zip(self._prior, bounds, strict=True)), "predictive": means}

    def _rate(self, p: Floats, tally: Floats, baseline: Floats) -> Figures:
        (shape, rate), (count, exposure), asked = p, tally, self._asked
        rate = np.where(rate > 0, rate, np.nan)
        low, high, bound = quantiles(shape, None, self._levels).T / rate
        expected = shape / rate * asked.horizon
        figures: Figures = {"mean": shape / rate, "interval": [low, high], "upper_bound": bound}
        figures["predictive"] = {"mean": expected, "sigma": np.sqrt(expected * (1 + asked.horizon / rate))}
        if asked.risks:  # the predictive count is negative binomial
            risks = asked.risks.items()
            figures["risks"] = {
                name: special.betainc(most + 1, shape, per / (rate + per)) for name, (most, per) in risks
            }
        if asked.null is not None:
            a0, b0 = self._prior.values()
            a0, b0 = (a0, b0) if b0 else (1.0, 1 / asked.null)  # a flat prior has no marginal likelihood
            marginal = special.gammaln(a0 + count) - special.gammaln(a0) + a0 * math.log(b0)
            marginal -= (a0 + count) * np.log(b0 + exposure)
            due = asked.null * exposure
            above, below = np.where(count > 0, special.gammainc(count, due), 1), special.gammaincc(count + 1, due)
            figures |= _test(above, below, marginal - count * math.log(asked.null) + due)
        if self._compares:
            figures["exceeds"] = special.betainc(baseline[0], shape, baseline[1] / (rate + baseline[1]))
        return figures

    def _mean(self, p: Floats, tally: Floats, baseline: Floats) -> Figures:
        (mu, kappa, alpha, beta), (n, mean, spread), null = p, tally, self._asked.null
        reach = special.stdtrit(2 * alpha, 1 - _TAIL) * np.sqrt(beta / (alpha * kappa))
        further = reach * np.sqrt(kappa + 1)
        figures = {"mean": mu, "interval": [mu - reach, mu + reach]}
        figures["predictive"] = {"interval": [mu - further, mu + further]}
        if null is not None:
            t = (mean - null) / np.sqrt(spread / (n * (n - 1)))
            # The Bayesian t-test with a unit normal prior on the effect size; it is valid whatever the variance.
            log_factor = -0.5 * np.log1p(n) + n / 2 * np.log((n - 1 + t * t) / (n - 1 + t * t / (n + 1)))
            figures |= _test(special.stdtr(n - 1, -t), special.stdtr(n - 1, t), log_factor)
        return figures
