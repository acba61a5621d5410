"""What `mosquitto_sub -v` and `-F %j` print, and `kalmix export` writes: payloads with their topics."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.payloads import UnreadableError, read_payload
from kalmix.adapters.tables import Batch, Record, Records, if_any


def is_capture(record: Record) -> bool:
    return "topic" in record and "payload" in record


def _received(stamp: Any) -> float:
    try:  # some versions print a Z before the offset
        return datetime.fromisoformat(stamp.replace("Z+", "+").replace("Z-", "-")).timestamp()
    except AttributeError, ValueError:
        return float(stamp) if isinstance(stamp, int | float) else math.nan


def unwrap(batch: Batch) -> Iterator[Batch]:
    rows, unreadable = [], batch.unreadable
    for row, outer in enumerate(batch.table.records()):
        payload, topic = outer.get("payload"), outer.get("topic")
        if payload not in (None, ""):  # which only clears a retained message
            try:
                inner = read_payload(
                    payload.encode(errors="replace") if isinstance(payload, str) else orjson.dumps(payload)
                )
            except UnreadableError as error:
                unreadable.append(error.at(batch.place(row)))
                continue
            stamp, arrival = _received(outer.get("tst")), math.nan
            if (since := _received(outer.get("since"))) < stamp:  # it waited out an outage, so both times matter
                stamp, arrival = since, stamp
            rows += [(record, row, topic if isinstance(topic, str) else None, stamp, arrival) for record in inner]
    yield Batch(Records([]), unreadable=unreadable)
    for has_topic, run in groupby(rows, lambda each: each[2] is not None):
        records, origins, topics, stamps, arrivals = zip(*run, strict=True)
        places = batch.take(np.array(origins))
        topics_or_none = topics if has_topic else None
        table = Records(list(records))
        yield Batch(table, places.files, places.lines, topics_or_none, if_any(arrivals), stamps=np.array(stamps))


class VerboseDecoder(Decoder):
    def messages(self, line: bytes) -> list[Record]:
        text = line.decode(errors="replace")
        # A topic may hold spaces, so JSON begins at its bracket.
        split = min((at for mark in (" {", " [") if (at := text.find(mark)) > 0), default=text.find(" "))
        payload = "" if split < 0 else text[split + 1 :]
        return [{"topic": text[:split], "payload": None if payload == "(null)" else payload}]

    def decode(self, lines: list[bytes], first: int) -> Iterator[Batch]:
        for batch in super().decode(lines, first):
            yield from unwrap(batch)
