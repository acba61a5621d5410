"""Every format, a row each. Its file is imported only when it is read, because some stand on large libraries."""

import codecs
import re
from importlib import import_module
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple


class Row(NamedTuple):
    decoder: str  # a `Decoder` in this package; or, if not `by_line`, a function like `gpx.read`
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern for the start of a file; the first row that matches wins
    certain: bool = False  # its suffixes outweigh the `format` setting
    by_line: bool = True  # so it can also be followed, or come from a socket

    def load(self) -> Any:
        module, name = self.decoder.split(".")
        return getattr(import_module(f"{__package__}.{module}"), name)


JSON_LINES = (".jsonl", ".ndjson")  # which are UTF-8 by definition
FORMATS = {
    "json": Row("json_log.JsonDecoder", (*JSON_LINES, ".json"), rb"\s*[\[{]", certain=True),
    "csv": Row("delimited.CsvDecoder", (".csv", ".tsv")),
    "parquet": Row("parquet.read", (".parquet",), rb"PAR1", certain=True, by_line=False),
    "gpx": Row("gpx.read", (".gpx",), rb"\s*<", certain=True, by_line=False),
    "ais": Row("ais.AisDecoder", (".ais",), rb"(?s).*!..VD[MO],"),
    "nmea": Row("nmea.GpsDecoder", (".nmea",), rb"(?s).*\$G[A-Z]{4},"),
    "basestation": Row("basestation.BaseStationDecoder", (".sbs",), rb"(MSG|SEL|ID|AIR|STA),\d*,\d+,"),
    "owntracks": Row("owntracks.RecorderDecoder", (".rec",)),
    "mosquitto": Row("capture.VerboseDecoder", (), rb"(?![#/]/? )[^,;\t\n{]+/[^,;\t\n{]+ \S|[^,;\t\n ]+ [\[{]"),
}

if TYPE_CHECKING:
    Format = str
    LineFormat = str
else:  # the command line's choices and the config's schema
    Format = Literal[*FORMATS]
    LineFormat = Literal[*(name for name, row in FORMATS.items() if row.by_line)]


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def format_of(name: str, head: bytes, chosen: str | None) -> str:
    """An extension that leaves no doubt, else the setting, else any known extension, else what the start looks like."""
    head = head.removeprefix(codecs.BOM_UTF8)[:2000]
    named = next((own for own, row in FORMATS.items() if suffix_of(name) in row.suffixes), None)
    seen = next((own for own, row in FORMATS.items() if row.signature and re.match(row.signature, head)), "csv")
    if named and FORMATS[named].certain:  # but captures are often saved as .json
        return named if seen != "mosquitto" else chosen or seen
    return chosen or named or seen
