"""Build the evidence estimators that estimate a number. Most need scipy, which is imported only then."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from kalmix.config import evidence
from kalmix.config.units import UNITS
from kalmix.engine.evidence import drift, families
from kalmix.engine.evidence.beliefs import Common
from kalmix.intake.cells import BAD, FLAG, NO, NO_REPORT, YES, WordReader
from kalmix.intake.plan import Plan, Quantity
from kalmix.kinds import Kind

MOST = 1e100
_VALUE, _COUNT, _OUT_OF = range(3)
_NOT_NEGATIVE = "cannot be negative"


def by_word[Meaning](meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """Under every word that people use for each: in any letter case, and `true`, `1`, `on` or `yes` alike."""
    own = {word.strip().lower(): meaning for word, meaning in meanings.items()}
    implied: dict[str, Meaning] = {}
    for synonyms in (YES, NO):
        if len(given := [word for word in synonyms if word in own]) == 1:
            implied |= dict.fromkeys(synonyms, own[given[0]])
    return implied | own


def prepare(config: evidence.EvidenceBase, *quantities: Sequence[Quantity]) -> tuple[Plan, Common]:
    """With the quantities of each sensor, or one list for them all."""
    plan = Plan(config, dict(zip(config.sensors or [""], cycle(quantities), strict=False)), needs_time=False)
    return plan, Common(plan.inbox, config.lateness, config.max_keys, config.refresh)


def _conjugate(config: evidence.ConjugateBase, quantities: list[Quantity], **spec: Any) -> Kind:
    from kalmix.engine.evidence.conjugate import Conjugate, ConjugateSpec
    from kalmix.engine.evidence.summaries import Questions

    plan, common = prepare(config, quantities)
    asked = {name: getattr(config, name) for name in ("confidence", "null", "horizon") if hasattr(config, name)}
    risks = {name: (risk.more_than, risk.exposure) for name, risk in getattr(config, "risks", {}).items()}
    settings = ConjugateSpec(
        half_life=config.half_life,
        false_alarm_every=config.change.false_alarm_every if config.change else None,
        baseline=getattr(config, "compare_with", None),
        questions=Questions(**asked, risks=risks),
        **spec,
    )
    return Kind(plan, Conjugate(common, settings))


def _counted(count: str, out_of: str) -> list[Quantity]:
    return [
        Quantity(count, _COUNT, 0, MOST, rule=_NOT_NEGATIVE),
        Quantity(out_of, _OUT_OF, 0, MOST, rule=_NOT_NEGATIVE),
    ]


def build_proportion(config: evidence.ProportionPipeline) -> Kind:
    quantities = [Quantity("value", _VALUE, -1, 1, FLAG), *_counted("successes", "trials")]
    return _conjugate(config, quantities, family=families.PROPORTION, prior=config.prior.parameters())


def build_categorical(config: evidence.CategoricalPipeline) -> Kind:
    codes = dict.fromkeys(NO_REPORT, -1) | by_word({name: code for code, name in enumerate(config.prior)})
    value = Quantity(
        "value", _VALUE, -1, len(config.prior), WordReader(codes, BAD, f"one of {', '.join(config.prior):.200}")
    )
    return _conjugate(config, [value], family=families.CATEGORICAL, prior=config.parameters())


def build_rate(config: evidence.RatePipeline) -> Kind:
    quantities = _counted("count", "exposure")[: 2 if config.reads == "counts" else 1]
    prior, per = config.prior.parameters(), UNITS["time"][config.per]
    return _conjugate(config, quantities, family=families.RATE, prior=prior, reads=config.reads, per=per)


def build_mean(config: evidence.MeanPipeline) -> Kind:
    return _conjugate(
        config, [Quantity("value", _VALUE, -MOST, MOST)], family=families.MEAN, prior=config.prior.parameters()
    )


def build_level(config: evidence.LevelPipeline) -> Kind:
    from kalmix.engine.evidence import level

    plan, common = prepare(config, [Quantity("value", level.VALUE, -MOST, MOST)])
    return Kind(plan, level.Level(common))


def build_drift(config: evidence.DriftPipeline) -> Kind:
    plan, common = prepare(config, [Quantity("value", drift.VALUE, -1, 1, FLAG)])
    return Kind(plan, drift.Drift(common, config.rates))


def build_loss(config: evidence.LossPipeline) -> Kind:
    from kalmix.engine.evidence import loss

    quantities = [
        Quantity("price", loss.PRICE, 1 / MOST, MOST, rule="must be above zero"),
        Quantity("return", loss.RETURN, -1 + 1e-12, MOST, rule='must be above -1; for percentages give `unit = "%"`'),
    ]
    plan, common = prepare(config, quantities)
    spec = loss.LossSpec(
        config.periods_per_year, config.horizon, config.loss, config.confidence, config.wealth, config.half_life
    )
    return Kind(plan, loss.Loss(common, spec))
