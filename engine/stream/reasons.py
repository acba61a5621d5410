"""Why a message was not accepted. The names are published, so they never change."""

from enum import IntEnum


class Reason(IntEnum):
    ACCEPTED = 0
    MALFORMED = 1
    TOO_LARGE = 2
    NO_PIPELINE = 3
    BAD_TIME = 4
    BAD_KEY = 5
    BAD_VALUE = 6
    IMPOSSIBLE_VALUE = 7
    UNKNOWN_VALUE = 8
    UNKNOWN_SENSOR = 9
    AMBIGUOUS_SENSOR = 10
    NO_READING = 11
    INCOMPLETE = 12
    DUPLICATE = 13
    LATE = 14
    CLOCK_AHEAD = 15
    TOO_MANY_KEYS = 16
    BAD_ID = 17
    IGNORED = 18
    UNEQUAL_ARRAYS = 19
    ELSEWHERE = 20  # its key belongs to another partition
    FAULT = 21  # the estimator's arithmetic broke down on it

    @property
    def label(self) -> str:
        return self.name.lower()


QUIET = (Reason.DUPLICATE, Reason.IGNORED, Reason.ELSEWHERE)  # nothing is wrong with these, so they are only counted
# These use up a `message_id`. So does a fault, which may come to light only after a later message has been looked at.
SPENDING = (Reason.ACCEPTED.value, Reason.DUPLICATE.value, Reason.ELSEWHERE.value, Reason.FAULT.value)
