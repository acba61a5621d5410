"""Write a release's stored samples: `PYTHON tests/stored/write.py tests/stored/RELEASE`, with that release's Python.

It needs Mosquitto and nats-server, and uses only the command and `kalmix.Engine`, so that any release can run it.
Samples are written once and never again. The stream has three parts, and every sample has taken the first two.

| file | holds |
| --- | --- |
| `config.toml`, `messages.json.xz` | The config, and the three parts as lists of [topic, message] |
| `clean.tar.xz` | A state folder after a clean stop |
| `pruned.tar.xz` | One whose journal has lost its start |
| `killed.tar.xz` | One left by `kill -9`, with the second part only in the write-ahead log, after the last snapshot |
| `snapshot.npz.xz` | `Engine.snapshot()`, saved with `numpy.savez` |
| `jetstream.tar.xz` | A NATS server's store, with snapshots of the first part, and the second as frames not yet taken |
| `packed.kmx` | What `kalmix pack` wrote |
| `answers.tar.xz` | The release's exact bytes: `SAMPLE.jsonl` and `SAMPLE.events.jsonl` for the third part, a folder's
  `SAMPLE.replay.jsonl` and `SAMPLE.export.jsonl`, and `packed.jsonl` |
"""

import getpass
import io
import json
import lzma
import math
import os
import random
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import paho.mqtt.client as mqtt

from kalmix import Engine

KALMIX = [sys.executable, "-P", "-m", "kalmix"]  # -P, or a clone in the working folder would hide the installed release
MOSQUITTO, NATS = (shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in ("mosquitto", "nats-server"))
FOLDERS = "clean", "pruned", "killed"
CONTROL = "kalmix/control"
START = 1_700_000_000
TRANSMITTERS = {"north": (0, 20000), "east": (20000, -5000), "west": (-18000, -6000)}
BELLS = 6  # keys whose estimates say that a part is done; enough to fall in both partitions


def message(pipeline, seconds, **fields):
    rounded = json.loads(json.dumps(fields), parse_float=lambda text: round(float(text), 6))
    return f"kalmix/in/{pipeline}", {"time": START + seconds, **rounded}


def polar(rng, x, y):
    return {"range": rng.gauss(math.hypot(x, y), 10), "azimuth": rng.gauss(math.degrees(math.atan2(x, y)), 0.2)}


def fix(rng, **place):
    return {axis: rng.gauss(value, 5) for axis, value in place.items()}


def echo(rng, transmitter, place, velocity):
    legs = np.array([place, np.subtract(place, transmitter)])
    lengths = np.linalg.norm(legs, axis=1)
    path, rate = lengths.sum() - math.hypot(*transmitter), (legs @ velocity / lengths).sum()
    return {"range": rng.gauss(path, 15), "range_rate": rng.gauss(rate, 1)}


def scan(detections):
    return {name: [each[name] for each in detections] for name in detections[0]}


def tracks(rng, t):
    for key, x, y in [("ferry", 2500, 900), ("gone", -900, 400) if t < 29 else ("new", 700, -3000)]:
        yield message("ships", t, key=key, sensor="gps", **fix(rng, x=x + 6 * t, y=y - 2 * t)) if t != 29 else None
    # The radar stops saying where it is, so its last place has to be remembered.
    moved = 500 + 4 * min(t, 29)
    place = {"sensor_x": moved, "sensor_y": 0} if t < 30 else {}
    yield message("ships", t, key="tug", sensor="radar", **polar(rng, 1200 - 3 * t - moved, 1500 + 4 * t), **place)
    for key, lat, lon in [("baltic", 57.5, 19.0), ("dateline", -17.0, 179.9985)]:
        near = fix(rng, north=3 * t, east=5 * t)
        lon += near["east"] / 111_200 / math.cos(math.radians(lat))
        yield message("globe", t, key=key, lat=lat + near["north"] / 111_200, lon=(lon + 180) % 360 - 180)
    yield message("agile", t, key="jet", **fix(rng, x=900 * math.sin(t / 15), y=-900 * math.cos(t / 15), z=t * t / 4))
    yield message("late", t, key="buoy", **fix(rng, x=4 * t, y=3 * t))
    yield message(
        "pulsed",
        t,
        key="launch",
        **polar(rng, 0, 6000 + 8 * t),
        range_rate=rng.gauss(8, 1),
        waveform=["short", "up"][t % 2],
    )
    # The last boat is still tentative when the samples are taken, and the last plane only chains of echoes.
    boats = [(800 + 5 * t, 1000), (-1500, 600 + 4 * t), (300 - 3 * t, -1800)][: 2 + (t >= 29)]
    yield message("harbour", t, sensor="camera", **scan([fix(rng, x=x, y=y) for x, y in boats]))
    clutter = rng.uniform(-4000, 4000), rng.uniform(2500, 4000)
    yield message("harbour", t, sensor="radar", **scan([polar(rng, *each) for each in [*boats, clutter]]))
    planes = [((6000 + 120 * t, 9000 - 40 * t), (120, -40)), ((-9000 + 30 * t, 3000 + 150 * t), (30, 150))]
    for name, site in TRANSMITTERS.items():
        yield message("passive", t, sensor=name, **scan([echo(rng, site, *each) for each in planes[: 1 + (t >= 28)]]))


