"""The classifier's memory, as its kernels see it."""

from kalmix.engine.compiled.struct import Array, Rows, Struct, sized


class Moments(Struct):
    count: float
    mean: float
    squares: float  # about the mean


class Unit(Struct):
    """A binary learner."""

    chance: float
    seen: float
    right: float
    numbers: Array[float] = sized("numbers")  # its weights, the bias last; then their covariance, if it keeps one


class Member(Struct):
    learner: int
    first: int  # of its units
    right: float
    loss: float
    weight: float
    gradients: float
    answer: int


class Key(Struct):
    held: int
    mark: int  # one more than the class that it is marked as


class Score(Struct):
    labels: float
    right: float
    loss: float
    held: int


class Model(Struct):
    features: int
    classes: int
    size: int  # of the ensemble
    combine: int
    standardises: int
    splits: int
    trees: int
    graders: int  # the first of their units
    max_keys: int
    takes_marks: int
    width: int
    learning_rate: float
    smoothing: float
    score: Score
    moments: Rows[Array[Moments]]  # by class, and then over all
    counts: Rows[float]
    members: Rows[Member]
    units: Rows[Unit]
    sides: Rows[Array[float]]
    paths: Rows[Array[int]]
    x: Rows[float]  # a message's features
    z: Rows[float]  # the same in standard units
    gain: Rows[float]
    chances: Rows[Array[float]]
    keys: Rows[Key]
    latest: Rows[Array[float]]  # each key's last estimate
    estimates: Rows[Array[float]]
