"""The matrices behind the covariance of one item with many labels, in memory linear in their number."""

from typing import Any

import numpy as np
from scipy import sparse

from srgrad_engine.arrays import Flags, Floats, Ints, Records, offsets_of, runs
from srgrad_engine.backends.base import GRAM, QR, Query
from srgrad_engine.backends.cells import Blocks
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.evaluation.curvature import hessians_of_the_sum
from srgrad_engine.linalg.bordered import (
    BORDERED,
    factorise,
    find_dependence,
    front_of,
    order_border,
    room_length,
)
from srgrad_engine.linalg.householder import least_sine
from srgrad_engine.losses.loss import Head
from srgrad_engine.native.jit import FLAG, FLOAT, FLOATS, INTS, kernel, records
from srgrad_engine.native.views import copy_into, ints_in, keep_alive, vector_in
from srgrad_engine.problem import Problem

# The longest theta whose whole covariance is given.
LISTED_ENTRIES = 1000
# In a matrix with a diagonal of ones, a pivot below this is the rounding of its sums. A wide border has more.
_FLAT, _FLAT_IN_A_WIDE_BORDER = 1e-13, 5e-15
# A parameter with this share in a flat direction is undetermined.
_SHARE = 1e-5
_ROWS_AT_ONCE = 4096


@kernel(records(BORDERED), INTS, FLOATS, FLAG, FLOATS, FLOATS, FLOAT, short_loops=True)
def _factorise(
    systems: Records, tables: Ints, matrices: Floats, exact: bool, units: Floats, added: Floats, least: float
) -> tuple[Floats, Floats, Ints, Floats]:
    """Return the blocks' fronts, the border's triangle and entries, and the shares in the flat directions."""
    system, shares = systems[0], np.empty(len(units))
    system.room, memory = len(tables), np.zeros(len(tables) + room_length(system))
    copy_into(ints_in(memory, 0, len(tables)), tables)
    order_border(system, memory, units, 0.0)
    factorise(system, memory, matrices, exact, units, added, least)
    find_dependence(system, memory, units, 0.0, shares)
    triangle, border = front_of(system, memory, system.blocks)
    found = vector_in(memory, system.room, system.front_floats).copy(), triangle.copy(), border.copy(), shares
    keep_alive(memory)
    return found


