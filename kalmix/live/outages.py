"""Since when each input has gone unheard. What waited for us meanwhile may be that old."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kalmix.engine.stream.time.offsets import LONGEST_LATENCY

BROKER = "broker"
_NOTE_EVERY = 10.0  # seconds; after a crash an outage seems up to this much longer


class Outage(NamedTuple):
    """The one before a batch of deliveries."""

    since: float
    is_queue: bool  # else only the retained messages among them waited


class Outages:
    def __init__(self, notes: Mapping[str, Any]) -> None:
        self._heard: dict[str, float] = dict(notes.get("heard", {}))
        self._noted_at = 0.0

    def hear(self, name: str, time: float) -> None:
        """All that this input had until then has been taken."""
        self._heard[name] = time

    def since(self, name: str, now: float) -> float | None:
        """None for a new input, and for a break that is no longer than a message may take anyway."""
        heard = self._heard.get(name, now)
        return heard if now - heard > LONGEST_LATENCY else None

    def notes(self) -> dict[str, Any]:
        return {"heard": dict(self._heard)}

    def is_due(self, now: float) -> bool:
        """Whether to store the notes again."""
        if is_due := abs(now - self._noted_at) >= _NOTE_EVERY:
            self._noted_at = now
        return is_due
