"""QR factorisation by Householder reflections, of rows that are stacked under a triangle.

The rows come transposed, as `columns`. They are destroyed, and up to LANES floats past their end are read.
"""

from typing import Any

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.linalg.products import add_four_products, add_multiple, add_products, total_of
from srgrad_engine.native.addresses import address_at, address_in, floats_at, on_the_stack
from srgrad_engine.native.jit import FLOAT, INT, inlined, inner_on_views, kernel
from srgrad_engine.native.loops import SUM_LANES
from srgrad_engine.native.views import fill, matrix_in, vector_in

_FOUR_SUMS = 4 * SUM_LANES


@inlined
def _dots(columns: Floats, j: int, first: int, stop: int, rows: int, sums: Floats) -> None:
    """Find the running sums of column j times each of the four from `first` on that come before `stop`."""
    column, stride = address_in(columns[j]), columns.strides[0]
    other = column + stride * (first - j)
    fill(sums, 0.0)
    if first + 4 <= stop:
        others = other, other + stride, other + 2 * stride, other + 3 * stride
        add_four_products(address_in(sums), column, -1, others, (-1, -1, -1, -1), rows)
        return
    for at in range(stop - first):
        add_products(address_at(sums, SUM_LANES * at), column, -1, other + stride * at, -1, rows)


@inlined
def reflect(triangle: Floats, j: int, columns: Floats, rows: int, least: float) -> None:
    """Apply the Householder reflection that folds column j of the rows into the triangle's row j.

    A column that is not finite gets NaN on the diagonal, and one that is no longer than `least` gets 0.
    Neither changes the other columns.
    """
    sums, width = floats_at(on_the_stack(_FOUR_SUMS), _FOUR_SUMS), triangle.shape[1]
    _dots(columns, j, j, width, rows, sums)
    below = total_of(sums)
    length = np.sqrt(triangle[j, j] ** 2 + below)
    if not least < length < np.inf:
        triangle[j, j] = 0.0 if length <= least else np.nan
    if below == 0 or not least < length < np.inf:
        return
    diagonal = -np.copysign(length, triangle[j, j])
    lead = triangle[j, j] - diagonal
    triangle[j, j], by_diagonal, by_lead = diagonal, 1 / diagonal, 1 / lead
    for k in range(j + 1, width):
        at = (k - j) % 4
        if at == 0:
            _dots(columns, j, k, width, rows, sums)
        dot = total_of(vector_in(sums, SUM_LANES * at, SUM_LANES))
        amount = (lead * triangle[j, k] + dot) * by_diagonal * by_lead
        triangle[j, k] += amount * lead
        add_multiple(columns[k], columns[j], amount, 0, rows)


@inner_on_views
def absorb(triangle: Floats, columns: Floats, rows: int, least: float) -> None:
    """Make `triangle` the R of itself stacked on the rows.

    If it has fewer rows than columns, the later `columns` are left with what the earlier cannot explain.
    """
    for j in range(len(triangle)):
        reflect(triangle, j, columns, rows, least)


@inlined
def least_sine(rows: Any) -> Any:
    """The sine of a column's angle to the others below which QR on so many rows sees only rounding."""
    return 2.0**-52 * (50 + np.sqrt(rows) / 2)


@kernel(FLOAT[:, :, ::1], INT, short_loops=True)
def triangulate(stack: Floats, rows: int) -> Floats:
    """Find the R of each of a stack of matrices, which are laid out as `absorb` takes its columns."""
    count, width, length = stack.shape
    triangles = np.zeros((count, width, width))
    for at in range(count):
        triangle = matrix_in(triangles, at * width**2, width, width)
        absorb(triangle, matrix_in(stack, at * width * length, width, length), rows, 0.0)
    return triangles