def evidence(rng, t):
    # The phone falls silent, and is first missed in the third part.
    if t in (0, 5):
        yield message("room", 14 * t, key="hall", sensor="phone", value="seen")
    if t in (2, 20, 36):
        yield message("room", 14 * t, key="hall", sensor="door", value="open" if t == 20 else "shut")
    yield message("room", 14 * t, key="hall", sensor="motion", value="on" if t < 34 else "off")
    for key, share in [("control", 0.1), ("new", 0.45)]:
        yield message("conversion", t, key=key, successes=rng.binomialvariate(20, share), trials=20)
    colour = rng.choice(["red", "red", "green", "blue"])
    yield message("colours", t, key="gone" if t < 3 else "new" if t > 35 else "bag", value=colour)
    yield message("faults", t, key="pump", count=rng.binomialvariate(1000, 0.02 if 12 < t < 29 else 0.004), exposure=1)
    yield message("clicks", t + rng.random() / 2, key="button")
    yield message("meter", t, key="gas", count=1000 + 7 * t + rng.randrange(5))
    yield message("weight", t, key="scale", value=rng.gauss(71, 2))
    yield message("coin", t, key="penny", value=rng.random() < 0.7, message_id=f"toss-{t}")
    yield message("fund", t, key="index", price=100 * math.exp(rng.gauss(t / 500, 0.01)))
    label = {"label": ["apple", "pear", "plum"][t % 3]} if t < 35 else {}
    yield message("fruit", t, key=f"box{t % 3}", size=rng.gauss(t % 3, 0.5), hue=rng.gauss(t % 3 == 1, 0.5), **label)


def stream():
    rng, parts = random.Random(15), []
    for number, times in enumerate([range(20), range(20, 30), range(30, 42)]):
        part = []
        if number == 2:  # each of these lands among what is stored, or repeats it
            part += [
                message("late", 12.5, key="buoy", **fix(rng, x=50, y=37.5)),
                message("late", 26.5, key="buoy", **fix(rng, x=106, y=79.5)),
                message("harbour", 27.5, sensor="camera", x=[937.5, -1500], y=[1000, 710]),
                message("room", 14 * 29 - 5, key="hall", sensor="motion", value="on"),
                *(message("coin", 30, key="penny", value=False, message_id=f"toss-{t}") for t in (3, 25)),
            ]
        part += [each for t in times for each in (*tracks(rng, t), *evidence(rng, t)) if each]
        if number == 1:  # these leave free slots
            part += [(CONTROL, {"pipeline": name, "reset": "gone"}) for name in ("ships", "colours")]
        parts.append(part + [message("coin", times[-1], key=f"bell{number}-{n}", value=True) for n in range(BELLS)])
    return parts


def until(condition, *processes):
    deadline = time.monotonic() + 600  # a first compilation on a busy machine
    while not condition():
        assert all(process.poll() is None for process in processes), "a process has ended"
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Client:
    """Feeds a broker, and keeps the estimates and events that it hears."""

    def __init__(self, port):
        self.url, self.status, self.estimates, self.events = f"mqtt://127.0.0.1:{port}", None, [], []
        self.mqtt = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.mqtt.on_message = self._hear
        self.mqtt.connect("127.0.0.1", port)
        self.mqtt.subscribe([(f"kalmix/{topic}", 1) for topic in ("status", "out/#", "events/#")])
        self.mqtt.loop_start()

    def _hear(self, _client, _data, heard):
        if heard.topic == "kalmix/status":
            self.status = heard.payload
        else:
            (self.events if heard.topic.startswith("kalmix/events/") else self.estimates).append(heard.payload)

    def send(self, part, receiver):
        until(lambda: self.status == b"online", receiver)
        for sent in [self.mqtt.publish(topic, json.dumps(each), 1) for topic, each in part]:
            sent.wait_for_publish(60)

    def await_end(self, part, *processes):
        for _, bell in part[-BELLS:]:
            until(lambda key=bell["key"]: f'"{key}"'.encode() in b"".join(self.estimates), *processes)


