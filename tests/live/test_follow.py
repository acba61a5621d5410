"""Following a log, in one process. A restart is a new source, given the cursor that the daemon would have stored."""

import json
import os
import random
import shutil
from dataclasses import replace

import pytest

from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.logs import read_log
from kalmix.adapters.formats.payloads import MOST_BYTES
from kalmix.adapters.store.journal import Kind
from kalmix.errors import KalmixError
from kalmix.live.sources import FileSource
from tests.adapters.formats.logs import SAMPLES

HINTS = Hints(frozenset({"time", "key", "value"}), frozenset({"value"}), frozenset({"time"}))


class Log:
    def __init__(self, path, hints=HINTS):
        self.hints, self.now = hints, 0.0
        self.path, self.notes, self.source, self.clock = path, {}, None, 10**9

    def write(self, text, path=None):
        with (path or self.path).open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        self.stamp(path or self.path)

    def stamp(self, path):
        """Files of a real log are not written within one tick of the file system's clock."""
        self.clock += 1
        os.utime(path, (self.clock, self.clock))

    def old(self, number):
        return self.path.with_name(f"{self.path.name}.{number}")

    def rotate(self, how):
        for number in range(len(list(self.path.parent.iterdir())), 0, -1):
            if self.old(number).exists():
                self.old(number).rename(self.old(number + 1))
        if how == "rename":
            self.path.rename(self.old(1))
        else:
            self.stamp(shutil.copy(self.path, self.old(1)))
            os.truncate(self.path, 0)
        self.write("")

    def restart(self):
        if self.source:
            self.source.close()
        self.source = FileSource(self.path, json.loads(json.dumps(self.notes)), self.hints)
        self.notes[self.source.name] = self.source.cursor()

    def entries(self):
        found = []
        for _ in range(30):
            self.now += 1
            if entries := self.source.poll(self.now):
                found += entries
                self.notes[self.source.name] = self.source.cursor()
        return found

    def read(self):
        """Each message, or the start of a line that is none."""
        return [entry.payload.decode().rpartition("\n")[2] for entry in self.entries()]


@pytest.fixture
def log(tmp_path, request):
    log = Log(tmp_path / getattr(request, "param", "in.jsonl"))
    log.restart()
    yield log
    log.source.close()


@pytest.mark.parametrize("how", ["rename", "copytruncate"])
@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_writes_rotations_and_restarts(log, how, seed):
    chance, written, read = random.Random(seed), [], []
    log.write("")
    for _ in range(80):
        action = chance.choice(["write", "write", "rotate", "restart", "read"])
        if action == "write":
            written.append(line := f'{{"{len(written)}":"{"x" * chance.choice([0, 30, 3000])}"}}')
            cut = chance.randrange(len(line) + 1)
            log.write(line[:cut])
            read += log.read() if chance.random() < 0.3 else []
            log.write(line[cut:] + "\n")
        elif action == "rotate":
            log.rotate(how)
        elif action == "restart":
            log.restart()
        else:
            read += log.read()
    assert read + log.read() == written


def test_a_writer_that_still_holds_the_renamed_file(log):
    log.write("a\nb")
    assert log.read() == ["a"]
    log.rotate("rename")
    assert log.read() == []
    log.write("c\nunended", log.old(1))
    log.write("d\n")
    assert log.read() == ["bc", "unended", "d"]


@pytest.mark.parametrize("length", [MOST_BYTES + 1, 3 * MOST_BYTES])
def test_a_line_over_the_limit_is_one_rejection(log, length):
    log.write("{}\n" + " " * length)
    assert [entry.kind for entry in log.entries()] == [Kind.RECORD, Kind.OVERSIZED]
    log.restart()
    log.write('{"value": 1}\n' + f'{{"b":"{"b" * (MOST_BYTES - 8)}"}}\n')
    assert [(entry.topic, len(entry.payload)) for entry in log.entries()] == [(f"{log.path}:3", MOST_BYTES)]


def test_older_rotations_and_other_logs_are_left_alone(tmp_path):
    log = Log(tmp_path / "in.jsonl")
    log.write("older\n", log.old(1))
    log.write("a\n")
    log.restart()
    assert log.read() == ["a"]
    log.rotate("rename")
    for name in ("in-2.jsonl", "in.jsonl.9.gz", "input.jsonl"):
        log.write("other\n", tmp_path / name)
    log.write("b\n", tmp_path / "in-2030-01-01.jsonl")
    log.write("c\n")
    assert log.read() == ["b", "c"]
    log.source.close()


def test_a_file_that_is_gone_is_reported(log, caplog):
    log.write("a\n")
    assert log.read() == ["a"]
    log.path.unlink()
    log.write("b\nc\n")
    log.restart()
    assert log.read() == ["b", "c"]
    assert caplog.text.count("any lines not yet read are lost") == 1


