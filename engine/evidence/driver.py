"""Take evidence one message at a time, for any kind.

A kind gives its store these methods, each of which takes the store first:

    check(inbox, message, state)         why the message cannot be taken, if there is a reason
    is_ordered(inbox, message)           whether its place in time matters
    update(inbox, node, state, estimate) take it; `state.time` is still the time before, and the driver then sets it
    coast(inbox, state, time)            let time pass with no message, in a copy that is not kept
    report(inbox, state, estimate)       write the estimate, and return a gist: a step of 1 in it is worth publishing
"""

import math
from typing import Any

from kalmix.engine import history, silence
from kalmix.engine.clock import CLOCK, exposes_wild_head, observe
from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, Ref, array, struct, table, with_methods
from kalmix.engine.estimator import FIRST_COLUMN, ROW, SLOT, TIME
from kalmix.engine.history import CHAIN, NONE, history_fields
from kalmix.engine.inbox import FOREIGN, is_new
from kalmix.engine.reasons import Reason
from kalmix.engine.silence import LINKS, NO_SLOT, QUEUE

BLANK, SPARE = NONE, 1  # states: the one that a key begins from, and one for a copy
_CATCH_UP = 64  # refreshes of one key that a gap in a log can bring

_STRIKES = 3
_FAR_BEHIND = 600.0  # seconds; a sensor that is merely slow is not as far behind as this

KEY = struct(
    chain=CHAIN,
    **LINKS,
    spoke=FLOAT,  # the clock's `elapsed` at its last message
    gist=FLOAT,
    strikes=INT,  # messages in a row from one sensor that were too late, each later than the last
    struck=INT,
    struck_at=FLOAT,
    distrusted=INT,  # one more than the sensor whose clock runs ahead
    lead=FLOAT,
)


def state_dtype(numbers: int) -> Dtype:
    return struct(window=INT, time=FLOAT, numbers=array(FLOAT, numbers))


def store_dtype(methods: dict[str, Any], **settings: Dtype) -> Dtype:
    fields = struct(
        **history_fields(state_dtype(0)),
        ledger=struct(clock=CLOCK, queue=QUEUE, held=INT),
        keys=table(KEY),
        size=INT,  # of a state's numbers
        max_keys=INT,
        ordered=INT,
        needs_reading=INT,
        refresh=FLOAT,  # seconds between looks at a belief that drifts; 0 if none does
        refresh_in_logs=INT,
        settles_after=FLOAT,
        baseline=INT,  # the slot of the key that others are compared with
        estimates=table(array(FLOAT, 0)),  # row 0 is scratch
        width=INT,
        estimate_count=INT,
        room=INT,
        next_row=INT,
        observed=INT,  # the clock has seen that row
        **settings,
    )
    return with_methods(fields, **methods)


@inline
def head_state(store: Ref, slot: int) -> int:
    return int(store.nodes[store.keys[slot].chain.head].state)


@inline
def _copy(store: Ref, source: int, target: int) -> Ref:
    state = store.states[target]
    if source != target:
        state.window, state.time = 0, store.states[source].time
        for i in range(store.size):
            state.numbers[i] = store.states[source].numbers[i]
    return state


@inline
def _begin_estimate(store: Ref, slot: int, row: int) -> Ref:
    estimate = store.estimates[store.estimate_count + 1]
    estimate[ROW], estimate[SLOT] = row, slot
    for column in range(FIRST_COLUMN, store.width):
        estimate[column] = math.nan
    return estimate


@routine
def _publish(store: Ref, inbox: Ref, slot: int, state: Ref, always: bool) -> None:
    estimate, key = store.estimates[store.estimate_count + 1], store.keys[slot]
    estimate[TIME], gist = state.time, store.report(store, inbox, state, estimate)
    if always or abs(gist - key.gist) >= 1.0:
        store.estimate_count += 1
        key.gist = gist


