"""A broker inside the process, on loopback. It speaks MQTT 3.1.1 and does not redeliver: it is for the demo."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amqtt.broker import Broker as Server

from kalmix.adapters.transport.mqtt import Broker

_HOST = "127.0.0.1"


def free_port(wanted: int = 0) -> int:
    try:
        probe = socket.create_server((_HOST, wanted))
    except OSError:
        probe = socket.create_server((_HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker(wanted_port: int = 0) -> AsyncIterator[Broker]:
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    port = free_port(wanted_port)
    server = Server(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await server.start()
    try:
        yield Broker(_HOST, port, "3.1.1")
    finally:
        await server.shutdown()
