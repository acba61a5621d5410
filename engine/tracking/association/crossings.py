"""Where the readings of two sensors meet, for any model: each is taken as linear within the triangles of a mesh."""

import math

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import inline, kernel
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.workspace import Indexes

# Rings about a sensor, from 0.3 m to 1,000 km. Cells grow with distance, so the mesh suits a room or a sky.
_RINGS, _SPOKES = 64, 32
_TURNS = math.tau * (np.arange(_SPOKES) + 0.3) / _SPOKES
MESH = (np.geomspace(0.3, 1e6, _RINGS)[:, None, None] * np.column_stack([np.sin(_TURNS), np.cos(_TURNS)])).reshape(
    -1, 2
)
_INNER = np.arange(len(MESH) - _SPOKES)
_BESIDE = _INNER - _INNER % _SPOKES + (_INNER + 1) % _SPOKES
_TRIANGLES = np.vstack(
    [
        np.column_stack([_INNER, _BESIDE, _INNER + _SPOKES]),
        np.column_stack([_BESIDE, _BESIDE + _SPOKES, _INNER + _SPOKES]),
    ]
)


@inline
def _offset(value: float, origin: float, wraps: bool) -> float:
    return value - origin - (math.tau * np.floor((value - origin) / math.tau + 0.5) if wraps else 0.0)


@kernel
def _cross(
    mesh: Floats,
    triangles: Indexes,
    read: Floats,
    wraps: NDArray[np.bool_],
    ones: Floats,
    others: Floats,
    found: Floats,
) -> int:
    count = 0
    for one in range(len(ones)):
        for at in range(len(triangles)):
            p, q, r = triangles[at, 0], triangles[at, 1], triangles[at, 2]
            a, aq = _offset(ones[one], read[p, 0], wraps[0]), _offset(read[q, 0], read[p, 0], wraps[0])
            ar = _offset(read[r, 0], read[p, 0], wraps[0])
            if not min(0.0, aq, ar) <= a <= max(0.0, aq, ar):
                continue
            bq, br = _offset(read[q, 1], read[p, 1], wraps[1]), _offset(read[r, 1], read[p, 1], wraps[1])
            area = aq * br - ar * bq
            for other in range(len(others)):
                b = _offset(others[other], read[p, 1], wraps[1])
                u, v = (a * br - ar * b) / area, (aq * b - a * bq) / area
                if u >= 0.0 and v >= 0.0 and u + v <= 1.0:
                    if count == len(found):
                        return count
                    found[count, 0], found[count, 1] = one, other
                    for axis in range(2):
                        found[count, 2 + axis] = (1.0 - u - v) * mesh[p, axis] + u * mesh[q, axis] + v * mesh[r, axis]
                    count += 1
    return count


def crossings(
    read: Floats, wraps: list[bool], ones: Floats, others: Floats, most: int
) -> tuple[Indexes, Indexes, Floats]:
    """Each meeting of one of `ones` with one of `others`, and its place in the mesh. `ones` are taken in order.

    `read` is what the two sensors would read at each point of `MESH`.
    """
    found = np.empty((most, 4))
    read, ones, others = map(np.ascontiguousarray, (read, ones, others))
    found = found[: _cross(MESH, _TRIANGLES, read, np.array(wraps, bool), ones, others, found)]
    return found[:, 0].astype(np.intp), found[:, 1].astype(np.intp), found[:, 2:]
