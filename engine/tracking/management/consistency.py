"""How well each sensor's readings fit its sigmas, with an alarm when they stop fitting.

The alarm is a CUSUM of the likelihood ratio for "the sigmas are twice as large". With sound sigmas it comes by chance
less than once in a million measurements. Each can add only so much, so a few wild readings do not raise it.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.tracking.table import Job, TrackTable

MISFIT_COLUMNS = 3  # after an estimate's own: the sensor whose alarm changed, its state, and its reduced chi-squared
_ALARM = math.log(1e6)
_MOST_STEP = 2.0  # of the CUSUM
_MOST_NIS = 25.0  # of a reading
_MEMORY = 0.99


@inline
def tally(table: TrackTable, job: Job, lane: int) -> None:
    """In the order of the messages, so that batching does not show."""
    node, estimate, first = table.nodes[job.node], table.estimates[max(job.estimate, 0)], table.width
    if job.estimate >= 0:
        estimate[first] = math.nan
    for sensor in range(node.sensor, node.sensor_stop):
        outcome, fit = table.sensors[sensor].outcomes[lane], table.sensors[sensor].fit
        readings, outcome.readings = outcome.readings, 0
        fit.left_out += outcome.left_out * job.counted
        outcome.left_out = 0
        if not (readings and job.counted):
            continue
        nis = outcome.average if outcome.average < _MOST_NIS * readings else _MOST_NIS * readings
        fit.nis += nis
        fit.readings += readings
        fit.outliers += 1 - outcome.passed
        fit.recent_nis = fit.recent_nis * _MEMORY + nis
        fit.recent_readings = fit.recent_readings * _MEMORY + readings
        if table.tunes:
            fit.noise += (outcome.noise - fit.noise) * readings / fit.recent_readings
            fit.agility += (outcome.agility - fit.agility) * readings / fit.recent_readings
        evidence = 0.375 * outcome.least - readings * math.log(2.0)  # log N(y; 0, 4 s) - log N(y; 0, s)
        fit.doubt = min(max(fit.doubt + (evidence if evidence < _MOST_STEP else _MOST_STEP), 0.0), 2.0 * _ALARM)
        flips = fit.doubt == 0.0 if fit.alarm else fit.doubt >= _ALARM
        if flips and job.estimate >= 0 and math.isnan(estimate[first]):
            fit.alarm = 1 - fit.alarm
            estimate[first], estimate[first + 1] = sensor, fit.alarm
            estimate[first + 2] = fit.recent_nis / fit.recent_readings
