"""`kind = "track"`."""

import math
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from kalmix.adapters.transport.topics import as_level
from kalmix.config.base import PipelineBase
from kalmix.config.declared import Metres, Place, Sigma
from kalmix.config.formulas import check_names
from kalmix.config.modes import Fraction, Mode, OwnState, Seconds
from kalmix.config.section import EntryError, Positive, Section, require_known
from kalmix.config.sensors import TrackSensor, Transmitter
from kalmix.config.units import MEASURES
from kalmix.engine.tracking.declarations.motion import States
from kalmix.engine.tracking.models.measurement import SENSORS
from kalmix.engine.tracking.models.motion import MOTIONS
from kalmix.engine.tracking.spec import MOST_STATES, RANGE

PRESETS: dict[str, dict[str, Any]] = tomllib.loads(resources.files("kalmix").joinpath("presets.toml").read_text())
_MOST_MODES = 12
_MAIN_MODES = 3  # of a preset; a `transition` of this size leaves out its fourth
_GROUPS = list(dict.fromkeys(group for model in MOTIONS.values() for group in model.states))


class Transition(Section):
    interval: Seconds
    matrix: list[list[Fraction]]

    def check_size(self, size: int, what: str) -> None:
        if [len(row) for row in self.matrix] != [size] * size:
            raise EntryError("transition.matrix", f"needs {size} rows of {size} numbers, one for each {what}")
        for number, row in enumerate(self.matrix, 1):
            if not math.isclose(sum(row), 1, abs_tol=0.011):
                raise EntryError(
                    "transition.matrix", f"row {number} sums to {sum(row):g}, not 1; a row is the {what} left"
                )


class Initial(Section):
    state: dict[str, Metres]
    sigma: dict[str, Sigma]


