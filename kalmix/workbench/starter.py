"""`kalmix init`: guess a starter config from a sample of a log."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.formats.hints import Hints, plain_name
from kalmix.adapters.formats.logs import read_log
from kalmix.adapters.formats.table import format_of
from kalmix.adapters.tables import Record, value_at
from kalmix.config.units import units_of
from kalmix.engine.stream.inbox import all_in_seconds
from kalmix.engine.tracking.geodesy import on_map
from kalmix.errors import KalmixError
from kalmix.intake.cells import FLAG, NumberReader, TimeReader, as_text

_SAMPLE = 3000
# For each of our fields, other names for it, the likeliest first.
_NAMES = {
    "time": "time lastposupdate lastposition timestamp datetime stamp tst utc date ts t",
    "key": "key icao24 icao mmsi hex tagid tag deviceid device trackid target vehicleid tid callsign id name",
    "lat": "lat latitude",
    "lon": "lon longitude lng long",
    "alt": "alt altitude geoaltitude baroaltitude ele height",
    "speed": "speed groundspeed sog velocity gs vel",
    "course": "course cog track",
    **{axis: f"{axis} pos{axis} position{axis}" for axis in "xyz"},
    **{f"v{axis}": f"v{axis} vel{axis}" for axis in "xyz"},
    "range": "range distance",
    "azimuth": "azimuth bearing az",
    "elevation": "elevation el",
    "range_rate": "rangerate radialvelocity",
    "successes": "successes",
    "trials": "trials",
    "count": "count failures events",
    "exposure": "exposure hours",
    "price": "price adjclose close",
    "value": "value state result",
}
_SENSORS = {  # the fields that give each model away, and typical sigmas
    "geodetic": (("lat", "lon"), {"horizontal": 10, "alt": 20, "speed": 0.5, "course": 5}),
    "radar": (("range", "azimuth"), {"range": 20, "azimuth": 0.5, "elevation": 0.5, "range_rate": 1}),
    "position": (("x",), {"x": 1, "y": 1, "z": 1, "vx": 0.5, "vy": 0.5, "vz": 0.5}),
}
_UNIT = re.compile(
    r"^(.*?)[\s_(\[]+(ft/min|km/h|m/s|km|cm|mm|ft|nm|kt|mph|rad|deg|ms|us|ns|m|s)[)\]]?\s*$", re.IGNORECASE
)


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode().replace("\x7f", "\\u007f")


def _paths(record: Record, prefix: str = "") -> Iterator[str]:
    for name, value in record.items():
        yield from (
            _paths(value, f"{prefix}{name}.") if isinstance(value, dict) and len(prefix) < 200 else [prefix + name]
        )


class _Guess:
    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self.said: list[str] = []
        self.paths = list(dict.fromkeys(path for record in records for path in _paths(record)))
        self.fields: dict[str, tuple[str, str | None]] = {}  # the column, and any unit in its name
        split = {path: match.groups() if (match := _UNIT.match(path)) else (path, None) for path in self.paths}
        for field, names in _NAMES.items():
            for name in names.split():
                for path, (stem, unit) in split.items():
                    if (
                        field not in self.fields
                        and plain_name(stem.rpartition(".")[2]) == name
                        and self._fits(field, path)
                    ):
                        self.fields[field] = (
                            path,
                            next((u for u in units_of(field) if u.lower() == (unit or "").lower()), None),
                        )

    def cells(self, path: str) -> list[Any]:
        return [value_at(record, path) for record in self._records]

    def _fits(self, field: str, path: str) -> bool:
        reader = TimeReader() if field == "time" else NumberReader()
        return field in ("key", "value") or bool(np.isfinite(reader.column(self.cells(path), True)).any())

    def numbers(self, field: str) -> np.ndarray:
        path, unit = self.fields[field]
        reader = TimeReader if field == "time" else NumberReader
        return reader(units_of(field)[unit] if unit else 1.0).column(self.cells(path), True)

    def speeds(self, axes: list[str]) -> np.ndarray:
        """From the positions, for each row that follows another of its key; else NaN."""
        times = (
            all_in_seconds(self.numbers("time"))
            if "time" in self.fields
            else np.arange(len(self._records), dtype=float)
        )
        x, y = self.numbers(axes[0]), self.numbers(axes[1]) if axes[1] in self.fields else np.zeros(len(times))
        if axes[0] == "lat":
            places = np.column_stack([x, y])
            x, y = on_map(places[np.isfinite(x + y).argmax()], places).T
        elif axes[0] == "range":
            x, y = x * np.sin(np.radians(y)), x * np.cos(np.radians(y))
        speeds = np.full(len(times), np.nan)
        last: dict[str | None, int] = {}
        keys = map(as_text, self.cells(self.fields["key"][0])) if "key" in self.fields else [""] * len(times)
        for row, key in enumerate(keys):
            if np.isfinite(x[row] + y[row] + times[row]):
                before = last.setdefault(key, row)
                if abs(times[row] - times[before]) >= 5:  # long enough for the noise not to pass for speed
                    speeds[row] = np.hypot(x[row] - x[before], y[row] - y[before]) / abs(times[row] - times[before])
                    last[key] = row
        return speeds

    def settle_speed_unit(self, speeds: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            ratios = (speeds / self.numbers("speed"))[speeds > 1]
        if self.fields["speed"][1] is None and np.isfinite(ratios).sum() > 5:
            ratio, units = np.median(ratios[np.isfinite(ratios)]), units_of("speed")
            unit = min(("m/s", "kt", "km/h"), key=lambda name: abs(np.log(units[name] / ratio)))
            if unit != "m/s":
                self.fields["speed"] = self.fields["speed"][0], unit
                self.said.append(f"The speed is in {unit}, by how fast the positions move.")
            if unit == "kt" and "alt" in self.fields and self.fields["alt"][1] is None and np.nanmedian(speeds) > 40:
                self.fields["alt"] = self.fields["alt"][0], "ft"
                self.said.append("The altitude is in ft, as it usually is beside an aircraft's knots.")


def _track(guess: _Guess, model: str, log_format: str) -> tuple[list[str], list[str], list[str]]:
    signs, typical = _SENSORS[model]
    speeds = guess.speeds([*signs, "y"])
    if model == "geodetic" and "speed" in guess.fields:
        guess.settle_speed_unit(speeds)
    top = float(np.nanpercentile(speeds, 90)) if np.isfinite(speeds).any() else 10.0
    target = {"ais": "vessel", "basestation": "aircraft"}.get(log_format) or (
        "pedestrian" if top < 2.5 else "vehicle" if top < 45 else "aircraft"
    )
    sigmas = {name: sigma for name, sigma in typical.items() if name in guess.fields or name == "horizontal"}
    if target == "aircraft" and model == "geodetic":  # as ADS-B gives them, whose times are rough
        sigmas |= {name: sigma for name, sigma in (("horizontal", 50), ("speed", 2)) if name in sigmas}
    dimensions = (
        3
        if sigmas.keys() & {"alt", "z", "vz", "elevation"}
        else 1
        if model == "position" and not sigmas.keys() & {"y", "vy"}
        else 2
    )
    guess.said += [
        f"A {model} sensor in {dimensions} dimensions, with the {target} preset (up to about {top:.3g} m/s)."
    ]
    guess.said += ["The sigmas are only typical: put in your sensor's."]
    pipeline = [
        'kind = "track"',
        f"dimensions = {dimensions}",
        f'target = "{target}" # aircraft, drone, vehicle, vessel or pedestrian',
    ]
    sensor = ["", "[pipelines.main.sensors.sensor]", f'model = "{model}"']
    if model == "radar":
        sensor.append(f"position = {[0] * dimensions} # where the radar is")
    sensor.append(
        f"sigma = {{ {', '.join(f'{name} = {sigma}' for name, sigma in sigmas.items())} }} # in SI units and degrees"
    )
    return pipeline, sensor, [*signs, *sigmas]


def _evidence(guess: _Guess) -> tuple[list[str], list[str], list[str]]:
    fields, extra = guess.fields, []
    taken = {path for name, (path, _) in fields.items() if name in ("time", "key")}
    spare = [path for path in guess.paths if path not in taken and plain_name(path) not in ("", "rownames", "sensor")]
    if {"successes", "trials"} <= fields.keys():
        kind, used = "proportion", ["successes", "trials"]
    elif {"count", "exposure"} <= fields.keys():
        kind, used = "rate", ["count", "exposure"]
    elif "price" in fields:
        kind, used, extra = "loss", ["price"], ["periods_per_year = 252 # trading days; 12 for months"]
    elif not spare:
        kind, used, extra = "rate", [], ['reads = "events" # each row is one event']
    else:
        cells, used = guess.cells(fields.setdefault("value", (spare[-1], None))[0]), ["value"]
        words = list({word.lower(): word for cell in cells if (word := as_text(cell))}.values())
        if not np.isinf(FLAG.column(cells, True)).any():
            kind = "proportion"
        elif np.isfinite(NumberReader().column(cells, True)).mean() > 0.5:
            kind = "mean"
        elif 2 <= len(words) <= 50:
            kind, extra = "categorical", [f"prior = [{', '.join(map(_quoted, words))}]"]
        else:
            raise KalmixError(f"found no positions, and no numbers or categories, among {', '.join(guess.paths):.300}")
    guess.said.append(f"There are no positions, so this estimates a {kind}; docs/evidence.md has the other kinds.")
    if kind == "mean":
        guess.said.append('If the number moves, as a temperature or a weight does, use `kind = "level"`.')
    return [f'kind = "{kind}"', *extra], [], used


def _sample(path: Path, chosen_format: str | None) -> tuple[str, list[Record], list[str]]:
    """The log's format, its first messages, and their topics if it is a broker's capture."""
    known = {field: frozenset(names.split()) for field, names in _NAMES.items()}
    numbers = frozenset().union(*(names for field, names in known.items() if field not in ("time", "key")))
    with path.open("rb") as file:
        log_format = format_of(str(path), file.peek(1), chosen_format)
        hints = Hints(numbers | known["time"] | known["key"], numbers, format=chosen_format, every_column=True)
        records: list[Record] = []
        topics: list[str] = []
        for batch in read_log(file, str(path), hints):
            records += batch.table.records()
            topics += batch.topics or []
            if len(records) >= _SAMPLE:
                break
    return log_format, records[:_SAMPLE], topics


def _subscription(topics: list[str]) -> list[str]:
    """Whatever is below a topic's first level then serves as the key."""
    filters = sorted({"".join(topic.partition("/")[:2]) + "#" * ("/" in topic) for topic in topics})
    if any(pattern.startswith("kalmix/") for pattern in filters):  # which would take in the daemon's own output
        filters = sorted({"/".join([*topic.split("/")[:3], "#"]) for topic in topics if topic.startswith("kalmix/in/")})
    return [f"subscribe = [{', '.join(map(_quoted, filters))}]"] if filters else []


