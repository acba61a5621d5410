"""Seeded crashes, lost connections, repeats and reordering, against the state folder and a model of a broker."""

import itertools
import random
import sqlite3
import tomllib
from collections import deque
from contextlib import closing

import orjson
import pytest

from kalmix.adapters.store.journal import Kind, entry
from kalmix.adapters.store.redelivery import History
from kalmix.adapters.transport.mqtt import Delivery
from kalmix.config import parse_config
from kalmix.live.board import Board
from kalmix.live.state_folder import StateFolder
from tests.live import scenario

CONFIG = parse_config(tomllib.loads(scenario.CONFIG + "[journal]\nfsync = false\nmax_megabytes = 0.2"))


class ModelBroker:
    """Its packet ids count `upwards`, are `reused` as soon as they are free, or are `renumbered` at each connection."""

    def __init__(self, messages, numbering):
        self._numbering, self.fresh = numbering, True
        self.queue, self.in_flight, self._unsent = deque(messages), {}, deque()
        self._ids = itertools.islice(itertools.cycle(range(1, 1 << 16)), 65_000 * (numbering == "upwards"), None)

    def deliver(self, most):
        while self.queue and len(self.in_flight) < 40:
            free = (number for number in itertools.count(1) if number not in self.in_flight)
            packet_id = next(free if self._numbering == "reused" else self._ids)
            self.in_flight[packet_id] = message = self.queue.popleft()
            self._unsent.append(Delivery(*message, packet_id, False, False))
        if self.fresh:  # the intake waits for all that is resent
            most = max(most, sum(delivery.duplicate for delivery in self._unsent))
        return [self._unsent.popleft() for _ in range(min(most, len(self._unsent)))]

    def reconnect(self):
        """Everything in flight is flagged, whether or not it ever arrived."""
        self.fresh = True
        if self._numbering == "renumbered":
            self._ids = itertools.count(1)
            self.in_flight = {next(self._ids): message for message in self.in_flight.values()}
        self._unsent = deque(Delivery(*message, number, True, False) for number, message in self.in_flight.items())


def shuffled_with_repeats(messages, chance):
    timed = [(number + chance.uniform(0, 20), message) for number, message in enumerate(messages)]
    timed += [(at + chance.uniform(0, 200), m) for at, m in timed if b"message_id" in m[1] and chance.random() < 0.2]
    return [message for _, message in sorted(timed)]


def step(store, broker, heard, chance, now):
    """The daemon's order of operations, with a pause wherever it can be cut short."""
    store.note_progress()
    deliveries = broker.deliver(chance.randint(1, 40))
    if broker.fresh and deliveries:
        broker.fresh = False
        store.reconnected(deliveries[0].packet_id)
    store.receive(deliveries, True, now)
    yield
    store.write()
    yield
    store.processor.release(now)
    for _ in range(min(len(store.processor.outbox), chance.randint(0, 60))):
        heard.add(store.processor.outbox.waiting.popleft().payload)
    for number, delivery in enumerate(deliveries):
        if number % 15 == 0:
            yield
        del broker.in_flight[delivery.packet_id]
    if chance.random() < 0.1:
        store.save(now)
    for _ in range(chance.randint(1, 6)):  # so a snapshot's pieces are spread over several batches
        yield
        store.tidy(now)


# Where packet ids say nothing, events alike can only be told apart by a `message_id`.
@pytest.mark.parametrize(
    ("numbering", "ids", "alike"),
    [("upwards", 0.3, True), ("reused", 0.3, False), ("reused", 1, True), ("renumbered", 0, False)],
)
@pytest.mark.parametrize("seed", range(3))
def test_every_message_counts_once(tmp_path, monkeypatch, seed, numbering, ids, alike):
    monkeypatch.setattr("kalmix.adapters.store.writer.PIECE", 30_000)
    monkeypatch.setattr("kalmix.live.state_folder._TOPICS", 20)
    monkeypatch.setattr(StateFolder, "snapshot_is_due", property(lambda store: store._unsaved > 5000))
    chance, heard = random.Random(seed), scenario.Heard()
    messages = shuffled_with_repeats(scenario.stream(1200, seed, ids, alike), chance)
    broker, store, skipped = ModelBroker(messages, numbering), StateFolder(CONFIG, tmp_path, 0), 0
    torn = 0  # crashes with a snapshot half stored
    while broker.queue or broker.in_flight:
        for _ in step(store, broker, heard, chance, 1e9):
            if (fate := chance.random()) < 0.05:
                skipped += store.skipped
                torn += bool(store._draft and store._draft.checkpoint.size)
                store.close()
                store = StateFolder(CONFIG, tmp_path, 1e9)
            elif fate < 0.07:
                store.write()  # the daemon finishes its batch, but the acknowledgements go nowhere
            else:
                continue
            broker.reconnect()
            break
    store.processor.release(1e9)
    while store.tidy(1e9):
        pass
    store.close()
    with closing(sqlite3.connect(tmp_path / "kalmix.db")) as database:
        sizes = "SELECT (SELECT sum(length(bytes)) FROM pieces), (SELECT sum(size) FROM snapshots)"
        stored, needed = database.execute(sizes).fetchone()
    assert torn and stored == needed
    for publication in store.processor.outbox.waiting:
        heard.add(publication.payload)
    assert heard.lines() == scenario.uninterrupted(CONFIG, messages)[1]
    assert skipped + store.skipped