@routine
def _preview(store: Ref, inbox: Ref, slot: int, row: int, silent_for: float, always: bool) -> None:
    state = _copy(store, head_state(store, slot), SPARE)
    _begin_estimate(store, slot, row)
    time = state.time + silent_for
    store.coast(store, inbox, state, time)
    state.time = time
    _publish(store, inbox, slot, state, always)


@inline
def _refresh(store: Ref, inbox: Ref, row: int) -> bool:
    """Publish the beliefs that have drifted. False if there is no room for more estimates."""
    queue, elapsed = store.ledger.queue, store.ledger.clock.elapsed
    while store.refresh > 0.0 and queue.oldest != NO_SLOT and store.keys[queue.oldest].heard + store.refresh < elapsed:
        if store.estimate_count >= store.room:
            return False
        slot = queue.oldest
        key = store.keys[slot]
        due = max(key.heard + store.refresh, elapsed - _CATCH_UP * store.refresh)
        _preview(store, inbox, slot, row, due - key.spoke, False)
        silence.hear(queue, store.keys, slot, due)
        if due - key.spoke > store.settles_after:
            silence.remove(queue, store.keys, slot)
    return bool(store.estimate_count < store.room)


@routine
def _replay(store: Ref, inbox: Ref, chain: Ref, node: int, source: int, changed: int) -> None:
    """Apply the nodes from one on. Only the `changed` one writes what is particular to a message in the estimate."""
    while node != NONE:
        target = store.nodes[node].state or store.nodes[chain.head].state
        state = _copy(store, source, target)
        if source == BLANK:
            state.time = store.nodes[node].time
        estimate = store.estimates[store.estimate_count + 1 if node == changed else 0]
        store.update(store, inbox, store.nodes[node], state, estimate)
        state.time = store.nodes[node].time
        node, source = store.nodes[node].next, target


@inline
def _take_back(store: Ref, inbox: Ref, chain: Ref, time: float) -> None:
    """Bring a key back from a wild time: undo what came since if that is still possible, else just move its clock."""
    keep = history.place_of(store, chain, time) if history.reaches(store, chain, time) else NONE
    if keep == NONE or not store.ordered:
        history.keep_only_head(store, chain, inbox.columns)
        chain.marked_at = store.nodes[chain.head].time = store.states[store.nodes[chain.head].state].time = time
        return
    current = store.nodes[keep].state != NONE
    history.cut_after(store, chain, keep)
    if not current:
        node, source = history.rewind(store, chain, keep)
        _replay(store, inbox, chain, node, source, NONE)


@inline
def _is_locked_out(store: Ref, key: Ref, message: Ref) -> bool:
    """Whether a sensor keeps on along a time line that another message dragged its key away from."""
    goes_on = key.strikes > 0 and key.struck == message.sensor and message.time > key.struck_at
    key.strikes, key.struck, key.struck_at = key.strikes + 1 if goes_on else 1, message.sensor, message.time
    head = store.nodes[key.chain.head]
    apart = head.sensor != message.sensor and head.time - message.time > _FAR_BEHIND and message.time > 1e9
    return bool(key.strikes >= _STRIKES and (apart or history.reaches(store, key.chain, message.time)))


