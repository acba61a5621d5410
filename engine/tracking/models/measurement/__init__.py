"""The measurement models, a row each."""

from kalmix.engine.tracking.models.measurement import formula, geodetic, polar, position, signal, tdoa

SENSORS = {
    model.name: model
    for model in (
        position.MODEL,
        geodetic.MODEL,
        polar.RADAR,
        polar.BISTATIC,
        tdoa.MODEL,
        signal.MODEL,
        formula.MODEL,
    )
}
