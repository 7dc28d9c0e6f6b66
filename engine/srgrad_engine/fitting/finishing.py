"""What a thorough fit does where slopes alone have left it: on a kink, a step or an edge of the domain."""

from contextlib import suppress

import numpy as np

from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.curvature import hessians
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.edges import EDGED, along_the_edge
from srgrad_engine.fitting.kinks import STEPPED, across_kinks, with_steps_placed
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD

# A minimum is isolated if its Hessian, scaled to a unit diagonal, has no eigenvalue below the first of these,
# and Newton's step changes no parameter by the second's share.
_LEAST_CURVATURE, _LEAST_STEP = 1e-4, 1e-4
_LARGEST_HESSIAN = 32


def finished(problem: FitProblem, fitted: Fitted, plan: Plan) -> Fitted:
    """Take further the fits of a problem that need it. Those that the time does not reach say so."""
    across_kinks(problem, fitted, plan)
    population = problem.population
    ended = np.isin(fitted.stops, (protocol.CONVERGED, protocol.NO_PROGRESS)) & np.isfinite(fitted.losses)
    ended &= ~population.systems
    stepped, stuck = ended & population.has(STEPPED), ended & (fitted.stops == protocol.NO_PROGRESS)
    if stuck.any():
        stuck &= population.has(EDGED) | EDGED[problem.loss.head.tape[:, 0].astype(np.int64)].any()
        stuck &= plan.automatic or plan.method == protocol.LBFGS
    waiting = stepped | stuck
    with suppress(DeadlineExceeded):
        for item in np.flatnonzero(waiting)[:, None]:
            plan.stop.check()
            one, found = problem.take(item), fitted.take(item)
            if stepped[item[0]] and not one.population.labelled:
                found = with_steps_placed(one, found, plan)
            fitted.put(item, along_the_edge(one, found, plan) if stuck[item[0]] else found)
            waiting[item] = False
        _clear_isolated(problem, fitted)
    fitted.stops[waiting] = protocol.DEADLINE
    return fitted


@np.errstate(all="ignore")
def _clear_isolated(problem: FitProblem, fitted: Fitted) -> None:
    """Take back the warning DIVERGING from the fits that stand at an isolated minimum.

    The Jacobian may be singular there, as where two like terms merge, but the whole Hessian is not.
    """
    sizes = fitted.thetas.lengths
    doubted = fitted.warn_of(protocol.DIVERGING) & (sizes <= _LARGEST_HESSIAN)
    for size in np.unique(sizes[doubted]) if not (problem.has_priors or problem.population.labelled) else ():
        items = np.flatnonzero(doubted & (sizes == size))
        ends = problem.take(items, fitted.thetas.take(items))
        free = (ends.inside & (ends.roles != HELD)).reshape(-1, size)
        gradients = evaluate(ends, True).numbers.values.reshape(len(items), -1)[:, :-1] * free
        matrices = hessians(ends, ends.loss.head, ends.loss.formula.reduction)
        units = np.where(free, np.diagonal(matrices, axis1=1, axis2=2) ** -0.5, 0)
        scaled = np.nan_to_num(matrices * units[:, :, None] * units[:, None, :], posinf=0, neginf=0)
        curvatures, axes = np.linalg.eigh(scaled + np.eye(size) * ~free[:, :, None])
        newton = units * np.einsum("nik,nk,njk,nj->ni", axes, 1 / curvatures, axes, gradients * units)
        settled = abs(newton) <= _LEAST_STEP * abs(ends.thetas.values.reshape(-1, size))
        items = items[(curvatures[:, 0] > _LEAST_CURVATURE) & settled.all(axis=1)]
        entries = fitted.warnings.places(items)
        fitted.warnings.values[entries[fitted.warnings.values[entries] == protocol.DIVERGING]] = 0
        fitted.stops[items[fitted.stops[items] == protocol.NO_PROGRESS]] = protocol.CONVERGED
