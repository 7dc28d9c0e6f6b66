"""Running the optimizers on a back end: which query answers each of their questions."""

from contextlib import suppress

import numpy as np

from srgrad_engine.arrays import Ints, Ragged
from srgrad_engine.backends.base import GRAM, QR, SUM, Query
from srgrad_engine.backends.cells import Blocks, alike_items
from srgrad_engine.backends.dynamics import dynamics_in
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.linalg.bordered import Sparsity
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, LINEAR
from srgrad_engine.optimizers.states import FitStates

# An integration's error changes little between nearby thetas: by about this share of its tolerance.
_SMOOTHNESS = 0.03


def _queries(method: int, loss: Loss, sampled: bool, labelled: bool) -> dict[int, Query]:
    """The query that answers each question that the method may ask."""
    queries = {protocol.VALUE: Query(loss.head, VALUE_ONLY, SUM)}
    residual = loss.residual or loss.stand_in.residual
    assert residual is not None
    if method != protocol.LM:
        queries[protocol.GRADIENT] = Query(loss.head, BY_THETA, SUM)
    if method == protocol.LM or (method == protocol.LBFGS and labelled):
        queries[protocol.PRODUCTS] = Query(residual, BY_THETA, GRAM, labelled)
    if method == protocol.LBFGS and labelled and loss.root:
        queries[protocol.REWEIGHTED] = Query(loss.root, BY_THETA, GRAM, labelled)
    if method != protocol.ADAM:
        queries[protocol.TRIANGLE] = Query(residual, BY_THETA, QR, labelled)
    elif sampled:
        queries[protocol.SAMPLE_GRADIENT] = queries[protocol.GRADIENT]
    return queries


def _sparsities(problem: FitProblem) -> list[tuple[Sparsity, Ints]]:
    """The sparsity of each kind of item that has parameters for each label, with those items."""
    found, roles = [], Ragged(problem.roles, problem.thetas.offsets)
    for items in alike_items(problem.population):
        blocks = Blocks.of(problem.backend, problem.population, items[0])
        by_roles: dict[bytes, list[int]] = {}
        for item in items.tolist():
            by_roles.setdefault(roles[item].tobytes(), []).append(item)
        found += [(blocks.sparsity(roles[some[0]] == LINEAR), np.array(some)) for some in by_roles.values()]
    return found


def fit(problem: FitProblem, plan: Plan) -> Fitted:
    """Run the method from each item's start. Either all the items have parameters for each label, or none.

    An item whose loss is unknown at the back end's deadline is UNMEASURED.
    """
    (method, settings, stop), loss, limits = plan[:3], problem.loss, problem.limits
    rows, labelled = problem.population.row_counts, problem.population.labelled
    sparsities = _sparsities(problem) if labelled and method != protocol.ADAM else []
    fits = FitStates(method, settings, loss.formula, problem.thetas, limits, problem.roles, sparsities)
    states = fits.states
    states["rows"], states["weight"] = rows, problem.total_weights
    states["stop_at"] = stop.moment[0]
    states["restarts"], states["rank"] = problem.restarts, problem.ranks
    if (systems := problem.population.systems).any():
        states["inexactness"] = systems * _SMOOTHNESS * dynamics_in(problem.backend).integration.accuracy
    if sparsities and loss.root:
        states["reweighted"] = protocol.has_many_labels(states["size"], states["system"]["blocks"])
    with suppress(DeadlineExceeded):
        queries = _queries(method, loss, settings.batch_size < rows.max(), labelled)
        problem.backend.fit(problem.population, queries, fits, stop)
    thetas, warnings = fits.vectors("best"), fits.vectors("best_warnings")
    cut_short = np.where(states["evaluations"] > 0, protocol.DEADLINE, protocol.UNMEASURED)
    stops = np.where(states["question"] == protocol.FINISHED, states["stop"], cut_short)
    on_a_bound = (thetas.values == limits.low) | (thetas.values == limits.high)
    warnings.values[on_a_bound & (problem.roles != HELD)] = protocol.AT_BOUND
    counts = states["iterations"], states["evaluations"]
    return Fitted(thetas, warnings, states["loss"], *counts, stops, states["rank"])
