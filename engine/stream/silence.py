"""Keys in order of when they were last heard, so that the silent ones are found without a search."""

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Rows, Struct

NO_SLOT = -1
EMPTY = (NO_SLOT, NO_SLOT, NO_SLOT, 0)


class Queue(Struct):
    oldest: int
    newest: int
    cursor: int  # the first key whose silence is not yet announced
    length: int


class Links(Struct):
    """What a key's record needs to be in the queue."""

    heard: float
    older: int
    newer: int
    listed: int


@inline
def remove(queue: Queue, keys: Rows[Links], slot: int) -> None:
    key = keys[slot]
    if not key.listed:
        return
    if queue.cursor == slot:
        queue.cursor = key.newer
    if key.older == NO_SLOT:
        queue.oldest = key.newer
    else:
        keys[key.older].newer = key.newer
    if key.newer == NO_SLOT:
        queue.newest = key.older
    else:
        keys[key.newer].older = key.older
    key.listed = 0
    queue.length -= 1


@inline
def hear(queue: Queue, keys: Rows[Links], slot: int, when: float) -> None:
    """Move a key, or add it, to the recent end."""
    remove(queue, keys, slot)
    key = keys[slot]
    key.heard, key.older, key.newer, key.listed = when, queue.newest, NO_SLOT, 1
    if queue.newest == NO_SLOT:
        queue.oldest = slot
    else:
        keys[queue.newest].newer = slot
    queue.newest = slot
    queue.length += 1
    if queue.cursor == NO_SLOT:
        queue.cursor = slot
