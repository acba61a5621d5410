"""What a replay tells its user on standard error."""

import sys
from collections import Counter
from typing import Any, BinaryIO

import numpy as np
import orjson

from kalmix.adapters.tables import Rejection
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.engine.stream.reasons import QUIET, Reason
from kalmix.errors import KalmixError, counted

_SHOWN = 5  # rejections for each reason, and twice as many events


def say(text: str) -> None:
    print(text if text.isprintable() else repr(text)[1:-1], file=sys.stderr)  # a message cannot drive the terminal


class Summary:
    """The first few rejections and events, and all of them in files if those are given."""

    def __init__(self, engine: Engine, rejects: BinaryIO | None, events: BinaryIO | None) -> None:
        self._engine, self._rejects, self._events = engine, rejects, events
        self._shown: Counter[int] = Counter()
        self._lines: list[str] = []
        self._event_count = 0
        self._offsets: dict[tuple[str, str], tuple[float, bool]] = {}  # by pipeline and sensor; and whether it lasts
        self._pipelines = dict(engine.pipelines)  # a state folder is replayed by engines of its own
        self._has_readings = False  # a tracker with an `initial` accepts messages that hold none
        engine.on_event = self._note_event

    def _note_event(self, event: dict[str, Any]) -> None:
        self._event_count += 1
        pipeline = self._pipelines.get(event["pipeline"])
        if pipeline and event["event"] == pipeline.decisions.clock_event:
            source = pipeline.name, event.get("sensor", "")
            self._offsets[source] = event["value"] or self._offsets.get(source, (0.0,))[0], event["active"]
        if self._events:
            self._events.write(orjson.dumps(event) + b"\n")
        elif self._event_count <= 2 * _SHOWN:
            self._lines.append(f"event: {orjson.dumps(event).decode()}")

    def _note(self, rejection: Rejection) -> None:
        self._shown[rejection.reason] += 1
        if self._shown[rejection.reason] <= _SHOWN and rejection.reason not in QUIET:
            self._lines.append(f"{rejection.place}: {rejection.reason.label}: {rejection.detail}")
        if self._rejects:
            self._rejects.write(rejection.as_json() + b"\n")

    def add(self, outcome: Outcome) -> None:
        for rejection in outcome.strays:
            self._note(rejection)
        self._pipelines |= {pipeline.name: pipeline for pipeline, _, _ in outcome.readings}
        rows = np.flatnonzero(outcome.reasons)
        for row, reason in [*outcome.overruled(), *zip(rows.tolist(), outcome.reasons[rows].tolist(), strict=True)]:
            if self._rejects or self._shown[reason] < _SHOWN:
                self._note(outcome.rejection(row, Reason(reason)))
        self._has_readings = self._has_readings or any(
            not pipeline.kind.answers_blanks or read["readings"][read["reason"] == Reason.ACCEPTED].any()
            for pipeline, _, read in outcome.readings
        )

    def show_news(self) -> None:
        """Nothing is shown until something is accepted, so that a wholly wrong file gets one message."""
        if self._engine.accepted:
            for line in self._lines:
                say(line)
            self._lines.clear()

    def conclude(self) -> None:
        engine, rejected = self._engine, self._engine.rejected.total()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in engine.rejected.most_common())
        if not engine.accepted:
            first = f". The first: {self._lines[0].encode('unicode_escape').decode()}" if self._lines else ""
            raise KalmixError(
                f"no message was accepted ({reasons}){first}" if rejected else "the input holds no messages"
            )
        self.show_news()
        messages = f"{counted(engine.accepted, 'message')} accepted, {rejected:,} rejected"
        say(
            messages
            + f" ({reasons})" * bool(rejected)
            + f"; {counted(engine.tally.estimates, 'estimate')}"
            + f"; {counted(self._event_count, 'event')}" * bool(self._event_count)
        )
        for name, pipeline in self._pipelines.items():
            for remark in pipeline.kind.remarks(pipeline.kind.totals() + engine.tally.elsewhere.get(name, 0)):
                say(f"  {name}{remark}")
            lasting = {(name, sensor): (offset, True) for sensor, offset in pipeline.clock_offsets().items() if offset}
            for (own, sensor), (offset, lasts) in (lasting | self._offsets).items():
                if own == name and offset:
                    whose, way = f"the clock of {sensor}" if sensor else "a clock", "ahead" if offset > 0 else "behind"
                    spell = "" if lasts else " for a while"
                    say(f"  {name}: {whose} was {abs(offset):,.1f} s {way}{spell}, and its times were corrected")
        if not self._has_readings:
            raise KalmixError("no message held a reading; `kalmix check CONFIG INPUT` shows how they are read")
        if not engine.tally.estimates:
            say("No position was determined. That takes more sensors than these readings came from, or an `initial`.")
