"""Each key's history and silence in a snapshot: as runs in order, with no links, pools or free rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.struct import Memory
from kalmix.engine.stream import stored
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.silence import NO_SLOT
from kalmix.engine.stream.stored import Indexes, Rewiring, Snapshot, columns_of, fields, fill, part, under

_FIRST_STATE = 2  # after the blank one and the spare
_MESSAGE = fields("time", "readings", first_sensor="sensor", stop_sensor="sensor_stop")
_CHAIN = fields(
    messages="chain.count",
    since_checkpoint="chain.unmarked",
    checkpoint_time="chain.marked_at",
    held_until="chain.held_until",
    last_unprompted="chain.published",
)


def store_history(table: Memory, keys: NDArray[Any], slots: Indexes) -> tuple[Snapshot, NDArray[Any], NDArray[Any]]:
    """The shared columns, and copies of those slots' records and states, for the columns of their kind."""
    own, all_nodes, queue = keys.take(slots), table.tables["nodes"], table["queue"]
    counts = own["chain"]["count"]
    order = stored.walk(all_nodes["next"], own["chain"]["first"], counts)
    nodes = all_nodes.take(order)
    has_state = nodes["state"] != NONE
    waiting = stored.walk(keys["newer"], queue["oldest"], queue["length"])
    snapshot = {
        **under("keys.", columns_of(own, _CHAIN)),
        "keys.trimmed": own["chain"]["base"] != NONE,
        **under("messages.", columns_of(nodes, _MESSAGE)),
        "messages.values": nodes["values"],
        "messages.has_state": has_state,
        "silence.key": stored.positions(waiting, slots),
        "silence.heard": keys["heard"][waiting],
        "silence.announced": np.argmax(np.append(waiting, NO_SLOT) == queue["cursor"])[...],
    }
    return snapshot, own, table.tables["states"].take(nodes["state"][has_state])


def rewired(snapshot: Snapshot, rewiring: Rewiring, columns: int) -> Snapshot:
    """With its messages in today's columns. If they cannot be read, each key has only the state that they led to."""
    if rewiring.columns is not None:
        return snapshot | {"messages.values": rewiring.values(snapshot["messages.values"])}
    held = snapshot["keys.messages"] > 0
    heads = np.cumsum(snapshot["keys.messages"])[held] - 1
    last_states = np.cumsum(snapshot["messages.has_state"])[heads] - 1
    messages = {name: column[heads] for name, column in part("messages.", snapshot).items()}
    messages |= {name: np.zeros(len(heads), np.int64) for name in ("first_sensor", "stop_sensor", "readings")}
    messages["values"] = np.full((len(heads), columns), np.nan)
    states = {name: column[last_states] for name, column in part("states.", snapshot).items()}
    states["window"] = np.zeros(len(heads), np.int64)
    chains = {"keys.messages": held.astype(np.int64), "keys.trimmed": held}
    return snapshot | chains | under("messages.", messages) | under("states.", states)


def _link(keys: NDArray[Any], nodes: NDArray[Any], snapshot: Snapshot) -> None:
    chain, has_state = keys["chain"], np.append(False, snapshot["messages.has_state"])
    held, rows = chain["count"] > 0, np.arange(len(nodes))
    chain["head"] = heads = np.cumsum(chain["count"]) * held
    chain["first"] = firsts = (heads - chain["count"] + 1) * held
    nodes["previous"], nodes["next"] = rows - 1, rows + 1
    nodes["previous"][[NONE, *firsts[held]]] = nodes["next"][[NONE, *heads[held]]] = NONE
    nodes["state"] = has_state * (np.cumsum(has_state) + _FIRST_STATE - 1)
    checkpoints, trimmed = np.append(rows[has_state], [len(nodes)] * 2), snapshot["keys.trimmed"]
    oldest = checkpoints.searchsorted(firsts)
    chain["base"] = checkpoints[oldest] * trimmed
    chain["next_base"] = (following := checkpoints[oldest + trimmed]) * (following < heads)


def _queue_up(queue: NDArray[Any], keys: NDArray[Any], snapshot: Snapshot) -> None:
    order = snapshot["silence.key"]
    ring = np.concatenate([[NO_SLOT], order, [NO_SLOT]])
    keys["listed"][order], keys["heard"][order] = 1, snapshot["silence.heard"]
    keys["older"][order], keys["newer"][order] = ring[:-2], ring[2:]
    queue["oldest"], queue["newest"], queue["length"] = ring[1], ring[-2], len(order)
    queue["cursor"] = ring[1 + snapshot["silence.announced"]]


def restore_history(table: Memory, name: str, snapshot: Snapshot) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the keys' records and the states, with what is particular to their kind still to be filled in."""
    keys = np.zeros(len(snapshot["keys.messages"]), table.tables[name].dtype)
    nodes = np.zeros(len(snapshot["messages.time"]) + 1, table.tables["nodes"].dtype)
    states = np.zeros(_FIRST_STATE + snapshot["messages.has_state"].sum(), table.tables["states"].dtype)
    states[:_FIRST_STATE] = table.tables["states"][:_FIRST_STATE]
    fill(keys, _CHAIN, part("keys.", snapshot))
    fill(nodes[1:], _MESSAGE, part("messages.", snapshot))
    nodes["values"][1:] = snapshot["messages.values"]
    _link(keys, nodes, snapshot)
    _queue_up(table["queue"], keys, snapshot)
    for own, rows in ((name, keys), ("nodes", nodes), ("states", states)):
        table.bind(own, rows if len(rows) else np.zeros(1, rows.dtype))
    table["node_pool"], table["state_pool"] = (len(nodes) - 1, NONE), (len(states) - 1, NONE)
    return keys, states[_FIRST_STATE:]
