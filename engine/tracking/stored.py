"""A track's states in a snapshot, and how they pass from one set of modes to another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.stored import Snapshot, columns_of, fields, fill, text_column, texts_in
from kalmix.engine.tracking.bank import packed_mode

_STARTING = fields("window", "hits", "failures", "wait", "time", "starts", "step", last_read="read")
_STARTED = fields(
    *("misses", "born", "tolerance", "position", "velocity", "home"),
    *("strayed", "fixed_speed", "fixed_variance"),
    last_accepted="fixed",
    first_outlier="doubted",
    frame_up="frame.up",
    frame_east="frame.east",
    frame_height="frame.height",
)
_MODE = fields(mode_probability="mu", mode_predicted="predicted", mode_mean="x", mode_covariance="P")


@dataclass(frozen=True)
class ModeSet:
    """The modes that a track's numbers belong to, and what a new track begins with."""

    names: list[str]  # each with its model
    states: list[str]
    dimensions: int
    observed: int
    probabilities: list[float]
    means: Floats
    variances: Floats

    def describe(self) -> Snapshot:
        return {"modes": text_column(self.names), "state_names": text_column(self.states)}

    def _modes(self, states: NDArray[Any]) -> NDArray[Any]:
        return states["numbers"].view(packed_mode(self.observed, len(self.states)))

    def store(self, states: NDArray[Any]) -> Snapshot:
        """Of a copy. A track that has not started has only leftovers in most of its fields, so those are wiped."""
        started, waiting = columns_of(states, _STARTED) | columns_of(self._modes(states), _MODE), states["hits"] == 0
        for column in started.values() if waiting.any() else ():
            column[waiting] = 0
        return columns_of(states, _STARTING) | started

    def restore(self, states: NDArray[Any], columns: Snapshot, described: Snapshot) -> None:
        fill(states, {**_STARTING, **_STARTED}, columns)
        names, state_names = texts_in(described["modes"]), texts_in(described["state_names"])
        same = (names, state_names) == (self.names, self.states)
        fill(self._modes(states), _MODE, columns if same else self._converted(columns, state_names))

    def _converted(self, columns: Snapshot, was: list[str]) -> Snapshot:
        """Every mode begins from the old modes' combined estimate. A state that is new begins as in a new track."""
        mu, x, (i, j) = columns["mode_probability"], columns["mode_mean"], np.triu_indices(len(was))
        combined = np.einsum("tm,tmi->ti", mu, x)
        gap = x - combined[:, None]
        upper = np.einsum("tm,tmk->tk", mu, columns["mode_covariance"] + gap[..., i] * gap[..., j])
        entries = {frozenset((was[a], was[b])): upper[:, at] for at, (a, b) in enumerate(zip(i, j, strict=True))}
        mean, rows = np.tile(self.means, (len(mu), 1)), np.triu_indices(len(self.states))
        covariance = np.tile(np.diag(self.variances)[rows], (len(mu), 1))
        for at, name in enumerate(self.states):
            if name in was:
                mean[:, at] = combined[:, was.index(name)]
        for at, (a, b) in enumerate(zip(*rows, strict=True)):
            covariance[:, at] = entries.get(frozenset((self.states[a], self.states[b])), covariance[:, at])
        predicted, kinematic = mean[:, : self.observed].copy(), slice(2 * self.dimensions)
        predicted[:, kinematic] = np.einsum("tm,tmi->ti", mu, columns["mode_predicted"][..., kinematic])
        return {
            "mode_probability": np.array(self.probabilities),
            "mode_predicted": predicted[:, None],
            "mode_mean": mean[:, None],
            "mode_covariance": covariance[:, None],
        }
