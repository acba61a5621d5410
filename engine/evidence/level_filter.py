"""Follow one noisy number: start the bank, keep spikes from it, and move it to a real step."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array
from kalmix.engine.evidence import level_bank as bank

RECENT = 5  # readings that are kept, whose median withstands two spikes
FIELDS = (
    "readings",
    "learned_from",  # readings behind the variances
    "waits",  # behind the step
    "step",  # seconds; 0 until time has been seen to pass
    "last_steps",  # between the last two readings
    "resolution",  # the least change seen between sound readings; 0 until there is one
    "last_sound",
    "repeats",  # the share of sound readings that equal the one before
    "outliers",  # in a row
    "case",  # that they make for a step, in readings, with the sign of their side
    "outlier_share",
    "leap",  # that began the last run of outliers
    "leap_from",  # the lower of its ends
)
_READINGS, _LEARNED, _WAITS, _STEP, _LAST_STEPS, _RESOLUTION, _SOUND, _REPEATS = range(bank.END, bank.END + 8)
OUTLIERS, _CASE, _SHARE, _LEAP, _LEAP_FROM, LATEST = range(_REPEATS + 1, bank.END + len(FIELDS) + 1)
SIZE = LATEST + RECENT  # the recent readings come last, newest first

# Chosen on the simulated signals of benchmarks/level.py.
_MEMORY = 150.0  # readings, for the noise and the step
_GATE = 4.0  # sigmas
_SLOPE_DOUBT = 8.0  # a slope after a step is half believed when its square is this many variances
_ROUNDING = 0.05  # the least variance, in squares of the resolution
_WIDTH = 2.0  # of the 95% interval, in sigmas on each side
_SHARE_MEMORY, _TOO_MANY = 20.0, 0.3  # when this share of recent readings are outliers, it is the bank that is wrong
_ENOUGH = 2.2  # outliers for a step, so that two are never enough
_LEAST_NEWS = 0.125  # what an outlier counts for if it only repeats the last, as a code for a fault does
_COARSEST = 0.25  # of the level; a greater leap is no sign of rounding
_LONGEST = 1e3  # steps; after a longer wait, nothing more is left to forget


@inline
def _least_variance(p: Array[float]) -> float:
    """Constant readings would bring it to zero. A float has some 15 digits."""
    return _ROUNDING * p[_RESOLUTION] ** 2 + (1e-14 * p[_SOUND]) ** 2 + 1e-200


@inline
def _ranked(p: Array[float], rank: int) -> float:
    """Among the recent readings, from the least."""
    count, found = min(int(p[_READINGS]), RECENT), math.inf
    for i in range(LATEST, LATEST + count):
        at_most = 0
        for j in range(LATEST, LATEST + count):
            at_most += p[j] <= p[i]
        if at_most > rank:
            found = min(found, p[i])
    return found


@inline
def _note_change(p: Array[float], a: float, b: float, is_noise: bool) -> bool:
    """Whether two readings differ. By no less than the resolution, if so."""
    change, size = abs(a - b), max(abs(a), abs(b))
    differ = change > 1e-13 * size
    if differ and (is_noise or change <= _COARSEST * size) and not 0.0 < p[_RESOLUTION] < change:
        p[_RESOLUTION] = change
    return differ


@inline
def _start(p: Array[float]) -> None:
    """From the recent readings' median, and the range of the closest three."""
    count = min(int(p[_READINGS]), RECENT)
    run, closest = min(count, 3), math.inf
    for rank in range(count - run + 1):
        closest = min(closest, _ranked(p, rank + run - 1) - _ranked(p, rank))
    for rank in range(count - 1):
        _note_change(p, _ranked(p, rank), _ranked(p, rank + 1), p[_READINGS] > RECENT)
    p[_SOUND] = 0.5 * (_ranked(p, (count - 1) // 2) + _ranked(p, count // 2))
    p[_LEARNED], p[_SHARE], p[_CASE], p[OUTLIERS] = 1.0, 0.0, 0.0, 0.0
    bank.start(p, p[_SOUND], max(2.0 * closest * closest, p[_RESOLUTION] ** 2 / 12.0, _least_variance(p)))


@inline
def _wait(p: Array[float], seconds: float) -> float:
    """Bring the bank up to date, and return the steps that took. With no times, each reading is one."""
    before = p[_STEP]
    if before > 0.0 or seconds > 0.0:
        p[_WAITS] = min(p[_WAITS] + 1.0, _MEMORY)
        usual = min(seconds, _MEMORY * before) if p[_READINGS] > RECENT and before > 0.0 else seconds  # not an outage
        p[_STEP] = max(before + (usual - before) / p[_WAITS], 1e-9)
    steps = min(seconds / p[_STEP], _LONGEST) if p[_STEP] > 0.0 else 1.0
    bank.predict(p, steps, p[_STEP] / before if before > 0.0 else 1.0)
    return steps


@inline
def _note_sound(p: Array[float], value: float, is_noise: bool) -> None:
    is_repeat = not _note_change(p, value, p[_SOUND], is_noise)
    p[_REPEATS] += (is_repeat - p[_REPEATS]) / min(p[_LEARNED], _SHARE_MEMORY)
    p[_SOUND], p[_CASE], p[OUTLIERS] = value, 0.0, 0.0


@inline
def _note_leap(p: Array[float], value: float) -> None:
    """The same leap twice is a last digit that flickers or counts up. A code is far off, and always the same value."""
    leap, lower = abs(value - p[_SOUND]), min(value, p[_SOUND])
    if abs(leap - p[_LEAP]) <= 1e-6 * leap:
        _note_change(p, value, p[_SOUND], lower != p[_LEAP_FROM])
    p[_LEAP], p[_LEAP_FROM] = leap, lower


@inline
def _doubt(p: Array[float], side: float, steps: float, noise: float) -> None:
    """An outlier changes nothing, until three on one side lie on a line, or too many have come."""
    last, middle, first = p[LATEST], p[LATEST + 1], p[LATEST + 2]
    is_repeat = last == middle
    if p[OUTLIERS] == 0.0:
        _note_leap(p, last)
    p[OUTLIERS] += 1.0
    p[_CASE] = p[_CASE] + side * (max(p[_REPEATS], _LEAST_NEWS) if is_repeat else 1.0) if p[_CASE] * side > 0 else side
    p[_SHARE] += (not is_repeat) * (1.0 - p[_SHARE]) / _SHARE_MEMORY
    span = steps + p[_LAST_STEPS]
    along = steps / span if span > 0.0 else 0.5
    bend, rise = middle - last + along * (last - first), last - first
    if abs(p[_CASE]) > _ENOUGH and abs(bend) <= _GATE * math.sqrt(1.5 * noise) + 0.25 * abs(rise):
        belief = rise * rise / (rise * rise + 4.0 * _SLOPE_DOUBT * noise)
        belief *= belief
        level = last + (1.0 - belief) * ((middle - last) - rise) / 3.0
        bank.jump(p, level, rise / max(span, 1.0), belief)
        _note_sound(p, last, False)
        p[_SHARE] *= 0.5
    elif p[_SHARE] > _TOO_MANY:
        _start(p)


@inline
def take(p: Array[float], value: float, seconds: float) -> None:
    """A reading, so long after the last."""
    for at in range(SIZE - 1, LATEST, -1):
        p[at] = p[at - 1]
    p[LATEST], p[_READINGS] = value, p[_READINGS] + 1.0
    steps = _wait(p, seconds)
    if p[_READINGS] <= RECENT:
        _start(p)
    else:
        level, spread, _, noise = bank.pooled(p)
        noise = max(noise, p[_RESOLUTION] ** 2 / 12.0, _least_variance(p))
        if abs(value - level) > _GATE * _unsure(p) * math.sqrt(spread + noise):
            _doubt(p, math.copysign(1.0, value - level), steps, noise)
        else:
            p[_LEARNED] = min(p[_LEARNED] + 1.0, _MEMORY)
            p[_SHARE] *= 1.0 - 1.0 / _SHARE_MEMORY
            _note_sound(p, value, True)
            bank.update(p, value, 1.0 / p[_LEARNED], _least_variance(p))
    p[_LAST_STEPS] = steps


@inline
def _unsure(p: Array[float]) -> float:
    """About how much wider Student's t is than the normal, while the variance rests on few readings."""
    return 1.0 + 2.0 / p[_LEARNED]


@inline
def figures(p: Array[float]) -> tuple[float, float, float, float]:
    """The mean, half its interval, the trend and the noise's sigma. What is not yet known is NaN."""
    if p[_READINGS] == 0.0:
        return math.nan, math.nan, math.nan, math.nan
    level, spread, trend, noise = bank.pooled(p)
    if p[_READINGS] == 1.0:
        return level, math.nan, 0.0, math.nan
    rounding = (p[_REPEATS] * p[_RESOLUTION]) ** 2 / 12.0  # readings that repeat share an error, which does not average
    half = _WIDTH * _unsure(p) * math.sqrt(spread + rounding)
    return level, half, trend / p[_STEP] if p[_STEP] > 0.0 else trend, math.sqrt(noise)
