"""Exact second derivatives of a loss: of the sum of a head over the rows, under a reduction."""

from collections.abc import Sequence

import numpy as np

from srgrad_engine.arrays import Floats, Ragged, runs
from srgrad_engine.backends.base import SUM, Backend, Query
from srgrad_engine.compiler.pipeline import ALONG_DIRECTION, BY_THETA, CURVATURES
from srgrad_engine.losses.loss import Head
from srgrad_engine.losses.reduction import derivatives_by_sum
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem

# A program for the Hessian's whole diagonal grows as parameters times nodes. Past this, each takes a pass.
_LARGEST_DIAGONAL = 5_000


def sum_hessian_times(backend: Backend, population: Population, head: Head, directions: Floats) -> Floats:
    """Multiply each item's Hessian of the unreduced sum by directions: items × directions × parameters.

    The thetas have one length.
    """
    (count, size), items = directions.shape[-2:], len(population)
    inputs = np.empty((items, count, 2 * size))
    inputs[..., :size] = population.thetas.values.reshape(items, 1, size)
    inputs[..., size:] = directions
    along = population.take(
        np.repeat(np.arange(items), count), Ragged.of_rows(inputs.reshape(items * count, 2 * size))
    )
    return backend.reduce(along, Query(head, ALONG_DIRECTION, SUM)).values.reshape(items, count, size + 1)[
        ..., :-1
    ]


@np.errstate(all="ignore")
def hessian_times(problem: Problem, head: Head, reduction: int, directions: Floats) -> Floats:
    """Multiply each item's Hessian of the loss by these directions: items × directions × parameters."""
    sums = problem.reduce(Query(head, BY_THETA, SUM)).values.reshape(problem.count, -1)
    products = sum_hessian_times(problem.backend, problem.population, head, directions)
    first, second = derivatives_by_sum(reduction, problem.total_weights, sums[:, -1])
    # The loss is a function of the sum S, so the chain rule adds its curvature along S's gradient.
    gradient = sums[:, None, :-1]
    chained = second[:, None, None] * (directions * gradient).sum(axis=2, keepdims=True) * gradient
    result = first[:, None, None] * products + np.where(second[:, None, None] == 0, 0, chained)
    return np.where(np.isfinite(sums[:, -1, None, None]), result, np.nan)


@np.errstate(all="ignore")
def hessians(problem: Problem, head: Head, reduction: int) -> Floats:
    """Compute each item's Hessian of the loss, for thetas of one length: items × parameters × parameters."""
    return _symmetric(hessian_times(problem, head, reduction, np.eye(len(problem.thetas[0]))))


def hessians_of_the_sum(backend: Backend, population: Population, head: Head) -> Floats:
    return _symmetric(sum_hessian_times(backend, population, head, np.eye(len(population.thetas[0]))))


@np.errstate(all="ignore")
def _symmetric(matrix: Floats) -> Floats:
    # A direction of 0 does not hide an undefined term, so either half may hold an entry that the other lost.
    return np.where(
        np.isnan(matrix), matrix.mT, np.where(np.isnan(matrix.mT), matrix, (matrix + matrix.mT) / 2)
    )


@np.errstate(all="ignore")
def hessian_diagonals(
    problem: Problem, head: Head, reduction: int, beside: Sequence[Head]
) -> tuple[Floats, Floats]:
    """Compute each Hessian's diagonal, laid out as the thetas are, and the sums that the same pass gives.

    Those have a row for each item: of the heads `beside`, and then of `head`. One that was not found is NaN.
    """
    population = problem.population
    thetas, diagonals = population.thetas, np.empty(len(population.thetas.values))
    totals = np.full((len(population), len(beside) + 1), np.nan)
    large = thetas.lengths * population.nodes > _LARGEST_DIAGONAL
    if population.labelled:
        large &= [tree.spread is None for tree in population.trees]
    for item in np.flatnonzero(large)[:, None]:
        [matrix] = hessians(problem.take(item), head, reduction)
        diagonals[thetas.places(item)] = np.diag(matrix)
    small = np.flatnonzero(~large)
    some, sizes = population.take(small) if large.any() else population, thetas.lengths[small]
    sums = problem.backend.reduce(some, Query(head.with_others(tuple(beside)), CURVATURES, SUM))
    totals[small] = sums.values[sums.offsets[1:, None] + np.arange(-totals.shape[1], 0)]
    first, second = derivatives_by_sum(reduction, problem.total_weights[small], totals[small, -1])
    curvatures, gradients = (sums.values[runs(sums.offsets[:-1] + skip, sizes)] for skip in (0, sizes))
    first, second = np.repeat(first, sizes), np.repeat(second, sizes)
    diagonals[thetas.places(small)] = first * curvatures + np.where(second == 0, 0, second * gradients**2)
    return diagonals, totals
