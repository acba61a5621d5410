"""The tracker's records: settings, keys, recent messages and states. No size here depends on the config."""

from kalmix.engine.compiled.lanes import WIDTH, Lanes
from kalmix.engine.compiled.struct import Array, Matrix, Rows, Struct, sized
from kalmix.engine.stream import clock, history
from kalmix.engine.stream.inbox import MOST_FIELDS
from kalmix.engine.stream.silence import Links
from kalmix.engine.tracking.spec import QUANTITIES, READINGS

WINDOW = 32  # the most messages, and the most measurements, that a track is started from
SEEDS = 32  # first guesses, where no one measurement fixes the position


class Frame(Struct):
    up: Array[float] = sized(3)  # unit vectors in earth-centred axes
    east: Array[float] = sized(3)
    height: float


class State(history.State):
    """A track as one message left it."""

    hits: int  # distinct times with an accepted reading; 0 until the track has started
    misses: int  # a bit for each recent message, set if it held an outlier
    failures: int  # attempts in a row to start the track whose readings did not fit
    wait: int  # outliers to let pass before the next attempt
    time: float
    starts: int  # counts the times that the track has started afresh
    born: float
    step: float  # the last step in time
    read: float  # the time of the last reading
    fixed: float  # and of the last accepted one
    doubted: float  # when the present spell of outliers began
    tolerance: float  # widens the gate while a sensor is noisier than its sigma says
    position: Array[float] = sized(3)
    velocity: Array[float] = sized(3)
    frame: Frame
    home: Array[float] = sized(3)  # the vertical at the first fix
    numbers: Array[float] = sized("numbers")  # a `PackedMode` for each mode


class Track(Links):
    chain: history.Chain
    read: float  # the time of the last reading
    distrusted: int  # one more than the sensor whose clock was found to run ahead
    lead: float  # and by how much
    waiting: int  # it has a lane in the group being gathered


class Fit(Struct):
    nis: float
    readings: int
    outliers: int
    recent_nis: float
    recent_readings: float
    doubt: float  # the CUSUM
    alarm: int


class Outcome(Struct):
    """How one measurement fared at the gate."""

    readings: int
    least: float  # NIS, of the best mode
    average: float  # and over the modes
    passed: int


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
    site: Array[float] = sized(3)
    moves: int
    place: Array[float] = sized(6)  # position and velocity, as last reported
    fit: Fit
    outcomes: Array[Outcome] = sized(WIDTH)  # by lane, until tallied


class Measurement(Struct):
    """One sensor's readings of one time, in each lane."""

    z: Array[Lanes] = sized(READINGS)  # NaN where there is no reading
    r: Array[Lanes] = sized(READINGS)  # variances
    axes: Matrix[Lanes] = sized(6, 3)  # the direction of each position and velocity reading
    receiver: Array[Lanes] = sized(3)
    receiver_velocity: Array[Lanes] = sized(3)
    transmitter: Array[Lanes] = sized(3)
    bistatic: Lanes
    coupling: Lanes  # the covariance of range and range rate


class Line(Struct):
    """One reading, linearised."""

    y: Lanes  # the innovation
    h: Array[Lanes] = sized(6)  # the gradient, by position then velocity
    r: Lanes  # the variance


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
    readings: int  # in the measurement at hand
    accepted: int  # readings
    outliers: int  # measurements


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
    """The least squares of initiation, for position and velocity, with one seed in each lane."""

    measurements: Array[Measurement] = sized(WINDOW)
    x: Array[Lanes] = sized(6)
    trial: Array[Lanes] = sized(6)
    gradient: Array[Lanes] = sized(6)
    information: Matrix[Lanes] = sized(6, 6)
    covariance: Matrix[Lanes] = sized(6, 6)
    ages: Array[float] = sized(WINDOW)
    present: Array[int] = sized(WINDOW)
    count: int
    prior: Array[float] = sized(6)
    weight: Array[float] = sized(6)  # the prior's inverse variances
    rivals: Matrix[float] = sized(SEEDS, 3)  # each seed's cost, x and y
    best: Array[float] = sized(6)
    best_covariance: Matrix[float] = sized(6, 6)
    state: State


class Timing(clock.Timing):
    wake_at: float  # when unlabelled tracks are lost, by `elapsed`


class _Scratch(Struct):
    """First in the table, so that its lanes are aligned."""

    measurement: Measurement
    lines: Array[Line] = sized(READINGS)
    solver: Solver
    jobs: Array[Job] = sized(WIDTH)
    job_count: int
    waveforms: Rows[Array[float]] = sized(3)
    copies_state: int  # into each estimate, after its other columns
    requests: Rows[Request]
    request_count: int
    given: Array[float] = sized(QUANTITIES)
    given_covariance: Matrix[float] = sized(3, 3)
    given_variance: Array[float] = sized(QUANTITIES)


class TrackTable(clock.TimedHistory, _Scratch):
    states: Rows[State]
    timing: Timing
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
    gates: Array[float] = sized(READINGS + 1)  # by number of readings
    max_speed: float
    max_climb: float
    coast_after: float
    end_after: float
    height: float
    height_sigma: float
    wander: float  # white acceleration allowed for within a starting window
    max_keys: int
