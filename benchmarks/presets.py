"""Each preset on a grid of behaviours and sensors, beside a textbook IMM tuned on each cell's truth.

Words pick presets. `--cells` prints every cell, `--references FILE` keeps the tuned IMMs between runs, and `--choose`
searches for better modes and prints them.
"""

import argparse
import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean

from benchmarks.behaviours import BEHAVIOURS, REPORTS, SENSORS, simulate
from kalmix import Engine
from kalmix.config.track import PRESETS

STATES = ("x", "y", "vx", "vy")
WARM_UP = 10  # reports that are not scored
TUNING, CHOOSING, TESTING = {"targets": 16, "seed": 1}, {"targets": 16, "seed": 3}, {"targets": 64, "seed": 2}
_CHI_SQUARED_95 = 5.991


def errors(target, sensor, runs, **settings):
    """For each run: the RMSE of position and of velocity, and how often the 95% ellipse holds the truth."""
    readings, truth = (np.concatenate(part, axis=1) for part in zip(*runs, strict=True))
    is_reference = "modes" in settings
    sigma = dict.fromkeys("xy", sensor.declared if sensor.declared and not is_reference else sensor.sigma)
    sigma |= dict.fromkeys(("vx", "vy"), sensor.velocity_sigma) if sensor.velocity_sigma else {}
    pipeline = {"kind": "track", "sensors": {"only": {"model": "position", "sigma": sigma}}, **settings}
    pipeline |= {} if target == "any" else {"target": target}
    report, key = np.indices(truth.shape[:2]).reshape(2, -1)
    table = {"time": report * float(sensor.interval), "key": key}
    table |= {name: readings[..., STATES.index(name)].ravel() for name in sigma}
    out = Engine({"pipelines": {"main": pipeline}}).feed_table(table)
    answers = out["time"] == table["time"][out["row"]]
    miss = np.array([out[name] for name in STATES]) - truth.reshape(-1, 4)[out["row"]].T
    (x, y, vx, vy), ((xx, xy), (_, yy)) = miss, out["covariance"][:, :2, :2].transpose(1, 2, 0)
    inside = yy * x * x - 2 * xy * x * y + xx * y * y <= _CHI_SQUARED_95 * (xx * yy - xy * xy)
    scores = np.full((3, len(key)), np.nan)  # so that a report with no answer spoils its cell
    scores[:, out["row"][answers]] = np.array([x * x + y * y, vx * vx + vy * vy, inside])[:, answers]
    means = scores.reshape(3, REPORTS, len(runs), -1)[:, WARM_UP:].mean(axis=(1, 3))
    return np.transpose([*np.sqrt(means[:2]), means[2]])


def descend(cost, modes, factors=(6, 6, 2.5, 2.5, 2.5, 1.5, 1.5)):
    """A compass search over the modes' noises and durations, with one sweep for each factor."""
    least = cost(modes)
    entries = [(name, own) for own in ("noise", "turn_noise", "duration") for name in modes if own in modes[name]]
    for factor in factors:
        for name, own in entries:
            for step in (factor, 1 / factor):
                before = least
                while (
                    found := cost(tried := modes | {name: modes[name] | {own: modes[name][own] * step}})
                ) < least - 3e-4:
                    modes, least = tried, found
                if least < before:
                    break
    return modes


def first_guess(behaviour):
    """From the numbers that made the truth."""
    rate, calm = np.mean(behaviour.turn_rate), behaviour.wander**2 / behaviour.wander_time
    turning = np.mean(behaviour.turn) / rate
    hard = max(behaviour.acceleration, np.radians(rate) * np.mean(behaviour.speed)) ** 2 * min(turning, 10)
    return {
        "steady": {"model": "constant_velocity", "noise": 2 * calm, "duration": 2 * behaviour.leg},
        "turn": {
            "model": "coordinated_turn",
            "noise": 4 * calm,
            "turn_noise": rate**2 / turning,
            "duration": 2 * turning,
        },
        "manoeuvre": {"model": "constant_velocity", "noise": hard, "duration": turning},
        "stationary": {"model": "stationary", "noise": calm / 10, "duration": 2 * behaviour.stop or 1},
    }


def tuned(target, behaviour, sensor):
    """The modes with the least product of the two errors, on other seeds than those that are scored."""
    runs = [simulate(behaviour, sensor, **TUNING)]

    def cost(modes):
        return np.nan_to_num(
            np.log(errors(target, sensor, runs, modes=modes, outliers="keep")[0, :2]).mean(), nan=np.inf
        )

    # With the preset's modes as a second start, a poor local minimum cannot flatter the preset.
    return min((descend(cost, start) for start in (first_guess(behaviour), PRESETS[target]["modes"])), key=cost)


class Grid:
    def __init__(self, target, references, sample):
        self.target, self.names, self.runs, self.theirs = target, [], {}, []
        for sensor in SENSORS[target]:
            for name, behaviour in BEHAVIOURS[target].items():
                self.names.append(cell := f"{target}, {name}, {sensor}")
                self.runs.setdefault(sensor, []).append(run := simulate(behaviour, sensor, **sample))
                if cell not in references:
                    references[cell] = tuned(target, behaviour, sensor)
                (theirs,) = errors(target, sensor, [run], modes=references[cell], outliers="keep")
                self.theirs.append([*theirs[:2], 1.0])

    def cells(self, modes):
        """With these as the preset's: its two errors over the tuned IMM's, and the share inside its ellipse."""
        with patch.dict(PRESETS[self.target], modes=modes):
            return np.concatenate([errors(self.target, *each) for each in self.runs.items()]) / self.theirs

    def cost(self, modes):
        """The mean log ratio, with more weight on the worst cells and on ellipses that are too small."""
        cells = self.cells(modes)
        ratios, short = np.log(cells[:, :2]), np.maximum(0.92 - cells[:, 2], 0)
        return np.nan_to_num(ratios.mean() + 3 * np.mean(np.maximum(ratios, 0) ** 2) + 2 * short.mean(), nan=np.inf)


def summary(cells):
    *ratios, inside = np.transpose(cells)
    parts = [
        f"{what} mean {gmean(own):.2f}, worst {own.max():.2f}, {np.sum(own <= 1.05)} of {len(own)} within 5%"
        for what, own in zip(("position", "velocity"), ratios, strict=True)
    ]
    return "; ".join([*parts, f"inside the 95% ellipse {inside.min():.1%} to {inside.max():.1%}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", choices=list(BEHAVIOURS))
    parser.add_argument("--cells", action="store_true")
    parser.add_argument("--choose", action="store_true")
    parser.add_argument("--references", type=Path)
    options = parser.parse_args()
    file = options.references
    references = json.loads(file.read_text()) if file and file.exists() else {}
    for target in options.targets or BEHAVIOURS:
        modes = PRESETS[target]["modes"]
        if options.choose:
            print(json.dumps(modes := descend(Grid(target, references, CHOOSING).cost, modes)))
        grid = Grid(target, references, TESTING)
        cells = grid.cells(modes)
        for cell, (position, velocity, inside) in zip(grid.names, cells, strict=True) if options.cells else ():
            print(f"  {cell:<48}{position:6.2f}{velocity:6.2f}{inside:8.1%}")
        print(f"{target}: {summary(cells)}", flush=True)
        if file:
            file.write_text(json.dumps(references))


if __name__ == "__main__":
    main()
