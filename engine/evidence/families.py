"""The conjugate families. A belief is a prior and a tally of the data, and each observation is a tally too.

proportion    successes, failures       beta(alpha, beta)
categorical   a count for each          Dirichlet
rate          count, exposure           gamma(shape, rate)
mean          n, mean, squared spread   normal-inverse-gamma(mu, kappa, alpha, beta)
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array, Rows
from kalmix.engine.evidence.driver import Table

PROPORTION, CATEGORICAL, RATE, MEAN = range(4)
_SHIFT = 2.0  # a change is looked for as a doubling or halving, or as a step of this many sigmas


class Family(Table):
    family: int
    parts: int  # of a tally
    parameters: int
    by_event: int  # each message is one event of a rate
    forgetting: float  # a tally fades by exp(-forgetting dt)
    seen: Rows[float]  # the observation at hand


@inline
def add(table: Family, tally: Array[float], at: int, seen: Array[float]) -> None:
    """Add an observation to the tally that begins at `at`."""
    if table.family != MEAN:
        for i in range(table.parts):
            tally[at + i] += seen[i]
    elif seen[0] > 0.0:  # about the running mean, so that nothing cancels far from zero
        n, deviation = tally[at] + seen[0], seen[1] - tally[at + 1]
        tally[at + 2] += seen[2] + deviation * deviation * tally[at] * seen[0] / n
        tally[at], tally[at + 1] = n, tally[at + 1] + deviation * (seen[0] / n)


@inline
def fade(table: Family, tally: Array[float], at: int, factor: float) -> None:
    for i in range(table.parts):
        if table.family != MEAN or i != 1:
            tally[at + i] *= factor


@inline
def posterior(table: Family, prior: Array[float], tally: Array[float], at: int, p: Array[float], to: int) -> None:
    """Write the parameters after a tally: their sum with the prior, or for n values of mean m and squared spread s,

    kappa' = kappa + n     mu' = (kappa mu + n m) / kappa'
    alpha' = alpha + n / 2     beta' = beta + (s + (m - mu)^2 kappa n / kappa') / 2
    """
    if table.family != MEAN:
        for i in range(table.parts):
            p[to + i] = prior[i] + tally[at + i]
        return
    n, deviation, kappa = tally[at], tally[at + 1] - prior[0], prior[1] + tally[at]
    share = prior[1] / kappa if prior[1] > 0.0 else 0.0  # kappa is 0 once all the data under a flat prior have faded
    p[to] = prior[0] if share == 1.0 else tally[at + 1] - deviation * share
    p[to + 1], p[to + 2] = kappa, prior[2] + 0.5 * n
    p[to + 3] = prior[3] + 0.5 * (tally[at + 2] + deviation * deviation * share * n)


@routine
def log_predictive(table: Family, p: Array[float], seen: Array[float]) -> float:
    """The log probability of an observation, or its log density for a mean. NaN while the posterior is improper.

    A mean's is Student's t with 2 alpha degrees of freedom and squared scale beta (kappa + 1) / (alpha kappa). A
    rate's is negative binomial, and the others' Dirichlet-multinomial.
    """
    if table.family == MEAN:
        width = 2.0 * p[3] * (p[1] + 1.0) / p[1]
        if not (p[2] > 0.0 and width > 0.0):
            return math.nan
        tail = (p[2] + 0.5) * math.log1p((seen[1] - p[0]) * (seen[1] - p[0]) / width)
        return math.lgamma(p[2] + 0.5) - math.lgamma(p[2]) - 0.5 * math.log(math.pi * width) - tail
    if table.family == RATE:
        if not p[1] > 0.0:
            return math.nan
        total = -p[0] * math.log1p(seen[1] / p[1])
        if seen[0] > 0.0:  # for an event's time, the density of the wait
            total += seen[0] * math.log((1.0 if table.by_event else seen[1]) / (p[1] + seen[1]))
            total += math.lgamma(p[0] + seen[0]) - math.lgamma(p[0]) - math.lgamma(seen[0] + 1.0)
        return total
    strength = trials = total = chosen = 0.0
    for i in range(table.parts):
        strength, trials, chosen = strength + p[i], trials + seen[i], chosen + seen[i] * p[i]
    if trials == 1.0:
        return math.log(chosen / strength)
    for i in range(table.parts):
        total += math.lgamma(p[i] + seen[i]) - math.lgamma(p[i]) - math.lgamma(seen[i] + 1.0)
    return total + math.lgamma(trials + 1.0) + math.lgamma(strength) - math.lgamma(strength + trials)


@inline
def shift(table: Family, p: Array[float], which: int, shifted: Array[float]) -> None:
    """The parameters had one of the changes come about: the figure or a category up, or for 1, the figure down."""
    for i in range(table.parameters):
        shifted[i] = p[i]
    if table.family == MEAN:
        shifted[0] += (1 - 2 * which) * _SHIFT * math.sqrt(p[3] / p[2])
    elif table.family == RATE:
        shifted[1] *= _SHIFT if which else 1.0 / _SHIFT
    else:
        shifted[which] *= _SHIFT
