"""A snapshot as a NumPy `.npz` archive, made a piece at a time so that its maker can do other work in between."""

import io
import zipfile
from collections.abc import Buffer, Iterator
from typing import Any

import numpy as np

from kalmix.engine.stream.estimator import Snapshot


class _Sink(io.RawIOBase):
    """It cannot seek, so zipfile never goes back to bytes that have been handed on."""

    def __init__(self) -> None:
        self._held = bytearray()

    def write(self, written: Buffer, /) -> int:
        self._held += (view := memoryview(written))
        return view.nbytes

    def pieces(self, size: int, least: int) -> Iterator[bytes]:
        while len(self._held) >= least:
            yield bytes(self._held[:size])
            del self._held[:size]


def pieces_of(snapshot: Snapshot, size: int) -> Iterator[bytes]:
    """Each has `size` bytes but the last, and takes work in proportion. The arrays must not change meanwhile."""
    sink = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, array in snapshot.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False}
                np.lib.format.write_array_header_1_0(member, header | {"shape": array.shape})
                flags: Any = ["external_loop", "buffered", "zerosize_ok"]
                for run in np.nditer(array, flags, order="C", buffersize=size // max(array.itemsize, 1) + 1):
                    member.write(np.asarray(run).tobytes())
                    yield from sink.pieces(size, least=size)
    yield from sink.pieces(size, least=1)


def unpack_snapshot(packed: bytes) -> Snapshot:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return {name: arrays[name] for name in arrays.files}
