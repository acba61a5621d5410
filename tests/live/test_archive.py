"""A snapshot's archive, made in pieces."""

import numpy as np
import pytest

from kalmix.adapters.store.archive import pieces_of, unpack_snapshot


@pytest.mark.parametrize("size", [7, 1000, 1 << 20])
def test_any_array_comes_back_from_pieces_of_the_size_asked_for(size):
    rows = np.zeros(300, [("flag", "?"), ("matrix", "f8", (3, 4))])
    rows["matrix"] = np.random.default_rng(0).normal(size=(300, 3, 4))
    snapshot = {"one": np.array(5), "none": np.empty((0, 3)), "a/flag": rows["flag"], "a/part": rows["matrix"][:, 1:].T}
    *whole, last = pieces = list(pieces_of(snapshot, size))
    assert all(len(piece) == size for piece in whole) and 0 < len(last) <= size
    found = unpack_snapshot(b"".join(pieces))
    assert list(found) == list(snapshot)
    for name, array in snapshot.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
