"""A tracker's sensors."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from kalmix.config.base import SensorBase, Template
from kalmix.config.section import EntryError, Positive, Section, require_known

Metres = Annotated[float, Field(ge=-1e12, le=1e12)]
LEAST_SIGMA = 1e-15
Sigma = Annotated[float, Field(ge=LEAST_SIGMA, le=1e12)]

SIGMAS = {
    "position": ("x", "y", "z", "vx", "vy", "vz"),
    "geodetic": ("horizontal", "alt", "speed", "course", "vertical_rate"),
    "radar": ("range", "azimuth", "elevation", "range_rate", "doppler"),
    "bistatic": ("range", "delay", "azimuth", "elevation", "range_rate", "doppler"),
}
_GEOMETRY = {
    "position": ("position",),
    "geodetic": (),
    "radar": ("position", "carrier"),
    "bistatic": ("transmitter", "receiver", "carrier"),
}
_LEAST_DIMENSIONS = {
    **dict.fromkeys(("y", "vy", "azimuth", "horizontal", "speed", "course"), 2),
    **dict.fromkeys(("z", "vz", "elevation", "alt", "vertical_rate"), 3),
}


class Place(Section):
    lat: float = Field(ge=-90, le=90)
    lon: float = Field(ge=-180, le=360)
    alt: float = Field(0.0, ge=-1e5, le=1e9)


def _form_of(site: Any) -> str:
    return "<place>" if isinstance(site, dict | Place) else "<axes>"


Site = Annotated[Annotated[list[Metres], Tag("<axes>")] | Annotated[Place, Tag("<place>")], Discriminator(_form_of)]


class TrackSensor(SensorBase):
    model: Literal["position", "geodetic", "radar", "bistatic"]
    sigma: dict[str, Sigma] = Field(min_length=1)
    position: Site | None = None
    transmitter: Site | None = None
    receiver: Site | None = None
    carrier: Positive | None = None
    max_range: Positive | None = None
    detection_probability: float = Field(0.9, ge=0.05, lt=1)
    clutter: Positive | None = None
    blind_band: Positive | None = None
    bias: dict[str, Metres] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_geometry(self) -> TrackSensor:
        if self.model == "geodetic" and (split := sorted({"lat", "lon"} & set(self.sigma))):
            raise EntryError(f"sigma.{split[0]}", "give one sigma for lat and lon, `horizontal`, in metres")
        require_known("sigma", self.sigma, SIGMAS[self.model], f"quantity for a {self.model} sensor")
        given = [name for name in ("position", "transmitter", "receiver", "carrier") if getattr(self, name) is not None]
        require_known("", given, _GEOMETRY[self.model], f"setting for a {self.model} sensor")
        if self.model == "geodetic" and self.max_range is not None:
            raise EntryError("max_range", "a geodetic sensor has no place to measure it from; remove it")
        if self.model == "bistatic" and self.transmitter is None:
            raise EntryError("transmitter", "is missing; give [x, y] or { lat, lon }")
        require_known("bias", self.bias, ["time", *(name for name in self.sigma if name != "horizontal")], "quantity")
        if self.blind_band and not self.sigma.keys() & {"doppler", "range_rate"}:
            raise EntryError("blind_band", "needs a sensor that measures `doppler` or `range_rate`")
        if "doppler" in self.sigma and self.carrier is None:
            raise EntryError("carrier", "is missing; Doppler needs the carrier frequency, in Hz")
        return self

    def sites(self) -> dict[str, list[float] | Place]:
        return {
            name: site for name in ("position", "receiver", "transmitter") if (site := getattr(self, name)) is not None
        }

    def check_dimensions(self, entry: str, dimensions: int) -> None:
        for quantity in self.sigma:
            if (least := _LEAST_DIMENSIONS.get(quantity, 1)) > dimensions:
                raise EntryError(f"{entry}.sigma.{quantity}", f"needs `dimensions = {least}`, not {dimensions}")
        for name, site in self.sites().items():
            if isinstance(site, list) and len(site) != dimensions:
                raise EntryError(f"{entry}.{name}", f"has {len(site)} numbers, but `dimensions = {dimensions}`")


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
