"""How well each model describes its rows at its theta, and how well the rows determine that theta."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.variances import sums_by_target
from srgrad_engine.compiler.outputs import joined
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import NO_TARGET
from srgrad_engine.derived import Quantity
from srgrad_engine.evaluation.curvature import hessian_diagonals
from srgrad_engine.evaluation.evaluate import evaluate, penalties
from srgrad_engine.losses.reduction import PROFILE, finish_each
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import PARAM, leaf
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.bases import correlate
from srgrad_engine.uncertainty.covariance import NO_RANK, covariances, uses_sandwich
from srgrad_engine.uncertainty.description_length import description_lengths
from srgrad_engine.uncertainty.goodness import Goodness, goodness_of_fit
from srgrad_engine.uncertainty.intervals import Estimates, Uncertainty, find_by_refits


class Metrics(NamedTuple):
    """A column for each measure of how near the models come to the target."""

    mse: Floats
    rmse: Floats
    mae: Floats
    r2: Floats


class Reports(NamedTuple):
    """A column for each field of a report. NaN stands for what is not defined, and `warnings` say why.

    There is NO_RANK without a finite Jacobian. Each matrix and each item's intervals are flattened.
    """

    finite: Flags
    loss_name: str
    loss: Floats
    metrics: Metrics
    log_likelihood: Floats
    aic: Floats
    bic: Floats
    mdl: Floats
    rank: Ints
    goodness: Goodness
    standard_errors: Ragged
    covariance: Ragged
    correlation: Ragged
    intervals: Ragged
    warnings: Ragged
    derived: dict[str, tuple[Quantity, Estimates]]


@np.errstate(all="ignore")
def report(problem: Problem, asked: Uncertainty) -> Reports:
    """Report on each item at its theta. An entry on a bound is held; one with equal bounds was not fitted."""
    loss, thetas, rows = problem.loss, problem.thetas, problem.sample_sizes
    fitted = problem.free
    sums, fisher = _sums_and_fisher(problem)
    values = _reduced(sums[loss.head.key], loss.formula.reduction, problem)
    quantities = [Quantity.of(tree, problem.population) for tree in asked.derived.values()]
    outputs = [quantity.at(problem.backend, thetas.values[quantity.places]) for quantity in quantities]
    combinations = [
        (quantity.places, slopes) for quantity, (_, slopes) in zip(quantities, outputs, strict=True)
    ]
    found = covariances(problem, uses_sandwich(loss, asked.sandwich), combinations)
    nll = values if loss.formula.likelihood else np.full(problem.count, np.nan)
    if loss.residual and not loss.formula.likelihood:
        nll, fisher = _at_the_best_variance(problem, sums[loss.head.key], fisher)
    goodness = goodness_of_fit(problem, found.ranks, sums)
    entries = Estimates.by_wald(
        loss, thetas.values, thetas.owners, found.entries, goodness.dof, asked.confidence
    )
    derived = [
        (quantity, Estimates.by_wald(loss, value, quantity.owners, errors, goodness.dof, asked.confidence))
        for quantity, (value, _), errors in zip(quantities, outputs, found.combinations, strict=True)
    ]
    if asked.method != "wald":
        find_by_refits(problem, asked, goodness.dof, entries, derived)
    errors = Ragged(entries.standard_errors, thetas.offsets)
    count = np.bincount(thetas.owners, fitted, problem.count)
    return Reports(
        finite=np.isfinite(values) & (found.ranks != NO_RANK),
        loss_name=loss.name,
        loss=values + penalties(problem),
        metrics=_metrics(problem, sums),
        log_likelihood=-nll,
        aic=2 * nll + 2 * count,
        bic=2 * nll + count * np.log(rows),
        mdl=nll + description_lengths(problem, fitted, fisher, sums[loss.head.key]),
        rank=found.ranks,
        goodness=goodness,
        standard_errors=errors,
        covariance=found.matrices,
        correlation=_correlations(found.matrices, errors),
        intervals=Ragged(entries.intervals.ravel(), 2 * thetas.offsets),
        warnings=Ragged(entries.warnings, thetas.offsets),
        derived=dict(zip(asked.derived, derived, strict=True)),
    )


def _correlations(covariance: Ragged, errors: Ragged) -> Ragged:
    values = covariance.values.copy()
    correlate(values, covariance.offsets, errors.values, errors.offsets)
    return Ragged(values, covariance.offsets)


def _sums_and_fisher(problem: Problem) -> tuple[dict[bytes, Floats], Floats]:
    """The sums of the loss, metrics and deviances by their heads' keys, and the information's diagonal.

    For least squares that is at the best variance. A loss that gives no likelihood has none.
    """
    loss = problem.loss
    curved = loss.informative
    wanted = [loss.head, *(metric.head for metric in loss.metrics.values()), *loss.deviances]
    beside = [head for head in wanted if head.key != curved.key]
    fisher, totals = (
        np.zeros(len(problem.thetas.values)),
        np.full((problem.count, len(beside) + 1), np.nan),
    )
    if loss.formula.likelihood or loss.residual:
        reduction = loss.formula.reduction if loss.formula.likelihood else PROFILE
        fisher, totals = hessian_diagonals(problem, curved, reduction, beside)
    sums = {}
    for head, column in zip([*beside, curved], totals.T, strict=True):
        if len(items := np.flatnonzero(np.isnan(column))):
            column[items] = problem.take(items).reduce(Query(head, VALUE_ONLY, SUM)).values
        sums[head.key] = column
    return sums, fisher


def _reduced(sums: Floats, reduction: int, problem: Problem) -> Floats:
    values = sums.copy()
    finish_each(reduction, problem.total_weights, values, np.arange(len(values) + 1))
    return values


def _levels(problem: Problem) -> tuple[Problem, Ints]:
    """A level of 0 for each target, once on each set of rows in use, and which of these is each item's."""
    population, schema = problem.population, problem.loss.schema
    level = Tree.of(tape_of(joined(schema, [leaf(PARAM, at) for at in range(schema.outputs)])))
    sets = np.flatnonzero(np.bincount(population.row_set))
    thetas = Ragged.zeros(np.full_like(sets, schema.outputs))
    levels = Population([level] * len(sets), thetas, population.rows, sets, {})
    squares = Problem.unlimited(problem.backend, levels, problem.loss.squares, problem.weights)
    return squares, sets.searchsorted(population.row_set)


