"""Values to bits and back, under the two-rate estimator's probabilities.

A value is a run of yes-or-no questions: is it the commonest, else the next commonest, and so on. Each source has an
estimator for each question. The arithmetic is IEEE sums and products alone, so every machine finds the same numbers.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kalmix.engine.evidence import drift
from kalmix.errors import extra

with extra("pack"):
    import constriction

_chance, _adapt = drift.chance.py_func, drift.adapt.py_func  # type: ignore[attr-defined]
_WORD = np.dtype("<u4")
_LEAST = 2.0**-60  # so that no value is ruled out


@dataclass(frozen=True)
class Code:
    huffman: bool
    values: int  # how many there are
    rates: Sequence[float]


class _Source:
    def __init__(self, code: Code) -> None:
        self._rates, self._questions = code.rates, [[0.5, 0.5] for _ in range(code.values - 1)]

    def chances(self) -> np.ndarray:
        found, left = [], 1.0
        for question in self._questions:
            no = _chance(question)
            found.append(left * (1.0 - no) + _LEAST)
            left *= no
        return np.array([*found, left + _LEAST])

    def learn(self, value: int) -> None:
        for at, question in enumerate(self._questions[: value + 1]):
            _adapt(question, self._rates, float(at < value))


def encode(code: Code, sources: Iterable[int], values: Iterable[int]) -> bytes:
    if code.values < 2:
        return b""
    models: dict[int, _Source] = defaultdict(lambda: _Source(code))
    coder = constriction.symbol.QueueEncoder() if code.huffman else constriction.stream.queue.RangeEncoder()
    for source, value in zip(sources, values, strict=True):
        chances = models[source].chances()
        if code.huffman:
            coder.encode_symbol(value, constriction.symbol.huffman.EncoderHuffmanTree(chances))
        else:
            coder.encode(value, constriction.stream.model.Categorical(chances, perfect=False))
        models[source].learn(value)
    words = coder.get_compressed_and_bitrate()[0] if code.huffman else coder.get_compressed()
    return bytes(words.astype(_WORD).tobytes())


def decode(code: Code, sources: Sequence[int], coded: bytes) -> list[int]:
    if code.values < 2:
        return [0] * len(sources)
    models: dict[int, _Source] = defaultdict(lambda: _Source(code))
    words, values = np.frombuffer(coded, _WORD).astype(np.uint32), []
    coder = constriction.symbol.QueueDecoder(words) if code.huffman else constriction.stream.queue.RangeDecoder(words)
    for source in sources:
        chances = models[source].chances()
        if code.huffman:
            values.append(coder.decode_symbol(constriction.symbol.huffman.DecoderHuffmanTree(chances)))
        else:
            values.append(coder.decode(constriction.stream.model.Categorical(chances, perfect=False)))
        models[source].learn(values[-1])
    return values
