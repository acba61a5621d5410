"""The tracker's records: settings, keys, recent messages and states. No size here depends on the config."""

from kalmix.engine.compiled.lanes import WIDTH, Lanes
from kalmix.engine.compiled.struct import Array, Matrix, Rows, Struct, sized
from kalmix.engine.stream import history
from kalmix.engine.stream.inbox import MOST_FIELDS
from kalmix.engine.stream.silence import Links
from kalmix.engine.tracking.spec import FIRST_CONSTANT, MOST_STATES, QUANTITIES, READINGS, SEEDS, SENSOR_HEADING

WINDOW = 32  # the most messages that a track is started from
LONG_WINDOW = 1024  # or this many, while its readings leave the position open
SOLVED_TOGETHER = 128  # the most measurements; a longer window is thinned
_OBSERVED, _CONSTANTS = 6 + MOST_STATES, QUANTITIES - FIRST_CONSTANT


class Frame(Struct):
    up: Array[float] = sized(3)  # unit vectors in earth-centred axes
    east: Array[float] = sized(3)
    height: float


class State(history.State):
    """A track as one message left it."""

    hits: int  # distinct times with an accepted reading; 0 until the track has started
    misses: int  # a bit for each recent message, set if it held an outlier
    failures: int  # attempts in a row to start the track whose readings did not fit
    wait: int  # outliers, or before the start messages, to let pass before the next attempt
    time: float
    starts: int  # counts the times that the track has started afresh
    born: float
    step: float  # the last step in time
    read: float  # the time of the last reading
    fixed: float  # and of the last accepted one
    doubted: float  # when the present spell of outliers began
    position: Array[float] = sized(3)
    velocity: Array[float] = sized(3)
    strayed: Array[float] = sized(3)  # how far predictions have carried it since `fixed`
    fixed_speed: float  # its speed then
    fixed_variance: float  # and its position's, summed over the axes
    reach: float  # from where it was last solved to its furthest site; 0 if one measurement fixed it
    frame: Frame
    home: Array[float] = sized(3)  # the vertical at the first fix
    numbers: Array[float] = sized(
        "numbers"
    )  # a `PackedMode` for each mode; then what it has `Learned`, unless it is the textbook


class Channel(Struct):
    """What a track knows of one reading of one sensor."""

    excess: float  # of its white variance over the declared one, as a share of that
    weight: float  # the readings that have shown it
    last: float  # its last innovation in sigmas, or 0
    swing: float  # recent means of minus a quarter of the product of two in a row, and of its square
    swing_square: float
    measured: float  # the track's `measurements` at that time


class Reckoning(Struct):
    """Where the reported velocities put the target."""

    offset: Array[float] = sized(2)  # from the track's position
    variance: float  # 0 before the first fix
    time: float
    velocity: Array[float] = sized(2)  # as last reported
    velocity_variance: float
    reported: float  # when
    miss: Array[float] = sized(2)  # of the last fix
    doubt: float
    distrusts: float


class Learned(Struct):
    """All zero for a new track."""

    agility: float  # the factor on its modes' noise, less 1
    measurements: float
    information: Matrix[float] = sized(3, 3)  # J and M of `persistence`
    persistent: Matrix[float] = sized(3, 3)
    reckoning: Reckoning
    channels: Array[Channel] = sized("channels")


class Track(Links):
    chain: history.Chain
    read: float  # the time of the last reading
    waiting: int  # it has a lane in the group being gathered


class Fit(Struct):
    nis: float
    readings: int
    outliers: int
    left_out: int  # readings for which the model had no value
    recent_nis: float
    recent_readings: float
    doubt: float  # the CUSUM
    alarm: int
    noise: float  # recent means of what the tracks have learned, as factors; 0 if nothing
    agility: float


class Outcome(Struct):
    """How one measurement fared at the gate."""

    readings: int
    least: float  # NIS, of the best mode
    average: float  # and over the modes
    passed: int
    noise: float
    agility: float
    left_out: int


class Sensor(Struct):
    variances: Array[float] = sized(MOST_FIELDS)
    scales: Array[float] = sized(MOST_FIELDS)
    transmitter: Array[float] = sized(3)
    bistatic: int
    snr: float  # 0 unless its noise follows the waveform
    snr_range: float
    needs_place: int
    has_covariance: int
    max_range: float
    is_mounted: int
    is_geodetic: int
    is_reckoned: int  # its position and velocity are linear readings in the track's frame
    quantities: Array[int] = sized(READINGS)  # for each reading, bits for those that are right or wrong with it
    rates: int  # bits for its readings of velocity
    channels: Array[int] = sized(READINGS)
    inputs: int
    linearise: int  # the addresses of its functions
    guess: int
    constants: Array[float] = sized(_CONSTANTS)
    used: Array[int] = sized(_CONSTANTS)  # those that its functions read
    used_count: int
    moves: int
    placed_at: float
    place: Array[float] = sized(SENSOR_HEADING + 1 - FIRST_CONSTANT)  # position, velocity and heading, as last reported
    fit: Fit
    outcomes: Array[Outcome] = sized(WIDTH)  # by lane, until tallied


