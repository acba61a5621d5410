import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.estimator import Floats


def among(ids: Floats, others: Floats) -> NDArray[np.bool_]:
    """`np.isin`, at a tenth of its overhead on small arrays."""
    ordered = np.append(np.sort(others), np.inf)
    return np.asarray(ordered[ordered.searchsorted(ids)] == ids)
