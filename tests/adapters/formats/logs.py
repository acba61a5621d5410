import io

from kalmix import Engine
from kalmix.adapters.formats.logs import read_log
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.intake.hints import hints_for
from tests.support import ROOT

SAMPLES = ROOT / "configs" / "samples"


def batches(engine, name, content, buffer=8192):
    content = content.encode() if isinstance(content, str) else content
    hints = hints_for(engine.config.input, [pipeline.plan for pipeline in engine.pipelines.values()])
    return read_log(io.BufferedReader(io.BytesIO(content), buffer), name, hints)


def replayed(engine, name, content):
    """The published lines."""
    writer = JsonWriter()
    return [line for batch in batches(engine, name, content) for line in writer.lines(engine.process(batch).estimates)]


def records(name, content, **settings):
    engine = Engine({"pipelines": {"m": {"kind": "mean"}}, "input": settings})
    found = list(batches(engine, name, content))
    return [record for batch in found for record in batch.table.records()], [r for b in found for r in b.unreadable]
