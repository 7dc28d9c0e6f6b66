"""The matrices behind a covariance, for items with few enough parameters to hold them whole.

Everything is computed in a basis in which the Jacobian's columns are orthonormal. So neither a parameter's
units nor an offset in the data, as of a date, costs more digits than the Jacobian itself has lost.
"""

from collections.abc import Iterator

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import QR, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.evaluation.curvature import sum_hessian_times
from srgrad_engine.linalg.householder import least_sine
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty import bases

# The Hessian's eigenvalues in the orthonormal basis are near 1, or rounding.
_FLAT = 1e-10
# A parameter with this share in a flat direction is undetermined; rounding gives the others far less.
_SHARE = 1e-7
# So is a function of the parameters that changes by this share along one.
_OPEN_SHARE = 1e-6


class DenseMatrices:
    """`Matrices` in which each item's inverse is root·rootᵀ, but for the `flat` directions.

    Both are square, and flattened. A flat direction is a column of length 1 in parameters multiplied by
    `scale`, and the other columns are 0.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, sizes = problem, problem.thetas.lengths
        self._triangles = problem.reduce(Query(problem.loss.design, BY_THETA, QR)).values
        self._ranks = np.empty(problem.count, np.int64)
        self.roots, self.flat = Ragged.zeros(sizes**2), Ragged.zeros(sizes**2)

    def column_squares(self) -> tuple[Floats, Floats]:
        thetas = self._problem.thetas
        of_the_jacobian, of_the_residuals = np.zeros(len(thetas.values)), np.zeros(len(thetas))
        bases.column_squares(self._triangles, thetas.offsets, of_the_jacobian, of_the_residuals)
        return of_the_jacobian, of_the_residuals

    def invert_products(self, taken: Flags, diagonal: Floats, scale: Floats) -> Ints:
        self.scale, least = scale, least_sine(self._problem.observations)
        given = self._triangles, self._problem.thetas.offsets, taken, np.sqrt(diagonal), scale, least
        bases.find_bases(*given, self._ranks, self.roots.values, self.flat.values)
        return self._ranks

    def by_size(self) -> Iterator[tuple[Ints, Problem, Ints, Ints]]:
        """For each length of theta: its items, their problem, and the places of their entries and roots."""
        thetas = self._problem.thetas
        for size in np.unique(thetas.lengths).tolist():
            items = np.flatnonzero(thetas.lengths == size)
            entries = thetas.places(items).reshape(len(items), size)
            yield (
                items,
                self._problem.take(items),
                entries,
                self.roots.places(items).reshape(*entries.shape, size),
            )

    def invert_hessian(self, taken: Flags, diagonal: Floats) -> tuple[Ints, Flags]:
        finite = np.empty(len(self._ranks), np.bool_)
        for items, some, entries, places in self.by_size():
            basis, kept = self.roots.values[places], np.arange(entries.shape[1]) < self._ranks[items, None]
            products = sum_hessian_times(some.backend, some.population, some.loss.informative, basis.mT)
            products = np.where(taken[entries][:, None], products, 0) + basis.mT * diagonal[entries][:, None]
            curvature = np.where(kept[..., None], products, 0) @ basis
            finite[items] = np.isfinite(curvature).all(axis=(1, 2))
            roots, flat, lost = _inverse_roots(np.where(finite[items, None, None], curvature, 0), kept)
            flat = self.scale[entries][..., None] * (basis @ flat)
            lengths = np.linalg.norm(flat, axis=1, keepdims=True)
            # The directions without curvature come first, where the basis has left `flat` empty.
            self.flat.values[places] += flat / np.where(lengths > 0, lengths, 1)
            self.roots.values[places] = basis @ roots
            self._ranks[items] -= lost
        return self._ranks, finite

    def make_sandwich(self, taken: Flags, diagonal: Floats) -> None:
        for _, some, entries, places in self.by_size():
            count, size = entries.shape
            scores = some.reduce(Query(some.loss.score, BY_THETA, QR)).values.reshape(
                count, size + 1, size + 1
            )
            scores = np.where(taken[entries][:, None], scores[:, :-1, :-1], 0)
            if diagonal.any():
                priors = np.eye(size) * np.sqrt(diagonal[entries])[:, None]
                scores = np.linalg.qr(np.concatenate([scores, priors], axis=1)).R
            roots = self.roots.values[places]
            self.roots.values[places] = roots @ (scores @ roots).mT

    def multiply_out(self) -> tuple[Flags, Floats, Floats]:
        thetas, whole = self._problem.thetas, np.empty_like(self.roots.values)
        variances, shares = np.empty((2, len(thetas.values)))
        bases.multiply_out(self.roots.values, self.flat.values, thetas.offsets, whole, variances, shares)
        return shares > _SHARE**2, variances, whole

    def combine(self, places: Ints, slopes: Floats) -> Floats:
        thetas, variances = self._problem.thetas, np.empty(len(places))
        owners = thetas.owners[places[:, 0]]
        for size in np.unique(thetas.lengths[owners]).tolist():
            some = np.flatnonzero(thetas.lengths[owners] == size)
            entries = places[some] - thetas.offsets[owners[some], None]
            rows = (self.roots.offsets[owners[some], None] + size * entries)[..., None] + np.arange(size)
            variances[some] = along(
                slopes[some], self.scale[places[some]], self.roots.values[rows], self.flat.values[rows]
            )
        return variances


def along(slopes: Floats, scale: Floats, roots: Floats, flat: Floats) -> Floats:
    """The variance along each row of `slopes`, given its entries' rows of the two matrices.

    It is NaN where the row has a share in a flat direction.
    """
    scaled = (slopes / scale)[:, None]
    determined = ((scaled @ flat) ** 2).sum(axis=(1, 2)) <= _OPEN_SHARE**2 * (scaled**2).sum(axis=(1, 2))
    return np.where(determined, ((slopes[:, None] @ roots) ** 2).sum(axis=(1, 2)), np.nan)


def _inverse_roots(curvatures: Floats, kept: Flags) -> tuple[Floats, Floats, Ints]:
    """Find a root of each inverse, the `kept` directions without positive curvature, and their number."""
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
