"""The state folder: damage, the lock, limits, replay and changes of config."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from kalmix import Engine
from kalmix.adapters.transport.mqtt import Delivery
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.config import parse_config
from kalmix.errors import KalmixError
from kalmix.live.recording import replay_state
from kalmix.live.state_folder import StateFolder
from tests.live import scenario
from tests.live.harness import kalmix

DAY = 86400
LAB = """
[pipelines.lab]
kind = "hypothesis"
prior = { yes = 0.5, no = 0.5 }
sensors.test.likelihood.positive = { yes = 0.8, no = 0.2 }
"""
THREE_WAYS = LAB.replace("no = 0.5", "no = 0.25, maybe = 0.25").replace("no = 0.2 ", "no = 0.2, maybe = 0.2 ")
POSITIVE = ("kalmix/in/lab", b'{"sensor": "test", "value": "positive"}')


def parsed(text):
    return parse_config(tomllib.loads(text))


def run(config, folder, messages, now=0, on_change="stop", retained=False, resumed=True):
    """A daemon's life, ended by a crash. Returns the estimates of these messages."""
    lines = []
    with closing(StateFolder(parsed(config), folder, now, on_change)) as store:
        for start in range(0, len(messages), 100):
            store.processor.ready.clear()
            store.receive([Delivery(*m, 0, False, retained) for m in messages[start : start + 100]], resumed, now)
            lines += [
                publication.payload for publication in store.processor.ready if "/events/" not in publication.topic
            ]
            store.processor.ready.clear()
            store.note_progress()
            store.write()
            while store.tidy(now):
                pass
    return lines


def replayed(config, folder):
    said = []
    outcomes = replay_state(folder, Engine(parsed(config)), said.append)
    return [line for outcome in outcomes for line in JsonWriter().lines(outcome.estimates)], " ".join(said)


def belief(lines):
    return json.loads(lines[-1])["posterior"]["yes"]


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 500),
    "a flipped payload": lambda path: execute(
        path, "UPDATE journal SET payload = CAST(replace(payload, 'positive', 'negative') AS BLOB) WHERE position = 7"
    ),
    "a flipped snapshot": lambda path: path.write_bytes(path.read_bytes().replace(b"NUMPY", b"LUMPY")),
    "a config that is not text": lambda path: execute(path, "UPDATE snapshots SET config = NULL"),
    "a missing entry": lambda path: execute(path, "DELETE FROM journal WHERE position = 7"),
    "a missing end": lambda path: execute(path, "DELETE FROM journal WHERE position > 7"),
    "no snapshot": lambda path: execute(path, "DELETE FROM snapshots"),
    "no notes": lambda path: execute(path, "DELETE FROM notes"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_reported_and_left_as_it_is(tmp_path, damage):
    run(LAB, tmp_path, [POSITIVE] * 300)
    DAMAGE[damage](path := tmp_path / "kalmix.db")
    before = path.read_bytes()
    with pytest.raises(KalmixError, match=r"is damaged.*left as it is"):
        run(LAB, tmp_path, [POSITIVE])
    assert path.read_bytes() == before


def test_a_newer_format_is_refused(tmp_path):
    run(LAB, tmp_path, [POSITIVE])
    execute(tmp_path / "kalmix.db", "PRAGMA user_version = 3")
    with pytest.raises(KalmixError, match=r"has format 3.*upgrade"):
        run(LAB, tmp_path, [])


DIE_IN_MIGRATION = """
import os, sys, numpy
from pathlib import Path
from kalmix.adapters.store.writer import Writer

# The first snapshot is too large for SQLite's cache, so part of the change reaches the disk.
Writer(Path(sys.argv[1]), True).migrate(lambda mark, _: os._exit(9) if mark.id > 1 else {"x": numpy.ones(10**6)})
"""


def test_a_migration_is_whole_or_not_at_all(tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "kalmix.db")) as database:
            return database.execute("PRAGMA user_version").fetchone()[0], [*database.iterdump()]

    changed = LAB.replace("0.8", "0.80001")
    live = run(LAB, tmp_path, [POSITIVE]) + run(changed, tmp_path, [POSITIVE])
    execute(tmp_path / "kalmix.db", "PRAGMA user_version = 1")
    before = stored()
    assert subprocess.run([sys.executable, "-c", DIE_IN_MIGRATION, tmp_path]).returncode == 9
    assert (tmp_path / "kalmix.db-wal").stat().st_size > 10**6
    with pytest.raises(KalmixError, match="Nothing has been touched"):
        run(THREE_WAYS, tmp_path, [])
    assert replayed(changed, tmp_path)[0] == live
    assert stored() == before
    assert belief(run(changed, tmp_path, [POSITIVE])) == pytest.approx(64 / 65, abs=1e-4)
    assert stored()[0] == 2


