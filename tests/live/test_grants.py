"""Brokers that grant less than they are asked for, and may not say so."""

import asyncio
import json
import random
import signal
import ssl
import time
import tomllib
from contextlib import asynccontextmanager, closing

import pytest
import trustme
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kalmix.adapters.transport import mqtt
from kalmix.adapters.transport.embedded_broker import free_port
from kalmix.adapters.transport.mqtt import Broker, RefusedError, connect
from kalmix.adapters.transport.topics import can_meet, disjoint, filter_problem, match
from kalmix.config import parse_config
from kalmix.config.service import Mqtt
from kalmix.live.daemon import Daemon
from kalmix.live.link import broker_at, stay_connected
from kalmix.live.outbox import Outbox
from kalmix.live.publications import Publication
from kalmix.live.sender import Sender
from kalmix.live.state_folder import StateFolder
from tests.live.clients import outsider
from tests.live.harness import Mosquitto, until
from tests.live.mock_broker import HANG_UP, mock_broker

COIN = '[pipelines.coin]\nkind = "proportion"\n'
either_version = pytest.mark.parametrize("version", ["5", "3.1.1"])


@pytest.fixture
def limited(needs_mosquitto, started, tmp_path):
    return lambda settings="": started(Mosquitto(tmp_path, f"allow_anonymous true\n{settings}"))


@asynccontextmanager
async def serving(config, broker, folder):
    with closing(StateFolder(parse_config(tomllib.loads(config)), folder / "state", time.time())) as store:
        service = Daemon(store, broker)
        async with asyncio.TaskGroup() as group:
            group.create_task(service.run())
            await until(lambda: not service.not_ready(), 20)
            yield service
            service.stop()


def estimate(seq, size=200, topic="kalmix/out/a", **options):
    return Publication(seq, topic, json.dumps({"seq": seq, "pad": "x" * size}).encode(), **options)


def seqs(payloads):
    """In the order in which each first came."""
    parsed = [json.loads(payload) for payload in payloads]
    return [*dict.fromkeys(one["seq"] for each in parsed for one in (each if isinstance(each, list) else [each]))]


async def send_all(port, version, publications):
    """As the daemon and each partition do. Returns how many were set aside."""
    sender = Sender(outbox := Outbox(), lambda: None)
    outbox.add(publications, 0.0)
    link = asyncio.create_task(sender.stay_connected(Broker("127.0.0.1", port, version), "output", "sender"))
    try:
        await until(lambda: link.done() or not len(outbox), 25)
        assert not link.done(), link.exception()
    finally:
        link.cancel()
        await sender.hang_up()
    return sender.refused


@pytest.mark.parametrize(
    ("setting", "version"), [("message_size_limit", "5"), ("max_packet_size", "5"), ("max_packet_size", "3.1.1")]
)
async def test_batches_are_split_and_only_what_cannot_fit_is_set_aside(limited, setting, version, caplog):
    port = limited(f"{setting} 10240").port
    publications = [estimate(seq, 11_000 if seq in (300, 400) else 200, batch=100) for seq in range(1, 1001)]
    async with outsider(port) as outside:
        assert await send_all(port, version, publications) == 2
        await until(lambda: len(seqs(outside.on("#"))) == 998, 10)
    assert sorted(seqs(outside.on("#"))) == [seq for seq in range(1, 1001) if seq not in (300, 400)]
    assert "refused to publish" in caplog.text


async def test_batches_fit_a_broker_that_would_drop_them_in_silence(limited):
    port = limited("message_size_limit 10240").port
    async with outsider(port) as outside:
        assert await send_all(port, "3.1.1", [estimate(seq, batch=100) for seq in range(1, 1001)]) == 0
        await until(lambda: seqs(outside.on("#")) == [*range(1, 1001)], 10)
    assert len(outside.on("#")) < 50


@either_version
async def test_batches_are_split_where_no_echo_comes(version):
    async with mock_broker(lambda flags, topic, payload: HANG_UP if len(payload) > 10_240 else 0) as broker:
        assert await send_all(broker.port, version, [estimate(seq, batch=100) for seq in range(1, 301)]) == 0
    assert seqs(payload for _, topic, payload in broker.taken if "/out/" in topic) == [*range(1, 301)]


