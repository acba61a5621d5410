"""A RabbitMQ node of our own with the MQTT plugin, on loopback."""

import os
import shutil

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.harness import Process, wait_for_port

# Debian's script on PATH changes to the system's user and folders, so the one that it wraps comes first.
RABBITMQ = shutil.which("rabbitmq-server", path=os.pathsep.join(["/usr/lib/rabbitmq/bin", os.environ["PATH"]]))


class RabbitMQ(Process):
    """Stock settings but for the ports. `settings` are further lines of rabbitmq.conf."""

    def __init__(self, folder, settings=""):
        self.port, mapper_port = free_port(), free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        (home := folder / "rabbitmq").mkdir()
        (home / "plugins").write_text("[rabbitmq_mqtt].\n")
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"distribution.listener.interface = 127.0.0.1\n{settings}\n"
        )
        env = {
            "HOME": home,
            "ERL_EPMD_PORT": mapper_port,
            "ERL_CRASH_DUMP": home / "crash.dump",
            "RABBITMQ_NODENAME": f"kalmix{self.port}@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": home / "none",
            "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
            "RABBITMQ_MNESIA_BASE": home / "data",
            "RABBITMQ_LOG_BASE": home,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_ALLOW_INPUT": "true",  # the script then becomes the server, and signals reach it
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        super().__init__([RABBITMQ], folder / "rabbitmq.log", {name: str(value) for name, value in env.items()})
        # Erlang's port mapper. One that the node started itself would outlive the test.
        self._mapper = Process(["epmd", "-address", "127.0.0.1", "-port", mapper_port], folder / "epmd.log")
        self._mapper_port = mapper_port

    def start(self):
        wait_for_port(self._mapper_port, self._mapper.start())
        super().start()
        wait_for_port(self.port, self)
        return self

    def stop(self):
        code = super().stop()
        self._mapper.kill()
        return code

    def kill(self):
        super().kill()
        self._mapper.kill()
