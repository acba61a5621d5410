"""A flood of bad messages is counted whole, and reported in part."""

import json
from collections import Counter

from kalmix.adapters.store.journal import Kind, entry
from kalmix.config import parse_config
from kalmix.core.outcome import Outcome
from kalmix.live.processor import Processor
from kalmix.live.reject_limit import BURST, RATE
from tests.live.harness import daemon, until
from tests.live.operating import COINS


def test_a_flood_hides_no_other_reason_and_only_what_is_reported_is_explained(monkeypatch):
    explained, explain = [], Outcome.rejection
    monkeypatch.setattr(Outcome, "rejection", lambda *given: explained.append(1) or explain(*given))
    processor = Processor(parse_config({"pipelines": {"coin": {"kind": "proportion"}}}))
    flood = [entry(1.0, Kind.MESSAGE, "kalmix/in/coin/a", b'{"value": "edge"}')] * 5000
    for second in range(3):
        processor.sum_up(second)
        processor.feed(flood)
    processor.feed([entry(1.0, Kind.MESSAGE, "kalmix/in/coin/a", b"{")])
    processor.sum_up(2.1, last=True)

    reports, told = [json.loads(each.payload) for each in processor.ready], Counter()
    for report in reports:
        told[report["reason"]] += report.get("left_out", 1)
    assert told == processor.engine.rejected
    assert told.total() == 15_001
    assert len(explained) == BURST + 2 * RATE
    assert len(reports) == len(explained) + 3 + 1
    assert [each["source"] for each in reports if each["reason"] == "malformed"] == ["kalmix/in/coin/a"]


async def test_the_log_is_bounded_and_adds_up(tmp_path):
    (config := tmp_path / "config.toml").write_text(COINS)
    (log := tmp_path / "in.jsonl").write_text('{"key": "a", "value": "edge"}\n' * 20_000 + '{"key": "a", "value": 1}\n')
    process = daemon(tmp_path, config, "none", "--follow", log, "-o", out := tmp_path / "out.jsonl").start()
    try:
        await until(lambda: out.exists() and out.read_text())
        assert process.stop() == 0
    finally:
        process.kill()
    reports = [
        line["rejection"] for line in map(json.loads, process.log.read_text().splitlines()) if "rejection" in line
    ]
    assert sum(each.get("left_out", 1) for each in reports) == 20_000
    assert len(reports) < 2000
