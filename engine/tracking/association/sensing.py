"""What is learned beside the posterior: where each beam points, and what each sensor's strengths mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kalmix.engine.stream.estimator import Floats, Snapshot
from kalmix.engine.stream.stored import runs
from kalmix.engine.tracking.association import beam, strength
from kalmix.engine.tracking.association.beam import STRENGTH, Beam
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import TrackSpec
from kalmix.engine.tracking.workspace import Workspace


@dataclass(frozen=True)
class Sensing:
    """Like a posterior, it is never changed."""

    beams: tuple[Beam, ...]
    samples: tuple[Floats, ...]  # of strengths

    @classmethod
    def empty(cls, sensors: int) -> Sensing:
        return cls((Beam(),) * sensors, (np.zeros((0, 2)),) * sensors)


def _with[T](each: tuple[T, ...], at: int, new: T) -> tuple[T, ...]:
    return (*each[:at], new, *each[at + 1 :])


def advance(
    workspace: Workspace, spec: TrackSpec, posterior: Posterior, sensing: Sensing, scan: Scan
) -> tuple[Posterior, Sensing]:
    sensor, strengths, samples = scan.sensor, scan.plots[:, STRENGTH], sensing.samples[scan.sensor]
    if is_scored := not np.isnan(strengths).all():
        scan = replace(scan, ratios=strength.ratios(samples, strengths))
    posterior, own = beam.advance(workspace, spec, posterior, scan, sensing.beams[sensor])
    if is_scored:
        took = posterior.tracks[posterior.tracks["detection"] >= 0]
        real = np.bincount(took["detection"], took["odds"] / (1 + took["odds"]), len(strengths))
        samples = strength.with_samples(samples, strengths, np.minimum(real, 1.0))
    return posterior, Sensing(_with(sensing.beams, sensor, own), _with(sensing.samples, sensor, samples))


def store_sensings(sensings: Sequence[Sensing]) -> Snapshot:
    """A row for each sensor of each."""
    samples = [own for each in sensings for own in each.samples]
    return {
        "beams": np.array([own for each in sensings for own in each.beams], float),
        "samples": np.array([len(own) for own in samples], np.int64),
        "strengths": np.concatenate(samples),
    }


def restore_sensings(stored: Snapshot, sensors: int) -> list[Sensing]:
    beams, samples = [Beam(*row) for row in stored["beams"].tolist()], runs(stored["strengths"], stored["samples"])
    rows = [slice(at, at + sensors) for at in range(0, len(beams), sensors)]
    return [Sensing(tuple(beams[own]), tuple(samples[own])) for own in rows]