def test_a_second_daemon_is_refused(tmp_path):
    (config := tmp_path / "config.toml").write_text(LAB)
    with closing(StateFolder(parsed(LAB), tmp_path, 0)):
        second = kalmix("run", config, "--state", tmp_path, "--broker", "none", "--follow", tmp_path / "log", "-o", "-")
    assert second.returncode == 1
    assert b"another daemon is using" in second.stderr and b"Traceback" not in second.stderr


@pytest.mark.parametrize(("limit", "pause"), [("max_megabytes = 2", 0), ("max_megabytes = 0.001", 0), ("", 9 * DAY)])
def test_limits_leave_what_recovery_and_replay_need(tmp_path, limit, pause):
    config, messages, live = f"{scenario.CONFIG}[journal]\nfsync = false\n{limit}", scenario.stream(16_000, 4, 0), []
    for life in range(8):
        live += run(config, tmp_path, messages[2000 * life : 2000 * (life + 1)], 1.8e9 + life * pause)
    assert live == scenario.uninterrupted(parsed(config), messages)[1]
    lines, said = replayed(config, tmp_path)
    assert "pruned" in said and len(lines) < len(live) and lines == live[len(live) - len(lines) :]
    if pause:
        assert len(lines) >= 8000  # all that is under 30 days old
    elif limit.endswith("2"):
        assert lines and (tmp_path / "kalmix.db").stat().st_size <= 2_000_000


def test_a_lowered_size_limit_gives_space_back(tmp_path):
    run(LAB, tmp_path, [POSITIVE] * 5000)
    assert (tmp_path / "kalmix.db").stat().st_size > 400_000
    run(LAB + "[journal]\nmax_megabytes = 0.1", tmp_path, [POSITIVE])
    assert (tmp_path / "kalmix.db").stat().st_size <= 100_000


def test_a_retained_message_counts_when_it_is_new(tmp_path):
    other = (POSITIVE[0], b'{"sensor": "test", "value": "positive", "n": 2}')
    counted = [len(run(LAB, tmp_path, [m], retained=True, resumed=False)) for m in (POSITIVE, POSITIVE, other, other)]
    assert counted == [1, 0, 1, 0]


def test_new_likelihoods_and_sensors_keep_the_belief(tmp_path):
    changed = LAB.replace("sensors.", "sensors.added.likelihood.on = { yes = 0.6, no = 0.4 }\nsensors.")
    changed = changed.replace("yes = 0.8, no = 0.2", "yes = 0.9, no = 0.1")
    live = run(LAB, tmp_path, [POSITIVE]) + run(changed, tmp_path, [POSITIVE])
    assert belief(live) == pytest.approx(36 / 37)
    assert replayed(changed, tmp_path) == (live, "")
    lines, said = replayed(LAB, tmp_path)
    assert belief(lines) == pytest.approx(16 / 17) and "another config" in said


def test_new_sigmas_keep_the_tracks(tmp_path):
    messages, changed = scenario.stream(1000, 5, 0), scenario.CONFIG.replace("range = 30.0", "range = 30.001")
    live = run(scenario.CONFIG, tmp_path, messages[:900]) + run(changed, tmp_path, messages[900:])
    _, unchanged = scenario.uninterrupted(parsed(scenario.CONFIG), messages)
    assert live != unchanged
    ours, theirs = ([json.loads(line).get("x", 0) for line in lines] for lines in (live, unchanged))
    assert ours == pytest.approx(theirs, abs=0.1)
    assert replayed(changed, tmp_path) == (live, "")


@pytest.mark.parametrize(("choice", "expected"), [("rebuild", 64 / 65), ("reset", 4 / 5)])
def test_other_hypotheses_need_a_choice(tmp_path, choice, expected):
    coin, toss = '[pipelines.coin]\nkind = "proportion"', ("kalmix/in/coin", b"1")
    live = run(LAB + coin, tmp_path, [toss, POSITIVE, POSITIVE])
    execute(tmp_path / "kalmix.db", "DELETE FROM notes WHERE name = 'published'")  # so the old ones are made again
    with pytest.raises(KalmixError, match=r"(?s)lab: hypotheses.*--on-change rebuild.*--on-change reset"):
        run(THREE_WAYS + coin, tmp_path, [])
    live += run(THREE_WAYS + coin, tmp_path, [toss, POSITIVE], on_change=choice)
    assert json.loads(live[3])["parameters"]["alpha"] == 3
    assert "maybe" in json.loads(live[-1])["posterior"]
    assert belief(live) == pytest.approx(expected) and json.loads(live[-1])["seq"] == 5
    assert replayed(THREE_WAYS + coin, tmp_path) == (live, "")


def test_the_replay_command_follows_a_change_of_hypotheses(tmp_path):
    live = run(LAB, tmp_path, [POSITIVE]) + run(THREE_WAYS, tmp_path, [POSITIVE], on_change="reset")
    (config := tmp_path / "config.toml").write_text(THREE_WAYS)
    assert kalmix("replay", config, tmp_path).stdout.splitlines() == live


