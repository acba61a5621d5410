"""Take evidence one message at a time, for any kind. A kind is a subclass of `Table`."""

import math
from typing import Any

from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.struct import Array, Rows, sized
from kalmix.engine.stream import history, silence
from kalmix.engine.stream.clock import TimedHistory, Timing, exposes_wild_head, observe
from kalmix.engine.stream.estimator import FIRST_COLUMN, ROW, SLOT, TIME
from kalmix.engine.stream.history import NONE, Chain, Node, State
from kalmix.engine.stream.inbox import FOREIGN, Batch, Message, is_new
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT, Links

BLANK, SPARE = NONE, 1  # states: the one that a key begins from, and one for a copy
_CATCH_UP = 64  # refreshes of one key that a gap in a log can bring

_STRIKES = 3
_FAR_BEHIND = 600.0  # seconds; a sensor that is merely slow is not as far behind as this


class Key(Links):
    chain: Chain
    spoke: float  # the clock's `elapsed` at its last message
    level: float  # as last published
    strikes: int  # messages in a row from one sensor that were too late, each later than the last
    struck: int
    struck_at: float
    distrusted: int  # one more than the sensor whose clock runs ahead
    lead: float


class Belief(State):
    time: float
    numbers: Array[float] = sized("numbers")


class KeyTiming(Timing):
    held: int  # keys that have a belief