def starter(path: Path, chosen_format: str | None) -> tuple[str, list[str]]:
    """The config's text, and what was guessed."""
    log_format, records, topics = _sample(path, chosen_format)
    if log_format == "nmea" and not (records or chosen_format):  # AIS comes in files of the same name
        log_format, records, topics = _sample(path, chosen_format := "ais")
    if not records:
        raise KalmixError(f"{path} holds no message that can be read as {log_format}")
    guess = _Guess(records)
    model = next((model for model, (signs, _) in _SENSORS.items() if set(signs) <= guess.fields.keys()), None)
    if not model and {"rangerate", "doppler"}.intersection(map(plain_name, guess.paths)):
        raise KalmixError(
            f"{path} holds ranges with no bearings, which need the sensors' places. Start from"
            " configs/quickstart.toml, or for scans configs/blah2.toml"
        )
    pipeline, sensor, used = _track(guess, model, log_format) if model else _evidence(guess)
    lines = []
    for field, (column, unit) in guess.fields.items():
        if field in ("time", "key", *used) and (column != field or unit):
            lines.append(
                f"{field} = " + (f'{{ from = {_quoted(column)}, unit = "{unit}" }}' if unit else _quoted(column))
            )
            guess.said.append(f"{field} is {_quoted(column)}" + (f", in {unit}." if unit else "."))
    guess.said += ["There is no time, so rows are taken a second apart."] * ("time" not in guess.fields)
    guess.said += ["There is no key, so every row is of one subject."] * ("key" not in guess.fields)
    text = [f"# Guessed from {_quoted(path.name)}:", *(f"# - {said}" for said in guess.said), ""]
    text += ["[input]", f'format = "{log_format}"', ""] * bool(chosen_format)
    text += [
        "[pipelines.main]",
        *pipeline,
        *_subscription(topics),
        *(["", "[pipelines.main.fields] # our name = yours", *lines] if lines else []),
        *sensor,
    ]
    return "\n".join(text) + "\n", guess.said