def test_other_modes_keep_the_tracks(tmp_path):
    messages, changed = scenario.stream(1000, 6, 0), scenario.CONFIG.replace("modes.left", "modes.port")
    live = run(scenario.CONFIG, tmp_path, messages[:900]) + run(changed, tmp_path, messages[900:])
    _, unchanged = scenario.uninterrupted(parsed(scenario.CONFIG), messages)
    ours, theirs = ([json.loads(line).get("x", 0) for line in lines] for lines in (live, unchanged))
    assert ours == pytest.approx(theirs, abs=5)
    assert replayed(changed, tmp_path) == (live, "")


def test_a_missing_pipeline_stops_the_daemon(tmp_path):
    run(scenario.CONFIG, tmp_path, scenario.stream(50, 6))
    with pytest.raises(KalmixError, match="no longer in"):
        run(LAB, tmp_path, [])


def test_a_rebuild_reads_each_stretch_as_it_was_recorded(tmp_path):
    renamed = LAB.replace("prior", 'fields.value = "result"\nsubscribe = "lab/#"\nprior')
    latest = THREE_WAYS + 'sensors.test.fields.value = "verdict"\nsensors.test.subscribe = "bench"'
    run(LAB, tmp_path, [POSITIVE, (POSITIVE[0], b'{"sensor": "test", "value": "purple"}')])
    run(renamed, tmp_path, [("lab", b'{"sensor": "test", "result": "positive"}')])
    with closing(StateFolder(parsed(latest), tmp_path, 0, "rebuild")) as store:
        assert "rebuilt from 2 of the journal's messages (rejected: 1 unknown_value)" in store.changes[0]
    assert belief(run(latest, tmp_path, [("bench", b'{"verdict": "positive"}')])) == pytest.approx(64 / 65)


@pytest.mark.parametrize(("limit", "why"), [("", "300 unknown_value"), ("[journal]\nmax_megabytes = 0.001", "none")])
def test_a_rebuild_from_no_message_is_refused(tmp_path, limit, why):
    run(LAB + limit, tmp_path, [POSITIVE] * 300)
    if limit:
        run(LAB + limit, tmp_path, [("kalmix/control", b"{}")] * 1000)  # which push the others out of the journal
    before = (tmp_path / "kalmix.db").read_bytes()
    with pytest.raises(KalmixError, match=rf"(?s)cannot be rebuilt.*lab \(rejected: {why}\)"):
        run(THREE_WAYS.replace("positive", "high"), tmp_path, [], on_change="rebuild")
    assert (tmp_path / "kalmix.db").read_bytes() == before


def test_after_an_upgrade_seq_goes_on_from_what_was_published_and_a_replay_is_exact(tmp_path):
    run(LAB, tmp_path, [POSITIVE] * 2)
    execute(tmp_path / "kalmix.db", """UPDATE notes SET json = '"0.0.1"' WHERE name = 'release'""")
    execute(tmp_path / "kalmix.db", "UPDATE notes SET json = '5' WHERE name = 'published'")  # that release made more
    assert "another release recorded the entries up to 2;" in replayed(LAB, tmp_path)[1]
    live = run(LAB, tmp_path, [POSITIVE]) + run(LAB, tmp_path, [POSITIVE])
    assert [json.loads(line)["seq"] for line in live] == [6, 7]
    lines, said = replayed(LAB, tmp_path)
    assert lines[2:] == live and said.count("another release recorded the entries up to 2;") == 1


READ_WITHOUT_RIGHTS = """
import os, sys, tomllib
from pathlib import Path
from kalmix import Engine
from kalmix.live.recording import export, replay_state

def read(folder):
    engine = Engine(tomllib.loads(sys.argv[1]))
    list(replay_state(Path(folder), engine, print))
    return len(list(export(Path(folder)))), engine.accepted

read(sys.argv[2])  # loads the code, which another user may be unable to read
if os.getuid() == 0:
    os.setuid(65534)
for folder in sys.argv[3:]:
    print(os.access(folder, os.W_OK), *read(folder))
"""


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
def test_a_read_only_copy_can_be_exported_and_replayed(tmp_path):
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        copies = [Path(name, each) for each in ("whole", "without index", "stopped")]
        with closing(StateFolder(parsed(LAB), tmp_path, 0)) as store:
            store.receive([Delivery(*POSITIVE, 0, False, False)] * 3, True, 0)
            store.write()  # which is only in the write-ahead log
            shutil.copytree(tmp_path, copies[0])
            shutil.copytree(tmp_path, copies[1], ignore=shutil.ignore_patterns("*-shm"))
        shutil.copytree(tmp_path, copies[2])
        assert [len([*copy.glob("kalmix.db*")]) for copy in copies] == [3, 2, 1]
        for path in Path(name).rglob("*"):
            path.chmod(0o555)
        done = subprocess.run([sys.executable, "-c", READ_WITHOUT_RIGHTS, LAB, tmp_path, *copies], capture_output=True)
    assert done.stdout.splitlines() == [b"False 3 3"] * 3, done.stderr.decode()
