"""From the triangular factors of Jacobians to bases in which their columns are orthonormal, and back.

Each item has a square matrix as wide as its theta is long, and these lie end to end, row after row. They are
too small and too many for a call of LAPACK each.
"""

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.native.jit import FLAGS, FLOATS, INTS, inlined, kernel
from srgrad_engine.native.views import fill, matrix_in, vector_in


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
def _add_multiple(target: Floats, source: Floats, amount: float, first: int) -> None:
    # An unsigned index needs no test of its sign, which would keep the loop from being vectorised.
    for at in range(np.uint64(first), np.uint64(len(target))):
        target[at] += amount * source[at]


@inlined
def _dot(a: Floats, b: Floats, first: int) -> float:
    total = 0.0
    for at in range(first, len(a)):
        total += a[at] * b[at]
    return total


@inlined
def _reveal_rank(columns: Floats, order: Ints, least: float) -> int:
    """Householder QR in place, always of the longest column that is left, while one is longer than `least`.

    `columns` is the matrix transposed, and `order` lists them as they were taken. Gives how many were.
    """
    for rank in range(len(columns)):
        longest, square = rank, 0.0
        for j in range(rank, len(columns)):
            own = _dot(columns[order[j]], columns[order[j]], rank)
            if own > square:
                longest, square = j, own
        if not square > least**2:
            return rank
        order[rank], order[longest] = order[longest], order[rank]
        pivot = columns[order[rank]]
        diagonal = -np.copysign(np.sqrt(square), pivot[rank])
        pivot[rank] -= diagonal
        for j in range(rank + 1, len(columns)):
            other = columns[order[j]]
            _add_multiple(other, pivot, _dot(pivot, other, rank) / (diagonal * pivot[rank]), rank)
        pivot[rank] = diagonal
    return len(columns)


@inlined
def _directions(columns: Floats, order: Ints, rank: int, directions: Floats) -> None:
    """Fill each row with a direction. The matrix turns the first `rank` into orthonormal vectors.

    It turns the others into 0. Those have length 1, and are at right angles to all the rest.
    """
    for j in range(len(columns)):
        column, own = columns[order[j]], directions[j]
        fill(own, 0.0)
        own[order[j]] = 1.0
        for k in range(min(j, rank)):
            _add_multiple(own, directions[k], -column[k], 0)
        for at in range(len(own) if j < rank else 0):
            own[at] /= column[j]
    for j in range(rank, len(columns)):
        flat = directions[j]
        length = np.sqrt(_dot(flat, flat, 0))
        for at in range(len(flat)):
            flat[at] /= length
        for k in range(len(columns)):
            if k < rank or k > j:
                _add_multiple(directions[k], flat, -_dot(directions[k], flat, 0), 0)


@kernel(FLOATS, INTS, FLAGS, FLOATS, FLOATS, FLOATS, INTS, FLOATS, FLOATS)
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
    scratch, order = np.empty(3 * largest**2), np.empty(largest, np.int64)
    read = written = 0
    for item in range(len(ranks)):
        first, size = offsets[item], offsets[item + 1] - offsets[item]
        triangle, height = matrix_in(triangles, read, size + 1, size + 1), size
        for j in range(size):
            order[j], height = j, 2 * size if diagonals[first + j] else height
        columns, directions = matrix_in(scratch, size**2, size, height), matrix_in(scratch, 0, size, size)
        fill(vector_in(columns, 0, columns.size), 0.0)
        for j in range(size):
            for row in range(j + 1 if taken[first + j] else 0):
                columns[j, row] = triangle[row, j] / scale[first + j]
            if diagonals[first + j]:
                columns[j, size + j] = diagonals[first + j] / scale[first + j]
        ranks[item] = rank = _reveal_rank(columns, order, least[item])
        _directions(columns, order, rank, directions)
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
    """Each root·rootᵀ, its diagonal, and each parameter's squared share in the flat directions."""
    at = 0
    for item in range(len(offsets) - 1):
        first, size = offsets[item], offsets[item + 1] - offsets[item]
        root, flat = matrix_in(roots, at, size, size), matrix_in(flats, at, size, size)
        matrix = matrix_in(matrices, at, size, size)
        for i in range(size):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = _dot(root[i], root[j], 0)
            variances[first + i], shares[first + i] = matrix[i, i], _dot(flat[i], flat[i], 0)
        at += size**2


@kernel(FLOATS, INTS, FLAGS, short_loops=True)
def blank_out(matrices: Floats, offsets: Ints, lost: Flags) -> None:
    """Put NaN in the rows and columns of the `lost` parameters."""
    at = 0
    for item in range(len(offsets) - 1):
        for row in range(offsets[item], offsets[item + 1]):
            for column in range(offsets[item], offsets[item + 1]):
                matrices[at] = np.nan if lost[row] | lost[column] else matrices[at]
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
