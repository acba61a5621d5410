"""What a tracker is made from: plain values in SI units and radians, with every default settled."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from kalmix.engine.tracking.declarations import LIGHT
from kalmix.engine.tracking.declarations.motion import MotionModel
from kalmix.engine.tracking.declarations.sensor import SensorModel

type Point = tuple[float, float, float]


class Earth(IntEnum):
    """How the track's x, y and z lie on the earth."""

    UNKNOWN = 0
    TANGENT = 1  # straight east, north and up from the origin
    MAP = 2  # a conformal map about the origin
    CARRIED = 3  # a map that each track carries along beneath itself


# The quantities of a message. The filter reads the first ten, and a model that has no use for the first six's names
# numbers its own readings among them. The geodetic ones are turned into those.
X, Y, Z, VX, VY, VZ, RANGE, RANGE_RATE, AZIMUTH, ELEVATION = range(10)
READINGS = 10
LAT, LON, ALT, SPEED, COURSE, VERTICAL_RATE = range(10, 16)
# The rest are a sensor's constants, which a message may replace.
FIRST_CONSTANT = SENSOR_X = 16  # three axes
SENSOR_VX, SENSOR_HEADING = 19, 22
COVARIANCE = 23  # xx, xy, xz, yy, yz, zz
WAVEFORM = 29
OWN, MOST_OWN = 30, 32  # its model's
QUANTITIES = OWN + MOST_OWN
SIGMA = 64  # added to a quantity, for a message's own sigma of it, which comes just before it

MOST_STATES = 8  # that sensors may read, beside position and velocity
SEEDS = 32  # first guesses, where no one measurement fixes the position

STATUSES = ("tentative", "confirmed", "coasting", "ended")
TENTATIVE, CONFIRMED, COASTING, ENDED = range(4)


@dataclass(frozen=True)
class State:
    name: str
    start: float
    sigma: float
    noise: float = 0.0  # the density of its random walk, if it is in no motion model's care
    is_observed: bool = True  # sensors may read it; these come first
    is_fleeting: bool = False  # an error that is new in each message
    shown: float = 0.0  # times this, if it has a column of its own in estimates


@dataclass(frozen=True)
class Mode:
    name: str
    model: MotionModel
    settings: Mapping[str, float]
    probability: float


@dataclass(frozen=True)
class Sensor:
    model: SensorModel
    readings: tuple[int, ...]
    constants: tuple[float, ...]  # in the order that its model gives
    heading: float
    is_mounted: bool  # it reads in its own frame
    shared: str | None  # the state that is the error of a site that it has in common with others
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
    rotation: float | None = None  # seconds a turn
    view: tuple[float, float] | None = None  # the first bearing that it sees, and the angle clockwise to the last

    @property
    def is_geodetic(self) -> bool:
        return any(each.readings for each in self.model.quantities.values())


@dataclass(frozen=True)
class Transmitter:
    name: str
    sensors: tuple[int, ...]
    waveforms: tuple[tuple[str, float, float], ...]  # name, length and chirp; none if it is not ours to control
    carrier: float  # radians a second
    interval: float | None  # until the next measurement; None for as long as the last took
    weights: dict[str, float] | None  # by key, default 1; None to choose for each track by itself

    def bounds(self) -> list[tuple[float, float, float]]:
        return [bounds(length, chirp, self.carrier) for _, length, chirp in self.waveforms]


def bounds(length: float, chirp: float, carrier: float) -> tuple[float, float, float]:
    """The Cramer-Rao R11, R12 and R22 of monostatic range and rate, for a Gaussian pulse at a signal-to-noise of 1."""
    spread = (LIGHT * length) ** 2
    return spread / 2, -spread * chirp / carrier, (LIGHT / carrier) ** 2 * (0.5 / length**2 + 2 * (chirp * length) ** 2)


@dataclass(frozen=True)
class Life:
    max_speed: float
    max_climb: float
    coast_after: float
    end_after: float
    lost_after: float  # the same for an unlabelled track
    height: tuple[float, float]  # mean and sigma, used where ranges and bearings leave it open
    keeps_course: float  # seconds, after which a silent target's velocity fades from its estimates


@dataclass(frozen=True)
class TrackSpec:
    dimensions: int
    modes: tuple[Mode, ...]
    sensors: tuple[Sensor, ...]
    life: Life
    states: tuple[State, ...]  # position, velocity and then the others. Every mode holds them all
    has_initial: bool  # every track starts from them, and none from its measurements
    reject_outliers: bool
    iterates: bool
    tunes: bool
    earth: Earth
    origin: Point  # latitude, longitude and height
    lateness: float
    max_keys: int
    association: str
    transmitters: tuple[Transmitter, ...]

    @property
    def state_names(self) -> list[str]:
        return [each.name for each in self.states]

    @property
    def observed(self) -> int:
        return sum(each.is_observed for each in self.states)

    @property
    def channels(self) -> list[tuple[int, int]]:
        """Each sensor and reading whose noise a track learns."""
        return [(at, reading) for at, sensor in enumerate(self.sensors) for reading in sensor.readings if self.tunes]

    @property
    def agility(self) -> float:
        return max(mode.model.agility(mode.settings) for mode in self.modes)
