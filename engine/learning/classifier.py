"""The classifier: one model for every key, which answers each message and then learns its label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import Direct, inline, kernel
from kalmix.engine.compiled.struct import Array, Memory
from kalmix.engine.learning import ensemble
from kalmix.engine.learning.ensemble import GRADING, VOTE
from kalmix.engine.learning.learners import LOGISTIC, NAIVE_BAYES, PRIOR_VARIANCE
from kalmix.engine.learning.model import Key, Member, Model, Moments, Unit
from kalmix.engine.learning.trees import Tree, as_tables
from kalmix.engine.stream.estimator import FIRST_COLUMN, ROW, SLOT, TIME, Choice, Floats, Layout, Shape, Slots, Snapshot
from kalmix.engine.stream.inbox import Batch, Inbox, is_new
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.stored import Indexes, Rewiring, columns_of, fields, fill, part, under
from kalmix.engine.stream.time.decision import decide

_CLASS, _LABELS, _ACCURACY, _LOG_LOSS, _POSTERIOR = range(FIRST_COLUMN, FIRST_COLUMN + 5)
_LEARNED = ("moments", "counts", "members", "units", "sides", "paths")
_STORED = {
    "moments": fields("count", "mean", "squares"),
    "members": fields("right", "loss", "weight", "gradients"),
    "units": fields("seen", "right"),
}
_STORED_SCORE = fields("labels", "right", "loss")


@dataclass(frozen=True)
class ClassifierSpec:
    """A message's fields are its features and then its label."""

    features: int
    classes: Sequence[str]
    members: dict[str, int]  # each one's learner
    combine: int
    trees: Sequence[Tree]
    standardises: bool
    learning_rate: float  # 0 for the Kalman update
    smoothing: float
    takes_marks: bool  # a label alone holds for its key's later messages
    max_keys: int


@inline
def _answer(model: Model, estimate: Array[float], label: int) -> None:
    ensemble.classify(model)
    count, score, posterior, total = model.classes, model.score, model.chances[model.size], 0.0
    assert_finite(posterior, 0, count)
    estimate[_CLASS] = answer = ensemble.likeliest(posterior, 0, count)
    for c in range(count):
        estimate[_POSTERIOR + c] = posterior[c]
        estimate[_POSTERIOR + count + c] = posterior[c] / (model.counts[c] + 1.0)
        total += estimate[_POSTERIOR + count + c]
    for c in range(count):
        estimate[_POSTERIOR + count + c] /= total
    if label >= 0:
        score.labels += 1.0
        score.right += answer == label
        score.loss -= math.log(max(posterior[label], 1e-15))
        ensemble.teach(model, label)
    estimate[_LABELS] = score.labels
    estimate[_ACCURACY], estimate[_LOG_LOSS] = score.right / score.labels, score.loss / score.labels
    for column in range(_POSTERIOR + 2 * count, model.width):
        estimate[column] = model.members[column - _POSTERIOR - 2 * count].right / score.labels


@kernel
def _advance(model: Model, inbox: Batch) -> int:
    made, inputs = 0, inbox.sensors[0].fields
    for row in range(inbox.count):
        if not is_new(inbox, row):
            continue
        message = inbox.messages[row]
        key, given = model.keys[message.slot], message.values[inputs[model.features].column]
        decide(inbox, row, not key.held, False, message.readings == 0)
        if message.readings == 0 or (not key.held and model.score.held >= model.max_keys):
            message.reason = Reason.TOO_MANY_KEYS.value if message.readings else Reason.NO_READING.value
            continue
        model.score.held += 1 - key.held
        key.held, label = 1, key.mark - 1 if math.isnan(given) else int(given)
        if model.takes_marks and message.readings == 1 and not math.isnan(given):
            key.mark = label + 1
            continue
        for i in range(model.features):
            model.x[i] = message.values[inputs[i].column]
        estimate = model.estimates[made]
        made += 1
        estimate[ROW], estimate[SLOT], estimate[TIME] = row, message.slot, message.time
        _answer(model, estimate, label)
        for column in range(model.width):
            model.latest[message.slot][column] = estimate[column]
    return made


