"""The curvature of a model with parameters for each label, in time and memory linear in the labels.

The parameters of the largest category form a block for each label. All the others are the border, and a
Schur complement eliminates the blocks from it. Matrices come as one small one for each cell.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import Backend, Query
from srgrad_engine.backends.cells import cells_and_entries
from srgrad_engine.population import Population

# Eigenvalues of a matrix with a diagonal of ones: below this, one is the rounding of its sums.
_FLAT = 1e-13
_SHARE = 1e-5
_ROWS_AT_ONCE = 4096


class Layout:
    """One item's cells, and the places of their parameters in its theta."""

    def __init__(self, backend: Backend, one: Population) -> None:
        self.backend = backend
        self.tree = one.trees[0]
        self.size = len(one.thetas.values)
        self.cells, self.entries = cells_and_entries(backend, one, 0, self.size)
        assert self.tree.spread is not None
        spread, written = self.tree.spread, self.entries.shape[1]
        category, count = next(iter(spread.label_counts.items()))
        # `own` marks the written parameters that are in the blocks. `blocks` has each label's entries.
        self.own = np.isin(np.arange(written), np.flatnonzero(np.array(spread.categories) == category))
        self.labels = self.cells.codes[category]
        self.blocks = (self.entries[0, self.own] - self.labels[0]) + np.arange(count)[:, None]
        in_border = np.ones(self.size, np.bool_)
        in_border[self.blocks] = False
        self.border = np.flatnonzero(in_border)
        # For the entries of the cells' matrices that fall in the blocks, the corner or the coupling of the
        # two: where each is among those matrices, and where it belongs.
        width, border = self.blocks.shape[1], len(self.border)
        rows = (width * self.labels[:, None] + np.arange(width))[:, :, None]
        places = (np.cumsum(in_border) - 1)[self.entries[:, ~self.own]]
        sources = np.arange(self.entries.size * written).reshape(-1, written, written)
        own, shared = sources[:, self.own], sources[:, ~self.own]
        self.to_blocks = own[:, :, self.own].ravel(), (width * rows + np.arange(width)).ravel()
        self.to_corner = (
            shared[:, :, ~self.own].ravel(),
            (border * places[:, :, None] + places[:, None]).ravel(),
        )
        self.to_coupling = own[:, :, ~self.own].ravel(), (border * rows + places[:, None]).ravel()
        # The row and column in the whole matrix of every entry.
        self.rows = np.repeat(self.entries.ravel(), written)
        self.columns = np.tile(self.entries, written).ravel()

    def on_cells(self, theta: Floats) -> Population:
        return self.cells.population([self.tree], theta[self.entries])

    def answers(self, theta: Floats, query: Query) -> Floats:
        """A row for each cell."""
        found: Ragged = self.backend.reduce(self.on_cells(theta), query._replace(cells=True))
        return found.values.reshape(len(self.entries), -1)

    def added(self, by_cell: Floats) -> Floats:
        """From a vector for each cell, to one laid out as theta is."""
        return _sums(self.entries, by_cell, self.size)

    def diagonal(self, matrices: Floats) -> Floats:
        return self.added(np.diagonal(matrices, axis1=1, axis2=2))

    def times(self, matrices: Floats, vector: Floats) -> Floats:
        return _sums(self.rows, matrices.ravel() * vector[self.columns], self.size)

    def whole(self, matrices: Floats) -> Any:
        """As one sparse matrix."""
        return sparse.csr_array((matrices.ravel(), (self.rows, self.columns)), (self.size, self.size))


