"""Fixtures for real processes on loopback."""

import pytest

from kalmix.adapters.transport.embedded_broker import embedded_broker
from tests.live.harness import MOSQUITTO, Mosquitto
from tests.live.rabbitmq import RABBITMQ, RabbitMQ


@pytest.fixture
def started():
    """Starts a process, and kills it when the test is over."""
    processes = []

    def start(process):
        processes.append(process)
        return process.start()

    yield start
    for process in processes:
        process.kill()


@pytest.fixture
def needs_mosquitto():
    if MOSQUITTO is None:
        pytest.skip("Mosquitto is not installed")


@pytest.fixture
def mosquitto(needs_mosquitto, started, tmp_path):
    return started(Mosquitto(tmp_path))


@pytest.fixture
def rabbitmq(started, tmp_path):
    if RABBITMQ is None:
        pytest.skip("RabbitMQ is not installed")
    return started(RabbitMQ(tmp_path))


@pytest.fixture
async def port(started, tmp_path):
    if MOSQUITTO:
        yield started(Mosquitto(tmp_path)).port
    else:
        async with embedded_broker() as broker:
            yield broker.port
