"""Take evidence one message at a time, for any kind. A kind is a subclass of `Table`."""

import math
from typing import Any

from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.struct import Array, Rows, sized
from kalmix.engine.stream import history, silence
from kalmix.engine.stream.estimator import FIRST_COLUMN, ROW, SLOT, TIME
from kalmix.engine.stream.history import NONE, Chain, History, Node, State
from kalmix.engine.stream.inbox import FOREIGN, Batch, Message, is_new
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.silence import NO_SLOT, Links
from kalmix.engine.stream.time.decision import decide, wait_of
from kalmix.engine.stream.time.offsets import LONGEST_LATENCY

BLANK, SPARE = NONE, 1  # states: the one that a key begins from, and one for a copy
_CATCH_UP = 64  # refreshes of one key that a gap in a log can bring


class Key(Links):
    chain: Chain
    spoke: float  # the clock's `elapsed` at its last message
    level: float  # as last published


class Belief(State):
    time: float
    numbers: Array[float] = sized("numbers")


class Table(History):
    """A kind adds its settings and its methods. Each method takes the kind's own table first."""

    states: Rows[Belief]
    held: int  # keys that have a belief
    keys: Rows[Key]
    size: int  # of a state's numbers
    max_keys: int
    ordered: int
    needs_reading: int
    measures_time: int  # the time between messages is itself evidence, as for a rate
    refresh: float  # seconds between estimates of a belief that drifts; 0 if none does
    refresh_in_logs: int
    settles_after: float
    baseline: int  # the slot of the key that others are compared with
    estimates: Rows[Array[float]]  # row 0 is scratch
    width: int
    estimate_count: int
    room: int
    next_row: int
    observed: int  # that row's time has been decided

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
    time = max(state.time + silent_for, table.keys[slot].chain.published)
    table.coast(table, inbox, state, time)
    state.time = time
    made = table.estimate_count
    _publish(table, inbox, slot, state, always)
    if table.estimate_count > made:
        table.keys[slot].chain.published = time


@inline
def _refresh(table: Table, inbox: Batch, row: int) -> bool:
    """Publish the beliefs that have drifted. False if there is no room for more estimates."""
    queue, elapsed = table.queue, inbox.timekeeper[0].clock.elapsed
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
def _move_clock(table: Table, inbox: Batch, chain: Chain, time: float) -> None:
    history.keep_only_head(table, chain, inbox.columns)
    chain.marked_at = table.nodes[chain.head].time = table.states[table.nodes[chain.head].state].time = time


@inline
def _take_back(table: Table, inbox: Batch, chain: Chain, time: float) -> None:
    """Bring a key back from a wild time: undo what came since if that is still possible, else just move its clock."""
    keep = history.place_of(table, chain, time) if history.reaches(table, chain, time) else NONE
    chain.held_until = chain.published = -math.inf
    if keep == NONE or not table.ordered:
        _move_clock(table, inbox, chain, time)
        return
    current = table.nodes[keep].state != NONE
    history.cut_after(table, chain, keep)
    if not current:
        node, source = history.rewind(table, chain, keep)
        _replay(table, inbox, chain, node, source, NONE)


@inline
def _is_ordered(table: Table, inbox: Batch, message: Message) -> bool:
    return table.ordered > 0 and table.is_ordered(table, inbox, message)


@inline
def _decide(table: Table, inbox: Batch, row: int) -> Reason:
    message = inbox.messages[row]
    is_fresh = message.slot == FOREIGN or table.keys[message.slot].chain.head == NONE
    is_blank = table.needs_reading > 0 and message.readings == 0
    return decide(inbox, row, is_fresh, _is_ordered(table, inbox, message), is_blank)


