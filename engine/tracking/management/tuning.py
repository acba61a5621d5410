"""Each track learns how noisy its sensors are, and how much its target manoeuvres, from pairs of innovations.

Half the squared difference of two in a row shows the white noise, since a lag or a wandering error is the same in both.
Their product shows a lag, which means that the modes allow too little. Each track learns by itself, so the result does
not depend on batching, on partitions or on the order in which late messages come.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import where
from kalmix.engine.compiled.memory import struct_at
from kalmix.engine.tracking.bank import Bank
from kalmix.engine.tracking.models.readings import has
from kalmix.engine.tracking.spec import READINGS
from kalmix.engine.tracking.table import Channel, Learned, Measurement, State, TrackTable

# 5 u / (4 + u) of a squared innovation u, which a wild reading cannot make large: its mean, and its slope by log u.
_MEAN, _SLOPE = 0.786, 0.58
_FIRST_WEIGHT, _MEMORY = 4.0, 200.0  # readings: what the declared sigma counts for, and how many are remembered
_SIGNIFICANT = 16.0  # two standard errors of the learned variance's logarithm, squared, for one reading
_LEAST_NOISE, _MOST_NOISE = 1e-3, 1e4  # of the declared variance
_LEAST_IN_USE = 0.25  # the filter trusts a reading no further, since a device may repeat itself and then move
_SWING_MEMORY, _SWING_ERRORS = 12.0, 1.5  # readings, and standard errors
_LEAST_SHARE = 0.015  # of the declared variance in an innovation's; below it, a zigzag would pass for noise
_AGILITY_RATE, _AGILITY_PULL, _LEAST_AGILITY, _MOST_AGILITY = 0.2, 0.015, 0.05, 10.0
_SPARSE = 0.3  # where readings are far apart, a large innovation shows a manoeuvre as well as a lag does


@inline
def learned_by(bank: Bank, table: TrackTable, state: State) -> Learned:
    return struct_at(state.numbers, len(bank.packed), table.learned)  # type: ignore[no-any-return]


@inline
def white_noise(channel: Channel) -> float:
    """As a share of the declared variance, which holds until the readings show otherwise."""
    ratio = 1.0 + channel.excess
    return where(channel.excess**2 * (channel.weight + _FIRST_WEIGHT) > _SIGNIFICANT * ratio, ratio, 1.0)  # type: ignore[no-any-return]


@inline
def noise_in_use(channel: Channel) -> float:
    return max(white_noise(channel), _LEAST_IN_USE)


@inline
def apply_noise(table: TrackTable, learned: Learned, measurement: Measurement, present: int, lane: int) -> None:
    """To a lane that has just been read."""
    channels = table.sensors[measurement.sensor].channels
    for reading in range(READINGS):
        if has(present, reading):
            measurement.r[reading, lane] *= noise_in_use(learned.channels[channels[reading]])


@inline
def _surprise(square: float) -> float:
    """By how much a variance's logarithm should rise, going by one squared innovation."""
    return (5.0 - 20.0 / (4.0 + square) - _MEAN) / _SLOPE


@inline
def _least_noise(channel: Channel, product: float) -> float:
    """A filter that takes noise for manoeuvres follows each reading, and its innovations are then second differences.

    Two in a row have a product of -4 times the white variance, which a true manoeuvre can only raise. That is a bound
    that holds however wrong the filter is.
    """
    channel.swing += (-0.25 * product - channel.swing) / _SWING_MEMORY
    channel.swing_square += (0.0625 * product * product - channel.swing_square) / _SWING_MEMORY
    return channel.swing - _SWING_ERRORS * math.sqrt(channel.swing_square / (2.0 * _SWING_MEMORY))


@inline
def learn(bank: Bank, table: TrackTable, learned: Learned, sensor: int, present: int, lane: int) -> float:
    """From a lane's innovations, wild or not. Returns the mean factor that its variances had been given."""
    channels, total, lag, count = table.sensors[sensor].channels, 0.0, 0.0, 0
    for reading in range(READINGS):
        y, own = bank.innovations[reading, lane], min(bank.shares[reading, lane], 1.0)
        if not (has(present, reading) and abs(y) < 1e100 and own > 1e-100):
            continue
        channel, is_wild = learned.channels[channels[reading]], bank.least[reading, lane] > table.gates[1]
        used, ratio = noise_in_use(channel), 1.0 + channel.excess
        share = own * (1.75 - 0.75 * own)  # the prediction's variance is partly noise too, from the earlier readings
        expected = 1.0 + share * (ratio / used - 1.0)
        product = 0.0 if is_wild else min(max(y * channel.last, -3.0), 3.0)
        lag += product * min(white_noise(channel), 1.0) + _SPARSE * (1.0 - own) ** 2 * _surprise(y * y)
        channel.weight += share * share * (1.0 - channel.weight / _MEMORY)
        square = 0.5 * (y - channel.last) ** 2 if channel.last else y * y
        ratio *= 1.0 + share * _surprise(square / expected) / (channel.weight + _FIRST_WEIGHT)
        declared = own / used
        ratio = max(ratio, _least_noise(channel, product * declared / (declared * declared + _LEAST_SHARE**2)))
        channel.excess, channel.last = min(max(ratio, _LEAST_NOISE), _MOST_NOISE) - 1.0, 0.0 if is_wild else y
        total, count = total + used, count + 1
    if count == 0:
        return 1.0
    agility = 1.0 + learned.agility
    step = _AGILITY_RATE * lag / count + _AGILITY_PULL * (1.0 - agility) / (1.0 + agility)
    agility = agility * (1.0 + step) if step > 0.0 else agility / (1.0 - step)
    learned.agility = min(max(agility, _LEAST_AGILITY), _MOST_AGILITY) - 1.0
    return total / count
