"""The residuals as a linear function of the step, and that function as a triangular system."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.native.views import copy_into, fill, ints_in, matrix_in, vector_in
from srgrad_engine.optimizers.protocol import EPSILON, Vectors
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR

# Added to the diagonal of JᵀJ in proportion, so that redundant parameters leave it positive definite.
RIDGE = 1e-10


class Model(NamedTuple):
    """The residuals r and their Jacobian J at one theta.

    `matrix` is [J r]ᵀ[J r] or, for an exact model, the R of the QR factorisation of [J r].
    `norms` are those of J's columns and then of r, and `gradient` is Jᵀr and then rᵀr.
    """

    matrix: Floats
    norms: Floats
    gradient: Floats


class System(NamedTuple):
    """Room for the problem of minimising ‖Tu + z‖, whose unknowns are the first entries of `free`.

    T is in `triangle`, with z in the column after it. Each column of J is scaled to length 1, so the
    diagonal holds the sine of its angle to those before it. `spare` and `below` are scratch.
    """

    free: Ints
    triangle: Floats
    spare: Floats
    below: Floats


@inlined
def model_in(memory: Floats, at: int, width: int) -> Model:
    """It takes width·(width + 2) floats."""
    matrix = matrix_in(memory, at + 2 * width, width, width)
    return Model(matrix, vector_in(memory, at, width), vector_in(memory, at + width, width))


@inlined
def system_in(memory: Floats, at: int, width: int) -> System:
    """It takes width·(3·width + 1) floats."""
    return System(
        ints_in(memory, at, width),
        matrix_in(memory, at + width, width, width),
        matrix_in(memory, at + width * (width + 1), width, width),
        matrix_in(memory, at + width * (2 * width + 1), width, width),
    )


@inner_on_views
def _rotate_into(triangle: Floats, row: Floats) -> None:
    """Take one more row into a triangle, by Givens rotations. A column that is not finite takes no part."""
    for j in range(len(triangle)):
        length = np.sqrt(triangle[j, j] ** 2 + row[j] ** 2)
        if row[j] != 0 and length > 0:
            cosine, sine = triangle[j, j] / length, row[j] / length
            for k in range(j, len(triangle)):
                above = triangle[j, k]
                triangle[j, k] = cosine * above + sine * row[k]
                row[k] = cosine * row[k] - sine * above


@inner_on_views
def _add_priors(vectors: Vectors, exact: bool, matrix: Floats, row: Floats) -> None:
    """Each prior is one more residual. `row` is scratch."""
    for index in range(len(matrix) - 1):
        root = np.sqrt(vectors.precisions[index])
        if root == 0:
            continue
        fill(row, 0.0)
        row[index], row[-1] = root, root * (vectors.point[index] - vectors.means[index])
        if exact:
            _rotate_into(matrix, row)
            continue
        for j in (index, len(matrix) - 1):
            for k in (index, len(matrix) - 1):
                matrix[j, k] += row[j] * row[k]


@inlined
def read_model(fit: Record, vectors: Vectors, exact: bool, model: Model) -> None:
    """From the answer to TRIANGLE, if `exact`, or else to PRODUCTS."""
    matrix = model.matrix
    copy_into(vector_in(matrix, 0, matrix.size), vectors.answer)
    if fit.has_priors:
        _add_priors(vectors, exact, matrix, model.norms)
    for column in range(len(matrix)):
        square, slope = matrix[column, column], matrix[column, -1]
        if exact and np.isnan(square):
            fill(matrix[column], 0.0)
        elif exact:
            square = slope = 0.0
            for row in range(column + 1):
                square += matrix[row, column] ** 2
                slope += matrix[row, column] * matrix[row, -1]
        model.norms[column], model.gradient[column] = np.sqrt(square), slope


@inlined
def has_slope(model: Model, index: int) -> bool:
    return bool(0 < model.norms[index] < np.inf)


@inlined
def _row_times(model: Model, row: int, step: Floats) -> float:
    total = 0.0
    for column in range(len(step)):
        if step[column] != 0:
            total += model.matrix[row, column] * step[column]
    return total


@inlined
def gain(model: Model, exact: bool, step: Floats) -> float:
    """By how much the model says that a step lowers the sum of squares."""
    total = 0.0
    for row in range(len(step)):
        if exact:
            moved = _row_times(model, row, step)
            total -= moved * (moved + 2 * model.matrix[row, -1])
        elif step[row] != 0:
            total -= step[row] * (_row_times(model, row, step) + 2 * model.gradient[row])
    return total


@inlined
def slope_after(model: Model, exact: bool, step: Floats, index: int) -> float:
    """One entry of Jᵀr, where r is what the step leaves."""
    if not exact:
        return float(model.gradient[index] + _row_times(model, index, step))
    total = float(model.gradient[index])
    for row in range(index + 1):
        total += model.matrix[row, index] * _row_times(model, row, step)
    return total


@inlined
def rounding_of_a_sine(fit: Record) -> float:
    """A column that is nearer than this to those before it differs from them by the rounding of QR."""
    return float(EPSILON * (50 + np.sqrt(fit.rows) / 2))


@inlined
def absorb_rows(
    triangle: Floats, first: int, count: int, below: Floats, height: int, least: float, stepped: bool = False
) -> None:
    """Stack rows under a triangular system, and make it triangular again by Householder reflections.

    `below` holds the rows transposed, and is destroyed. A column with no more than `least` of its own keeps 0
    on the diagonal. Rows that are `stepped` begin at column `first`, and each one later than the last.
    """
    for j in range(first, count):
        rows = j - first + 1 if stepped else height
        square = triangle[j, j] ** 2
        for row in range(rows):
            square += below[j, row] ** 2
        if not square > least**2:
            triangle[j, j] = 0.0
            continue
        diagonal = -np.copysign(np.sqrt(square), triangle[j, j])
        lead = triangle[j, j] - diagonal
        triangle[j, j], inverse = diagonal, 1 / (diagonal * lead)
        for k in range(j + 1, count + 1):
            amount = lead * triangle[j, k]
            for row in range(rows):
                amount += below[j, row] * below[k, row]
            triangle[j, k] += amount * inverse * lead
            for row in range(rows):
                below[k, row] += amount * inverse * below[j, row]


@inlined
def triangulate(fit: Record, model: Model, exact: bool, system: System, count: int, held: Floats) -> None:
    """For the first `count` of the free parameters, when the others take the step `held`."""
    free, triangle = system.free, system.triangle
    if exact:
        for row in range(fit.size):
            for j in range(count):
                system.below[j, row] = model.matrix[row, free[j]] / model.norms[free[j]]
            system.below[count, row] = model.matrix[row, -1] + _row_times(model, row, held)
        fill(vector_in(triangle, 0, count * len(triangle)), 0.0)
        absorb_rows(triangle, 0, count, system.below, fit.size, rounding_of_a_sine(fit))
        return
    inverses = system.below[0]
    for j in range(count):
        inverses[j] = 1 / model.norms[free[j]]
    for j in range(count):
        for k in range(j + 1, count):
            triangle[j, k] = model.matrix[free[j], free[k]] * inverses[j] * inverses[k]
        triangle[j, j] = 1 + RIDGE
        triangle[j, count] = slope_after(model, False, held, free[j]) * inverses[j]
        for i in range(j):
            for k in range(j, count + 1):
                triangle[j, k] -= triangle[i, j] * triangle[i, k]
        triangle[j, j] = np.sqrt(max(triangle[j, j], RIDGE))
        inverse = 1 / triangle[j, j]
        for k in range(j + 1, count + 1):
            triangle[j, k] *= inverse


@inlined
def substitute_back(triangle: Floats, first: int, stop: int, count: int, solution: Floats) -> None:
    """Solve Tu = −z for the unknowns from `first` to before `stop`, given the later ones."""
    for j in range(stop - 1, first - 1, -1):
        rest = -triangle[j, count]
        for k in range(j + 1, count):
            rest -= triangle[j, k] * solution[k]
        solution[j] = rest / triangle[j, j] if triangle[j, j] != 0 else 0.0


@inlined
def substitute_forward(triangle: Floats, first: int, count: int, vector: Floats) -> float:
    """Replace v by T⁻ᵀv, from entry `first` on; gives its squared length."""
    total = 0.0
    for j in range(first, count):
        for k in range(first, j):
            vector[j] -= triangle[k, j] * vector[k]
        vector[j] = vector[j] / triangle[j, j] if triangle[j, j] != 0 else 0.0
        total += vector[j] ** 2
    return total


@inlined
def factorise(fit: Record, vectors: Vectors, model: Model, exact: bool, system: System) -> tuple[int, int]:
    """Triangulate all that have a slope; gives how many are linear, which come first, and how many in all."""
    first = count = 0
    for role in (LINEAR, NONLINEAR):
        first = count
        for index in range(fit.size):
            if vectors.roles[index] == role and has_slope(model, index):
                system.free[count] = index
                count += 1
    nothing = system.spare[0][: fit.size]
    fill(nothing, 0.0)
    triangulate(fit, model, exact, system, count, nothing)
    return first, count