class BorderedMatrices:
    """`Matrices` whose inverse is P + UGGᵀUᵀ.

    The sparse P inverts the blocks alone, and GGᵀ the border's Schur complement. The sparse U says how every
    entry follows the border.
    """

    def __init__(self, one: Problem) -> None:
        self._one, self._size = one, len(one.thetas.values)
        self._blocks = Blocks.of(one.backend, one.population)
        self._sparsity = self._blocks.sparsity(np.zeros(self._size, np.bool_))
        self._system = self._sparsity.record(0)
        self._exact = bool(self._system["can_be_exact"][0])
        self._design = self._by_cell(one.loss.design, QR if self._exact else GRAM)
        self._meat: Any = None

    def _by_cell(self, head: Head, mode: int) -> Floats:
        width = self._blocks.entries.shape[1] + 1
        return self._one.reduce(Query(head, BY_THETA, mode, by_cell=True)).values.reshape(-1, width, width)

    def _added(self, by_cell: Floats) -> Floats:
        """Add up a row for each cell to a vector that is laid out as theta is."""
        return np.asarray(np.bincount(self._blocks.entries.ravel(), by_cell.ravel(), self._size), np.float64)

    def column_squares(self) -> tuple[Floats, Floats]:
        squares = (self._design**2).sum(axis=1) if self._exact else np.diagonal(self._design, 0, 1, 2)
        return self._added(squares[:, :-1]), squares[:, -1].sum(keepdims=True)

    def _invert(self, matrices: Floats, exact: bool, units: Floats, diagonal: Floats) -> Ints:
        """Find P, U and G, and return the rank."""
        sparsity, height = self._sparsity, self._sparsity.block_size
        least = (
            least_sine(self._one.observations[0])
            if exact
            else max(_FLAT, _FLAT_IN_A_WIDE_BORDER * len(sparsity.order))
        )
        values, triangle, border, shares = _factorise(
            self._system,
            np.concatenate(sparsity.tables),
            matrices.ravel(),
            exact,
            units,
            diagonal * units**2,
            least,
        )
        widths, firsts = np.diff(sparsity.starts).repeat(height), sparsity.starts[:-1].repeat(height)
        offsets, columns = offsets_of(widths), sparsity.columns[runs(firsts, widths)]
        fronts = sparse.csr_array((values, columns, offsets), (len(widths), self._size))
        in_blocks = (offsets[:-1, None] + np.arange(height)).reshape(-1, height, height)
        pivots = np.append(np.diagonal(values[in_blocks], 0, 1, 2), np.diagonal(triangle))
        places = np.arange(len(in_blocks) + 1)
        inverses = sparse.bsr_array((_inverses(values[in_blocks]), places[:-1], places), (len(widths),) * 2)
        scaling = sparse.diags_array(units, format="csc")
        members = columns[in_blocks[:, 0]].ravel()
        root, self._pivoted = (scaling[:, members] @ inverses).tocsr(), np.zeros(self._size, np.bool_)
        self._pivoted[np.append(members, border)] = pivots != 0
        self._p, self._u = root @ root.T, (root @ fronts[:, border] - scaling[:, border]).tocsr()
        self._g, self._undetermined = _inverses(triangle), (abs(shares) > _SHARE) | (units == 0)
        return np.array([np.count_nonzero(pivots)])

    def invert_products(self, taken: Flags, diagonal: Floats, scale: Floats) -> Ints:
        return self._invert(self._design, self._exact, taken / scale, diagonal)

    def invert_hessian(self, taken: Flags, diagonal: Floats) -> tuple[Ints, Flags]:
        one, entries = self._one, self._blocks.entries
        on_cells = self._blocks.cells.population(one.population.trees, one.thetas.values[entries])
        hessians = hessians_of_the_sum(one.backend, on_cells, one.loss.informative)
        hessians = np.where(taken[entries][:, None] & taken[entries][..., None], hessians, 0)
        finite = np.isfinite(hessians.sum(keepdims=True)).ravel()
        sizes = abs(self._added(np.diagonal(hessians, 0, 1, 2)) + diagonal)
        # The directions that the design leaves open stay so, whatever the Hessian's rounding.
        units, undetermined = (
            np.where(finite & (sizes > 0) & self._pivoted, sizes**-0.5, 0),
            self._undetermined,
        )
        ranks = self._invert(np.pad(hessians, [(0, 0), (0, 1), (0, 1)]), False, units, diagonal)
        self._undetermined |= undetermined
        return ranks, finite

    def make_sandwich(self, taken: Flags, diagonal: Floats) -> None:
        rows, columns = np.broadcast_arrays(self._blocks.entries[..., None], self._blocks.entries[:, None])
        scores = np.where(
            taken[rows] & taken[columns], self._by_cell(self._one.loss.score, GRAM)[:, :-1, :-1], 0
        )
        meat = sparse.csr_array((scores.ravel(), (rows.ravel(), columns.ravel())), (self._size,) * 2)
        self._meat = meat + sparse.diags_array(diagonal)

    def multiply_out(self) -> tuple[Flags, Floats, Floats]:
        return self._undetermined, *self._of_combinations(sparse.eye_array(self._size, format="csr"), True)

    def combine(self, places: Ints, slopes: Floats) -> Floats:
        offsets = np.arange(len(places) + 1) * places.shape[1]
        combinations = sparse.csr_array((slopes.ravel(), places.ravel(), offsets), (len(places), self._size))
        undetermined = (self._undetermined[places] & (slopes != 0)).any(axis=1)
        return np.where(undetermined, np.nan, self._of_combinations(combinations, False)[0])

    def _of_combinations(self, combinations: Any, listed: bool) -> tuple[Floats, Floats]:
        """The variances of some sparse rows times theta and, if few are to be `listed`, their matrix."""
        half, u, g, meat = combinations @ self._p, combinations @ self._u, self._g, self._meat
        p = half @ (combinations.T if meat is None else meat @ half.T)
        if meat is not None:
            cross, inner = half @ meat @ self._u, g.T @ ((self._u.T @ meat @ self._u) @ g)
        variances, whole = p.diagonal(), np.empty(0)
        for first in range(0, len(variances), _ROWS_AT_ONCE):
            self._one.backend.deadline.check()
            some = slice(first, first + _ROWS_AT_ONCE)
            # These rows of the covariance are those of p, and the symmetric part of left·rightᵀ.
            right = u[some] @ g
            left = right if meat is None else right @ inner + 2 * (cross[some] @ g)
            variances[some] += np.einsum("ij,ij->i", left, right)
        if listed and len(variances) <= LISTED_ENTRIES:
            whole = p.toarray() + left @ right.T
            whole = (whole + whole.T) / 2
        return variances, whole.ravel()


def _inverses(triangles: Floats) -> Floats:
    """Invert a triangular matrix, or each of a stack, leaving out the rows and columns with a pivot of 0."""
    lost = np.eye(triangles.shape[-1]) * (triangles == 0)
    inverses: Floats = (
        np.linalg.inv(triangles + lost) * (np.diagonal(triangles, 0, -2, -1) != 0)[..., None, :]
    )
    return inverses
