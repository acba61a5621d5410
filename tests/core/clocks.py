"""Streams in which one source's clock or delivery goes wrong, and three ways to hear them."""

import json
from dataclasses import dataclass, replace

import numpy as np

from kalmix.adapters.tables import Batch, Records
from kalmix.adapters.writers.json_writer import JsonWriter
from tests.core.test_contract import STREAMS, VARIANTS
from tests.support import GPS, engine

START, COUNT, YEAR = 1.8e9, 150, 365 * 86400.0
LAB = {"likelihood": {"on": {"yes": 0.6, "no": 0.4}, "off": {"yes": 0.4, "no": 0.6}}}
TRACK = {"kind": "track", "target": "aircraft", "sensors": {"a": GPS, "b": GPS}}
CONFIGS = {kind: {"kind": kind, **settings} for kind, (settings, _) in STREAMS.items()} | {
    "track": TRACK,
    "scans": TRACK,
    "hypothesis": {"kind": "hypothesis", "prior": {"yes": 0.2, "no": 0.8}, "duration": {"yes": 90, "no": 300},
                   "sensors": {"a": LAB, "b": LAB}},
    "rate": {"kind": "rate", "reads": "events", "half_life": 60.0},
    "mean": {"kind": "mean", **VARIANTS["mean"]},
    "proportion": {"kind": "proportion", "half_life": 60.0},
}  # fmt: skip
# Each is a list of (key, sensor). The first is the source that goes wrong.
CASTS = {
    "alone": [("k0", "a")],
    "keys": [("k0", "a"), ("k1", "a"), ("k2", "a")],
    "sensors": [("k0", "a"), ("k0", "b")],
}


@dataclass(frozen=True)
class Sent:
    index: int  # among its source's messages
    is_suspect: bool
    time: float  # by its source's clock
    arrival: float
    body: dict


def reading(kind, rng, seconds):
    if kind in ("track", "scans"):
        x, y = rng.normal([50 * seconds, 0], 10).tolist()
        return {"x": x, "y": y} if kind == "track" else {"x": [x], "y": [y]}
    return {} if kind == "rate" else STREAMS[kind][1](rng)


def sound(kind, cast, seed=0, period=1.0, times=None):
    rng, stream = np.random.default_rng(seed), []
    for place, (key, sensor) in enumerate(CASTS[cast]):
        for index in range(COUNT):
            seconds = (index if times is None else times[index]) * period + place * period / 4
            body = reading(kind, rng, seconds) | ({} if kind == "scans" else {"key": key})
            body |= {"sensor": sensor} if "sensors" in CONFIGS[kind] else {}
            stream.append(Sent(index, place == 0, START + seconds, START + seconds + rng.uniform(0.02, 0.2), body))
    return by_arrival(stream)


def by_arrival(stream):
    return sorted(stream, key=lambda sent: sent.arrival)


def misdated(clock, first=0, stop=COUNT):
    """`clock` is given the true time, and that at which the fault began."""

    def spoil(stream):
        began = next(sent.time for sent in stream if sent.is_suspect and sent.index == first)
        return [
            replace(sent, time=clock(sent.time, began)) if sent.is_suspect and first <= sent.index < stop else sent
            for sent in stream
        ]

    return spoil


def shifted(seconds, first=0, stop=COUNT):
    return misdated(lambda time, _: time + seconds, first, stop)


def running_at(pace):
    return misdated(lambda time, began: began + pace * (time - began), 50)


def held_back(order, delay, spacing, first=50, stop=70):
    """The messages of a tunnel are sent `spacing` periods apart, from `delay` periods after its end."""

    def spoil(stream):
        own = [sent for sent in stream if sent.is_suspect]
        period, places = own[1].time - own[0].time, order(np.arange(stop - first)).tolist()
        return by_arrival(
            replace(sent, arrival=own[stop].time + period * (delay + spacing * places[sent.index - first]))
            if sent.is_suspect and first <= sent.index < stop
            else sent
            for sent in stream
        )

    return spoil


