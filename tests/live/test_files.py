"""The daemon with files for its input and output."""

import json
import os
import shutil
import subprocess
from contextlib import closing

import aiomqtt
import pytest

from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.output import Appender
from tests.live.harness import daemon, until
from tests.live.operating import coins, endpoint, get, heads, heard, kalmix, lines_of, logged, online


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize(("name", "how"), [("in.jsonl", "rename"), ("in.csv", "copytruncate")])
async def test_every_line_counts_once_through_kills_and_rotations(started, tmp_path, name, how):
    log, out, count = tmp_path / name, tmp_path / "out.jsonl", 0
    row = "a,1,{}\n" if name == "in.csv" else '{{"key": "a", "value": 1, "n": {}}}\n'
    log.write_text("key,value,n\n" if name == "in.csv" else "")

    def write(lines):
        nonlocal count
        append(log, "".join(row.format(n) for n in range(count, count + lines)))
        count += lines

    def rotate():
        if how == "rename":
            log.rename(f"{log}-{count}")
        else:
            shutil.copy(log, f"{log}-{count}")
            os.truncate(log, 0)

    # The same file, spelt in two ways, is read once.
    again = tmp_path / ".." / tmp_path.name / name
    process = started(daemon(tmp_path, coins(tmp_path), "none", "--follow", log, "--follow", again, "-o", out))
    for _ in range(2):
        size = out.stat().st_size if out.exists() else 0
        write(15_000)
        await until(lambda size=size: out.exists() and out.stat().st_size > size + 1)
        process.kill()
        write(10)
        rotate()
        write(10)
        process.start()
        await until(lambda: f'"seq":{count},' in out.read_text())
    rotate()
    write(10)
    await until(lambda: f'"seq":{count},' in out.read_text())
    assert process.stop() == 0

    replayed = kalmix("replay", tmp_path / "config.toml", tmp_path / "state").stdout.splitlines()
    assert [heads(json.loads(line)) for line in replayed] == list(range(1, count + 1))
    assert set(replayed) <= set(out.read_text().splitlines())  # a kill may repeat lines there, or cut one short
    exported = kalmix("export", tmp_path / "state").stdout.splitlines()
    assert [int(json.loads(json.loads(line)["payload"])["n"]) for line in exported] == list(range(count))


async def test_with_no_broker_rejections_are_logged(started, tmp_path):
    log, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    process = started(daemon(tmp_path, coins(tmp_path), "none", "--follow", log, "-o", out, "--http", "0"))
    assert get(f"{await endpoint(process)}/readyz")[0] == 200
    await logged(process, "does not exist yet")
    append(log, "{\n" + "x" * 2 * MOST_BYTES + '\n{"value": 1}\n')
    await until(lambda: lines_of(out))
    assert process.stop() == 0
    assert [line["rejection"]["reason"] for line in lines_of(process.log) if "rejection" in line] == [
        "malformed",
        "too_large",
    ]
    assert [heads(estimate) for estimate in lines_of(out)] == [1]


def test_standard_output_holds_only_estimates_and_may_be_closed(tmp_path):
    log = tmp_path / "in.jsonl"
    log.write_text('nonsense\n{"value": 1}\n')
    command = daemon(tmp_path, coins(tmp_path), "none", "--follow", log, "-o", "-").command
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert heads(json.loads(process.stdout.readline())) == 1
            process.stdout.close()
            append(log, '{"value": 1}\n')
            assert process.wait(120) == 1
            assert process.stderr.read().endswith("kalmix: standard output was closed\n")
        finally:
            process.kill()


async def test_publish_interval_thins_the_topic_and_not_the_file(mosquitto, started, tmp_path):
    out = tmp_path / "out.jsonl"
    process = started(daemon(tmp_path, coins(tmp_path, "publish_interval = 3600.0"), mosquitto.url, "-o", out))
    async with aiomqtt.Client("127.0.0.1", mosquitto.port) as client:
        await online(client)
        await client.subscribe("kalmix/out/#", 1)
        await client.publish("kalmix/in/coin/a", "[1, 1, 1]", 1)
        assert heads(json.loads(await heard(client))) == 1
        out.rename(tmp_path / "out.1")
        await client.publish("kalmix/in/coin/a", "[1, 1]", 1)
        await until(lambda: len(lines_of(out)) == 2)
        assert process.stop() == 0
        assert heads(json.loads(await heard(client))) == 5
    assert [list(map(heads, lines_of(path))) for path in (tmp_path / "out.1", out)] == [[1, 2, 3], [4, 5]]


def test_an_output_file_that_was_cut_short_truncated_or_removed(tmp_path):
    out = tmp_path / "out"
    out.write_text("cut")
    with closing(Appender(out)) as appender:
        appender.write(b"a\n")
        assert out.read_text() == "cut\na\n"
        for rotate in (lambda: os.truncate(out, 0), out.unlink):
            rotate()
            appender.write(b"b\n")
            assert out.read_text() == "b\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "give --output, and --follow"),
        (["--follow", "in.jsonl", "-o", "./in.jsonl"], "is an input"),
        (["--follow", "in.jsonl", "-o", "in.1.jsonl"], "is an input"),
        (["--follow", "in.jsonl", "-o", "absent/out.jsonl"], "absent/out.jsonl: No such file"),
    ],
)
def test_mistakes_stop_the_start(tmp_path, options, complaint):
    words = ["run", coins(tmp_path), "--broker", "none", "--http", "none", "--state", "state", *options]
    result = kalmix(*words, cwd=tmp_path)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not (tmp_path / "state").exists()
