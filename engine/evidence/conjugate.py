"""A proportion, the shares of categories, a rate or a mean, one message at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array, Memory, Rows
from kalmix.engine.evidence import families
from kalmix.engine.evidence.beliefs import Beliefs, Columns, Common, Places
from kalmix.engine.evidence.driver import Belief, head_state
from kalmix.engine.evidence.families import CATEGORICAL, MEAN, PROPORTION, RATE
from kalmix.engine.evidence.summaries import Questions, Summary
from kalmix.engine.stream.estimator import FIRST_COLUMN, SLOT, Floats, Shape, Snapshot
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, Message, value_of
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.stream.stored import Indexes, text_column, texts_in

VALUE, COUNT, OUT_OF = range(3)  # successes out of trials, or a count out of an exposure
NO_REPORT = -1.0  # in place of a category

# A state holds these; then the tally that is believed, which may fade or restart; the tally of everything; and if
# changes are watched for, the tally since the last alarm and for each change its statistic, its CUSUM, when that last
# left zero, and the tally since.
_BEGUN, _COUNTER, _CHANGES, _CHANGED_AT, _TALLY = range(5)
_SURPRISE, _PARAMETERS = FIRST_COLUMN, FIRST_COLUMN + 1
_MOST_FOR_A_VALUE = 1.0  # log likelihood ratio, so that a run of wild values must be long to pass for a change
_DIP = 0.9  # a counter that falls no further than this has glitched, not started again
_SUSPECT = 3.0
_WILD, _SETTLED = 3.0, 10  # sigmas, once there are so many values
_WORTH_PUBLISHING = 0.02


@inline
def _read(table: ConjugateTable, inbox: Batch, node: Node, sensor: int, numbers: Array[float], dt: float) -> bool:
    """Put a sensor's observation in `table.seen`, if it has one."""
    seen, value = table.seen, value_of(inbox, node.values, sensor, VALUE)
    count, out_of = value_of(inbox, node.values, sensor, COUNT), value_of(inbox, node.values, sensor, OUT_OF)
    if table.family == MEAN:
        seen[0], seen[1], seen[2] = 1.0, value, 0.0
    elif table.family == CATEGORICAL:
        for i in range(table.parts):
            seen[i] = value == i
    elif table.by_event or table.by_counter:
        seen[0], seen[1] = 1.0 if math.isnan(count) else count, dt / table.per
        if table.by_counter:
            if math.isnan(count):
                return False
            was_reset = count < _DIP * numbers[_COUNTER]
            seen[0] = count if was_reset else max(count - numbers[_COUNTER], 0.0)
            numbers[_COUNTER] = count if was_reset else max(count, numbers[_COUNTER])
        begun, numbers[_BEGUN] = numbers[_BEGUN], 1.0
        return bool(begun)  # the first message only starts the clock
    elif math.isnan(count):
        seen[0], seen[1] = value, 1.0 - value
    else:
        seen[0], seen[1] = count, out_of - count if table.family == PROPORTION else out_of
        return True
    return not (math.isnan(value) or (table.family != MEAN and value == NO_REPORT))


@routine
def _watch(table: ConjugateTable, numbers: Array[float], time: float) -> None:
    """Shiryaev-Roberts statistics: R = (1 + R) p(seen | change) / p(seen | none), for each change.

    With no change, their mean reaches N at most once in N messages.
    """
    size, total, likeliest = table.parts + 3, 0.0, 0
    steady, first = _TALLY + 2 * table.parts, _TALLY + 3 * table.parts
    families.posterior(table, table.flat, numbers, steady, table.now, 0)
    log_chance = families.log_predictive(table, table.now, table.seen)
    value = table.seen[1]
    if table.family == MEAN and numbers[steady] >= _SETTLED:  # one wild value must not widen what counts as steady
        reach = _WILD * math.sqrt(table.now[3] / table.now[2]) or math.inf
        table.seen[1] = min(max(value, table.now[0] - reach), table.now[0] + reach)
    suspicion = 0.0
    for which in range(table.watched):
        suspicion = max(suspicion, numbers[first + which * size + 1])
    if table.family != MEAN or suspicion < _SUSPECT:  # or a new level would widen the spread before it was found
        families.add(table, numbers, steady, table.seen)
    table.seen[1] = value
    if not math.isfinite(log_chance):
        return
    for which in range(table.watched):
        at = first + which * size
        families.shift(table, table.now, which, table.shifted)
        log_ratio = families.log_predictive(table, table.shifted, table.seen) - log_chance
        log_ratio = min(log_ratio, _MOST_FOR_A_VALUE if table.family == MEAN else 50.0)
        if numbers[at + 1] <= 0.0:  # a change is likelier to begin here than to have begun before
            numbers[at + 1], numbers[at + 2] = 0.0, time
            families.fade(table, numbers, at + 3, 0.0)
        families.add(table, numbers, at + 3, table.seen)
        numbers[at], numbers[at + 1] = (1.0 + numbers[at]) * math.exp(log_ratio), numbers[at + 1] + log_ratio
        total += numbers[at]
        likeliest = which if numbers[at] > numbers[first + likeliest * size] else likeliest
    if total >= table.false_alarm_every * table.watched:
        at = first + likeliest * size
        numbers[_CHANGES], numbers[_CHANGED_AT] = numbers[_CHANGES] + 1.0, numbers[at + 2]
        for i in range(table.parts):  # the data that raised the alarm are too extreme to judge the next one by
            numbers[_TALLY + i], numbers[steady + i] = numbers[at + 3 + i], 0.0
        for which in range(table.watched):
            numbers[first + which * size] = numbers[first + which * size + 1] = 0.0


