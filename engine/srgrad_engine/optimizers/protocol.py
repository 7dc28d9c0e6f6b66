"""What every method sees of one fit: the questions that it may ask, its vectors, and the box to stay in.

A method is a function of a fit's record and its memory. Each call takes in the answer to the last question,
and then either asks another and returns RUNNING, or returns why it has stopped.
"""

from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.compiler.graph import mix
from srgrad_engine.losses.reduction import finish
from srgrad_engine.native.jit import inlined, inner, inner_on_views
from srgrad_engine.native.views import vector_in

# What a fit asks about its `point`. The answers are sums over its rows, not yet reduced to a loss.
#   VALUE            the terms of the loss
#   GRADIENT         their derivatives, and then the terms
#   SAMPLE_GRADIENT  the same on Adam's next minibatch
#   PRODUCTS         [J r]ᵀ[J r] of the residuals r and their Jacobian J. If rᵀr is above the fit's
#                    `ceiling`, the rest may be left unfinished
#   TRIANGLE         the R of the QR factorisation of [J r]
#   REWEIGHTED       PRODUCTS for the roots of the loss's terms, as in reweighted least squares
# With parameters for each label, the last three are answered for each cell: see `linalg.bordered`.
VALUE, GRADIENT, SAMPLE_GRADIENT, PRODUCTS, TRIANGLE, REWEIGHTED, QUESTIONS = range(7)
FINISHED = -1

LM, LBFGS, ADAM = range(3)
# Why a fit stopped. UNMEASURED is for one whose start could not be evaluated in time, and DROPPED for one
# that lost a race.
CONVERGED, MAX_ITERATIONS, NO_PROGRESS, DEADLINE, DROPPED, UNMEASURED = range(6)
RUNNING = -1
# What may be said against a fitted parameter; 0 is nothing. The second line is for reports alone.
PLATEAU, DIVERGING, AT_BOUND, UNDETERMINED, AT_EDGE = range(1, 6)
FIXED, NOT_FINITE, NOT_SMOOTH, NO_FREEDOM, NO_END = range(6, 11)
# The `phase` of a method that has not yet asked anything.
NEW = 0
EPSILON = 2.0**-52
_FEW_ENTRIES = 100
# Added to the diagonal of JᵀJ in proportion, so that redundant parameters leave it positive definite.
RIDGE = 1e-10


class Vectors(NamedTuple):
    """The arrays that every fit has, in the order of its memory.

    A fixed parameter has equal bounds. `theta` is where the running method has got to from `origin`, and
    `best` the best end of any start so far. `warnings` and `best_warnings` say what speaks against each.
    `portions` are the shares of the cells that read each entry, which are 1 unless it is for one label.
    """

    low: Floats
    high: Floats
    means: Floats
    precisions: Floats
    roles: Floats
    portions: Floats
    warnings: Floats
    best_warnings: Floats
    start: Floats
    best: Floats
    origin: Floats
    theta: Floats
    point: Floats
    answer: Floats


@inlined
def has_many_labels(size: Any, labels: Any) -> Any:
    """Whether a fit, or each of an array, has so many labels that its methods should spare their work."""
    return (labels > 1) & (size > _FEW_ENTRIES)


@inlined
def longest_answer(fit: Record) -> int:
    """The length of the longest answer that a fit's method may get."""
    matrices = fit.system.cells * (fit.system.width + 1) ** 2
    return int(fit.size + 1 if fit.method == ADAM else max(matrices, fit.size + 1))


@inlined
def vectors_of(fit: Record, memory: Floats) -> Vectors:
    at, size = fit.first, fit.size
    return Vectors(
        vector_in(memory, at, size),
        vector_in(memory, at + size, size),
        vector_in(memory, at + 2 * size, size),
        vector_in(memory, at + 3 * size, size),
        vector_in(memory, at + 4 * size, size),
        vector_in(memory, at + 5 * size, size),
        vector_in(memory, at + 6 * size, size),
        vector_in(memory, at + 7 * size, size),
        vector_in(memory, at + 8 * size, size),
        vector_in(memory, at + 9 * size, size),
        vector_in(memory, at + 10 * size, size),
        vector_in(memory, at + 11 * size, size),
        vector_in(memory, at + 12 * size, size),
        vector_in(memory, at + 13 * size, longest_answer(fit)),
    )


