"""From the triangular factors of Jacobians to bases in which their columns are orthonormal, and back.

Each item has a square matrix as wide as its theta is long, and these lie end to end, row after row.
"""

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.linalg.householder import reflect
from srgrad_engine.linalg.products import add_multiple
from srgrad_engine.native.jit import FLAGS, FLOATS, INTS, inlined, kernel
from srgrad_engine.native.views import fill, matrix_in, vector_in
from srgrad_engine.vector.lanes import LANES


@kernel(FLOATS, INTS, FLOATS, FLOATS, short_loops=True)
def column_squares(triangles: Floats, offsets: Ints, of_the_jacobian: Floats, of_the_values: Floats) -> None:
    """Add the sums of the squares of the columns of each [J r], from its R. `offsets` are the thetas'."""
    at = 0
    for item in range(len(of_the_values)):
        size = offsets[item + 1] - offsets[item]
        triangle = matrix_in(triangles, at, size + 1, size + 1)
        for row in range(size + 1):
            for column in range(row, size):
                of_the_jacobian[offsets[item] + column] += triangle[row, column] ** 2
            of_the_values[item] += triangle[row, size] ** 2
        at += triangle.size


@inlined
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@inlined
def _reveal_rank(triangle: Floats, columns: Floats, order: Ints, least: float) -> int:
    """Find R by QR, always of the longest column that is left, while one is longer than `least`.

    `columns` is the matrix transposed, and `order` lists them as they were taken. Returns how many were.
    """
    for rank in range(len(columns)):
        longest, square = rank, 0.0
        for j in range(rank, len(columns)):
            candidate = _dot(columns[j], columns[j])
            if candidate > square:
                longest, square = j, candidate
        if not square > least**2:
            return rank
        order[rank], order[longest] = order[longest], order[rank]
        for row in range(columns.shape[1]):
            columns[rank, row], columns[longest, row] = columns[longest, row], columns[rank, row]
        for row in range(rank):
            triangle[row, rank], triangle[row, longest] = triangle[row, longest], triangle[row, rank]
        reflect(triangle, rank, columns, columns.shape[1], 0.0)
    return len(columns)


@inlined
def _directions(triangle: Floats, order: Ints, rank: int, directions: Floats) -> None:
    """Fill each row with a direction. The factorised matrix turns the first `rank` into orthonormal vectors.

    It turns the others into 0. Those have length 1, and are at right angles to all the rest.
    """
    size = len(triangle)
    for j in range(size):
        directions[j, order[j]] = 1.0
        for k in range(min(j, rank)):
            add_multiple(directions[j], directions[k], -triangle[k, j], 0, size)
        for at in range(size if j < rank else 0):
            directions[j, at] /= triangle[j, j]
    for j in range(rank, size):
        flat = directions[j]
        length = np.sqrt(_dot(flat, flat))
        for at in range(len(flat)):
            flat[at] /= length
        for k in range(size):
            if k < rank or k > j:
                add_multiple(directions[k], flat, -_dot(directions[k], flat), 0, size)


@kernel(FLOATS, INTS, FLAGS, FLOATS, FLOATS, FLOATS, INTS, FLOATS, FLOATS, short_loops=True)
def find_bases(
    triangles: Floats,
    offsets: Ints,
    taken: Flags,
    diagonals: Floats,
    scale: Floats,
    least: Floats,
    ranks: Ints,
    bases: Floats,
    flats: Floats,
) -> None:
    """Find the rank, the basis and the flat directions of each Jacobian.

    Its `taken` columns are stacked on the `diagonals`, and divided by `scale`. The basis fills the first
    `rank` columns of its matrix, in the parameters' own units, and the flat ones fill the last of theirs.
    """
    largest = 0
    for item in range(len(ranks)):
        largest = max(largest, offsets[item + 1] - offsets[item])
    scratch, order = np.empty(4 * largest**2 + LANES), np.empty(largest, np.int64)
    read = written = 0
    for item in range(len(ranks)):
        first, size = offsets[item], offsets[item + 1] - offsets[item]
        triangle, height = matrix_in(triangles, read, size + 1, size + 1), size
        for j in range(size):
            order[j], height = j, 2 * size if diagonals[first + j] else height
        directions, pivoted = matrix_in(scratch, 0, size, size), matrix_in(scratch, size**2, size, size)
        columns = matrix_in(scratch, 2 * size**2, size, height)
        fill(vector_in(scratch, 0, 2 * size**2 + columns.size), 0.0)
        for j in range(size):
            for row in range(j + 1 if taken[first + j] else 0):
                columns[j, row] = triangle[row, j] / scale[first + j]
            if diagonals[first + j]:
                columns[j, size + j] = diagonals[first + j] / scale[first + j]
        ranks[item] = rank = _reveal_rank(pivoted, columns, order, least[item])
        _directions(pivoted, order, rank, directions)
        for index in range(size):
            for j in range(rank):
                bases[written + j] = directions[j, index] / scale[first + index]
            for j in range(rank, size):
                flats[written + j] = directions[j, index]
            written += size
        read += triangle.size


@kernel(FLOATS, FLOATS, INTS, FLOATS, FLOATS, FLOATS, short_loops=True)
def multiply_out(
    roots: Floats, flats: Floats, offsets: Ints, matrices: Floats, variances: Floats, shares: Floats
) -> None:
    """Compute each root·rootᵀ, its diagonal, and each parameter's squared share in the flat directions."""
    at = 0
    for item in range(len(offsets) - 1):
        first, size = offsets[item], offsets[item + 1] - offsets[item]
        root, flat = matrix_in(roots, at, size, size), matrix_in(flats, at, size, size)
        matrix = matrix_in(matrices, at, size, size)
        for i in range(size):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = _dot(root[i], root[j])
            variances[first + i], shares[first + i] = matrix[i, i], _dot(flat[i], flat[i])
        at += size**2


@kernel(FLOATS, INTS, FLOATS, FLAGS, short_loops=True)
def scale_and_blank(matrices: Floats, offsets: Ints, multiples: Floats, lost: Flags) -> None:
    """Multiply each matrix by its multiple, and put NaN in the rows and columns of `lost` parameters."""
    at = 0
    for item in range(len(offsets) - 1):
        for row in range(offsets[item], offsets[item + 1]):
            for column in range(offsets[item], offsets[item + 1]):
                matrices[at] = np.nan if lost[row] | lost[column] else matrices[at] * multiples[item]
                at += 1


@kernel(FLOATS, INTS, FLOATS, INTS, short_loops=True)
def correlate(matrices: Floats, firsts: Ints, errors: Floats, offsets: Ints) -> None:
    """Turn covariances into correlations. Each matrix begins at one of the `firsts`, and may be left out."""
    for item in range(len(offsets) - 1):
        at = firsts[item]
        for row in range(offsets[item], offsets[item + 1] if firsts[item + 1] > at else 0):
            for column in range(offsets[item], offsets[item + 1]):
                ratio = matrices[at] / (errors[row] * errors[column])
                matrices[at] = (
                    np.rint(ratio) if row == column else np.sign(ratio) if abs(ratio) > 1 else ratio
                )
                at += 1
