"""From a mode's declared f(x) and Q to one compiled function: x = f(x0), and P = F P0 F' + Q less F's zeros."""

from functools import lru_cache

import numpy as np

from kalmix.engine.compiled.struct import Dtype
from kalmix.engine.symbolic.derivatives import jacobian
from kalmix.engine.symbolic.expressions import Value, dot
from kalmix.engine.symbolic.functions import Function, compile_function, places
from kalmix.engine.tracking.declarations.motion import MotionModel, Step


@lru_cache(256)
def prediction(
    model: MotionModel, names: tuple[str, ...], dimensions: int, is_careful: bool, layout: Dtype, smooths: bool
) -> Function:
    """On a `Filter` of that layout. For the smoother it also multiplies its second argument by F."""
    mode, size = places(0, layout), range(len(names))
    x, P = mode["x0"], [[mode["P0"][min(i, j)][max(i, j)] for j in size] for i in size]
    step = Step(
        "xyz"[:dimensions],
        mode["remaining"],
        dict(zip(model.settings, mode["settings"], strict=False)),
        dict(zip(names, x, strict=True)),
        {name: P[i][i] for i, name in enumerate(names)},
        is_careful,
        mode["whole"],
        mode["stride"],
        {names[i]: mode["walks"][i] for i in range(2 * dimensions, len(mode["predicted"]))},
    )
    model.move(step)
    after = [step.after.get(name, before) for name, before in step.before.items()]
    F, outputs = jacobian(after, x), dict(zip(mode["x"], after, strict=True))
    for i, name in enumerate(names):
        FP = [dot(F[i], P[j]) for j in size]
        for j in size[i:]:
            Q: Value = step.noise.get((name, names[j]), step.noise.get((names[j], name), 0.0))
            Q *= mode["agility"] if is_careful else 1.0
            if i == j and name in step.walks and not model.integrates:
                Q += step.walks[name] * step.dt
            outputs[mode["P"][i][j]] = Q + dot(FP, F[j])
    if model.integrates:
        outputs |= {mode["remaining"]: mode["remaining"] - step.dt, mode["stride"]: step.stride}
    if smooths:
        cross = places(1, np.dtype(layout["P"]))
        outputs |= {cross[i][j]: dot(F[i], (row[j] for row in cross)) for i in size for j in size}
    return compile_function(outputs)
