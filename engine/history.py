"""Each key's recent messages in time order, so that a late one can be put in its place.

A key owns a linked list of nodes, one a message. The newest node, `head`, owns the current state. A few earlier ones
keep the state that they left, as checkpoints about `lateness` apart. The oldest checkpoint, `base`, is at least
`lateness` old, so that any admissible message can be replayed from a checkpoint before it. A message that is on time
costs no copy and no delay.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, Memory, Ref, array, struct, table

NONE = 0  # row 0 of each pool is never handed out, so zeroed memory is an empty history
MOST_NODES = 4096  # of one key; beyond it the rewind reaches back less than `lateness`
_CHECKPOINT_NODES = 64
_POOLS = {"nodes": "node_pool", "states": "state_pool"}

POOL = struct(top=INT, free=INT)
CHAIN = struct(first=INT, head=INT, base=INT, next_base=INT, count=INT, unmarked=INT, marked_at=FLOAT)


def node_dtype(columns: int) -> Dtype:
    links = {"state": INT, "previous": INT, "next": INT}
    return struct(time=FLOAT, sensor=INT, sensor_stop=INT, readings=INT, **links, values=array(FLOAT, columns))


def history_fields(state: Dtype) -> dict[str, Dtype]:
    """For the struct that these functions take. A state's `window` is how many messages it still needs kept."""
    return {
        "nodes": table(node_dtype(0)),
        "states": table(state),
        "node_pool": POOL,
        "state_pool": POOL,
        "lateness": FLOAT,
    }


def reserve_history(book: Memory, messages: int) -> None:
    for name, pool in _POOLS.items():
        used = int(book[pool]["top"]) + 1
        book.reserve(name, used + 2 * messages, used)


@inline
def _take_state(book: Ref) -> int:
    state: int = book.state_pool.free
    if state == NONE:
        book.state_pool.top += 1
        return int(book.state_pool.top)
    book.state_pool.free = book.states[state].window
    return state


@inline
def _release_state(book: Ref, node: Ref) -> None:
    if node.state != NONE:
        book.states[node.state].window = book.state_pool.free
        book.state_pool.free = node.state
        node.state = NONE


@inline
def _release(book: Ref, chain: Ref, index: int) -> None:
    _release_state(book, book.nodes[index])
    book.nodes[index].next = book.node_pool.free
    book.node_pool.free = index
    chain.count -= 1


@inline
def insert(book: Ref, chain: Ref, after: int, message: Ref, columns: int) -> int:
    """Link a copy of the message in after a node, or first of all."""
    index: int = book.node_pool.free
    if index == NONE:
        book.node_pool.top += 1
        index = book.node_pool.top
    else:
        book.node_pool.free = book.nodes[index].next
    node = book.nodes[index]
    node.time, node.sensor, node.sensor_stop, node.state = message.time, message.sensor, message.sensor_stop, NONE
    node.readings = message.readings
    for column in range(columns):
        node.values[column] = message.values[column]
    node.previous = after
    if after == NONE:
        node.next, chain.first = chain.first, index
    else:
        node.next, book.nodes[after].next = book.nodes[after].next, index
    if node.next == NONE:
        chain.head = index
    else:
        book.nodes[node.next].previous = index
    chain.count += 1
    return index


@inline
def _first_checkpoint(book: Ref, chain: Ref, index: int) -> int:
    while index != NONE and index != chain.head:
        if book.nodes[index].state != NONE:
            return index
        index = book.nodes[index].next
    return NONE


@inline
def _drop_before(book: Ref, chain: Ref, keep: int) -> None:
    while chain.first != keep:
        index, chain.first = chain.first, book.nodes[chain.first].next
        _release(book, chain, index)
    book.nodes[keep].previous = NONE


