"""A better start than ones, for a loss that is no sum of squares."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Ints, Ragged
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR

_STEPS = 5


def from_least_squares(problem: FitProblem, unstarted: Ints, plan: Plan) -> FitProblem:
    """Start the `unstarted` items that are linear or undefined from a least-squares fit, if that is better.

    A linear item whose loss is finite at neither start no longer counts as linear, so that it may be
    searched.
    """
    if problem.loss.stand_in is problem.loss or not plan.settings.max_iterations:
        return problem
    with suppress(DeadlineExceeded):
        linear = np.bincount(problem.thetas.owners, problem.roles == NONLINEAR, problem.count)[unstarted] == 0
        before = evaluate(problem.take(unstarted).clipped()).losses
        if not (chosen := linear | ~np.isfinite(before)).any():
            return problem
        items, before, some = unstarted[chosen], before[chosen], problem.take(unstarted[chosen])
        squares = some.under(some.loss.stand_in).with_precisions(0 * some.limits.precisions)
        ends = solve(
            FitProblem.of(squares, protocol.LM, some.alike),
            plan._replace(method=protocol.LM).with_steps(_STEPS),
        )
        after = evaluate(some.at(ends.thetas)).losses
        better = np.flatnonzero(np.isfinite(after) & ~(before <= after))
        thetas, roles = problem.thetas.values.copy(), problem.roles.copy()
        thetas[problem.thetas.places(items[better])] = ends.thetas.take(better).values
        if len(lost := items[linear[chosen] & ~np.isfinite(before) & ~np.isfinite(after)]):
            entries = problem.thetas.places(np.arange(problem.count) if problem.alike else lost)
            roles[entries[roles[entries] == LINEAR]] = NONLINEAR
        return replace(problem.at(Ragged(thetas, problem.thetas.offsets)), roles=roles)
    return problem
