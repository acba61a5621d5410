"""A hypothesis's prior, likelihoods and durations, by counting in a labelled log."""

from typing import Any

import numpy as np

from kalmix.adapters.tables import Table
from kalmix.config.hypothesis import EvidenceSensor, HypothesisPipeline
from kalmix.engine.stream.estimator import Floats
from kalmix.errors import KalmixError, nearest
from kalmix.intake.cells import WordReader
from kalmix.kinds.evidence import by_word
from kalmix.workbench.score import hypothesis_of, score_chances
from kalmix.workbench.trial import Values, run_with

_FEWEST = 5  # examples, below which a setting is left as it is


def _likelihoods(name: str, sensor: EvidenceSensor, reader: Any, values: Floats, hypothesis: str) -> Values:
    if sensor.normal:
        spread = float(values.std(ddof=1))
        mean = {("sensors", name, "normal", hypothesis, "mean"): float(values.mean())}
        return mean | ({("sensors", name, "normal", hypothesis, "sigma"): spread} if spread else {})
    if isinstance(reader, WordReader):
        words = by_word({word: index for index, word in enumerate(sensor.likelihood)})
        meanings = {reader.codes[word]: index for word, index in words.items()}
        indexes = np.array([meanings[code] for code in values.tolist() if code in meanings], int)
    else:
        indexes = np.searchsorted(sensor.bins or [], values, "right")
    counts = np.bincount(indexes, minlength=len(sensor.likelihood)) + 0.5  # so that nothing becomes certain
    chances = np.minimum(counts / (counts.sum() + 0.5 * (len(counts) == 1)), 0.9999).tolist()
    return {
        ("sensors", name, "likelihood", word, hypothesis): p for word, p in zip(sensor.likelihood, chances, strict=True)
    }


def _durations(names: list[str], times: Floats, slots: np.ndarray, labels: np.ndarray) -> Values:
    order = np.argsort(slots, kind="stable")
    times, labels, same = times[order], labels[order], np.diff(slots[order]) == 0
    found: Values = {}
    for index, name in enumerate(names):
        steps = same & (labels[:-1] == index)
        if (leavings := int(np.sum(steps & (labels[1:] != index)))) >= _FEWEST:
            found["duration", name] = float(np.diff(times)[steps].sum() / leavings)
        else:
            print(f"  duration.{name}: cannot be determined from {leavings} changes")
    return found


def fit(settings: dict[str, Any], table: Table, split: int, label: str) -> Values:
    ((pipeline, _, read),) = run_with(settings, {}, table).readings
    config, cells, plan = pipeline.config, table.column(label), pipeline.plan
    assert isinstance(config, HypothesisPipeline)
    if cells is None:
        raise KalmixError(
            f"the log has no `{label}` to learn from; name the column with --label: {nearest(label, table.names)}"
        )
    names = list(config.prior)
    labels = np.array([hypothesis_of(cell, names) for cell in cells])
    known = (labels >= 0) & (read["reason"] == 0) & (np.arange(len(table)) < split)
    if not known.any():
        raise KalmixError(f"no accepted message has a `{label}` that is one of {', '.join(names)}")
    counts = np.bincount(labels[known], minlength=len(names)) + 1.0
    values: Values = {
        ("prior", name): min(share, 0.9999) for name, share in zip(names, (counts / counts.sum()).tolist(), strict=True)
    }
    for at, (name, sensor) in enumerate(config.sensors.items()):
        column = plan.sources[name][0]
        own = read["values"][:, plan.columns.index(column)]
        spoke = known & (read["sensor"] <= at) & (at < read["sensor_stop"]) & (np.abs(own) < 1e200)
        for index, hypothesis in enumerate(names):
            if len(examples := own[spoke & (labels == index)]) >= _FEWEST:
                values |= _likelihoods(name, sensor, column.reader, examples, hypothesis)
            else:
                print(f"  sensors.{name}, under {hypothesis}: cannot be determined from {len(examples)} messages")
    if config.duration:
        values |= _durations(names, read["time"][known], read["slot"][known], labels[known])
    for path, value in values.items():
        print(f"  {'.'.join(path)}: {value:.4g}")
    for when, changed in (("before", {}), ("after", values)):
        block = run_with(settings, changed, table).estimates[0]
        judged, columns = (block.rows >= split) & (labels[block.rows] >= 0), block.columns()
        if judged.any():
            chances = np.column_stack([columns[f"posterior.{name}"] for name in names])
            figures = score_chances(chances[judged], labels[block.rows[judged]])
            print(f"  {when}: accuracy {figures['accuracy']:.1%}, log loss {figures['log_loss']:.3f}")
    return values
