"""What the Jacobian at the end of a fit says against trusting it, parameter by parameter."""

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.fitting.linear_model import (
    RIDGE,
    Model,
    System,
    factorise,
    has_slope,
    rounding_of_a_sine,
    substitute_back,
)
from srgrad_engine.fitting.roles import HELD, NONLINEAR
from srgrad_engine.fitting.state import DIVERGING, PLATEAU, UNDETERMINED, Vectors
from srgrad_engine.native.jit import inlined, inner_on_views

# Of the sine of a column's angle to the others: above the first it is clearly its own, and below the second
# it has all but joined them.
_CLEAR, _FADED = 1e-4, 1e-7
# A parameter is on a plateau if doubling it would change the residuals by less than this share.
_FLAT = 1e-7
_RUN_OFF = 1e3
_DRIFT, _PARTNER = 0.03, 0.01


@inlined
def note_rank(fit: Record, system: System, count: int) -> None:
    """Keep the most parameters that any point on the way has told apart, from a factorised system."""
    clear = 0
    for j in range(count):
        clear += abs(system.triangle[j, j]) > _CLEAR
    fit.rank = max(fit.rank, clear)


@inner_on_views
def blame_the_travellers(fit: Record, vectors: Vectors, growth: float) -> None:
    for index in range(fit.size):
        grown = abs(vectors.theta[index]) > growth * abs(vectors.origin[index])
        if grown and vectors.roles[index] != HELD and not vectors.doubts[index]:
            vectors.doubts[index] = DIVERGING


@inner_on_views
def blame_the_drifters(vectors: Vectors, model: Model, landmark: Floats) -> None:
    """Since the landmark the loss has hardly fallen. If the model still moved far, the loss has saturated."""
    theta, moved = vectors.theta, 0.0
    for row in range(len(theta)):
        change = 0.0
        for index in range(row, len(theta)):
            change += (
                model.matrix[row, index] * (theta[index] - landmark[index]) if has_slope(model, index) else 0
            )
        moved += change**2
    for index in range(len(theta) if moved > (_DRIFT * model.norms[-1]) ** 2 else 0):
        effect = (theta[index] - landmark[index]) * model.norms[index]
        if abs(theta[index]) > (1 + _DRIFT) * abs(landmark[index]) and effect**2 > _DRIFT**2 * moved:
            vectors.doubts[index] = DIVERGING


@inner_on_views
def _blame_with_its_partners(vectors: Vectors, system: System, column: int, doubt: int) -> None:
    """The partners are the earlier columns that this one is made of."""
    shares = system.spare[0]
    substitute_back(system.triangle, 0, column, column, shares)
    for j in range(column + 1):
        if j == column or abs(shares[j]) > _PARTNER:
            vectors.doubts[system.free[j]] = doubt


@inner_on_views
def diagnose(fit: Record, vectors: Vectors, model: Model, exact: bool, system: System, settled: bool) -> None:
    """Fill `doubts`. A rank that was never there is undetermined, and one lost on the way is diverging."""
    theta, least, kept = vectors.theta, _FLAT * model.norms[-1], 0
    for index in range(fit.size):
        norm, role = model.norms[index], vectors.roles[index]
        flat = role == NONLINEAR and theta[index] != 0 and norm * abs(theta[index]) < least
        # An optimum near 0 has little effect by its own size too, but there the method has `settled`.
        if role != HELD and (norm == 0 or (flat and (norm < least or not settled))):
            vectors.doubts[index] = PLATEAU
        if vectors.doubts[index] or not vectors.low[index] < theta[index] < vectors.high[index]:
            model.norms[index], kept = 0.0, kept + (role != HELD)
    first, count = factorise(fit, vectors, model, exact, system)
    faded, dependent = (
        (_FADED, rounding_of_a_sine(fit)) if exact else ((10 * RIDGE) ** 0.5, (10 * RIDGE) ** 0.5)
    )
    for j in range(count):
        kept += abs(system.triangle[j, j]) > (faded if settled else _CLEAR)
    diverging = kept < fit.rank and first < count
    for j in range(count):
        if abs(system.triangle[j, j]) <= (_CLEAR if diverging else dependent):
            _blame_with_its_partners(vectors, system, j, DIVERGING if diverging else UNDETERMINED)
    if diverging:
        blame_the_travellers(fit, vectors, _RUN_OFF)
