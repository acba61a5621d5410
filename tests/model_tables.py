"""The tables of models in docs/tracking.md, made from their declarations. Run this module to renew them."""

import re

from kalmix.engine.tracking.models.measurement import SENSORS
from kalmix.engine.tracking.models.motion import MOTIONS
from tests.support import ROOT

PAGE = ROOT / "docs" / "tracking.md"


def table(*rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def names(items):
    return ", ".join(f"`{name}`" for name in items)


def default(setting):
    if setting.default is None:
        return "required" if setting.is_required else ""
    return f"`{setting.default}`" if isinstance(setting.default, str) else f"{setting.default:,.10g}"


def settings(models):
    owners = {}
    for model in models.values():
        for name, setting in model.settings.items():
            owners.setdefault((f"`{name}`", default(setting), setting.about), []).append(model.name)
    rows = ((name, names(own), *rest) for (name, *rest), own in owners.items())
    return table(("setting", "of", "default", "meaning"), *sorted(rows, key=lambda row: row[0]))


def sensors():
    rows = ((f"`{each.name}`", each.about, names(each.quantities) or "Its `measures`") for each in SENSORS.values())
    return table(("model", "measures", "quantities"), *rows) + "\n" + settings(SENSORS)


def modes():
    rows = ((f"`{each.name}`", each.about) for each in MOTIONS.values())
    return table(("model", "motion"), *rows) + "\n" + settings(MOTIONS)


def renewed(text):
    for name, tables in {"sensors": sensors(), "modes": modes()}.items():
        before, _, after = re.split(f"<!-- (?:end of )?generated {name} -->", text)
        text = f"{before}<!-- generated {name} -->\n\n{tables}\n<!-- end of generated {name} -->{after}"
    return text


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text("utf-8")), "utf-8")
