"""A track's states in a snapshot, and how they pass from one set of modes to another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.struct import Dtype
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.stored import Snapshot, columns_of, fields, fill, part, text_column, texts_in, under
from kalmix.engine.tracking.bank import packed_mode
from kalmix.engine.tracking.table import Channel, Learned, Reckoning

_STARTING = fields("window", "hits", "failures", "wait", "time", "starts", "step", last_read="read")
_STARTED = fields(
    *("misses", "born", "position", "velocity", "home"),
    *("strayed", "fixed_speed", "fixed_variance"),
    last_accepted="fixed",
    site_distance="reach",
    first_outlier="doubted",
    frame_up="frame.up",
    frame_east="frame.east",
    frame_height="frame.height",
)
_MODE = fields(mode_probability="mu", mode_predicted="predicted", mode_mean="x", mode_covariance="P")
_LEARNED = {**fields("agility", "measurements", geometry="information", persistent_geometry="persistent")}
_LEARNED |= {f"reckoning.{name}": f"reckoning.{name}" for name in Reckoning.dtype().names or ()}
_CHANNEL = {f"channels.{name}": name for name in Channel.dtype().names or ()}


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
    learned: Dtype | None
    channels: list[str]  # each with its declared sigma, since what is learned is a share of that

    def describe(self) -> Snapshot:
        return {
            "modes": text_column(self.names),
            "state_names": text_column(self.states),
            "channels": text_column(self.channels),
        }

    def _modes(self, states: NDArray[Any]) -> NDArray[Any]:
        mode = packed_mode(self.observed, len(self.states))
        return states["numbers"][:, : len(self.names) * mode.itemsize // 8].view(mode)

    def _learned(self, states: NDArray[Any]) -> NDArray[Any]:
        """The textbook filter learns nothing, and stores no rows of it."""
        if self.learned is None:
            return np.zeros(0, Learned.dtype())
        return states["numbers"][:, -self.learned.itemsize // 8 :].view(self.learned)[:, 0]

    def store(self, states: NDArray[Any]) -> Snapshot:
        """Of a copy. A track that has not started has only leftovers in most of its fields, so those are wiped."""
        started, waiting = columns_of(states, _STARTED) | columns_of(self._modes(states), _MODE), states["hits"] == 0
        for column in started.values() if waiting.any() else ():
            column[waiting] = 0
        learned = self._learned(states)
        learned[waiting[: len(learned)]] = 0
        own = columns_of(learned, _LEARNED) | columns_of(learned["channels"], _CHANNEL)
        return columns_of(states, _STARTING) | started | under("learned.", own)

    def restore(self, states: NDArray[Any], columns: Snapshot, described: Snapshot) -> None:
        fill(states, {**_STARTING, **_STARTED}, columns)
        names, state_names = texts_in(described["modes"]), texts_in(described["state_names"])
        same = (names, state_names) == (self.names, self.states)
        fill(self._modes(states), _MODE, columns if same else self._converted(columns, state_names))
        learned, stored, was = self._learned(states), part("learned.", columns), texts_in(described["channels"])
        if len(learned) and len(stored.get("agility", ())):
            fill(learned, _LEARNED, stored)
            kept = [at for at, name in enumerate(self.channels) if name in was]
            for name, field in _CHANNEL.items():
                learned["channels"][field][:, kept] = stored[name][:, [was.index(self.channels[at]) for at in kept]]
            learned["agility"] *= names == self.names and bool(self.channels)
            if not kept:
                learned["persistent"] = 0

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
