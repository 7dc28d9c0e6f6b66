"""Fitting again where a custom loss has cancelled so badly that its rounding errors passed for a gain."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from srgrad_engine.arrays import Ints
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate, rounding_losses
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.losses.loss import Loss
from srgrad_engine.problem import Problem

# A loss is not trusted if its rounding error may be above this share of it.
_NOISY = 1e-7


@np.errstate(all="ignore")
def without_gains_by_rounding(
    problem: Problem, fitted: Fitted, again: Callable[[Ints, Loss], Fitted]
) -> Fitted:
    """Have such items fitted `again`, under the loss plus a bound on its error, and keep the safer ends."""
    with suppress(DeadlineExceeded):
        if wary := problem.loss.with_rounding:
            highest = evaluate(problem.at(fitted.thetas).under(wary)).losses
            doubts = highest - fitted.losses - _NOISY * abs(fitted.losses)
            if (doubts > 0).any() and len(noisy := np.flatnonzero(doubts > rounding_losses(problem))):
                ends = again(noisy, wary)
                safer = np.flatnonzero(ends.losses < highest[noisy])
                ends = ends._replace(losses=evaluate(problem.take(noisy, ends.thetas)).losses)
                fitted.put(noisy[safer], ends.take(safer))
    return fitted
