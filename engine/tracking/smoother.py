"""A pass back over an IMM's states: Kim's for the modes, then Rauch-Tung-Striebel's for their mixture.

A pass for each mode by itself drifts, because a quiet mode's gain never forgets the spread that mixing adds.
Each step's mixing, prediction and Jacobian come from the filter's own kernel.
"""

from collections.abc import Mapping

import numpy as np

from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.lanes import WIDTH, every_lane, with_lane
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.assembly import predictions
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.filter import imm
from kalmix.engine.tracking.management.tuning import learned_by
from kalmix.engine.tracking.spec import Earth
from kalmix.engine.tracking.table import TrackTable
from kalmix.engine.tracking.workspace import Indexes, States, Workspace, mixture

_CHUNK = 4096


@kernel
def _predict(
    bank: Bank, table: TrackTable, functions: Indexes, dts: Floats, p: Floats, means: Floats, matrices: Floats
) -> None:
    """By state and mode: `means` (2, states, modes, n) gets x0 and f(x0); `matrices` gets P0, F P0 F' + Q and F P0."""
    for first in range(0, len(dts), WIDTH):
        lanes = min(WIDTH, len(dts) - first)
        bank.dt, bank.agility = 0.0, 1.0
        for lane in range(lanes):
            bank.dt = with_lane(bank.dt, lane, dts[first + lane])
            bank.sources[lane] = first + lane
            if table.learned_size:
                bank.agility = with_lane(
                    bank.agility, lane, 1.0 + learned_by(bank, table, table.states[first + lane]).agility
                )
        imm.unpack(bank, table.states, lanes, every_lane(1.0))
        imm.mix(bank)
        for m in range(len(bank.modes)):
            mode = bank.modes[m]
            for i in range(len(mode.x)):
                for j in range(len(mode.x)):
                    bank.P[i, j] = mode.P0[i, j]
                    for lane in range(lanes):
                        means[0, first + lane, m, i] = mode.x0[i, lane]
                        matrices[0, first + lane, m, i, j] = mode.P0[i, j, lane]
            imm.move(mode, functions[m], bank.dt, bank.P)
            for lane in range(lanes):
                row = first + lane
                for source in range(len(bank.modes)):
                    p[row, source, m] = bank.switching.p[source, m, lane]
                for i in range(len(mode.x)):
                    means[1, row, m, i] = mode.x[i, lane]
                    for j in range(len(mode.x)):
                        matrices[1, row, m, i, j] = mode.P[min(i, j), max(i, j), lane]
                        matrices[2, row, m, i, j] = bank.P[i, j, lane]


def _ranks(states: States, keys: Indexes) -> tuple[Indexes, Indexes]:
    """Each state's successor in its track, and its number of steps from the track's end."""
    order = np.argsort(keys, kind="stable")
    ordered = states[order]
    goes_on = np.append(keys[order][1:] == keys[order][:-1], False)
    for name in ("starts", "born"):
        goes_on[:-1] &= ordered[name][1:] == ordered[name][:-1]
    goes_on[:-1] &= ordered["time"][1:] >= ordered["time"][:-1]
    ends, place = np.flatnonzero(~goes_on), np.arange(len(order))
    successors, ranks = np.empty((2, len(order)), np.intp)
    successors[order], ranks[order] = np.roll(order, -1), ends[ends.searchsorted(place)] - place
    return successors, ranks


def smooth(workspace: Workspace, states: States, keys: Indexes, carried: Mapping[int, bytes]) -> tuple[Floats, States]:
    """Estimate rows for a chunk of states in the order that they were made, and each key's earliest smoothed state.

    `keys` numbers their keys from 0. `carried` has the earliest smoothed states of later chunks, by those numbers.
    """
    count, earliest = len(states), np.unique(keys, return_index=True)[1]
    whole = np.empty(count + len(carried), states.dtype)
    whole[:count], whole[count:] = states, np.frombuffer(b"".join(carried.values()), states.dtype)
    states, keys = whole, np.append(keys, np.fromiter(carried, np.intp))  # each ends its track, so stays as it is
    mu, modes_x, modes_P = workspace.modes_of(states)
    x, P = mixture(mu, modes_x, modes_P, modes_x)
    successors, ranks = _ranks(states, keys)
    centre, functions = np.zeros_like(x), predictions(workspace.spec, workspace.bank, smooths=True)
    if workspace.table["earth"] == Earth.CARRIED:  # the next state's frame is centred on this one's position
        centre[:, :2] = states["position"][:, :2]
    rows = np.argsort(ranks, kind="stable")[np.count_nonzero(ranks == 0) :]
    for start in range(0, len(rows), _CHUNK):
        now = rows[start : start + _CHUNK]
        later, steps = successors[now], np.split(np.arange(len(now)), np.flatnonzero(np.diff(ranks[now])) + 1)
        centred = workspace.with_modes(states[now], mu[now], modes_x[now] - centre[now, None], modes_P[now])
        workspace.table.bind("states", centred)
        p, means = np.empty((len(now), *mu.shape[1:] * 2)), np.empty((2, *modes_x[now].shape))
        matrices = np.empty((3, *modes_P[now].shape))
        dts, addresses = states["time"][later] - states["time"][now], np.array([each.address for each in functions])
        _predict(workspace.bank, workspace.table, addresses, dts, p, means, matrices)

        back = p * mu[now][:, :, None] + 1e-300
        back /= back.sum(axis=1, keepdims=True)
        for at in steps:
            mu[now[at]] = (back[at] @ mu[later[at], :, None])[..., 0]
        w = mu[later]
        before, before_P = mixture(w, means[0], matrices[0], means[0])
        after, after_P = mixture(w, means[1], matrices[1], means[1])
        _, cross = mixture(w, means[1], matrices[2], means[0])
        gains = np.linalg.solve(after_P + (1e-12 * after_P + 1e-300) * np.eye(x.shape[1]), cross).swapaxes(1, 2)
        before += centre[now]
        for at in steps:
            G = gains[at]
            x[now[at]] = before[at] + (G @ (x[later[at]] - after[at])[..., None])[..., 0]
            P[now[at]] = before_P[at] + G @ (P[later[at]] - after_P[at]) @ G.swapaxes(1, 2)
    smoothed = workspace.with_modes(states, mu, x[:, None], P[:, None])[:count]
    return workspace.forecast(smoothed, smoothed["time"]).rows, smoothed[earliest]
