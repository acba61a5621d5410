"""What a user writes without this project: FilterPy's IMM over its EKF, JSON Lines in and out.

    python filterpy_replay.py replay CONFIG INPUT -o OUT

Covers configs shaped like configs/multistatic.toml: 2-D, bistatic range and rate, even steps.
"""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter, IMMEstimator

NAMES = ("x", "y", "vx", "vy")


class BistaticEkf(ExtendedKalmanFilter):
    def __init__(self, config, mode):
        sensors = config["sensors"].values()
        super().__init__(4, 2 * len(sensors))
        self.sites = np.array([[s["transmitter"], s["receiver"]] for s in sensors], float)
        self.baseline = np.linalg.norm(self.sites[:, 0] - self.sites[:, 1], axis=1)
        self.R = np.diag([s["sigma"][q] ** 2 for s in sensors for q in ("range", "range_rate")])
        self.x = np.array([config["initial"]["state"][n] for n in NAMES], float)
        self.P = np.diag([config["initial"]["sigma"][n] ** 2.0 for n in NAMES])
        dt, w = config["transition"]["interval"], np.radians(mode.get("turn_rate", 0.0))
        s, c = np.sin(w * dt), np.cos(w * dt)
        a, b = (s / w, (1 - c) / w) if w else (dt, 0.0)
        self.F = np.array([[1, 0, a, -b], [0, 1, b, a], [0, 0, c, -s], [0, 0, s, c]])
        self.Q = mode["noise"] * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))

    def update(self, z):
        legs, v = self.x[:2] - self.sites, self.x[2:]
        lengths = np.linalg.norm(legs, axis=2, keepdims=True)
        units = legs / lengths
        both = units.sum(axis=1)
        predicted = np.column_stack([lengths.sum(axis=(1, 2)) - self.baseline, both @ v]).ravel()
        jacobian = np.zeros((len(z), 4))
        jacobian[0::2, :2] = jacobian[1::2, 2:] = both
        jacobian[1::2, :2] = ((v - units * (units @ v)[..., None]) / lengths).sum(axis=1)
        super().update(z, lambda _: jacobian, lambda _: predicted)


def replay(config, messages):
    columns = [s["fields"][q] for s in config["sensors"].values() for q in ("range", "range_rate")]
    modes, tracks = config["modes"], {}
    for message in messages:
        imm = tracks.get(message["key"])
        if imm is None:
            filters = [BistaticEkf(config, mode) for mode in modes.values()]
            imm = IMMEstimator(filters, np.ones(len(modes)), np.array(config["transition"]["matrix"]))
            imm.cbar = imm.mu.copy()  # the prior holds at the first message: no transition yet
            tracks[message["key"]] = imm
        else:
            imm.predict(0)
        imm.update(np.array([message[c] for c in columns]))
        yield {
            "time": message["time"],
            "key": message["key"],
            **dict(zip(NAMES, imm.x.tolist(), strict=True)),
            "covariance": imm.P.tolist(),
            "modes": dict(zip(modes, imm.mu.tolist(), strict=True)),
        }


if __name__ == "__main__":
    _, _, config_path, input_path, _, out_path = sys.argv
    with Path(config_path).open("rb") as file:
        (pipeline,) = tomllib.load(file)["pipelines"].values()
    with Path(input_path).open() as source, Path(out_path).open("w") as sink:
        sink.writelines(json.dumps(e) + "\n" for e in replay(pipeline, map(json.loads, source)))