@inlined
def ask(fit: Record, question: int, closing: bool = False) -> int:
    """Pose the fit's next question, and return RUNNING. A `closing` one is answered a while past the stop."""
    fit.question, fit.closing, fit.ceiling = question, closing, np.inf
    return RUNNING


@inlined
def rounding(fit: Record) -> float:
    """The relative spacing of the numbers that gradients and products are computed in, or their error."""
    return max(2.0**-23 if fit.in_float32 else EPSILON, float(fit.inexactness))


@inlined
def _penalty(fit: Record, vectors: Vectors) -> float:
    total = 0.0
    for index in range(fit.size if fit.has_priors else 0):
        if vectors.precisions[index] > 0:
            total += vectors.precisions[index] * (vectors.point[index] - vectors.means[index]) ** 2 / 2
    return total


@inlined
def answered_loss(fit: Record, vectors: Vectors) -> float:
    """The loss, with priors, from the answer to VALUE, in an evaluation's bits. NaN if none came in time."""
    finish(fit.reduction, fit.weight, vector_in(vectors.answer, 0, 1))
    return float(vectors.answer[0] + _penalty(fit, vectors)) if fit.answered else np.nan


@inner
def answered_gradient(fit: Record, vectors: Vectors, weight: float) -> Floats:
    """Turn the answer to GRADIENT into the gradient by the free parameters, followed by the loss."""
    gradient = vector_in(vectors.answer, 0, fit.size + 1)
    finish(fit.reduction, weight, gradient)
    gradient[-1] += _penalty(fit, vectors)
    for index in range(fit.size):
        if vectors.precisions[index] > 0:
            gradient[index] += vectors.precisions[index] * (vectors.point[index] - vectors.means[index])
        if vectors.low[index] == vectors.high[index]:
            gradient[index] = 0.0
        elif fit.system.blocks and not np.isfinite(gradient[index]):
            # One label on a wall of the domain must not stop all the others.
            gradient[index], fit.on_a_wall = 0.0, True
    return gradient


@inlined
def clipped(vectors: Vectors, index: int, value: float) -> float:
    return float(min(max(value, vectors.low[index]), vectors.high[index]))


@inlined
def moved(vectors: Vectors, index: int, value: float, step: float) -> float:
    """Add a step to a parameter, within its bounds. A step to a bound ends on it, whatever the rounding."""
    if step <= vectors.low[index] - value:
        return float(vectors.low[index])
    return (
        float(vectors.high[index])
        if step >= vectors.high[index] - value
        else clipped(vectors, index, value + step)
    )


@inlined
def blocked(vectors: Vectors, theta: Floats, index: int, direction: float) -> bool:
    """Whether a parameter stands on a bound that the direction would cross."""
    return bool(
        (direction <= 0 and theta[index] <= vectors.low[index])
        or (direction >= 0 and theta[index] >= vectors.high[index])
    )


@inlined
def negligible(step: Floats, theta: Floats, tolerance: float) -> bool:
    """Whether a step changes no parameter by more than the tolerance's share of it."""
    small = True
    for index in range(len(step)):
        small &= bool(abs(step[index]) <= tolerance * abs(theta[index]))
    return small


@inner_on_views
def uniform(seed: int, draw: int, index: int) -> float:
    """A pseudo-random number in (0, 1) from these arguments alone, whatever the batching or threads."""
    bits = mix(mix(mix(mix(seed, draw), index), draw), seed)
    return ((bits >> 12 & (1 << 52) - 1) + 0.5) * EPSILON
