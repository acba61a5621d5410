"""Being asked to stop, or to reload."""

import asyncio
import signal
from collections.abc import Callable

_POLL = 0.05  # seconds


def on_stop_signal(stop: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))


class Hangups:
    """SIGHUP, from now on. It is only noted, so it may come before there is a loop, or in the middle of a reload."""

    def __init__(self) -> None:
        self._pending = False
        if hasattr(signal, "SIGHUP"):  # Windows has none
            signal.signal(signal.SIGHUP, self._note)

    def _note(self, *_: object) -> None:
        self._pending = True

    async def wait(self) -> None:
        """Any number since the last wait count as one."""
        while not self._pending:  # noqa: ASYNC110
            await asyncio.sleep(_POLL)
        self._pending = False
