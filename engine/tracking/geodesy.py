"""Between latitude, longitude and height on WGS 84 and a track's own x, y and z.

A place is held as its vertical, a unit vector in earth-centred axes, so that poles and the date line are nothing
special. A map is stereographic about its frame's centre, with z the height above the ellipsoid. A carried frame moves
without turning (the wander azimuth of inertial navigation), so a straight track follows a great circle.
"""

import math

import numpy as np

from kalmix.engine.compiled.jit import inline, kernel, routine
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.compiled.vectors import Vector, add, cross, dot, length, load, scale, store, subtract, unit
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.spec import Earth, Point
from kalmix.engine.tracking.table import Frame

_FRAME = Frame.dtype()
_EQUATOR = 6378137.0
_POLE = 6356752.314245179
_ECCENTRICITY2 = 1.0 - (_POLE / _EQUATOR) ** 2


@inline
def vertical_at(lat: float, lon: float) -> Vector:
    return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)


@inline
def lat_lon(up: Vector) -> tuple[float, float]:
    return math.atan2(up[2], math.sqrt(up[0] * up[0] + up[1] * up[1])), math.atan2(up[1], up[0])


@inline
def east_at(up: Vector) -> Vector:
    return unit((-up[1], up[0], 0.0)) if abs(up[0]) + abs(up[1]) > 1e-100 else (0.0, 1.0, 0.0)


@inline
def set_frame(frame: Frame, up: Vector, height: float) -> None:
    store(frame.up, up)
    store(frame.east, east_at(up))
    frame.height = height


@inline
def copy_frame(source: Frame, target: Frame) -> None:
    store(target.up, load(source.up))
    store(target.east, load(source.east))
    target.height = source.height


@inline
def _surface(up: Vector, height: float) -> Vector:
    """The point with this vertical on the ellipsoid grown by `height`."""
    a, b = _EQUATOR + height, _POLE + height
    stretched = (a * a * up[0], a * a * up[1], b * b * up[2])
    return scale(stretched, 1.0 / math.sqrt(dot(stretched, up)))


@inline
def _earth_centred(up: Vector, height: float) -> Vector:
    return add(_surface(up, 0.0), scale(up, height))


@inline
def _into(frame: Frame, a: Vector) -> Vector:
    up, east = load(frame.up), load(frame.east)
    return dot(a, east), dot(a, cross(up, east)), dot(a, up)


@inline
def _out_of(frame: Frame, a: Vector) -> Vector:
    up, east = load(frame.up), load(frame.east)
    return add(add(scale(east, a[0]), scale(cross(up, east), a[1])), scale(up, a[2]))


@inline
def _depth(frame: Frame) -> float:
    """How far below the map its point of projection lies: at the far side of the earth."""
    return 2.0 * (_EQUATOR + frame.height)


@routine
def place(frame: Frame, earth: int, up: Vector, height: float) -> tuple[Vector, Vector, Vector, float]:
    """A place in the frame: its position, its own east and up, and the map's scale there."""
    east = _into(frame, east_at(up))
    if earth == Earth.TANGENT:
        offset = subtract(_earth_centred(up, height), _earth_centred(load(frame.up), frame.height))
        return _into(frame, offset), east, _into(frame, up), 1.0
    e, n, u = _into(frame, subtract(_surface(up, frame.height), _surface(load(frame.up), frame.height)))
    depth = _depth(frame)
    rise = max(depth + u, 1.0)
    east = unit((east[0] - e * east[2] / rise, east[1] - n * east[2] / rise, 0.0))
    return (e * depth / rise, n * depth / rise, height), east, (0.0, 0.0, 1.0), depth / rise


@routine
def locate(frame: Frame, earth: int, position: Vector) -> tuple[Vector, float]:
    """The vertical and the height of a position in the frame."""
    if earth == Earth.TANGENT:
        point = add(_earth_centred(load(frame.up), frame.height), _out_of(frame, position))
        up = unit(point)
        for _ in range(6):  # each pass gains two digits
            radius = _EQUATOR / math.sqrt(1.0 - _ECCENTRICITY2 * up[2] * up[2])
            up = unit((point[0], point[1], point[2] + _ECCENTRICITY2 * radius * up[2]))
        return up, dot(subtract(point, _surface(up, 0.0)), up)
    # Go from the map toward the point of projection until the ellipsoid, in axes that make it a unit sphere.
    a, b = 1.0 / (_EQUATOR + frame.height), 1.0 / (_POLE + frame.height)
    start = add(_surface(load(frame.up), frame.height), _out_of(frame, (position[0], position[1], 0.0)))
    ray = _out_of(frame, (-position[0], -position[1], -_depth(frame)))
    start, ray = (start[0] * a, start[1] * a, start[2] * b), (ray[0] * a, ray[1] * a, ray[2] * b)
    outside, toward = dot(start, start) - 1.0, -dot(start, ray)
    point = add(start, scale(ray, outside / (toward + math.sqrt(max(toward * toward - dot(ray, ray) * outside, 0.0)))))
    return unit((point[0] * a, point[1] * a, point[2] * b)), position[2]


@inline
def carry(frame: Frame, position: Vector) -> None:
    """Move a carried frame's centre to a position in it."""
    up, height = locate(frame, Earth.CARRIED.value, position)
    old, east = load(frame.up), load(frame.east)
    east = subtract(east, scale(add(old, up), dot(east, up) / max(1.0 + dot(old, up), 1e-12)))
    store(frame.east, unit(subtract(east, scale(up, dot(east, up)))))
    store(frame.up, up)
    frame.height = min(max(height, -1e4), 1e8)


@inline
def separation(one: Frame, other: Frame) -> float:
    """About how far apart two frames' centres are."""
    return float(_EQUATOR * length(subtract(load(one.up), load(other.up))))


@kernel
def _site_position(frame: Frame, earth: int, origin: Point, site: Point) -> Vector:
    set_frame(frame, vertical_at(origin[0], origin[1]), origin[2])
    return place(frame, earth, vertical_at(site[0], site[1]), site[2])[0]


def frame_at(origin: Point) -> np.ndarray:
    frame = Memory(_FRAME)
    _site_position(frame, Earth.MAP.value, origin, origin)
    return frame.whole


def site_position(earth: Earth, origin: Point, site: Point) -> Point:
    """Where a latitude, longitude and height lies in the frame of an origin."""
    return _site_position(Memory(_FRAME), earth.value, origin, site)


@kernel
def _map_positions(frame: Frame, centres: Floats, places: Floats, out: Floats) -> None:
    for row in range(len(out)):
        set_frame(frame, vertical_at(centres[row, 0], centres[row, 1]), 0.0)
        out[row, 0], out[row, 1], _ = place(frame, Earth.MAP.value, vertical_at(places[row, 0], places[row, 1]), 0.0)[0]


def on_map(centres: Floats, places: Floats) -> Floats:
    """Rows of latitude and longitude in degrees, as metres east and north of one centre, or each of its own."""
    centres, places = (np.radians(each, order="C") for each in np.broadcast_arrays(centres, places))
    _map_positions(Memory(_FRAME), centres, places, out := np.empty(places.shape))
    return out
