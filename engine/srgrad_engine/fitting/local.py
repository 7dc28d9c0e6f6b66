"""Running the optimizers on a back end: which query answers each of their questions."""

from contextlib import suppress

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.base import GRAM, QR, SUM, Descents, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.optimizers.states import FitStates, memory_lengths
from srgrad_engine.problem import Problem

# What the optimizers of one wave may hold, in floats.
_WORDS = 1 << 22


def _queries(method: int, loss: Loss, sampled: bool) -> dict[int, Query]:
    queries = {protocol.VALUE: Query(loss.head, VALUE_ONLY, SUM)}
    residual = loss.residual or loss.stand_in.residual
    assert residual is not None
    if method == protocol.LM:
        queries[protocol.PRODUCTS] = Query(residual, BY_THETA, GRAM)
    else:
        queries[protocol.GRADIENT] = Query(loss.head, BY_THETA, SUM)
    if method != protocol.ADAM:
        queries[protocol.TRIANGLE] = Query(residual, BY_THETA, QR)
    elif sampled:
        queries[protocol.SAMPLE_GRADIENT] = queries[protocol.GRADIENT]
    return queries


def fit(problem: FitProblem, plan: Plan) -> Fitted:
    """Fit each item from its start. One whose loss is unknown at the back end's deadline is UNMEASURED."""
    (method, settings, stop, _), loss, limits = plan, problem.loss, problem.limits
    rows = problem.population.row_counts
    fits = FitStates(
        method, settings, loss.formula, problem.thetas, limits, problem.roles, rows, problem.total_weights
    )
    states = fits.states
    states["restarts"], states["rank"] = problem.restarts, problem.ranks
    with suppress(DeadlineExceeded):
        queries = _queries(method, loss, settings.batch_size < rows.max())
        problem.backend.fit(problem.population, queries, fits, stop)
    thetas, warnings = fits.vectors("best"), fits.vectors("best_warnings")
    cut_short = np.where(states["evaluations"] > 0, protocol.DEADLINE, protocol.UNMEASURED)
    stops = np.where(states["question"] == protocol.FINISHED, states["stop"], cut_short)
    on_a_bound = (thetas.values == limits.low) | (thetas.values == limits.high)
    warnings.values[on_a_bound & (problem.roles != HELD)] = protocol.AT_BOUND
    counts = states["iterations"], states["evaluations"]
    return Fitted(thetas, warnings, states["loss"], *counts, stops, states["rank"])


def fit_each(problem: FitProblem, plan: Plan) -> Fitted:
    """As `fit`, for any number of items with one tree, and the same bounds on the entries that are free.

    Small least-squares fits are tried side by side first, and those that give trouble get the full method.
    """
    problem = problem.clipped()
    population, size = problem.population, len(problem.thetas[0])
    free, quick = problem.roles[:size] != HELD, Descents.none(population)
    if plan.method == protocol.LM and not (
        problem.restarts.any() or problem.has_priors or population.labelled
    ):
        assert problem.loss.residual is not None
        query = Query(problem.loss.residual, BY_THETA, GRAM)
        box = np.array([problem.limits.low[:size], problem.limits.high[:size]])
        with suppress(DeadlineExceeded):
            quick = problem.backend.until(plan.stop).descend(population, query, box, free, plan.settings)
    count, thetas = problem.count, Ragged.of_rows(quick.thetas)
    stops, ranks = np.full(count, protocol.CONVERGED), np.full(count, free.sum())
    fitted = Fitted(
        thetas, Ragged.zeros(thetas.lengths), np.empty(count), quick.steps, quick.steps + 2, stops, ranks
    )
    settled, rest = np.flatnonzero(quick.settled), np.flatnonzero(~quick.settled)
    if len(settled):
        ends = population.at(thetas).take(settled)
        fitted.losses[settled] = evaluate(
            Problem.unlimited(problem.backend, ends, problem.loss, problem.weights)
        ).losses
    step = max(_WORDS // max(memory_lengths(plan.method, np.array([size]))[0], 100), 1)
    for items in np.split(rest, range(step, len(rest), step)) if len(rest) else ():
        fitted.put(items, fit(problem.take(items), plan))
    return fitted
