"""The filters at work, one track in each lane. A kernel is compiled for their sizes: d axes, n states and the modes."""

from kalmix.engine.compiled.lanes import WIDTH, Lanes
from kalmix.engine.compiled.struct import FLOAT, Array, Dtype, Matrix, Struct, sized
from kalmix.engine.switching import Transitions


class Filter(Struct):
    """One mode's EKF."""

    x: Array[Lanes] = sized("n")
    P: Matrix[Lanes] = sized("n", "n")  # only its upper triangle is kept current
    mu: Lanes
    predicted: Array[Lanes] = sized("2d")  # readings of one time share this linearisation point
    x0: Array[Lanes] = sized("n")  # the mixed estimate; during an update, the one on trial
    P0: Matrix[Lanes] = sized("n", "n")
    weight: Lanes
    nis: Lanes  # of the message so far
    density: Lanes  # the product of sqrt(r / s) over its readings
    trial_nis: Lanes
    trial_spread: Lanes
    angle: Lanes  # that `turn_terms` were worked out for
    turn_terms: Array[Lanes] = sized(6)
    motion: int
    noise: float
    vertical_noise: float
    turn_rate: float
    turn_noise: float
    probability: float
    padding: Array[float] = sized(2)  # keeps the next mode's lanes aligned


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
    added_noise: Lanes
    likelihood: Lanes  # of the message, but for exp(-least_nis / 2) and the readings' 1 / sqrt(2 pi r)
    least_nis: Lanes
    surprise: Lanes  # in bits
    gate: Lanes
    nis: Lanes
    switching: Transitions
    careful: int  # allow for what linearising leaves out, which the textbook filter does not
    start_x: Array[float] = sized("n")
    start_variance: Array[float] = sized("n")
    # Only the lengths of these matter: they are constants to the compiler.
    axes: Array[float] = sized("d")
    accelerations: Array[float] = sized("accelerations")
    turn: Array[float] = sized("turn")


class PackedMode(Struct):
    """One mode among a state's `numbers`, as `imm.pack` writes it."""

    mu: float
    predicted: Array[float] = sized("2d")
    x: Array[float] = sized("n")
    P: Array[float] = sized("upper")  # the upper triangle, row by row


def packed_mode(d: int, n: int) -> Dtype:
    return PackedMode.dtype(n=n, upper=n * (n + 1) // 2, **{"2d": 2 * d})


def bank_dtype(d: int, modes: int, accelerates: bool, turns: bool) -> Dtype:
    n = d * (2 + accelerates) + turns
    sizes = {"d": d, "2d": 2 * d, "n": n, "modes": modes, "accelerations": d * accelerates, "turn": int(turns)}
    packed = modes * packed_mode(d, n).itemsize // FLOAT.itemsize
    return Bank.dtype(packed=packed, **sizes)
