"""What the readers need to know of a config."""

from collections.abc import Sequence

from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.config.service import Input
from kalmix.intake.cells import NumberReader
from kalmix.intake.plan import Plan


def hints_for(settings: Input, plans: Sequence[Plan], chosen_format: str | None = None) -> Hints:
    numbers = (column.name for plan in plans for column in plan.columns if isinstance(column.reader, NumberReader))
    times = (
        column.name
        for plan in plans
        for column in plan.times.values()
        if not (getattr(column.reader, "format", None) or column.date)
    )
    return Hints(
        frozenset(plain_name(name) for plan in plans for name in plan.names.exact),
        frozenset(map(plain_name, numbers)),
        frozenset(map(plain_name, times)),
        chosen_format or settings.format,
        settings.encoding,
        settings.decimal,
        tuple(settings.columns),
    )
