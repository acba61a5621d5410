"""JSON Lines, a JSON array, and GeoJSON."""

from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np
import orjson

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import Layout


class JsonLines:
    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None:
        self._file, self._json = file, JsonWriter()

    def write(self, blocks: Sequence[Estimates]) -> None:
        self._file.write(self._json.text(blocks))
        self._file.flush()

    def close(self) -> None:
        pass


class JsonArray:
    _opening, _closing = b"[", b"]"

    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None:
        self._file, self._json, self._before = file, JsonWriter(), b"\n"
        file.write(self._opening)

    def _items(self, blocks: Sequence[Estimates]) -> list[bytes]:
        return self._json.lines(blocks)

    def write(self, blocks: Sequence[Estimates]) -> None:
        if items := self._items(blocks):
            self._file.write(self._before + b",\n".join(items))
            self._before = b",\n"

    def close(self) -> None:
        self._file.write(b"\n" + self._closing + b"\n")


class GeoJson(JsonArray):
    """A point for each estimate that has a place on the earth, with the estimate as its properties."""

    _opening, _closing = b'{"type":"FeatureCollection","features":[', b"]}"

    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout]) -> None:
        if not any("lat" in layout for layout in layouts.values()):
            raise KalmixError("GeoJSON needs latitude and longitude: give a track pipeline an `origin`")
        super().__init__(file, layouts)

    def _items(self, blocks: Sequence[Estimates]) -> list[bytes]:
        features = []
        for block in (block for block in blocks if "lat" in block.layout):
            places = block.numbers[:, np.array([block.layout[n] for n in ("lon", "lat", "alt") if n in block.layout])]
            shape = b'{"type":"Feature","geometry":{"type":"Point","coordinates":%b},"properties":%b}'
            pairs = zip(map(orjson.dumps, places.tolist()), self._json.lines([block]), strict=True)
            features += [shape % pair for pair in pairs]
        return features
