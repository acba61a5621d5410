"""The deployment files. No container is started: their configs and commands run natively, in a folder of ours."""

import getpass
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import aiomqtt
import pytest
import yaml

from kalmix.adapters.transport.embedded_broker import free_port
from tests.live.harness import KALMIX, MOSQUITTO, Process, until, wait_for_port
from tests.live.operating import coins, endpoint, get, heard, kalmix, metrics, online

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
UNIT = (ROOT / "deploy/kalmix.service").read_text()


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def instruction(start):
    """The rest of the Dockerfile's last line that starts so."""
    return re.findall(rf"^{start} (.*)", DOCKERFILE, re.MULTILINE)[-1]


@pytest.fixture(scope="module")
def services():
    env = {name: value for name, value in os.environ.items() if name != "KALMIX_CONFIG"}
    return yaml.safe_load(
        subprocess.check_output([tool("docker-compose"), "--profile", "cluster", "config"], cwd=ROOT, env=env)
    )["services"]


def mounts(service):
    """Target to source. Compose 1 prints the short form, and later versions the long."""
    pairs = (v.split(":")[:2] if isinstance(v, str) else (v["source"], v["target"]) for v in service["volumes"])
    return {target: source for source, target in pairs}


def test_compose_is_valid_private_and_keeps_its_data(services):
    for service in yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert set(json.loads(instruction("VOLUME"))) <= mounts(services["kalmix"]).keys()
    assert "/mosquitto/data" in mounts(services["mosquitto"])
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", instruction("USER"))


def test_the_cluster_profile_has_its_servers_and_commands(services):
    servers = re.findall(r"nats://(\w+):4222", services["worker"]["environment"]["KALMIX_NATS"])
    assert servers == re.findall(r"nats://(\w+):6222", (ROOT / "deploy/nats.conf").read_text())
    assert len({mounts(services[name])["/data"] for name in servers}) == 3
    for name in ("bridge", "worker"):
        assert services[name]["profiles"] == ["cluster"]
        assert "--nats" in kalmix(*services[name]["command"], "--help").stdout


async def test_the_composed_system_keeps_a_backlog_through_a_broker_restart(
    needs_mosquitto, services, started, tmp_path
):
    port, http = free_port(), free_port()
    places = {
        "/etc/kalmix/config.toml": mounts(services["kalmix"])["/etc/kalmix/config.toml"],
        "/var/lib/kalmix": f"{tmp_path}/state",
        "/mosquitto/data": str(tmp_path),
        "listener 1883": f"listener {port} 127.0.0.1",
        "mosquitto:1883": f"127.0.0.1:{port}",
        "0.0.0.0:9641": f"127.0.0.1:{http}",
        "127.0.0.1:9641": f"127.0.0.1:{http}",
    }

    def here(text):
        return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)

    def healthy():
        check = json.loads(instruction("HEALTHCHECK .* CMD"))
        return subprocess.run([sys.executable, *map(here, check[1:])], capture_output=True).returncode == 0

    config = tmp_path / "mosquitto.conf"
    settings = (ROOT / mounts(services["mosquitto"])["/mosquitto/config/mosquitto.conf"]).read_text()
    config.write_text(f"user {getpass.getuser()}\n{here(settings)}")
    broker = started(Process([MOSQUITTO, "-c", config], tmp_path / "broker.log"))
    wait_for_port(port, broker)
    assert kalmix(*map(here, shlex.split(instruction("RUN kalmix")))).returncode == 0
    env = {name: here(value) for name, value in services["kalmix"]["environment"].items()}
    assert env["KALMIX_BROKER"] == f"mqtt://127.0.0.1:{port}"
    command = [*KALMIX, *map(here, json.loads(instruction("CMD")))]
    process = started(Process(command, tmp_path / "daemon.log", env))
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await online(client)
        await until(healthy)
        assert process.stop() == 0
        assert not healthy()
        for number in range(1500):  # more than Mosquitto's default queue
            await client.publish(f"kalmix/in/room/{number}", '{"sensor": "motion", "value": "on"}', 1)
    assert broker.stop() == 0
    wait_for_port(port, broker.start())
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe("kalmix/out/room/#", 1)
        process.start()
        assert [json.loads(await heard(client))["key"] for _ in range(1500)] == list(map(str, range(1500)))
    assert metrics(f"http://127.0.0.1:{http}")["kalmix_keys room"] == 1500
    assert "Compiling" not in process.log.read_text()


def test_compile_fills_the_cache(tmp_path):
    env = os.environ | {"KALMIX_CACHE": str(tmp_path / "cache")}
    assert "Compiling" in kalmix("compile", coins(tmp_path), env=env).stderr
    result = kalmix("replay", coins(tmp_path), "-", input='{"value": 1}\n', env=env)
    assert json.loads(result.stdout)["seq"] == 1
    assert "Compiling" not in result.stderr


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    unit = tmp_path / "kalmix.service"
    unit.write_text(UNIT.replace("/opt/kalmix/bin/kalmix", sys.executable))  # it checks that the program exists
    result = subprocess.run([tool("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr  # an unknown setting is only a warning
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit], check=True)


async def test_the_units_command_runs(mosquitto, started, tmp_path):
    line = re.search("^ExecStart=(.*)", UNIT, re.MULTILINE)[1]
    places = {"/etc/kalmix/config.toml": coins(tmp_path), "/var/lib/kalmix": tmp_path / "state", "127.0.0.1:9641": 0}
    words = [places.get(word, word) for word in shlex.split(line)[1:]]
    process = started(Process([*KALMIX, *words, "--broker", mosquitto.url], tmp_path / "daemon.log"))
    url = await endpoint(process)
    await until(lambda: get(f"{url}/readyz")[0] == 200)
    assert process.stop() == 0
    assert (tmp_path / "state").is_dir()
