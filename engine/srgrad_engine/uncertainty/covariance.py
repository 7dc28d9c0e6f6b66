"""The covariance of fitted parameters, and which of them the data cannot determine.

Everything is computed in a basis in which the Jacobian's columns are orthonormal. So neither a parameter's
units nor an offset in the data, as of a date, costs more digits than the Jacobian itself has lost.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import GRAM, QR, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.data.spread import DENSE_ENTRIES
from srgrad_engine.evaluation.curvature import hessians_of_the_sum, sum_hessian_times
from srgrad_engine.fitting.bordered import Bordered, Layout
from srgrad_engine.losses.loss import Head, Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty import bases

NO_RANK = -1
# The longest flat theta of a model with parameters for each label whose whole covariance is given.
LISTED_ENTRIES = 1000
# The Hessian's eigenvalues in the orthonormal basis are near 1, or rounding.
_FLAT = 1e-10
# A parameter with this share in a flat direction is undetermined; rounding gives the others far less.
_SHARE = 1e-7


class Factors(NamedTuple):
    """Each item's covariance is root·rootᵀ, but for the `flat` directions. Both are square, and flattened.

    A flat direction is a column of length 1 in parameters multiplied by `scale`, and other columns are 0.
    `variances` are those of the residuals.
    """

    ranks: Ints
    roots: Ragged
    flat: Ragged
    scale: Floats
    variances: Floats


class Covariances(NamedTuple):
    """`variances` and the `warnings` that say why one is NaN are laid out as the thetas are.

    There is NO_RANK without a finite Jacobian. A matrix that is left out is empty.
    """

    ranks: Ints
    matrices: Ragged
    variances: Floats
    warnings: Floats


def uses_sandwich(loss: Loss, asked: bool) -> bool:
    """`mae` and its like have no curvature at all. A custom loss with kinks may have, but must ask."""
    formula = loss.formula
    if formula.kinks:
        return asked and loss.name == "custom"
    return asked or not (formula.likelihood or loss.residual)


def _has_errors(loss: Loss, sandwich: bool) -> bool:
    return sandwich or loss.residual is not None or loss.formula.likelihood


def _needs_the_hessian(loss: Loss, sandwich: bool) -> bool:
    """For a sum of squares JᵀJ stands in its place, which is the Hessian's expected value."""
    return sandwich or (loss.formula.likelihood and loss.residual is None)


def _triangles(problem: Problem, head: Head) -> Floats:
    """The R of the derivatives and then the values, for one item after another."""
    return problem.reduce(Query(head, BY_THETA, QR)).values


def _with_rows(triangles: Floats, diagonals: Floats) -> Floats:
    """The R of each triangle stacked on a diagonal matrix."""
    if not diagonals.any():
        return triangles
    stacked = np.concatenate([triangles, np.eye(diagonals.shape[1]) * diagonals[:, None]], axis=1)
    return np.linalg.qr(stacked).R


def _norms(matrices: Floats) -> Floats:
    norms = np.sqrt((matrices**2).sum(axis=1))
    return np.where(norms > 0, norms, 1.0)


