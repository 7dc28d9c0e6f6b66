"""How well each model describes its rows at its theta, and how well the rows determine that theta."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.analysis.bases import correlate
from srgrad_engine.analysis.bootstrap import bootstrap_intervals
from srgrad_engine.analysis.covariance import NO_RANK, Covariances, covariances, uses_sandwich
from srgrad_engine.analysis.curvature import hessian_diagonals
from srgrad_engine.analysis.description_length import description_lengths
from srgrad_engine.analysis.evaluate import evaluate, penalties
from srgrad_engine.analysis.goodness import Goodness, goodness_of_fit, quantiles
from srgrad_engine.analysis.profile import profile_intervals
from srgrad_engine.analysis.weights import Weights
from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Backend, Query
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.compiler.tree import LEVEL
from srgrad_engine.fitting import state
from srgrad_engine.fitting.fits import Limits
from srgrad_engine.losses.loss import Loss
from srgrad_engine.losses.reduction import PROFILE, finish_each
from srgrad_engine.population import Population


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
    """A column for each field of a report. NaN stands for what is not defined, and `doubts` say why.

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
    doubts: Ragged


@np.errstate(all="ignore")
def report(
    backend: Backend, population: Population, loss: Loss, weights: Weights, limits: Limits, asked: Uncertainty
) -> Reports:
    """An entry on a bound is held there, and one whose bounds are equal was never fitted."""
    thetas, rows = population.thetas, weights.sample_sizes(loss)[population.row_set]
    fitted = population.used(loss.head) & (limits.low < limits.high)
    sums, fisher = _sums_and_fisher(backend, population, loss, weights)
    values = _reduced(sums[loss.head.key], loss.formula.reduction, population, weights)
    found = covariances(backend, population, loss, weights, limits, uses_sandwich(loss, asked.sandwich))
    nll = values if loss.formula.likelihood else np.full(len(population), np.nan)
    if loss.residual and not loss.formula.likelihood:
        nll, fisher = _at_the_best_variance(backend, population, loss, weights, sums[loss.head.key], fisher)
    goodness = goodness_of_fit(backend, population, loss, weights, limits, found.ranks, sums)
    errors = Ragged(np.sqrt(found.variances), thetas.offsets)
    count = np.bincount(thetas.owners, fitted, len(population))
    intervals = _intervals(backend, population, loss, weights, limits, found, goodness.dof, asked)
    unended = np.isnan(intervals).any(axis=1) & (found.doubts == 0)
    return Reports(
        finite=np.isfinite(values) & (found.ranks != NO_RANK),
        loss_name=loss.name,
        loss=values + penalties(thetas, limits),
        metrics=_metrics(backend, population, loss, weights, sums),
        log_likelihood=-nll,
        aic=2 * nll + 2 * count,
        bic=2 * nll + count * np.log(rows),
        mdl=nll
        + description_lengths(backend, population, loss, weights, fitted, fisher, sums[loss.head.key]),
        rank=found.ranks,
        goodness=goodness,
        standard_errors=errors,
        covariance=found.matrices,
        correlation=_correlations(found.matrices, errors),
        intervals=Ragged(intervals.ravel(), 2 * thetas.offsets),
        doubts=Ragged(np.where(unended, state.NO_END, found.doubts), thetas.offsets),
    )


def _correlations(covariance: Ragged, errors: Ragged) -> Ragged:
    values = covariance.values.copy()
    correlate(values, covariance.offsets, errors.values, errors.offsets)
    return Ragged(values, covariance.offsets)


