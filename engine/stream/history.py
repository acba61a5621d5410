"""Each key's recent messages in time order, so that a late one can be put in its place.

A key owns a linked list of nodes, one a message. The newest node, `head`, owns the current state. A few earlier ones
keep the state that they left, as checkpoints about `lateness` apart. The oldest checkpoint, `base`, is at least
`lateness` old, so that any admissible message can be replayed from a checkpoint before it. A message that is on time
costs no copy and no delay.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array, Memory, Rows, Struct, sized
from kalmix.engine.stream.inbox import Message
from kalmix.engine.stream.silence import Queue

NONE = 0  # row 0 of each pool is never handed out, so zeroed memory is an empty history
MOST_NODES = 4096  # of one key; beyond it the rewind reaches back less than `lateness`
_CHECKPOINT_NODES = 64
_POOLS = {"nodes": "node_pool", "states": "state_pool"}


class Chain(Struct):
    """One key's list of nodes."""

    first: int
    head: int
    base: int
    next_base: int  # the checkpoint after the base
    count: int
    unmarked: int  # nodes since the last checkpoint
    marked_at: float  # and its time
    held_until: float  # nothing is dropped before this time, as a backlog may come
    published: float  # the time of the last estimate that no message caused


class Node(Struct):
    time: float
    sensor: int
    sensor_stop: int
    readings: int
    state: int
    previous: int
    next: int
    values: Array[float] = sized("columns")


class State(Struct):
    """What every kind's state begins with."""

    window: int  # how many messages it still needs kept; in a free row, the next free one


class Pool(Struct):
    top: int
    free: int


class History(Struct):
    nodes: Rows[Node]
    states: Rows[State]
    node_pool: Pool
    state_pool: Pool
    lateness: float
    queue: Queue


def reserve_history(table: Memory, messages: int) -> None:
    for name, pool in _POOLS.items():
        used = int(table[pool]["top"]) + 1
        table.reserve(name, used + 2 * messages, used)


@inline
def _take_state(table: History) -> int:
    state = table.state_pool.free
    if state == NONE:
        table.state_pool.top += 1
        return table.state_pool.top
    table.state_pool.free = table.states[state].window
    return state


@inline
def _release_state(table: History, node: Node) -> None:
    if node.state != NONE:
        table.states[node.state].window = table.state_pool.free
        table.state_pool.free = node.state
        node.state = NONE


@inline
def _release(table: History, chain: Chain, index: int) -> None:
    _release_state(table, table.nodes[index])
    table.nodes[index].next = table.node_pool.free
    table.node_pool.free = index
    chain.count -= 1


@inline
def insert(table: History, chain: Chain, after: int, message: Message, columns: int) -> int:
    """Link a copy of the message in after a node, or first of all."""
    index = table.node_pool.free
    if index == NONE:
        table.node_pool.top += 1
        index = table.node_pool.top
    else:
        table.node_pool.free = table.nodes[index].next
    node = table.nodes[index]
    node.time, node.sensor, node.sensor_stop, node.state = message.time, message.sensor, message.sensor_stop, NONE
    node.readings = message.readings
    for column in range(columns):
        node.values[column] = message.values[column]
    node.previous = after
    if after == NONE:
        node.next, chain.first = chain.first, index
    else:
        node.next, table.nodes[after].next = table.nodes[after].next, index
    if node.next == NONE:
        chain.head = index
    else:
        table.nodes[node.next].previous = index
    if chain.count == 0:
        chain.held_until = chain.published = -math.inf
    if message.awaited:
        chain.held_until = max(chain.held_until, message.time + message.awaited)
    chain.count += 1
    return index


@inline
def _first_checkpoint(table: History, chain: Chain, index: int) -> int:
    while index != NONE and index != chain.head:
        if table.nodes[index].state != NONE:
            return index
        index = table.nodes[index].next
    return NONE


@inline
def _find_next_base(table: History, chain: Chain) -> None:
    chain.next_base = _first_checkpoint(
        table, chain, chain.first if chain.base == NONE else table.nodes[chain.base].next
    )


@inline
def _drop_before(table: History, chain: Chain, keep: int) -> None:
    while chain.first != keep:
        index, chain.first = chain.first, table.nodes[chain.first].next
        _release(table, chain, index)
    table.nodes[keep].previous = NONE


