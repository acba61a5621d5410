"""How many rejections are reported. Each reason has its own allowance, so that a flood of one hides no other."""

import math
from collections import Counter, defaultdict

from kalmix.engine.stream.reasons import Reason

BURST, RATE = 100, 10.0  # reports of one reason: at once, and then in a second
_SUMMARY_EVERY = 1.0  # seconds


class RejectLimit:
    """A token bucket for each reason, and a count of what found its bucket empty."""

    def __init__(self) -> None:
        self._spent: defaultdict[int, float] = defaultdict(float)
        self._left_out: Counter[int] = Counter()
        self._refilled = -math.inf

    def admits(self, reason: int) -> bool:
        if admitted := self._spent[reason] + 1 <= BURST:
            self._spent[reason] += 1
        else:
            self._left_out[reason] += 1
        return admitted

    def refill(self, now: float, last: bool = False) -> dict[Reason, int]:
        """Returns how many of each reason were left out, when it is time to say so or this is the `last` chance."""
        if (passed := now - self._refilled) < _SUMMARY_EVERY and not last:
            return {}
        if math.isfinite(passed):
            for reason, spent in self._spent.items():
                self._spent[reason] = max(0.0, spent - RATE * passed)
        left_out, self._left_out, self._refilled = self._left_out, Counter(), now
        return {Reason(reason): count for reason, count in left_out.items()}
