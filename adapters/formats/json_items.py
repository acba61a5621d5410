"""The text of each item of a JSON array, or of each object printed over several lines.

Items are cut out before they are parsed, because a streaming parser builds the whole of an item, however large.
"""

from collections.abc import Iterator
from io import BufferedReader

import numpy as np

from kalmix.adapters.formats.decoder import CHUNK
from kalmix.adapters.formats.payloads import MOST_BYTES

_MARKS = bytes(byte in b'"[]{},' for byte in range(256))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)])


class Splitter:
    def __init__(self) -> None:
        self.rest = b""  # of the item that has not ended; one over the limit is cut just past it
        self._depth, self._in_string, self._escaped, self._in_array = 0, False, False, False

    def _ends(self, chunk: bytes) -> Iterator[tuple[int, int]]:
        """Where each item stops, and where the next may start."""
        text = (b"_" + chunk[1:] if self._escaped else chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = text.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(text.translate(_MARKS), bool))
        marks = np.frombuffer(text, np.uint8)[places]
        in_string = np.logical_xor.accumulate(np.append(self._in_string, is_quote := marks == ord('"')))
        outside = ~(in_string[1:] | is_quote)
        places, marks = places[outside], marks[outside]
        depths = np.cumsum(np.append(self._depth, _STEPS[marks]))
        depths -= np.minimum(np.minimum.accumulate(depths), 0)  # a stray closing bracket closes nothing
        before, after = depths[:-1], depths[1:]
        opens = (before == 0) & (after == 1)
        in_array = np.append(self._in_array, marks[opens] == ord("["))[np.cumsum(np.append(0, opens))]
        self._depth, self._in_string, self._in_array = int(depths[-1]), bool(in_string[-1]), bool(in_array[-1])
        ends = (after == 0) | (in_array[1:] & (opens | ((after == 1) & (marks == ord(",")))))
        places, is_object_end = places[ends], ((marks == ord("}")) & ~in_array[1:])[ends]
        return zip((places + is_object_end).tolist(), (places + 1).tolist(), strict=True)

    def items(self, file: BufferedReader) -> Iterator[list[bytes]]:
        """Those that have ended, a chunk at a time."""
        while chunk := file.read1(CHUNK):
            found, start = [], 0
            for stop, following in self._ends(chunk):
                if item := (self.rest + chunk[start:stop]).lstrip():
                    found.append(item)
                self.rest, start = b"", following
            if len(self.rest) <= MOST_BYTES:
                self.rest = (self.rest + chunk[start:]).lstrip()[: MOST_BYTES + 1]
            if found:
                yield found
