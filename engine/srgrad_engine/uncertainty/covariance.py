"""The covariance of fitted parameters, and which of them the data cannot determine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.data.spread import DENSE_ENTRIES
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty import bases
from srgrad_engine.uncertainty.bordered import LISTED_ENTRIES, BorderedMatrices
from srgrad_engine.uncertainty.dense import DenseMatrices
from srgrad_engine.uncertainty.targets import ByTarget, satterthwaite, weigh_targets

NO_RANK = -1


class Matrices(Protocol):
    """The linear algebra of some items' covariances, which is dense or bordered.

    Vectors are laid out as the thetas are. Only the `taken` entries count, and a `diagonal` is added to the
    matrix that a method names. Each method goes on from the one before.
    """

    def column_squares(self) -> tuple[Floats, Floats]:
        """Sum the squares of each column of the design's Jacobian J, and of each item's residuals."""

    def invert_products(self, taken: Flags, diagonal: Floats, scale: Floats) -> Ints:
        """Invert JᵀJ, and return the ranks. `scale` has the lengths of its columns, with the diagonal's."""

    def invert_hessian(self, taken: Flags, diagonal: Floats) -> tuple[Ints, Flags]:
        """Invert the Hessian of the loss's sum instead. Return the ranks, and which are finite."""

    def make_sandwich(self, taken: Flags, diagonal: Floats) -> None:
        """Put the scores' products between two copies of the inverse."""

    def multiply_out(self) -> tuple[Flags, Floats, Floats]:
        """Return which entries are undetermined, the result's diagonal, and its matrices end to end."""

    def combine(self, places: Ints, slopes: Floats) -> Floats:
        """The result for each sum of `slopes` times the entries at a row of `places`; NaN if undetermined."""


class Estimate(NamedTuple):
    """By item: the rank, what turns its inverse into its covariance, and the variance of its residuals."""

    ranks: Ints
    multiples: Floats
    noise: Floats
    by_target: ByTarget | None


class Errors(NamedTuple):
    """The variances of some values, why any is NaN, and any degrees of freedom that they have of their own.

    A value has those where each target has a variance, and otherwise NaN.
    """

    variances: Floats
    warnings: Floats
    freedoms: Floats


class Covariances(NamedTuple):
    """Each item's covariance, and the errors of the thetas' `entries` and of any `combinations` of them.

    There is NO_RANK without a finite Jacobian. A matrix that is left out is empty.
    """

    ranks: Ints
    matrices: Ragged
    entries: Errors
    combinations: list[Errors]


def uses_sandwich(loss: Loss, asked: bool) -> bool:
    """Whether errors come from the sandwich estimate, as they do for a loss that is no likelihood or square.

    `mae` and its like have no curvature for it. A custom loss with kinks may have, but must ask.
    """
    formula = loss.formula
    if formula.kinks:
        return asked and loss.name == "custom"
    return asked or not (formula.likelihood or loss.residual)


def _has_errors(loss: Loss, sandwich: bool) -> bool:
    return sandwich or loss.residual is not None or loss.formula.likelihood


@np.errstate(all="ignore")
def estimate(problem: Problem, sandwich: bool, matrices: Matrices) -> Estimate:
    """Invert the `matrices` to each item's covariance up to a multiple, and find that and the rank."""
    loss, owners, count = problem.loss, problem.thetas.owners, problem.count
    rows, free, likelihood = problem.observations, problem.inside, loss.formula.likelihood
    norms, squares = matrices.column_squares()
    finite = np.isfinite(squares + np.bincount(owners, np.where(free, norms, 0), count))
    taken = free & finite[owners]
    norms = np.where(taken, norms, 0)
    # What the sum of a loss's terms is, as a multiple of the negative log-likelihood.
    freedoms = np.maximum(rows - np.bincount(owners, free, count), 1)
    units = np.ones(len(free)) if likelihood else (2 * squares / freedoms)[owners]
    precisions = np.where(taken, problem.limits.precisions * units, 0)
    diagonal = precisions / (1 if likelihood else 2)
    if loss.reads_theta:
        # The design says nothing of the loss's own parameters, so the Hessian alone decides their rank.
        diagonal += (problem.population.read_by(loss.head) & taken) * np.where(norms > 0, norms, 1)
    scale = np.sqrt(norms + diagonal)
    ranks = matrices.invert_products(taken, diagonal, np.where(scale > 0, scale, 1))
    noise = np.where(rows > ranks, squares / (rows - ranks), np.nan)
    multiples = np.ones(count) if likelihood else noise
    # For a sum of squares JᵀJ stands in for the Hessian, whose expected value it is.
    if sandwich or (likelihood and loss.residual is None):
        ranks, has_curvature = matrices.invert_hessian(taken, precisions)
        finite &= has_curvature
        multiples = np.where(sandwich & (np.maximum(rows, problem.sample_sizes) <= ranks), np.nan, 1)
    if sandwich:
        matrices.make_sandwich(taken, np.where(taken, precisions * units, 0))
    by_target = None
    if loss.formula.variances and not sandwich and isinstance(matrices, DenseMatrices):
        by_target = weigh_targets(problem, matrices, taken, diagonal, noise)
        multiples = np.where(by_target.known, 1, np.nan)
    known = finite & _has_errors(loss, sandwich)
    return Estimate(np.where(finite, ranks, NO_RANK), np.where(known, multiples, np.nan), noise, by_target)