@np.errstate(all="ignore")
def factors_of(problem: Problem, sandwich: bool) -> Factors:
    """Factorise each item's covariance."""
    loss, thetas, count = problem.loss, problem.thetas, problem.count
    sizes, owners = thetas.lengths, thetas.owners
    rows, free = problem.observations, problem.inside
    triangles = _triangles(problem, loss.design)
    norms, squares = np.zeros(len(free)), np.zeros(count)
    bases.column_squares(triangles, thetas.offsets, norms, squares)
    finite = np.isfinite(squares + np.bincount(owners, np.where(free, norms, 0), count))
    taken = free & finite[owners]
    norms = np.where(taken, norms, 0)
    # What the sum of a loss's terms is, as a multiple of the negative log-likelihood.
    freedoms = np.maximum(rows - np.bincount(owners, free, count), 1)
    multiples = np.ones(len(free)) if loss.formula.likelihood else (2 * squares / freedoms)[owners]
    precisions = np.where(taken, problem.limits.precisions * multiples, 0)
    diagonals = np.sqrt(precisions / (1 if loss.formula.likelihood else 2))
    if loss.reads_theta:
        diagonals += (problem.population.read_by(loss.head) & free) * np.sqrt(np.where(norms > 0, norms, 1))
    scale = np.sqrt(norms + diagonals**2)
    scale[~(scale > 0)] = 1
    least = protocol.EPSILON * (50 + np.sqrt(rows) / 2)
    ranks, roots, flat = np.empty(count, np.int64), Ragged.zeros(sizes**2), Ragged.zeros(sizes**2)
    bases.find_bases(
        triangles, thetas.offsets, taken, diagonals, scale, least, ranks, roots.values, flat.values
    )
    variances = np.where(rows > ranks, squares / (rows - ranks), np.nan)
    found = Factors(np.where(finite, ranks, NO_RANK), roots, flat, scale, variances)
    noise = np.ones(count) if loss.formula.likelihood else np.sqrt(variances)
    multiples_of_the_bases = noise if _has_errors(loss, sandwich) else np.nan
    if _needs_the_hessian(loss, sandwich):
        for size in np.unique(sizes).tolist():
            items = np.flatnonzero(sizes == size)
            _take_the_curvature(problem, found, items, free, precisions, multiples if sandwich else None)
        counted = np.maximum(rows, problem.sample_sizes)
        multiples_of_the_bases = np.where(sandwich & (counted <= found.ranks), np.nan, 1)
    roots.values *= np.repeat(np.where(found.ranks == NO_RANK, np.nan, multiples_of_the_bases), sizes**2)
    return found


def _take_the_curvature(
    problem: Problem,
    found: Factors,
    items: Ints,
    free: Flags,
    precisions: Floats,
    sandwich: Floats | None,
) -> None:
    """For items with thetas of one length, turn their bases in `found` into roots of the inverse Hessian.

    `sandwich` is None, or each entry's multiple of the negative log-likelihood. Then the roots are those of
    the sandwich estimate.
    """
    loss, some, cells = problem.loss, problem.take(items), found.roots.places(items)
    count, size = len(items), len(some.thetas[0])
    entries = problem.thetas.places(items).reshape(count, size)
    basis, ranks = found.roots.values[cells].reshape(count, size, size), found.ranks[items]
    free, precisions, kept = free[entries], precisions[entries], np.arange(size) < ranks[:, None]
    products = np.where(
        free[:, None], sum_hessian_times(some.backend, some.population, loss.informative, basis.mT), 0
    )
    curvature = np.where(kept[..., None], products + basis.mT * precisions[:, None], 0) @ basis
    finite = np.isfinite(curvature).all(axis=(1, 2)) & (ranks != NO_RANK)
    roots, without, lost = _inverse_roots(np.where(finite[:, None, None], curvature, 0), kept)
    roots, without = basis @ roots, found.scale[entries][..., None] * (basis @ without)
    if sandwich is not None:
        scores = _triangles(some, loss.score).reshape(count, size + 1, size + 1)[:, :-1, :-1]
        scores = _with_rows(np.where(free[:, None], scores, 0), np.sqrt(precisions * sandwich[entries]))
        roots = roots @ (scores @ roots).mT
    # The directions without curvature come first, where the basis has left `flat` empty.
    found.flat.values[cells] += (without / _norms(without)[:, None]).ravel()
    found.roots.values[cells] = roots.ravel()
    found.ranks[items] = np.where(finite, ranks - lost, NO_RANK)


def _inverse_roots(curvatures: Floats, kept: Flags) -> tuple[Floats, Floats, Ints]:
    """Also gives the `kept` directions in which there is no positive curvature, and their number."""
    sizes = np.sqrt(abs(np.diagonal(curvatures, axis1=1, axis2=2)))
    sizes = np.where(sizes > 0, sizes, 1)
    scaled = (curvatures + curvatures.mT) / 2 / sizes[:, None] / sizes[..., None]
    values, turn = np.linalg.eigh(scaled + np.eye(kept.shape[1]) * ~kept[:, None])
    turn, positive = turn / sizes[..., None], values > _FLAT
    return (
        turn * np.where(positive, abs(values) ** -0.5, 0)[:, None],
        turn * ~positive[:, None],
        (~positive).sum(axis=1),
    )


