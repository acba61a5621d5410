"""NMEA 0183 from a GPS receiver: GGA, RMC, GLL and VTG, with the date from RMC or ZDA."""

import calendar
import datetime
from collections.abc import Sequence
from typing import Any, ClassVar

from pynmeagps import NMEAMessageError, NMEAParseError, NMEAReader, NMEATypeError

from kalmix.adapters.formats.decoder import KNOT, Decoder
from kalmix.adapters.formats.payloads import UnreadableError
from kalmix.adapters.tables import Record
from kalmix.engine.stream.reasons import Reason

_DAY = 86400.0
_MOST_HELD = 600  # fixes that wait for the log's first date


def parse(line: bytes, kinds: tuple[bytes, ...]) -> Any:
    """None for a sentence of another kind. A logger's prefix is passed over."""
    start = line.find(b"$")
    if start < 0 and b"!" not in line:
        raise UnreadableError(Reason.MALFORMED, "not an NMEA sentence", line)
    if start < 0 or line[start + 3 : start + 6] not in kinds or line[start + 1 : start + 2] == b"P":
        return None
    try:
        return NMEAReader.parse(line[start:])
    except (NMEAMessageError, NMEAParseError, NMEATypeError, ValueError) as error:
        raise UnreadableError(Reason.MALFORMED, f"bad NMEA sentence: {error}", line) from None


def _number(sentence: Any, name: str) -> float | None:
    value = getattr(sentence, name, None)
    return value if isinstance(value, int | float) else None


class NmeaDecoder(Decoder):
    """Keeps the time that GPS sentences give."""

    remembers: ClassVar[tuple[str, ...]] = ("time", "dated")
    time: float | None = None  # of the last sentence that had one; from 1970 while no date has come
    dated = False

    def note(self, sentence: Any) -> None:
        clock, date = getattr(sentence, "time", None), getattr(sentence, "date", None)
        if not isinstance(clock, datetime.time):
            return
        of_day = clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6
        parts = [_number(sentence, name) for name in ("year", "month", "day")]
        if isinstance(date, datetime.date):
            parts = [date.year, date.month, date.day]
        year, month, day = (int(part or 0) for part in parts)
        if 0 < year < 10_000 and 0 < month <= 12 and day:  # some receivers give ZDA two digits of the year
            self.time, self.dated = calendar.timegm((year + 2000 * (year < 100), month, day, 0, 0, 0)) + of_day, True
        else:
            self.time = nearest(of_day, of_day if self.time is None else self.time, _DAY)


def nearest(part: float, reference: float, period: float) -> float:
    """The time nearest the reference that lies this far into its period."""
    return part + period * round((reference - part) / period)


class GpsDecoder(NmeaDecoder):
    remembers = (*NmeaDecoder.remembers, "epoch", "given")
    epoch: float | None = None
    given: Sequence[str] = ()  # in this epoch; its sentences repeat one another
    _held: tuple[Record, ...] | None = ()  # None once the wait for a date is over

    def _fields(self, sentence: Any) -> dict[str, float | None]:
        if getattr(sentence, "status", "A") != "A" or getattr(sentence, "posMode", "A") == "N":
            return {}
        if sentence.msgID == "GGA" and not _number(sentence, "quality"):
            return {}
        speed, alt = _number(sentence, "sogn" if sentence.msgID == "VTG" else "spd"), _number(sentence, "alt")
        return {
            "lat": _number(sentence, "lat"),
            "lon": _number(sentence, "lon"),
            "alt": None if alt is None else alt + (_number(sentence, "sep") or 0.0),  # above the ellipsoid
            "hdop": _number(sentence, "HDOP"),
            "speed": None if speed is None else speed * KNOT,
            "course": _number(sentence, "cogt" if sentence.msgID == "VTG" else "cog"),
        }

    def messages(self, line: bytes) -> list[Record]:
        if (sentence := parse(line, (b"GGA", b"RMC", b"GLL", b"VTG", b"ZDA"))) is None:
            return []
        self.note(sentence)
        if self.time is None:
            return []
        if self.epoch != (epoch := round(self.time % _DAY, 3)):
            self.epoch, self.given = epoch, ()
        fields = self._fields(sentence)
        new = {name: value for name, value in fields.items() if value is not None and name not in self.given}
        self.given = (*self.given, *new)
        found = [{"time": self.time, **new}] if new.keys() - {"hdop"} else []
        if self._held is None and not self.live:
            return found
        self._held = (*(self._held or ()), *found)
        return self.release() if self.dated or len(self._held) > _MOST_HELD else []

    def release(self) -> list[Record]:
        held, self._held = list(self._held or ()), None
        for record in held:
            if self.dated and self.time is not None:
                record["time"] = nearest(record["time"] % _DAY, self.time, _DAY)
            elif self.live:
                record["time"] = None
        return held
