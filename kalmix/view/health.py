"""When each sensor was heard and how well it fits, and what was rejected."""

import math
from collections import deque
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from kalmix.adapters.tables import Rejection
from kalmix.core.engine import Engine
from kalmix.core.pipeline import Pipeline

_LEAST_SILENCE, _USUAL_GAPS = 30.0, 10  # a sensor is silent after both these seconds and this many of its mean gaps
MOST_REJECTIONS, _QUOTED = 30, 300


class _Sensors:
    def __init__(self, pipeline: Pipeline) -> None:
        self.names, inbox = pipeline.sensors.names or [""], pipeline.plan.inbox
        self._reads = np.zeros((inbox.columns, len(self.names)), bool)
        for sensor in range(len(self.names)):
            self._reads[[field.column for field in inbox.fields_of(sensor) if field.is_reading], sensor] = True
        self._indexes, self.counts = np.arange(len(self.names)), np.zeros(len(self.names), int)
        self.first, self.last = np.full((2, len(self.names)), math.nan)

    def hear(self, messages: NDArray[Any], clock: str) -> None:
        spoke = (np.isfinite(messages["values"]) @ self._reads) & (messages["reason"] == 0)[:, None]
        spoke &= (messages["sensor"][:, None] <= self._indexes) & (self._indexes < messages["sensor_stop"][:, None])
        times = np.where(spoke, messages[clock][:, None], math.nan)
        self.counts += spoke.sum(axis=0)
        self.first, self.last = np.fmin(self.first, np.fmin.reduce(times)), np.fmax(self.last, np.fmax.reduce(times))


class Health:
    def __init__(self, engine: Engine, clock: str) -> None:
        """`clock` is the messages' field that silence is measured by: `arrival` or `time`."""
        self._engine, self._clock = engine, clock
        self._sensors = {name: _Sensors(pipeline) for name, pipeline in engine.pipelines.items()}
        self._rejections: deque[dict[str, str]] = deque(maxlen=MOST_REJECTIONS)

    def hear(self, pipeline: Pipeline, messages: NDArray[Any]) -> None:
        if len(messages):
            self._sensors[pipeline.name].hear(messages, self._clock)

    def reject(self, rejection: Rejection) -> None:
        record = {"message": None} | orjson.loads(rejection.as_json())
        texts = {name: own if isinstance(own, str) else orjson.dumps(own).decode() for name, own in record.items()}
        self._rejections.appendleft({name: text[:_QUOTED] for name, text in texts.items()})

    def figures(self, now: float | None = None) -> dict[str, Any]:
        """By default, as of the last message."""
        engine, sensors = self._engine, []
        now = now or float(np.fmax.reduce(np.concatenate([own.last for own in self._sensors.values()])))
        for name, own in self._sensors.items():
            fits = engine.pipelines[name].kind.sensor_fits()
            offsets = engine.pipelines[name].clock_offsets()
            for at, (sensor, count) in enumerate(zip(own.names, own.counts.tolist(), strict=True)):
                age, gap = float(now - own.last[at]), float(own.last[at] - own.first[at]) / max(count - 1, 1)
                state = "unheard" if not count else "silent" if age > max(_LEAST_SILENCE, _USUAL_GAPS * gap) else "ok"
                row = {"pipeline": name, "sensor": sensor, "messages": count, "age": age, "state": state}
                if offsets.get(sensor):
                    row["clock_offset"] = offsets[sensor]
                if sensor in fits:
                    row["left_out"] = int(fits[sensor]["left_out"])
                if sensor in fits and (fit := fits[sensor])["recent_readings"]:
                    if fit["noise"]:
                        row["noise"], row["agility"] = math.sqrt(fit["noise"]), float(fit["agility"])
                    row["chi2"] = float(fit["recent_nis"] / fit["recent_readings"])
                    row["state"] = "misfit" if state == "ok" and fit["alarm"] else state
                sensors.append(row)
        return {
            "time": now,
            "accepted": engine.accepted,
            "estimates": engine.tally.estimates,
            "rejected": dict(engine.rejected),
            "pipelines": [
                {"name": name, "keys": len(own.keys), "lag": own.lag} for name, own in engine.pipelines.items()
            ],
            "sensors": sensors,
            "rejections": list(self._rejections),
        }
