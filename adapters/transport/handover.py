"""Find where the queue that a broker kept for a resumed session ends. MQTT does not mark it."""

from collections.abc import Callable

_LEAST_WINDOW = 10  # a first answer after fewer deliveries marks the end of a short queue


class Handover:
    """A broker sends its queue before it answers a question, but only as far as its window of unacknowledged
    deliveries allows. So it is asked again after each acknowledgement, until that window is no longer full.

    The window's size is taken from the first answer. If the queue was shorter than that, the next answer differs.
    """

    def __init__(self, ask: Callable[[], int | None]) -> None:
        """`ask` sends a question, and gives its packet id."""
        self.goes_on = False
        self.waiting = 0  # deliveries from the queue that have not been taken
        self._ask = ask
        self._question: int | None = None
        self._window = self._heard = self._acknowledged = self._acknowledged_then = 0

    def begin(self) -> None:
        self.goes_on, self._question = True, self._ask()

    def hear(self, packet_id: int) -> None:
        self.waiting += 1
        self._heard += bool(packet_id)

    def acknowledged(self, count: int) -> None:
        self._acknowledged += count
        if self._question is None and self._acknowledged > self._acknowledged_then:
            self._question, self._acknowledged_then = self._ask(), self._acknowledged

    def answered(self, packet_id: int | None) -> None:
        if self.goes_on and packet_id == self._question:
            in_flight, self._question = self._heard - self._acknowledged_then, None
            self._window = self._window or in_flight
            # Once it is acknowledged, Mosquitto sends more than its window.
            self.goes_on = 0 < in_flight == self._window or in_flight > self._window >= _LEAST_WINDOW
            if self.goes_on:
                self.acknowledged(0)
