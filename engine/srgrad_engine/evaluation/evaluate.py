"""Loss and gradient."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ragged, runs
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.losses.reduction import finish_each
from srgrad_engine.problem import Problem


class Evaluations(NamedTuple):
    """For each item: its gradient, if that was asked for, and then its loss; and whether all are finite."""

    numbers: Ragged
    finite: Flags

    @property
    def losses(self) -> Floats:
        return self.numbers.values[self.numbers.offsets[1:] - 1]


def evaluate(problem: Problem, gradient: bool = False, float32: bool = False) -> Evaluations:
    """Compute each item's loss, with what its priors add, and perhaps the gradient."""
    loss = problem.loss
    sums = problem.reduce(Query(loss.head, BY_THETA if gradient else VALUE_ONLY, SUM, float32=float32))
    finite = finish_each(loss.formula.reduction, problem.total_weights, sums.values, sums.offsets)
    return _with_priors(problem, sums) if problem.has_priors else Evaluations(sums, finite)


@np.errstate(all="ignore")
def penalties(problem: Problem) -> Floats:
    """What each item's priors add to its loss."""
    thetas, limits = problem.thetas, problem.limits
    if not problem.has_priors:
        return np.zeros(len(thetas))
    terms = np.where(limits.precisions > 0, limits.precisions * (thetas.values - limits.means) ** 2 / 2, 0)
    return np.asarray(np.bincount(thetas.owners, terms, len(thetas)), np.float64)


@np.errstate(all="ignore")
def _with_priors(problem: Problem, numbers: Ragged) -> Evaluations:
    thetas, limits = problem.thetas, problem.limits
    numbers.values[numbers.offsets[1:] - 1] += penalties(problem)
    if len(numbers.values) > len(thetas):
        numbers.values[runs(numbers.offsets[:-1], thetas.lengths)] += limits.precisions * (
            thetas.values - limits.means
        )
    return Evaluations(numbers, np.logical_and.reduceat(np.isfinite(numbers.values), numbers.offsets[:-1]))


@np.errstate(all="ignore")
def rounding_losses(problem: Problem) -> Floats:
    """For each item, a loss so far below that of predicting 0 that it is only rounding."""
    losses = evaluate(problem.predicting_zero()).losses
    return 1e-22 * np.nan_to_num(abs(losses), posinf=0)
