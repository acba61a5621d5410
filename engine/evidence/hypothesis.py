"""Bayes' rule over named hypotheses, in logarithms.

The stored weights hold the prior and the event sensors' evidence, and they are what changes with time. A state sensor
speaks of the present, so its likelihood is applied only as an estimate is written: it neither fades nor piles up.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array, Memory, Rows
from kalmix.engine.evidence.beliefs import Beliefs, Columns, Common, Places
from kalmix.engine.evidence.driver import Belief, Table
from kalmix.engine.evidence.likelihoods import (
    FORMS,
    SILENT,
    WITHDRAWN,
    WORDS,
    Likelihoods,
    SensorModel,
    find_logs,
    write_sensors,
)
from kalmix.engine.stream.estimator import FIRST_COLUMN, Floats, Snapshot
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, Message, value_of
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.stored import Indexes, text_column, texts_in
from kalmix.engine.switching import Switching, Transitions, transition

VALUE, RATIO, LIKELIHOODS = range(3)  # the last is the first of one for each hypothesis

# After the weights, a state holds these for each sensor.
_PARTS = ("share", "value", "ratio", "time", "due")
_SHARE, _VALUE, _RATIO, _TIME, _DUE = range(len(_PARTS))
_EACH = len(_PARTS)
_SQUARES = ("p", "base", "product", "generator", "matrix")
_GRACE = 1.5  # a report is missed once this many of its periods have passed
_MOST_STEPS = 256  # a longer silence is taken in lumps
_WORTH_PUBLISHING = 0.002
_LEAST_LIKELIHOOD = 1e-3  # so that one overconfident answer cannot settle a belief


@inline
def _log_odds(weights: Array[float], first: int, count: int) -> float:
    """Of the first hypothesis against the rest: w[0] - log sum exp w[1:]."""
    top, rest = -math.inf, 0.0
    for h in range(first + 1, first + count):
        top = max(top, weights[h])
    if count == 2:
        return weights[first] - top
    for h in range(first + 1, first + count):
        rest += math.exp(weights[h] - top)
    return weights[first] - top - math.log(rest)


@inline
def _weigh(table: HypothesisTable, weights: Array[float], first: int, times: float) -> float:
    """Bayes' rule: w[h] += times log p(report | h), from `table.logs`. Returns the change in the log odds."""
    before, top = _log_odds(weights, first, table.count), -math.inf
    for h in range(table.count):
        weights[first + h] += times * table.logs[h]
        top = max(top, weights[first + h])
    for h in range(table.count):
        weights[first + h] -= top  # keeping the largest at zero keeps the differences precise
    return _log_odds(weights, first, table.count) - before


@inline
def _switched(table: HypothesisTable, numbers: Array[float], shift: float) -> float:
    """`table.logs[j]` = log sum_h exp(w[h]) p[h, j], had w[0] been greater by `shift`. Returns their log odds."""
    top = numbers[0] + shift
    for h in range(1, table.count):
        top = max(top, numbers[h])
    for h in range(table.count):
        table.product[0, h] = math.exp(numbers[h] + (shift if h == 0 else 0.0) - top)
    for to in range(table.count):
        total = 1e-300
        for h in range(table.count):
            total += table.product[0, h] * table.p[h, to]
        table.logs[to] = math.log(total)
    return _log_odds(table.logs, 0, table.count)


@routine
def _evolve(table: HypothesisTable, inbox: Batch, numbers: Array[float], dt: float) -> None:
    """Let dt pass: the hypotheses switch by exp(generator dt), or else w[h] += growth[h] dt."""
    if dt <= 0.0:
        return
    if not table.switches:
        for h in range(table.count):
            numbers[h] += table.growth[h] * dt  # of the odds, which agrees with the probability's while that is small
        return
    if dt != table.last_dt:
        transition(table, dt, table.count)
        table.last_dt = dt
    # The sensors' shares shrink together, by as much as their sum still matters afterwards.
    evidence = 0.0
    for sensor in range(inbox.sensor_count):
        evidence += numbers[table.count + sensor * _EACH + _SHARE]
    evidence = evidence if abs(evidence) > 1e-6 else 1e-6
    without = _switched(table, numbers, -evidence)
    left = (_switched(table, numbers, 0.0) - without) / evidence
    for h in range(table.count):
        numbers[h] = table.logs[h]
    for sensor in range(inbox.sensor_count):
        numbers[table.count + sensor * _EACH + _SHARE] *= left