def _at_the_best_variance(problem: Problem, squares: Floats, fisher: Floats) -> tuple[Floats, Floats]:
    """The negative log-likelihood under normal noise of the best variance, and its Hessian's diagonal."""
    nll = _reduced(squares, PROFILE, problem)
    if problem.loss.log_precision is None:
        return nll, fisher
    levels, which = _levels(problem)
    logs = levels.reduce(Query(problem.loss.log_precision, VALUE_ONLY, SUM)).values[which]
    # The loss counts a weight as so many rows. Here, as in the covariance, it is a relative
    # precision, so that its scale cannot change which model ranks first.
    rows = problem.observations
    share = rows / problem.total_weights
    return share * nll - rows * np.log(share) / 2 - logs, share[problem.thetas.owners] * fisher


def _metrics(problem: Problem, sums: dict[bytes, Floats]) -> Metrics:
    mse, mae = (
        _reduced(sums[metric.head.key], metric.formula.reduction, problem)
        for metric in problem.loss.metrics.values()
    )
    if problem.loss.formula.unbinned or problem.loss.schema.target == NO_TARGET:
        return Metrics(*np.full((4, problem.count), np.nan))
    # The squared error of a level has slope 2·(level − mean). A second step mends the first's rounding.
    levels, which = _levels(problem)
    curvatures = np.full(len(levels.thetas.values), 2.0)
    if problem.loss.schema.outputs > 1:
        weights = sums_by_target(levels.backend, levels.population, levels.loss.weight)
        curvatures *= np.where(weights > 0, weights / levels.total_weights[:, None], 1).ravel()
    for _ in range(2):
        levels.thetas.values -= evaluate(levels, gradient=True).numbers.shortened(1).values / curvatures
    variance = evaluate(levels).losses[which]
    return Metrics(mse, np.sqrt(mse), mae, np.where(variance != 0, 1 - mse / variance, np.nan))
