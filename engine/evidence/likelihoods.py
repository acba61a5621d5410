"""How likely a sensor's report is under each hypothesis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array, Memory, Rows, Struct
from kalmix.engine.stream.estimator import Floats

FORMS = ("words", "bins", "normal")
WORDS, BINS, NORMAL = range(len(FORMS))
WITHDRAWN, SILENT = -1e300, -2e300  # values that say nothing, and that stand for a report that did not come


class _Sensor(Struct):
    form: int
    is_state: int
    every: float
    independent_after: float
    first: int  # of its rows


class Likelihoods(Struct):
    sensors: Rows[_Sensor]
    rows: Rows[Array[float]]
    count: int  # of hypotheses
    logs: Rows[float]  # scratch, one for each hypothesis


@dataclass(frozen=True)
class SensorModel:
    """`rows` has a column for each hypothesis: likelihoods by word or bin, or else means and sigmas."""

    name: str
    form: int
    rows: Floats  # NaN for a word that the sensor does not have
    edges: Sequence[float]
    is_state: bool
    every: float  # infinity where no report is expected
    silence: Sequence[float]
    independent_after: float  # seconds; an event that comes sooner after the last counts for that much less


def write_sensors(table: Memory, models: Sequence[SensorModel], count: int) -> None:
    """Each sensor's rows: one for silence, then its own, each followed by the bin's upper edge."""
    sensors, blocks, first = np.zeros(len(models), _Sensor.dtype()), [], 1
    for index, model in enumerate(models):
        block = np.full((1 + len(model.rows), count + 1), math.inf)
        block[0, :count] = np.log(model.silence)
        block[1:, :count] = model.rows if model.form == NORMAL else np.log(model.rows)
        block[1 : 1 + len(model.edges), count] = model.edges
        sensors[index] = model.form, model.is_state, model.every, model.independent_after, first
        blocks.append(block)
        first += len(block)
    table.bind("sensors", sensors)
    table.bind("rows", np.concatenate(blocks))
    table.bind("logs", np.zeros(count))
    table["count"] = count


@inline
def find_logs(table: Likelihoods, sensor: int, value: float, ratio: float) -> None:
    """Set `table.logs[h]` to log p(value | h) but for a constant, or by a ratio in favour of the first hypothesis."""
    settings, logs = table.sensors[sensor], table.logs
    row = settings.first
    if not math.isnan(ratio) or math.isnan(value) or value == WITHDRAWN:
        for h in range(table.count):
            logs[h] = math.log(ratio) if h == 0 and not math.isnan(ratio) else 0.0
    elif settings.form == NORMAL and value != SILENT:
        for h in range(table.count):
            z = min(abs(value - table.rows[row][h]) / table.rows[row + 1][h], 1e6)
            logs[h] = -0.5 * z * z - math.log(table.rows[row + 1][h])
    else:
        if value == SILENT:
            row -= 1
        elif settings.form == WORDS:
            row += int(value)
        else:
            while value >= table.rows[row][table.count]:
                row += 1
        for h in range(table.count):
            logs[h] = table.rows[row][h]
