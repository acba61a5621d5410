"""The OwnTracks Recorder's .rec files: a time, a tab, a kind, a tab and the payload."""

from kalmix.adapters.formats.decoder import Decoder
from kalmix.adapters.formats.payloads import read_line
from kalmix.adapters.tables import Record


class RecorderDecoder(Decoder):
    def messages(self, line: bytes) -> list[Record]:
        return [read_line(line.split(b"\t", 2)[-1])]