@inline
def _advance_base(book: Ref, chain: Ref) -> None:
    if chain.base != NONE:
        _release_state(book, book.nodes[chain.base])
    keep = chain.base = chain.next_base
    base = book.nodes[keep]
    chain.next_base = _first_checkpoint(book, chain, base.next)
    # Messages of the base's own time stay too, to recognise a repeat of them.
    for kept in range(1, _CHECKPOINT_NODES):
        before = book.nodes[keep].previous
        if before == NONE or (kept >= book.states[base.state].window and book.nodes[before].time < base.time):
            break
        keep = before
    _drop_before(book, chain, keep)


@inline
def adopt_head(book: Ref, chain: Ref) -> int:
    """Give a newly appended head its state, and drop what is now too old. Returns the state that it follows."""
    head = book.nodes[chain.head]
    if head.previous == NONE:
        head.state, chain.marked_at, chain.unmarked = _take_state(book), head.time, 0
        return NONE
    before = book.nodes[head.previous]
    source: int = before.state
    chain.unmarked += 1
    is_base = head.previous == chain.base
    if not is_base and before.time - chain.marked_at < book.lateness and chain.unmarked < _CHECKPOINT_NODES:
        head.state, before.state = source, NONE
    else:
        head.state, chain.marked_at, chain.unmarked = _take_state(book), before.time, 0
        if chain.next_base == NONE and not is_base:
            chain.next_base = head.previous
    while chain.next_base != NONE and (
        book.nodes[chain.next_base].time <= head.time - book.lateness or chain.count > MOST_NODES
    ):
        _advance_base(book, chain)
    return source


@inline
def place_of(book: Ref, chain: Ref, time: float) -> int:
    """The last node that is not after `time`."""
    index: int = chain.head
    while index != NONE and book.nodes[index].time > time:
        index = book.nodes[index].previous
    return index


@inline
def reaches(book: Ref, chain: Ref, time: float) -> bool:
    """Whether the history can be replayed from before `time`."""
    return bool(chain.count < 2 * MOST_NODES and (chain.base == NONE or book.nodes[chain.base].time <= time))


@inline
def rewind(book: Ref, chain: Ref, index: int) -> tuple[int, int]:
    """To replay through a node: the node to begin with, and the state before it."""
    while book.nodes[index].previous != NONE:
        before = book.nodes[index].previous
        if book.nodes[before].state != NONE:
            return index, book.nodes[before].state
        index = before
    return index, NONE


@inline
def supersede(book: Ref, chain: Ref) -> int:
    """In place of `adopt_head` where order does not matter: the head takes the state, and nothing else is kept."""
    head = book.nodes[chain.head]
    if head.previous == NONE:
        head.state = _take_state(book)
        return NONE
    head.state, book.nodes[head.previous].state = book.nodes[head.previous].state, NONE
    _drop_before(book, chain, chain.head)
    chain.base, chain.next_base = chain.head, NONE
    return int(head.state)


@inline
def keep_only_head(book: Ref, chain: Ref, columns: int) -> None:
    """Forget the messages and keep the state that they led to."""
    _drop_before(book, chain, chain.head)
    head = book.nodes[chain.head]
    chain.base, chain.next_base = chain.head, NONE
    head.sensor = head.sensor_stop = head.readings = book.states[head.state].window = 0
    for column in range(columns):
        head.values[column] = math.nan


@inline
def cut_after(book: Ref, chain: Ref, index: int) -> None:
    """Drop every node after this one, which may be none. The new head's state must then be replayed."""
    while chain.head != index:
        dropped, chain.head = chain.head, book.nodes[chain.head].previous
        _release(book, chain, dropped)
    if index == NONE:
        chain.first = chain.base = chain.next_base = NONE
        return
    head = book.nodes[index]
    head.next = NONE
    if head.state == NONE:
        head.state = _take_state(book)
    chain.marked_at = min(chain.marked_at, head.time)
    chain.next_base = _first_checkpoint(book, chain, chain.first if chain.base == NONE else book.nodes[chain.base].next)