def test_a_file_that_cannot_be_read_for_a_while(log, caplog):
    log.path.symlink_to(log.path)
    assert log.read() == []
    assert caplog.text.count("cannot read the file") == 1
    log.path.unlink()
    log.write("a\n")
    assert log.read() == ["a"]


@pytest.mark.parametrize("log", ["in.csv"], indirect=True)
def test_the_header_outlives_restarts_and_copytruncate(log):
    log.write('\ufeffkey, value\r\n"a,b",1\r\n,\r\nshort\r\n')
    assert log.read() == ['{"key":"a,b","value":"1"}', "short"]
    log.rotate("copytruncate")
    log.restart()
    log.write("c,0\nkey,value\n")
    log.rotate("rename")
    log.write("value,time,key\n1,5,d\n")
    assert log.read() == ['{"key":"c","value":"0"}', '{"value":"1","time":"5","key":"d"}']


def test_only_a_regular_file_can_be_followed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(KalmixError, match="regular file"):
            FileSource(path, {}, HINTS)


LOGS = {
    "title.csv": b"\xef\xbb\xbfExport;;\r\n\r\ntime;key;value\r\n"
    b'25.03.2024 10:00;"a\r\nb";1,5\r\n26.03.2024 10:00;c;1.234,5\r\n',
    "mac.tsv": b"key\tvalue\ra\t1\rb\t2\r",
    "names.csv": b'"key","value"\n"1","a",3\n"2","b",4\n',
    "bare.txt": b"1\n2.5\n",
    "broken.log": b'{"value": 1}\nnonsense\n{"value": 2}\n',
    "capture.jsonl": b'{"topic": "a/b", "payload": "[1, 2]"}\n{"topic": "a/c", "payload": {"value": 3}}\n',
    "phone.rec": b'2024-01-01T00:00:00Z\t*\t{"lat": 1}\n',
    "gps.nmea": (SAMPLES / "gps.nmea").read_bytes(),
    "ships.ais": (SAMPLES / "ais.nmea").read_bytes(),
    "adsb.sbs": (SAMPLES / "adsb.sbs").read_bytes(),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_is_followed_as_it_is_replayed_wherever_a_restart_falls(tmp_path, name):
    log, chance, found = Log(tmp_path / name), random.Random(0), []
    content = b"".join(LOGS[name].splitlines(True)[:60])
    at = len(content) // 3 if name == "gps.nmea" else 0  # past the first date, for which only a replay can wait
    log.write(content[:at])
    while at < len(content):
        log.write(content[at : (at := at + chance.randint(1, 1 + len(content) // 20))])
        log.restart()
        found += [json.loads(entry.payload) for entry in log.entries() if entry.kind != Kind.UNREADABLE]
    log.source.close()
    with log.path.open("rb") as file:
        assert found == [record for batch in read_log(file, name, HINTS) for record in batch.table.records()] != []


@pytest.mark.parametrize("banner", ["starting", "reading /dev/tty now", "<ready>"])
@pytest.mark.parametrize("log", ["in.log"], indirect=True)
def test_a_banner_does_not_decide_the_format(log, banner):
    log.write(f"{banner}\n")
    log.read()
    log.write('{"value":1}\n')
    assert log.read() == ['{"value":1}']


@pytest.mark.parametrize("log", ["in.csv"], indirect=True)
def test_the_cursor_of_release_0_2_is_honoured(log):
    log.write("key,value\na,1\n")
    log.read()
    log.notes[log.source.name] = {"file": log.source.cursor()["file"], "header": ["key", "value"]}
    log.restart()
    log.write("b,2\n")
    assert [(e.topic, e.payload) for e in log.entries()] == [(f"{log.path}:3", b'{"key":"b","value":"2"}')]


@pytest.mark.parametrize("log", ["in.csv"], indirect=True)
def test_dates_in_doubt_wait_and_none_is_lost(log, caplog):
    log.write("time,value\n12/03/2024,1\n")
    assert log.read() == []
    assert caplog.text.count("cannot read the file") == 1
    log.write("13/03/2024,2\n")
    assert [json.loads(each)["time"] for each in log.read()] == ["2024-03-12T00:00", "2024-03-13T00:00"]


def test_encodings_and_files_that_do_not_come_by_line(tmp_path):
    log = Log(tmp_path / "in.csv", replace(HINTS, encoding="cp1252"))
    log.write("key,value\né,1\n".encode("cp1252"))
    log.restart()
    assert log.read() == ['{"key":"é","value":"1"}']
    log.source.close()
    for name, encoding in [("a.csv", "utf-16"), ("a.csv.gz", "utf-8"), ("a.parquet", "utf-8")]:
        with pytest.raises(KalmixError, match="--follow"):
            FileSource(tmp_path / name, {}, replace(HINTS, encoding=encoding))
