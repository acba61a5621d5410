"""What a tracker is made from: plain values in SI units and radians, with every default settled."""

from dataclasses import dataclass
from enum import IntEnum

type Point = tuple[float, float, float]


class Motion(IntEnum):
    CONSTANT_VELOCITY = 0
    CONSTANT_TURN = 1
    COORDINATED_TURN = 2
    CONSTANT_ACCELERATION = 3


class Earth(IntEnum):
    """How the track's x, y and z lie on the earth."""

    UNKNOWN = 0
    TANGENT = 1  # straight east, north and up from the origin
    MAP = 2  # a conformal map about the origin
    CARRIED = 3  # a map that each track carries along beneath itself


# The quantities of a message. The filter reads the first ten; the others are turned into those.
X, Y, Z, VX, VY, VZ, RANGE, RANGE_RATE, AZIMUTH, ELEVATION = range(10)
READINGS = 10
LAT, LON, ALT, SPEED, COURSE, VERTICAL_RATE = range(10, 16)
SENSOR_X, SENSOR_VX = 16, 19  # three axes each
COVARIANCE = 22  # xx, xy, xz, yy, yz, zz
WAVEFORM = 28
QUANTITIES = 29
SIGMA = 32  # added to a quantity, for a message's own sigma of it, which comes just before it

STATUSES = ("tentative", "confirmed", "coasting", "ended")
TENTATIVE, CONFIRMED, COASTING, ENDED = range(4)


@dataclass(frozen=True)
class Mode:
    name: str
    motion: Motion
    noise: float
    vertical_noise: float
    turn_rate: float
    turn_noise: float
    probability: float


@dataclass(frozen=True)
class Sensor:
    scales: tuple[float, ...]  # for each of its fields in the inbox: degrees become radians, and a delay a range
    sigmas: tuple[float, ...]  # after scaling
    receiver: Point | None  # None until a message says where it is
    transmitter: Point | None
    max_range: float  # for a sensor that does not measure range
    has_covariance: bool
    reach: float  # the greatest range that it measures
    detection_probability: float
    clutter: float | None  # false detections a scan; None to learn it
    blind_rate: float  # the range rate below which it sees nothing
    snr: tuple[float, float] | None  # a ratio, and the range at which it holds, where noise follows the waveform


@dataclass(frozen=True)
class Transmitter:
    name: str
    sensors: tuple[int, ...]
    waveforms: tuple[tuple[str, float, float], ...]  # name, length and chirp; none if it is not ours to control
    carrier: float  # radians a second
    interval: float | None  # until the next measurement; None for as long as the last took
    weights: dict[str, float] | None  # by key, default 1; None to choose for each track by itself


@dataclass(frozen=True)
class Life:
    max_speed: float
    max_climb: float
    coast_after: float
    end_after: float
    lost_after: float  # the same for an unlabelled track
    height: tuple[float, float]  # mean and sigma, used where ranges and bearings leave it open
    turn_sigma: float  # at the start of a track
    acceleration_sigma: float


@dataclass(frozen=True)
class TrackSpec:
    dimensions: int
    modes: tuple[Mode, ...]
    sensors: tuple[Sensor, ...]
    life: Life
    initial: tuple[tuple[float, ...], tuple[float, ...]] | None  # means and sigmas of the filter's states
    reject_outliers: bool
    earth: Earth
    origin: Point  # latitude, longitude and height
    lateness: float
    max_keys: int
    association: str
    transmitters: tuple[Transmitter, ...]


def state_names(dimensions: int, motions: set[Motion]) -> list[str]:
    """The filter's states, in order. Every mode holds them all, and ignores those that it has no use for."""
    axes = "xyz"[:dimensions]
    return [
        *axes,
        *(f"v{axis}" for axis in axes),
        *(f"a{axis}" for axis in axes if Motion.CONSTANT_ACCELERATION in motions),
        *(["turn_rate"] if Motion.COORDINATED_TURN in motions else []),
    ]
