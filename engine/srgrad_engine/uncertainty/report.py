"""How well each model describes its rows at its theta, and how well the rows determine that theta."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.variances import sums_by_target
from srgrad_engine.compiler.outputs import joined
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.evaluation.curvature import hessian_diagonals
from srgrad_engine.evaluation.evaluate import evaluate, penalties
from srgrad_engine.losses.reduction import PROFILE, finish_each
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import PARAM, leaf
from srgrad_engine.optimizers import protocol
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.bases import correlate
from srgrad_engine.uncertainty.bootstrap import bootstrap_intervals
from srgrad_engine.uncertainty.covariance import NO_RANK, Covariances, covariances, uses_sandwich
from srgrad_engine.uncertainty.description_length import description_lengths
from srgrad_engine.uncertainty.goodness import Goodness, goodness_of_fit, quantiles
from srgrad_engine.uncertainty.profile import profile_intervals


class Uncertainty(NamedTuple):
    """How to find errors and intervals. The `method` is "wald", "profile" or "bootstrap"."""

    confidence: float
    sandwich: bool = False
    method: str = "wald"
    resamples: int = 0
    seed: int = 0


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


@np.errstate(all="ignore")
def report(problem: Problem, asked: Uncertainty) -> Reports:
    """Report on each item at its theta. An entry on a bound is held; one with equal bounds was not fitted."""
    loss, thetas, rows = problem.loss, problem.thetas, problem.sample_sizes
    fitted = problem.free
    sums, fisher = _sums_and_fisher(problem)
    values = _reduced(sums[loss.head.key], loss.formula.reduction, problem)
    found = covariances(problem, uses_sandwich(loss, asked.sandwich))
    nll = values if loss.formula.likelihood else np.full(problem.count, np.nan)
    if loss.residual and not loss.formula.likelihood:
        nll, fisher = _at_the_best_variance(problem, sums[loss.head.key], fisher)
    goodness = goodness_of_fit(problem, found.ranks, sums)
    errors = Ragged(np.sqrt(found.variances), thetas.offsets)
    count = np.bincount(thetas.owners, fitted, problem.count)
    intervals = _intervals(problem, found, goodness.dof, asked)
    unended = np.isnan(intervals).any(axis=1) & (found.warnings == 0)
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
        intervals=Ragged(intervals.ravel(), 2 * thetas.offsets),
        warnings=Ragged(np.where(unended, protocol.NO_END, found.warnings), thetas.offsets),
    )


def _correlations(covariance: Ragged, errors: Ragged) -> Ragged:
    values = covariance.values.copy()
    correlate(values, covariance.offsets, errors.values, errors.offsets)
    return Ragged(values, covariance.offsets)


def _intervals(
    problem: Problem,
    found: Covariances,
    freedoms: Floats,
    asked: Uncertainty,
) -> Floats:
    """Find each entry's confidence interval by the method that was asked for, as a row of two ends."""
    thetas, errors = problem.thetas, np.sqrt(found.variances)
    if asked.method == "wald":
        own = np.where(np.isnan(found.freedoms), freedoms[thetas.owners], found.freedoms)
        reach = errors * quantiles(problem.loss, own, asked.confidence)
        return np.column_stack([thetas.values - reach, thetas.values + reach])
    intervals = np.full((len(errors), 2), np.nan)
    wanted = np.isin(found.warnings, (0, protocol.AT_BOUND, protocol.NOT_SMOOTH))
    for item in np.unique(thetas.owners[wanted])[:, None]:
        one, entries, freedom = problem.take(item), thetas.places(item), freedoms[item[0]]
        if asked.method == "profile":
            ends = profile_intervals(one, wanted[entries], errors[entries], freedom, asked.confidence)
        else:
            ends = bootstrap_intervals(one, asked.confidence, asked.resamples, asked.seed)
        intervals[entries] = np.where(wanted[entries, None], ends, np.nan)
    return intervals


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