@either_version
@pytest.mark.parametrize("setting", ["retain_available false", "max_qos 0"])
async def test_estimates_go_in_the_form_that_the_broker_takes(limited, setting, version):
    port = limited(setting).port
    async with outsider(port) as outside:
        assert await send_all(port, version, [estimate(seq, retain=seq > 5) for seq in range(1, 21)]) == 0
        await until(lambda: seqs(outside.on("#")) == [*range(1, 21)], 10)


@pytest.mark.parametrize("version", ["auto", "3.1.1"])
@pytest.mark.parametrize("setting", ["retain_available false", "max_qos 0", "max_qos 0\nretain_available false"])
async def test_so_do_the_will_and_the_status(limited, tmp_path, setting, version, caplog):
    port = limited(setting).port
    async with outsider(port) as outside:
        async with serving(COIN, Broker("127.0.0.1", port, version), tmp_path):
            await outside.send("kalmix/in/coin", "1", qos=0)
            assert (await outside.read("kalmix/out/#", 1))[0]["seq"] == 1
        await outside.status(b"offline")
    assert outside.on("kalmix/status") == [b"online", b"offline"]
    assert ("grants only QoS 0" in caplog.text) == ("max_qos" in setting)
    assert ("grants no retained" in caplog.text) == ("retain" in setting)


async def test_what_is_set_aside_is_shown(limited, tmp_path):
    port = limited("message_size_limit 400").port
    async with outsider(port) as outside, serving(COIN, Broker("127.0.0.1", port, "5"), tmp_path) as service:
        await outside.send("kalmix/in/coin", {"key": "k" * 250, "value": 1})
        await until(lambda: service.status.refused, 10)
        assert "would not take 1 " in service.status.losses[0]


@either_version
async def test_a_forbidden_topic_costs_the_others_nothing(version):
    publications = [estimate(seq, topic="secret" if seq % 10 == 0 else "open") for seq in range(1, 51)]
    async with mock_broker(lambda flags, topic, payload: HANG_UP if topic == "secret" else 0) as broker:
        assert await send_all(broker.port, version, publications) == 5
    assert seqs(payload for *_, payload in broker.taken) == [seq for seq in range(1, 51) if seq % 10]
    assert {flags for flags, *_ in broker.taken} == {2}


@either_version
async def test_cuts_lose_nothing(version):
    chance = random.Random(1)
    async with mock_broker(lambda *_: HANG_UP if chance.random() < 0.2 else 0) as broker:
        assert await send_all(broker.port, version, [estimate(seq) for seq in range(1, 41)]) == 0
    assert seqs(payload for *_, payload in broker.taken) == [*range(1, 41)]


@either_version
async def test_a_broker_that_dies_at_each_sight_of_an_estimate_loses_nothing(version):
    async def restart():
        await asyncio.sleep(0.25)
        await broker.listen()

    def answer(*_):
        if len(restarts) == 4:
            return 0
        broker.server.close()
        restarts.append(asyncio.create_task(restart()))
        return HANG_UP

    restarts = []
    async with mock_broker(answer) as broker:
        assert await send_all(broker.port, version, [estimate(1)]) == 0
    assert [(flags, seqs([payload])) for flags, _, payload in broker.taken] == [(2, [1])]


async def test_over_quota_is_sent_again():
    answers = iter([0] * 5 + [0x97] * 50)
    async with mock_broker(lambda *_: next(answers, 0)) as broker:
        assert await send_all(broker.port, "5", [estimate(seq) for seq in range(1, 51)]) == 0
    assert sorted(json.loads(payload)["seq"] for *_, payload in broker.taken) == [*range(1, 51)]