@np.errstate(all="ignore")
def covariances(problem: Problem, sandwich: bool) -> Covariances:
    """Compute each item's covariance, with dense or bordered matrices, and say why any error is unknown."""
    population, limits = problem.population, problem.limits
    thetas, sizes = problem.thetas, problem.thetas.lengths
    wide = np.zeros(len(sizes), np.bool_)
    if population.labelled:
        wide = (sizes > DENSE_ENTRIES) & [tree.spread is not None for tree in population.trees]
    matrices = Ragged.zeros(np.where(wide & (sizes > LISTED_ENTRIES), 0, sizes**2))
    ranks = np.zeros_like(sizes)
    variances = np.empty_like(thetas.values)
    undetermined = np.zeros(len(thetas.values), np.bool_)
    for items in filter(len, [np.flatnonzero(~wide), *np.flatnonzero(wide)[:, None]]):
        entries = thetas.places(items)
        some = problem if len(items) == problem.count else problem.take(items)
        find = _wide if wide[items[0]] else _dense
        ranks[items], lost, found, whole = find(some, sandwich)
        variances[entries], undetermined[entries] = np.where(lost, np.nan, found), lost
        if whole is not None:
            bases.blank_out(whole, some.thetas.offsets, lost)
            matrices.values[slice(None) if some is problem else matrices.places(items)] = whole
    unknown = protocol.NO_FREEDOM if _has_errors(problem.loss, sandwich) else protocol.NOT_SMOOTH
    reasons = {
        protocol.FIXED: limits.low == limits.high,
        protocol.AT_BOUND: ~problem.inside,
        protocol.NOT_FINITE: (ranks == NO_RANK)[thetas.owners],
        protocol.UNDETERMINED: undetermined,
        unknown: np.isnan(variances),
    }
    return Covariances(
        ranks, matrices, variances, np.select(list(reasons.values()), list(map(float, reasons)))
    )


def _dense(problem: Problem, sandwich: bool) -> tuple[Ints, Flags, Floats, Floats | None]:
    """The ranks, which entries are undetermined, their variances, and the matrices end to end."""
    found, thetas = factors_of(problem, sandwich), problem.thetas
    whole, (variances, shares) = np.empty_like(found.roots.values), np.empty((2, len(thetas.values)))
    bases.multiply_out(found.roots.values, found.flat.values, thetas.offsets, whole, variances, shares)
    return found.ranks, shares > _SHARE**2, variances, whole


def _wide(problem: Problem, sandwich: bool) -> tuple[Ints, Flags, Floats, Floats | None]:
    """As `_dense`, for one item with many labels. It works on JᵀJ, and so keeps fewer digits."""
    backend, loss, limits = problem.backend, problem.loss, problem.limits
    layout = Layout(backend, problem.population)
    theta, rows, free = problem.thetas.values, problem.observations[0], problem.inside
    width = layout.entries.shape[1] + 1
    both = free[layout.entries][:, None] & free[layout.entries][..., None]

    def products(head: Head) -> tuple[Floats, float]:
        found = layout.answers(theta, Query(head, BY_THETA, GRAM)).reshape(-1, width, width)
        return np.where(both, found[:, :-1, :-1], 0), found[:, -1, -1].sum()

    (curvature, squares), meat = products(loss.design), None
    multiple = 1.0 if loss.formula.likelihood else 2 * squares / max(rows - free.sum(), 1)
    by_hessian = _needs_the_hessian(loss, sandwich)
    if by_hessian:
        curvature = np.where(both, hessians_of_the_sum(backend, layout.on_cells(theta), loss.informative), 0)
    if sandwich:
        meat = layout.whole(products(loss.score)[0])
        meat.setdiag(meat.diagonal() + limits.precisions * multiple**2)
    if not np.isfinite(curvature.sum() + squares):
        unknown = np.full(len(theta), np.nan)
        return (
            np.array([NO_RANK]),
            unknown != 0,
            unknown,
            np.repeat(unknown, len(theta)) if len(theta) <= LISTED_ENTRIES else None,
        )
    known_noise = by_hessian or loss.formula.likelihood
    diagonal = limits.precisions * multiple / (1 if known_noise else 2)
    found = Bordered(layout, curvature, diagonal, free).inverse(meat, len(theta) <= LISTED_ENTRIES)
    factor = 1.0 if known_noise else squares / (rows - found.rank)
    if not _has_errors(loss, sandwich) or (rows <= found.rank and not loss.formula.likelihood):
        factor = np.nan
    whole = None if found.matrix is None else factor * found.matrix.ravel()
    return np.array([found.rank]), found.undetermined, factor * found.variances, whole