def _intervals(
    backend: Backend,
    population: Population,
    loss: Loss,
    weights: Weights,
    limits: Limits,
    found: Covariances,
    freedoms: Floats,
    asked: Uncertainty,
) -> Floats:
    """A row for each entry of the thetas."""
    thetas, errors = population.thetas, np.sqrt(found.variances)
    if asked.method == "wald":
        reach = errors * quantiles(loss, freedoms, asked.confidence)[thetas.owners]
        return np.column_stack([thetas.values - reach, thetas.values + reach])
    intervals = np.full((len(errors), 2), np.nan)
    wanted = np.isin(found.doubts, (0, state.AT_BOUND, state.NOT_SMOOTH))
    for item in np.unique(thetas.owners[wanted])[:, None]:
        one, entries = population.take(item), thetas.places(item)
        own, freedom = limits.take(entries), freedoms[item[0]]
        if asked.method == "profile":
            ends = profile_intervals(
                backend, one, loss, weights, own, wanted[entries], errors[entries], freedom, asked.confidence
            )
        else:
            ends = bootstrap_intervals(backend, one, loss, own, asked.confidence, asked.resamples, asked.seed)
        intervals[entries] = np.where(wanted[entries, None], ends, np.nan)
    return intervals


def _sums_and_fisher(
    backend: Backend, population: Population, loss: Loss, weights: Weights
) -> tuple[dict[bytes, Floats], Floats]:
    """The sums of the loss, metrics and deviances by their heads' keys, and the information's diagonal.

    For least squares that is at the best variance. A loss that gives no likelihood has none.
    """
    curved = loss.informative
    wanted = [loss.head, *(metric.head for metric in loss.metrics.values()), *loss.deviances]
    beside = [head for head in wanted if head.key != curved.key]
    fisher, totals = (
        np.zeros(len(population.thetas.values)),
        np.full((len(population), len(beside) + 1), np.nan),
    )
    if loss.formula.likelihood or loss.residual:
        reduction = loss.formula.reduction if loss.formula.likelihood else PROFILE
        fisher, totals = hessian_diagonals(backend, population, curved, reduction, weights, beside)
    sums = {}
    for head, column in zip([*beside, curved], totals.T, strict=True):
        if len(items := np.flatnonzero(np.isnan(column))):
            column[items] = backend.reduce(population.take(items), Query(head, VALUE_ONLY, SUM)).values
        sums[head.key] = column
    return sums, fisher


def _reduced(sums: Floats, reduction: int, population: Population, weights: Weights) -> Floats:
    values = sums.copy()
    finish_each(reduction, weights.total[population.row_set], values, np.arange(len(values) + 1))
    return values


def _levels(population: Population) -> tuple[Population, Ints]:
    """The model t0 = 0 once on each set of rows that is in use, and which of these is each item's."""
    sets = np.flatnonzero(np.bincount(population.row_set))
    thetas = Ragged.zeros(np.ones_like(sets))
    return Population([LEVEL] * len(sets), thetas, population.rows, sets, {}), sets.searchsorted(
        population.row_set
    )


def _at_the_best_variance(
    backend: Backend, population: Population, loss: Loss, weights: Weights, squares: Floats, fisher: Floats
) -> tuple[Floats, Floats]:
    """The negative log-likelihood of the targets, if the residuals are normal with an unknown variance.

    Also gives its Hessian's diagonal.
    """
    nll = _reduced(squares, PROFILE, population, weights)
    if loss.log_precision is None:
        return nll, fisher
    levels, which = _levels(population)
    logs = backend.reduce(levels, Query(loss.log_precision, VALUE_ONLY, SUM)).values[which]
    # The loss counts a weight as so many rows. Here, as in the covariance, it is a relative
    # precision, so that its scale cannot change which model ranks first.
    rows = weights.observations[population.row_set]
    share = rows / weights.total[population.row_set]
    return share * nll - rows * np.log(share) / 2 - logs, share[population.thetas.owners] * fisher


def _metrics(
    backend: Backend, population: Population, loss: Loss, weights: Weights, sums: dict[bytes, Floats]
) -> Metrics:
    mse, mae = (
        _reduced(sums[metric.head.key], metric.formula.reduction, population, weights)
        for metric in loss.metrics.values()
    )
    # The squared error of a level has slope 2·(level − mean). A second step mends the first's rounding.
    levels, which = _levels(population)
    for _ in range(2):
        levels.thetas.values -= evaluate(backend, levels, loss.squares, weights, True).numbers.values[::2] / 2
    variance = evaluate(backend, levels, loss.squares, weights, False).losses[which]
    return Metrics(mse, np.sqrt(mse), mae, np.where(variance != 0, 1 - mse / variance, np.nan))
