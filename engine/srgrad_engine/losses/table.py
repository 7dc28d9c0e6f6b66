"""Every named loss, one entry each. A loss gives the term of one row, and how the terms are reduced."""

import math
from collections.abc import Callable

from srgrad_engine.losses.counts import bernoulli, negative_binomial, poisson
from srgrad_engine.losses.formula import Formula, Row, squares
from srgrad_engine.losses.normal import gaussian
from srgrad_engine.losses.reduction import MEAN, ROOT_MEAN, TOTAL
from srgrad_engine.operators.terms import Term, op

_LN_10 = math.log(10)
_NO_TARGET = 1e308


def _huber(row: Row, delta: float = 1.0) -> Formula:
    size = abs(row.r)
    term = op.where(size <= delta, 0.5 * op.square(row.r), delta * (size - delta / 2))
    return Formula(term, MEAN, influence=row.r / op.max(size, delta))


def _cauchy(row: Row, delta: float = 1.0) -> Formula:
    z2 = op.square(row.r / delta)
    return Formula(0.5 * delta * delta * op.log1p(z2), MEAN, influence=row.r / (1 + z2))


def _soft_l1(row: Row, delta: float = 1.0) -> Formula:
    # δ²(√(1 + z²) − 1), without its cancellation at a small z.
    root = op.sqrt(1 + op.square(row.r / delta))
    return Formula(op.square(row.r) / (1 + root), MEAN, influence=row.r / root)


def _side(row: Row) -> Term:
    """The residual's sign, or next to 0 if the row is met."""
    return row.r / (abs(row.r) + 1e-6 * abs(row.y) + 1e-300)


def _pinball(row: Row, tau: float = 0.5) -> Formula:
    # Not max(τr, (τ − 1)r), whose slope at a tie would be one-sided where mae's is 0.
    return Formula(tau * op.relu(row.r) + (1 - tau) * op.relu(-row.r), MEAN, kinks=True, influence=_side(row))


def _relative(row: Row) -> Term:
    return row.r / (abs(row.y) + 1e-8)


def _mape(row: Row) -> Formula:
    term = abs(row.r) / (abs(row.y) + 1e-8)
    return Formula(term, MEAN, kinks=True, stand_in=_relative(row), influence=_side(row))


def _default_floor(row: Row) -> float:
    """Choose the `floor` of `log10`: far below targets of one sign, else the size below which none shows.

    That size is the least target's where some are 0, and as far as the targets reach beyond 0.
    """
    _, _, low, high = row.summary(row.y)
    if low > 0 or high < 0:
        return max(1e-10 * min(abs(low), abs(high)), 1e-300)
    least = row.summary(op.where(op.eq(row.y, 0), _NO_TARGET, abs(row.y))).least
    return 1 if least == _NO_TARGET else max(least, min(-low, high), 1e-300)


def _log10(row: Row, floor: float | None = None) -> Formula:
    """Squared error on a signed log scale, where values below the `floor` in size count as about equal."""
    floor = floor or _default_floor(row)
    # z + sqrt(z² + c²) = c·exp(asinh(z/c)), which does not cancel for z < 0.
    residual = (op.asinh(1 / floor * row.y) - op.asinh(1 / floor * row.f)) * (1 / _LN_10)
    stand_in, log_jacobian = row.r / (abs(row.y) + floor), -op.log(_LN_10 * op.hypot(row.y, floor))
    return Formula(
        op.square(residual), MEAN, residual, curved=True, stand_in=stand_in, log_jacobian=log_jacobian
    )


def _density(row: Row) -> Formula:
    # The search puts an estimate of the density in the target's place on its own rows. Elsewhere that is 0.
    stand_in = op.where(row.y > 0, 1 - row.f / row.y, op.log(row.f))
    return Formula(-op.log(row.f), TOTAL, likelihood=True, stand_in=stand_in, unbinned=True)


LOSSES: dict[str, Callable[..., Formula]] = {
    "mse": lambda row: squares(row.r, MEAN),
    "sse": lambda row: squares(row.r, TOTAL),
    "rmse": lambda row: squares(row.r, ROOT_MEAN),
    "mae": lambda row: Formula(abs(row.r), MEAN, kinks=True, influence=_side(row)),
    "mape": _mape,
    "huber": _huber,
    "cauchy": _cauchy,
    "soft_l1": _soft_l1,
    "pinball": _pinball,
    "log10": _log10,
    "gaussian": gaussian,
    "bernoulli": bernoulli,
    "poisson": poisson,
    "negative_binomial": negative_binomial,
    "density": _density,
}
