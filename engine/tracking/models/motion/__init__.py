"""The motion models, a row each."""

from kalmix.engine.tracking.models.motion import (
    constant_acceleration,
    constant_velocity,
    formula,
    singer,
    stationary,
    turn,
)

MOTIONS = {
    model.name: model
    for model in (
        constant_velocity.MODEL,
        constant_acceleration.MODEL,
        turn.CONSTANT,
        turn.COORDINATED,
        stationary.MODEL,
        singer.MODEL,
        formula.MODEL,
    )
}
