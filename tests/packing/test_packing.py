"""`kalmix pack` and `unpack`."""

import json
import lzma
from datetime import datetime, timedelta

import numpy as np
import pytest

from kalmix.config import load_config
from kalmix.errors import KalmixError
from kalmix.packing import archive, commands
from kalmix.replay.command import Options, replay
from tests.support import ROOT, engine

RATES = [1 / 16, 1 / 128]
DOORS = """
[pipelines.doors]
kind = "hypothesis"
prior = { in = 0.5, out = 0.5 }
half_life = 600
subscribe = "home/+"
fields = { key = "Room", value = "state.now", time = %s }
sensors.a.likelihood = { on = { in = 0.7, out = 0.2 }, off = { in = 0.3, out = 0.8 } }
sensors.b = { reports = "state", likelihood = { on = { in = 0.6, out = 0.1 }, off = { in = 0.4, out = 0.9 } } }
"""
TIMES = {
    "iso": ('"at"', lambda t: t.isoformat()),
    "formatted": (
        '{ from = "at", format = "%d/%m/%Y %H:%M:%S", zone = "Europe/Paris" }',
        lambda t: f"{t:%d/%m/%Y %H:%M:%S}",
    ),
    "ms": ('{ from = "at", unit = "ms" }', lambda t: round(t.timestamp() * 1000)),
    "ns": ('"at"', lambda t: round(t.timestamp()) * 10**9 + 123456789),
    "thirds": ('"at"', lambda t: t.minute / 3 + t.hour * 20),
}


def door_messages(spell):
    rng = np.random.default_rng(0)
    return [
        {
            "at": spell(datetime(2024, 3, 1) + timedelta(seconds=61.25 * row)),
            "Room": ["hall", "007", 7, "küche"][rng.integers(4)],
            "sensor": "ab"[rng.integers(2)],
            "state.now": ["on", "off", True, "unknown", "junk", None][rng.integers(6)],
            "message_id": row // 2,
        }
        for row in range(300)
    ]


def written(messages, form):
    if form == "csv":
        return "\n".join(",".join(map(str, row)) for row in [messages[0], *(each.values() for each in messages)])
    if form == "capture":
        messages = [
            {"tst": 1.7e9 + at, "topic": f"home/{each.pop('Room')}", "payload": each}
            for at, each in enumerate(messages)
        ]
    return "\n".join(map(json.dumps, messages))


@pytest.mark.parametrize("form", ["csv", "jsonl", "capture"])
@pytest.mark.parametrize("times", TIMES)
def test_an_unpacked_log_replays_to_the_same_estimates(tmp_path, times, form):
    config, log, packed, unpacked = (
        tmp_path / n for n in ("c.toml", f"a.{form.replace('capture', 'jsonl')}", "p", "b.jsonl")
    )
    config.write_text(DOORS % TIMES[times][0])
    log.write_text(written(door_messages(TIMES[times][1]), form))
    commands.pack(config, log, packed, huffman=times == "ms", log_format=None)
    commands.unpack(packed, unpacked)
    outputs = [tmp_path / "1.jsonl", tmp_path / "2.jsonl"]
    for source, output in zip((log, unpacked), outputs, strict=True):
        replay(Options(config, [source], output))
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    assert outputs[0].read_bytes().count(b"\n") > 150


def sticky(count, keys):
    rng = np.random.default_rng(1)
    values = (rng.random((count // keys, keys)) < 0.02).cumsum(axis=0) % 2
    return archive.Log(
        {"value": values.ravel().tolist()}, {"key": list(range(keys)) * (count // keys)}, {"time": list(range(count))}
    )


def test_the_coded_values_cost_their_surprise_and_the_file_beats_xz():
    log = sticky(20_000, 4)
    columns = log.serials | log.sources | log.values
    packed, coded = archive.pack(log, RATES, huffman=False)
    assert 8 * coded == pytest.approx(engine(kind="drift").feed_table(columns)["surprise"].sum(), rel=0.01)
    text = "".join(f"{t},{k},{v}\n" for t, k, v in zip(*columns.values(), strict=True))
    assert len(packed) < len(lzma.compress(text.encode(), preset=9)) / 2
    assert 8 * archive.pack(log, RATES, huffman=True)[1] == len(log)


@pytest.mark.parametrize("coder", ["arithmetic", "huffman"])
def test_a_stored_file_of_version_1_opens(coder):
    log = archive.unpack((ROOT / f"tests/stored/{coder}-1.kmx").read_bytes())
    assert log == archive.Log(
        {"value": [n * n // 50 % 5 for n in range(400)]},
        {"key": ["a", "b"] * 200},
        {"time": [n / 4 for n in range(400)]},
    )


def test_every_cut_and_every_flipped_byte_is_refused():
    packed, _ = archive.pack(sticky(400, 2), RATES, huffman=False)
    for at in range(1, len(packed)):
        with pytest.raises(KalmixError, match="cut short"):
            archive.unpack(packed[:at])
        with pytest.raises(KalmixError, match=r"damaged|not a file"):
            archive.unpack(packed[:at] + bytes([packed[at] ^ 16]) + packed[at + 1 :])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(f'{{"value": {n}}}\n' for n in range(300)), "only discrete evidence"),
        ('{"value": 1}\n{"value": \n{"value": 1}\n', "log.jsonl:2"),
        ('{"other": 1}\n', "no message has value"),
    ],
)
def test_a_log_that_cannot_be_packed_whole_is_refused(tmp_path, text, message):
    (tmp_path / "c.toml").write_text('pipelines.a.kind = "drift"')
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(KalmixError, match=message):
        commands.pack(tmp_path / "c.toml", tmp_path / "log.jsonl", tmp_path / "p", False, None)
    assert not (tmp_path / "p").exists()


@pytest.mark.parametrize(
    "settings",
    [
        'input.encoding = "cp1252"\npipelines.a.kind = "drift"',
        'input.encoding = "utf-16"\npipelines.a.kind = "drift"',
        'pipelines.a.kind = "drift"\npipelines.b = { kind = "drift", fields.time.zone = "Asia/Tokyo" }',
    ],
    ids=["cp1252", "utf-16", "two zones"],
)
def test_one_config_reads_the_log_and_its_unpacked_copy_alike(tmp_path, settings):
    config, log, packed, unpacked = (tmp_path / name for name in ("c.toml", "a.csv", "p", "b.jsonl"))
    config.write_text(settings)
    log.write_text("time,key,value\n2024-03-01T08:00,küche,1\n", load_config(config).input.encoding)
    commands.pack(config, log, packed, huffman=False, log_format=None)
    commands.unpack(packed, unpacked)
    for source in (log, unpacked):
        replay(Options(config, [source], source.with_suffix(".ndjson")))
    assert (tmp_path / "a.ndjson").read_bytes() == (tmp_path / "b.ndjson").read_bytes()
