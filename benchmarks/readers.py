"""Each reader at a usual size and at ten times it: time a message, and peak memory."""

import csv
import gzip
import os
import tempfile
from datetime import UTC, datetime
from functools import reduce
from operator import xor
from pathlib import Path

import orjson
import pyais
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workload
from benchmarks.measure import KALMIX, peak_megabytes, row, timed_command

CONFIGS = workload.CONFIG.parent
START = 1_768_478_400


def lines(count):
    return [orjson.dumps(message) for message in workload.messages(count, 1000)]


def write_csv(path, count):
    with path.open("w") as file:
        table = workload.columns(count, 1000)
        csv.writer(file).writerows([table, *zip(*(column.tolist() for column in table.values()), strict=True)])


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\n"


def moments(count):
    return (datetime.fromtimestamp(START + second, UTC) for second in range(count))


def write_ais(path, count):
    report = pyais.encode_dict({"type": 1, "mmsi": 1, "lat": 53, "lon": 5, "second": 60}, sentence_type="VDM")[0]
    path.write_text("".join(f"\\c:{START + second}*00\\{report}\n" for second in range(count)))


def write_gpx(path, count):
    points = "".join(f'<trkpt lat="45" lon="14"><time>{at.isoformat()}</time></trkpt>\n' for at in moments(count))
    path.write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")


def write_nmea(path, count):
    path.write_text(
        "".join(sentence(f"GPRMC,{at:%H%M%S},A,4807.0,N,01131.0,E,0,0,{at:%d%m%y},,,A") for at in moments(count))
    )


def write_basestation(path, count):
    path.write_text("".join(f"MSG,3,1,1,A,1,{at:%Y/%m/%d,%H:%M:%S},,,,900,,,50,8,,,0,0,0,0\n" for at in moments(count)))


# The config, the usual number of messages, and a writer.
LOGS = {
    "jsonl": ("multistatic", 100_000, lambda path, count: path.write_bytes(b"\n".join(lines(count)))),
    "csv": ("multistatic", 100_000, write_csv),
    "parquet": (
        "multistatic",
        100_000,
        lambda path, count: pq.write_table(pa.table(workload.columns(count, 1000)), path),
    ),
    "jsonl.gz": (
        "multistatic",
        50_000,
        lambda path, count: path.write_bytes(gzip.compress(b"\n".join(lines(count)), 1)),
    ),
    "json": ("multistatic", 50_000, lambda path, count: path.write_bytes(b"[" + b",".join(lines(count)))),
    "txt": (
        "multistatic",
        20_000,
        lambda path, n: path.write_bytes(b"".join(b"kalmix/in/main %b\n" % m for m in lines(n))),
    ),
    "nmea": ("gps", 5000, write_nmea),
    "gpx": ("gps", 20_000, write_gpx),
    "ais": ("ais", 20_000, write_ais),
    "sbs": ("adsb", 20_000, write_basestation),
}


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        for extension, (config, usual, write) in LOGS.items():
            log = Path(folder, f"log.{extension}")
            command = [*KALMIX, "replay", CONFIGS / f"{config}.toml", log, "-o", os.devnull, "--order", "file"]
            write(log, 10)
            start, costs, peaks = timed_command(*command), [], []
            for count in (usual, 10 * usual):
                write(log, count)
                costs.append(f"{(timed_command(*command, repeats=2) - start) / count * 1e6:.1f}")
                peaks.append(f"{peak_megabytes(*command):.0f}")
            row(
                f"{extension}, {usual:,} messages and ten times that",
                f"{', '.join(costs)} us",
                f"{', '.join(peaks)} MB",
            )


if __name__ == "__main__":
    main()
