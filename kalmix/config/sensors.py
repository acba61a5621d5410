"""A tracker's sensors."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from kalmix.config.base import ENVELOPE, SensorBase, Template
from kalmix.config.declared import Metres, Place, Sigma, check_settings, with_settings
from kalmix.config.formulas import Formula, check_formulas, check_names
from kalmix.config.section import EntryError, Number, Positive, Section, require_known
from kalmix.engine.tracking.declarations import DEGREE
from kalmix.engine.tracking.declarations.sensor import SensorModel
from kalmix.engine.tracking.models.measurement import SENSORS, formula
from kalmix.engine.tracking.spec import AZIMUTH, MOST_OWN, RANGE_RATE

_Units = dict[str, Literal["rad", "deg"]]


def _in_radians(names: object) -> object:
    return dict.fromkeys(map(str, names), "rad") if isinstance(names, list) else names


@lru_cache(256)
def _written(
    measures: tuple[tuple[str, str], ...],
    constants: tuple[str, ...],
    inputs: tuple[str, ...],
    angles: tuple[tuple[str, str], ...],
) -> SensorModel:
    units = {name: DEGREE if unit == "deg" else 1.0 for name, unit in angles}
    return formula.written({name: Formula(text) for name, text in measures}, constants, inputs, units)


class TrackSensor(with_settings(SensorBase, SENSORS)):  # type: ignore[misc]
    sigma: dict[str, Sigma] = Field(min_length=1)
    max_range: Positive | None = None
    detection_probability: float = Field(0.9, ge=0.05, lt=1)
    clutter: Positive | None = None
    blind_band: Positive | None = None
    rotation: Positive | None = None
    field_of_view: list[Annotated[float, Field(ge=-360, le=360)]] | None = Field(None, min_length=2, max_length=2)
    bias: dict[str, Metres] = Field(default_factory=dict)
    measures: dict[str, str] = Field(default_factory=dict, max_length=formula.MOST_MEASURES)
    constants: dict[str, Number] = Field(default_factory=dict, max_length=MOST_OWN - formula.MOST_INPUTS)
    inputs: list[str] = Field(default_factory=list, max_length=formula.MOST_INPUTS)
    angles: Annotated[_Units, BeforeValidator(_in_radians, list[str] | _Units)] = Field(default_factory=dict)

    @property
    def declared(self) -> SensorModel:
        if self.model != "formula":
            return SENSORS[self.model]
        return _written(
            tuple(self.measures.items()), tuple(self.constants), tuple(self.inputs), tuple(self.angles.items())
        )

    def reads(self, code: int) -> bool:
        return any(each.code == code and name in self.sigma for name, each in self.declared.quantities.items())

    @model_validator(mode="after")
    def _check_settings(self) -> TrackSensor:
        check_settings(self, SENSORS, ("measures", "constants", "inputs", "angles"))
        if self.model == "formula" and not self.measures:
            raise EntryError(
                "measures", 'is missing; give a formula for each quantity, such as { range = "hypot(x, y)" }'
            )
        if unsure := [name for name in self.measures if name not in self.sigma]:
            require_known("sigma", self.sigma, self.measures, "quantity")
            raise EntryError(f"sigma.{unsure[0]}", "is missing")
        require_known("angles", self.angles, self.measures, "quantity")
        model = SENSORS[self.model]
        for name, quantity in model.quantities.items():
            if name in self.sigma and quantity.sigma:
                raise EntryError(f"sigma.{name}", f"give one sigma for lat and lon, `{quantity.sigma}`, in metres")
            if name in self.sigma and quantity.needs and getattr(self, quantity.needs) is None:
                raise EntryError(quantity.needs, f"is missing; `{name}` needs {model.settings[quantity.needs].about}")
        require_known("sigma", self.sigma, self.measures or model.sigmas(), f"quantity for a {self.model} sensor")
        require_known("bias", self.bias, ["time", *(name for name in self.sigma if name != "horizontal")], "quantity")
        return self

    def sites(self) -> dict[str, list[float] | Place]:
        own = (name for name, setting in SENSORS[self.model].settings.items() if setting.is_site)
        return {name: site for name in own if (site := getattr(self, name)) is not None}

    def check_within(self, entry: str, dimensions: int, states: Iterable[str]) -> None:
        if (
            clash := {*self.measures, *self.inputs}.intersection([*ENVELOPE, "pipeline"])
            | self.measures.keys() & self.inputs
        ):
            raise EntryError(entry, f"`{min(clash)}` already means something in its messages; choose another name")
        check_names(f"{entry}.constants", self.constants, taken := [*states, *formula.MODEL.settings])
        check_names(f"{entry}.inputs", self.inputs, [*taken, *self.constants])
        for name, text in self.measures.items():
            used = check_formulas(f"{entry}.measures", {name: text}, [*states, *self.constants, *self.inputs])
            if used.isdisjoint(states):
                raise EntryError(
                    f"{entry}.measures.{name}", f"says nothing of the track; use one of {', '.join(states)}"
                )
        for name, quantity in self.declared.quantities.items():
            if (name := quantity.sigma or name) in self.sigma and (least := quantity.dimensions) > dimensions:
                raise EntryError(f"{entry}.sigma.{name}", f"needs `dimensions = {least}`, not {dimensions}")
        for name, site in self.sites().items():
            if isinstance(site, list) and len(site) != dimensions:
                raise EntryError(f"{entry}.{name}", f"has {len(site)} numbers, but `dimensions = {dimensions}`")
        if self.heading is not None and dimensions == 1:
            raise EntryError(f"{entry}.heading", "needs `dimensions` of 2 or 3")
        if self.max_range and self.declared.site is None:
            raise EntryError(
                f"{entry}.max_range", f"a {self.model} sensor does not say how far its target is; remove it"
            )
        has_bearing = self.reads(AZIMUTH) or (self.model == "position" and {"x", "y"} <= self.sigma.keys())
        for setting in ("rotation", "field_of_view"):
            if getattr(self, setting) and not has_bearing:
                raise EntryError(f"{entry}.{setting}", "needs a sensor that measures `azimuth`, or `x` and `y`")
        if self.blind_band and not self.reads(RANGE_RATE):
            raise EntryError(f"{entry}.blind_band", "needs a sensor that measures `doppler` or `range_rate`")


class Waveform(Section):
    length: float = Field(ge=1e-12, le=10)
    chirp: float = Field(0.0, ge=-1e20, le=1e20)


class Snr(Section):
    db: float = Field(ge=-60, le=200)
    range: Positive


class Transmitter(Section):
    sensors: list[str] = Field(min_length=1)
    waveforms: dict[str, Waveform] = Field(default_factory=dict, max_length=256)
    carrier: Positive | None = None
    snr: Snr | None = None
    interval: Positive | None = None
    choose_for: Literal["all", "each"] = "all"
    weights: dict[str, Positive] = Field(default_factory=dict)
    publish: Template | None = None

    @model_validator(mode="after")
    def _check_library(self) -> Transmitter:
        for name in ("carrier", "snr") if self.waveforms else ():
            if getattr(self, name) is None:
                raise EntryError(name, "is missing; a waveform's noise depends on it")
        if len({name.strip().lower() for name in self.waveforms}) < len(self.waveforms):
            raise EntryError("waveforms", "has two names that differ only in letter case")
        return self
