"""Textbook answers for one track in the plane, and ways to ask the tracker the same questions."""

import json

import numpy as np
from scipy.linalg import expm

from kalmix.replay.command import Options, replay
from tests.support import GPS, state, tracker

AXES = ("x", "y", "vx", "vy")
STILL = {"only": {"model": "constant_velocity", "noise": 0.0}}


def initial(mean, sigma):
    names = (*AXES, "ax", "ay")
    return {"state": dict(zip(names, mean, strict=False)), "sigma": dict(zip(names, sigma, strict=False))}


def van_loan(A, W, dt):
    """F and Q of x' = A x + white noise of density W. Over a short step, then doubled, since exp(-A dt) overflows."""
    n, doublings = len(A), max(0, int(np.ceil(np.log2(np.abs(A).max() * dt))))
    both = expm(np.block([[-A, W], [0 * A, A.T]]) * dt / 2**doublings)
    F = both[n:, n:].T
    Q = F @ both[:n, n:]
    for _ in range(doublings):
        F, Q = F @ F, F @ Q @ F.T + Q
    return F, Q


def updated(x, P, y, H, R):
    K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
    return x + K @ y, P - K @ H @ P


def smoothed(x, P, steps, readings):
    """Rauch, Tung and Striebel's, on readings from `GPS`. `steps` has F and Q between each two."""
    H, filtered, predicted = np.eye(2, len(x)), [], []
    for (F, Q), z in zip([(np.eye(len(x)), 0), *steps], readings, strict=True):
        predicted.append((x := F @ x, P := F @ P @ F.T + Q))
        x, P = updated(x, P, z - H @ x, H, 100 * np.eye(2))
        filtered.append((x, P))
    found = [filtered[-1]]
    for (x, P), (F, _), (ahead, S) in list(zip(filtered, steps, predicted[1:], strict=False))[::-1]:
        G = P @ F.T @ np.linalg.pinv(S)
        found.append((x + G @ (found[-1][0] - ahead), P + G @ (found[-1][1] - S) @ G.T))
    return found[::-1]


def assert_gaussian(estimate, x, P, tolerance):
    """The covariance is compared as correlations, so that a small entry counts as much as a large one."""
    x, P = x[:4], P[:4, :4]
    np.testing.assert_allclose(state(estimate), x, rtol=tolerance, atol=tolerance * max(1, *np.abs(x)))
    scale = np.outer(*[np.sqrt(np.diag(P)) + 1e-100] * 2)
    np.testing.assert_allclose(estimate["covariance"] / scale, P / scale, rtol=0, atol=tolerance)


def coasted(mode, mean, sigma, times, **settings):
    subject = tracker(modes={"only": mode}, initial=initial(mean, sigma), coast_after=1e8, end_after=1e9, **settings)
    return [subject.feed({"time": time, "x": None})[-1] for time in times][-1]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


def through_smooth(folder, times, readings, **settings):
    config, log, output = folder / "config.toml", folder / "log.jsonl", folder / "out.jsonl"
    config.write_text(f"pipelines.main = {_toml({'kind': 'track', 'sensors': {'gps': GPS}} | settings)}")
    messages = ({"time": float(time), "x": x, "y": y} for time, (x, y) in zip(times, readings, strict=True))
    log.write_text("".join(json.dumps(message) + "\n" for message in messages))
    replay(Options(config, [log], output, smooth=True))
    return [json.loads(line) for line in output.read_text().splitlines()]
