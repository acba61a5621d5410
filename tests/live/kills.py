"""Inputs through kills of the daemon, on each broker that is tried. The suite and the benchmarks both run it."""

import asyncio
import getpass
import random
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import aiomqtt
import orjson

from kalmix.adapters.store.database import reading
from kalmix.config import load_config
from kalmix.live.recording import export
from kalmix.live.state_folder import StateFolder
from tests.live.clients import flood, outsider
from tests.live.harness import Mosquitto, daemon, until
from tests.live.rabbitmq import RabbitMQ
from tests.support import ROOT

_DROPPED, _UPTIME = "$SYS/broker/publish/messages/dropped", "$SYS/broker/uptime"


def _mosquitto(folder, settings):
    """With no settings but these. It reports what it has dropped each second, instead of every ten."""
    broker = Mosquitto(folder)
    listener = f"listener {broker.port} 127.0.0.1\nallow_anonymous true\nsys_interval 1\n"
    (folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{listener}{settings}\n")
    return broker


def _tuned(folder):
    lines = (ROOT / "deploy/mosquitto.conf").read_text().replace("/mosquitto/data", str(folder)).splitlines()
    return _mosquitto(folder, "\n".join(line for line in lines if not line.startswith(("listener", "allow_anon"))))


BROKERS = {"stock": lambda folder: _mosquitto(folder, ""), "tuned": _tuned, "rabbitmq": RabbitMQ}


class Counts(NamedTuple):
    sent: int
    counted: int  # by the belief
    doubled: int
    missing: int
    dropped: int  # by the broker's own count


def _inputs(count, chance, alike):
    """With no `message_id`. If `alike`, half of them are the same bytes."""
    payloads = (b"1" if alike and chance.random() < 0.5 else b'{"value":1,"n":%d}' % at for at in range(count))
    return [("kalmix/in/coin/c", payload) for payload in payloads]


def _position(state):
    with reading(state) as reader:
        return reader.notes().get("position", 0)


async def _dropped(broker):
    if not isinstance(broker, Mosquitto):
        return 0
    # The count is of all clients, so this one takes no estimates, which could overflow its own queue.
    async with aiomqtt.Client("127.0.0.1", broker.port, timeout=60) as client:
        await client.subscribe([(_DROPPED, 0), (_UPTIME, 0)])
        heard = {_DROPPED: [0], _UPTIME: []}
        while len(heard[_UPTIME]) < 3:  # so the count is fresh
            message = await anext(client.messages)
            heard[message.topic.value].append(message.payload)
        return int(heard[_DROPPED][-1])


async def through_kills(broker, folder, count, kills, alike):
    """Each kill comes while inputs are flowing, and the publisher goes on through the outage."""
    chance, state, config = random.Random(1), folder / "state", folder / "config.toml"
    config.write_text('[pipelines.coin]\nkind = "proportion"\n')
    messages, process = _inputs(count, chance, alike), daemon(folder, config, broker.url)
    marks = []

    async def drain(number):
        """A queue keeps its order, so all is in once a later message is. A full queue drops some of these too."""
        mark, start = b'{"value":1,"mark":%d}' % number, _position(state)
        while True:
            marks.append(("kalmix/in/coin/mark", mark[:-1] + b',"try":%d}' % len(marks)))
            await flood(broker.port, marks[-1:])
            await asyncio.sleep(0.3)
            assert process.process.poll() is None, process.log.read_text()
            with reading(state) as reader:
                found = [each.payload for entries in reader.entries(start) for each in entries]
            start += len(found)
            if any(payload.startswith(mark[:-1] + b",") for payload in found):
                return

    try:
        async with outsider(broker.port) as outside:
            process.start()
            await outside.status(b"online")
        for number in range(kills):
            share = messages[number * count // kills : (number + 1) * count // kills]
            moment = _position(state) + chance.randint(50, min(len(share) // 2, 900))
            sending = asyncio.create_task(flood(broker.port, share))
            await until(lambda moment=moment: _position(state) >= moment)
            process.kill()
            process.start()
            await sending
            await drain(number)
        dropped = await _dropped(broker)
        assert process.stop() == 0
    finally:
        process.kill()
    stored = Counter((line["topic"], line["payload"].encode()) for line in map(orjson.loads, export(state)))
    sent = Counter(messages)
    inputs = Counter({message: times for message, times in stored.items() if message[0] == messages[0][0]})
    with closing(StateFolder(load_config(config), state, 0)) as recovered:
        while recovered.backlog:  # a stop leaves what the engine has not reached in the journal
            recovered.follow()
        (estimate,) = recovered.engine.feed({"key": "c", "value": 0})
    counted = round(estimate["parameters"]["alpha"]) - 1  # less the prior's
    if dropped:
        dropped -= (Counter(marks) - stored).total()
    return Counts(count, counted, (inputs - sent).total(), (sent - inputs).total(), dropped)
