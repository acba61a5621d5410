"""SIGHUP, to a real daemon."""

import asyncio
import json
import signal
import socket
from contextlib import contextmanager

import pytest

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.clients import outsider
from tests.live.harness import MOSQUITTO, Mosquitto, daemon, until
from tests.live.operating import COINS, coins, endpoint, heads, lines_of, logged, metrics

DICE = COINS.replace("coin", "dice")
HEAD = b'{"pipeline": "coin", "key": "%b", "value": 1}\n'


@contextmanager
def running(process):
    try:
        yield process.start()
    finally:
        process.kill()


async def reload(process, outcome='"reloaded"'):
    before = process.log.read_text().count(outcome)
    process.process.send_signal(signal.SIGHUP)
    await logged(process, outcome, before + 1)


@pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
async def test_every_input_counts_once_through_reloads(tmp_path):
    writers, sent, enough = [], 0, asyncio.Event()
    server = await asyncio.start_server(lambda _, writer: writers.append(writer), "127.0.0.1", tcp := free_port())
    feeds = f'[sources.t]\nurl = "tcp://127.0.0.1:{tcp}"\n[sources.u]\nurl = "udp://127.0.0.1:{(udp := free_port())}"\n'
    config, log, out = coins(tmp_path, feeds), tmp_path / "in.jsonl", tmp_path / "out.jsonl"

    async def send(outside):
        nonlocal sent
        with socket.socket(type=socket.SOCK_DGRAM) as datagrams, log.open("ab", 0) as file:
            while not enough.is_set():
                writers[0].write(HEAD % b"tcp")
                datagrams.sendto(HEAD % b"udp", ("127.0.0.1", udp))
                file.write(HEAD % b"file")
                await outside.send("kalmix/in/coin/mqtt", {"value": 1})
                sent += 1
                await asyncio.sleep(0.03)

    with (
        running(Mosquitto(tmp_path)) as broker,
        running(daemon(tmp_path, config, broker.url, "--follow", log, "-o", out, "--http", "0")) as process,
    ):
        async with outsider(broker.port) as outside:
            await outside.status(b"online")
            await logged(process, "receiving", 2)
            url, sending = await endpoint(process), asyncio.create_task(send(outside))
            await reload(process)
            coins(tmp_path, feeds + DICE)
            await reload(process)
            await reload(process)
            enough.set()
            await sending
            await outside.send("kalmix/in/dice/d", {"value": 1})
            await until(lambda: len(lines_of(out)) >= 4 * sent + 1, 30)
        assert metrics(url)["kalmix_received_total"] == 4 * sent + 1
        assert process.stop() == 0
    for each in (*writers, server):
        each.close()
    counts = {each["key"]: heads(each) for each in lines_of(out)}
    assert counts == {"tcp": sent, "udp": sent, "file": sent, "mqtt": sent, "d": 1}
    assert [each["seq"] for each in lines_of(out)] == [*range(1, 4 * sent + 2)]
    assert len(writers) == 1


@pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
async def test_a_bad_config_leaves_the_old_one_running(tmp_path):
    config = coins(tmp_path)
    with (
        socket.socket(type=socket.SOCK_DGRAM) as taken,
        running(Mosquitto(tmp_path)) as broker,
        running(daemon(tmp_path, config, broker.url, "--on-change", "reset")) as process,
    ):
        taken.bind(("127.0.0.1", 0))
        faults = {
            "[pipelines": "config.toml",
            COINS + "priour = 1": "priour",
            DICE: "beliefs would be lost (coin",
            COINS + '[mqtt]\nusername = "u"\npassword_file = "absent"': "absent",
            COINS + f'[sources.u]\nurl = "udp://127.0.0.1:{taken.getsockname()[1]}"': "sources.u: cannot listen",
        }
        async with outsider(broker.port) as outside:
            await outside.status(b"online")
            for count, (text, why) in enumerate(faults.items(), 1):
                await outside.send("kalmix/in/coin/a", {"value": 1})
                assert heads((await outside.read("kalmix/out/coin/a", count))[-1]) == count
                config.write_text(text)
                await reload(process, "cannot reload")
                assert why in [line["error"] for line in lines_of(process.log) if "error" in line][-1]
            assert outside.on("kalmix/status") == [b"online"]
        assert process.stop() == 0


async def test_hangups_from_the_start_to_the_stop_do_no_harm(tmp_path):
    (log := tmp_path / "in.jsonl").write_bytes(HEAD % b"a" * 10)
    process = daemon(tmp_path, coins(tmp_path), "none", "--follow", log, "-o", out := tmp_path / "out.jsonl")
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # inherited, for the instant before Python runs
    with running(process):
        signal.signal(signal.SIGHUP, previous)
        async with asyncio.timeout(120):
            while process.log.read_text().count('"reloaded"') < 3:
                assert process.process.poll() is None, process.log.read_text()
                process.process.send_signal(signal.SIGHUP)
                await asyncio.sleep(0.02)
        await until(lambda: len(lines_of(out)) >= 10)
        assert process.stop() == 0
    assert [heads(json.loads(line)) for line in out.read_text().splitlines()] == [*range(1, 11)]
