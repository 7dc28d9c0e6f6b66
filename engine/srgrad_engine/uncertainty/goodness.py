"""The degrees of freedom of fits, the quantiles that follow from them, and the χ² test of goodness of fit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.evaluation.evaluate import penalties
from srgrad_engine.losses.loss import Loss
from srgrad_engine.problem import Problem

# χ² on `dof` degrees is the deviance's distribution while its mean is within so many standard deviations.
_TOLERATED_BIAS = 0.5


class Goodness(NamedTuple):
    """Each fit's degrees of freedom, χ² and p-value. The last two are None unless the noise is known."""

    dof: Floats
    chi_square: Floats | None = None
    p_value: Floats | None = None


@np.errstate(all="ignore")
def goodness_of_fit(
    problem: Problem,
    ranks: Ints,
    known_sums: Mapping[bytes, Floats] | None = None,
) -> Goodness:
    """Find each fit's degrees of freedom and χ². Beside a likelihood, a prior is one more observation.

    `known_sums` spares a pass over the rows, and is by the key of a head.
    """
    loss, sizes = problem.loss, problem.sample_sizes
    dof = sizes - np.maximum(ranks, 0)
    if loss.formula.likelihood:
        dof += np.bincount(problem.thetas.owners, problem.limits.precisions > 0, problem.count)
    dof = np.maximum(dof, 0)
    if not loss.deviances:
        return Goodness(dof)
    deviance, *expected = (
        known_sums[head.key] if known_sums else problem.reduce(Query(head, VALUE_ONLY, SUM)).values
        for head in loss.deviances
    )
    chi_square = deviance + 2 * penalties(problem)
    # Small counts have a deviance whose mean is not 1 a row, so that many of them would fail any model.
    bias = expected[0] - sizes if expected else 0 * sizes
    mean = np.where(abs(bias) > _TOLERATED_BIAS * np.sqrt(2 * dof), dof + bias, dof)
    return Goodness(
        dof, chi_square, np.where((dof > 0) & (mean > 0), special.chdtrc(mean, chi_square), np.nan)
    )


def quantiles(loss: Loss, dof: Floats, confidence: float) -> Floats:
    """How many standard errors an interval reaches: by Student's t only where a variance was estimated."""
    level = (1 + confidence) / 2
    if loss.formula.likelihood:
        return np.full(len(dof), special.ndtri(level))
    distinct, which = np.unique(dof, return_inverse=True)
    return np.asarray(special.stdtrit(distinct, level), np.float64)[which]
