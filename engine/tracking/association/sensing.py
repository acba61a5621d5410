"""What is learned beside the posterior: where each beam points, and what each sensor's strengths mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kalmix.engine.stream.estimator import Floats, Snapshot
from kalmix.engine.stream.stored import runs
from kalmix.engine.tracking.association import beam, strength
from kalmix.engine.tracking.association.beam import STRENGTH, Beam
from kalmix.engine.tracking.association.ids import among
from kalmix.engine.tracking.association.posterior import Posterior, Scan
from kalmix.engine.tracking.spec import TrackSpec
from kalmix.engine.tracking.workspace import Workspace


@dataclass(frozen=True)
class Sensing:
    """Like a posterior, it is never changed."""

    beams: tuple[Beam, ...]
    samples: tuple[Floats, ...]  # of strengths
    records: Floats  # of the tracks that have taken detections with strengths

    @classmethod
    def empty(cls, sensors: int) -> Sensing:
        return cls((Beam(),) * sensors, (np.zeros((0, 2)),) * sensors, strength.NO_RECORDS)


def _with[T](each: tuple[T, ...], at: int, new: T) -> tuple[T, ...]:
    return (*each[:at], new, *each[at + 1 :])


def advance(
    workspace: Workspace, spec: TrackSpec, posterior: Posterior, sensing: Sensing, scan: Scan
) -> tuple[Posterior, Sensing]:
    sensor, strengths, samples = scan.sensor, scan.plots[:, STRENGTH], sensing.samples[scan.sensor]
    ratios = None if np.isnan(strengths).all() else strength.ratios(samples, strengths)
    scan = replace(scan, ratios=ratios)
    posterior, own = beam.advance(workspace, spec, posterior, scan, sensing.beams[sensor])
    records = sensing.records[among(sensing.records[:, strength.ID], posterior.tracks["id"])]
    if ratios is not None:
        hit = posterior.tracks["detection"] >= 0
        took, (_, positions, sigmas) = (
            posterior.tracks[hit],
            workspace.glance(sensor, scan.template, posterior.states[hit], scan.time),
        )
        # A sensor with no site may be on a vehicle, past which fixed clutter travels too.
        fastest = spec.life.max_speed if spec.sensors[sensor].model.needs_site else np.inf
        records = strength.followed(
            records, took["id"], ratios[took["detection"]], positions, scan.time, sigmas, fastest
        )
        chances = took["odds"] / (1 + took["odds"]) * strength.genuine(records, took["id"])
        real = np.bincount(took["detection"], chances, len(strengths))
        samples = strength.with_samples(samples, strengths, np.minimum(real, 1.0))
    return posterior, Sensing(_with(sensing.beams, sensor, own), _with(sensing.samples, sensor, samples), records)


def store_sensings(sensings: Sequence[Sensing]) -> Snapshot:
    """Beams and samples have a row for each sensor of each."""
    samples = [own for each in sensings for own in each.samples]
    return {
        "beams": np.array([own for each in sensings for own in each.beams], float),
        "samples": np.array([len(own) for own in samples], np.int64),
        "strengths": np.concatenate(samples),
        "tracks": np.array([len(each.records) for each in sensings], np.int64),
        "records": np.concatenate([each.records for each in sensings]),
    }


def restore_sensings(stored: Snapshot, sensors: int) -> list[Sensing]:
    beams, samples = [Beam(*row) for row in stored["beams"].tolist()], runs(stored["strengths"], stored["samples"])
    rows = [slice(at, at + sensors) for at in range(0, len(beams), sensors)]
    records = zip(rows, runs(stored["records"], stored["tracks"]), strict=True)
    return [Sensing(tuple(beams[own]), tuple(samples[own]), each) for own, each in records]