class Table(TimedHistory):
    """A kind adds its settings and its methods. Each method takes the kind's own table first."""

    states: Rows[Belief]
    timing: KeyTiming
    keys: Rows[Key]
    size: int  # of a state's numbers
    max_keys: int
    ordered: int
    needs_reading: int
    refresh: float  # seconds between estimates of a belief that drifts; 0 if none does
    refresh_in_logs: int
    settles_after: float
    baseline: int  # the slot of the key that others are compared with
    estimates: Rows[Array[float]]  # row 0 is scratch
    width: int
    estimate_count: int
    room: int
    next_row: int
    observed: int  # the clock has seen that row

    @staticmethod
    @inline
    def check(table: Any, inbox: Batch, message: Message, state: Belief) -> Reason:
        """Why the message cannot be taken, if there is a reason."""
        return Reason.ACCEPTED

    @staticmethod
    @inline
    def is_ordered(table: Any, inbox: Batch, message: Message) -> bool:
        """Whether its place in time matters."""
        return True

    @staticmethod
    def update(table: Any, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        """Take a message. `state.time` is still the time before, and the driver then sets it."""
        raise NotImplementedError

    @staticmethod
    @inline
    def coast(table: Any, inbox: Batch, state: Belief, time: float) -> None:
        """Let time pass with no message, in a copy that is not kept."""

    @staticmethod
    def report(table: Any, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        """Write the estimate, and return its level: a figure in which a step of 1 is worth publishing."""
        raise NotImplementedError


@inline
def head_state(table: Table, slot: int) -> int:
    return table.nodes[table.keys[slot].chain.head].state


@inline
def _copy(table: Table, source: int, target: int) -> Belief:
    state = table.states[target]
    if source != target:
        state.window, state.time = 0, table.states[source].time
        for i in range(table.size):
            state.numbers[i] = table.states[source].numbers[i]
    return state


@inline
def _begin_estimate(table: Table, slot: int, row: int) -> Array[float]:
    estimate = table.estimates[table.estimate_count + 1]
    estimate[ROW], estimate[SLOT] = row, slot
    for column in range(FIRST_COLUMN, table.width):
        estimate[column] = math.nan
    return estimate


@routine
def _publish(table: Table, inbox: Batch, slot: int, state: Belief, always: bool) -> None:
    estimate, key = table.estimates[table.estimate_count + 1], table.keys[slot]
    estimate[TIME], level = state.time, table.report(table, inbox, state, estimate)
    if always or abs(level - key.level) >= 1.0:
        table.estimate_count += 1
        key.level = level


@routine
def _preview(table: Table, inbox: Batch, slot: int, row: int, silent_for: float, always: bool) -> None:
    state = _copy(table, head_state(table, slot), SPARE)
    _begin_estimate(table, slot, row)
    time = state.time + silent_for
    table.coast(table, inbox, state, time)
    state.time = time
    _publish(table, inbox, slot, state, always)


@inline
def _refresh(table: Table, inbox: Batch, row: int) -> bool:
    """Publish the beliefs that have drifted. False if there is no room for more estimates."""
    queue, elapsed = table.timing.queue, table.timing.clock.elapsed
    while table.refresh > 0.0 and queue.oldest != NO_SLOT and table.keys[queue.oldest].heard + table.refresh < elapsed:
        if table.estimate_count >= table.room:
            return False
        slot = queue.oldest
        key = table.keys[slot]
        due = max(key.heard + table.refresh, elapsed - _CATCH_UP * table.refresh)
        _preview(table, inbox, slot, row, due - key.spoke, False)
        silence.hear(queue, table.keys, slot, due)
        if due - key.spoke > table.settles_after:
            silence.remove(queue, table.keys, slot)
    return table.estimate_count < table.room


@routine
def _replay(table: Table, inbox: Batch, chain: Chain, node: int, source: int, changed: int) -> None:
    """Apply the nodes from one on. Only the `changed` one writes what is particular to a message in the estimate."""
    while node != NONE:
        target = table.nodes[node].state or table.nodes[chain.head].state
        state = _copy(table, source, target)
        if source == BLANK:
            state.time = table.nodes[node].time
        estimate = table.estimates[table.estimate_count + 1 if node == changed else 0]
        table.update(table, inbox, table.nodes[node], state, estimate)
        state.time = table.nodes[node].time
        node, source = table.nodes[node].next, target


@inline
def _take_back(table: Table, inbox: Batch, chain: Chain, time: float) -> None:
    """Bring a key back from a wild time: undo what came since if that is still possible, else just move its clock."""
    keep = history.place_of(table, chain, time) if history.reaches(table, chain, time) else NONE
    if keep == NONE or not table.ordered:
        history.keep_only_head(table, chain, inbox.columns)
        chain.marked_at = table.nodes[chain.head].time = table.states[table.nodes[chain.head].state].time = time
        return
    current = table.nodes[keep].state != NONE
    history.cut_after(table, chain, keep)
    if not current:
        node, source = history.rewind(table, chain, keep)
        _replay(table, inbox, chain, node, source, NONE)


@inline
def _is_locked_out(table: Table, key: Key, message: Message) -> bool:
    """Whether a sensor keeps on along a time line that another message dragged its key away from."""
    goes_on = key.strikes > 0 and key.struck == message.sensor and message.time > key.struck_at
    key.strikes, key.struck, key.struck_at = key.strikes + 1 if goes_on else 1, message.sensor, message.time
    head = table.nodes[key.chain.head]
    apart = head.sensor != message.sensor and head.time - message.time > _FAR_BEHIND and message.time > 1e9
    return key.strikes >= _STRIKES and (apart or history.reaches(table, key.chain, message.time))


@inline
def _take(table: Table, inbox: Batch, row: int) -> Reason:
    message = inbox.messages[row]
    slot, own_time = message.slot, message.time
    key = table.keys[slot]
    chain, fresh = key.chain, key.chain.head == NONE
    if table.needs_reading and message.readings == 0:
        return Reason.NO_READING
    if fresh and table.timing.held >= table.max_keys:
        return Reason.TOO_MANY_KEYS
    reason = table.check(table, inbox, message, table.states[head_state(table, slot)])
    if reason != Reason.ACCEPTED:
        message.disordered = reason == Reason.LATE
        return reason
    newest = table.nodes[chain.head].time
    if key.distrusted == message.sensor + 1 and own_time - newest > key.lead / 2.0:
        message.time = own_time = max(own_time - key.lead, newest)
    if not fresh and newest > own_time:
        ordered = table.ordered and table.is_ordered(table, inbox, message)
        too_late = newest - own_time > table.lateness or not history.reaches(table, chain, own_time)
        message.disordered = too_late and ordered
        on_the_wall = abs(own_time - message.arrival) <= table.lateness
        exposed = too_late and (ordered or on_the_wall) and exposes_wild_head(table, chain, message)
        if exposed or (too_late and ordered and _is_locked_out(table, key, message)):
            if table.nodes[chain.head].sensor != message.sensor:
                key.distrusted, key.lead = table.nodes[chain.head].sensor + 1, newest - own_time
            _take_back(table, inbox, chain, own_time)
        elif too_late and ordered:
            return Reason.LATE
        elif not ordered:
            message.time = newest

    node = history.insert(table, chain, history.place_of(table, chain, message.time), message, inbox.columns)
    # After its values, a node has the message's own time, and how long the daemon was not listening before it. That
    # matters for one that is timed by its arrival, which may have waited in the broker.
    table.nodes[node].values[inbox.columns] = message.time = own_time
    unheard = own_time - newest - (table.timing.clock.elapsed - key.spoke)
    table.nodes[node].values[inbox.columns + 1] = (
        unheard if own_time == message.arrival and unheard > 3.0 and not fresh else 0.0
    )
    key.strikes *= key.struck != message.sensor
    _begin_estimate(table, slot, row)
    if node != chain.head:
        first, source = history.rewind(table, chain, node)
    else:
        first, source = node, history.adopt_head(table, chain) if table.ordered else history.supersede(table, chain)
    _replay(table, inbox, chain, first, source, node)
    _publish(table, inbox, slot, table.states[head_state(table, slot)], True)
    table.timing.held += fresh
    key.spoke = table.timing.clock.elapsed
    if table.refresh > 0.0:
        silence.hear(table.timing.queue, table.keys, slot, key.spoke)
    return Reason.ACCEPTED


@inline
def _forget(table: Table, inbox: Batch, slot: int) -> None:
    """Its last estimate is the prior, which clears the alarms that the belief had raised."""
    time, state = table.states[head_state(table, slot)].time, _copy(table, BLANK, SPARE)
    state.time = time
    _begin_estimate(table, slot, 0)
    _publish(table, inbox, slot, state, True)
    history.cut_after(table, table.keys[slot].chain, NONE)
    silence.remove(table.timing.queue, table.keys, slot)
    table.keys[slot].strikes = table.keys[slot].distrusted = 0
    table.timing.held -= 1


@kernel
def advance(table: Table, inbox: Batch, count: int, ticking: bool, restating: int, forgetting: int) -> bool:
    """Refresh, restate the first slots, forget a key, or take messages. False asks for more room and another call."""
    if forgetting != NO_SLOT:
        _forget(table, inbox, forgetting)
    if ticking and not _refresh(table, inbox, 0):
        return False
    for slot in range(restating):
        if table.keys[slot].chain.head != NONE:
            _preview(table, inbox, slot, 0, table.timing.clock.elapsed - table.keys[slot].spoke, True)
    for row in range(table.next_row, count):
        message = inbox.messages[row]
        if is_new(inbox, row):
            if table.refresh_in_logs and math.isnan(message.arrival):
                if not table.observed:
                    observe(table.timing.clock, message)
                table.next_row, table.observed = row, 1
                if not _refresh(table, inbox, row):
                    return False
                table.observed = 0
            message.reason = (Reason.ELSEWHERE if message.slot == FOREIGN else _take(table, inbox, row)).value
    return True
