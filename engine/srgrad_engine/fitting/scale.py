"""Linear scaling: a tree f taken as a·f + b, where a and b are the last two entries of theta."""

from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Floats, Ragged, runs
from srgrad_engine.backends.base import QR, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.limits import Limits
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.problem import Problem
from srgrad_engine.theta import scale_entries

# A tree that varies by less than this share of its size is a constant and its rounding.
_CONSTANT = 1e-13
_SETTINGS = Settings(max_iterations=200, tolerance=1e-10, seed=0, batch_size=1, learning_rate=1)


@np.errstate(all="ignore")
def best_scaled(problem: Problem) -> Ragged:
    """Set a and b of each a·f + b to their best, given the other parameters. A non-finite f gets 1 and 0."""
    thetas = Ragged(problem.thetas.values.copy(), problem.thetas.offsets)
    at_a, at_b = scale_entries(thetas).T
    residual = problem.loss.stand_in.residual
    assert residual is not None
    # At 0 the residual is the target, and keeps its digits whatever the size of f.
    thetas.values[at_a], thetas.values[at_b] = 0, 0
    factors = problem.at(thetas).reduce(Query(residual, BY_THETA, QR))
    widths = thetas.lengths + 1
    # R's last three columns have the same inner products as those of f, of 1 and of the residual.
    owners = np.repeat(np.arange(len(widths)), widths)
    rows = runs(np.zeros_like(widths), widths)
    ends = factors.offsets[owners] + (rows + 1) * widths[owners]
    f, one, r = (factors.values[ends - back] for back in (3, 2, 1))

    def dot(left: Floats, right: Floats) -> Floats:
        return np.add.reduceat(left * right, np.cumsum(widths) - widths)

    mean = dot(f, one) / dot(one, one)
    centred = f - mean[owners] * one
    varies = dot(centred, centred) > _CONSTANT**2 * dot(f, f)
    a = np.where(varies, -dot(centred, r) / dot(centred, centred), 0)
    b = -dot(one, r) / dot(one, one) - a * mean
    finite = np.isfinite(a + b)
    thetas.values[at_a] = np.where(finite, a, 1)
    thetas.values[at_b] = np.where(finite, b, 0)
    if not problem.loss.formula.curved:
        return thetas
    limits, held = Limits.open(len(thetas.values)), np.ones(len(thetas.values), np.bool_)
    held[at_a[varies]] = held[at_b] = False
    limits.low[held] = limits.high[held] = thetas.values[held]
    scales = FitProblem.of(replace(problem.at(thetas), limits=limits), protocol.LM)
    found = fit(scales, Plan(protocol.LM, _SETTINGS, problem.backend.deadline))
    problem.backend.deadline.check()
    return found.thetas
