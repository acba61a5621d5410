"""`kind = "classifier"`."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from kalmix.config.base import ENVELOPE, listed
from kalmix.config.evidence import EvidenceBase
from kalmix.config.section import EntryError, Positive, require_known

Learner = Literal["perceptron", "logistic", "naive_bayes"]
Combiner = Literal["vote", "selection", "stacking", "grading"]
Name = Annotated[str, Field(min_length=1)]


def _as_name(name: object) -> object:
    return str(name) if type(name) is int else name


def _leaves(tree: Any) -> Iterator[str]:
    if isinstance(tree, str | int):
        yield str(tree)
    elif isinstance(tree, list) and len(tree) == 2:
        for branch in tree:
            yield from _leaves(branch)
    else:
        raise EntryError("tree", 'splits the classes in two at each level, such as ["a", ["b", "c"]]')


class ClassifierPipeline(EvidenceBase):
    quantities = ("label",)
    gives_probability = has_one_model = True

    kind: Literal["classifier"]
    features: list[Name] = Field(min_length=1, max_length=128)
    classes: list[Annotated[Name, BeforeValidator(_as_name, Name | int)]] = Field(min_length=2, max_length=64)
    learner: Annotated[list[Learner], BeforeValidator(listed, Learner | list[Learner])] = Field(
        ["logistic", "naive_bayes"], min_length=1
    )
    combine: Combiner = "stacking"
    tree: list[Any] | None = None
    trees: int = Field(10, ge=1, le=20)
    seed: int = Field(0, ge=0)
    standardise: bool = True
    learning_rate: Annotated[Positive, Field(le=1e6)] | None = None
    smoothing: float = Field(1.0, ge=1e-12, le=1e6)

    def field_names(self) -> tuple[str, ...]:
        return (*super().field_names(), *self.features)

    def essence(self) -> dict[str, object]:
        names = ("features", "classes", "learner", "combine", "tree", "trees", "seed", "standardise")
        own = {name: getattr(self, name) for name in names}
        return super().essence() | own | {"a learning_rate": self.learning_rate is not None}

    @model_validator(mode="after")
    def _check_names(self) -> ClassifierPipeline:
        for entry in ("features", "classes", "learner"):
            name, count = Counter(name.strip().lower() for name in getattr(self, entry)).most_common(1)[0]
            if count > 1:
                raise EntryError(entry, f"has `{name}` twice")
        if taken := {*ENVELOPE, "label", self.source("label")[0]}.intersection(self.features):
            raise EntryError("features", f"`{taken.pop()}` is the label or a part of the envelope, not a feature")
        if self.sensors:
            raise EntryError("sensors", "a classifier has none; name its inputs in `features`")
        if self.tree is not None:
            require_known("tree", leaves := list(_leaves(self.tree)), self.classes, "class")
            if sorted(leaves) != sorted(self.classes):
                raise EntryError("tree", "must hold each class once")
        return self
