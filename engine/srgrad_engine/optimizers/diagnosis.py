"""What the Jacobian at the end of a fit says against trusting it, parameter by parameter."""

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.linalg.bordered import find_dependence
from srgrad_engine.linalg.householder import least_sine
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.optimizers.linear_model import (
    Model,
    Scratch,
    factorise_all,
    find_slopes,
    has_slope,
    scratch_of,
)
from srgrad_engine.optimizers.protocol import DIVERGING, PLATEAU, RIDGE, UNDETERMINED, Vectors, vectors_of
from srgrad_engine.optimizers.roles import HELD, NONLINEAR

# Of the sine of a column's angle to the others: above the first it is clearly its own, and below the second
# it has all but joined them. Below the third, the ridge may be all that keeps it apart.
_CLEAR, _FADED, _BY_RIDGE = 1e-4, 1e-7, (10 * RIDGE) ** 0.5
# A parameter is on a plateau if doubling it would change the residuals by less than this share.
_FLAT = 1e-7
_RUN_OFF = 1e3
_DRIFT, _PARTNER = 0.03, 0.01


@inlined
def _is_on_a_plateau(theta: float, role: float, slope: float, residual: float, settled: bool) -> bool:
    """Whether a parameter has no effect. `slope` is the length of its column of J.

    An optimum near 0 has little effect by its own size too, but a fit that ends there has `settled`.
    """
    least = _FLAT * residual
    flat = role == NONLINEAR and theta != 0 and slope * abs(theta) < least
    return role != HELD and (slope == 0 or (flat and (slope < least or not settled)))


@inlined
def is_beyond_doubt(theta: Floats, roles: Floats, norms: Floats, sines: Floats) -> bool:
    """Whether these parameters are so well determined that `diagnose` would warn of none."""
    determined = True
    for index in range(len(sines)):
        flat = _is_on_a_plateau(theta[index], roles[index], norms[index], norms[-1], True)
        determined &= bool(sines[index] > _CLEAR) and not flat
    return determined


@inlined
def note_rank(fit: Record, scratch: Scratch) -> None:
    """Raise the fit's `rank` to that of the Jacobian which `factorise_all` has just factorised."""
    clear = 0
    for sine in scratch.sines:
        clear += sine > _CLEAR
    fit.rank = max(fit.rank, clear)


@inner_on_views
def flag_runaways(fit: Record, vectors: Vectors, growth: float) -> None:
    """Warn of the parameters that have grown by this factor since the descent began."""
    for index in range(fit.size):
        grown = abs(vectors.theta[index]) > growth * abs(vectors.origin[index])
        if grown and vectors.roles[index] != HELD and not vectors.warnings[index]:
            vectors.warnings[index] = DIVERGING


@inner_on_views
def flag_drift(fit: Record, memory: Floats, model: Model, landmark: Floats) -> None:
    """Warn of the parameters that have grown since the `landmark`, where the loss all but stopped falling."""
    vectors, scratch = vectors_of(fit, memory), scratch_of(fit, memory)
    theta, change, moved = vectors.theta, scratch.solution, 0.0
    for index in range(fit.size):
        change[index] = theta[index] - landmark[index] if has_slope(model, index) else 0.0
    find_slopes(fit, memory, model, change, scratch.slopes)
    for index in range(fit.size):
        moved += change[index] * (scratch.slopes[index] - model.gradient[index]) if change[index] else 0.0
    for index in range(fit.size if moved > (_DRIFT * model.norms[-1]) ** 2 else 0):
        effect = change[index] * model.norms[index]
        if abs(theta[index]) > (1 + _DRIFT) * abs(landmark[index]) and effect**2 > _DRIFT**2 * moved:
            vectors.warnings[index] = DIVERGING


@inner_on_views
def diagnose(fit: Record, memory: Floats, model: Model, settled: bool) -> None:
    """Warn of each parameter that has no effect, and of those along which the Jacobian is singular.

    The latter are DIVERGING if its rank fell during the fit, and else UNDETERMINED.
    """
    vectors, scratch = vectors_of(fit, memory), scratch_of(fit, memory)
    theta, rank, nonlinear, vanished = vectors.theta, 0, False, False
    for index in range(fit.size):
        role = vectors.roles[index]
        if _is_on_a_plateau(theta[index], role, model.norms[index], model.norms[-1], settled):
            vectors.warnings[index] = PLATEAU
        if vectors.warnings[index] or not vectors.low[index] < theta[index] < vectors.high[index]:
            model.norms[index], rank = 0.0, rank + (role != HELD)
    factorise_all(fit, memory, model)
    faded, dependent = (_FADED, least_sine(fit.rows)) if fit.exact else (_BY_RIDGE, _BY_RIDGE)
    for index in range(fit.size):
        if scratch.units[index]:
            rank += scratch.sines[index] > (faded if settled else _CLEAR)
            if vectors.roles[index] == NONLINEAR:
                nonlinear = True
                vanished |= bool(_RUN_OFF * abs(theta[index]) < abs(vectors.origin[index]))
    diverging = rank < fit.rank and nonlinear
    find_dependence(fit.system, memory, scratch.units, _CLEAR if diverging else dependent, scratch.shares)
    for index in range(fit.size):
        if abs(scratch.shares[index]) > _PARTNER:
            vectors.warnings[index] = DIVERGING if diverging else UNDETERMINED
    # One label's loss of rank says nothing against the other labels.
    if diverging and not fit.system.blocks:
        flag_runaways(fit, vectors, _RUN_OFF)
    elif vanished and not settled:
        # One parameter has all but vanished as another has run off. So far out, the model's rounding errors
        # can pass for the rank that it lost.
        flag_runaways(fit, vectors, _RUN_OFF**3)
