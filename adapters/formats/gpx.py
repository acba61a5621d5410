"""GPX tracks, each under its own name. The XML is streamed, where the usual GPX libraries load all of it."""

from collections.abc import Iterator
from io import BufferedReader
from xml.etree import ElementTree

from kalmix.adapters.formats.hints import Hints
from kalmix.adapters.tables import Batch, Record, Records, Rejection
from kalmix.engine.stream.reasons import Reason

_FIELDS = {"time": "time", "ele": "alt", "speed": "speed", "course": "course", "hdop": "hdop"}
_POINTS = 2048


def _points(file: BufferedReader) -> Iterator[Record]:
    path: list[ElementTree.Element] = []
    tracks, key = 0, ""
    for event, element in ElementTree.iterparse(file, ("start", "end")):
        if event == "start":
            element.tag = element.tag.rpartition("}")[2]
            path.append(element)
            if element.tag == "trk":
                tracks += 1
                key = f"track {tracks}"
            continue
        path.pop()
        if element.tag == "name" and path and path[-1].tag == "trk":
            key = (element.text or "").strip() or key
        elif element.tag == "trkpt":
            inner = {_FIELDS[child.tag]: child.text for child in element.iter() if child.tag in _FIELDS}
            yield {"key": key, "lat": element.get("lat"), "lon": element.get("lon"), **inner}
        if path and element.tag in ("trkpt", "wpt", "rtept"):
            del path[-1][:]


def read(file: BufferedReader, name: str, hints: Hints) -> Iterator[Batch]:
    """A place in the file is the point's number."""
    points: list[Record] = []
    unreadable: list[Rejection] = []
    done = 0

    def batch() -> Batch:
        return Batch(
            Records(points), [name] * len(points), range(done + 1, done + 1 + len(points)), unreadable=unreadable
        )

    try:
        for point in _points(file):
            points.append(point)
            if len(points) == _POINTS:
                yield batch()
                points, done = [], done + _POINTS
    except (ElementTree.ParseError, ValueError) as error:
        unreadable = [Rejection(Reason.MALFORMED, f"not XML, so nothing after it can be read: {error}", name, "")]
    yield batch()
