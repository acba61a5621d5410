"""Estimates as JSON text, the one form that files, topics and `Engine.feed` all give.

orjson prints a whole batch's numbers in one call. A compiled loop then sets them into the layout's template, which is
several times faster than building a dict for each estimate.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import inline, kernel
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.estimator import TIME, Choice, Floats, Layout, Shape, Whole

type Bytes = NDArray[np.uint8]
type Ints = NDArray[np.int64]

_KEY, _SEQ, _NOTHING = -1, -2, -3  # what follows a piece of text, if not a column's number
_BLOCK = 32  # bytes copied at once; every buffer has this much to spare at its end
_PADDING = bytes(_BLOCK)
_LONGEST_NUMBER = 24
_QUOTE, _BACKSLASH, _COMMA, _CLOSE, _NULL = b'"\\,]n'


@intrinsic
def _copy_block(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to = builder.gep(context.make_array(target)(context, builder, values[0]).data, [values[1]])
        origin = builder.gep(context.make_array(source)(context, builder, values[2]).data, [values[3]])
        cgutils.raw_memcpy(builder, to, origin, ir.IntType(64)(_BLOCK), 1)
        return context.get_dummy_value()

    return types.none(target, types.intp, source, types.intp), emit


@inline
def _copy(target: Bytes, at: int, source: Bytes, start: int, stop: int) -> int:
    for offset in range(0, stop - start, _BLOCK):
        _copy_block(target, at + offset, source, start + offset)
    return at + stop - start


@inline
def _end_of_number(text: Bytes, at: int) -> int:
    at += 1
    while text[np.uintp(at)] != _COMMA and text[np.uintp(at)] != _CLOSE:
        at += 1
    return at


@kernel
def _splice(
    steps: Ints, pieces: Bytes, numbers: Floats, digits: Bytes, keys: Bytes, seqs: Bytes, starts: Ints, out: Bytes
) -> int:
    at, key_at, seq_at, digit_at = 0, 1, 1, 1
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            starts[column] = digit_at
            digit_at = _end_of_number(digits, digit_at) + 1
        starts[numbers.shape[1]] = digit_at
        step = 0
        while step < len(steps):
            start, stop, column = steps[step, 0], steps[step, 1], steps[step, 2]
            options, field_steps = steps[step, 3], steps[step, 4]
            if field_steps and digits[starts[column]] == _NULL:
                step += field_steps
                continue
            at = _copy(out, at, pieces, start, stop)
            if options:
                chosen = step + 1 + int(numbers[row, column])
                at = _copy(out, at, pieces, steps[chosen, 0], steps[chosen, 1])
            elif column >= 0:
                at = _copy(out, at, digits, starts[column], starts[column + 1] - 1 - steps[step, 5])
            elif column == _SEQ:
                stop = _end_of_number(seqs, seq_at)
                at, seq_at = _copy(out, at, seqs, seq_at, stop), stop + 1
            elif column == _KEY:
                stop = key_at + 1
                while keys[stop] != _QUOTE:
                    stop += 2 if keys[stop] == _BACKSLASH else 1
                at, key_at = _copy(out, at, keys, key_at, stop + 1), stop + 2
            step += 1 + options
    return at


def _parts(shape: Shape) -> Iterator[bytes | int | Choice]:
    if isinstance(shape, int | Choice):
        yield shape
    elif isinstance(shape, Mapping):
        for index, (name, inner) in enumerate(shape.items()):
            yield (b"," if index else b"{") + orjson.dumps(name) + b":"
            yield from _parts(inner)
        yield b"}"
    else:
        for index, inner in enumerate(shape):
            yield b"," if index else b"["
            yield from _parts(inner)
        yield b"]"


def _buffer(text: bytes) -> Bytes:
    return np.frombuffer(text + _PADDING, np.uint8)


class _Template:
    def __init__(self, pipeline: str, layout: Layout) -> None:
        self._layout = layout  # kept alive, as its id finds this template
        self._pieces = bytearray()
        self._steps: list[list[int]] = []
        self._add(b'{"time":', 0)
        self._add(b',"pipeline":' + orjson.dumps(pipeline) + b',"key":', _KEY)
        self._add(b',"seq":', _SEQ)
        for name, shape in layout.items():
            first, text = len(self._steps), b"," + orjson.dumps(name) + b":"
            for part in _parts(shape):
                if isinstance(part, bytes):
                    text += part
                    continue
                options = part.options if isinstance(part, Choice) else ()
                self._add(text, (part.column if isinstance(part, Choice) else part) - TIME, len(options))
                self._steps[-1][5] = len(".0") * isinstance(part, Whole)
                for option in options:
                    self._add(orjson.dumps(option), _NOTHING)
                text = b""
            if text:
                self._add(text, _NOTHING)
            self._steps[first][4] = len(self._steps) - first
        self._add(b"}\n", _NOTHING)
        self.steps, self.pieces = np.array(self._steps), _buffer(bytes(self._pieces))
        self.longest = len(self._pieces) + _LONGEST_NUMBER * len(self._steps)

    def _add(self, text: bytes, column: int, options: int = 0) -> None:
        self._steps.append([len(self._pieces), len(self._pieces) + len(text), column, options, 0, 0])
        self._pieces += text


class JsonWriter:
    def __init__(self) -> None:
        self._templates: dict[int, _Template] = {}
        self._out = np.empty(0, np.uint8)

    def _block(self, estimates: Estimates) -> memoryview:
        template = self._templates.get(id(estimates.layout))
        if template is None:
            template = self._templates[id(estimates.layout)] = _Template(estimates.pipeline, estimates.layout)
        numbers = np.ascontiguousarray(estimates.numbers[:, TIME:])
        digits = _buffer(orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY))
        seqs = _buffer(orjson.dumps(np.ascontiguousarray(estimates.seq), option=orjson.OPT_SERIALIZE_NUMPY))
        keys = _buffer(orjson.dumps(estimates.keys.tolist()))
        if len(self._out) < (room := len(numbers) * template.longest + len(keys) + _BLOCK):
            self._out = np.empty(2 * room, np.uint8)
        starts = np.empty(numbers.shape[1] + 1, np.int64)
        return self._out[
            : _splice(template.steps, template.pieces, numbers, digits, keys, seqs, starts, self._out)
        ].data

    def lines(self, blocks: Sequence[Estimates]) -> list[bytes]:
        """A JSON object for each estimate, in order of `seq`."""
        lines = [line for block in blocks for line in bytes(self._block(block)).splitlines()]
        if len(blocks) < 2:
            return lines
        return [
            lines[index]
            for index in np.argsort(np.concatenate([block.seq for block in blocks]), kind="stable").tolist()
        ]

    def text(self, blocks: Sequence[Estimates]) -> bytes | memoryview:
        """JSON Lines, good until the next call."""
        return self._block(blocks[0]) if len(blocks) == 1 else b"\n".join([*self.lines(blocks), b""])