@np.errstate(all="ignore")
def covariances(
    problem: Problem, sandwich: bool, combinations: Sequence[tuple[Ints, Floats]] = ()
) -> Covariances:
    """Compute each item's covariance, with dense or bordered matrices, and say why any error is unknown.

    Each of the `combinations` has rows of places among the thetas' values, and the slopes by those.
    """
    population, limits = problem.population, problem.limits
    thetas, sizes = problem.thetas, problem.thetas.lengths
    wide = np.zeros(len(sizes), np.bool_)
    if population.labelled:
        wide = (sizes > DENSE_ENTRIES) & [tree.spread is not None for tree in population.trees]
    matrices = Ragged.zeros(np.where(wide & (sizes > LISTED_ENTRIES), 0, sizes**2))
    ranks = np.zeros_like(sizes)
    variances, freedoms = np.full((2, len(thetas.values)), np.nan)
    undetermined = np.zeros(len(thetas.values), np.bool_)
    combined = [Errors._make(np.full((3, len(places)), [[0], [0], [np.nan]])) for places, _ in combinations]
    for items in filter(len, [np.flatnonzero(~wide), *np.flatnonzero(wide)[:, None]]):
        entries = thetas.places(items)
        some = problem if len(items) == problem.count else problem.take(items)
        algebra = BorderedMatrices(some) if wide[items[0]] else DenseMatrices(some)
        ranks[items], multiples, _, by_target = estimate(some, sandwich, algebra)
        if by_target:
            shares = (by_target.roots**2).sum(axis=2)
            freedoms[entries] = satterthwaite(shares, by_target.freedoms[some.thetas.owners])
        for (places, slopes), errors in zip(combinations, combined, strict=True):
            rows = np.flatnonzero(np.isin(thetas.owners[places[:, 0]], items))
            own = entries.searchsorted(places[rows])
            moving, owners = np.where(some.inside[own], slopes[rows], 0), some.thetas.owners[own[:, 0]]
            found = algebra.combine(own, moving)
            errors.variances[rows] = found * multiples[owners]
            errors.warnings[rows[np.isnan(found)]] = protocol.UNDETERMINED
            if by_target:
                shares = (np.einsum("nm,nmtk->ntk", moving, by_target.roots[own]) ** 2).sum(axis=2)
                errors.freedoms[rows] = satterthwaite(shares, by_target.freedoms[owners])
        lost, diagonal, whole = algebra.multiply_out()
        variances[entries] = np.where(lost, np.nan, diagonal * multiples[some.thetas.owners])
        undetermined[entries] = lost
        if len(whole):
            bases.scale_and_blank(whole, some.thetas.offsets, multiples, lost)
            matrices.values[slice(None) if some is problem else matrices.places(items)] = whole
    unknown = protocol.NO_FREEDOM if _has_errors(problem.loss, sandwich) else protocol.NOT_SMOOTH
    reasons = {
        protocol.FIXED: limits.low == limits.high,
        protocol.AT_BOUND: ~problem.inside,
        protocol.NOT_FINITE: (ranks == NO_RANK)[thetas.owners],
        protocol.UNDETERMINED: undetermined,
        unknown: np.isnan(variances),
    }
    warnings = np.select(list(reasons.values()), list(map(float, reasons)))
    for (places, slopes), errors in zip(combinations, combined, strict=True):
        of_entries = np.where(slopes != 0, warnings[places], 0)
        reasons = {
            protocol.NOT_FINITE: (of_entries == protocol.NOT_FINITE).any(axis=1)
            | ~np.isfinite(slopes).all(axis=1),
            protocol.UNDETERMINED: errors.warnings != 0,
            protocol.AT_BOUND: (of_entries == protocol.AT_BOUND).any(axis=1),
            protocol.FIXED: (warnings[places] == protocol.FIXED).all(axis=1),
            unknown: np.isnan(errors.variances),
        }
        errors.warnings[:] = np.select(list(reasons.values()), list(map(float, reasons)))
        errors.variances[errors.warnings != 0] = np.nan
    return Covariances(ranks, matrices, Errors(variances, warnings, freedoms), combined)
