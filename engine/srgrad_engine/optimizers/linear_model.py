"""The residuals as a linear function of the step, with each prior as one more residual."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.linalg.bordered import add_product, factorise, front_of, sum_columns
from srgrad_engine.linalg.householder import least_sine
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.native.vectors import Numbers
from srgrad_engine.native.views import copy_into, unsigned, upwards, vector_in
from srgrad_engine.optimizers.protocol import PRODUCTS, TRIANGLE, ask, longest_answer, vectors_of
from srgrad_engine.optimizers.roles import HELD, NONLINEAR


class Model(NamedTuple):
    """The residuals r and their Jacobian J at one theta. `matrices` are its cells', as in `linalg.bordered`.

    `norms` are the lengths of J's columns and then of r, and `gradient` is Jᵀr and then rᵀr.
    """

    matrices: Floats
    norms: Floats
    gradient: Floats


class Scratch(NamedTuple):
    """Vectors for solving with a model.

    `units` scale to length 1 the columns of J that are in the factor, and are 0 for the others. `damping` is
    added to their squares. `sines` are of each one's angle to those before it, and `shares` are the parts of
    their squares that the linear parameters' columns cannot make up for.
    """

    units: Floats
    damping: Floats
    sines: Floats
    shares: Floats
    slopes: Floats
    solution: Floats
    spare: Floats


@inlined
def model_length(fit: Record) -> int:
    return int(longest_answer(fit) + 2 * (fit.size + 1))


@inlined
def model_in(fit: Record, memory: Floats, at: int) -> Model:
    width = fit.size + 1
    matrices = vector_in(memory, at + 2 * width, longest_answer(fit))
    return Model(matrices, vector_in(memory, at, width), vector_in(memory, at + width, width))


@inlined
def scratch_of(fit: Record, memory: Floats) -> Scratch:
    at, size = fit.scratch, fit.size
    return Scratch(
        vector_in(memory, at, size),
        vector_in(memory, at + size, size),
        vector_in(memory, at + 2 * size, size),
        vector_in(memory, at + 3 * size, size),
        vector_in(memory, at + 4 * size, size),
        vector_in(memory, at + 5 * size, size),
        vector_in(memory, at + 6 * size, size),
    )


@inlined
def ask_for_a_model(fit: Record) -> int:
    return ask(fit, TRIANGLE if fit.exact else PRODUCTS)


@inlined
def read_model(fit: Record, memory: Floats, model: Model) -> None:
    """Fill in a model from the answer to `ask_for_a_model`, adding the priors."""
    vectors = vectors_of(fit, memory)
    copy_into(model.matrices, vectors.answer)
    sum_columns(fit.system, memory, model.matrices, fit.exact, model.norms, model.gradient)
    for index in range(fit.size if fit.has_priors else 0):
        precision, distance = vectors.precisions[index], vectors.point[index] - vectors.means[index]
        if precision > 0:
            model.norms[index] += precision
            model.gradient[index] += precision * distance
            model.gradient[-1] += precision * distance**2
    model.norms[-1], fit.factored = model.gradient[-1], False
    for index in range(fit.size + 1):
        model.norms[index] = np.sqrt(model.norms[index])


@inlined
def has_slope(model: Model, index: int) -> bool:
    """Whether a parameter's column of J is finite, and not 0."""
    return bool(0 < model.norms[index] < np.inf)


@inlined
def find_slopes(fit: Record, memory: Floats, model: Model, step: Floats, slopes: Floats) -> None:
    """Find Jᵀr for the residuals r that are left after a step."""
    precisions = vectors_of(fit, memory).precisions
    for index in range(fit.size):
        slopes[index] = model.gradient[index] + precisions[index] * step[index]
    add_product(fit.system, memory, model.matrices, fit.exact, step, slopes)


@inlined
def factorise_damped(fit: Record, memory: Floats, model: Model) -> None:
    """Factorise JᵀJ with the `units` and the `damping` that the scratch holds."""
    scratch, precisions = scratch_of(fit, memory), vectors_of(fit, memory).precisions
    ridge, added = 0.0 if fit.exact else fit.ridge, scratch.spare
    for index in range(fit.size):
        unit = scratch.units[index]
        added[index] = scratch.damping[index] + precisions[index] * unit * unit + ridge
    least = least_sine(fit.rows) if fit.exact else ridge / 2
    factorise(fit.system, memory, model.matrices, fit.exact, scratch.units, added, least)
    fit.factored = False


@inlined
def measure_columns(rows: Numbers, columns: Ints, roles: Floats, sines: Numbers, shares: Numbers) -> None:
    """From some rows of a factor, set their `sines`, and add to their columns' `shares`."""
    for j in range(len(rows)):
        sines[unsigned(columns[j])] = abs(rows[j, j])
        for k in upwards(j, len(columns) if roles[unsigned(columns[j])] == NONLINEAR else 0):
            shares[unsigned(columns[k])] += rows[j, k] * rows[j, k]


@inner_on_views
def factorise_all(fit: Record, memory: Floats, model: Model) -> None:
    """Factorise, undamped, the columns of all parameters that can move, and find their sines and shares."""
    scratch, roles = scratch_of(fit, memory), vectors_of(fit, memory).roles
    for index in range(fit.size):
        movable = roles[index] != HELD and has_slope(model, index)
        scratch.units[index] = 1 / model.norms[index] if movable else 0.0
        scratch.damping[index] = scratch.sines[index] = scratch.shares[index] = 0.0
    factorise_damped(fit, memory, model)
    fit.factored = True
    for number in range(fit.system.blocks + 1):
        rows, columns = front_of(fit.system, memory, number)
        measure_columns(rows, columns, roles, scratch.sines, scratch.shares)