@inline
def _remembered(table: ConjugateTable, dt: float) -> float:
    """(1 - e) / (f dt) with e = exp(-f dt): what is left of data that were spread evenly over the last dt."""
    return -math.expm1(-table.forgetting * dt) / (table.forgetting * dt) if table.forgetting and dt > 0.0 else 1.0


@inline
def _age(table: ConjugateTable, numbers: Array[float], dt: float) -> float:
    """Fade the tally by exp(-f dt). Returns the share of the wait that is still remembered."""
    if not (table.forgetting and dt > 0.0):
        return 1.0
    lost = -math.expm1(-table.forgetting * dt)
    families.fade(table, numbers, _TALLY, 1.0 - lost)
    return _remembered(table, dt)


class ConjugateTable(families.Family):
    watched: int  # changes
    by_counter: int
    per: float
    false_alarm_every: float
    prior: Rows[float]
    flat: Rows[float]  # the prior that changes are judged under
    now: Rows[float]  # scratch: the posterior's parameters
    shifted: Rows[float]  # and those after a change

    @staticmethod
    @inline
    def check(table: ConjugateTable, inbox: Batch, message: Message, state: Belief) -> Reason:
        for sensor in range(message.sensor, message.sensor_stop):
            count, out_of = (
                value_of(inbox, message.values, sensor, COUNT),
                value_of(inbox, message.values, sensor, OUT_OF),
            )
            if math.isnan(count) != math.isnan(out_of) and not (table.by_event or table.by_counter):
                return Reason.INCOMPLETE
            if count % 1.0 > 0.0 or (table.family == PROPORTION and (count > out_of or out_of % 1.0 > 0.0)):
                return Reason.IMPOSSIBLE_VALUE
        return Reason.ACCEPTED

    @staticmethod
    @inline
    def update(table: ConjugateTable, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        numbers, seen, dt = state.numbers, table.seen, node.time - state.time
        remembered, bits = _age(table, numbers, dt), 0.0
        # An event that waited out an outage is as likely to be from any moment of it, and says nothing of a change.
        waited = max(-node.values[inbox.columns + 1], 0.0) * table.measures_time
        kept = _remembered(table, waited) if waited else remembered if table.by_counter else 1.0
        for sensor in range(node.sensor, node.sensor_stop):
            if _read(table, inbox, node, sensor, numbers, dt):
                families.posterior(table, table.prior, numbers, _TALLY, table.now, 0)
                log_chance = families.log_predictive(table, table.now, seen)
                estimate[_SURPRISE] = bits = bits - log_chance / math.log(2.0)
                families.add(table, numbers, _TALLY + table.parts, seen)
                families.add(table, numbers, _TALLY, seen)
                if table.by_event or table.by_counter:  # the wait's beginning has already faded
                    numbers[_TALLY] -= seen[0] * (1.0 - kept)
                    numbers[_TALLY + 1] -= seen[1] * (1.0 - remembered)
                if table.watched and not waited:
                    _watch(table, numbers, node.time)
                dt = 0.0
        assert_finite(numbers, _TALLY, _TALLY + 2 * table.parts)

    @staticmethod
    @inline
    def coast(table: ConjugateTable, inbox: Batch, state: Belief, time: float) -> None:
        dt = time - state.time
        remembered = _age(table, state.numbers, dt)
        if table.by_event:  # a wait with no event is evidence
            state.numbers[_TALLY + 1] += remembered * dt / table.per
            state.numbers[_TALLY + table.parts + 1] += dt / table.per

    @staticmethod
    @inline
    def report(table: ConjugateTable, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        """After the estimate's own columns come the tally of everything, and the baseline key's parameters."""
        numbers, private = state.numbers, table.width - table.parts - table.parameters
        families.posterior(table, table.prior, numbers, _TALLY, estimate, _PARAMETERS)
        if table.watched:
            changes = _PARAMETERS + table.parameters
            estimate[changes], estimate[changes + 1] = numbers[_CHANGES], numbers[_CHANGED_AT]
        strength = 0.0
        for i in range(table.parts):
            estimate[private + i] = numbers[_TALLY + table.parts + i]
            strength += estimate[_PARAMETERS + i]
        if table.baseline != NO_SLOT and table.baseline != estimate[SLOT] and head_state(table, table.baseline):
            other = table.states[head_state(table, table.baseline)]
            for i in range(table.parts):
                table.seen[i] = other.numbers[_TALLY + i]
            families.fade(table, table.seen, 0, math.exp(-table.forgetting * max(state.time - other.time, 0.0)))
            families.posterior(table, table.prior, table.seen, 0, estimate, private + table.parts)
        if not table.refresh:
            return 0.0
        if table.family >= RATE:
            strength = estimate[_PARAMETERS + 1] * (1.0 if table.family == MEAN else estimate[_PARAMETERS] ** -0.5)
        return math.log(strength + 1e-300) / _WORTH_PUBLISHING


@dataclass(frozen=True)
class ConjugateSpec:
    family: int
    prior: Mapping[str, float]
    half_life: float | None = None
    false_alarm_every: float | None = None
    reads: str = "counts"
    per: float = 1.0  # seconds in a unit of exposure
    baseline: str | None = None
    questions: Questions = field(default_factory=Questions)


class Conjugate(Beliefs):
    def __init__(self, common: Common, spec: ConjugateSpec) -> None:
        table, family, size = Memory(ConjugateTable.dtype()), spec.family, len(spec.prior)
        parts = 3 if family == MEAN else size
        watched = 0 if spec.false_alarm_every is None else 2 if family == MEAN else size
        for name in ("prior", "seen", "now", "shifted"):
            table.bind(name, np.array(list(spec.prior.values()), float))
        # A change is a matter of the data alone: against a firm and wrong prior, everything would be one.
        table.bind("flat", np.array({RATE: [0.5, 0.0], MEAN: [0.0, 0.0, -0.5, 0.0]}.get(family, [0.5] * size)))
        table["family"], table["parts"], table["parameters"], table["watched"] = family, parts, size, watched
        table["by_event"], table["by_counter"], table["per"] = spec.reads == "events", spec.reads == "counter", spec.per
        table["forgetting"] = math.log(2) / (spec.half_life or math.inf)
        table["false_alarm_every"] = spec.false_alarm_every or math.inf

        column = Columns(_PARAMETERS)
        layout: dict[str, Shape] = {"parameters": column.named(list(spec.prior))}
        changes = {"changes": column(), "changed_at": column()} if watched else {}
        self._summary = Summary(family, spec.prior, spec.questions, spec.baseline is not None, column)
        layout |= {**self._summary.layout, "surprise": _SURPRISE, **changes}
        blank = [0.0, 0.0, 0.0, math.nan, *[0.0] * ((3 if watched else 2) * parts + watched * (parts + 3))]
        super().__init__(table, common, blank, layout, private=parts + size)
        self.headline = f"mean.{next(iter(spec.prior))}" if family == CATEGORICAL else "mean"
        self._spec, self._baseline, self._parts = spec, spec.baseline, parts
        table["ordered"], table["needs_reading"] = watched > 0 or spec.reads != "counts", spec.reads != "events"
        table["measures_time"] = spec.reads != "counts"
        if spec.reads == "events":
            self._drifts(spec.half_life or 1200.0, math.inf)
        elif spec.half_life:
            self._drifts(spec.half_life, 30 * spec.half_life)

    @np.errstate(all="ignore")  # a flat prior leaves some figures undefined at first; they are left out
    def _finish(self, estimates: Floats) -> None:
        parameters = estimates[:, _PARAMETERS : _PARAMETERS + len(self._spec.prior)]
        private = estimates[:, self.width :]
        self._summary.fill(estimates, parameters.T, private[:, : self._parts].T, private[:, self._parts :].T)

    def _places(self) -> Places:
        spec, at = self._spec, Columns(_TALLY)
        parts = ["n", "mean", "spread"] if spec.family == MEAN else list(spec.prior)
        changes = list(spec.prior)[: int(self._table["watched"])]
        tallies = {"believed": at.named(parts), "all": at.named(parts), "steady": at.named(parts if changes else [])}
        tallies["watch"] = at.named(
            [f"{own} {part}" for own in changes for part in ("statistic", "cusum", "since", *parts)]
        )
        counts = {"counter": _COUNTER, "changes": _CHANGES, "changed_at": _CHANGED_AT}
        return {"begun": {spec.reads: _BEGUN}, **counts, **tallies}

    def snapshot(self, slots: Indexes) -> Snapshot:
        return super().snapshot(slots) | {"parameters": text_column(self._spec.prior)}

    def _reads_alike(self, snapshot: Snapshot) -> bool:
        was = texts_in(snapshot["labels.begun"]), texts_in(snapshot["parameters"])
        return was == ([self._spec.reads], list(self._spec.prior))
