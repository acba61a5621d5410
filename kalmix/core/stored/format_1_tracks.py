"""A tracker's part of the way from format 1 to format 2. As there, nothing here may follow today's code."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.stored import Indexes, Snapshot, part, positions, text_column, under

_STRAIGHT, _TURN = "constant_velocity", "coordinated_turn"
_UNTURNING = {"steady": _STRAIGHT, "manoeuvre": _STRAIGHT, "sharp": _STRAIGHT}
_TURNING = {"steady": _STRAIGHT, "turn": _TURN, "manoeuvre": _STRAIGHT}
_CODES = [
    *("x", "y", "z", "vx", "vy", "vz", "range", "range_rate", "azimuth", "elevation"),
    *("lat", "lon", "alt", "speed", "course", "vertical_rate"),
    *(f"sensor_{axis}" for axis in ("x", "y", "z", "vx", "vy", "vz")),
    *(f"covariance.{i}.{j}" for i in range(3) for j in range(i, 3)),
    "waveform",
]
_SIGMA = 32
_SAME_CODE = {"range": "delay", "range_rate": "doppler"}
_RENAMED = {"last_read": "read", "last_accepted": "fixed", "first_outlier": "doubted"}
_AS_NAMED = "window", "hits", "failures", "time", "starts", "step", "misses", "wait", "born"
_LEARNED = {  # nothing was, so these have no rows; by their number of axes
    1: ["agility", "measurements"]
    + [f"reckoning.{name}" for name in ("variance", "time", "velocity_variance", "reported", "doubt", "distrusts")],
    2: [f"reckoning.{name}" for name in ("offset", "velocity", "miss")]
    + [f"channels.{name}" for name in ("excess", "weight", "last", "swing", "swing_square", "measured")],
    3: ["geometry", "persistent_geometry"],
}


def quantities(sensor: Any, codes: list[int]) -> Iterator[str]:
    named: set[str] = set()
    for at, code in enumerate(codes):
        if code == 0 and at and codes[at - 1] != _SIGMA:  # x can only come first
            return
        name = _CODES[code % _SIGMA]
        if name in _SAME_CODE and (name in named or name not in sensor.sigma):
            name = _SAME_CODE[name]
        if code >= _SIGMA:
            yield "sigma_horizontal" if name in ("lat", "lon") else f"sigma_{name}"
        else:
            named.add(name)
            yield name


class _Modes:
    def __init__(self, config: Any) -> None:
        preset = _UNTURNING if config.target in (None, "pedestrian") else _TURNING
        preset = dict.fromkeys(preset, _STRAIGHT) if config.dimensions == 1 else preset
        self.models = {name: mode.model for name, mode in config.modes.items()} if config.modes else preset
        orders = ("", "v", "a") if "constant_acceleration" in self.models.values() else ("", "v")
        self.states = [order + axis for order in orders for axis in "xyz"[: config.dimensions]]
        self.states += ["turn_rate"] * (_TURN in self.models.values())
        self._predicted = 2 * config.dimensions

    def columns(self, states: NDArray[Any]) -> Snapshot:
        """A mode was its probability, its predicted state, and then each mean followed by its row of the triangle."""
        (i, j), first = np.triu_indices(n := len(self.states)), 1 + self._predicted
        modes = states["numbers"].reshape(len(states), len(self.models), first + n + len(i))
        return {
            **{name: states[name] for name in (*_AS_NAMED, "position", "velocity", "home")},
            **{name: states[old] for name, old in _RENAMED.items()},
            **{f"frame_{name}": states["frame"][name] for name in ("up", "east", "height")},
            "strayed": np.zeros((len(states), 3)),
            "fixed_speed": np.linalg.norm(states["velocity"], axis=-1),
            "fixed_variance": 3 * modes[..., first + 1].max(axis=-1),  # roughly, from x's
            "site_distance": np.zeros(len(states)),
            **{f"learned.{name}": np.zeros((0,) * axes) for axes, names in _LEARNED.items() for name in names},
            "mode_probability": modes[..., 0],
            "mode_predicted": modes[..., 1:first],
            "mode_mean": modes[..., first + np.arange(n) + np.flatnonzero(i == j)],
            "mode_covariance": modes[..., first + 1 + i + np.arange(len(i))],
        }


def _lengths(arrays: list[Any]) -> NDArray[np.int64]:
    return np.array([len(each) for each in arrays], np.int64)


def _scans(scans: list[Snapshot], columns: int) -> Snapshot:
    kinds = {"time": float, "digest": float, "sensor": int, "serial": int, "template": float, "place": float}
    new: Snapshot = {name: np.array([scan[name] for scan in scans], kind) for name, kind in kinds.items()}
    return new | {
        "template": new["template"].reshape(-1, columns),
        "place": new["place"].reshape(-1, 3),
        "detections": _lengths([scan["values"] for scan in scans]),
        "values": np.concatenate([np.zeros((0, columns)), *(scan["values"] for scan in scans)]),
        "plots": np.array(
            [(index, float(scan["time"]), np.nan) for scan in scans for index in range(len(scan["values"]))]
        ).reshape(-1, 3),
        "absorptions": _lengths([scan["absorbed"] for scan in scans]),
        "absorbed": np.concatenate([np.zeros(0), *(scan["absorbed"] for scan in scans)]),
    }


def _scenes(scenes: list[Snapshot], modes: _Modes) -> Snapshot:
    def by_sensor(name: str) -> list[Any]:
        return [scene[f"{name} {sensor}"] for scene in scenes for sensor in range(len(scene["revisits"]))]

    tracks, states, revisits = (
        np.concatenate([own[name] for own in scenes]) for name in ("tracks", "states", "revisits")
    )
    points, chains = np.concatenate(by_sensor("points")), np.concatenate(by_sensor("chains"))
    return {
        "time": np.array([scene["time"] for scene in scenes]),
        "tracks": _lengths([scene["tracks"] for scene in scenes]),
        **{f"tracks.{name}": tracks[name] for name in tracks.dtype.names or ()},
        "tracks.fixed_at": np.full(len(tracks), -np.inf),
        **{f"tracks.{name}": np.zeros(tracks["visible"].shape) for name in ("watched", "sighted")},
        "sensors.viewpoint": np.full((len(revisits), 3), np.nan),
        "sensors.tallies": np.zeros((len(revisits), 245, 2)),
        **under("states.", modes.columns(states)),
        "sensors.last_scan": revisits[:, 0],
        "sensors.revisit": revisits[:, 1],
        **{
            f"sensors.{name}": np.array(by_sensor(name), float) for name in ("scans", "low", "high", "rates", "slowest")
        },
        "sensors.clutter": _lengths(by_sensor("points")),
        "sensors.chains": _lengths(by_sensor("chains")),
        **under("clutter.", {"place": points[:, :2], "scan": points[:, 2], "track": points[:, 3]}),
        **{
            f"chains.{name}": chains[:, at]
            for at, name in enumerate(("time", "scan", "length", "place", "rate", "acceleration"))
        },
        "chains.values": chains[:, 6:],
    }


def _unlabelled(old: Snapshot, modes: _Modes, slots: Indexes, columns: int) -> Snapshot:
    (serial, named, scans), shown = old["counts"].tolist(), old["shown"]
    sensors = (scans + 1) * len(old["scene 0 revisits"])
    return {
        "sensing.beams": np.tile([np.nan, np.nan, 0.0], (sensors, 1)),
        "sensing.samples": np.zeros(sensors, np.int64),
        "sensing.tracks": np.zeros(scans + 1, np.int64),
        "sensing.records": np.zeros((0, 7)),
        "sensing.strengths": np.zeros((0, 2)),
        "serial": np.array(serial),
        "named": np.array(named),
        "shown.id": shown[:, 0],
        "shown.key": positions(shown[:, 1].astype(np.intp), slots),
        "shown.coasting": shown[:, 2] == 2,
        **under("shown.states.", modes.columns(old["shown states"])),
        **under("scans.", _scans([part(f"scan {index} ", old) for index in range(scans)], columns)),
        **under("posteriors.", _scenes([part(f"scene {index} ", old) for index in range(scans + 1)], modes)),
    }


def _scores(old: Snapshot, transmitters: list[str]) -> Snapshot:
    keys, scores = ([old[f"{what} {name}"] for name in transmitters] for what in ("scored", "scores"))
    return {
        "transmitter": text_column(name for name, own in zip(transmitters, keys, strict=True) for _ in own),
        "key": text_column(key for own in keys for key in own.tolist()),
        "waveforms": _lengths([row for own in scores for row in own]),
        "values": np.concatenate([own.ravel() for own in scores]),
    }


def tracker(old: Snapshot, config: Any, slots: Indexes, states: NDArray[Any]) -> Snapshot:
    modes, fit, crowd = _Modes(config), old["sensor_fit"], part("crowd ", old)
    return {
        "modes": text_column(f"{name} ({model})" for name, model in modes.models.items()),
        "state_names": text_column(modes.states),
        "keys.last_read": old["tracks"]["read"][slots],
        **under("states.", modes.columns(states)),
        "sensors.place": np.pad(old["sensor_place"], ((0, 0), (0, 1)), constant_values=np.nan),  # no heading
        "sensors.has_keys": np.zeros(len(fit), np.int64),
        "sensors.left_out": np.zeros(len(fit), np.int64),
        "sensors.placed_at": np.full(len(fit), -np.inf),
        **{f"sensors.{name}": np.zeros(len(fit)) for name in ("noise", "agility")},
        "channels": text_column([]),
        "sensors.moves": old["sensor_moves"],
        **{f"sensors.{'cusum' if name == 'doubt' else name}": fit[name] for name in fit.dtype.names or ()},
        **under("scores.", _scores(old, list(config.transmitters)) if config.transmitters else {}),
        **under("unlabelled.", _unlabelled(crowd, modes, slots, old["nodes"]["values"].shape[1]) if crowd else {}),
        "clock.scans_due": np.array(old["ledger"]["wake_at"]),
    }
