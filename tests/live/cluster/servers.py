"""Three real NATS servers on loopback, from the config that ships, and Kalmix's processes around them."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import nats

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.harness import KALMIX, Mosquitto, Process, until, wait_for_port
from tests.support import ROOT

NATS = shutil.which("nats-server", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


class Deployment:
    def __init__(self, folder, config_text, stack):
        self._folder, self._stack, self._count = folder, stack, 0
        self.config = folder / "config.toml"
        self.config.write_text(config_text)
        self.broker = self._start(Mosquitto(folder, "allow_anonymous true\nmax_inflight_messages 1000"))
        ports = set()
        while len(ports) < 6:
            ports.add(free_port())
        ports = {f"nats{n}": (ports.pop(), ports.pop()) for n in (1, 2, 3)}
        shared, self.servers = (ROOT / "deploy/nats.conf").read_text(), {}
        if b" v2.9." in subprocess.check_output([NATS, "--version"]):
            shared = shared.replace("sync_interval", "# sync_interval")
        for name, (_, route) in ports.items():
            shared = shared.replace(f"{name}:6222", f"127.0.0.1:{route}")
        for name, (port, route) in ports.items():
            text = shared.replace("0.0.0.0:4222", f"127.0.0.1:{port}").replace("0.0.0.0:6222", f"127.0.0.1:{route}")
            (path := folder / f"{name}.conf").write_text(text.replace("/data", str(folder / name)))
            self.servers[name] = self._start(Process([NATS, "--config", path, "--name", name], folder / f"{name}.log"))
            wait_for_port(port, self.servers[name])
        self.urls = [f"nats://127.0.0.1:{port}" for port, _ in ports.values()]

    def _start(self, process):
        self._stack.callback(process.kill)
        return process.start()

    def start(self, role, *options):
        self._count += 1
        command = [*KALMIX, role, self.config, "--broker", self.broker.url, "--nats", ",".join(self.urls), *options]
        return self._start(Process(command, self._folder / f"{role}-{self._count}.log"))

    async def stream(self, name):
        client = await nats.connect(self.urls)
        try:
            return await client.jetstream().stream_info(name)
        finally:
            await client.close()


def held(worker):
    """The partitions that its log says it has."""
    found = set()
    assert worker.process.poll() is None, worker.log.read_text()
    for line in map(json.loads, worker.log.read_text().split("\n")[:-1]):
        if "partition" in line:
            (found.add if line["event"] == "took a partition" else found.discard)(line["partition"])
    return found


async def shared(partitions, *workers):
    await until(lambda: all(map(held, workers)) and sorted(p for w in workers for p in held(w)) == [*range(partitions)])


@contextmanager
def deployment(folder, config_text):
    with ExitStack() as stack:
        yield Deployment(folder, config_text, stack)
