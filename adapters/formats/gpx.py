"""GPX tracks, each under its own name. The XML is streamed and no tree is built, so no element can fill memory."""

from collections.abc import Iterator
from io import BufferedReader
from xml.parsers import expat

from kalmix.adapters.formats.decoder import CHUNK
from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.formats.payloads import MOST_BYTES, MOST_LEVELS
from kalmix.adapters.tables import Batch, Record, Records, Rejection
from kalmix.engine.stream.reasons import Reason

_FIELDS = {"time": "time", "ele": "alt", "speed": "speed", "course": "course", "hdop": "hdop"}


class _TooLargeError(Exception):
    """For the parser itself to get past."""


class _Reader:
    def __init__(self, name: str) -> None:
        self._parser = parser = expat.ParserCreate(namespace_separator="}", intern=None)
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.buffer_text = self._characters, True
        self._name, self._key, self._text = name, "", ""
        self._fed = self._tracks = self._count = self._point_start = 0
        self._path: list[str] = []
        self._point: Record | None = None
        self._points: dict[int, Record] = {}  # by number
        self.unreadable: list[Rejection] = []

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._path.append(tag := tag.rpartition("}")[2])
        self._text = ""
        if len(self._path) > MOST_LEVELS:
            raise _TooLargeError(f"nested deeper than the limit of {MOST_LEVELS} levels")
        if tag == "trk":
            self._tracks += 1
            self._key = f"track {self._tracks}"
        elif tag == "trkpt":
            self._point = {"key": self._key, "lat": attributes.get("lat"), "lon": attributes.get("lon")}
            self._point_start = self._parser.CurrentByteIndex

    def _characters(self, text: str) -> None:
        if len(self._text) <= MOST_BYTES:
            self._text += text

    def _end(self, _: str) -> None:
        tag = self._path.pop()
        if tag == "name" and self._path[-1:] == ["trk"]:
            self._key = self._text.strip() or self._key
        elif self._point and tag in _FIELDS:
            self._point[_FIELDS[tag]] = self._text or None
        elif self._point and tag == "trkpt":
            self._count += 1
            if self._parser.CurrentByteIndex - self._point_start > MOST_BYTES:
                detail = f"longer than the limit of {MOST_BYTES} bytes"
                self.unreadable.append(Rejection(Reason.TOO_LARGE, detail, f"{self._name}:{self._count}", ""))
            else:
                self._points[self._count] = self._point
            self._point = None

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        self._parser.Parse(chunk, not chunk)
        self._fed += len(chunk)
        # The parser holds a tag or a comment until it ends, and looks again only when what it holds has doubled.
        if self._fed - self._parser.CurrentByteIndex > 2 * (MOST_BYTES + CHUNK):
            raise _TooLargeError(f"a tag or comment is longer than the limit of {MOST_BYTES} bytes")

    def take(self) -> Batch:
        points, unreadable, self._points, self.unreadable = self._points, self.unreadable, {}, []
        return Batch(Records(list(points.values())), [self._name] * len(points), list(points), unreadable=unreadable)


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    """A place in the file is the point's number."""
    reader = _Reader(name)
    try:
        while chunk := file.read(CHUNK):
            reader.feed(chunk)
            yield reader.take()
        reader.feed(b"")
    except _TooLargeError as error:
        reader.unreadable.append(Rejection(Reason.TOO_LARGE, f"{error}, so nothing after it can be read", name, ""))
    except (expat.ExpatError, ValueError, LookupError) as error:
        detail = f"not XML, so nothing after it can be read: {error}"
        reader.unreadable.append(Rejection(Reason.MALFORMED, detail, name, ""))
    yield reader.take()