@inline
def _given_logs(table: HypothesisTable, inbox: Batch, values: Array[float], sensor: int) -> int:
    """Set `table.logs` to the log likelihoods that a message itself holds, and count them."""
    found = 0
    for h in range(table.count if table.takes_likelihoods else 0):
        likelihood = value_of(inbox, values, sensor, LIKELIHOODS + h)
        found += not math.isnan(likelihood)
        table.logs[h] = math.log(max(likelihood, _LEAST_LIKELIHOOD))
    return found


@inline
def _novelty(numbers: Array[float], at: int, time: float, independent_after: float) -> float:
    """The share of an event that is new, so that a belief does not depend on how often a sensor repeats itself."""
    since = time - numbers[at + _TIME]
    if -independent_after < since < 0.0:
        return 0.0
    numbers[at + _TIME] = time
    return min(abs(since) / independent_after, 1.0) if independent_after else 1.0


class HypothesisTable(Table, Likelihoods, Transitions):
    # The number of hypotheses is data here, so that one kernel serves every config.
    p: Rows[Array[float]]
    base: Rows[Array[float]]
    product: Rows[Array[float]]
    generator: Rows[Array[float]]
    matrix: Rows[Array[float]]
    last_dt: float  # which `p` is for
    switches: int
    expects: int  # some sensor's silence is evidence
    takes_likelihoods: int
    growth: Rows[float]

    @staticmethod
    @inline
    def check(table: HypothesisTable, inbox: Batch, message: Message, state: Belief) -> Reason:
        for sensor in range(message.sensor, message.sensor_stop):
            value, ratio = (
                value_of(inbox, message.values, sensor, VALUE),
                value_of(inbox, message.values, sensor, RATIO),
            )
            if 0 < _given_logs(table, inbox, message.values, sensor) < table.count:
                return Reason.INCOMPLETE
            if math.isnan(value) and math.isnan(ratio):
                continue
            find_logs(table, sensor, value, ratio)
            if math.isnan(table.logs[0]):
                message.sensor, message.culprit = sensor, inbox.sensors[sensor].fields[0].column
                return Reason.UNKNOWN_VALUE
            last = state.numbers[table.count + sensor * _EACH + _TIME]
            if (
                table.sensors[sensor].is_state and message.time + table.lateness < last <= state.time
            ):  # it has been superseded
                return Reason.LATE
        return Reason.ACCEPTED

    @staticmethod
    @inline
    def is_ordered(table: HypothesisTable, inbox: Batch, message: Message) -> bool:
        events = 0
        for sensor in range(message.sensor, message.sensor_stop):
            events += 1 - table.sensors[sensor].is_state
        return events > 0

    @staticmethod
    @inline
    def update(table: HypothesisTable, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        numbers, own_time, unheard = state.numbers, node.values[inbox.columns], node.values[inbox.columns + 1]
        for sensor in range(inbox.sensor_count if table.expects else 0):  # no report was missed while nobody listened
            numbers[table.count + sensor * _EACH + _DUE] += max(unheard, 0.0)
        if table.ordered:
            table.coast(table, inbox, state, node.time)
        for sensor in range(node.sensor, node.sensor_stop):
            value, ratio = value_of(inbox, node.values, sensor, VALUE), value_of(inbox, node.values, sensor, RATIO)
            given = _given_logs(table, inbox, node.values, sensor)
            if math.isnan(value) and math.isnan(ratio) and not given:
                continue
            at, settings = table.count + sensor * _EACH, table.sensors[sensor]
            numbers[at + _DUE] = node.time + _GRACE * settings.every
            if not settings.is_state:
                if not given:
                    find_logs(table, sensor, value, ratio)
                numbers[at + _SHARE] += _weigh(
                    table, numbers, 0, _novelty(numbers, at, own_time, settings.independent_after)
                )
            elif not 0.0 < numbers[at + _TIME] - own_time <= table.lateness:  # else a newer report has replaced it
                numbers[at + _VALUE], numbers[at + _RATIO], numbers[at + _TIME] = value, ratio, own_time
        for sensor in range(inbox.sensor_count if table.expects and unheard < 0.0 else 0):  # nor while this one waited
            at = table.count + sensor * _EACH + _DUE
            numbers[at] = max(numbers[at], node.time - unheard + _GRACE * table.sensors[sensor].every)

    @staticmethod
    @routine
    def coast(table: HypothesisTable, inbox: Batch, state: Belief, time: float) -> None:
        """Evolve up to `time`, taking each report that was due and did not come as evidence."""
        numbers, now = state.numbers, state.time
        lump = (time - now) / _MOST_STEPS
        for sensor in range(inbox.sensor_count if table.expects else 0):
            at, every = table.count + sensor * _EACH, table.sensors[sensor].every
            if numbers[at + _VALUE] != SILENT and not now - 2.0 * every <= numbers[at + _DUE] <= time + 2.0 * every:
                numbers[at + _DUE] = now + _GRACE * every  # it was not yet set, or set under another clock or config
        while table.expects:
            sensor, due = -1, time
            for candidate in range(inbox.sensor_count):
                if numbers[table.count + candidate * _EACH + _DUE] < due:
                    sensor, due = candidate, numbers[table.count + candidate * _EACH + _DUE]
            if sensor < 0:
                break
            at, settings = table.count + sensor * _EACH, table.sensors[sensor]
            if settings.is_state:
                numbers[at + _VALUE], numbers[at + _RATIO], numbers[at + _DUE] = SILENT, math.nan, math.inf
                continue
            _evolve(table, inbox, numbers, due - now)
            now = max(now, due)
            missed = min(np.floor(lump / settings.every) + 1.0, np.ceil((time - due) / settings.every))
            find_logs(table, sensor, SILENT, math.nan)
            numbers[at + _SHARE] += _weigh(table, numbers, 0, missed)
            numbers[at + _DUE] = due + missed * settings.every
        _evolve(table, inbox, numbers, time - now)

    @staticmethod
    @inline
    def report(table: HypothesisTable, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        """posterior[h] is in proportion to exp(w[h]) times each state sensor's p(report | h)."""
        numbers, count = state.numbers, table.count
        for h in range(count):
            estimate[FIRST_COLUMN + h] = numbers[h]
        for sensor in range(inbox.sensor_count):
            at = count + sensor * _EACH
            share = numbers[at + _SHARE]
            if table.sensors[sensor].is_state:
                find_logs(table, sensor, numbers[at + _VALUE], numbers[at + _RATIO])
                share += _weigh(table, estimate, FIRST_COLUMN, 1.0)
            estimate[FIRST_COLUMN + count + 1 + sensor] = share
        _weigh(table, estimate, FIRST_COLUMN, 0.0)
        estimate[FIRST_COLUMN + count] = _log_odds(estimate, FIRST_COLUMN, count)
        total = level = 0.0
        for h in range(count):
            estimate[FIRST_COLUMN + h] = math.exp(estimate[FIRST_COLUMN + h])
            total += estimate[FIRST_COLUMN + h]
        for h in range(count):
            estimate[FIRST_COLUMN + h] /= total
            level += h * estimate[FIRST_COLUMN + h]
        assert_finite(estimate, FIRST_COLUMN, FIRST_COLUMN + count)
        return level / _WORTH_PUBLISHING


class Hypotheses(Beliefs):
    def __init__(
        self,
        common: Common,
        prior: Mapping[str, float],
        sensor_models: Sequence[SensorModel],
        words: Sequence[str],
        switching: Switching | None,
        growth: Sequence[float],  # of each log weight, a second
    ) -> None:
        table, column = Memory(HypothesisTable.dtype()), Columns()
        write_sensors(table, sensor_models, len(prior))
        table.bind("growth", np.array(growth, float))
        blank = [*map(math.log, prior.values()), *[0.0, math.nan, math.nan, -math.inf, math.nan] * len(sensor_models)]
        layout = {"posterior": column.named(list(prior)), "log_odds": column()}
        shares = column.named([model.name or "message" for model in sensor_models])
        super().__init__(table, common, blank, {**layout, "shares": shares})  # type: ignore[dict-item]
        self.headline = f"posterior.{next(iter(prior))}"
        self._hypotheses, self._sensor_models, self._words = list(prior), sensor_models, list(words)

        quantities = (field.quantity for at in range(len(sensor_models)) for field in common.inbox.fields_of(at))
        table["takes_likelihoods"] = max(quantities) >= LIKELIHOODS
        scales = [model.every * 4 for model in sensor_models if model.every < math.inf]
        table["expects"], table["switches"] = bool(scales), switching is not None
        scales += [1 / abs(rate) for rate in growth if rate]
        settles_after = math.inf
        if switching is not None:
            fields = dict.fromkeys(_SQUARES, switching.generator)
            switching.write(fields)
            for name in _SQUARES:
                table.bind(name, fields[name].copy())
            table["rate"], table["interval"] = fields["rate"], fields["interval"]
            stays = [-1 / rate for rate in switching.generator.diagonal() if rate] or [math.inf]
            settles_after = math.inf if scales else 10 * max(stays)
            scales.append(min(stays))
        if scales:
            self._drifts(min(scales), settles_after)

    def _places(self) -> Places:
        # A reading is kept only while its sensor reports the same form of thing.
        labels = [
            f"{each.name} ({'state' if each.is_state else 'event'}, {'words' if each.form == WORDS else 'numbers'})"
            for each in self._sensor_models
        ]
        first = len(self._hypotheses)
        return {"log_weight": Columns(0).named(self._hypotheses)} | {
            f"sensor_{name}": {label: first + sensor * _EACH + at for sensor, label in enumerate(labels)}
            for at, name in enumerate(_PARTS)
        }

    def _coding(self) -> Snapshot:
        known = [
            ~np.isnan(each.rows[:-1, 0]) if each.form == WORDS else np.zeros(len(self._words), bool)
            for each in self._sensor_models
        ]
        return {
            "words": text_column(self._words),
            "sensors.form": text_column(FORMS[each.form] for each in self._sensor_models),
            "sensors.words": np.array(known),
            "sensors.expected": np.array([each.every < math.inf for each in self._sensor_models]),
        }

    def snapshot(self, slots: Indexes) -> Snapshot:
        return super().snapshot(slots) | self._coding() | {"log_prior": np.array(self._blank[: len(self._hypotheses)])}

    def _reads_alike(self, snapshot: Snapshot) -> bool:
        return all(np.array_equal(snapshot[name], column) for name, column in self._coding().items())

    def _translate(self, numbers: Floats, snapshot: Snapshot) -> None:
        """A new prior replaces the old. Words go by name, and a state with no likelihood any more is withdrawn."""
        was, count = texts_in(snapshot["words"]), len(self._hypotheses)
        if not self._table["switches"]:  # there the old prior has been fading anyway
            old = dict(zip(texts_in(snapshot["labels.log_weight"]), snapshot["log_prior"], strict=True))
            numbers[:, :count] += np.array(self._blank[:count]) - [old[name] for name in self._hypotheses]
        for index, model in enumerate(self._sensor_models):
            values = numbers[:, len(self._hypotheses) + index * _EACH + _VALUE]
            if model.form == WORDS:
                codes = [self._words.index(word) if word in self._words else -1 for word in was]
                codes = [WITHDRAWN if np.isnan(model.rows[code, 0]) else code for code in codes]  # type: ignore[misc]
                spoken = (values >= 0) & (values < len(was))
                values[spoken] = np.array(codes)[values[spoken].astype(int)]
