"""One source's clock goes wrong, in every kind of pipeline. Sound input, however awkward, is left alone."""

import os
from dataclasses import replace

import numpy as np
import pytest

from kalmix.config.kinds import KINDS
from tests.core.clocks import CASTS, CONFIGS, COUNT, FAULTS, START, YEAR, Run, by_arrival, sound

FAMILIES = ["track", "scans", "hypothesis"]  # each has its own driver
SETTINGS = [
    (kind, cast)
    for kind in [*KINDS, "scans"]
    for cast in CASTS
    if (cast != "sensors" or "sensors" in CONFIGS[kind]) and (cast, kind) != ("keys", "scans")
    if kind in FAMILIES or cast == "keys"
]
# A source that has its key to itself may be this far behind, since that is no more than a slow network's latency.
LATENCIES = {"always -10 s": 10, "always -100 s": 100, "frozen": 100, "runs at 0.9": 10}


def chosen(kind, cast, way, names):
    """One kind meets every fault in every way, and the others a sample. With KALMIX_ALL_CLOCKS=1, all meet all."""
    if (kind == "hypothesis" and way != "capture") or os.environ.get("KALMIX_ALL_CLOCKS"):
        return names
    return (
        np.random.default_rng(list(f"{kind}{cast}{way}".encode()))
        .permutation(names)[: 3 if kind == "scans" else 10]
        .tolist()
    )


def figures(estimate):
    """Those that say what is believed."""
    if "x" in estimate:
        return {"x": estimate["x"]}
    told = estimate.get("posterior") or {name: estimate[name] for name in ("mean", "count") if name in estimate}
    return {name: value for name, value in told.items() if isinstance(value, float | int)}


def newest(kind, run):
    return run.estimates[-1] if kind == "scans" else run.last["k0"]


def most_lost(name):
    """A step back is an old message sent again, until the third in a row shows that it is the clock."""
    return 2 * (" -" in name and not name.startswith(("always", "set from"))) + 3 * (name == "runs at 0.9")


def assert_unharmed(kind, cast, name, run, reference, lost, late=0.0):
    ours, theirs = newest(kind, run), newest(kind, reference)
    assert all(sent.is_suspect for sent in run.lost), name
    assert len(run.lost) <= lost, name
    assert ours["time"] == pytest.approx(theirs["time"], abs=2.5 + late), name
    if not name.startswith("frozen") or cast == "sensors":
        # A fast clock is held 2 s ahead, in which the target flies 100 m.
        close = {"abs": 60 + 100 * name.startswith("runs at")} if "x" in ours else {"rel": 0.15, "abs": 0.1}
        assert late or figures(ours) == pytest.approx(figures(theirs), **close), name
    if cast == "keys" and kind != "classifier":  # whose keys share one model
        for key in ("k1", "k2"):
            assert run.last[key] | {"seq": 0} == reference.last[key] | {"seq": 0}, name


@pytest.mark.parametrize("way", ["live", "capture"])
@pytest.mark.parametrize(("kind", "cast"), SETTINGS)
def test_with_arrivals_a_faulty_clock_harms_nothing(kind, cast, way):
    stream = sound(kind, cast)
    reference = Run(kind, stream, way)
    # Scans that keep one time cannot be told from a stale scan that is sent again.
    for name in chosen(kind, cast, way, [name for name in FAULTS if kind != "scans" or "frozen" not in name]):
        run = Run(kind, FAULTS[name](stream), way)
        # History is kept for the gap of a key. Scans keep none, and another sensor leaves no gap.
        is_too_old = name.startswith("backlog") and (kind == "scans" or cast == "sensors")
        late = LATENCIES.get(name, 0) * (cast != "sensors")
        assert_unharmed(kind, cast, name, run, reference, 20 if is_too_old else most_lost(name), late)
        assert run.steps_back() == 0 or kind == "classifier", name  # which answers each message at its own time


