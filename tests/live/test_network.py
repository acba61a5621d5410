"""TCP, UDP and HTTP sources, against servers on loopback."""

import asyncio
import json
import socket
import time
from contextlib import asynccontextmanager, closing

from aiohttp import web

from kalmix.adapters.transport.embedded_broker import free_port
from kalmix.config import parse_config
from kalmix.intake.hints import hints_for
from kalmix.live.daemon import Daemon
from kalmix.live.network import NetworkSource
from kalmix.live.state_folder import StateFolder
from tests.adapters.formats.logs import SAMPLES
from tests.live.harness import until

VESSELS = {"kind": "track", "target": "vessel", "sensors": {"s": {"model": "geodetic", "sigma": {"horizontal": 10}}}}


@asynccontextmanager
async def listening(folder, pipeline, **feed):
    config, heard = parse_config({"pipelines": {"p": pipeline}, "sources": {"feed": feed}}), []
    with closing(StateFolder(config, folder / "state", time.time())) as store:
        sink = lambda publications: heard.extend(json.loads(each.payload) for each in publications)  # noqa: E731
        hints = hints_for(config.input, [store.engine.pipelines["p"].plan])
        service = Daemon(store, None, [NetworkSource("feed", config.sources["feed"], store.notes, hints)], [sink])
        async with asyncio.TaskGroup() as group:
            group.create_task(service.run())
            yield heard
            service.stop()


async def test_tcp_reconnects_and_reports_bad_lines(tmp_path):
    lines, port = (SAMPLES / "adsb.sbs").read_bytes().splitlines(True)[::2], free_port()
    turns = [lines[0] + b"junk\n" + lines[1] + lines[2][:30], lines[3]]

    async def serve(reader, writer):
        writer.write(turns.pop(0) if turns else b"")
        writer.close()

    async with listening(
        tmp_path, VESSELS | {"target": "aircraft"}, url=f"tcp://127.0.0.1:{port}", format="basestation"
    ) as heard:
        await asyncio.sleep(0.1)  # so that its first attempt is refused
        async with await asyncio.start_server(serve, "127.0.0.1", port):
            await until(lambda: len(heard) == 4, 30)
    assert [each["time"] % 60 for each in heard if "reason" not in each] == [0, 1, 3]
    assert [each["reason"] for each in heard if "reason" in each] == ["malformed"]


async def test_udp(tmp_path):
    port, report = free_port(), (SAMPLES / "ais.nmea").read_bytes().splitlines(True)[1]
    async with listening(tmp_path, VESSELS, url=f"udp://127.0.0.1:{port}", format="ais") as heard:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            await until(lambda: heard or not sender.sendto(report, ("127.0.0.1", port)), 30)
    assert (heard[0]["key"], round(heard[0]["lat"])) == ("244000007", 53)
    assert heard[0]["time"] > 1.77e9


async def test_a_polled_frame_counts_once_even_over_a_restart(tmp_path):
    answers, port = [1, 1, None, 1, 2, 2], free_port()

    async def frame(request):
        value = answers.pop(0) if len(answers) > 1 else answers[0]
        return web.json_response({"time": value, "value": value}, status=200 if value else 503)

    app = web.Application()
    app.router.add_get("/frame", frame)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    feed = {"url": f"http://127.0.0.1:{port}/frame", "interval": 0.01, "key": "node"}
    async with listening(tmp_path, {"kind": "mean"}, **feed) as heard:
        await until(lambda: len(heard) == 2, 30)
    answers[:] = [2, 2, 6]
    async with listening(tmp_path, {"kind": "mean"}, **feed) as later:
        await until(lambda: later, 30)
    await runner.cleanup()
    assert [(each["key"], each["mean"]) for each in heard + later] == [("node", 1), ("node", 1.5), ("node", 3)]


async def test_each_connection_to_a_csv_feed_has_its_own_header(tmp_path):
    texts = [b"key;value\r\na;1,5\r\n", b"Readings\nvalue,key\n2.5,b\n"]

    def serve(_, writer):
        writer.write(texts.pop(0) if texts else b"")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with listening(tmp_path, {"kind": "mean"}, url=url, format="csv") as heard:
            await until(lambda: len(heard) == 2)
    assert [each["key"] for each in heard] == ["a", "b"]
