"""Build a classifier."""

from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from kalmix.config.classifier import ClassifierPipeline, Combiner, Learner
from kalmix.engine.learning.classifier import Classifier, ClassifierSpec
from kalmix.engine.learning.trees import Tree, random_tree
from kalmix.engine.stream.estimator import Floats
from kalmix.errors import counted
from kalmix.intake.cells import ABSENT, BAD, BLANKS, FeatureReader, WordReader
from kalmix.intake.plan import Plan, Quantity
from kalmix.kinds import Kind
from kalmix.kinds.evidence import by_word

_MOST = 1e30  # so that no product of features overflows


def _numbered(tree: Any, classes: list[str]) -> Tree:
    return [_numbered(branch, classes) for branch in tree] if isinstance(tree, list) else classes.index(str(tree))


class ClassifierKind(Kind):
    def __init__(self, config: ClassifierPipeline) -> None:
        classes, rng = config.classes, np.random.default_rng(config.seed)
        codes = dict.fromkeys(BLANKS, ABSENT) | by_word({name: code for code, name in enumerate(classes)})
        labels = WordReader(codes, BAD, f"one of {', '.join(classes):.200}")
        quantities = [Quantity(name, code, -_MOST, _MOST, FeatureReader()) for code, name in enumerate(config.features)]
        plan = Plan(config, {"": [*quantities, Quantity("label", len(quantities), 0, len(classes), labels)]}, False)
        given = config.tree and [_numbered(config.tree, classes)]
        spec = ClassifierSpec(
            features=len(config.features),
            classes=classes,
            members={name: get_args(Learner).index(name) for name in config.learner},
            combine=get_args(Combiner).index(config.combine),
            trees=given or [random_tree(range(len(classes)), rng) for _ in range(config.trees)],
            standardises=config.standardise,
            learning_rate=config.learning_rate or 0.0,
            smoothing=config.smoothing,
            takes_marks=config.follows is not None,
            max_keys=config.max_keys,
        )
        super().__init__(plan, Classifier(spec, plan.inbox))

    def totals(self) -> Floats:
        learned = self.estimator.snapshot(np.zeros(0, np.intp))
        return np.array([learned["score.labels"], learned["score.right"], *learned["moments.count"][-1]])

    def remarks(self, totals: Floats) -> Iterator[str]:
        labels, right, *counts = totals.tolist()
        if not labels:
            yield f": no message had a `{self.plan.config.source('label')[0]}`, so nothing was learned"
            return
        yield f": right for {right / labels:.1%} of {counted(int(labels), 'label')}"
        for column, count in zip(self.plan.columns, counts, strict=False):
            if not count:
                yield f": no labelled message had the feature `{column.name}`"