@pytest.mark.parametrize(("kind", "cast"), SETTINGS)
def test_in_a_log_a_faulty_clock_is_found_where_other_times_show_it(kind, cast):
    shown = {
        "alone": ("restarts at 1970",),
        "keys": ("restarts at 1970", "jumps -", "there and back -"),
        "sensors": ("restarts at 1970", "jumps", "there and back"),
    }[cast]
    names = [name for name in FAULTS if name.startswith((*shown, "lone", "pair")) or name.endswith("first, at once")]
    stream = sound(kind, cast)
    reference = Run(kind, stream, "log")
    for name in chosen(kind, cast, "log", names):
        # The tracks that a leap ends cannot be taken back, and where order does not matter no leap is shown wild.
        if "+" in name and kind in ("scans", "categorical", "classifier", "drift", "loss"):
            continue
        run = Run(kind, FAULTS[name](stream), "log")
        is_too_old = name.startswith("backlog") and (kind == "scans" or cast == "sensors")
        assert_unharmed(kind, cast, name, run, reference, 20 if is_too_old else 2)
        # A time ahead is published before the next shows it to be wild.
        assert "+" in name or run.steps_back() == 0 or kind == "classifier", name


@pytest.mark.parametrize("kind", ["track", "hypothesis"])
def test_a_stopped_clock_is_told_from_a_stale_reading(kind):
    stream = sound(kind, "alone", period=5.0)
    frozen = Run(kind, FAULTS["frozen"](stream), "capture")
    assert not frozen.lost
    assert frozen.last["k0"]["time"] == pytest.approx(stream[-1].time, abs=1)
    stale = stream[:50] + [replace(stream[49], arrival=sent.arrival) for sent in stream[50:]]
    assert Run(kind, stale, "capture").last["k0"]["time"] == stream[49].time


@pytest.mark.parametrize("way", ["live", "capture", "log"])
@pytest.mark.parametrize(("kind", "cast"), SETTINGS)
def test_batching_and_a_restore_change_nothing(kind, cast, way):
    rng, stream = np.random.default_rng(list(f"{kind}{cast}{way}".encode())), sound(kind, cast)
    for name in rng.choice(list(FAULTS), 1 if kind == "scans" else 3):
        spoiled = FAULTS[name](stream)
        during = len(CASTS[cast]) * int(rng.choice([51, 52, 71, 91]))
        assert Run(kind, spoiled, way, size=7, restore_at=during).text == Run(kind, spoiled, way).text, name


def arriving(arrival):
    return lambda stream, rng: by_arrival(replace(sent, arrival=arrival(sent, rng)) for sent in stream)


AWKWARD = {
    "as it is": lambda stream, _: stream,
    "jitter": arriving(lambda sent, rng: sent.time + rng.uniform(0, 1.5)),
    "latency": arriving(lambda sent, _: sent.arrival + 45),
    "a host clock just behind": arriving(lambda sent, _: sent.arrival - 1.5),
    "uploads each minute": arriving(lambda sent, _: (sent.time // 60 + 1) * 60 + sent.time % 60 / 1000),
    "a flood of an old log": arriving(lambda sent, _: START + YEAR + (sent.time - START) / 1000),
    "an old log at ten times its pace": arriving(lambda sent, _: START + YEAR + (sent.time - START) / 10),
    "counted from zero": lambda stream, _: [replace(sent, time=sent.time - START) for sent in stream],
    "a retained old reading": lambda stream, _: [replace(stream[0], time=START - 7777), *stream[1:]],
    "a fast simulation": arriving(lambda sent, _: START + (sent.time - START) / 10),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(("kind", "cast"), [each for each in SETTINGS if each[0] in ("track", "hypothesis")])
def test_sound_input_keeps_its_times(kind, cast, name):
    rng = np.random.default_rng(1)
    gaps = np.append(0, np.cumsum(np.ceil(rng.lognormal(0, 1.5, COUNT))))
    for period, times in ((1.0, None), (1.0, gaps), (600.0, None)):
        stream = AWKWARD[name](sound(kind, cast, period=period, times=times), rng)
        captured, logged = Run(kind, stream, "capture"), Run(kind, stream, "log")
        assert not captured.lost and not logged.lost, period
        assert captured.last.keys() == logged.last.keys()
        for key, estimate in captured.last.items():
            assert estimate | {"seq": 0} == logged.last[key] | {"seq": 0}, period
        assert not captured.offsets and not logged.offsets, period
