"""How a sum S over rows of total weight W becomes a loss."""

import math

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.native.jit import FLAGS, FLOATS, INT, INTS, inner_on_views, kernel
from srgrad_engine.native.views import all_finite, vector_in

# S;  S/W;  sqrt(S/W);  (W/2)·(ln(2π·S/W) + 1), the Gaussian likelihood at its best variance.
TOTAL, MEAN, ROOT_MEAN, PROFILE = range(4)


@inner_on_views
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
        loss = weight / 2 * (np.log(2 * math.pi * total / weight) + 1)
        divisor = 2 * total / weight
    for place in range(len(result) - 1):
        if result[place] != 0:
            result[place] = result[place] / divisor if np.isfinite(total) else np.nan
    result[-1] = loss if np.isfinite(total) else np.nan


@kernel(INT, FLOATS, FLOATS, INTS, FLAGS, short_loops=True)
def _finish_each(reduction: int, weights: Floats, results: Floats, offsets: Ints, finite: Flags) -> None:
    for item in range(len(weights)):
        result = vector_in(results, offsets[item], offsets[item + 1] - offsets[item])
        finish(reduction, weights[item], result)
        finite[item] = all_finite(result)


def finish_each(reduction: int, weights: Floats, results: Floats, offsets: Ints) -> Flags:
    """Turn sums that lie end to end into gradients and losses, and say which items are wholly finite."""
    finite = np.empty(len(weights), np.bool_)
    _finish_each(reduction, weights, results, offsets, finite)
    return finite


def derivatives_by_sum(reduction: int, weight: Floats, total: Floats) -> tuple[Floats, Floats]:
    """The loss's first and second derivative by S."""
    if reduction in (TOTAL, MEAN):
        return (np.ones_like(weight) if reduction == TOTAL else 1 / weight), np.zeros_like(weight)
    total = np.where(total > 0, total, np.nan)
    if reduction == ROOT_MEAN:
        first = 0.5 / np.sqrt(total) / np.sqrt(weight)
        return first, -first / (2 * total)
    return weight / (2 * total), -weight / (2 * total) / total
