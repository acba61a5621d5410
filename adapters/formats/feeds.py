"""Formats that come a line at a time, from a file or a socket alike. Each gives ordinary messages, in SI units."""

from importlib import import_module

from kalmix.adapters.tables import Record

KNOT, FOOT = 1852 / 3600, 0.3048

DECODERS = {
    "json": ("plain", "JsonDecoder"),
    "owntracks": ("plain", "RecorderDecoder"),
    "nmea": ("nmea", "GpsDecoder"),
    "ais": ("ais", "AisDecoder"),
    "basestation": ("basestation", "BaseStationDecoder"),
}


class Decoder:
    def __init__(self, live: bool = False) -> None:
        self.live = live  # so a message may go without a time, and get its arrival time

    def decode(self, line: bytes) -> list[Record]:
        """Nothing for a line that is sound but of no use. Raises `UnreadableError` for a bad one."""
        raise NotImplementedError

    def finish(self, name: str) -> list[Record]:
        """What is still held back at the end of a file."""
        return []


def decoder_for(name: str, live: bool = False) -> Decoder:
    module, kind = DECODERS[name]
    decoder: Decoder = getattr(import_module(f"{__package__}.{module}"), kind)(live)
    return decoder
