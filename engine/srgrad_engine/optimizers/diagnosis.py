"""What the Jacobian at the end of a fit says against trusting it, parameter by parameter."""

from typing import Any

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.optimizers.linear_model import (
    RIDGE,
    Model,
    System,
    factorise,
    has_slope,
    rounding_of_a_sine,
    substitute_back,
)
from srgrad_engine.optimizers.protocol import DIVERGING, PLATEAU, UNDETERMINED, Vectors
from srgrad_engine.optimizers.roles import HELD, NONLINEAR

# Of the sine of a column's angle to the others: above the first it is clearly its own, and below the second
# it has all but joined them.
CLEAR, _FADED = 1e-4, 1e-7
# A parameter is on a plateau if doubling it would change the residuals by less than this share.
_FLAT = 1e-7
_RUN_OFF = 1e3
_DRIFT, _PARTNER = 0.03, 0.01


@inlined
def is_on_a_plateau(theta: Any, role: Any, slope: Any, residual: float, unsettled: bool) -> Any:
    """Whether a parameter, or each of an array, has no effect. `slope` is the length of its column of J.

    An optimum near 0 has little effect by its own size too, but a fit does not end `unsettled` there.
    """
    least = _FLAT * residual
    flat = (role == NONLINEAR) & (theta != 0) & (slope * abs(theta) < least)
    return (role != HELD) & ((slope == 0) | (flat & ((slope < least) | unsettled)))


@inlined
def note_rank(fit: Record, system: System, count: int) -> None:
    """Keep the most parameters that any point on the way has told apart, from a factorised system."""
    clear = 0
    for j in range(count):
        clear += abs(system.triangle[j, j]) > CLEAR
    fit.rank = max(fit.rank, clear)


@inner_on_views
def flag_runaways(fit: Record, vectors: Vectors, growth: float) -> None:
    """Warn of the parameters that have grown by this factor since the descent began."""
    for index in range(fit.size):
        grown = abs(vectors.theta[index]) > growth * abs(vectors.origin[index])
        if grown and vectors.roles[index] != HELD and not vectors.warnings[index]:
            vectors.warnings[index] = DIVERGING


@inner_on_views
def flag_drift(vectors: Vectors, model: Model, landmark: Floats) -> None:
    """Warn of the parameters that have grown since the `landmark`, where the loss all but stopped falling."""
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
            vectors.warnings[index] = DIVERGING


@inner_on_views
def _flag_dependent(vectors: Vectors, system: System, column: int, warning: int) -> None:
    """Give this warning to a column's parameter, and to those of the earlier columns that it is made of."""
    shares = system.spare[0]
    substitute_back(system.triangle, 0, column, column, shares)
    for j in range(column + 1):
        if j == column or abs(shares[j]) > _PARTNER:
            vectors.warnings[system.free[j]] = warning


@inner_on_views
def diagnose(fit: Record, vectors: Vectors, model: Model, exact: bool, system: System, settled: bool) -> None:
    """Warn of each parameter that has no effect, and of those along which the Jacobian is singular.

    The latter are DIVERGING if its rank fell during the fit, and else UNDETERMINED.
    """
    theta, kept = vectors.theta, 0
    for index in range(fit.size):
        role = vectors.roles[index]
        if is_on_a_plateau(theta[index], role, model.norms[index], model.norms[-1], not settled):
            vectors.warnings[index] = PLATEAU
        if vectors.warnings[index] or not vectors.low[index] < theta[index] < vectors.high[index]:
            model.norms[index], kept = 0.0, kept + (role != HELD)
    first, count = factorise(fit, vectors, model, exact, system)
    faded, dependent = (
        (_FADED, rounding_of_a_sine(fit)) if exact else ((10 * RIDGE) ** 0.5, (10 * RIDGE) ** 0.5)
    )
    for j in range(count):
        kept += abs(system.triangle[j, j]) > (faded if settled else CLEAR)
    diverging = kept < fit.rank and first < count
    for j in range(count):
        if abs(system.triangle[j, j]) <= (CLEAR if diverging else dependent):
            _flag_dependent(vectors, system, j, DIVERGING if diverging else UNDETERMINED)
    if diverging:
        flag_runaways(fit, vectors, _RUN_OFF)
