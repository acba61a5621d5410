"""The tracker's records: settings, keys, recent messages and states. No size here depends on the config."""

from kalmix.engine.compiled.lanes import LANES, WIDTH
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, array, rows_of, struct
from kalmix.engine.stream.clock import CLOCK
from kalmix.engine.stream.history import CHAIN, history_fields
from kalmix.engine.stream.inbox import MOST_FIELDS
from kalmix.engine.stream.silence import LINKS, QUEUE
from kalmix.engine.tracking.spec import QUANTITIES, READINGS

VECTOR = array(FLOAT, 3)
WINDOW = 32  # the most messages, and the most looks, that a track is started from

FRAME = struct(up=VECTOR, east=VECTOR, height=FLOAT)  # the unit vectors are in earth-centred axes


def state_dtype(numbers: int) -> Dtype:
    """A track as one message left it."""
    return struct(
        window=INT,
        hits=INT,  # distinct times with an accepted reading; 0 until the track has started
        misses=INT,  # a bit for each recent message, set if it held an outlier
        failures=INT,  # attempts in a row to start the track whose readings did not fit
        wait=INT,  # outliers to let pass before the next attempt
        time=FLOAT,
        starts=INT,  # counts the times that the track has started afresh
        born=FLOAT,
        step=FLOAT,  # the last step in time
        read=FLOAT,  # the time of the last reading
        fixed=FLOAT,  # and of the last accepted one
        doubted=FLOAT,  # when the present spell of outliers began
        tolerance=FLOAT,  # widens the gate while a sensor is noisier than its sigma says
        position=VECTOR,
        velocity=VECTOR,
        frame=FRAME,
        home=VECTOR,  # the vertical at the first fix
        numbers=array(FLOAT, numbers),  # the modes, packed
    )


TRACK = struct(
    chain=CHAIN,
    **LINKS,
    read=FLOAT,  # the time of the last reading
    distrusted=INT,  # one more than the sensor whose clock was found to run ahead
    lead=FLOAT,  # and by how much
    waiting=INT,  # it has a lane in the group being gathered
)

FIT = struct(nis=FLOAT, readings=INT, outliers=INT, recent_nis=FLOAT, recent_readings=FLOAT, doubt=FLOAT, alarm=INT)

SENSOR = struct(
    variances=array(FLOAT, MOST_FIELDS),
    scales=array(FLOAT, MOST_FIELDS),
    transmitter=VECTOR,
    bistatic=INT,
    snr=FLOAT,  # 0 unless its noise follows the waveform
    snr_range=FLOAT,
    needs_place=INT,
    has_covariance=INT,
    max_range=FLOAT,
    site=VECTOR,
    moves=INT,
    place=array(FLOAT, 6),  # position and velocity, as last reported
    fit=FIT,
    measurements=array(
        struct(readings=INT, least=FLOAT, average=FLOAT, passed=INT), WIDTH
    ),  # each lane's NIS, until tallied
)

# What one sensor saw at one time, in each lane. z is NaN where there is no reading.
MEASUREMENT = struct(
    z=array(LANES, READINGS),
    r=array(LANES, READINGS),
    axes=array(LANES, 6, 3),  # the direction of each position and velocity reading
    receiver=array(LANES, 3),
    receiver_velocity=array(LANES, 3),
    transmitter=array(LANES, 3),
    bistatic=LANES,
    coupling=LANES,  # the covariance of range and range rate
)

# One reading, linearised: its innovation, gradient by position then velocity, and variance.
LINE = struct(y=LANES, h=array(LANES, 6), r=LANES)

JOB = struct(
    slot=INT,
    node=INT,  # none for a prediction
    source=INT,  # states
    target=INT,
    time=FLOAT,
    estimate=INT,  # the row to write, or -1 during a replay
    row=INT,
    status=INT,  # of a prediction
    counted=INT,  # first time through, so it goes into the sensor's totals
    window=INT,  # earlier messages to start from, where no state says so
    misfit=FLOAT,  # of that start
    next_sensor=INT,
    readings=INT,  # in the look at hand
    accepted=INT,  # readings
    outliers=INT,  # looks
)

REQUEST = struct(
    **dict.fromkeys(("node", "source", "target", "window", "estimate"), INT),
    **dict.fromkeys(("time", "likelihood", "nis", "misfit"), FLOAT),
)

SOLVER = struct(
    measurements=array(MEASUREMENT, WINDOW),
    x=array(LANES, 6),
    trial=array(LANES, 6),
    gradient=array(LANES, 6),
    information=array(LANES, 6, 6),
    covariance=array(LANES, 6, 6),
    ages=array(FLOAT, WINDOW),
    present=array(INT, WINDOW),
    count=INT,
    prior=array(FLOAT, 6),
    weight=array(FLOAT, 6),
    rivals=array(FLOAT, 32, 3),  # each seed's cost, x and y
    best=array(FLOAT, 6),
    best_covariance=array(FLOAT, 6, 6),
    state=state_dtype(0),
)

# What a snapshot holds, beside the tables.
TIMING = struct(clock=CLOCK, queue=QUEUE, wake_at=FLOAT)  # when unlabelled tracks are lost, by `elapsed`

TRACK_TABLE = struct(
    measurement=MEASUREMENT,
    lines=array(LINE, READINGS),
    solver=SOLVER,
    jobs=array(JOB, WIDTH),
    job_count=INT,
    waveforms=rows_of(array(FLOAT, 3)),
    copies_state=INT,  # into each estimate, after its other columns
    requests=rows_of(REQUEST),
    request_count=INT,
    given=array(FLOAT, QUANTITIES),
    given_covariance=array(FLOAT, 3, 3),
    given_variance=array(FLOAT, QUANTITIES),
    **history_fields(state_dtype(0)),
    timing=TIMING,
    tracks=rows_of(TRACK),
    sensors=rows_of(SENSOR),
    estimates=rows_of(array(FLOAT, 0)),
    estimate_count=INT,
    unstarted=INT,  # some of them are blank, because their tracks have no position yet
    width=INT,
    dropped=rows_of(INT),
    dropped_count=INT,
    dimensions=INT,
    earth=INT,
    origin=FRAME,
    has_initial=INT,
    gates=array(FLOAT, READINGS + 1),  # by number of readings
    max_speed=FLOAT,
    max_climb=FLOAT,
    coast_after=FLOAT,
    end_after=FLOAT,
    height=FLOAT,
    height_sigma=FLOAT,
    wander=FLOAT,  # white acceleration allowed for within a starting window
    max_keys=INT,
)
