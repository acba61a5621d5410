"""Read a config, and say what is wrong with it in the user's terms."""

import re
import tomllib
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Union

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, create_model, model_validator

from kalmix.adapters.transport.topics import can_meet
from kalmix.config.base import PipelineBase
from kalmix.config.kinds import KINDS, as_its_kind, settings_of
from kalmix.config.section import EntryError, Section, require_known
from kalmix.config.service import Feed, Input, JetStream, Journal, Mqtt, Topics
from kalmix.errors import ConfigError, nearest


class Config(Section):
    pipelines: dict[str, Annotated[SerializeAsAny[PipelineBase], BeforeValidator(as_its_kind)]] = Field(min_length=1)
    input: Input = Field(default_factory=Input)
    sources: dict[str, Feed] = Field(default_factory=dict)
    topics: Topics = Field(default_factory=Topics)
    mqtt: Mqtt = Field(default_factory=Mqtt)
    journal: Journal = Field(default_factory=Journal)
    jetstream: JetStream = Field(default_factory=JetStream)

    def shown_at_home(self) -> bool:
        return any(pipeline.shown_at_home() for pipeline in self.pipelines.values())

    def followers(self) -> list[str]:
        """The pipelines that follow another, each after the one that it follows."""
        leaders = {name: [each.follows] for name, each in self.pipelines.items() if each.follows is not None}
        return [name for name in TopologicalSorter(leaders).static_order() if name in leaders]

    @model_validator(mode="after")
    def _check_followers(self) -> Config:
        for name, pipeline in self.pipelines.items():
            if pipeline.follows is not None and pipeline.follows not in self.pipelines:
                problem = f"unknown pipeline `{pipeline.follows}`; {nearest(pipeline.follows, self.pipelines)}"
                raise EntryError(f"pipelines.{name}.follows", problem)
        try:
            followers = self.followers()
        except CycleError as error:
            cycle = error.args[1]
            raise EntryError(f"pipelines.{cycle[0]}.follows", f"makes a cycle: {' -> '.join(cycle)}") from None
        for follower in map(self.pipelines.__getitem__, followers):  # so that one log can feed both
            for field, source in self.pipelines[str(follower.follows)].fields.items():
                if field in ("time", "key") and not source.topic:
                    follower.fields.setdefault(field, source)
        return self

    @model_validator(mode="after")
    def _check_sources(self) -> Config:
        sensors = [sensor for pipeline in self.pipelines.values() for sensor in pipeline.sensors]
        for name, feed in self.sources.items():
            require_known(f"sources.{name}.pipeline", filter(None, [feed.pipeline]), self.pipelines, "pipeline")
            require_known(f"sources.{name}.sensor", filter(None, [feed.sensor]), sensors, "sensor")
        return self

    @model_validator(mode="after")
    def _check_topics(self) -> Config:
        published = [self.topics.status, self.topics.rejects]
        for name, pipeline in self.pipelines.items():
            if not name or not name.isprintable() or set(name) & set("/+#{}"):
                raise EntryError(f"pipelines.{name}", "a name goes into topics, so it cannot hold / + # { or }")
            published += [pipeline.template(name), pipeline.event_template(name)]
            published += pipeline.command_templates(name).values()
            if pipeline.shown_at_home():
                published += [
                    f"{self.topics.home_assistant}/{part}sensor/kalmix_{{key}}/config" for part in ("", "binary_")
                ]
        if any(can_meet(self.topics.control, template) for template in published):
            raise EntryError("topics.control", "would consume Kalmix's own output; choose a topic apart")
        for name, pipeline in self.pipelines.items():
            for pattern in pipeline.all_filters(name):
                if own := next((template for template in published if can_meet(pattern, template)), None):
                    problem = (
                        f"`{pattern}` would consume Kalmix's own output on `{own}`; narrow it, or publish elsewhere"
                    )
                    raise EntryError(f"pipelines.{name}.subscribe", problem)
        return self


def json_schema() -> dict[str, Any]:
    any_kind: Any = Annotated[Union[*map(settings_of, KINDS)], Field(discriminator="kind")]
    spelt_out = create_model("Config", __base__=Config, pipelines=(dict[str, any_kind], Field(min_length=1)))
    return spelt_out.model_json_schema()


def _describe(error: Mapping[str, Any]) -> str:
    path = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    context, given = error.get("ctx", {}), error["input"]
    if isinstance(cause := context.get("error"), EntryError):
        path.append(cause.entry)
    match error["type"]:
        case "value_error":
            problem = str(cause)
        case "missing":
            problem = "is missing"
        case "literal_error":
            problem = f"cannot be `{given}`; " + nearest(given, re.findall("'(.*?)'", context["expected"]))
        case "too_short":
            problem = f"needs at least {context['min_length']} of them"
        case "model_type" | "dict_type" | "model_attributes_type":
            problem = f"should be a table, such as {{ name = value }}, not {given!r}"
        case _:
            unquote = "; leave out the quotes" if isinstance(given, str) and re.fullmatch(r"[-+.\de]+", given) else ""
            problem = f"{error['msg'].removeprefix('Input ')}, not {given!r:.60}{unquote}"
    return f"{'.'.join(path)}: {problem}"


def validated[Model: Section](model: type[Model], tables: Mapping[str, Any], source: str) -> Model:
    try:
        return model.model_validate(dict(tables))
    except ValidationError as error:
        raise ConfigError("\n".join(f"{source}: {_describe(problem)}" for problem in error.errors())) from None


def parse_config(tables: Mapping[str, Any], source: str = "config") -> Config:
    return validated(Config, tables, source)


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def load_config(path: str | Path) -> Config:
    return parse_config(read_toml(path), str(path))