@contextmanager
def broker(scratch):
    port, settings = free_port(), scratch / "mosquitto.conf"
    settings.write_text(
        f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\nallow_anonymous true\n"
        "max_queued_messages 100000000\nset_tcp_nodelay true\nlog_type error\n"
    )
    with running(MOSQUITTO, "-c", settings) as process:
        until(lambda: is_open(port), process)
        client = Client(port)
        try:
            yield client
        finally:
            client.mqtt.disconnect()
            client.mqtt.loop_stop()


def through_daemon(config, state, part, linger=0, kill=False):
    """The estimates and the events, as lines. It ticks, prunes and notes its progress only if it lingers."""
    with (
        broker(state.parent) as client,
        running(*KALMIX, "run", config, "--broker", client.url, "--state", state, "--http", "none") as daemon,
    ):
        client.send(part, daemon)
        client.await_end(part, daemon)
        time.sleep(linger)
        if not kill:
            stop(daemon)
    return client.estimates, client.events


def through_jetstream(config, store, part, then=None):
    """The estimates and the events. `then` is bridged once the worker has stopped."""
    port = free_port()
    with broker(store.parent) as client, running(NATS, "-js", "-sd", store, "-a", "127.0.0.1", "-p", port) as server:
        until(lambda: is_open(port), server)
        options = config, "--broker", client.url, "--nats", f"nats://127.0.0.1:{port}"
        with running(*KALMIX, "bridge", *options) as bridge, running(*KALMIX, "work", *options) as worker:
            client.send(part, bridge)
            client.await_end(part, bridge, worker)
            stop(worker)
            if then:
                client.send(then, bridge)
                time.sleep(5)  # nothing says when the bridge has stored them
            stop(bridge)
        server.terminate()
        server.wait(60)
    return client.estimates, client.events


def through_engine(engine, part):
    estimates, events = [], []
    engine.on_event = events.append
    for topic, each in part:
        if topic == CONTROL:
            engine.reset(each["pipeline"], each["reset"])
        else:
            estimates += engine.feed(each | {"pipeline": topic.rpartition("/")[2]})
    return [[json.dumps(each, separators=(",", ":")).encode() for each in some] for some in (estimates, events)]


def kalmix(*arguments):
    return subprocess.check_output([*KALMIX, *map(str, arguments)])


def archive(folder, target):
    def neutral(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=START, deep=False)

    with tarfile.open(target / f"{folder.name}.tar.xz", "w:xz") as tar:
        tar.add(folder, folder.name, filter=neutral)


def write(target, scratch):
    target.mkdir()
    config = Path(shutil.copy(Path(__file__).with_name("config.toml"), target))
    first, second, third = parts = stream()
    (target / "messages.json.xz").write_bytes(lzma.compress(json.dumps(parts).encode()))
    (answers := scratch / "answers").mkdir()

    def keep(sample, heard):
        for ending, lines in zip(("jsonl", "events.jsonl"), heard, strict=True):
            (answers / f"{sample}.{ending}").write_bytes(b"".join(line + b"\n" for line in lines))

    through_engine(engine := Engine.from_file(config), first + second)
    np.savez(saved := io.BytesIO(), **engine.snapshot())
    (target / "snapshot.npz.xz").write_bytes(lzma.compress(saved.getvalue()))
    keep("snapshot", through_engine(engine, third))

    (tight := scratch / "tight.toml").write_text(config.read_text().replace("max_days = 36500", "max_days = 1e-6"))
    through_daemon(config, scratch / "clean", first + second, linger=3)
    through_daemon(tight, scratch / "pruned", first, linger=3)
    through_daemon(config, scratch / "pruned", second)
    assert len(kalmix("export", scratch / "pruned").splitlines()) == len(second)
    through_daemon(config, scratch / "killed", first)
    through_daemon(config, scratch / "killed", second, linger=3, kill=True)
    for name in FOLDERS:
        archive(state := scratch / name, target)
        (answers / f"{name}.replay.jsonl").write_bytes(kalmix("replay", config, state))
        (answers / f"{name}.export.jsonl").write_bytes(kalmix("export", state))
        keep(name, through_daemon(config, state, third))

    through_jetstream(config, store := scratch / "jetstream", first, then=second)
    archive(store, target)
    keep("jetstream", through_jetstream(config, store, third))

    (coin := scratch / "coin.toml").write_text('[pipelines.coin]\nkind = "drift"\n')
    tosses = [each for topic, each in first + second if topic.endswith("/coin")]
    (log := scratch / "coin.jsonl").write_text(
        "".join(json.dumps({name: each[name] for name in ("time", "key", "value")}) + "\n" for each in tosses)
    )
    kalmix("pack", coin, log, "-o", target / "packed.kmx")
    (answers / "packed.jsonl").write_bytes(kalmix("unpack", target / "packed.kmx"))
    archive(answers, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Path(sys.argv[1]), Path(folder))