class Classifier:
    needs_ticks = False

    def __init__(self, spec: ClassifierSpec, inbox: Inbox) -> None:
        count, size = len(spec.classes), len(spec.members)
        layout: dict[str, Shape] = {"class": Choice(_CLASS, tuple(spec.classes))}
        for at, name in enumerate(("posterior", "likelihood")):
            layout[name] = {own: _POSTERIOR + at * count + c for c, own in enumerate(spec.classes)}
        layout |= {"labels": _LABELS, "accuracy": _ACCURACY, "log_loss": _LOG_LOSS}
        self.width = _POSTERIOR + 2 * count
        if size > 1:
            layout["members"] = {name: self.width + m for m, name in enumerate(spec.members)}
            self.width += size
        self.layout: Layout = layout
        self.headline = f"posterior.{spec.classes[0]}"
        self._spec, self._inbox, self._slots, self._kernel = spec, inbox, 0, Direct(_advance)
        self._model = model = Memory(Model.dtype())
        for name in ("features", "standardises", "learning_rate", "smoothing", "takes_marks", "max_keys"):
            model[name] = getattr(spec, name)
        model["classes"], model["size"], model["width"] = count, size, self.width
        model["combine"] = spec.combine if size > 1 else VOTE
        for name in ("x", "z", "gain"):
            model.bind(name, np.zeros(spec.features + 1))
        model.bind("chances", np.zeros((size + 1, count)))
        model.bind("estimates", np.zeros((1, self.width)))
        model.bind("latest", np.zeros((1, self.width)))
        model.bind("keys", np.zeros(1, Key.dtype()))
        self._adopt(_untaught(spec, *as_tables(spec.trees, count)))

    def _adopt(self, learned: Snapshot) -> None:
        model = self._model
        for name in _LEARNED:
            model.bind(name, learned[name].copy())
        model["splits"], model["trees"] = len(learned["sides"]), len(learned["paths"])
        model["graders"] = len(learned["units"]) - len(learned["members"])

    def feed(self, keys: Slots) -> Floats:
        model = self._model
        model.reserve("keys", keys.slots, self._slots)
        model.reserve("latest", keys.slots, self._slots)
        self._slots = keys.slots
        return model.reserve("estimates", self._inbox.count)[: self._kernel.call(model, self._inbox.memory)]

    def tick(self, seconds: float, now: float) -> Floats:
        return np.empty((0, self.width))

    def _latest(self, slots: slice) -> Floats:
        rows = self._model.tables["latest"][slots]
        rows = rows[rows[:, _POSTERIOR : _POSTERIOR + self._model["classes"]].any(axis=1)]  # else it has only a mark
        rows[:, ROW] = 0
        return rows

    def restate(self) -> Floats:
        return self._latest(slice(self._slots))

    def vacant(self, slots: list[int]) -> list[int]:
        return [slot for slot in slots if not self._model.tables["keys"]["held"][slot]]

    def forget(self, slot: int) -> Floats:
        """What it taught the model stays. Its last estimate favours no class, which clears its alarms."""
        model, last = self._model, self._latest(slice(slot, slot + 1))
        last[:, _CLASS], last[:, _POSTERIOR : _POSTERIOR + 2 * model["classes"]] = math.nan, 1 / model["classes"]
        model.tables["keys"][slot], model.tables["latest"][slot] = (0, 0), 0.0
        model["score"]["held"] -= 1
        return last

    def _answers(self) -> dict[str, int | slice]:
        """The columns of a key's last estimate."""
        likelihood, members = (_POSTERIOR + times * len(self._spec.classes) for times in (1, 2))
        return {
            "time": TIME,
            "class": _CLASS,
            "labels": _LABELS,
            "accuracy": _ACCURACY,
            "log_loss": _LOG_LOSS,
            "posterior": slice(_POSTERIOR, likelihood),
            "likelihood": slice(likelihood, members),
            "members": slice(members, None),
        }

    def snapshot(self, slots: Indexes) -> Snapshot:
        tables, weights = self._model.tables, self._spec.features + 1
        learned, latest = {name: tables[name].copy() for name in _LEARNED}, tables["latest"][slots]
        snapshot = {
            "class_counts": learned["counts"],
            "split_sides": learned["sides"],
            "tree_splits": learned["paths"],
            "units.weights": learned["units"]["numbers"][:, :weights],
            "units.covariance": learned["units"]["numbers"][:, weights:],
            "keys.mark": tables["keys"]["mark"][slots] - 1,
            **{f"keys.{name}": latest[:, at] for name, at in self._answers().items()},
            **under("score.", columns_of(self._model["score"].copy(), _STORED_SCORE)),
        }
        for name, named in _STORED.items():
            snapshot |= under(f"{name}.", columns_of(learned[name], named))
        return snapshot

    def restore(self, snapshot: Snapshot, rewiring: Rewiring) -> None:
        # The trees too, as another numpy may draw others from the same seed.
        model, learned = self._model, _untaught(self._spec, snapshot["split_sides"], snapshot["tree_splits"])
        for name, named in _STORED.items():
            fill(learned[name], named, part(f"{name}.", snapshot))
        learned["units"]["numbers"] = np.hstack([snapshot["units.weights"], snapshot["units.covariance"]])
        self._adopt(learned | {"counts": snapshot["class_counts"]})
        fill(model["score"], _STORED_SCORE, part("score.", snapshot))
        model["score"]["held"] = self._slots = count = rewiring.keys
        keys, latest = model.reserve("keys", count)[:count], model.reserve("latest", count)[:count]
        keys["held"], keys["mark"], latest[:, SLOT] = 1, snapshot["keys.mark"] + 1, np.arange(count)
        for name, at in self._answers().items():
            latest[:, at] = snapshot[f"keys.{name}"]


def _untaught(spec: ClassifierSpec, sides: Floats, paths: Indexes) -> Snapshot:
    """The binary learners lie member by member, with a grader for each member at the end."""
    count, size, n = len(spec.classes), len(spec.members), spec.features + 1
    members, first = np.zeros(size, Member.dtype()), 0
    for member, learner in zip(members, spec.members.values(), strict=True):
        member["learner"], member["first"], member["weight"] = learner, first, 1 / size
        first += len(sides) * (learner != NAIVE_BAYES)
    filters = not spec.learning_rate and (LOGISTIC in spec.members.values() or spec.combine == GRADING)
    units = np.zeros(first + size, Unit.dtype(numbers=n + n * n * filters))
    if filters:
        units["numbers"][:, n:] = PRIOR_VARIANCE * np.eye(n).ravel()
    learned = np.zeros((count + 1, spec.features), Moments.dtype()), np.zeros(count), members, units, sides, paths
    return dict(zip(_LEARNED, learned, strict=True))
