"""Single steps of the filter on states that belong to no key, for the association of scans."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import WIDTH
from kalmix.engine.compiled.struct import Ref
from kalmix.engine.tracking.step import step


@inline
def run_errands(bank: Ref, book: Ref, inbox: Ref) -> None:
    for first in range(0, book.errand_count, WIDTH):
        lanes = book.job_count = min(WIDTH, book.errand_count - first)
        for lane in range(lanes):
            job, errand = book.jobs[lane], book.errands[first + lane]
            job.slot, job.row, job.counted, job.status = 0, 0, 0, 0
            job.node, job.source, job.target = errand.node, errand.source, errand.target
            job.time, job.window, job.estimate = errand.time, errand.window, errand.estimate
        step(bank, book, inbox)
        for lane in range(lanes):
            job, errand = book.jobs[lane], book.errands[first + lane]
            exponent = bank.least_nis[lane] + job.accepted * math.log(math.tau)
            errand.likelihood = bank.likelihood[lane] * math.exp(-0.5 * exponent) if job.accepted else 0.0
            errand.nis, errand.misfit = bank.least_nis[lane], job.misfit
