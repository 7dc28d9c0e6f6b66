"""L-BFGS's first guess at the Hessian: JᵀJ of the model, which removes the units and offsets of the data.

It is held as a triangular factor, and so keeps the digits that timestamps need.
"""

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inner_on_views
from srgrad_engine.native.views import fill, vector_in
from srgrad_engine.optimizers.linear_model import (
    Model,
    System,
    absorb_rows,
    has_slope,
    rounding_of_a_sine,
    substitute_back,
    substitute_forward,
)
from srgrad_engine.optimizers.protocol import Vectors
from srgrad_engine.optimizers.roles import LINEAR


@inner_on_views
def factor_preconditioner(
    fit: Record, vectors: Vectors, model: Model, free: Floats, damped: bool, system: System, units: Floats
) -> None:
    """A parameter that J says nothing about, as the loss's own, is measured against its size.

    If `damped`, so is in part each nonlinear one, whose column may mislead far from the optimum.
    """
    size, triangle = fit.size, system.triangle
    residual = model.norms[-1] if has_slope(model, size) else 1.0
    fill(vector_in(triangle, 0, triangle.size), 0.0)
    for index in range(size):
        known = has_slope(model, index)
        by_size = residual / (abs(vectors.theta[index]) or 1.0)
        units[index] = model.norms[index] if known else by_size
        if not known or not free[index]:
            triangle[index, index] = 1.0
        elif damped and vectors.roles[index] != LINEAR:
            triangle[index, index] = max(0.03, 0.1 * by_size / units[index] if vectors.theta[index] else 0.0)
        for row in range(size):
            entry = model.matrix[row, index] / units[index]
            system.below[index, row] = entry if known and free[index] else 0.0
    fill(system.below[size], 0.0)
    absorb_rows(triangle, 0, size, system.below, size, rounding_of_a_sine(fit))


@inner_on_views
def precondition(system: System, units: Floats, free: Floats, vector: Floats) -> float:
    """Multiply a vector v by the inverse H of the guess; gives vᵀHv."""
    size = len(vector)
    for index in range(size):
        vector[index] *= free[index] / units[index]
    square = substitute_forward(system.triangle, 0, size, vector)
    for index in range(size):
        system.triangle[index, size] = -vector[index]
    substitute_back(system.triangle, 0, size, size, vector)
    for index in range(size):
        vector[index] *= free[index] / units[index]
    return square
