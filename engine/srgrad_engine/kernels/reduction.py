"""How a sum S over rows of total weight W becomes a loss."""

import math

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.native.jit import inner

# S;  S/W;  sqrt(S/W);  (W/2)·(ln(2π·S/W) + 1), the Gaussian likelihood at its best variance.
TOTAL, MEAN, ROOT_MEAN, PROFILE = range(4)


@inner
def finish(reduction: int, weight: float, result: Floats) -> None:
    """Turn the sums (gradient..., S) into (gradient..., loss). An undefined loss has no slope."""
    total = result[-1]
    loss, divisor = total, 1.0
    if reduction == MEAN:
        loss, divisor = total / weight, weight
    elif reduction == ROOT_MEAN:
        loss = np.sqrt(total / weight)
        divisor = 2 * weight * loss
    elif reduction == PROFILE:
        loss, divisor = weight / 2 * (np.log(2 * math.pi * total / weight) + 1), 2 * total / weight
    for place in range(len(result) - 1):
        if result[place] != 0:
            result[place] = result[place] / divisor if np.isfinite(total) else np.nan
    result[-1] = loss if np.isfinite(total) else np.nan


def slopes(reduction: int, weight: float, total: float) -> tuple[float, float]:
    """The loss's first and second derivative by S."""
    if reduction in (TOTAL, MEAN):
        return (1.0 if reduction == TOTAL else 1 / weight), 0.0
    if not total > 0:
        return math.nan, math.nan
    if reduction == ROOT_MEAN:
        first = 0.5 / math.sqrt(total) / math.sqrt(weight)
        return first, -first / (2 * total)
    return weight / (2 * total), -weight / (2 * total) / total