class TrackPipeline(PipelineBase):
    quantities = (
        *dict.fromkeys(name for model in SENSORS.values() for name in model.quantities),
        *(name for name in MEASURES if name.startswith("sensor_")),
        *dict.fromkeys(f"sigma_{name}" for model in SENSORS.values() for name in model.sigmas()),
        "covariance",
        "waveform",
        "strength",
    )
    explanations: ClassVar = {
        "incomplete": "it lacks `lat` or `lon`, its `waveform`, one of a formula's `inputs`, or its moving sensor's"
        " place; or it is a scan with no `origin`",
        "impossible_value": "the position is beyond the sensor's `max_range`, or the covariance is not positive",
    }

    kind: Literal["track"]
    dimensions: int = Field(2, ge=1, le=3)
    target: Literal["aircraft", "drone", "vehicle", "vessel", "pedestrian"] | None = None
    modes: dict[str, Mode] | None = Field(None, min_length=1, max_length=_MOST_MODES)
    states: dict[str, OwnState] = Field(default_factory=dict, max_length=MOST_STATES)
    transition: Transition | None = None
    initial: Initial | None = None
    outliers: Literal["reject", "keep"] = "reject"
    tuning: bool = True
    update: Literal["extended", "iterated"] = "extended"
    origin: Place | None = None
    max_speed: Positive | None = None
    coast_after: Seconds | None = None
    end_after: Seconds | None = None
    lost_after: Seconds | None = None
    association: Literal["jpda", "gnn"] = "jpda"
    transmitters: dict[str, Transmitter] = Field(default_factory=dict)
    sensors: Mapping[str, TrackSensor] = Field(min_length=1)

    @property
    def preset(self) -> dict[str, Any]:
        return PRESETS[self.target or "any"]

    def all_modes(self) -> dict[str, Mode]:
        """The config's own, or else the preset's. On a line, nothing turns."""
        if self.modes is not None:
            return self.modes
        modes = self.preset["modes"]
        if self.transition and len(self.transition.matrix) == _MAIN_MODES:
            modes = dict(list(modes.items())[:_MAIN_MODES])
        straight = {"model": "constant_velocity", "turn_noise": None}
        return {
            name: Mode.model_validate(mode | straight if MOTIONS[mode["model"]].dimensions > self.dimensions else mode)
            for name, mode in modes.items()
        }

    def field_names(self) -> tuple[str, ...]:
        own = (
            (*each.inputs, *each.measures, *(f"sigma_{name}" for name in each.measures))
            for each in self.sensors.values()
        )
        return sum(own, super().field_names())

    def kinematic_names(self) -> list[str]:
        return [order + axis for order in ("", "v") for axis in "xyz"[: self.dimensions]]

    def state_groups(self) -> list[States]:
        """Those that its modes add."""
        used = {group for mode in self.all_modes().values() for group in MOTIONS[mode.model].states}
        return [group for group in _GROUPS if group in used]

    def shared_errors(self) -> dict[str, str]:
        """By sensor, the state for the error of a site that it shares with another that can be in the same message."""
        groups: dict[str, dict[str, frozenset[str]]] = {}
        for name, sensor in self.sensors.items():
            if setting := SENSORS[sensor.model].shares:
                fields = frozenset(self.source(quantity, name)[0] for quantity in sensor.sigma)
                groups.setdefault(f"{setting} {getattr(sensor, setting)}", {})[name] = fields
        return {name: state for state, own in groups.items() if len(set(own.values())) > 1 for name in own}

    def lifetimes(self) -> tuple[float, float]:
        """The seconds of silence after which a track coasts, and ends."""
        end = self.end_after or max(self.preset["end_after"], 2 * (self.coast_after or 0), 2 * self.lateness)
        return self.coast_after or min(self.preset["coast_after"], end / 2), end

    def frame_origin(self) -> Place | None:
        """As given, or else the first site that is given by latitude and longitude."""
        sites = (site for sensor in self.sensors.values() for site in sensor.sites().values())
        return self.origin or next((site for site in sites if isinstance(site, Place)), None)

    def stays_whole(self) -> bool:
        return super().stays_whole() or bool(self.transmitters)

    def essence(self) -> dict[str, object]:
        geodetic = any(sensor.model == "geodetic" for sensor in self.sensors.values())
        origin = self.frame_origin()
        return super().essence() | {
            "dimensions": self.dimensions,
            "origin": origin.model_dump() if origin else "each track's own" if geodetic else None,
        }

    @model_validator(mode="after")
    def _check_modes(self) -> TrackPipeline:
        modes, built_in = self.all_modes(), [order + axis for order in ("", "v") for axis in "xyz"]
        built_in += [name for group in _GROUPS for name in group.names(3)]
        check_names("states", self.states, [*built_in, *MOTIONS["formula"].settings, *SENSORS["formula"].settings])
        if len(self.states) + len(set(self.shared_errors().values())) > MOST_STATES:
            raise EntryError("sensors", f"`states` and shared references come to more than the limit of {MOST_STATES}")
        for name, mode in modes.items():
            mode.check_within(f"modes.{name}", "xyz"[: self.dimensions], self.kinematic_names(), self.states)
            if self.transition and self.modes and mode.duration is not None:
                raise EntryError(f"modes.{name}.duration", "give durations or a `transition`, not both")
        given = [mode.probability for mode in modes.values() if mode.probability is not None]
        if sum(given) > 1.011 or (len(given) == len(modes) and sum(given) < 0.989):
            raise EntryError("modes", f"the probabilities sum to {sum(given):g}, not 1")
        if self.transition:
            self.transition.check_size(len(modes), "mode")
        coast, end = self.lifetimes()
        if end <= max(coast, self.lateness):
            raise EntryError("end_after", "must be longer than `coast_after` and `lateness`")
        return self

    @model_validator(mode="after")
    def _check_sensors(self) -> TrackPipeline:
        for name, sensor in self.sensors.items():
            sensor.check_within(f"sensors.{name}", self.dimensions, [*self.kinematic_names(), *self.states])
        return self

    def command_templates(self, name: str) -> dict[str, str]:
        """By transmitter, for those that have waveforms to choose from."""
        own = ((transmitter, settings) for transmitter, settings in self.transmitters.items() if settings.waveforms)
        return {each: settings.publish or f"kalmix/command/{name}/{as_level(each)}" for each, settings in own}

    @model_validator(mode="after")
    def _check_transmitters(self) -> TrackPipeline:
        owned: set[str] = set()
        for name, transmitter in self.transmitters.items():
            entry = f"transmitters.{name}.sensors"
            require_known(entry, transmitter.sensors, self.sensors, "sensor")
            for sensor in transmitter.sensors:
                if sensor in owned or not self.sensors[sensor].reads(RANGE):
                    raise EntryError(f"{entry}.{sensor}", "must measure range, and belong to one transmitter only")
                owned.add(sensor)
        return self

    @model_validator(mode="after")
    def _check_frame(self) -> TrackPipeline:
        if self.dimensions == 1 and self.frame_origin():
            raise EntryError("dimensions", "latitude and longitude need 2 or 3")
        models = {sensor.model for sensor in self.sensors.values()}
        forms = {type(site) for sensor in self.sensors.values() for site in sensor.sites().values()}
        on_earth = "geodetic" in models or Place in forms
        has_axes = "formula" in (mode.model for mode in self.all_modes().values()) or models & {"position", "formula"}
        on_axes = has_axes or list in forms or self.initial
        if self.origin is None and on_earth and (on_axes or (len(models) > 1 and not forms)):
            raise EntryError(
                "origin", "is missing; give { lat, lon, alt }, to relate x and y to latitude and longitude"
            )
        if self.initial:
            added = (name for group in self.state_groups() for name in group.names(self.dimensions))
            names = [*self.kinematic_names(), *self.states, *added]
            require_known("initial.state", self.initial.state, names, "state")
            require_known("initial.sigma", self.initial.sigma, names, "state")
            for axis in "xyz"[: self.dimensions]:
                for entry in ("state", "sigma"):
                    if axis not in getattr(self.initial, entry):
                        raise EntryError(f"initial.{entry}.{axis}", "is missing")
        return self
