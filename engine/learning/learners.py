"""The standardiser and the learners."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array
from kalmix.engine.learning.model import Model, Moments, Unit

PERCEPTRON, LOGISTIC, NAIVE_BAYES = range(3)
PRIOR_VARIANCE = 1.0  # of a weight

_FARTHEST = 8.0  # standard deviations that a linear learner sees
_WILD, _SETTLED = 50.0, 30.0  # a value is learned as at most so many deviations out, once there have been so many
_SHIFT = 1.0  # how far the weights may wander while the standardiser settles


@inline
def _add(moments: Moments, value: float) -> None:
    moments.count += 1.0
    step = value - moments.mean
    moments.mean += step / moments.count
    moments.squares += step * (value - moments.mean)


@inline
def standardise(model: Model) -> None:
    """A missing feature stands at its mean."""
    for i in range(model.features):
        value, overall = model.x[i], model.moments[model.classes][i]
        if math.isnan(value) or (model.standardises and overall.squares == 0.0):
            model.z[i] = 0.0
        elif model.standardises:
            value = (value - overall.mean) / math.sqrt(overall.squares / overall.count)
            model.z[i] = min(max(value, -_FARTHEST), _FARTHEST)
        else:
            model.z[i] = value
    model.z[model.features] = 1.0


@inline
def learn_moments(model: Model, label: int) -> None:
    """Of each feature, within its class and over all. They serve the standardiser and naive Bayes."""
    for i in range(model.features):
        value, overall = model.x[i], model.moments[model.classes][i]
        if not math.isnan(value):
            if overall.count >= _SETTLED and overall.squares > 0.0:
                reach = _WILD * math.sqrt(overall.squares / overall.count)
                value = min(max(value, overall.mean - reach), overall.mean + reach)
            _add(overall, value)
            _add(model.moments[label][i], value)


@inline
def normalise_logs(values: Array[float], count: int) -> None:
    top, total = -math.inf, 0.0
    for c in range(count):
        top = max(top, values[c])
    for c in range(count):
        values[c] = math.exp(values[c] - top)
        total += values[c]
    for c in range(count):
        values[c] /= total


@routine
def naive_bayes(model: Model, chances: Array[float]) -> None:
    """Each class starts with `smoothing` imagined messages from the overall spread, so one example is no spike."""
    weight = model.smoothing
    for c in range(model.classes):
        total = math.log(model.counts[c] + weight)
        for i in range(model.features):
            own, overall = model.moments[c][i], model.moments[model.classes][i]
            if overall.squares > 1e-200 and not math.isnan(model.x[i]):
                spread = overall.squares / overall.count
                variance = (own.squares + weight * spread) / (own.count + weight) + 0.01 * weight * spread
                gap = model.x[i] - (own.mean if own.count else overall.mean)
                total -= 0.5 * (min(gap * gap / variance, 1e12) + math.log(variance))
        chances[c] = total
    normalise_logs(chances, model.classes)


@inline
def _activation(model: Model, unit: Unit) -> float:
    total = 0.0
    for i in range(model.features + 1):
        total += unit.numbers[i] * model.z[i]
    return total


@inline
def _sigmoid(activation: float) -> float:
    return 1.0 / (1.0 + math.exp(-min(max(activation, -30.0), 30.0)))


@inline
def predict(model: Model, unit: Unit, learner: int) -> None:
    """The chance of side 1. A perceptron knows only a side, and is given its own record as the chance."""
    activation = _activation(model, unit)
    if learner == LOGISTIC:
        unit.chance = _sigmoid(activation)
    else:
        record = max((unit.right + 1.0) / (unit.seen + 2.0), 0.51)
        unit.chance = 0.5 if activation == 0.0 else record if activation > 0.0 else 1.0 - record


@inline
def _filter(model: Model, unit: Unit, activation: float, target: float) -> None:
    """Logistic regression as an iterated extended Kalman filter on the weights, which needs no learning rate."""
    n, numbers, gain, variance = model.features + 1, unit.numbers, model.gain, 0.0
    wander = _SHIFT / ((unit.seen + 1.0) * math.sqrt(unit.seen + 1.0))
    for i in range(n):
        numbers[n + i * n + i] += wander
        gain[i] = 0.0
    for i in range(n):
        z = model.z[i]
        for j in range(n):
            gain[j] += numbers[n + i * n + j] * z
    for i in range(n):
        variance += gain[i] * model.z[i]
    variance = max(variance, 0.0)
    # The most probable weights lie along the gain. Newton's method finds the step, kept within its bracket.
    step, low, high, slope = 0.0, target - 1.0, target, 0.0
    for _ in range(30):
        chance = _sigmoid(activation + variance * step)
        excess, slope = step - (target - chance), chance * (1.0 - chance)
        low, high = (low, step) if excess > 0.0 else (step, high)
        change = excess / (1.0 + variance * slope)
        step = step - change if low <= step - change <= high else 0.5 * (low + high)
        if abs(change) * variance < 1e-3:
            break
    shrink = slope / (1.0 + variance * slope)
    for i in range(n):
        own = gain[i]
        numbers[i] += step * own
        for j in range(n):
            numbers[n + i * n + j] -= shrink * (own * gain[j])


@routine
def learn(model: Model, unit: Unit, learner: int, side: float) -> None:
    activation, target = _activation(model, unit), 0.5 + 0.5 * side
    unit.seen += 1.0
    unit.right += activation * side > 0.0
    if learner == LOGISTIC and model.learning_rate == 0.0:
        _filter(model, unit, activation, target)
    elif learner == LOGISTIC or activation * side <= 0.0:
        step = model.learning_rate * (target - _sigmoid(activation)) if learner == LOGISTIC else side
        for i in range(model.features + 1):
            unit.numbers[i] += step * model.z[i]
