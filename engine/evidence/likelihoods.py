"""How likely a sensor's report is under each hypothesis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import FLOAT, INT, Memory, Ref, array, struct, table
from kalmix.engine.estimator import Floats

FORMS = ("words", "bins", "normal")
WORDS, BINS, NORMAL = range(len(FORMS))
WITHDRAWN, SILENT = -1e300, -2e300  # values that say nothing, and that stand for a report that did not come

_SENSOR = struct(form=INT, is_state=INT, every=FLOAT, independent_after=FLOAT, first=INT, rows=INT)
FIELDS = {"sensors": table(_SENSOR), "rows": table(array(FLOAT, 0)), "count": INT, "logs": table(FLOAT)}


@dataclass(frozen=True)
class Witness:
    """A sensor. `rows` has a column for each hypothesis: likelihoods by word or bin, or else means and sigmas."""

    name: str
    form: int
    rows: Floats  # NaN for a word that the sensor does not have
    edges: Sequence[float]
    is_state: bool
    every: float  # infinity where no report is expected
    silence: Sequence[float]
    independent_after: float  # seconds; an event that comes sooner after the last counts for that much less


def write_sensors(store: Memory, witnesses: Sequence[Witness], count: int) -> None:
    """Each sensor's rows: one for silence, then its own, each followed by the bin's upper edge."""
    sensors, blocks, first = np.zeros(len(witnesses), _SENSOR), [], 1
    for index, witness in enumerate(witnesses):
        block = np.full((1 + len(witness.rows), count + 1), math.inf)
        block[0, :count] = np.log(witness.silence)
        block[1:, :count] = witness.rows if witness.form == NORMAL else np.log(witness.rows)
        block[1 : 1 + len(witness.edges), count] = witness.edges
        sensors[index] = (
            witness.form,
            witness.is_state,
            witness.every,
            witness.independent_after,
            first,
            len(witness.rows),
        )
        blocks.append(block)
        first += len(block)
    store.bind("sensors", sensors)
    store.bind("rows", np.concatenate(blocks))
    store.bind("logs", np.zeros(count))
    store["count"] = count


@inline
def find_logs(store: Ref, sensor: int, value: float, ratio: float) -> None:
    """Set `store.logs` to the log likelihoods of a value, or of a ratio in favour of the first hypothesis."""
    settings, logs = store.sensors[sensor], store.logs
    row = settings.first
    if not math.isnan(ratio) or math.isnan(value) or value == WITHDRAWN:
        for h in range(store.count):
            logs[h] = math.log(ratio) if h == 0 and not math.isnan(ratio) else 0.0
    elif settings.form == NORMAL and value != SILENT:
        for h in range(store.count):
            z = min(abs(value - store.rows[row][h]) / store.rows[row + 1][h], 1e6)
            logs[h] = -0.5 * z * z - math.log(store.rows[row + 1][h])
    else:
        if value == SILENT:
            row -= 1
        elif settings.form == WORDS:
            row += int(value)
        else:
            while value >= store.rows[row][store.count]:
                row += 1
        for h in range(store.count):
            logs[h] = store.rows[row][h]
