"""The simulator and the daemon, each steering the other."""

from tests.live.clients import outsider
from tests.live.harness import KALMIX, Process, daemon, until
from tests.workbench.test_waveforms import CONFIGS, SCENARIO


async def test_the_loop_closes_through_a_broker(mosquitto, started, tmp_path):
    async with outsider(mosquitto.port) as outside:
        started(daemon(tmp_path, CONFIGS / "waveforms.toml", mosquitto.url))
        await outside.client.subscribe([("kalmix/in/#", 1), ("kalmix/command/#", 1)])
        await outside.status(b"online")
        command = [*KALMIX, "simulate", SCENARIO, "--broker", mosquitto.url, "--speed", "15"]
        simulator = started(Process(command, tmp_path / "simulator.log"))
        used = [each["waveform"] for each in await outside.read("kalmix/in/#", 180)]
        commanded = [each["waveform"] for each in await outside.read("kalmix/command/air/tx", 170)]
        await until(lambda: simulator.process.poll() is not None)
    assert simulator.process.returncode == 0
    assert len(set(used)) > 1 and set(used) <= {"short", *commanded}
