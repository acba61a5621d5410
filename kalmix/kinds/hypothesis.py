"""Build a hypothesis estimator."""

import math

import numpy as np

from kalmix.config.hypothesis import EvidenceSensor, HypothesisPipeline
from kalmix.engine.estimator import Estimator
from kalmix.engine.evidence.hypothesis import RATIO, VALUE, Hypotheses
from kalmix.engine.evidence.likelihoods import BINS, NORMAL, WITHDRAWN, WORDS, Witness
from kalmix.engine.switching import Switching
from kalmix.intake.cells import NO_REPORT, ReportReader, WordReader
from kalmix.intake.plan import Plan, Quantity
from kalmix.kinds.evidence import MOST, by_word, prepare


def _word_rows(sensor: EvidenceSensor, names: list[str]) -> dict[str, list[float]]:
    rows = {word: [row[name] for name in names] for word, row in sensor.likelihood.items()}
    return {word: [1.0] * len(names) for word in NO_REPORT} | by_word(rows)


def _witness(name: str, sensor: EvidenceSensor, names: list[str], words: list[str]) -> Witness:
    if normal := sensor.normal:
        form, rows = NORMAL, [[normal[h].mean for h in names], [normal[h].sigma for h in names]]
    elif sensor.bins:
        form, rows = BINS, [[row[h] for h in names] for row in sensor.likelihood.values()]
    else:  # the last row is for any other word
        own = _word_rows(sensor, names)
        form, rows = WORDS, [own.get(word, [math.nan] * len(names)) for word in [*words, ""]]
    silence = [sensor.silence[h] if sensor.silence else 1.0 for h in names]
    return Witness(
        name, form, np.array(rows), sensor.bins or [], sensor.reports == "state", sensor.every or math.inf, silence
    )


def _switching(config: HypothesisPipeline) -> Switching | None:
    if config.duration:
        return Switching.from_durations([config.duration[name] for name in config.prior])
    if config.transition:
        return Switching.from_matrix(config.transition.matrix, config.transition.interval)
    return Switching.toward(list(config.prior.values()), config.half_life) if config.half_life else None


def build(config: HypothesisPipeline) -> tuple[Plan, Estimator]:
    names, sensors = list(config.prior), config.sensors or {"": EvidenceSensor.model_validate({})}
    words = sorted({word for sensor in sensors.values() if not sensor.bins for word in _word_rows(sensor, names)})
    witnesses = [_witness(name, sensor, names, words) for name, sensor in sensors.items()]
    reader = WordReader({word: code for code, word in enumerate(words)}, len(words), "a word or a number")
    word = Quantity("value", VALUE, 0, len(words), reader)
    number = Quantity("value", VALUE, WITHDRAWN, MOST, ReportReader(nothing=WITHDRAWN))
    ratio = Quantity("likelihood_ratio", RATIO, 1 / MOST, MOST, rule="must be above zero")
    plan, common = prepare(config, *([word if witness.form == WORDS else number, ratio] for witness in witnesses))
    grows = config.growth
    growth = [math.log1p(grows.rate) / grows.interval if grows and name == grows.of else 0.0 for name in names]
    return plan, Hypotheses(common, config.prior, witnesses, words, _switching(config), growth)