@either_version
async def test_few_filters_at_a_time_and_lesser_grants_are_logged(version, caplog):
    async def open_one():
        opened.append(await connect(address, "reader", persistent=True))
        await opened[0].subscribe([f"in/{index}" for index in range(20)])
        return opened[0]

    async with mock_broker(properties=b"\x11" + (3600).to_bytes(4)) as broker:
        address, opened = Broker("127.0.0.1", broker.port, version), []
        link = asyncio.create_task(stay_connected(address, "input", open_one))
        await until(lambda: "only QoS 0 for in/19" in caplog.text, 10)
        link.cancel()
        await opened[0].close()
    assert broker.filters == [8, 8, 4]
    assert ("session expiry of 3600 s" in caplog.text) == (version == "5")


@pytest.mark.parametrize("qos", [0, 1])
async def test_properties_that_paho_cannot_parse(limited, tmp_path, qos):
    port, properties = limited().port, Properties(PacketTypes.PUBLISH)
    properties.UserProperty, properties.ContentType = ("note", "\ufeff" + "x" * 200), "\ufeff"
    async with outsider(port) as outside, serving(COIN, Broker("127.0.0.1", port, "5"), tmp_path):
        sensor = await connect(Broker("127.0.0.1", port, "5"), "sensor")
        sensor._client.publish("kalmix/in/coin", b"1", qos, properties=properties)
        await sensor.close()
        assert (await outside.read("kalmix/out/#", 1))[0]["parameters"] == {"alpha": 2, "beta": 1}


@either_version
async def test_shared_and_dollar_filters(limited, tmp_path, version):
    port, config = limited().port, COIN + 'subscribe = ["$share/g/in/+", "$own/x/+", "+/x/+"]'
    async with outsider(port) as outside, serving(config, Broker("127.0.0.1", port, version), tmp_path):
        for topic in ("in/a", "$own/x/b", "c/x/d"):
            await outside.send(topic, "1")
        assert [each["key"] for each in await outside.read("kalmix/out/#", 3)] == ["a", "b", "c/d"]


def test_the_algebra_of_such_filters():
    assert disjoint(["$SYS/a", "+/a", "#"]) == ["#", "$SYS/a"]
    assert disjoint(["$share/g/a/+", "$share/g/+/b"]) == ["$share/g/+/+"]
    assert disjoint(["$share/g/a/+", "a/b"]) == ["a/+"]
    assert match("#", "$SYS/a") is None
    assert can_meet("$share/g/out/#", "out/{key}")
    assert all(map(filter_problem, ["$share/g", "$share/+/a", "$share//a", "$share/g/"]))


@either_version
async def test_a_hung_broker_is_noticed_but_our_own_pauses_are_not(limited, monkeypatch, version):
    monkeypatch.setattr(mqtt, "_PULSE", 0.04)
    monkeypatch.setattr(mqtt, "_MOST_WAITING_BYTES", 0)
    broker = limited()
    connection = await connect(Broker("127.0.0.1", broker.port, version), "reader")
    await connection.subscribe(["a"])
    time.sleep(0.7)  # noqa: ASYNC251  (busy)
    connection.publish("a", b"fills the queue")
    connection.flush()
    await asyncio.sleep(0.8)
    assert len(connection.take()) == 1
    await connection.round_trip()
    broker.process.send_signal(signal.SIGSTOP)
    await until(connection.closed.is_set, 10)
    assert connection.went_silent


@either_version
@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_websockets(limited, tmp_path, scheme, version):
    authority, pem, port, secure = trustme.CA(), tmp_path / "server.pem", free_port(), scheme == "wss"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    listener = f"listener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4\n"
    plain = limited(listener + f"certfile {pem}\nkeyfile {pem}" * secure).port
    settings = Mqtt(version=version, ca_file="ca.pem" if secure else None)
    broker = broker_at(f"{scheme}://127.0.0.1:{port}/mqtt?token=hunter2", settings, tmp_path)
    assert str(broker) == f"{scheme}://127.0.0.1:{port}/mqtt"
    async with outsider(plain) as outside, serving(COIN, broker, tmp_path):
        await outside.send("kalmix/in/coin", [1] * 500)
        assert [each["seq"] for each in await outside.read("kalmix/out/#", 500)] == [*range(1, 501)]
    if secure:
        with pytest.raises(RefusedError, match="certificate"):
            await connect(Broker("127.0.0.1", port, version, ssl.create_default_context(), path="/mqtt"), "stranger")
