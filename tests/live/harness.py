"""Real processes on loopback: Mosquitto and the daemon."""

import asyncio
import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from kalmix.adapters.transport.embedded_broker import free_port

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))
KALMIX = [sys.executable, "-m", "kalmix"]


class Process:
    """Can be started again after it is stopped. Its output collects in `log`."""

    def __init__(self, command, log, env=None):
        self.command, self.log, self.env = [str(word) for word in command], log, env
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | (self.env or {}))
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Mosquitto(Process):
    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = folder / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\n"
            f"max_queued_messages 100000000\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{settings}\n"
        )
        super().__init__([MOSQUITTO, "-c", config], folder / "mosquitto.log")

    def start(self):
        super().start()
        wait_for_port(self.port, self)
        return self


class StockMosquitto(Mosquitto):
    """With nothing set but where it listens."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "mosquitto.conf").write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\n")


def wait_for_port(port, owner):
    while owner.process.poll() is None:
        try:
            return socket.create_connection(("127.0.0.1", port), 1).close()
        except OSError:
            time.sleep(0.02)
    raise AssertionError(owner.log.read_text())


def daemon(folder, config, url, *options, env=None):
    """`kalmix run`, not yet started, with its state in `folder / "state"` and no HTTP unless `options` ask."""
    command = [*KALMIX, "run", config, "--broker", url, "--state", folder / "state", "--http", "none", *options]
    return Process(command, folder / "daemon.log", env)


async def until(condition, seconds=120):
    """The long default allows for a first compilation on a busy machine."""
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def kalmix(*arguments):
    return subprocess.run([*KALMIX, *map(str, arguments)], capture_output=True, timeout=120, check=False)


def memory(process, field="VmRSS"):
    """In bytes, on Linux."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.process.pid}/status").read_text())[1])
