"""Lines that hold JSON."""

from kalmix.adapters.formats.feeds import Decoder
from kalmix.adapters.formats.payloads import read_line
from kalmix.adapters.tables import Record


class JsonDecoder(Decoder):
    def decode(self, line: bytes) -> list[Record]:
        return [read_line(line)]


class RecorderDecoder(Decoder):
    """The OwnTracks Recorder's .rec files: a time, a tab, a kind, a tab and the payload."""

    def decode(self, line: bytes) -> list[Record]:
        return [read_line(line.split(b"\t", 2)[-1])]
