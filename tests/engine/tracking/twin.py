"""The IMM-EKF as a textbook writes it, in plain NumPy: stacked updates, scipy's expm and numerical Jacobians."""

import numpy as np
from scipy.linalg import expm
from scipy.special import softmax
from scipy.stats import multivariate_normal

LIGHT = 299_792_458.0


def jacobian(function, x):
    """By a complex step, which is a numerical difference with no cancellation."""
    return np.column_stack([function(x + 1e-30j * step).imag / 1e-30 for step in np.eye(len(x))])


def norm(vector):
    return np.sqrt(vector @ vector)


def degrees_of(opposite, adjacent):
    return np.degrees(np.arctan2(opposite.real, adjacent.real)) + 1j * np.degrees(
        (adjacent.real * opposite.imag - opposite.real * adjacent.imag) / (opposite.real**2 + adjacent.real**2)
    )


def measure(sensor, quantity, x, d):
    position, velocity = x[:d] + 0j, x[d : 2 * d]
    if sensor["model"] == "position":
        return x["xyz".index(quantity[-1]) + d * (quantity[0] == "v")]
    receiver = np.array(sensor.get("receiver", sensor.get("position")))
    legs = [position - receiver, position - sensor.get("transmitter", receiver)]
    share = 1.0 if sensor["model"] == "bistatic" else 0.5
    path = norm(legs[0]) + norm(legs[1]) - norm(legs[0] - legs[1]).real
    rate = sum(leg @ velocity / norm(leg) for leg in legs)
    return {
        "range": lambda: share * path,
        "delay": lambda: path / LIGHT,
        "range_rate": lambda: share * rate,
        "doppler": lambda: -sensor["carrier"] / LIGHT * rate,
        "azimuth": lambda: degrees_of(legs[0][0], legs[0][1]),
        "elevation": lambda: degrees_of(legs[0][2], norm(legs[0][:2])),
    }[quantity]()


def match(weights, means, covariances):
    mean = weights @ means
    return mean, sum(
        w * (P + np.outer(x - mean, x - mean)) for w, x, P in zip(weights, means, covariances, strict=True)
    )


class Twin:
    def __init__(self, pipeline):
        self.d, self.modes, self.sensors = pipeline["dimensions"], list(pipeline["modes"].values()), pipeline["sensors"]
        axes, models = "xyz"[: self.d], [mode["model"] for mode in self.modes]
        names = [*axes, *("v" + a for a in axes), *("a" + a for a in axes if "constant_acceleration" in models)]
        names += ["turn_rate"] * ("coordinated_turn" in models)
        self.extras = {
            "constant_acceleration": [i for i, name in enumerate(names) if name[0] == "a"],
            "coordinated_turn": [i for i, name in enumerate(names) if name[0] == "t"],
        }
        self.x = np.array([[pipeline["initial"]["state"].get(name, 0.0) for name in names]] * len(models))
        self.P = np.array([np.diag([pipeline["initial"]["sigma"][name] ** 2 for name in names])] * len(models))
        self.mu, self.time = np.full(len(models), 1 / len(models)), None
        count, rates = len(models), np.array([[1 / mode["duration"]] for mode in self.modes])
        self.generator = rates * ((1 - np.eye(count)) / max(count - 1, 1) - np.eye(count) * (count > 1))

    def move(self, mode, x, dt):
        d, moved = self.d, x.copy()
        moved[:d] += dt * x[d : 2 * d]
        if mode["model"] == "constant_acceleration":
            moved[:d] += dt**2 / 2 * x[2 * d : 3 * d]
            moved[d : 2 * d] += dt * x[2 * d : 3 * d]
        elif "turn" in mode["model"]:
            w = mode.get("turn_rate", x[-1]) * np.pi / 180
            dynamics = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, -w], [0, 0, w, 0]])
            moved[[0, 1, d, d + 1]] = (expm(dynamics * dt) @ x[[0, 1, d, d + 1]]).astype(moved.dtype)
        return moved

    def noise(self, mode, dt):
        blocks = [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]
        if mode["model"] == "constant_acceleration":
            blocks = [[dt**5 / 20, dt**4 / 8, dt**3 / 6], [dt**4 / 8, dt**3 / 3, dt**2 / 2], [dt**3 / 6, dt**2 / 2, dt]]
        Q, size = np.zeros(self.P[0].shape), len(blocks) * self.d
        Q[:size, :size] = mode["noise"] * np.kron(blocks, np.eye(self.d))
        Q[-1, -1] += mode.get("turn_noise", 0.0) * dt
        return Q

    def predict(self, dt):
        for model, states in self.extras.items():
            owners = np.array([mode["model"] == model for mode in self.modes])
            if states:
                weights = self.mu[owners] + 1e-300
                x, P = match(weights / weights.sum(), self.x[owners], self.P[owners])
                for m in np.flatnonzero(~owners):
                    self.x[m, states], self.P[m][states], self.P[m][:, states] = x[states], 0, 0
                    self.P[m][np.ix_(states, states)] = P[np.ix_(states, states)]
        joint = expm(self.generator * dt) * self.mu[:, None]
        self.mu = joint.sum(axis=0)
        mixed = [match(joint[:, m] / self.mu[m], self.x, self.P) for m in range(len(self.mu))]
        for m, (mode, (x, P)) in enumerate(zip(self.modes, mixed, strict=True)):
            F = jacobian(lambda state, mode=mode: self.move(mode, state, dt), x)
            self.x[m], self.P[m] = self.move(mode, x, dt), F @ P @ F.T + self.noise(mode, dt)

    def feed(self, message):
        if self.time is not None:
            self.predict(message["time"] - self.time)
        self.time, sensor = message["time"], self.sensors[message["sensor"]]
        given = [quantity for quantity in sensor["sigma"] if message.get(quantity) is not None]
        sigmas, logs = np.array([sensor["sigma"][quantity] for quantity in given]), np.log(self.mu)

        def h(x):
            return np.array([measure(sensor, quantity, x, self.d) for quantity in given])

        for m in range(len(self.mu) if given else 0):
            y = np.array([message[quantity] for quantity in given]) - h(self.x[m]).real
            y = np.where(np.array(given) == "azimuth", (y + 180) % 360 - 180, y) / sigmas
            H = jacobian(h, self.x[m]) / sigmas[:, None]
            S = H @ self.P[m] @ H.T + np.eye(len(y))
            K = self.P[m] @ H.T @ np.linalg.inv(S)
            self.x[m], self.P[m] = self.x[m] + K @ y, self.P[m] - K @ S @ K.T
            logs[m] += multivariate_normal.logpdf(y, cov=S)
        self.mu = softmax(logs)
        x, P = match(self.mu, self.x, self.P)
        return x[: 2 * self.d], P[: 2 * self.d, : 2 * self.d], self.mu
