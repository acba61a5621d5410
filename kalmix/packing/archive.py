"""The packed file. docs/packing.md describes its bytes."""

import lzma
import struct
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import orjson

from kalmix.errors import KalmixError
from kalmix.packing.symbols import Code, decode, encode

type Columns = dict[str, list[Any]]

MOST_VALUES = 256
MOST_MESSAGES = 5_000_000
_MOST_TEXT = 1 << 30
_MAGIC, _VERSION = b"KMXP", 1
_HEAD, _CHECKSUM = struct.Struct("<4sBII"), struct.Struct("<I")
_LZMA = [{"id": lzma.FILTER_LZMA2, "preset": 6, "lc": 3, "pb": 0}]


@dataclass(frozen=True)
class Log:
    """Columns of one length."""

    values: Columns
    sources: Columns  # who reported, such as the key and the sensor
    serials: Columns  # what mostly rises, such as the time

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


def _ranked(columns: Columns, count: int) -> tuple[list[Any], list[int]]:
    """The distinct rows, commonest first, and each row's rank. As JSON, because Python takes 1, 1.0 and True as one."""
    rows = list(map(orjson.dumps, zip(*columns.values(), strict=True))) if columns else [b"[]"] * count
    ranks = {row: rank for rank, (row, _) in enumerate(Counter(rows).most_common())}
    return list(map(orjson.loads, ranks)), [ranks[row] for row in rows]


def _spread(names: Sequence[str], rows: Sequence[Any], ranks: Sequence[int]) -> Columns:
    return {name: [rows[rank][at] for rank in ranks] for at, name in enumerate(names)}


def _as_steps(cells: list[Any]) -> dict[str, Any]:
    """Whole steps of a power of ten, where those give back the very same numbers."""
    if (kinds := set(map(type, cells))) <= {int, float} and max(map(abs, cells)) < 2**62:
        for scale in (10**digits for digits in range(10)):
            if all(round(cell * scale) / scale == cell if float in kinds else True for cell in cells):
                steps = [b - a for a, b in pairwise([0, *(round(cell * scale) for cell in cells)])]
                if max(map(abs, steps)) < 2**63 and (float not in kinds or max(map(abs, cells)) < 2**53):
                    return {"steps": steps, "scale": scale if float in kinds else None}
    return {"cells": cells}


def _from_steps(stored: dict[str, Any]) -> list[Any]:
    if "cells" in stored:
        return list(stored["cells"])
    return [whole / stored["scale"] if stored["scale"] else whole for whole in accumulate(stored["steps"])]


def pack(log: Log, rates: Sequence[float], huffman: bool) -> tuple[bytes, int]:
    """The file, and how many of its bytes are coded values."""
    (values, value_ranks), (sources, source_ranks) = _ranked(log.values, len(log)), _ranked(log.sources, len(log))
    if len(values) > MOST_VALUES:
        raise KalmixError(
            f"only discrete evidence can be packed, but {', '.join(log.values):.200} took {len(values):,} different"
            f" values; the limit is {MOST_VALUES}"
        )
    coded = encode(Code(huffman, len(values), rates), source_ranks, value_ranks)
    text = orjson.dumps(
        {
            "huffman": huffman,
            "rates": rates,
            "values": [list(log.values), values],
            "sources": [list(log.sources), sources, source_ranks],
            "serials": {name: _as_steps(cells) for name, cells in log.serials.items()},
            "check": zlib.crc32(bytes(value_ranks)),
        }
    )
    if len(text) > _MOST_TEXT:
        raise KalmixError("the log is too large for one packed file; split it")
    rest = lzma.compress(text, lzma.FORMAT_RAW, filters=_LZMA)
    body = _HEAD.pack(_MAGIC, _VERSION, len(rest), len(coded)) + rest + coded
    return body + _CHECKSUM.pack(zlib.crc32(body)), len(coded)


def _checked_parts(packed: bytes) -> tuple[bytes, bytes]:
    if not packed or not _MAGIC.startswith(packed[: len(_MAGIC)]):
        raise KalmixError("not a file that `kalmix pack` wrote")
    if len(packed) < _HEAD.size:
        raise KalmixError("the file is cut short")
    _, version, rest, coded = _HEAD.unpack_from(packed)
    if version != _VERSION:
        raise KalmixError(f"the file is damaged, or needs a newer Kalmix: it is of version {version}, not {_VERSION}")
    end = _HEAD.size + rest + coded
    if len(packed) < end + _CHECKSUM.size:
        raise KalmixError(f"the file is cut short or damaged: it has {len(packed):,} of {end + _CHECKSUM.size:,} bytes")
    if packed[end:] != _CHECKSUM.pack(zlib.crc32(packed[:end])):
        raise KalmixError("the file is damaged: its checksum does not match")
    return packed[_HEAD.size : end - coded], packed[end - coded : end]


def unpack(packed: bytes) -> Log:
    rest, coded = _checked_parts(packed)
    try:
        stored = orjson.loads(lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_LZMA).decompress(rest, _MOST_TEXT))
        (value_names, values), (source_names, sources, source_ranks) = stored["values"], stored["sources"]
        ranks = decode(Code(stored["huffman"], len(values), stored["rates"]), source_ranks, coded)
        if zlib.crc32(bytes(ranks)) != stored["check"]:
            raise ValueError("its values do not match their checksum")
        serials = {name: _from_steps(own) for name, own in stored["serials"].items()}
        return Log(_spread(value_names, values, ranks), _spread(source_names, sources, source_ranks), serials)
    except (lzma.LZMAError, ValueError, LookupError, TypeError, AssertionError) as error:
        raise KalmixError(f"the file cannot be decoded: {error}") from None
