"""The settings that models declare, as tables of the config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, create_model

from kalmix.config.section import EntryError, Section
from kalmix.engine.tracking.declarations import FAR, Setting
from kalmix.engine.tracking.declarations.motion import MotionModel
from kalmix.engine.tracking.declarations.sensor import SensorModel

LEAST_SIGMA = 1e-15
Metres = Annotated[float, Field(ge=-FAR, le=FAR)]
Sigma = Annotated[float, Field(ge=LEAST_SIGMA, le=FAR)]

type Models = Mapping[str, SensorModel] | Mapping[str, MotionModel]


class Place(Section):
    lat: float = Field(ge=-90, le=90)
    lon: float = Field(ge=-180, le=360)
    alt: float = Field(0.0, ge=-1e5, le=1e9)


def _form_of(site: Any) -> str:
    return "<place>" if isinstance(site, dict | Place) else "<axes>"


Site = Annotated[Annotated[list[Metres], Tag("<axes>")] | Annotated[Place, Tag("<place>")], Discriminator(_form_of)]


def _all_settings(models: Models) -> dict[str, Setting]:
    return {name: setting for model in reversed([*models.values()]) for name, setting in model.settings.items()}


def with_settings(base: type[Section], models: Models) -> Any:
    """A table with `model`, and with room for the settings of any of them."""
    fields: dict[str, Any] = {
        name: (Site | None, None) if each.is_site else (float | None, Field(None, description=each.about))
        for name, each in _all_settings(models).items()
    }
    fields = {"model": (Literal[*models], ...), **fields}
    return create_model("Declared", __base__=base, **fields)


def check_settings(table: Any, models: Models, only_for_formulas: tuple[str, ...]) -> None:
    own = models[table.model].settings
    owners = {name: [m.name for m in models.values() if name in m.settings] for name in _all_settings(models)}
    for name, names in (owners | {name: ["formula"] for name in only_for_formulas}).items():
        if getattr(table, name) not in (None, {}, []) and table.model not in names:
            raise EntryError(name, "is only for `model = " + " or ".join(f'"{each}"' for each in names) + "`")
    for name, setting in own.items():
        if (value := getattr(table, name)) is None and setting.is_required:
            raise EntryError(name, f"is missing; give {'[x, y] or { lat, lon }' if setting.is_site else setting.about}")
        if isinstance(value, float) and not setting.low <= value <= setting.high:
            raise EntryError(name, f"should lie between {setting.low:g} and {setting.high:g}, not {value:g}")


def numbers_of(table: Any, settings: Mapping[str, Setting]) -> dict[str, float]:
    """Those that are given or have a default, in the config's units. A formula's constants are among them."""
    found = dict(table.constants)
    for name, setting in settings.items():
        value = found.get(name) if name in found else getattr(table, name)
        value = setting.default if value is None else value
        if value is not None and not setting.is_site:
            found[name] = found[value] if isinstance(value, str) else value
    return found
