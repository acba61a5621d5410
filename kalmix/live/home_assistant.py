"""Home Assistant's MQTT discovery: a device for each key, with its headline figure, its band and its alarms."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from kalmix.config.service import Topics
from kalmix.core.pipeline import Pipeline


def _identifier(*names: str) -> str:
    """Only letters, digits, `_` and `-` are allowed, so a digest keeps different names apart."""
    readable = re.sub(r"[^a-zA-Z0-9_-]+", "_", "_".join(names))[:80]
    return f"kalmix_{readable}_{hashlib.sha256(orjson.dumps(names)).hexdigest()[:8]}"


def _lookup(*path: str) -> str:
    """In a template. Every character of a name is escaped unless it is plain, so that it stays text."""
    quoted = (re.sub(r"[^a-zA-Z0-9_ ]", lambda found: f"\\U{ord(found[0]):08x}", name) for name in path)
    return "value_json" + "".join(f"['{name}']" for name in quoted)


def _entities(pipeline: Pipeline) -> Iterator[tuple[str, str, dict[str, Any]]]:
    config, layout = pipeline.config, pipeline.estimator.layout
    field = pipeline.estimator.headline.partition(".")[0]
    parts = layout[field]
    for path in [(field, part) for part in parts] if isinstance(parts, Mapping) else [(field,)]:
        figure, settings = _lookup(*path), {"state_class": "measurement"} | config.entity_settings()
        shown = figure
        if config.gives_probability:
            shown, settings["unit_of_measurement"] = f"(100 * {figure}) | round(1)", "%"
        settings["value_template"] = f"{{{{ {shown} if {figure} is defined else None }}}}"
        yield "sensor", path[-1], settings
    if config.bands:
        yield "sensor", "band", {"value_template": "{{ value_json.band | default(None) }}"}
    for name in config.alarms:
        yield "binary_sensor", name, {"value_template": f"{{{{ 'ON' if {_lookup('alarms', name)} else 'OFF' }}}}"}


def discovery(topics: Topics, pipeline: Pipeline, key: str, state_topic: str) -> Iterator[tuple[str, bytes]]:
    device = {
        "identifiers": [_identifier(pipeline.name, key)],
        "name": f"{pipeline.name} {key}",
        "manufacturer": "Kalmix",
    }
    for component, name, settings in _entities(pipeline):
        identifier = _identifier(pipeline.name, key, component, name)
        entity = {
            "name": name,
            "unique_id": identifier,
            "state_topic": state_topic,
            "availability_topic": topics.status,
        }
        yield (
            f"{topics.home_assistant}/{component}/{identifier}/config",
            orjson.dumps(entity | settings | {"device": device}),
        )
