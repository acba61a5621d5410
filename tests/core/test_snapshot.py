"""The snapshot's schema, and what it carries from one config or release to the next."""

import hashlib
import io
import json
import lzma
import tomllib

import numpy as np
import pytest

from kalmix import Engine
from kalmix.config.track import PRESETS
from kalmix.core.stored import FORMAT, upgraded
from kalmix.errors import KalmixError
from tests.stored.write import through_engine
from tests.support import GPS, ROOT, feed_all, state, tracker

SAMPLES = ROOT / "tests/stored/2f829f6"
CONFIG = tomllib.loads((SAMPLES / "config.toml").read_text())
PARTS = json.loads(lzma.decompress((SAMPLES / "messages.json.xz").read_bytes()))
# A released format's digest never changes. For a new schema, raise FORMAT, write its migration, and add a line here.
DIGESTS = {2: "c91616bef93b4849"}


def schema(snapshot):
    """For each kind, each field's type and number of axes."""
    found = {}
    for name, column in snapshot.items():
        pipeline, _, field = name.rpartition("/")
        kind = CONFIG["pipelines"][pipeline]["kind"] if pipeline else "engine"
        found.setdefault(kind, set()).add((field, column.dtype.name, column.ndim))
    return {kind: sorted(fields) for kind, fields in sorted(found.items())}


@pytest.fixture(scope="module")
def fed():
    through_engine(subject := Engine(CONFIG), PARTS[0] + PARTS[1])
    return subject


def test_the_schema_changes_only_with_the_version(fed):
    found = schema(fed.snapshot())
    assert {kind for fields in found.values() for _, kind, _ in fields} == {"float64", "int64", "bool", "uint8"}
    assert hashlib.sha256(json.dumps(found).encode()).hexdigest()[:16] == DIGESTS[FORMAT], found


def test_format_1_is_migrated_to_that_schema(fed):
    old = np.load(io.BytesIO(lzma.decompress((SAMPLES / "snapshot.npz.xz").read_bytes())))
    assert schema(upgraded(old, fed.config)) == schema(fed.snapshot())


def test_a_snapshot_is_a_copy_and_survives_a_round_trip(fed):
    np.savez(saved := io.BytesIO(), **fed.snapshot())
    restored = Engine(CONFIG)
    restored.restore(before := np.load(io.BytesIO(saved.getvalue())))
    taken = restored.snapshot()
    assert through_engine(restored, PARTS[2]) == through_engine(fed, PARTS[2])
    assert [name for name in before if before[name].tobytes() != taken[name].tobytes()] == []


def test_a_newer_snapshot_is_refused():
    with pytest.raises(KalmixError, match="upgrade Kalmix"):
        tracker().restore(tracker().snapshot() | {"format": np.array(FORMAT + 1)})


STRAIGHT = {"model": "constant_velocity", "noise": 0.5}


@pytest.mark.parametrize("modes", [dict.fromkeys("abc", STRAIGHT), PRESETS["drone"]["modes"]], ids=["fewer", "same"])
def test_a_track_goes_on_from_its_state_and_covariance_under_another_preset(monkeypatch, modes):
    rng, old = np.random.default_rng(0), tracker(target="vessel")
    fixes = [{"time": t, "x": rng.normal(8 * t, 10), "y": rng.normal(t * t / 20, 10)} for t in range(41)]
    last = feed_all(old, fixes[:40])[-1]
    monkeypatch.setitem(PRESETS["vessel"], "modes", modes)
    new = tracker(target="vessel")
    assert new.restore(old.snapshot(), old.config) == {}
    (same_moment,) = new.feed({"time": 39})
    assert state(same_moment) == pytest.approx(state(last))
    assert np.array(same_moment["covariance"]) == pytest.approx(np.array(last["covariance"]))
    assert list(same_moment["modes"]) == list(modes)
    for message in (fixes[40], {"time": 38.5, "x": 308, "y": 74}):
        (estimate,) = new.feed(message)
        assert (estimate["status"], estimate["outlier"]) == ("confirmed", False)
        assert state(estimate)[:2] == pytest.approx([320, 80], abs=20)


def test_kept_messages_follow_their_quantities_to_other_columns():
    wider = {
        "gps": {"model": "position", "sigma": {"x": 10.0, "y": 10.0, "vx": 1.0}},
        "other": GPS | {"fields": {"x": "e", "y": "n"}},
    }
    old, new, whole = (tracker(wider | changed, lateness=9) for changed in ({"gps": GPS}, {}, {}))
    fixes = [{"time": t, "sensor": "other", "e": 3 * t, "n": t % 2} for t in (0, 1, 2, 4, 5, 3)]
    feed_all(old, fixes[:5])
    new.restore(old.snapshot(), old.config)
    assert new.feed(fixes[5]) == feed_all(whole, fixes)[-1:]
