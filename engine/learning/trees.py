"""Nested dichotomies: many classes from binary learners, one at each split of a tree."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats

type Tree = int | Sequence[Tree]  # a class, or a pair of trees
type Split = tuple[frozenset[int], frozenset[int]]


def random_tree(classes: Sequence[int], rng: np.random.Generator) -> Tree:
    """Balanced, so that no class is at the end of a long path."""
    if len(classes) == 1:
        return classes[0]
    shuffled, half = rng.permutation(classes).tolist(), len(classes) // 2
    return [random_tree(shuffled[:half], rng), random_tree(shuffled[half:], rng)]


def _walk(tree: Tree, splits: list[Split]) -> frozenset[int]:
    if isinstance(tree, int):
        return frozenset([tree])
    left, right = sorted((_walk(branch, splits) for branch in tree), key=min)
    splits.append((left, right))
    return left | right


def as_tables(trees: Sequence[Tree], classes: int) -> tuple[Floats, NDArray[np.int64]]:
    """For each distinct split, each class's side (1, -1, or 0 for neither); and each distinct tree's splits."""
    index: dict[Split, int] = {}
    paths = set()
    for tree in trees:
        splits: list[Split] = []
        _walk(tree, splits)
        paths.add(tuple(sorted(index.setdefault(split, len(index)) for split in splits)))
    sides = [[float((each in left) - (each in right)) for each in range(classes)] for left, right in index]
    return np.array(sides), np.array(sorted(paths))
