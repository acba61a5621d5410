"""What the page costs the daemon and the browser, and the size of a large report."""

import asyncio
import signal
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import live, tracking, workload
from benchmarks.measure import KALMIX, row, timed_command
from tests.live.clients import Collector, flood, outsider
from tests.live.harness import Mosquitto, daemon, free_port, memory, until
from tests.view.browser import browser_page

TRACKS, COUNT = 2000, 40_000
PANNING = """async () => {
  const gaps = [];
  for (let last = performance.now(), end = last + 4000; last < end; gaps.push(-last + (last = performance.now()))) {
    app.plan.pan(gaps.length % 2 ? 2 : -2, 0);
    await new Promise(requestAnimationFrame);
  }
  return gaps;
}"""


def read_all(stream):
    while stream.recv(1 << 20):
        pass


async def cost(folder, viewer):
    """The daemon's processor time for each message, which a viewer on this machine does not blur, and its memory."""
    folder.mkdir()
    broker, port, answers = (
        Mosquitto(folder, "allow_anonymous true\nmax_inflight_messages 1000").start(),
        free_port(),
        [],
    )
    server = daemon(folder, workload.CONFIG, broker.url, "--http", "none" if viewer == "no page" else port)
    with ExitStack() as stack:
        stack.callback(broker.kill)
        async with outsider(broker.port) as outside:
            stack.callback(server.start().kill)
            await outside.status(b"online")
        collector = await Collector(broker.port, lambda _: answers.append(None)).connect()
        if viewer in ("open", "stalled"):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(b"GET /api/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
            if viewer == "open":
                asyncio.get_running_loop().run_in_executor(None, read_all, stream)
        server.process.send_signal(signal.SIGSTOP)
        await flood(broker.port, live.on_wire(workload.messages(COUNT, TRACKS)))
        used = live.processor_time(server)
        server.process.send_signal(signal.SIGCONT)
        await until(lambda: len(answers) >= COUNT)
        figures = (live.processor_time(server) - used) / COUNT * 1e6, memory(server) / 1e6
        await collector.close()
        if viewer == "closed":
            await smoothness(broker.port, port)
    return figures


async def smoothness(broker_port, port):
    async def feed():
        for second in range(8):
            began = time.monotonic()
            await flood(broker_port, live.on_wire(workload.messages(TRACKS, TRACKS, COUNT + second * TRACKS)))
            await asyncio.sleep(began + 1 - time.monotonic())

    async with browser_page() as (page, _):
        await page.goto(f"http://127.0.0.1:{port}")
        feeding = asyncio.create_task(feed())
        await asyncio.sleep(3)
        gaps, shown = await page.evaluate(PANNING), await page.evaluate("app.plan.tracks.length")
        await feeding
    row(f"panning over {shown:,} moving tracks", f"{1000 / statistics.mean(gaps):.0f} frames a second")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for viewer in ("no page", "closed", "open", "stalled"):
            each, size = asyncio.run(cost(folder / viewer, viewer))
            row(f"daemon, {viewer}", f"{each:.1f} us", f"{size:.0f} MB")
        log, out = tracking.write_log(folder / "log.jsonl", 1_000_000), folder / "report.html"
        seconds = timed_command(*KALMIX, "report", workload.CONFIG, log, "-o", out, repeats=1)
        row("a report of a million estimates", f"{out.stat().st_size / 1e6:.1f} MB", f"{seconds:.0f} s")


if __name__ == "__main__":
    main()
