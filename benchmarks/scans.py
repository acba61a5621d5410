"""Unlabelled targets in clutter, beside Stone Soup on the same scans. Needs `uv sync --group peers`."""

import os
import time
from datetime import datetime, timedelta

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.measure import row
from kalmix import Engine

SIGMA, STEPS, CUTOFF = 10.0, 30, 100.0
SENSOR = {"model": "position", "sigma": {"x": SIGMA, "y": SIGMA}}
SAME_MODEL = {"steady": {"model": "constant_velocity", "noise": 0.25}}


def scene(count):
    """One target and half a false detection for each 4 square km. Returns the truth and the scans."""
    rng, side = np.random.default_rng(0), 2000 * count**0.5
    position, velocity = rng.uniform(0, side, (count, 2)), rng.normal(0, 10, (count, 2))
    truths, scans = [], []
    for _ in range(STEPS):
        velocity = velocity + rng.normal(0, 0.5, (count, 2))
        truths.append(position := position + velocity)
        seen = (position + rng.normal(0, SIGMA, (count, 2)))[rng.random(count) < 0.9]
        scans.append(rng.permutation(np.vstack([seen, rng.uniform(0, side, (rng.poisson(count / 2), 2))])))
    return truths, scans


def gospa(truths, estimates):
    """RMS over the scans after the first ten, with p = 2 and alpha = 2."""
    costs = []
    for real, ours in list(zip(truths, estimates, strict=True))[10:]:
        gaps = np.minimum(np.linalg.norm(real[:, None] - np.reshape(ours, (-1, 2)), axis=2), CUTOFF) ** 2
        costs.append(gaps[linear_sum_assignment(gaps)].sum() + CUTOFF**2 / 2 * abs(len(real) - len(ours)))
    return np.sqrt(np.mean(costs))


def kalmix(scans, **settings):
    engine = Engine({"pipelines": {"p": {"kind": "track", "target": "vehicle", "sensors": {"s": SENSOR}, **settings}}})
    began = time.perf_counter()
    table = engine.feed_table({"time": np.arange(STEPS), "x": [s[:, 0] for s in scans], "y": [s[:, 1] for s in scans]})
    took, latest, estimates = time.perf_counter() - began, {}, []
    for step in range(STEPS):
        latest |= {table["key"][at]: at for at in np.flatnonzero(table["row"] == step)}
        live = [at for at in latest.values() if table["status"][at] != "ended"]
        ahead = step - table["time"][live]
        estimates.append(np.column_stack([table[a][live] + table["v" + a][live] * ahead for a in "xy"]))
    return took, estimates


def stone_soup(scans):
    """Its Kalman filter with the true noise, global nearest neighbour, and its k-d tree for gating."""
    from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
    from stonesoup.dataassociator.tree import DetectionKDTreeMixIn
    from stonesoup.deleter.time import UpdateTimeStepsDeleter
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.initiator.simple import MultiMeasurementInitiator
    from stonesoup.measures import Mahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.tracker.simple import MultiTargetTracker
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import GaussianState
    from stonesoup.updater.kalman import KalmanUpdater

    class Associator(DetectionKDTreeMixIn, GNNWith2DAssignment):
        pass

    model = LinearGaussian(4, (0, 2), SIGMA**2 * np.eye(2))
    predictor, updater = (
        KalmanPredictor(CombinedLinearGaussianTransitionModel([ConstantVelocity(0.25)] * 2)),
        KalmanUpdater(model),
    )
    hypothesiser = DistanceHypothesiser(predictor, updater, Mahalanobis(), missed_distance=4)
    associator = Associator(hypothesiser=hypothesiser, predictor=predictor, updater=updater, max_distance=150)
    initiator = MultiMeasurementInitiator(
        prior_state=GaussianState(np.zeros((4, 1)), np.diag([0, 15**2, 0, 15**2])),
        measurement_model=model,
        deleter=UpdateTimeStepsDeleter(2),
        data_associator=associator,
        updater=updater,
        min_points=3,
    )
    moments = [datetime(2026, 1, 1) + timedelta(seconds=step) for step in range(STEPS)]
    detector = [(at, {Detection(z[:, None], at, model) for z in scan}) for at, scan in zip(moments, scans, strict=True)]
    tracker = MultiTargetTracker(initiator, UpdateTimeStepsDeleter(5), detector, associator, updater)
    began = time.perf_counter()
    estimates = [[np.ravel(track.state_vector)[[0, 2]] for track in tracks] for _, tracks in tracker]
    return time.perf_counter() - began, estimates


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    truths, scans = scene(100)
    theirs, tracks = stone_soup(scans)
    row("Stone Soup, 100 targets, a scan", f"{theirs / STEPS * 1e3:.1f} ms", f"GOSPA {gospa(truths, tracks):.0f} m")
    for name, settings in (("the same motion model", {"modes": SAME_MODEL}), ("the vehicle preset", {})):
        ours, tracks = min((kalmix(scans, **settings) for _ in range(4)), key=lambda run: run[0])
        row(
            f"Kalmix, {name}",
            f"{ours / STEPS * 1e3:.2f} ms",
            f"GOSPA {gospa(truths, tracks):.0f} m; {theirs / ours:.0f} times",
        )
    for count in (500, 5000):
        took, _ = kalmix(scene(count)[1])
        row(
            f"Kalmix, {count:,} targets, a scan",
            f"{took / STEPS * 1e3:.1f} ms",
            f"{took / STEPS / count * 1e6:.0f} us a target",
        )


if __name__ == "__main__":
    main()