class Measurement(Struct):
    """One sensor's readings of one time, in each lane."""

    z: Array[Lanes] = sized(READINGS)  # NaN where there is no reading
    r: Array[Lanes] = sized(READINGS)  # variances
    constants: Array[Lanes] = sized(_CONSTANTS)
    sensor: int  # of any lane; all have the same functions
    padding: Array[int] = sized(WIDTH - 1)


class Line(Struct):
    """One reading, linearised."""

    y: Lanes  # the innovation
    r: Lanes  # the variance
    h: Array[Lanes] = sized(_OBSERVED)  # the gradient


class Linearisation(Struct):
    """What a sensor's functions are given beside a measurement, and what they give."""

    x: Array[Lanes] = sized(_OBSERVED)
    spread: Matrix[Lanes] = sized(3, 3)  # the position's covariance, in the upper triangle
    lines: Array[Line] = sized(READINGS)
    seed: Lanes
    height: Lanes
    guess: Array[Lanes] = sized(3)
    site: Array[Lanes] = sized(3)  # NaN if the readings are linear
    rank: Lanes
    sees_height: Lanes


class Job(Struct):
    """One lane's work: a message for its track, or a prediction."""

    slot: int
    node: int  # none for a prediction
    source: int  # states
    target: int
    time: float
    estimate: int  # the row to write, or -1 during a replay
    row: int
    status: int  # of a prediction
    counted: int  # first time through, so it goes into the sensor's totals
    window: int  # earlier messages to start from, where no state says so
    misfit: float  # of that start
    next_sensor: int
    present: int  # bits for the readings of the measurement at hand
    accepted: int  # readings
    outliers: int  # measurements
    doubts: int  # quantities that were left out of one


class Request(Struct):
    """A job on a state that belongs to no key, and its results."""

    node: int
    source: int
    target: int
    window: int
    estimate: int
    time: float
    likelihood: float
    nis: float
    misfit: float


class Solver(Struct):
    """The least squares of initiation, for the states that sensors read, with one seed in each lane."""

    measurements: Array[Measurement] = sized(SOLVED_TOGETHER)
    x: Array[Lanes] = sized(_OBSERVED)
    trial: Array[Lanes] = sized(_OBSERVED)
    gradient: Array[Lanes] = sized(_OBSERVED)
    information: Matrix[Lanes] = sized(_OBSERVED, _OBSERVED)
    covariance: Matrix[Lanes] = sized(_OBSERVED, _OBSERVED)
    undefined: Lanes  # readings that have no expected value at `trial`
    forgiven: Lanes  # the part of the cost there that is put down to wild readings
    ages: Array[float] = sized(SOLVED_TOGETHER)
    present: Array[int] = sized(SOLVED_TOGETHER)
    sites: Matrix[float] = sized(SOLVED_TOGETHER, 3)
    count: int
    seeds: int  # 1 where a measurement gives the position, and 0 where none bears on it
    wander: float  # the density of white acceleration on trial
    reach: float  # from the best position to the furthest site, if there was a search
    prior: Array[float] = sized(_OBSERVED)
    weight: Array[float] = sized(_OBSERVED)  # the prior's inverse variances
    rivals: Matrix[float] = sized(SEEDS, 3)  # each seed's cost, x and y
    best: Array[float] = sized(_OBSERVED)
    best_covariance: Matrix[float] = sized(_OBSERVED, _OBSERVED)
    track: int  # the state of the track that it is for
    state: State  # its frame, and the best position


class _Square(Struct):
    cells: Matrix[float] = sized(3, 3)


class _Scratch(Struct):
    """First in the table, so that its lanes are aligned."""

    measurement: Measurement
    linear: Linearisation
    solver: Solver
    jobs: Array[Job] = sized(WIDTH)
    job_count: int
    waveforms: Rows[Array[float]] = sized(3)
    copies_state: int  # into each estimate, after its other columns
    requests: Rows[Request]
    request_count: int
    work: Array[_Square] = sized(4)
    learned: Learned  # only for its type
    given: Array[float] = sized(QUANTITIES)
    given_variance: Array[float] = sized(QUANTITIES)


class TrackTable(history.History, _Scratch):
    states: Rows[State]
    wake_at: float  # when unlabelled tracks are lost, by the clock's `elapsed`
    tracks: Rows[Track]
    sensors: Rows[Sensor]
    estimates: Rows[Array[float]]
    estimate_count: int
    unstarted: int  # some of them are blank, because their tracks have no position yet
    width: int
    dropped: Rows[int]
    dropped_count: int
    dimensions: int
    earth: int
    origin: Frame
    has_initial: int
    judges: int  # each quantity apart
    tunes: int
    learned_size: int  # in floats
    gates: Array[float] = sized(READINGS + 1)  # by number of readings
    max_speed: float
    max_climb: float
    coast_after: float
    end_after: float
    keeps_course: float
    height: float
    height_sigma: float
    wander: float  # white acceleration allowed for within a starting window, by the noisiest mode
    least_wander: float  # and by the calmest
    reopens: int  # a track that grows too vague for its filter goes back to the solver
    max_keys: int
