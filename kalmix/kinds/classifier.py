"""Build a classifier."""

from typing import Any, get_args

import numpy as np

from kalmix.config.classifier import ClassifierPipeline, Combiner, Learner
from kalmix.engine.learning.classifier import Classifier, ClassifierSpec
from kalmix.engine.learning.trees import Tree, random_tree
from kalmix.engine.stream.estimator import Estimator
from kalmix.intake.cells import ABSENT, BAD, BLANKS, FeatureReader, WordReader
from kalmix.intake.plan import Plan, Quantity
from kalmix.kinds.evidence import by_word

_MOST = 1e30  # so that no product of features overflows


def _numbered(tree: Any, classes: list[str]) -> Tree:
    return [_numbered(branch, classes) for branch in tree] if isinstance(tree, list) else classes.index(str(tree))


def build(config: ClassifierPipeline) -> tuple[Plan, Estimator]:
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
    return plan, Classifier(spec, plan.inbox)
