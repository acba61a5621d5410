"""The other clients of the broker."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

import aiomqtt

from kalmix.adapters.transport.mqtt import Broker, connect
from tests.live.harness import until


class Outsider:
    """aiomqtt, hearing all that the daemon says."""

    def __init__(self, client):
        self.client, self.heard = client, []

    async def send(self, topic, payload, qos=1, retain=False):
        text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        await self.client.publish(topic, text, qos, retain)

    def on(self, pattern):
        return [message.payload for message in self.heard if message.topic.matches(pattern)]

    async def read(self, pattern, count):
        await until(lambda: len(self.on(pattern)) >= count, 60)
        return [json.loads(payload) for payload in self.on(pattern)]

    async def status(self, word):
        await until(lambda: self.on("kalmix/status")[-1:] == [word])


@asynccontextmanager
async def outsider(port):
    async def listen():
        async for message in client.messages:
            outside.heard.append(message)

    async with aiomqtt.Client("127.0.0.1", port, timeout=60) as client:
        outside = Outsider(client)
        await client.subscribe([(pattern, 1) for pattern in ("kalmix/out/#", "kalmix/status", "kalmix/rejects")])
        listening = asyncio.create_task(listen())
        try:
            yield outside
        finally:
            listening.cancel()


async def flood(port, messages):
    """Publish (topic, payload) pairs in order, several times faster than aiomqtt, until the broker has them all."""
    changed = asyncio.Event()
    connection = await connect(Broker("127.0.0.1", port, "3.1.1"), secrets.token_hex(8), changed.set)
    for start in range(0, len(messages), 500):
        for topic, payload in (some := messages[start : start + 500]):
            connection.publish(topic, payload)
        connection.flush()
        while len(connection.confirmed) < start + len(some):
            assert not connection.closed.is_set()
            changed.clear()
            await changed.wait()
    await connection.close()


class Collector:
    """Hears every estimate, in a session that outlasts a restart of the broker."""

    def __init__(self, port, hear):
        self._broker, self._hear = Broker("127.0.0.1", port, "3.1.1"), hear
        self._name, self._connection = secrets.token_hex(8), None

    def _drain(self):
        while self._connection and (deliveries := self._connection.take()):
            for delivery in deliveries:
                self._hear(delivery.payload)
            self._connection.acknowledge(deliveries)

    async def connect(self):
        self._connection = await connect(self._broker, self._name, self._drain, persistent=True)
        self._drain()
        await self._connection.subscribe(["kalmix/out/#"])
        return self

    async def close(self):
        await self._connection.close()
