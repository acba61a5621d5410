"""Logs as people save them give the estimates of a clean one."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kalmix import Engine
from kalmix.errors import KalmixError
from tests.adapters.formats.logs import SAMPLES, records, replayed
from tests.support import engine

CLEAN = "time,key,value\n2024-03-25 13:00:00,007,1.5\n2024-03-25 13:00:01,3e4591,-1234.25\n2024-03-26 01:00:02,007,4\n"
ROWS = [row | {"value": float(row["value"])} for row in csv.DictReader(io.StringIO(CLEAN))]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def means(name, content, **settings):
    subject = Engine({"pipelines": {"main": {"kind": "mean"}}, "input": settings})
    return replayed(subject, name, content), dict(subject.rejected)


SAVED = {
    "semicolons.csv": EUROPEAN,
    "grouped.csv": EUROPEAN.replace("1234", "1.234"),
    "grouped in quotes.csv": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "excel.csv": "\ufeffsep=;\r\n" + EUROPEAN.replace("\n", "\r\n"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "title.csv": "Log of the day,,\nExported by a logger, version 2\n\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n", "\n,,\n\n"),
    "names.csv": CLEAN.replace("time,key,value", "Time, KEY ,Value "),
    "row names.csv": "".join(f'"{n}",{line}' if n else line for n, line in enumerate(CLEAN.splitlines(True))),
    "trailing comma.csv": CLEAN.replace("\n", ",\n").replace("value,", "value"),
    "joined.csv": CLEAN.replace("1.5\n", "1.5\ntime,key,value\n"),
    "notes.csv": CLEAN.replace("\n", ',"two\nlines"\n').replace('value,"two\nlines"', "value,note"),
    "day first.csv": CLEAN.replace("2024-03-25", "25/03/2024").replace("2024-03-26", "26/03/2024"),
    "month first.csv": CLEAN.replace("2024-03-25 13:00:00", "3/25/2024 1:00:00 PM").replace(
        "2024-03-25 13", "3/25/24 13"
    ),
    "slashes.csv": CLEAN.replace("2024-03-", "2024/3/"),
    "no extension": CLEAN,
    "lines.jsonl": LINES,
    "capitals.jsonl": LINES.replace('"value"', '"Value"', 2),
    "lines.json": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(ROWS),
    "unclosed.json": json.dumps(ROWS)[:-1] + ', {"time": "2024',
    "pretty.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "zipped.json.gz": gzip.compress(json.dumps(ROWS).encode()),
    "table.parquet": parquet(ROWS),
    "verbose.txt": "".join(f"kalmix/in/main/{row['key']} {json.dumps(row | {'key': None})}\n" for row in ROWS),
    "capture.jsonl": "".join(
        json.dumps(
            {"tst": row["time"] + "Z+0000", "topic": f"kalmix/in/main/{row['key']}", "payload": str(row["value"])}
        )
        + "\n"
        for row in ROWS
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_estimates_as_from_a_clean_file(name):
    expected = means("clean.csv", CLEAN)
    assert [json.loads(line)["key"] for line in expected[0]] == ["007", "3e4591", "007"]
    assert means(name, SAVED[name]) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN + "2024-03-26 01:00:0"),
        ("a.csv", CLEAN.replace("1.5\n", '1.5\n"stray,quote\n')),
        ("a.jsonl", LINES + '{"time": 17'),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-4]),
    ],
)
def test_a_bad_line_is_counted_and_skipped(name, content):
    assert means(name, content) == (means("clean.csv", CLEAN)[0], {"malformed": 1})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("time,value\n01/02/2024 10:00,1\n", '`format = "%d/%m/%Y %H:%M"`'),
        ("1,2\n3,4\n", "no header row"),
        ("time,value,value\n1,2,3\n", "two columns are named `value`"),
        (CLEAN.encode("utf-16"), "`encoding`"),
    ],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_setting(content, words):
    with pytest.raises(KalmixError, match=words):
        means("a.csv", content)


def test_the_settings_that_those_messages_name():
    expected = means("clean.csv", CLEAN)
    assert means("a.csv", CLEAN.encode("utf-16"), encoding="utf-16") == expected
    assert means("a.csv", CLEAN.partition("\n")[2], columns=["time", "key", "value"]) == expected
    assert means("a.csv", 'value\n"1,234"\n')[1] == {"bad_value": 1}
    assert [json.loads(means("a.csv", 'value\n"1,234"\n', decimal=mark)[0][0])["mean"] for mark in ".,"] == [
        1234,
        1.234,
    ]


def test_one_bare_column_is_the_value():
    assert json.loads(means("readings.txt", "1.5e+00\n2.5e+00\n")[0][-1])["mean"] == 2


KEYS = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufffd\ufeff"), min_size=1, max_size=8
)


@given(st.lists(st.tuples(KEYS, st.floats(-1e9, 1e9)), min_size=1, max_size=20), st.sampled_from(",;\t"))
def test_any_table_reads_alike_in_every_format(pairs, delimiter):
    rows = [{"time": float(time), "key": key, "value": value} for time, (key, value) in enumerate(pairs)]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    expected = means("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert len(expected[0]) == len(rows)
    assert [means("a.csv", text.getvalue()), means("a.json", json.dumps(rows)), means("a.parquet", parquet(rows))] == [
        expected
    ] * 3


WHOLE = SAVED | {path.name: path.read_bytes() for path in SAMPLES.iterdir()}
WHOLE["a.gpx"] = (
    '<gpx><trk><trkseg><trkpt lat="1" lon="2"><time>2024-01-01T00:00:00Z</time></trkpt></trkseg></trk></gpx>'
)


@pytest.mark.parametrize("name", WHOLE)
@given(data=st.data())
def test_no_damage_crashes_a_reader(name, data):
    content = WHOLE[name].encode() if isinstance(WHOLE[name], str) else WHOLE[name]
    start = data.draw(st.integers(0, len(content)))
    damaged = (
        content[:start]
        + data.draw(st.binary(max_size=3))
        + content[start + data.draw(st.sampled_from([0, 1, 9, 9999])) :]
    )
    with suppress(KalmixError):
        found, _ = records(name, damaged, **({"format": "ais"} if name == "ais.nmea" else {}))
        assert all(isinstance(record, dict) for record in found)


def test_a_capture_is_routed_by_topic_and_parts_of_it_are_fields():
    fields = {"key": {"topic": [1, -1]}}
    subject = Engine(
        {"pipelines": {"a": {"kind": "mean", "subscribe": "a/#", "fields": fields}, "b": {"kind": "proportion"}}}
    )
    estimates = map(json.loads, replayed(subject, "-", "a/x/y/z 21.5\nkalmix/in/b/room on\nelse/where 1\n"))
    assert [(e["pipeline"], e["key"]) for e in estimates] == [("a", "x/z"), ("b", "room")]
    assert subject.rejected == {"no_pipeline": 1}


@pytest.mark.parametrize(
    ("source", "row"),
    [
        ({"zone": "Europe/Paris"}, {"time": "2024-02-01 11:00"}),
        ({"format": "%d/%m/%Y %H:%M"}, {"time": "01/02/2024 10:00"}),
        ({"format": "%Y%m%d%H"}, {"time": 2024020110}),
        ({"date": "day"}, {"day": "2024-02-01", "time": "10:00:00"}),
    ],
)
def test_time_formats_and_zones(source, row):
    assert engine(kind="mean", fields={"time": source}).feed(row | {"value": 1})[0]["time"] == 1706781600
