"""Build the evidence estimators."""

from collections.abc import Mapping

import numpy as np

from kalmix.config.evidence import HypothesisPipeline, MeanPipeline, ProportionPipeline, RatePipeline
from kalmix.engine.estimator import Estimator
from kalmix.engine.evidence import hypothesis
from kalmix.intake.cells import FLAG, NO, NO_REPORT, YES, WordReader
from kalmix.intake.plan import Plan, Quantity

_MOST = 1e100


def _by_word(likelihood: Mapping[str, Mapping[str, float]], hypotheses: list[str]) -> dict[str, list[float]]:
    """A sensor's likelihoods under every word that it may use for them."""
    rows = {word.strip().lower(): [row[name] for name in hypotheses] for word, row in likelihood.items()}
    implied = {word: [1.0] * len(hypotheses) for word in NO_REPORT}
    for synonyms in (YES, NO):
        if len(own := [word for word in synonyms if word in rows]) == 1:
            implied |= dict.fromkeys(synonyms, rows[own[0]])
    return implied | rows


def build_hypothesis(config: HypothesisPipeline) -> tuple[Plan, Estimator]:
    tables = [_by_word(sensor.likelihood, list(config.prior)) for sensor in config.sensors.values()]
    words = sorted({word for table in tables for word in table})
    unknown = [np.nan] * len(config.prior)
    likelihoods = np.array([[*(table.get(word, unknown) for word in words), unknown] for table in tables])
    reader = WordReader({word: code for code, word in enumerate(words)}, len(words), "a word or a number")
    value = Quantity("value", hypothesis.VALUE, 0, len(words), reader)
    plan = Plan(config, {name: [value] for name in config.sensors}, needs_time=False)
    is_state = [sensor.reports == "state" for sensor in config.sensors.values()]
    return plan, hypothesis.Hypotheses(
        config.prior, likelihoods, words, is_state, config.lateness, plan.inbox, config.max_keys
    )


def build_conjugate(config: ProportionPipeline | RatePipeline | MeanPipeline) -> tuple[Plan, Estimator]:
    from kalmix.engine.evidence import conjugate  # needs scipy, which is slow to import

    def counted(count: str, out_of: str) -> list[Quantity]:
        return [Quantity(count, conjugate.COUNT, 0, _MOST), Quantity(out_of, conjugate.OUT_OF, 0, _MOST)]

    family, quantities = {
        "proportion": (
            conjugate.PROPORTION,
            [Quantity("value", conjugate.VALUE, 0, 1, FLAG), *counted("successes", "trials")],
        ),
        "rate": (conjugate.RATE, counted("count", "exposure")),
        "mean": (conjugate.MEAN, [Quantity("value", conjugate.VALUE, -_MOST, _MOST)]),
    }[config.kind]
    plan = Plan(config, dict.fromkeys(config.sensors or [""], quantities), needs_time=False)
    return plan, conjugate.Conjugate(family, dict(config.prior), plan.inbox, config.max_keys)
