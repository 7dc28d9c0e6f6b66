"""Fits of systems come near their optimum on rough trajectories, which take a fraction of the steps."""

from dataclasses import replace

import numpy as np

from srgrad_engine.backends.dynamics import dynamics_in, integrating
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol

ROUGH_ACCURACY, ROUGH_TOLERANCE = 1e-5, 1e-4


def solve_roughly_first(problem: FitProblem, plan: Plan) -> Fitted:
    """Fit each item from its start. A system's last steps, and its loss, have the accuracy that was asked."""
    systems, most = problem.population.systems, plan.settings.max_iterations
    if not (systems.any() and most and plan.method == protocol.LM):
        return solve(problem, plan)
    if dynamics_in(problem.backend).integration.accuracy >= ROUGH_ACCURACY:
        return solve(problem, plan)
    fitted, items = Fitted.unmeasured(problem.thetas), np.flatnonzero(systems)
    rough = replace(problem.take(items), backend=integrating(problem.backend, accuracy=ROUGH_ACCURACY))
    tolerance = max(plan.settings.tolerance, ROUGH_TOLERANCE)
    near = solve(rough, plan._replace(settings=plan.settings._replace(tolerance=tolerance)))
    # Steps are rounded down to a power of two, so that many fits can go on together.
    left = np.floor(2 ** np.floor(np.log2(np.maximum(most - near.iterations, 0.5)))).astype(np.int64)
    for steps in np.unique(left).tolist():
        some = np.flatnonzero(left == steps)
        before = near.take(some)
        going_on = replace(problem.take(items[some], before.thetas), ranks=before.ranks).with_restarts(0)
        ends = solve(going_on, plan.with_steps(steps))
        ends.iterations[:] += before.iterations
        ends.evaluations[:] += before.evaluations
        # A parameter is seen to diverge only on its way.
        unsettled = (ends.stops != protocol.CONVERGED)[ends.thetas.owners] & (ends.warnings.values == 0)
        ends.warnings.values[unsettled] = before.warnings.values[unsettled]
        fitted.put(items[some], ends)
    misled = np.zeros(problem.count, np.bool_)
    misled[items] = np.isfinite(near.losses) & ~np.isfinite(fitted.losses[items])
    if len(rest := np.flatnonzero(~systems | misled)):
        fitted.put(rest, solve(problem.take(rest), plan))
    return fitted
