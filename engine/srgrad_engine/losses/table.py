"""Every named loss, one entry each. A loss gives the term of one row, and how the terms are reduced."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from srgrad_engine.losses.reduction import MEAN, PROFILE, ROOT_MEAN, TOTAL
from srgrad_engine.operators.terms import HOLE, Term, as_term, leaf, op

PREDICTION = leaf(HOLE, 0)
_LN_2PI, _LN_10 = math.log(2 * math.pi), math.log(10)


@dataclass(frozen=True)
class Row:
    """What a loss may read: the prediction f, the target y and the residual r = y − f.

    Of several targets, `scale` brings the residuals of each to a common variance.
    """

    y: Term
    sigma: Term | None
    f: Term = PREDICTION
    scale: Term | None = None

    @property
    def r(self) -> Term:
        return self.y - self.f


@dataclass(frozen=True)
class Domain:
    """The values that a loss takes in a column."""

    description: str
    least: float
    most: float
    whole: bool = False


@dataclass(frozen=True)
class Formula:
    """A loss as mathematics: the term of one row, and how the terms are reduced.

    It has a `residual` if it grows with the sum of its squares, and `kinks` where it has no slope.
    `mean` is what the model expects the target to be. A `curved` residual is not linear in the prediction,
    and `log_jacobian` is the logarithm of its slope by the target. `stand_in` is a residual whose least
    squares lie near the loss's optimum, if y − f is not one.

    A row that is `certain` adds nothing to the loss or its derivatives, though the model's own may be
    infinite there. Where the noise is known, `deviance` is a row's share of χ². Its expected value is
    `mean_deviance`, if that is not 1.

    Without a residual, `influence` is how a row pulls on the prediction, which is noise if the model is
    right. With `variances`, the residual reads the scale of its target, as `backends/variances.py` explains.
    """

    term: Term
    reduction: int
    residual: Term | None = None
    domain: Domain | None = None
    likelihood: bool = False
    kinks: bool = False
    mean: Term = PREDICTION
    curved: bool = False
    stand_in: Term | None = None
    log_jacobian: Term | None = None
    certain: Term | None = None
    deviance: Term | None = None
    mean_deviance: Term | None = None
    influence: Term | None = None
    variances: bool = False


BINARY = Domain("0 or 1", 0, 1, whole=True)
COUNT = Domain("a count (0, 1, 2, ...)", 0, math.inf, whole=True)
POSITIVE = Domain("positive", math.ulp(0), math.inf)
# A probability below e to this power is taken for 0. The square of its reciprocal is still finite.
_NEGLIGIBLE = -230


def _squares(residual: Term, reduction: int) -> Formula:
    return Formula(op.square(residual), reduction, residual)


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


def _log10(row: Row, floor: float = 1e-5) -> Formula:
    """Squared error on a signed log scale, where values below the `floor` in size count as about equal."""
    # z + sqrt(z² + c²) = c·exp(asinh(z/c)), which does not cancel for z < 0.
    residual = (op.asinh(1 / floor * row.y) - op.asinh(1 / floor * row.f)) * (1 / _LN_10)
    stand_in, log_jacobian = row.r / (abs(row.y) + floor), -op.log(_LN_10 * op.hypot(row.y, floor))
    return Formula(
        op.square(residual), MEAN, residual, curved=True, stand_in=stand_in, log_jacobian=log_jacobian
    )


def _gaussian(row: Row) -> Formula:
    if row.sigma is None and row.scale is not None:
        return replace(_squares(row.scale * row.r, PROFILE), variances=True)
    if row.sigma is None:
        return _squares(row.r, PROFILE)
    z = row.r / row.sigma
    term = 0.5 * op.square(z) + (op.log(row.sigma) + _LN_2PI / 2)
    return Formula(term, TOTAL, z, likelihood=True, deviance=op.square(z))


def _bernoulli(row: Row) -> Formula:
    # For y in {0, 1} this is softplus(f) − y·f, without its cancellation at a confident right answer.
    against = (1 - 2 * row.y) * row.f
    return Formula(
        op.softplus(against),
        TOTAL,
        domain=BINARY,
        likelihood=True,
        mean=op.sigmoid(row.f),
        stand_in=4 * row.y - 2 - row.f,
        certain=against < _NEGLIGIBLE,
        influence=row.y - op.sigmoid(row.f),
    )


def _poisson(row: Row) -> Formula:
    mean, excess = op.exp(row.f), row.f - op.log(row.y)
    return Formula(
        mean - op.chain(row.y, row.f) + op.lgamma(row.y + 1),
        TOTAL,
        domain=COUNT,
        likelihood=True,
        mean=mean,
        stand_in=op.sqrt(row.y + 0.5) * (op.log(row.y + 0.5) - row.f),
        certain=op.eq(row.y, 0) * (row.f < _NEGLIGIBLE),
        deviance=2 * op.where(row.y > 0, row.y * (op.expm1(excess) - excess), mean),
        mean_deviance=_mean_poisson_deviance(row.f),
        influence=(row.y - mean) / op.sqrt(1 + mean),
    )


def _mean_poisson_deviance(log_mean: Term) -> Term:
    """The expected Poisson deviance of a row, 2(E[y ln y] − μ ln μ), to four digits.

    It is a sum over the counts below μ = 8, and a series in 1/μ above.
    """
    mean = op.exp(log_mean)

    def polynomial(x: Term, rising: list[float]) -> Term:
        return reduce(lambda total, coefficient: total * x + coefficient, rising[::-1], as_term(0))

    y_log_y = op.exp(-mean) * polynomial(
        mean, [0, *(k * math.log(k) / math.factorial(k) for k in range(1, 27))]
    )
    asymptotic = polynomial(op.recip(mean), [1, 1 / 6, 1 / 6, 19 / 60, 9 / 10])
    return op.where(mean < 8, 2 * (y_log_y - op.chain(mean, log_mean)), asymptotic)


def roxy(row: Row, x: Term, x_sigma: Term, scatter: Term, mean: Term, width: Term) -> Formula:
    """The likelihood of errors on both axes in log-log space, with a true x normal by `mean` and `width`."""
    assert row.sigma is not None
    log_x = op.log10(x)
    miss = op.log10(abs(row.f)) - op.log10(row.y)
    slope = x * op.diff(row.f, x) / row.f
    x_variance, w2 = op.square(x_sigma / (x * _LN_10)), op.square(width)
    y_variance = op.square(row.sigma / (row.y * _LN_10)) + op.square(scatter)
    determinant = op.square(slope) * w2 * x_variance + y_variance * (w2 + x_variance)
    distance = (
        w2 * op.square(miss)
        + x_variance * op.square(slope * (mean - log_x) + miss)
        + y_variance * op.square(log_x - mean)
    )
    term = _LN_2PI + 0.5 * (op.log(determinant) + distance / determinant)
    return Formula(term, TOTAL, domain=POSITIVE, likelihood=True, stand_in=row.r / row.y)


LOSSES: dict[str, Callable[..., Formula]] = {
    "mse": lambda row: _squares(row.r, MEAN),
    "sse": lambda row: _squares(row.r, TOTAL),
    "rmse": lambda row: _squares(row.r, ROOT_MEAN),
    "mae": lambda row: Formula(abs(row.r), MEAN, kinks=True, influence=_side(row)),
    "mape": _mape,
    "huber": _huber,
    "cauchy": _cauchy,
    "soft_l1": _soft_l1,
    "pinball": _pinball,
    "log10": _log10,
    "gaussian": _gaussian,
    "bernoulli": _bernoulli,
    "poisson": _poisson,
}
