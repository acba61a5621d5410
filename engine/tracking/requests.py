"""Single steps of the filter on states that belong to no key, for the association of scans."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import WIDTH
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.step import step
from kalmix.engine.tracking.table import TrackTable


@inline
def run_requests(bank: Bank, table: TrackTable, inbox: Batch) -> None:
    for first in range(0, table.request_count, WIDTH):
        lanes = table.job_count = min(WIDTH, table.request_count - first)
        for lane in range(lanes):
            job, request = table.jobs[lane], table.requests[first + lane]
            job.slot, job.row, job.counted, job.status = 0, 0, 0, 0
            job.node, job.source, job.target = request.node, request.source, request.target
            job.time, job.window, job.estimate = request.time, request.window, request.estimate
        step(bank, table, inbox)
        for lane in range(lanes):
            job, request = table.jobs[lane], table.requests[first + lane]
            exponent = bank.least_nis[lane] + job.accepted * math.log(math.tau)
            request.likelihood = bank.likelihood[lane] * math.exp(-0.5 * exponent) if job.accepted else 0.0
            request.nis, request.misfit = bank.least_nis[lane], job.misfit
