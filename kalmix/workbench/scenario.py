"""A scenario file: what is really there, and when each of a config's sensors looks."""

from pathlib import Path

from pydantic import Field, model_validator

from kalmix.config import Config, load_config
from kalmix.config.evidence import Seconds
from kalmix.config.formulas import check_formulas
from kalmix.config.load import read_toml, validated
from kalmix.config.section import EntryError, NonNegative, Number, Section
from kalmix.errors import ConfigError, nearest


class Leg(Section):
    seconds: Seconds
    turn_rate: Number = 0.0
    acceleration: Number = 0.0


class Target(Section):
    position: list[Number] = Field(min_length=1, max_length=3)
    velocity: list[Number] = Field(min_length=1, max_length=3)
    legs: list[Leg] = Field(default_factory=list)
    noise: NonNegative = 0.0
    appears: NonNegative = 0.0
    leaves: NonNegative = 1e100
    mode: str | None = None
    states: dict[str, Number] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_motion(self) -> Target:
        if self.mode and self.legs:
            raise EntryError("legs", "a target follows either `legs` or a `mode`; remove one")
        return self


class Schedule(Section):
    period: Seconds = 1.0
    offset: NonNegative = 0.0
    detection_probability: float = Field(1.0, ge=0, le=1)
    delay: NonNegative = 0.0
    targets: list[str] | None = None
    scans: bool = False
    clutter: float = Field(0.0, ge=0, le=5000)
    inputs: dict[str, Number | str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Schedule:
        check_formulas("inputs", {name: str(own) for name, own in self.inputs.items()}, ["t"])
        if self.clutter and not self.scans:
            raise EntryError("clutter", "needs `scans = true`, because a false detection has no key")
        return self


class Subject(Section):
    pipeline: str
    period: Seconds = 1.0
    stay: Seconds = 600.0


class Scenario(Section):
    config: str
    duration: Seconds
    seed: int = Field(0, ge=0)
    start: Number = 0.0
    pipeline: str | None = None
    targets: dict[str, Target] = Field(default_factory=dict)
    sensors: dict[str, Schedule] = Field(default_factory=dict)
    subjects: dict[str, Subject] = Field(default_factory=dict)


def load_scenario(path: Path) -> tuple[Scenario, Config]:
    if "pipelines" in (tables := read_toml(path)):
        raise ConfigError(f"{path} is a config; a scenario names one in `config`, as those in configs/scenarios do")
    scenario = validated(Scenario, tables, str(path))
    config = load_config(path.parent / scenario.config)

    def require(entry: str, name: str | None, known: list[str]) -> None:
        if name not in known:
            raise ConfigError(f"{path}: {entry}: `{name}` is not one that can be simulated; {nearest(name, known)}")

    of_kind = {
        kind: [name for name, each in config.pipelines.items() if each.kind == kind] for kind in ("track", "hypothesis")
    }
    for key, subject in scenario.subjects.items():
        require(f"subjects.{key}.pipeline", subject.pipeline, of_kind["hypothesis"])
    if scenario.targets or scenario.sensors:
        name = scenario.pipeline or next(iter(of_kind["track"]), "")
        require("pipeline", name, of_kind["track"])
        sensors = list(config.pipelines[name].sensors)
        for sensor in scenario.sensors:
            require("sensors", sensor, sensors)
        for sensor, own in scenario.sensors.items():
            for target in own.targets or ():
                require(f"sensors.{sensor}.targets", target, list(scenario.targets))
        schedules = scenario.sensors or dict.fromkeys(sensors, Schedule.model_validate({}))
        scenario = scenario.model_copy(update={"pipeline": name, "sensors": schedules})
    return scenario, config
