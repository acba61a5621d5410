"""Build a hypothesis estimator."""

import math

import numpy as np

from kalmix.config.hypothesis import EvidenceSensor, HypothesisPipeline
from kalmix.engine.evidence.hypothesis import LIKELIHOODS, RATIO, VALUE, Hypotheses
from kalmix.engine.evidence.likelihoods import BINS, NORMAL, WITHDRAWN, WORDS, SensorModel
from kalmix.engine.switching import Switching
from kalmix.intake.cells import NO_REPORT, ReportReader, WordReader
from kalmix.intake.plan import Quantity
from kalmix.kinds import Kind
from kalmix.kinds.evidence import MOST, by_word, prepare

_ESTIMATES_APART = 30.0  # seconds after which another pipeline's estimate is taken as fresh evidence


def _has_no_table(sensor: EvidenceSensor) -> bool:
    return not (sensor.likelihood or sensor.normal) and sensor.reports == "event"


def _word_rows(sensor: EvidenceSensor, names: list[str]) -> dict[str, list[float]]:
    rows = {word: [row[name] for name in names] for word, row in sensor.likelihood.items()}
    return {word: [1.0] * len(names) for word in NO_REPORT} | by_word(rows)


def _sensor_model(name: str, sensor: EvidenceSensor, names: list[str], words: list[str], follows: bool) -> SensorModel:
    if normal := sensor.normal:
        form, rows = NORMAL, [[normal[h].mean for h in names], [normal[h].sigma for h in names]]
    elif sensor.bins:
        form, rows = BINS, [[row[h] for h in names] for row in sensor.likelihood.values()]
    else:  # the last row is for any other word
        own = _word_rows(sensor, names)
        form, rows = WORDS, [own.get(word, [math.nan] * len(names)) for word in [*words, ""]]
    silence = [sensor.silence[h] if sensor.silence else 1.0 for h in names]
    apart = sensor.independent_after
    if apart is None:
        apart = _ESTIMATES_APART if follows and not sensor.subscribe else 0.0
    is_state, every = sensor.reports == "state", sensor.every or math.inf
    return SensorModel(name, form, np.array(rows), sensor.bins or [], is_state, every, silence, apart)


def _switching(config: HypothesisPipeline) -> Switching | None:
    if config.duration:
        return Switching.from_durations([config.duration[name] for name in config.prior])
    if config.transition:
        return Switching.from_matrix(config.transition.matrix, config.transition.interval)
    return Switching.toward(list(config.prior.values()), config.half_life) if config.half_life else None


def build(config: HypothesisPipeline) -> Kind:
    names, sensors = list(config.prior), config.sensors or {"": EvidenceSensor.model_validate({})}
    words = sorted({word for sensor in sensors.values() if not sensor.bins for word in _word_rows(sensor, names)})
    sensor_models = [
        _sensor_model(name, sensor, names, words, bool(config.follows)) for name, sensor in sensors.items()
    ]
    reader = WordReader({word: code for code, word in enumerate(words)}, len(words), "a word or a number")
    word = Quantity("value", VALUE, 0, len(words), reader)
    number = Quantity("value", VALUE, WITHDRAWN, MOST, ReportReader(nothing=WITHDRAWN))
    ratio = Quantity("likelihood_ratio", RATIO, 1 / MOST, MOST, rule="must be above zero")
    given = [Quantity("likelihood", LIKELIHOODS + h, 0, 1, part=f".{name}") for h, name in enumerate(names)]
    quantities = (
        [word if sensor_model.form == WORDS else number, ratio, *given * bool(config.follows and _has_no_table(sensor))]
        for sensor_model, sensor in zip(sensor_models, sensors.values(), strict=True)
    )
    plan, common = prepare(config, *quantities)
    grows = config.growth
    growth = [math.log1p(grows.rate) / grows.interval if grows and name == grows.of else 0.0 for name in names]
    return Kind(plan, Hypotheses(common, config.prior, sensor_models, words, _switching(config), growth))
