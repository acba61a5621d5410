"""Replays on a real Dask cluster, beside those of one process."""

import json
import os
import signal
import subprocess
import sys
from collections import defaultdict

import dask
import numpy as np
import pandas as pd
import pytest
import tomlkit
from distributed import Client, LocalCluster

from kalmix.adapters.formats import pieces
from kalmix.errors import KalmixError
from kalmix.replay.command import Options, replay
from kalmix.replay.dask import rounds as spread
from kalmix.replay.dask.pool import Cluster
from kalmix.workbench import simulate
from kalmix.workbench.fit import fit
from tests.core.test_contract import STREAMS, VARIANTS, stream
from tests.support import ROOT, without_seq


@pytest.fixture(scope="module")
def local():
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **places) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(local, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 30_000)  # so that a small log takes several rounds
    return Cluster(scheduler=local.scheduler_address)


def by_key(path):
    table = pd.read_parquet(path).astype(str) if path.suffix == ".parquet" else None
    found, estimates = defaultdict(list), map(json.loads, path.open()) if table is None else table.to_dict("records")
    for seq, estimate in enumerate(estimates, 1):
        assert int(estimate["seq"]) == seq
        found[estimate["pipeline"], estimate["key"]].append(without_seq(estimate))
    return found


def both(folder, config, logs, cluster, capsys, suffix=".jsonl"):
    """For one process and then the cluster: each key's estimates, the rejections, the events and the summary."""
    for name, own in (("one", Cluster()), ("many", cluster)):
        out, rejects, events = (folder / f"{name}{part}" for part in (suffix, ".rejects", ".events"))
        replay(Options(config, logs, out, rejects, events, cluster=own))
        alarms = sorted(str(without_seq(each)) for each in map(json.loads, events.open()) if each["event"] != "misfit")
        yield (
            by_key(out),
            sorted(rejects.read_text().splitlines()),
            alarms,
            capsys.readouterr().err.split(" estimates")[0].splitlines()[-1],
        )


def every_kind(folder, form):
    """Keys that come and go, with late, repeated and bad messages."""
    pipelines = {
        kind: {"kind": kind, **own, **VARIANTS.get(kind, {}), "lateness": 5} for kind, (own, _) in STREAMS.items()
    }
    (config := folder / "config.toml").write_text(tomlkit.dumps({"pipelines": pipelines}))
    streams = [[message | {"pipeline": kind} for message in stream(kind, 700)] for kind in STREAMS]
    messages, log = [message for turn in zip(*streams, strict=True) for message in turn], folder / f"log.{form}"
    for message in messages[50::97]:
        message[list(message)[-2]] = "junk,\n with a line break"
    text = (
        pd.DataFrame(messages).to_csv(index=False) if form == "csv" else "".join(f"{json.dumps(m)}\n" for m in messages)
    )
    log.write_text(text + "{cut short")
    return config, log


@pytest.mark.parametrize(
    ("form", "suffix", "shares_files"),
    [("jsonl", ".jsonl", True), ("csv", ".jsonl", False), ("jsonl", ".parquet", True)],
)
def test_each_keys_estimates_are_those_of_one_process(
    tmp_path, cluster, capsys, monkeypatch, form, suffix, shares_files
):
    if not shares_files:
        monkeypatch.setattr(spread.stages, "identity_of", lambda path: os.getpid())
    config, log = every_kind(tmp_path, form)
    one, many = both(tmp_path, config, [log], cluster, capsys, suffix)
    assert many == one
    assert {each["status"] for own in one[0].values() for each in own if "status" in each} >= {"coasting", "ended"}
    assert min(map(len, one[:3])) > 50


@pytest.mark.parametrize(
    ("name", "log"), [("blah2", "blah2.json"), ("identify", "identify.csv"), ("owntracks", "owntracks.txt")]
)
def test_scans_chains_and_captures(tmp_path, cluster, capsys, name, log):
    one, many = both(tmp_path, ROOT / f"configs/{name}.toml", [ROOT / "configs/samples" / log], cluster, capsys)
    assert many == one
    assert one[0]


def test_logs_out_of_order_are_merged_and_sorted(tmp_path, cluster, capsys):
    (config := tmp_path / "config.toml").write_text('pipelines.a.kind = "drift"')
    logs, rng = [tmp_path / "a.csv", tmp_path / "b.csv"], np.random.default_rng(0)
    for log in logs:
        pd.DataFrame(
            {"time": rng.uniform(0, 999, 500), "key": rng.integers(9, size=500), "value": rng.integers(2, size=500)}
        ).to_csv(log)
    one, many = both(tmp_path, config, logs, cluster, capsys)
    assert many == one
    assert sum(map(len, one[0].values())) == 1000


def test_a_stray_quote_does_not_move_a_cut_into_a_cell(tmp_path, cluster, capsys):
    (config := tmp_path / "config.toml").write_text('pipelines.a.kind = "mean"')
    notes = ['a 5" pipe' if row % 500 == 10 else '"one\ntwo\nthree\nfour"' for row in range(6000)]
    (log := tmp_path / "log.csv").write_text("note,value\n" + "".join(f"{n},{at}\n" for at, n in enumerate(notes)))
    one, many = both(tmp_path, config, [log], cluster, capsys)
    assert many == one and len(one[0]["a", "default"]) == 6000


def test_a_killed_worker_changes_nothing(tmp_path, local, cluster, capsys, monkeypatch):
    rounds, read = [], spread.Replay._read
    with Client(local, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())

        def read_and_kill(self, source):
            rounds.append(found := read(self, source))
            if len(rounds) == 3:
                os.kill(victim, signal.SIGKILL)
            return found

        monkeypatch.setattr(spread.Replay, "_read", read_and_kill)
        config, log = every_kind(tmp_path, "jsonl")
        one, many = both(tmp_path, config, [log], cluster, capsys)
        client.wait_for_workers(2)
        assert victim not in client.run(os.getpid).values()
    assert rounds[2]
    assert many == one


def test_monte_carlo_runs_and_a_fit_are_those_of_one_process(tmp_path, cluster):
    scenario, config, log = (
        ROOT / "configs/scenarios/waveforms.toml",
        ROOT / "configs/multistatic.toml",
        ROOT / "configs/samples/multistatic.jsonl",
    )
    assert (
        simulate.monte_carlo(simulate.Options(scenario, runs=3, cluster=cluster))[2]
        == simulate.monte_carlo(simulate.Options(scenario, runs=1, seed=2))[0]
    )
    fit(config, [log], tmp_path / "one.toml")
    with cluster.mapper() as mapper:
        fit(config, [log], tmp_path / "many.toml", spread=mapper)
    assert (tmp_path / "many.toml").read_text() == (tmp_path / "one.toml").read_text() != config.read_text()


def test_local_workers_from_the_command_line():
    words = [sys.executable, "-m", "kalmix", "replay", ROOT / "configs/room.toml", ROOT / "configs/samples/room.csv"]
    one, many = (subprocess.run([*words, *more], capture_output=True, check=True) for more in ([], ["--workers", "2"]))
    assert (many.stdout, many.stderr.splitlines()[-1]) == (one.stdout, one.stderr.splitlines()[-1])


def test_a_local_cluster_listens_only_on_loopback():
    import psutil

    with Cluster(workers=1).client():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        assert {c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}


def test_options_that_cannot_go_together_are_refused(tmp_path):
    with pytest.raises(KalmixError, match="not for --smooth"):
        replay(Options(tmp_path / "c.toml", [tmp_path / "log"], smooth=True, cluster=Cluster(2)))