def _sums(places: Ints, values: Floats, length: int) -> Floats:
    return np.asarray(np.bincount(places.ravel(), values.ravel(), length), np.float64)


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _block_diagonal(blocks: Floats) -> Any:
    places = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, places[:-1], places), (blocks.size // blocks.shape[1],) * 2)


class Inverse(NamedTuple):
    """Of a bordered matrix. `matrix` is there only if it was asked for."""

    rank: int
    undetermined: Flags
    variances: Floats
    matrix: Floats | None


class Bordered:
    """The sum of the cells' matrices and a diagonal, on the `free` entries, scaled to a diagonal of ones."""

    def __init__(self, layout: Layout, matrices: Floats, diagonal: Floats, free: Flags) -> None:
        self._layout = layout
        (count, width), border = layout.blocks.shape, len(layout.border)
        total = layout.diagonal(matrices) + diagonal
        self._free = free & (total > 0)
        self._scale = np.where(self._free, 1 / np.sqrt(total), 0)
        both = self._scale[layout.rows] * self._scale[layout.columns]
        scaled = np.where(both != 0, matrices.ravel() * both, 0)
        extra = np.where(self._free, diagonal / total, 1)

        def gathered(route: tuple[Ints, Ints], *shape: int) -> Floats:
            return _sums(route[1], scaled[route[0]], math.prod(shape)).reshape(shape)

        self._blocks = gathered(layout.to_blocks, count, width, width)
        self._blocks.reshape(count, -1)[:, :: width + 1] += extra[layout.blocks]
        self._corner = gathered(layout.to_corner, border, border) + np.diag(extra[layout.border])
        sources, targets = layout.to_coupling
        self._coupling: Any
        if count * width * border <= 8 * len(sources):
            self._coupling = gathered(layout.to_coupling, count * width, border)
        else:
            self._coupling = sparse.csr_array(
                (scaled[sources], divmod(targets, border)), (count * width, border)
            )

    def _eliminated(self, inverses: Floats) -> tuple[Any, Floats]:
        """How the blocks follow the border, and the border's Schur complement."""
        if isinstance(self._coupling, np.ndarray):
            by_label = self._coupling.reshape(*inverses.shape[:2], len(self._corner))
            following = np.einsum("lij,ljb->lib", inverses, by_label).reshape(self._coupling.shape)
        else:
            following = _block_diagonal(inverses) @ self._coupling
        return following, self._corner - _dense(self._coupling.T @ following)

    def solve(self, vector: Floats) -> Floats:
        """With a small ridge, so that redundant parameters stay where they are."""
        layout, width = self._layout, self._blocks.shape[1]
        ridged = self._blocks + _FLAT * np.eye(width)
        inverses = np.asarray(1 / ridged if width == 1 else np.linalg.inv(ridged), np.float64)
        following, complement = self._eliminated(inverses)
        scaled = np.where(self._free, vector * self._scale, 0)
        solution = np.empty(layout.size)
        rest = scaled[layout.border] - following.T @ scaled[layout.blocks].ravel()
        solution[layout.border] = np.linalg.solve(complement + _FLAT * np.eye(len(rest)), rest)
        alone = np.einsum("lij,lj->li", inverses, scaled[layout.blocks])
        solution[layout.blocks] = alone - (following @ solution[layout.border]).reshape(alone.shape)
        return solution * self._scale

    def rank(self, least: float = _FLAT) -> int:
        """The number of directions whose curvature is above the `least`."""
        inverses, _, lost = _pseudo_inverses(self._blocks, least)
        lost += _pseudo_inverses(self._eliminated(inverses)[1][None], 10 * least)[2]
        return int(self._free.sum()) - lost

    def inverse(self, meat: Any = None, whole: bool = False, least: float = _FLAT) -> Inverse:
        """H⁻¹ or, with a sparse matrix M laid out as theta is, H⁻¹MH⁻¹.

        H⁻¹ = P + UVUᵀ, where P inverts the blocks alone and V the Schur complement. Directions whose
        curvature is below the `least` are left out, and the entries along them are undetermined.
        """
        layout = self._layout
        order = np.append(self._layout.blocks, self._layout.border)
        inverses, flat_in_blocks, lost = _pseudo_inverses(self._blocks, least)
        following, complement = self._eliminated(inverses)
        [v], [flat], lost_in_border = _pseudo_inverses(complement[None], 10 * least)
        border = len(v)
        u = sparse.vstack([sparse.csr_array(following), -sparse.eye_array(border)], format="csr")
        p = sparse.block_diag([_block_diagonal(inverses), sparse.csr_array((border, border))], format="csr")
        cross = None
        if meat is not None:
            scale = sparse.diags_array(self._scale)
            meat = (scale @ meat @ scale).tocsr()[order][:, order]
            cross, first, p = p @ meat @ u, v, p @ meat @ p
            v = v @ _dense(u.T @ meat @ u) @ v
        variances = p.diagonal()
        undetermined = np.append(np.abs(flat_in_blocks).max(axis=2) > _SHARE, [False] * border) > 0
        flat = flat[:, flat.any(axis=0)]
        for start in range(0, layout.size, _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            left = u[some] @ v if cross is None else u[some] @ v + 2 * (cross[some] @ first)
            variances[some] += u[some].multiply(left).sum(axis=1)
            undetermined[some] |= (np.abs(u[some] @ flat) > _SHARE / np.sqrt(layout.size)).any(axis=1)
        back, matrix = np.argsort(order), None
        if whole:
            sides = 0 if cross is None else u @ (cross @ first).T
            matrix = (_dense(p) + u @ (u @ v).T + sides + np.transpose(sides))[back][:, back]
            matrix *= self._scale * self._scale[:, None]
        rank = int(self._free.sum()) - lost - lost_in_border
        return Inverse(rank, undetermined[back] | ~self._free, variances[back] * self._scale**2, matrix)


def _pseudo_inverses(matrices: Floats, least: float) -> tuple[Floats, Floats, int]:
    """Also gives the directions that were left out, as columns, and their number."""
    values, vectors = (
        (matrices[:, 0], np.ones_like(matrices)) if matrices.shape[1] == 1 else np.linalg.eigh(matrices)
    )
    kept = values > least
    inverses = (vectors * np.where(kept, 1 / values, 0)[:, None]) @ vectors.mT
    return inverses, vectors * ~kept[:, None], int((~kept).sum())