SIZES = {"10 s": 10.0, "100 s": 100.0, "1 h": 3600.0, "5000 s": 5000.0, "3 days": 3 * 86400.0, "12 years": 12 * YEAR}
OFFSETS = {sign + name: size * int(sign + "1") for name, size in SIZES.items() for sign in "+-"}
ORDERS = {"oldest first": np.array, "newest first": np.flip, "shuffled": np.random.default_rng(0).permutation}
FAULTS = {
    **{f"always {name}": shifted(size) for name, size in OFFSETS.items()},
    **{f"jumps {name}": shifted(size, 50) for name, size in OFFSETS.items()},
    **{f"there and back {name}": shifted(size, 50, 90) for name, size in OFFSETS.items()},
    **{f"set from {name}": shifted(size, 0, 50) for name, size in OFFSETS.items()},
    **{f"lone {name}": shifted(size, 50, 51) for name, size in OFFSETS.items()},
    **{f"pair {name}": shifted(size, 50, 52) for name, size in OFFSETS.items()},
    "restarts at 1970": misdated(lambda time, began: time - began, 50),
    "restarts at 1970 and is set": misdated(lambda time, began: time - began, 50, 90),
    "restarts at 1970 often": misdated(lambda time, began: (time - began) % 600 % 35, 50),
    "begins at 1970": misdated(lambda time, began: time - began, 0, 50),
    "frozen": misdated(lambda _, began: began, 50),
    "frozen for a while": misdated(lambda _, began: began, 50, 90),
    **{f"runs at {pace}": running_at(pace) for pace in (0.9, 1.01, 1.1, 2)},
    **{f"backlog {name}, at once": held_back(order, -0.1, 0.001) for name, order in ORDERS.items()},
    **{f"backlog {name}, after a fix": held_back(order, 0.3, 0.001) for name, order in ORDERS.items()},
    **{f"backlog {name}, among fixes": held_back(order, 0.3, 0.5) for name, order in ORDERS.items()},
    "backlog oldest first, one with each fix": held_back(np.array, 0.5, 1.0),
}  # fmt: skip


class Run:
    """`way` is "live", "capture" or "log". A live one ticks before each `tick_every`th message."""

    def __init__(self, kind, stream, way, size=25, restore_at=None, tick_every=25):
        self.engine, self.lost, writer, text = engine(**CONFIGS[kind]), [], JsonWriter(), []
        cuts = sorted({*range(0, len(stream), size), *range(0, len(stream), tick_every), restore_at or 0})
        self.offsets = set()
        for first, stop in zip(cuts, [*cuts[1:], len(stream)], strict=True):
            if first == restore_at:
                snapshot, self.engine = self.engine.snapshot(), engine(**CONFIGS[kind])
                self.engine.restore(snapshot)
            part = stream[first:stop]
            if way == "live" and first and first % tick_every == 0:
                seconds = part[0].arrival - stream[first - tick_every].arrival
                text.append(bytes(writer.text(self.engine.tick(min(seconds, 1.0), part[0].arrival))))
            received = {"live": "arrivals", "capture": "stamps"}.get(way)
            outcome = self.engine.process(
                Batch(
                    Records([sent.body | {"time": sent.time} for sent in part]),
                    **{received: np.array([sent.arrival for sent in part])} if received else {},
                )
            )
            self.lost += [sent for sent, reason in zip(part, outcome.reasons, strict=True) if reason]
            text.append(bytes(writer.text(outcome.estimates)))
            self.offsets.update(filter(None, self.engine.pipelines["main"].plan.inbox.keeper.offsets()))
        self.text = b"".join(text)
        self.estimates = json.loads(b"[" + b",".join(self.text.splitlines()) + b"]")
        self.last = {estimate["key"]: estimate for estimate in self.estimates}

    def steps_back(self):
        newest, count = {}, 0
        for estimate in self.estimates:
            count += estimate["time"] < newest.get(estimate["key"], -np.inf)
            newest[estimate["key"]] = estimate["time"]
        return count