def test_a_reused_id_is_new_once_its_acknowledgement_is_known_to_have_arrived(tmp_path):
    event, store = Delivery("kalmix/in/coin", b"1", 1, False, False), StateFolder(CONFIG, tmp_path, 0)
    store.receive([event, event, event._replace(duplicate=True)], True, 0)
    assert store.engine.accepted == 2
    store.redeliveries.settled = 2
    store.note_progress()
    store.write()
    store.close()
    store = StateFolder(CONFIG, tmp_path, 0)
    store.receive([event._replace(duplicate=True)], True, 0)
    store.close()
    assert store.engine.accepted == 1


@pytest.mark.parametrize(
    ("settled", "unsettled", "batches", "new"),
    [
        ("", "abcd", ["cdef"], "ef"),
        ("", "abcd", ["b", "cd", "e"], "e"),
        ("", "aaaa", ["aaaaa"], "aaaaa"),  # any number of them may be new
        ("a", "a", ["a"], "a"),
        ("", "a", ["aa"], "aa"),
        ("", "aaxa", ["axaa"], "a"),  # the one with no look-alike places those around it
        ("", "aaxa", ["ax", "aa"], "a"),
        ("", "abc", ["ad"], "ad"),  # a repeat of `a` would be followed by `b`
        ("", "abc", ["d", "c"], "dc"),
        ("a", "", ["a"], "a"),
    ],
)
def test_renumbered_deliveries_are_placed_by_their_order_and_a_new_one_is_never_lost(settled, unsettled, batches, new):
    def numbered(letters):
        return [entry(0, Kind.MESSAGE, "t", letter.encode(), next(ids)) for letter in letters]

    history, ids, taken = History(), itertools.count(1), []
    history.note(numbered(settled + unsettled))
    history.settle(len(settled))
    history.reconnected(first_id=1)
    ids = itertools.count(1)
    for batch in map(numbered, batches):
        kept = [each for each, resent in zip(batch, history.resent(batch), strict=True) if not resent]
        history.note(kept)
        taken += kept
    assert b"".join(each.payload for each in taken).decode() == new


def test_no_payload_can_stop_the_state_folder_or_its_recovery(tmp_path):
    """One that did would be sent again after each restart."""
    chance, deep = random.Random(0), "[" * 1020 + "]" * 1020
    names = ["time", "key", "sensor", "message_id", "pipeline", "reset", "value", "successes", "trials", "r1", "d2"]
    cells = ["null", "true", "0", "-1", "2.5", "1e308", "-1e308", "5e-324", "9" * 30, "18446744073709551615", '""']
    cells += ['"rx1"', '"main"', '"t"', '"\\u0000"', '"nan"', '"0001-01-01T00:00+23:59"', "[]", "[1,2]", "{}", deep]
    cells.append(deep[1000:-1000])
    topics = ["kalmix/in/main/t", "kalmix/in/coin/%ff%00", "kalmix/in/coin//", "kalmix/control"]
    store = StateFolder(CONFIG, tmp_path, 0)
    store.processor.watcher = (board := Board(store.engine)).take
    for _ in range(3000):
        fields = (f'"{name}":{chance.choice(cells)}' for name in chance.sample(names, chance.randint(0, 4)))
        store.receive([Delivery(chance.choice(topics), f"{{{','.join(fields)}}}".encode(), 0, False, False)], True, 1)
        orjson.dumps(board.frame(board.serial - 1))
    store.write()
    store.close()
    recovered = StateFolder(CONFIG, tmp_path, 1)
    recovered.save(1)
    recovered.close()
    assert recovered.processor.ready == [publication for publication in store.processor.ready if publication.seq] != []
