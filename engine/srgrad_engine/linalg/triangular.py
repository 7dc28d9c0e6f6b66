"""The rows of an upper triangular factor T: finding them from TᵀT, and solving with them.

The elements are floats, or vectors with one problem in each lane. The `rows` may be only the first of T's,
and `columns` gives the place in a vector of each of their columns. A row with 0 on the diagonal is all 0.
"""

import math
from typing import Any

from srgrad_engine.arrays import Ints
from srgrad_engine.linalg.products import add_multiple
from srgrad_engine.native.jit import inlined
from srgrad_engine.native.vectors import Numbers, where
from srgrad_engine.native.views import unsigned, upwards
from srgrad_engine.vector.lanes import LANES


@inlined
def cholesky(rows: Numbers, least: float) -> None:
    """Turn rows of a symmetric matrix into those of its Cholesky factor.

    A row whose pivot is no more than `least` becomes 0.
    """
    width = rows.shape[1]
    for j in range(len(rows)):
        # A long row is worth vector instructions, and a short one is quicker in registers.
        long = width - j >= 2 * LANES
        for i in range(j if long else 0):
            add_multiple(rows[j], rows[i], -rows[i, j], j, width)
        for k in upwards(j, j if long else width):
            rest = rows[j, k]
            for i in range(j):
                rest -= rows[i, j] * rows[i, k]
            rows[j, k] = rest
        pivot, is_positive = rows[j, j], max(rows[j, j] - least, 0.0)
        inverse = where(is_positive, math.sqrt(pivot) * (1.0 / pivot), 0.0)
        for k in upwards(j, width):
            rows[j, k] *= inverse


@inlined
def substitute_forward(rows: Numbers, columns: Ints, vector: Numbers) -> Any:
    """Replace v by T⁻ᵀv, and return the sum of the squares of the rows' own entries of it."""
    squares = 0.0
    for j in range(len(rows)):
        entry = unsigned(columns[j])
        vector[entry] = solved = where(rows[j, j], vector[entry] * (1.0 / rows[j, j]), 0.0)
        squares += solved * solved
        for k in upwards(j + 1, len(columns)):
            vector[unsigned(columns[k])] -= rows[j, k] * solved
    return squares


@inlined
def substitute_back(rows: Numbers, columns: Ints, vector: Numbers) -> None:
    """Replace v by T⁻¹v."""
    for done in range(len(rows)):
        j = unsigned(len(rows) - 1 - done)
        rest = vector[unsigned(columns[j])]
        for k in upwards(len(rows) - done, len(columns)):
            rest -= rows[j, k] * vector[unsigned(columns[k])]
        vector[unsigned(columns[j])] = where(rows[j, j], rest * (1.0 / rows[j, j]), 0.0)
