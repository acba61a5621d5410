"""The command line, as a user runs it."""

import json
import subprocess
import sys

import pytest

from benchmarks import workload
from kalmix import Engine
from tests.support import feed_all


def kalmix(*words, **options):
    return subprocess.run([sys.executable, "-m", "kalmix", *map(str, words)], capture_output=True, text=True, **options)


def as_lines(messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def as_csv(messages):
    return "".join(",".join(map(str, row)) + "\n" for row in [messages[0], *(m.values() for m in messages)])


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def mean(write):
    return write("mean.toml", '[pipelines.m]\nkind = "mean"')


def test_every_way_in_gives_the_same_bytes(write, tmp_path):
    messages = workload.messages(3000, 1)
    text = kalmix("replay", workload.CONFIG, write("a.jsonl", as_lines(messages))).stdout
    assert list(map(json.loads, text.splitlines()))[:50] == feed_all(Engine.from_file(workload.CONFIG), messages[:50])
    halves = write("even.csv", as_csv(messages[::2])), write("odd.jsonl", as_lines(messages[1::2]))
    assert kalmix("replay", workload.CONFIG, *halves).stdout == text
    kalmix("replay", workload.CONFIG, "-", "-o", tmp_path / "out.jsonl", "--speed", 10_000, input=as_csv(messages))
    assert (tmp_path / "out.jsonl").read_text() == text


def test_bad_lines_are_counted_with_their_numbers(write, mean, tmp_path):
    lines = [
        '{"value": 1}',
        "",
        "not json",
        '{"value": NaN}',
        '{"value": "x"}',
        "[" * 5000,
        "x" * 2_000_000,
        '{"value": 3}',
    ]
    run = kalmix("replay", mean, write("in.jsonl", "\n".join(lines)), "--rejects", tmp_path / "bad.jsonl")
    assert (run.returncode, json.loads(run.stdout.splitlines()[-1])["mean"]) == (0, 2)
    assert "in.jsonl:5: bad_value: `value` is 'x'" in run.stderr
    assert "2 messages accepted, 5 rejected (3 malformed, " in run.stderr
    rejects = map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines())
    assert sorted(int(rejection["source"].rpartition(":")[2]) for rejection in rejects) == [3, 4, 5, 6, 7]


def test_a_run_that_accepts_nothing_fails_and_keeps_the_earlier_result(write, mean):
    earlier = write("out.jsonl", "earlier")
    run = kalmix("replay", mean, write("in.csv", "a,b\n1,2\n"), "-o", earlier)
    assert (run.returncode, earlier.read_text()) == (1, "earlier")
    assert "no value for value; the message has a, b" in run.stderr


def test_mistakes_get_no_traceback(write, mean):
    log = write("in.jsonl", '{"value": 1}')
    for words, expected in [
        (("replay", mean, "absent.csv"), "absent.csv: No such file"),
        (("replay", mean, log, "-o", log), "is an input"),
        (("check", write("bad.toml", "[pipelines.m]\nkind = 'maen'")), "did you mean `mean`?"),
    ]:
        run = kalmix(*words)
        assert run.returncode == 1
        assert expected in run.stderr
        assert "Traceback" not in run.stderr


def test_estimates_stream_out_before_the_input_ends(mean):
    command = [sys.executable, "-m", "kalmix", "replay", mean, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b'{"value": 4}\n')
        assert json.loads(child.stdout.readline())["mean"] == 4


def test_check_shows_how_messages_are_read(write):
    shown = kalmix(
        "check", workload.CONFIG, write("in.jsonl", '{"time": 1700000000000, "key": "a", "r2": 5, "snr": 3}')
    ).stdout
    assert "key 'a', time 2023-11-14 22:13:20.000 UTC\n  sensor rx2: range = 5\n  not used: 'snr'" in shown


def test_a_classifiers_summary_names_a_feature_that_never_came(write):
    config = write("c.toml", '[pipelines.c]\nkind = "classifier"\nfeatures = ["size", "wieght"]\nclasses = ["a", "b"]')
    run = kalmix("replay", config, write("log.csv", "size,weight,label\n1,2,a\n2,3,b\n"))
    assert "of 2 labels" in run.stderr and "had the feature `wieght`" in run.stderr and "`size`" not in run.stderr
    scores = json.loads(kalmix("score", write("out.jsonl", run.stdout)).stdout)["c"]
    assert (scores["judged"], scores["accuracy"]) == (2, json.loads(run.stdout.splitlines()[-1])["accuracy"])