@inline
def _take(table: Table, inbox: Batch, row: int) -> Reason:
    message, keeper = inbox.messages[row], inbox.timekeeper[0]
    slot, wait = message.slot, wait_of(inbox, message)
    key = table.keys[slot]
    chain, fresh = key.chain, key.chain.head == NONE
    if wait and table.measures_time and not fresh:  # all that is known is that it came by now
        message.time = message.arrival
    own_time = message.time
    if table.needs_reading and message.readings == 0:
        return Reason.NO_READING
    if fresh and table.held >= table.max_keys:
        return Reason.TOO_MANY_KEYS
    if message.rewinds and not fresh:
        _take_back(table, inbox, chain, own_time)
    elif message.skipped and not fresh:
        _move_clock(table, inbox, chain, table.nodes[chain.head].time + message.skipped)
    reason = table.check(table, inbox, message, table.states[head_state(table, slot)])
    if reason != Reason.ACCEPTED:
        message.disordered |= reason == Reason.LATE
        return reason
    newest = table.nodes[chain.head].time
    if not fresh and newest > own_time:
        if not _is_ordered(table, inbox, message):
            message.time = newest
        elif not history.reaches(table, chain, own_time):
            message.disordered = 1
            return Reason.LATE

    node = history.insert(table, chain, history.place_of(table, chain, message.time), message, inbox.columns)
    # After its values, a node has the message's own time, and how long the daemon was not listening before it. That
    # matters for one that is timed by its arrival, which may have waited in the broker. For one that is known to have,
    # it is the wait that followed, and negative.
    table.nodes[node].values[inbox.columns] = message.time = own_time
    unheard = own_time - newest - (keeper.clock.elapsed - key.spoke)
    table.nodes[node].values[inbox.columns + 1] = (
        -wait if wait else unheard if own_time == message.arrival and unheard > 3.0 and not fresh else 0.0
    )
    _begin_estimate(table, slot, row)
    if node != chain.head:
        first, source = history.rewind(table, chain, node)
    else:
        first, source = node, history.adopt_head(table, chain) if table.ordered else history.supersede(table, chain)
    _replay(table, inbox, chain, first, source, node)
    state = table.states[head_state(table, slot)]
    # A belief that drifts is published as it is now, where old news would otherwise pass for the present.
    age = message.arrival - state.time
    is_old = table.refresh > 0.0 and age > LONGEST_LATENCY and (keeper.wall.last > 0.0 or not message.has_time)
    key.spoke = keeper.clock.elapsed - (age if is_old else 0.0)
    if math.isnan(age) and math.isnan(message.stamp) and state.time < chain.published - table.lateness:
        chain.published = -math.inf  # in a log, it was refreshed by another key's wild time
    if is_old or state.time < chain.published:
        state = _copy(table, head_state(table, slot), SPARE)
        time = chain.published = max(message.arrival if is_old else state.time, chain.published)
        table.coast(table, inbox, state, time)
        state.time = time
    _publish(table, inbox, slot, state, True)
    table.held += fresh
    if table.refresh > 0.0:
        silence.hear(table.queue, table.keys, slot, keeper.clock.elapsed)
    return Reason.ACCEPTED


@inline
def _forget(table: Table, inbox: Batch, slot: int) -> None:
    """Its last estimate is the prior, which clears the alarms that the belief had raised."""
    time, state = table.states[head_state(table, slot)].time, _copy(table, BLANK, SPARE)
    state.time = time
    _begin_estimate(table, slot, 0)
    _publish(table, inbox, slot, state, True)
    history.cut_after(table, table.keys[slot].chain, NONE)
    silence.remove(table.queue, table.keys, slot)
    table.held -= 1


@kernel
def advance(table: Table, inbox: Batch, count: int, ticking: bool, restating: int, forgetting: int) -> bool:
    """Refresh, restate the first slots, forget a key, or take messages. False asks for more room and another call."""
    if forgetting != NO_SLOT:
        _forget(table, inbox, forgetting)
    if ticking and not _refresh(table, inbox, 0):
        return False
    for slot in range(restating):
        if table.keys[slot].chain.head != NONE:
            _preview(table, inbox, slot, 0, inbox.timekeeper[0].clock.elapsed - table.keys[slot].spoke, True)
    for row in range(table.next_row, count):
        message = inbox.messages[row]
        if is_new(inbox, row):
            if not table.observed:
                message.reason = _decide(table, inbox, row).value
                if message.reason != Reason.ACCEPTED:
                    continue
            if table.refresh_in_logs and math.isnan(message.arrival):
                table.next_row, table.observed = row, 1
                if not _refresh(table, inbox, row):
                    return False
                table.observed = 0
            message.reason = (Reason.ELSEWHERE if message.slot == FOREIGN else _take(table, inbox, row)).value
    return True