@inline
def _advance_base(table: History, chain: Chain) -> None:
    if chain.base != NONE:
        _release_state(table, table.nodes[chain.base])
    keep = chain.base = chain.next_base
    base = table.nodes[keep]
    chain.next_base = _first_checkpoint(table, chain, base.next)
    # Messages of the base's own time stay too, to recognise a repeat of them.
    for kept in range(1, max(_CHECKPOINT_NODES, table.states[base.state].window)):
        before = table.nodes[keep].previous
        if before == NONE or (kept >= table.states[base.state].window and table.nodes[before].time < base.time):
            break
        keep = before
    _drop_before(table, chain, keep)


@inline
def adopt_head(table: History, chain: Chain) -> int:
    """Give a newly appended head its state, and drop what is now too old. Returns the state that it follows."""
    head = table.nodes[chain.head]
    if head.previous == NONE:
        head.state, chain.marked_at, chain.unmarked = _take_state(table), head.time, 0
        return NONE
    before = table.nodes[head.previous]
    source = before.state
    chain.unmarked += 1
    is_base = head.previous == chain.base
    if not is_base and before.time - chain.marked_at < table.lateness and chain.unmarked < _CHECKPOINT_NODES:
        head.state, before.state = source, NONE
    else:
        head.state, chain.marked_at, chain.unmarked = _take_state(table), before.time, 0
        if chain.next_base == NONE and not is_base:
            chain.next_base = head.previous
    oldest = head.time - table.lateness if head.time >= chain.held_until else -math.inf
    while chain.next_base != NONE and (table.nodes[chain.next_base].time <= oldest or chain.count > MOST_NODES):
        _advance_base(table, chain)
    return source


@inline
def place_of(table: History, chain: Chain, time: float) -> int:
    """The last node that is not after `time`."""
    index = chain.head
    while index != NONE and table.nodes[index].time > time:
        index = table.nodes[index].previous
    return index


@inline
def reaches(table: History, chain: Chain, time: float) -> bool:
    """Whether the history can be replayed from before `time`."""
    return chain.count < 2 * MOST_NODES and (chain.base == NONE or table.nodes[chain.base].time <= time)


@inline
def rewind(table: History, chain: Chain, index: int) -> tuple[int, int]:
    """To replay through a node: the node to begin with, and the state before it.

    The node becomes a checkpoint if it is far from the last, or each of a backlog would replay all that came before it.
    """
    node, first, steps = table.nodes[index], index, 0
    while table.nodes[first].previous != NONE and table.nodes[table.nodes[first].previous].state == NONE:
        first, steps = table.nodes[first].previous, steps + 1
    if steps >= _CHECKPOINT_NODES and node.state == NONE:
        node.state = _take_state(table)
        _find_next_base(table, chain)
    return first, table.nodes[table.nodes[first].previous].state


@inline
def supersede(table: History, chain: Chain) -> int:
    """In place of `adopt_head` where order does not matter: the head takes the state, and nothing else is kept."""
    head = table.nodes[chain.head]
    if head.previous == NONE:
        head.state = _take_state(table)
        return NONE
    head.state, table.nodes[head.previous].state = table.nodes[head.previous].state, NONE
    _drop_before(table, chain, chain.head)
    chain.base, chain.next_base = chain.head, NONE
    return head.state


@inline
def keep_only_head(table: History, chain: Chain, columns: int) -> None:
    """Forget the messages and keep the state that they led to."""
    _drop_before(table, chain, chain.head)
    head = table.nodes[chain.head]
    chain.base, chain.next_base = chain.head, NONE
    head.sensor = head.sensor_stop = head.readings = table.states[head.state].window = 0
    for column in range(columns):
        head.values[column] = math.nan


@inline
def cut_after(table: History, chain: Chain, index: int) -> None:
    """Drop every node after this one, which may be none. The new head's state must then be replayed."""
    while chain.head != index:
        dropped, chain.head = chain.head, table.nodes[chain.head].previous
        _release(table, chain, dropped)
    if index == NONE:
        chain.first = chain.base = chain.next_base = NONE
        return
    head = table.nodes[index]
    head.next = NONE
    if head.state == NONE:
        head.state = _take_state(table)
    chain.marked_at = min(chain.marked_at, head.time)
    _find_next_base(table, chain)
