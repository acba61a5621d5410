"""Logs, metrics and health."""

import json
import logging
import re
import socket
import time
from itertools import takewhile
from pathlib import Path

import aiomqtt
import pytest

from kalmix.errors import KalmixError
from kalmix.live.logs import _Formatter
from kalmix.live.web import listen
from kalmix.workbench.scenario import load_scenario
from kalmix.workbench.world import World
from tests.live.harness import daemon, until
from tests.live.operating import coins, endpoint, get, lines_of, metrics, online

ROOT = Path(__file__).parents[2]


async def test_metrics_count_what_happened(mosquitto, started, tmp_path):
    config = ROOT / "kalmix/demo/config.toml"
    url = await endpoint(started(daemon(tmp_path, config, mosquitto.url, "--http", "0")))
    start = time.time() - 1000
    world = World(*load_scenario(config.with_name("scenario.toml")), 0, start)
    moments = takewhile(lambda moment: moment.time < 30, world.moments())
    messages = [each for moment in moments for each in moment.messages if each["sensor"] != "radar"]
    async with aiomqtt.Client("127.0.0.1", mosquitto.port) as client:
        await online(client)
        await client.publish("kalmix/in/room/hall", "{", 1)
        await client.publish("kalmix/in/room/hall", '{"sensor": "motion", "value": "maybe"}', 1)
        for message in messages:
            await client.publish(f"kalmix/in/{message['pipeline']}", json.dumps(message), 1)
    await until(lambda: metrics(url)["kalmix_received_total"] == len(messages) + 2)
    await until(lambda: metrics(url)["kalmix_queue_depth output"] == 0)

    found = metrics(url)
    rejected = {name.split()[1]: n for name, n in found.items() if name.startswith("kalmix_rejected") and n}
    assert rejected == {"malformed": 1, "unknown_value": 1}
    assert (found["kalmix_keys air"], found["kalmix_keys room"], found["kalmix_ready"]) == (1, 1, 1)
    assert 1000 - 30 < found["kalmix_lag_seconds air"] < time.time() - start
    for sensor in ("east", "north", "west"):
        readings = found[f"kalmix_sensor_readings_total air {sensor}"]
        assert 100 < readings <= 120
        assert 0.6 < found[f"kalmix_sensor_nis_total air {sensor}"] / readings < 1.5
    documented = set(re.findall(r"^\| `(kalmix_\w+)", (ROOT / "docs/operations.md").read_text(), re.MULTILINE))
    assert documented == {name.split()[0] for name in found if name.startswith("kalmix_")}


async def test_ready_only_while_connected(mosquitto, started, tmp_path):
    mosquitto.stop()
    process = started(daemon(tmp_path, coins(tmp_path), mosquitto.url, "--http", "0"))
    url = await endpoint(process)
    assert url.startswith("http://127.0.0.1:")
    assert get(f"{url}/readyz") == (503, "not connected to the broker\n")
    mosquitto.start()
    await until(lambda: get(f"{url}/readyz") == (200, "ok\n"))
    mosquitto.kill()
    await until(lambda: get(f"{url}/readyz")[0] == 503)
    assert get(f"{url}/healthz") == (200, "ok\n")
    assert metrics(url)["kalmix_ready"] == 0
    assert process.stop() == 0

    log = lines_of(process.log)
    assert all({"time", "level", "event"} <= line.keys() for line in log)
    assert {"started", "connected", "lost the broker", "stopped"} <= {line["event"] for line in log}
    complaint = next(line for line in log if line["level"] == "warning")
    assert (complaint["broker"], complaint["error"]) == (mosquitto.url, "Connection refused")


def test_the_default_address_is_loopback_even_for_a_second_daemon():
    with listen(None) as first, listen(None) as second:
        assert first.getsockname()[0] == second.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("address", ["", "localhost", "65536", "-1", "127.0.0.1:"])
def test_bad_addresses(address):
    with pytest.raises(KalmixError, match="--http must be"):
        listen(address)


def test_an_address_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(KalmixError, match="already in use"):
        listen(str(taken.getsockname()[1]))


def test_a_value_cannot_forge_a_line_of_the_text_log():
    record = logging.makeLogRecord({"msg": "refused", "levelname": "ERROR", "created": 0, "topic": "a\nb", "count": 2})
    assert _Formatter(False).format(record) == r'1970-01-01T00:00:00.000+00:00 error refused topic="a\nb" count=2'
