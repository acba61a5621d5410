"""The filters at work, one track in each lane. A kernel is compiled for their sizes: d axes, n states and the modes."""

from kalmix.engine.compiled.lanes import WIDTH, Lanes
from kalmix.engine.compiled.struct import FLOAT, Array, Dtype, Matrix, Struct, sized
from kalmix.engine.switching import Transitions
from kalmix.engine.tracking.spec import MOST_OWN, READINGS

_SETTINGS = MOST_OWN + 2


class Filter(Struct):
    """One mode's EKF."""

    x: Array[Lanes] = sized("n")
    P: Matrix[Lanes] = sized("n", "n")  # only its upper triangle is kept current
    mu: Lanes
    predicted: Array[Lanes] = sized("observed")  # readings of one time share this linearisation point
    x0: Array[Lanes] = sized("n")  # the mixed estimate; during an update, the one on trial
    P0: Matrix[Lanes] = sized("n", "n")
    weight: Lanes
    nis: Lanes  # of the message so far
    density: Lanes  # the product of sqrt(r / s) over its readings
    trial_nis: Lanes
    trial_spread: Lanes
    scaled: Array[Lanes] = sized(READINGS)  # y / s and 1 / s for each reading on trial
    precisions: Array[Lanes] = sized(READINGS)
    agility: Lanes  # the factor on Q
    whole: Lanes  # the step in time
    remaining: Lanes  # of it, and the next part to try, for a model that integrates
    stride: Lanes
    function: int  # the address of its `prediction`
    integrates: int
    least_agility: float  # 1 for the noisiest mode, which must stay ready for a sudden manoeuvre
    probability: float
    settings: Array[float] = sized(_SETTINGS)
    walks: Array[float] = sized("n")  # the density of each state's own noise
    assumed: Array[float] = sized("n")  # the value of each state that it does not estimate; NaN for the others
    padding: Array[float] = sized("padding")  # keeps the next mode's lanes aligned


class Bank(Struct):
    modes: Array[Filter] = sized("modes")
    folded: Filter  # every mode of a lone track, one in each lane
    x: Array[Lanes] = sized("n")
    P: Matrix[Lanes] = sized("n", "n")
    packed: Array[Lanes] = sized("packed")
    square: Array[Lanes] = sized(WIDTH)
    sources: Array[int] = sized(WIDTH)
    dt: Lanes
    last_dt: Lanes
    likelihood: Lanes  # of the message, but for exp(-least_nis / 2) and the readings' 1 / sqrt(2 pi r)
    least_nis: Lanes
    surprise: Lanes  # in bits
    gate: Lanes
    nis: Lanes
    average: Lanes  # sum mu_m NIS_m
    # For each reading on trial, over the modes: the innovation in sigmas, the share r / s, and the least NIS.
    innovations: Array[Lanes] = sized(READINGS)
    shares: Array[Lanes] = sized(READINGS)
    least: Array[Lanes] = sized(READINGS)
    agility: Lanes
    switching: Transitions
    iterations: int  # of each update
    left_out: int  # some reading of the last measurement had no expected value
    start_x: Array[float] = sized("n")
    start_variance: Array[float] = sized("n")
    shown: Array[float] = sized("n")
    fleeting: Array[int] = sized("n")
    lent: Matrix[int] = sized("n", 2)  # the ranges of states that only some modes estimate
    lent_count: int
    # Only the lengths of these matter: they are constants to the compiler.
    axes: Array[float] = sized("d")
    observed: Array[float] = sized("observed")


class PackedMode(Struct):
    """One mode among a state's `numbers`, as `imm.pack` writes it."""

    mu: float
    predicted: Array[float] = sized("observed")
    x: Array[float] = sized("n")
    P: Array[float] = sized("upper")  # the upper triangle, row by row


def packed_mode(observed: int, n: int) -> Dtype:
    return PackedMode.dtype(n=n, upper=n * (n + 1) // 2, observed=observed)


def bank_dtype(d: int, modes: int, observed: int, n: int) -> Dtype:
    sizes = {"d": d, "observed": observed, "n": n, "modes": modes}
    padding = -Filter.dtype(**sizes).itemsize // FLOAT.itemsize % WIDTH
    return Bank.dtype(packed=modes * packed_mode(observed, n).itemsize // FLOAT.itemsize, padding=padding, **sizes)
