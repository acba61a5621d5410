"""How well a tracker's settings explain a log."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.formats.hints import plain_name
from kalmix.adapters.tables import Columns, Table
from kalmix.engine.stream.estimator import Floats
from kalmix.errors import KalmixError
from kalmix.intake.cells import NumberReader
from kalmix.workbench.trial import Values, run_in_parts

_FIGURES = ("surprise", "nis", "outlier")


class Likelihood:
    def __init__(self, settings: dict[str, Any], table: Table) -> None:
        parts = []
        for _, outcome in run_in_parts(settings, {}, table):
            ((pipeline, _, read),) = outcome.readings
            if read["is_scan"].any():
                raise KalmixError("scans cannot be fitted; use messages with keys")
            parts.append(read.copy())
        read = np.concatenate(parts)
        numeric = {
            column.name
            for column in pipeline.plan.columns
            if type(column.reader) is NumberReader and not column.reader.missing
        }
        # Only the fields that are read: a log whose messages each have their own would need a column for each.
        wanted = {plain_name(own) for name in pipeline.plan.names.exact for own in (name, name.partition(".")[0])}
        cells: dict[str, Any] = {name: table.column(name) for name in sorted(table.names) if plain_name(name) in wanted}
        for name in numeric & cells.keys():  # once, not each run
            cells[name] = NumberReader().column(cells[name], True)
        self._settings, self._table = settings, Columns(cells, len(table), True)
        self._clocks = {
            ("sensors", name, "bias", "time"): getattr(sensor, "bias", {}).get("time", 0.0)
            for name, sensor in pipeline.config.sensors.items()
        }
        self._sensors = read["sensor"].clip(0)
        self._times = read["time"] + self._offsets({})
        # Clock biases decide the order of a key's messages of one time, which moves cost among them. So they are one.
        pairs = np.column_stack([read["slot"], np.nan_to_num(self._times).round(6)])
        self._moments = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        self.has_several_senders = len(np.unique(self._sensors[read["reason"] == 0])) > 1

    def _offsets(self, values: Values) -> Floats:
        return np.array([values.get(path, given) for path, given in self._clocks.items()]).take(self._sensors)

    def estimates(self, values: Values, count: int | None = None) -> dict[str, NDArray[Any]]:
        """Of the first so many messages, in the order of their corrected times: a late one's surprise is another's."""
        times = (self._times - self._offsets(values))[:count]
        order = np.argsort(times, kind="stable")
        table = self._table.take(slice(count) if (np.diff(order) > 0).all() else order)
        parts = []
        for first, outcome in run_in_parts(self._settings, values, table):
            for block in outcome.estimates:
                columns = block.columns()
                parts.append({name: columns[name].copy() for name in _FIGURES} | {"row": order[first + block.rows]})
        return {name: np.concatenate([part[name] for part in parts]) for name in (*_FIGURES, "row")}

    def costs(self, values: Values, rows: slice) -> Floats:
        """The negative log likelihood of each key's each moment: NaN where it has none, and infinity for an outlier."""
        found = self.estimates(values, rows.stop)
        read = (np.isfinite(found["surprise"]) | found["outlier"]) & (found["row"] >= rows.start)
        moments, costs = self._moments[found["row"][read]], np.where(found["outlier"], np.inf, found["surprise"])[read]
        counts, sums = (np.bincount(moments, each, self._moments.max() + 1) for each in (None, costs * math.log(2)))
        return np.where(counts > 0, sums, np.nan)