@inline
def _take(store: Ref, inbox: Ref, row: int) -> Reason:
    message = inbox.messages[row]
    slot, own_time = message.slot, message.time
    key = store.keys[slot]
    chain, fresh = key.chain, key.chain.head == NONE
    if store.needs_reading and message.readings == 0:
        return Reason.NO_READING
    if fresh and store.ledger.held >= store.max_keys:
        return Reason.TOO_MANY_KEYS
    reason: Reason = store.check(store, inbox, message, store.states[head_state(store, slot)])
    if reason != Reason.ACCEPTED:
        message.disordered = reason == Reason.LATE
        return reason
    newest = store.nodes[chain.head].time
    if key.distrusted == message.sensor + 1 and own_time - newest > key.lead / 2.0:
        message.time = own_time = max(own_time - key.lead, newest)
    if not fresh and newest > own_time:
        ordered = store.ordered and store.is_ordered(store, inbox, message)
        too_late = newest - own_time > store.lateness or not history.reaches(store, chain, own_time)
        message.disordered = too_late and ordered
        on_the_wall = abs(own_time - message.arrival) <= store.lateness
        exposed = too_late and (ordered or on_the_wall) and exposes_wild_head(store, chain, message)
        if exposed or (too_late and ordered and _is_locked_out(store, key, message)):
            if store.nodes[chain.head].sensor != message.sensor:
                key.distrusted, key.lead = store.nodes[chain.head].sensor + 1, newest - own_time
            _take_back(store, inbox, chain, own_time)
        elif too_late and ordered:
            return Reason.LATE
        elif not ordered:
            message.time = newest

    node = history.insert(store, chain, history.place_of(store, chain, message.time), message, inbox.columns)
    # After its values, a node has the message's own time, and how long the daemon was not listening before it. That
    # matters for one that is timed by its arrival, which may have waited in the broker.
    store.nodes[node].values[inbox.columns] = message.time = own_time
    unheard = own_time - newest - (store.ledger.clock.elapsed - key.spoke)
    store.nodes[node].values[inbox.columns + 1] = (
        unheard if own_time == message.arrival and unheard > 3.0 and not fresh else 0.0
    )
    key.strikes *= key.struck != message.sensor
    _begin_estimate(store, slot, row)
    if node != chain.head:
        first, source = history.rewind(store, chain, node)
    else:
        first, source = node, history.adopt_head(store, chain) if store.ordered else history.supersede(store, chain)
    _replay(store, inbox, chain, first, source, node)
    _publish(store, inbox, slot, store.states[head_state(store, slot)], True)
    store.ledger.held += fresh
    key.spoke = store.ledger.clock.elapsed
    if store.refresh > 0.0:
        silence.hear(store.ledger.queue, store.keys, slot, key.spoke)
    return Reason.ACCEPTED


@inline
def _forget(store: Ref, inbox: Ref, slot: int) -> None:
    """Its last estimate is the prior, which clears the alarms that the belief had raised."""
    time, state = store.states[head_state(store, slot)].time, _copy(store, BLANK, SPARE)
    state.time = time
    _begin_estimate(store, slot, 0)
    _publish(store, inbox, slot, state, True)
    history.cut_after(store, store.keys[slot].chain, NONE)
    silence.remove(store.ledger.queue, store.keys, slot)
    store.keys[slot].strikes = store.keys[slot].distrusted = 0
    store.ledger.held -= 1


@kernel
def advance(store: Ref, inbox: Ref, count: int, ticking: bool, restating: int, forgetting: int) -> bool:
    """Refresh, restate the first slots, forget a key, or take messages. False asks for more room and another call."""
    if forgetting != NO_SLOT:
        _forget(store, inbox, forgetting)
    if ticking and not _refresh(store, inbox, 0):
        return False
    for slot in range(restating):
        if store.keys[slot].chain.head != NONE:
            _preview(store, inbox, slot, 0, store.ledger.clock.elapsed - store.keys[slot].spoke, True)
    for row in range(store.next_row, count):
        message = inbox.messages[row]
        if is_new(inbox, row):
            if store.refresh_in_logs and math.isnan(message.arrival):
                if not store.observed:
                    observe(store.ledger.clock, message)
                store.next_row, store.observed = row, 1
                if not _refresh(store, inbox, row):
                    return False
                store.observed = 0
            message.reason = (Reason.ELSEWHERE if message.slot == FOREIGN else _take(store, inbox, row)).value
    return True


@inline
def always_ordered(store: Ref, inbox: Ref, message: Ref) -> bool:
    return True


@inline
def stay(store: Ref, inbox: Ref, state: Ref, time: float) -> None:
    pass
