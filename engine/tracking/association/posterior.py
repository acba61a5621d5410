"""All that is believed about the unlabelled targets. It is never changed, so an earlier one is a checkpoint."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.struct import Array, Dtype, Struct, sized
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association.clutter import Clutter
from kalmix.engine.tracking.association.tracklets import VALUES


class Candidate(Struct):
    """What is kept of an unlabelled track beside its state."""

    id: float  # from the scan and the detection that began it, so that it is the same after a rewind
    odds: float  # that it exists
    first_odds: float
    confirmed: int
    hits: float
    proof: float  # scans at which more sensors saw it than its position needs
    born: float
    fixed_at: float  # when a sensor that fixes a position last detected it
    hit_at: float
    nis: float  # of its likeliest detection in the last scan, if it had one
    detection: int  # the row of the last scan's `values` that it most probably took or was born of, or -1. Not stored
    visible: Array[float] = sized("sensors")  # the chance that each sensor can see it just now; -1 until it has looked
    # Time under each sensor since the track was last detected, and how much of it in sight. It teaches coverage only
    # once a detection shows that the target was still there.
    watched: Array[float] = sized("sensors")
    sighted: Array[float] = sized("sensors")
    seen_at: Array[float] = sized("sensors")
    in_view: Array[float] = sized("sensors")  # by its reach and blind band, at its last scan


@dataclass(frozen=True)
class Scan:
    time: float
    sensor: int
    serial: int
    digest: float  # of its detections as they came, to recognise a repeat
    values: Floats  # a row for each detection
    template: Floats  # the message, with a placeholder for each reading
    place: Floats  # of the sensor
    absorbed: Floats  # the tracks that keyed ones took over as it came
    # A rotating sensor's message is set against only the tracks near its beam, as an ordinary scan. But it covers only
    # this share of a turn, by which whatever is learned or forgotten "a scan" must go.
    share: float = 1.0
    ratios: Floats | None = None  # of each detection: its strength's density for targets over that for clutter
    plots: Floats = field(
        default_factory=lambda: np.zeros((0, 3))
    )  # each one's index in the message, time and strength


@dataclass(frozen=True)
class Posterior:
    time: float
    states: NDArray[Any]
    tracks: NDArray[Any]
    revisits: Floats  # for each sensor, the time of its last scan and the usual time between them
    clutter: tuple[Clutter, ...]
    chains: tuple[Floats, ...]

    @classmethod
    def empty(cls, state: Dtype, sensors: int, columns: int) -> Posterior:
        tracks, chains = np.zeros(0, Candidate.dtype(sensors=sensors)), (np.zeros((0, VALUES + columns)),) * sensors
        return cls(-np.inf, np.zeros(0, state), tracks, np.full((sensors, 2), np.nan), (Clutter(),) * sensors, chains)
