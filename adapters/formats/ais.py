"""AIS position reports. A sentence's time is only a second; the rest comes from a tag block or a GPS beside it."""

import re
from typing import Any

import pyais
from pyais.exceptions import AISBaseException

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.formats.decoder import KNOT
from kalmix.adapters.formats.nmea import NmeaDecoder, nearest, parse
from kalmix.adapters.formats.payloads import UnreadableError
from kalmix.adapters.tables import Record
from kalmix.engine.stream.reasons import Reason

_SENTENCE = re.compile(rb"![A-Z]{2}VD[MO],(\d),[^,]*,[^,]*,[^,]*,(.)[^*]*\*[0-9A-Fa-f]{2}")
_STAMP = re.compile(rb"\bc:(\d{10})|^(\d{10})\b|\*[0-9A-Fa-f]{2},.*\b(\d{10})\b")
_POSITION_TYPES = b"123BCK"  # as the payload's first character: types 1, 2, 3, 18, 19 and 27
_LONG_RANGE = 27
_MOST_HELD = 20_000
_USUAL_AGE = 25.0  # seconds; the minute around this is where a report's own second is looked for


class AisDecoder(NmeaDecoder):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._held: list[tuple[Record, int]] = []  # until the first time is known

    def _report(self, sentence: bytes) -> tuple[Record, int]:
        try:
            report = pyais.decode(sentence, error_if_checksum_invalid=True).asdict()
            lat, lon, speed, course = (float(report[name]) for name in ("lat", "lon", "speed", "course"))  # type: ignore[arg-type]
        except (AISBaseException, ValueError, TypeError, KeyError) as error:
            raise UnreadableError(Reason.MALFORMED, f"bad AIS sentence: {type(error).__name__}", sentence) from None
        # Each field has a code for "not available", just past its range.
        record: Record = {"key": str(report["mmsi"]).zfill(9)}
        if abs(lat) <= 90 and abs(lon) <= 180:
            record |= {"lat": lat, "lon": lon}
        if speed < (63 if report["msg_type"] == _LONG_RANGE else 102.25):
            record["speed"] = speed * KNOT
        if course < 360:
            record["course"] = course
        return record, int(report.get("second", 60))  # type: ignore[arg-type]

    def messages(self, line: bytes) -> list[Record]:
        if (found := _SENTENCE.search(line)) is None:
            if b"VDM," in line or b"VDO," in line:
                raise UnreadableError(Reason.MALFORMED, "bad AIS sentence", line)
            if (sentence := parse(line, (b"RMC", b"ZDA", b"GGA", b"GLL"))) is not None:
                self.note(sentence)
        elif stamp := _STAMP.search(line):
            self.time, self.dated = float(stamp[stamp.lastindex or 0]), True
        if (
            found
            and found[1] == b"1"
            and found[2] in _POSITION_TYPES
            and len((report := self._report(found[0]))[0]) > 1
        ):
            self._held.append(report)
        return self.release() if self.dated or len(self._held) > _MOST_HELD else []

    def release(self) -> list[Record]:
        held, self._held = self._held, []
        if self.time is not None and self.dated:
            for record, second in held:
                record["time"] = nearest(second, self.time - _USUAL_AGE, 60.0) if second < 60 else self.time
        elif held and not self.live:
            raise KalmixError(
                f"{self.name} gives no time for its AIS sentences: it needs `c:` tag blocks, or RMC or ZDA sentences"
            )
        return [record for record, _ in held]
