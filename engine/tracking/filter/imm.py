"""The IMM-EKF (Nguyen and Dogancay 2020, section 2.4.3), on a bank that holds one track in each lane."""

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import LANES, WIDTH, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.memory import lanes_from, local_like, transpose
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, Ref, array, struct
from kalmix.engine.switching import switching_dtype, transition
from kalmix.engine.tracking.models.motion import move
from kalmix.engine.tracking.spec import Motion


def bank_dtype(dimensions: int, modes: int, accelerates: bool, turns: bool) -> Dtype:
    """The sizes that a kernel is compiled for."""
    n = dimensions * (2 + accelerates) + turns
    vector, matrix = array(LANES, n), array(LANES, n, n)
    mode = struct(
        x=vector,
        P=matrix,  # only its upper triangle is kept current
        mu=LANES,
        predicted=array(LANES, 2 * dimensions),  # readings of one time share this linearisation point
        x0=vector,  # the mixed estimate; during an update, the one on trial
        P0=matrix,
        weight=LANES,
        nis=LANES,  # of the message so far
        density=LANES,  # its likelihood, but for exp(-nis / 2)
        trial_nis=LANES,
        trial_spread=LANES,
        angle=LANES,
        turn_terms=array(LANES, 6),
        motion=INT,
        noise=FLOAT,
        vertical_noise=FLOAT,
        turn_rate=FLOAT,
        turn_noise=FLOAT,
        probability=FLOAT,
        padding=array(FLOAT, 2),  # keeps the next mode's lanes aligned
    )
    return struct(
        modes=array(mode, modes),
        folded=mode,  # every mode of a lone track, one in each lane
        x=vector,
        P=matrix,
        packed=array(LANES, packed_size(dimensions, modes, n)),
        square=array(LANES, WIDTH),
        sources=array(INT, WIDTH),
        dt=LANES,
        last_dt=LANES,
        added_noise=LANES,
        likelihood=LANES,  # of the message, but for exp(-least_nis / 2) and its constant
        least_nis=LANES,
        surprise=LANES,  # in bits
        gate=LANES,
        nis=LANES,
        switching=switching_dtype(modes, LANES),
        careful=INT,  # allow for what linearising leaves out, which the textbook filter does not
        start_x=array(FLOAT, n),
        start_variance=array(FLOAT, n),
        # Only the lengths of these matter.
        mode_size=array(FLOAT, mode.itemsize // LANES.itemsize),
        axes=array(FLOAT, dimensions),
        accelerations=array(FLOAT, dimensions * accelerates),
        turn=array(FLOAT, int(turns)),
    )


def packed_mode(dimensions: int, states: int) -> Dtype:
    """One mode among a track's `numbers`, as `pack` writes it. `P` is the upper triangle, row by row."""
    sizes = {"predicted": 2 * dimensions, "x": states, "P": states * (states + 1) // 2}
    return struct(mu=FLOAT, **{name: array(FLOAT, size) for name, size in sizes.items()})


def packed_size(dimensions: int, modes: int, states: int) -> int:
    return modes * packed_mode(dimensions, states).itemsize // FLOAT.itemsize


@routine
def unpack(bank: Ref, states: Ref, lanes: int, wanted: Number) -> None:
    """Into the lanes where `wanted` is above zero, from the states that `bank.sources` numbers."""
    packed, square, size, takes = bank.packed, local_like(bank.square), len(bank.packed), wanted > 0.0
    for lane in range(lanes, WIDTH):
        bank.sources[lane] = bank.sources[0]
    numbers = states[bank.sources[0]].numbers
    for at in range(size if lanes == 1 else 0):
        packed[at] = numbers[at]
    for start in range(0, size if lanes > 1 else 0, WIDTH):
        first = min(start, size - WIDTH)
        for lane in range(WIDTH):
            square[lane] = lanes_from(states[bank.sources[lane]].numbers, first)
        transpose(square)
        for lane in range(WIDTH):
            packed[first + lane] = square[lane]
    at = 0
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.mu = where(takes, packed[at], mode.mu)
        at += 1
        for i in range(len(mode.predicted)):
            mode.predicted[i] = where(takes, packed[at], mode.predicted[i])
            at += 1
        for i in range(len(mode.x)):
            mode.x[i] = where(takes, packed[at], mode.x[i])
            at += 1
        for i in range(len(mode.x)):
            for j in range(len(mode.x)):
                if j >= i:
                    mode.P[i, j] = where(takes, packed[at], mode.P[i, j])
                    at += 1


@inline
def pack(bank: Ref, lane: int, numbers: Ref) -> None:
    at = 0
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        numbers[at] = mode.mu[lane]
        at += 1
        for i in range(len(mode.predicted)):
            numbers[at] = mode.predicted[i, lane]
            at += 1
        for i in range(len(mode.x)):
            numbers[at] = mode.x[i, lane]
            at += 1
        for i in range(len(mode.x)):
            for j in range(i, len(mode.x)):
                numbers[at] = mode.P[i, j, lane]
                at += 1


@inline
def _match(bank: Ref, x: Ref, P: Ref, first: int, stop: int) -> None:
    """The mean and covariance of the modes under their `weight`, for states in range(first, stop)."""
    modes, mean, gap, sums = bank.modes, local_like(x), local_like(x), local_like(P)
    for i in range(first, stop):
        total = every_lane(0.0)
        for m in range(len(modes)):
            total += modes[m].weight * modes[m].x[i]
        mean[i] = total
        for j in range(first, stop):
            sums[i, j] = 0.0
    for m in range(len(modes)):
        mode = modes[m]
        for i in range(first, stop):
            gap[i] = mode.x[i] - mean[i]
        for i in range(first, stop):
            for j in range(first, stop):
                if j >= i:
                    sums[i, j] += mode.weight * (mode.P[i, j] + gap[i] * gap[j])
    for i in range(first, stop):
        x[i] = mean[i]
        for j in range(first, stop):
            if j >= i:
                P[i, j] = P[j, i] = sums[i, j]


@inline
def _lend(bank: Ref, owner: Motion, first: int, stop: int) -> None:
    """Give the states that only some modes estimate to the others, so that mixing does not drag them to zero."""
    total = every_lane(0.0)
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu + 1e-300 if bank.modes[m].motion == owner else 0.0
        total += bank.modes[m].weight
    for m in range(len(bank.modes)):
        bank.modes[m].weight /= total
    _match(bank, bank.x, bank.P, first, stop)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        if mode.motion != owner:
            for i in range(first, stop):
                mode.x[i] = bank.x[i]
                for j in range(len(mode.x)):
                    mode.P[i, j] = mode.P[j, i] = bank.P[i, j] if first <= j < stop else 0.0


@routine
def predict(bank: Ref, lanes: int) -> None:
    """Mix the modes and move each on by `bank.dt`."""
    modes, n, d = bank.modes, len(bank.x), len(bank.axes)
    if anywhere(~(bank.dt == bank.last_dt)):
        transition(bank.switching, bank.dt, len(modes))
        bank.last_dt = bank.dt
    if len(bank.accelerations) > 0:
        _lend(bank, Motion.CONSTANT_ACCELERATION, 2 * d, 3 * d)
    if len(bank.turn) > 0:
        _lend(bank, Motion.COORDINATED_TURN, n - 1, n)
    for m in range(len(modes)):
        c = every_lane(0.0)
        for source in range(len(modes)):
            c += bank.switching.p[source, m] * modes[source].mu
        for source in range(len(modes)):
            share = bank.switching.p[source, m] * modes[source].mu / c
            modes[source].weight = where(c > 0.0, share, 1.0 if source == m else 0.0)
        _match(bank, modes[m].x0, modes[m].P0, 0, n)
        modes[m].density = c
    for m in range(len(modes)):
        mode = modes[m]
        mode.mu = mode.density
        move(bank, mode, local_like(mode.P), bank.dt, lanes)
        for i in range(2 * d):
            mode.predicted[i] = mode.x[i]


@inline
def combine(bank: Ref) -> None:
    """Set `bank.x` and `bank.P`, for position and velocity."""
    for m in range(len(bank.modes)):
        bank.modes[m].weight = bank.modes[m].mu
    _match(bank, bank.x, bank.P, 0, 2 * len(bank.axes))


@inline
def begin(bank: Ref, lane: int) -> None:
    """Set a lane to the starting estimate."""
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        mode.mu = with_lane(mode.mu, lane, mode.probability)
        for i in range(len(mode.x)):
            mode.x[i, lane] = bank.start_x[i]
            for j in range(len(mode.x)):
                mode.P[i, j, lane] = bank.start_variance[i] if i == j else 0.0
        for i in range(len(mode.predicted)):
            mode.predicted[i, lane] = bank.start_x[i]


@inline
def begin_at(bank: Ref, lane: int, x: Ref, P: Ref) -> None:
    """The same, with position and velocity from a solution in three dimensions."""
    begin(bank, lane)
    d = len(bank.axes)
    for m in range(len(bank.modes)):
        mode = bank.modes[m]
        for i in range(2 * d):
            row = i if i < d else 3 + i - d
            mode.x[i, lane] = mode.predicted[i, lane] = x[row]
            for j in range(2 * d):
                mode.P[i, j, lane] = P[row, j if j < d else 3 + j - d]
