"""The journal as a buffer between the broker and the engine, and the losses that it cannot prevent."""

import asyncio
import random
import threading
import time
import tomllib
from contextlib import closing

import pytest
from playwright.async_api import expect

from kalmix.adapters.transport.mqtt import Broker, Delivery
from kalmix.config import parse_config
from kalmix.live.daemon import Daemon
from kalmix.live.losses import Losses
from kalmix.live.state_folder import StateFolder
from tests.live import scenario
from tests.live.clients import flood
from tests.live.cluster.servers import NATS, deployment
from tests.live.harness import StockMosquitto, daemon, until
from tests.live.operating import COINS, coins, endpoint, logged, metrics
from tests.view.browser import browser_page
from tests.view.test_page import needs_chromium

HEAD = ("kalmix/in/coin", b"1")


def parsed(text):
    return parse_config(tomllib.loads(text))


@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_outlasts_snapshots_pruning_and_crashes(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("kalmix.live.state_folder._FOLLOWED", 15)
    monkeypatch.setattr("kalmix.live.state_folder._SEGMENTS", 2)
    monkeypatch.setattr(StateFolder, "snapshot_is_due", property(lambda store: store._unsaved > 5000))
    config = parsed(scenario.CONFIG + "[journal]\nfsync = false\nmax_megabytes = 0.05")
    chance, heard, messages = random.Random(seed), scenario.Heard(), scenario.stream(900, seed, ids=0)
    unsent = [Delivery(*message, number, False, False) for number, message in enumerate(messages, 1)]
    store, left_behind = StateFolder(config, tmp_path, 0), 0
    while unsent or store.backlog:
        store.defers, size = chance.random() < 0.5, chance.randint(1, 60)
        batch, unsent = unsent[:size], unsent[size:]
        store.note_progress()
        store.receive(batch, True, 1e9)
        store.write()
        store.follow()
        store.processor.release(1e9)
        while store.processor.outbox.waiting:
            heard.add(store.processor.outbox.waiting.popleft().payload)
        for _ in range(chance.randint(0, 8)):
            store.tidy(1e9)
        if chance.random() < 0.2 and (unsent or store.backlog):
            store.close()
            store = StateFolder(config, tmp_path, 1e9)
            left_behind += store.backlog
            store.receive([delivery._replace(duplicate=True) for delivery in batch], True, 1e9)
            assert store.skipped == len(batch)
    assert store.store.checkpoints()[0].position and left_behind
    store.close()
    assert heard.lines() == scenario.uninterrupted(config, messages)[1]


def test_a_backlog_is_worked_off_under_the_config_that_it_came_under(tmp_path):
    with closing(StateFolder(parsed(COINS), tmp_path, 0)) as store:
        store.defers = True
        store.receive([Delivery(*HEAD, 0, False, False)] * 5, True, 0)
        store.save(0)
    with closing(StateFolder(parsed(COINS + 'subscribe = "elsewhere"'), tmp_path, 0)) as store:
        assert (store.backlog, store.engine.seq) == (0, 5)


async def test_a_burst_is_stored_while_the_output_is_blocked(needs_mosquitto, started, tmp_path):
    broker, may_write, written = started(StockMosquitto(tmp_path)), threading.Event(), []

    def sink(publications):
        may_write.wait(60)
        written.extend(publication.seq for publication in publications)

    with closing(StateFolder(parsed(COINS), tmp_path / "state", time.time())) as store:
        service = Daemon(store, Broker("127.0.0.1", broker.port), sinks=[sink])
        async with asyncio.TaskGroup() as group:
            group.create_task(service.run())
            await until(lambda: not service.not_ready())
            await flood(broker.port, [HEAD] * 6000)
            await until(lambda: service.status.intake.stored == 6000, 60)
            assert service.status.backlog > 4000
            may_write.set()
            await until(lambda: len(written) >= 6000, 60)
            service.stop()
    assert written == list(range(1, 6001))
    assert not service.status.losses


async def test_a_full_outbox_leaves_input_in_the_journal_up_to_its_limit(needs_mosquitto, started, tmp_path):
    broker, config = started(StockMosquitto(tmp_path)), parsed(COINS + "[journal]\nmax_megabytes = 0.2")
    with closing(StateFolder(config, tmp_path / "state", time.time())) as store:
        service = Daemon(store, Broker("127.0.0.1", broker.port))
        service._sender._may_send = lambda: False
        async with asyncio.TaskGroup() as group:
            group.create_task(service.run())
            await until(lambda: not service.not_ready())
            await flood(broker.port, [HEAD] * 12_000)
            await until(lambda: store.is_full and store.processor.outbox.is_full, 60)
            assert store.engine.accepted < 6000
            service._sender._may_send = lambda: True
            await until(lambda: store.engine.accepted == 12_000, 60)
            service.stop()


async def test_what_a_stock_broker_loses_in_an_outage_is_reported(needs_mosquitto, started, tmp_path):
    broker = started(StockMosquitto(tmp_path))
    process = started(daemon(tmp_path, coins(tmp_path), broker.url, "--http", "127.0.0.1:0"))
    await logged(process, '"connected"', 2)
    process.stop()
    process.log.unlink()
    await flood(broker.port, [HEAD] * 1500)
    url = await endpoint(process.start())
    await logged(process, '"connected"', 2)
    await flood(broker.port, [HEAD])  # a gap shows only when a message follows it
    await logged(process, "max_queued_messages")
    await until(
        lambda: sum(map(metrics(url).get, ("kalmix_received_total", "kalmix_broker_dropped_total"))) == 1501, 30
    )
    assert (metrics(url)["kalmix_broker_dropped_total"], metrics(url)["kalmix_sessions_lost_total"]) == (500, 0)
    broker.kill()
    broker.start()
    await logged(process, "persistence true")
    assert metrics(url)["kalmix_sessions_lost_total"] == 1


@needs_chromium
async def test_the_page_names_the_setting_to_change(needs_mosquitto, started, tmp_path):
    broker = started(StockMosquitto(tmp_path))
    process = started(daemon(tmp_path, coins(tmp_path), broker.url, "--http", "127.0.0.1:0"))
    await logged(process, '"connected"', 2)
    async with browser_page() as (page, errors):
        await page.goto(await endpoint(process))
        broker.kill()
        broker.start()
        await logged(process, "lost our session")
        await page.get_by_role("button", name="Health").click()
        await expect(page.locator("#health")).to_contain_text("persistence true")
        assert errors == []


@pytest.mark.skipif(not NATS, reason="nats-server is not installed")
async def test_the_bridge_takes_a_burst(needs_mosquitto, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.live.cluster.servers.Mosquitto", lambda folder, _: StockMosquitto(folder))
    with deployment(tmp_path, COINS + "[jetstream]\npartitions = 2\n") as system:
        url = await endpoint(system.start("bridge", "--http", "0"))
        await until(lambda: metrics(url)["kalmix_ready"])
        await flood(system.broker.port, [HEAD] * 20_000)
        await until(lambda: metrics(url)["kalmix_stored_total"] == 20_000, 60)
        assert metrics(url)["kalmix_broker_dropped_total"] == 0


@pytest.mark.parametrize(
    ("ids", "dropped"),
    [
        ([*range(1, 200), 0, *range(210, 215), 220], 15),
        ([*range(65_000, 65_536), *range(1, 9)], 0),
        ([*range(65_000, 65_535), 3], 3),
        ([*range(1, 500), 1, 2, 400, 3], 0),  # the lowest that is free
        (range(1, 5000, 3), 0),  # one count for all clients
    ],
)
def test_a_gap_counts_only_where_ids_count_upwards(ids, dropped):
    losses = Losses()
    losses.hear([Delivery(*HEAD, number, False, False) for number in ids])
    assert losses.dropped == dropped
