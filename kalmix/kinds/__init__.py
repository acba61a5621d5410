"""From a pipeline's settings to its estimator, with all that the rest of Kalmix may ask of a kind."""

from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.config.base import PipelineBase
from kalmix.config.kinds import KINDS
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import Estimator, Floats
from kalmix.intake.plan import Plan

type Detections = Callable[[int], list[dict[str, Any]]]  # up to so many from each scan


class Smoothing:
    """Sees every chunk of a pipeline's estimates twice. This one leaves them as they are."""

    def record(self, block: Estimates) -> Any:
        """As they are made: what `smooth` will need, to be kept on disk meanwhile."""

    def smooth(self, block: Estimates, recorded: Any) -> None:
        """From the last chunk to the first, in place."""


class Kind:
    """An estimator and the reading of messages for it. A kind overrides only what it has."""

    takes_scans = False
    answers_blanks = False  # a message with no reading may get an estimate
    restates = True  # its beliefs are kept for ever, and can be published again on request

    def __init__(self, plan: Plan, estimator: Estimator) -> None:
        self.plan, self.estimator = plan, estimator

    def describe(self) -> dict[str, Any]:
        """What the page needs to know, beside the estimates."""
        return {}

    def detections(self, messages: NDArray[Any], rows: NDArray[np.intp], keys: NDArray[Any]) -> Detections | None:
        """For the page to draw, given the keys by slot. They are copied cheaply, and read only if someone looks."""
        return None

    def sensor_fits(self) -> dict[str, Any]:
        """For each sensor, the record of how well its readings fit."""
        return {}

    def totals(self) -> Floats:
        """Figures for `remarks`, which add up over partitions."""
        return np.zeros(0)

    def remarks(self, totals: Floats) -> Iterator[str]:
        """Lines for the end of a replay, each to follow the pipeline's name."""
        yield from ()

    def smoother(self) -> Smoothing:
        """Asked for before the first message."""
        return Smoothing()


def build(config: PipelineBase) -> Kind:
    kind: Kind = resolve_name(f"kalmix.{KINDS[config.kind][1]}")(config)
    return kind
