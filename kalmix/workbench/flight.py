"""A simulated target's true state. It flies the scenario's legs, or follows one of the config's modes."""

import cmath
import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.workspace import States, Workspace
from kalmix.workbench.scenario import Leg, Target

_STEP = 0.25  # seconds, at most, for integrating an accelerating turn


class Flight:
    def __init__(self, target: Target, workspace: Workspace) -> None:
        self.target, self._time, self._workspace = target, target.appears, workspace
        self.state = (
            np.concatenate([np.pad(part, (0, 3 - len(part))) for part in (target.position, target.velocity)]) * 1.0
        )
        self._others = workspace.spec.states[2 * workspace.dimensions :]
        self.others = np.array(  # the states that follow position and velocity
            [target.states[s.name] / (s.shown or 1.0) if s.name in target.states else s.start for s in self._others]
        )
        self._legs = cycle(target.legs or [Leg(seconds=1e15)])
        self._leg = next(self._legs)
        self._leg_ends = self._time + self._leg.seconds

    def truth(self) -> dict[str, object]:
        d, pairs = self._workspace.dimensions, zip(self._others, self.others.tolist(), strict=True)
        names = self._workspace.spec.state_names[: 2 * d]
        own = {state.name: value for state, value in pairs if state.shown and state.is_observed}
        kinematic = dict(zip(names, self.state.reshape(2, 3)[:, :d].ravel().tolist(), strict=True))
        return {**kinematic, **({"states": own} if own else {})}

    def move_to(self, time: float, rng: np.random.Generator) -> None:
        state, whole, dimensions = self.state, time - self._time, self._workspace.dimensions
        if whole <= 0:
            return
        if self.target.mode:
            self._follow_mode(whole, rng)
        else:
            self._fly_legs(time)
        self._time = time
        if self.target.noise:  # white acceleration
            first, second = rng.normal(0, math.sqrt(self.target.noise * whole), (2, dimensions))
            state[:dimensions] += whole * (first / 2 + second / math.sqrt(12))
            state[3 : 3 + dimensions] += first

    def _follow_mode(self, dt: float, rng: np.random.Generator) -> None:
        """From a state that is certain, the filter's own prediction is f(x), and its covariance is Q."""
        workspace, d = self._workspace, self._workspace.dimensions
        mode = [each.name for each in workspace.spec.modes].index(self.target.mode or "")
        _, x, Q = workspace.modes_of(workspace.forecast(as_tracks([self], workspace), dt).states)
        drawn = rng.multivariate_normal(x[0, mode], Q[0, mode], check_valid="ignore", method="eigh")
        self.state.reshape(2, 3)[:, :d] = drawn[: 2 * d].reshape(2, d)
        self.others = np.where([each.is_fleeting for each in self._others], 0.0, drawn[2 * d :])

    def _fly_legs(self, time: float) -> None:
        state = self.state
        while self._time < time:
            leg = self._leg
            dt = min(time, self._leg_ends) - self._time
            dt = min(dt, _STEP) if leg.acceleration else dt
            velocity, angle = complex(*state[3:5]), math.radians(leg.turn_rate) * dt
            gain = leg.acceleration * dt * (velocity / abs(velocity) if velocity else 1)
            way = (velocity + gain / 2) * dt * cmath.exp(0.5j * angle) * np.sinc(angle / math.tau)
            velocity = (velocity + gain) * cmath.exp(1j * angle)
            state += way.real, way.imag, state[5] * dt, 0, 0, 0
            state[3:5], self._time = (velocity.real, velocity.imag), self._time + dt
            if self._time >= self._leg_ends:
                self._leg = next(self._legs)
                self._leg_ends += self._leg.seconds


def as_tracks(flights: Sequence[Flight], workspace: Workspace) -> States:
    """Tracks of time 0 that are exactly right."""
    means: Floats = np.array([flight.state for flight in flights]).reshape(-1, 6)
    states = workspace.states_at(means, 0.0)
    mu, x, P = workspace.modes_of(states)
    for row, flight in zip(x, flights, strict=True):
        row[:, 2 * workspace.dimensions :] = flight.others
    return workspace.with_modes(states, mu, x, P)
