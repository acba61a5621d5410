"""The BaseStation text that dump1090 and its kin serve on port 30003. Its times are the receiver's, with no zone."""

from kalmix.adapters.formats.decoder import FOOT, KNOT, Decoder
from kalmix.adapters.formats.payloads import UnreadableError
from kalmix.adapters.tables import Record
from kalmix.engine.stream.reasons import Reason

_CELLS = 22
_FIELDS = {"alt": (11, FOOT), "speed": (12, KNOT), "course": (13, 1.0), "lat": (14, 1.0), "lon": (15, 1.0)}
_FIELDS |= {"vertical_rate": (16, FOOT / 60)}


class BaseStationDecoder(Decoder):
    def messages(self, line: bytes) -> list[Record]:
        cells = line.decode(errors="replace").replace('"', "").split(",")
        if cells[0] in ("SEL", "ID", "AIR", "STA", "CLK"):
            return []
        try:
            if cells[0] not in ("MSG", "MLAT") or len(cells) < _CELLS:
                raise ValueError
            # An H marks a height from GNSS, not pressure.
            found = {name: float(cells[at].rstrip("H")) * unit for name, (at, unit) in _FIELDS.items() if cells[at]}
        except ValueError:
            raise UnreadableError(Reason.MALFORMED, "not a whole BaseStation message", line) from None
        if not found.keys() - {"alt"}:  # replies to ground radar come often, and give only the altitude
            return []
        return [{"time": f"{cells[6].replace('/', '-')} {cells[7]}".strip(), "key": cells[4].lower(), **found}]
