"""`kalmix backup`, of a real daemon."""

import asyncio
import itertools
import sqlite3
from contextlib import closing

import pytest

from kalmix.adapters.store.backup import back_up
from kalmix.errors import KalmixError
from tests.live.harness import daemon, until
from tests.live.operating import coins, heads, kalmix, lines_of


def query(folder, *statements):
    with closing(sqlite3.connect(folder / "kalmix.db")) as database, database:
        return [database.execute(statement).fetchone() for statement in statements]


def following(folder, config, log):
    return daemon(folder, config, "none", "--follow", log, "-o", folder / "out.jsonl")


async def reaches(folder, seq):
    out = folder / "out.jsonl"
    await until(lambda: out.exists() and f'"seq":{seq},' in out.read_text())


async def test_a_daemon_goes_on_from_a_backup_taken_under_load(started, tmp_path):
    config, log, state, copy = coins(tmp_path), tmp_path / "in.jsonl", tmp_path / "state", tmp_path / "restored/state"
    numbers = itertools.count()

    async def load():
        while True:
            with log.open("a") as file:
                file.writelines(f'{{"value": 1, "n": {next(numbers)}}}\n' for _ in range(10))
            await asyncio.sleep(0.005)

    process, writer = started(following(tmp_path, config, log)), asyncio.create_task(load())
    await reaches(tmp_path, 100)
    state.chmod(0o750)
    result = await asyncio.to_thread(kalmix, "backup", state, "-o", copy)
    assert result.returncode == 0, result.stderr
    sizes = [await asyncio.to_thread(back_up, state, tmp_path / f"more/{number}") for number in range(10)]
    assert sizes == sorted(sizes)
    await reaches(tmp_path, sizes[-1] + 100)
    writer.cancel()
    assert process.stop() == 0

    assert [path.name for path in copy.parent.rglob("*")] == ["state", "kalmix.db"]
    assert copy.stat().st_mode == state.stat().st_mode
    settings = [f"PRAGMA {name}" for name in ("application_id", "user_version", "auto_vacuum", "journal_mode")]
    assert query(copy, *settings) == query(state, *settings)
    total = next(numbers)
    process = started(following(copy.parent, config, log))
    await reaches(copy.parent, total)
    assert process.stop() == 0
    estimates = lines_of(copy.parent / "out.jsonl")
    assert 100 <= int(result.stderr.split()[-1].replace(",", "")) < total
    assert [heads(each) for each in estimates] == list(range(estimates[0]["seq"], total + 1))


async def test_a_backup_neither_replaces_a_store_nor_copies_damage(started, tmp_path):
    log, state, backups = tmp_path / "in.jsonl", tmp_path / "state", tmp_path / "backups"
    log.write_text('{"value": 1}\n')
    process = started(following(tmp_path, coins(tmp_path), log))
    await reaches(tmp_path, 1)
    assert process.stop() == 0
    (backups / "first").mkdir(parents=True)
    back_up(state, backups / "first")
    with pytest.raises(KalmixError, match="already holds a store"):
        back_up(state, backups / "first")
    with pytest.raises(KalmixError, match="not a Kalmix state folder"):
        back_up(tmp_path, backups / "second")
    query(state, "UPDATE journal SET payload = x'00'")
    query(backups / "first", "UPDATE pieces SET bytes = x'00'")
    for damaged in (state, backups / "first"):
        with pytest.raises(KalmixError, match=f"{damaged.name}/kalmix.db is damaged.*checksum"):
            back_up(damaged, backups / "second")
    assert [path.name for path in backups.iterdir()] == ["first"]
