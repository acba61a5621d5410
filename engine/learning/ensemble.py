"""The members' answers, and the four ways to combine them. Each is judged on messages that it has not yet learned."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array
from kalmix.engine.learning import learners
from kalmix.engine.learning.learners import LOGISTIC, NAIVE_BAYES
from kalmix.engine.learning.model import Member, Model

VOTE, SELECTION, STACKING, GRADING = range(4)

_LEAST = 1e-6  # a member that is surer than this is not believed
_STACKING_RATE = 0.2
_DISTRUSTED = 1e-3  # the say of a member that its grader expects to be wrong


@inline
def likeliest(chances: Array[float], first: int, count: int) -> int:
    best = 0
    for c in range(1, count):
        if chances[first + c] > chances[first + best]:
            best = c
    return best


@inline
def _dichotomies(model: Model, member: Member, chances: Array[float]) -> None:
    for split in range(model.splits):
        learners.predict(model, model.units[member.first + split], member.learner)
    for c in range(model.classes):
        total = 0.0
        for tree in range(model.trees):
            product = 1.0
            for at in range(model.classes - 1):
                split = model.paths[tree][at]
                side, chance = model.sides[split][c], model.units[member.first + split].chance
                product *= chance if side > 0.0 else 1.0 - chance if side < 0.0 else 1.0
            total += product
        chances[c] = total / model.trees


@routine
def classify(model: Model) -> None:
    """Fill `chances`: a row for each member, and then their combination."""
    learners.standardise(model)
    combined, best, total = model.chances[model.size], 0, 0.0
    for c in range(model.classes):
        combined[c] = 0.0
    for m in range(model.size):
        best = m if model.members[m].loss < model.members[best].loss else best
    for m in range(model.size):
        member, chances, say = model.members[m], model.chances[m], 1.0
        if member.learner == NAIVE_BAYES:
            learners.naive_bayes(model, chances)
        else:
            _dichotomies(model, member, chances)
        member.answer = likeliest(chances, 0, model.classes)
        if model.combine == SELECTION:
            say = 1.0 if m == best else 0.0
        elif model.combine == GRADING:
            grader = model.units[model.graders + m]
            learners.predict(model, grader, LOGISTIC)
            say = grader.chance * (1.0 if grader.chance >= 0.5 else _DISTRUSTED)
        total += say
        for c in range(model.classes):
            if model.combine == STACKING:
                chances[c] = math.log(max(chances[c], _LEAST))
            combined[c] += (member.weight if model.combine == STACKING else say) * chances[c]
    if model.combine == STACKING:
        learners.normalise_logs(combined, model.classes)
    else:
        for c in range(model.classes):
            combined[c] /= total


@inline
def _stack(model: Model, member: Member, logs: Array[float], label: int) -> None:
    """A multinomial logistic regression on the members' log probabilities, by AdaGrad."""
    gradient = logs[label]
    for c in range(model.classes):
        gradient -= model.chances[model.size][c] * logs[c]
    member.gradients += gradient * gradient
    member.weight = max(member.weight + _STACKING_RATE * gradient / math.sqrt(1.0 + member.gradients), 0.0)


@routine
def teach(model: Model, label: int) -> None:
    """After `classify`."""
    learners.learn_moments(model, label)
    learners.standardise(model)
    model.counts[label] += 1.0
    for m in range(model.size):
        member, chances = model.members[m], model.chances[m]
        member.right += member.answer == label
        if model.combine == STACKING:
            _stack(model, member, chances, label)
        elif model.combine == SELECTION:
            member.loss -= math.log(max(chances[label], _LEAST))
        elif model.combine == GRADING:
            learners.learn(model, model.units[model.graders + m], LOGISTIC, 1.0 if member.answer == label else -1.0)
        for split in range(0 if member.learner == NAIVE_BAYES else model.splits):
            if model.sides[split][label]:
                learners.learn(model, model.units[member.first + split], member.learner, model.sides[split][label])
