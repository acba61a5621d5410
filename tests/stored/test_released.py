"""What each release stored opens whole and goes on. See write.py for the samples.

Evidence has one right answer. Filters and presets may improve, so a track need only stay close to the released one.
"""

import io
import json
import lzma
import tarfile
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from kalmix import Engine
from kalmix.config.track import PRESETS
from tests.stored.write import FOLDERS, MOSQUITTO, NATS, kalmix, through_daemon, through_engine, through_jetstream
from tests.support import state, without_seq

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.tar.xz"))
PARTITION_BITS = 40


class Release:
    def __init__(self, folder, scratch):
        self.folder, self._scratch, self.config = folder, scratch, folder / "config.toml"
        self.next_messages = json.loads(lzma.decompress((folder / "messages.json.xz").read_bytes()))[-1]
        self._answers = self.unpacked("answers")

    def unpacked(self, name):
        with tarfile.open(self.folder / f"{name}.tar.xz") as tar:
            tar.extractall(self._scratch)
        return self._scratch / name

    def answer(self, name):
        return (self._answers / f"{name}.jsonl").read_bytes().splitlines()

    def restored(self, config=None):
        engine = Engine(config) if config else Engine.from_file(self.config)
        with np.load(io.BytesIO(lzma.decompress((self.folder / "snapshot.npz.xz").read_bytes()))) as snapshot:
            assert engine.restore(snapshot) == {}
        return engine


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return Release(request.param, tmp_path)


def by_key(lines):
    found = defaultdict(list)
    for each in map(json.loads, lines):
        found[each["pipeline"], each["key"]].append(without_seq(each))
    return found


def assert_holds(now, then):
    """Everything in the released answer; a later release may add fields."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value)
    elif isinstance(then, float | list):
        assert now == pytest.approx(then, rel=1e-9, abs=1e-12)
    else:
        assert now == then


def assert_same_track(now, then):
    for name in ("time", "status", "alarms"):
        assert now.get(name) == then.get(name)
    # Today's presets and self-tuning may answer otherwise, but not beyond what either answer allows.
    sigmas = np.sqrt([np.diag(each["covariance"]) for each in (then, now)])
    reach, axes = 2 * sigmas.max(axis=0), sigmas.shape[1] // 2
    assert np.all(abs(state(now) - state(then)) < reach), (now, then)
    assert np.all(abs(np.log2(sigmas[1] / sigmas[0]))[:axes] < 2), (now, then)
    if "lat" in then:
        apart = np.array([now["lat"] - then["lat"], (now["lon"] - then["lon"]) * np.cos(np.radians(then["lat"]))])
        assert np.all(abs(apart) * 111_200 < reach[1::-1])


def assert_same_beliefs(lines, released, tracks=slice(None)):
    """`tracks` chooses which of each track's estimates are compared."""
    now, then = by_key(lines), by_key(released)
    assert then and now.keys() == then.keys()
    for key, answers in then.items():
        check, which = (assert_same_track, tracks) if "covariance" in answers[0] else (assert_holds, slice(None))
        for pair in zip(now[key][which], answers[which], strict=True):
            check(*pair)


def numbering(lines):
    """Each partition's first `seq`, once it is known that none after it is skipped or repeated."""
    runs = defaultdict(list)
    for seq in sorted(json.loads(line)["seq"] for line in lines):
        runs[seq >> PARTITION_BITS].append(seq)
    assert all(run == [*range(run[0], run[-1] + 1)] for run in runs.values())
    return [run[0] for run in runs.values()]


def assert_goes_on(release, sample, estimates, events):
    """A lost `message_id` would show as an estimate too many, lost history as one too few, a lost alarm as an event."""
    assert_same_beliefs(estimates, release.answer(sample))
    assert_same_beliefs(events, release.answer(f"{sample}.events"))
    assert numbering(estimates) == numbering(release.answer(sample))


def test_a_python_snapshot_goes_on(release):
    engine = release.restored()
    assert_goes_on(release, "snapshot", *through_engine(engine, release.next_messages))
    assert engine.rejected == {"duplicate": 2}


def test_tracks_go_on_closely_under_the_released_presets(release, monkeypatch):
    for name, preset in tomllib.loads((release.folder / "presets.toml").read_text()).items():
        monkeypatch.setitem(PRESETS, name, PRESETS[name] | preset)
    config = tomllib.loads(release.config.read_text())
    for pipeline in config["pipelines"].values():
        pipeline |= {"tuning": False} if pipeline["kind"] == "track" else {}
    now = by_key(through_engine(release.restored(config), release.next_messages)[0])
    tracks = {key: own for key, own in by_key(release.answer("snapshot")).items() if "covariance" in own[0]}
    for key, answers in tracks.items():
        for new, old in zip(now[key], answers, strict=True):
            sigma = np.sqrt(np.diag(old["covariance"]))
            assert np.all(abs(state(new) - state(old)) < sigma / 20), (new, old)
            assert np.sqrt(np.diag(new["covariance"])) == pytest.approx(sigma, rel=0.05), (new, old)
    assert tracks


@pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
@pytest.mark.parametrize("sample", FOLDERS)
def test_a_daemon_goes_on_from_a_state_folder(release, sample):
    folder = release.unpacked(sample)
    assert_goes_on(release, sample, *through_daemon(release.config, folder, release.next_messages))
    before, after = release.answer(f"{sample}.export"), kalmix("export", folder).splitlines()
    assert [*map(json.loads, after[: len(before)])] == [*map(json.loads, before)]
    assert len(after) == len(before) + len(release.next_messages)


@pytest.mark.parametrize("sample", FOLDERS)
def test_a_state_folder_is_replayed_and_exported(release, sample):
    folder = release.unpacked(sample)
    replayed, released = kalmix("replay", release.config, folder).splitlines(), release.answer(f"{sample}.replay")
    assert_same_beliefs(replayed, released, tracks=slice(-1, None))
    assert numbering(replayed) == numbering(released)
    exported = kalmix("export", folder).splitlines()
    assert [*map(json.loads, exported)] == [*map(json.loads, release.answer(f"{sample}.export"))]


@pytest.mark.skipif(not (NATS and MOSQUITTO), reason="nats-server or Mosquitto is not installed")
def test_a_worker_goes_on_from_jetstream(release):
    heard = through_jetstream(release.config, release.unpacked("jetstream"), release.next_messages)
    assert_goes_on(release, "jetstream", *heard)


def test_a_packed_file_unpacks(release):
    unpacked = kalmix("unpack", release.folder / "packed.kmx").splitlines()
    assert [*map(json.loads, unpacked)] == [*map(json.loads, release.answer("packed"))]
