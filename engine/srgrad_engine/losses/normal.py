"""The likelihoods of normal noise: in the target, beyond a limit of detection, and in a feature too."""

import math
from dataclasses import replace

from srgrad_engine.losses.formula import LAST, POSITIVE, Formula, Nuisance, Row, squares
from srgrad_engine.losses.reduction import PROFILE, TOTAL
from srgrad_engine.operators.terms import Term, as_term, op

_LN_2PI, _LN_10 = math.log(2 * math.pi), math.log(10)
# The steps towards the curve's nearest point. The loss's error is about the square of the last one's.
_NEWTON_STEPS = 3


def gaussian(row: Row) -> Formula:
    if row.censoring is not None:
        return _censored(row, row.censoring)
    if row.sigma is None and row.scale is not None:
        return replace(squares(row.scale * row.r, PROFILE), variances=True)
    return squares(row.r, PROFILE) if row.sigma is None else _known(row.r / row.sigma, row.sigma)


def _known(z: Term, sigma: Term) -> Formula:
    """The likelihood of a residual z in units of a known standard deviation."""
    term = 0.5 * op.square(z) + (op.log(sigma) + _LN_2PI / 2)
    return Formula(term, TOTAL, z, likelihood=True, deviance=op.square(z))


def _censored(row: Row, side: Term) -> Formula:
    """A limit counts by the chance of a value beyond it. Without a sigma column, sigma ends theta."""
    sigma = row.sigma or LAST
    z = row.r / sigma
    beyond = op.log_ndtr(-side * z)
    pull = side * op.exp(-0.5 * op.square(z) - beyond - _LN_2PI / 2)
    return Formula(
        op.where(side, -beyond, _known(z, sigma).term),
        TOTAL,
        likelihood=True,
        stand_in=z if row.sigma else row.r,
        influence=op.where(side, pull, z),
        nuisance=None if row.sigma else Nuisance("sigma", math.sqrt(row.summary(row.y).variance) or 1.0),
    )


def orthogonal_distance(row: Row, x: Term, x_sigma: Term) -> Formula:
    """Errors in x too: the residual is the distance to the curve's nearest point, in units of the errors.

    Newton's method finds the shift in x to that point, and the distance is taken to the tangent there. Where
    a step leaves the model's domain, the one before stands.
    """
    assert row.sigma is not None
    slope_here = op.diff(row.f, x)
    x_variance, y_variance, bend = op.square(x_sigma), op.square(row.sigma), op.diff(slope_here, x)
    shift, slope, miss = as_term(0), slope_here, row.r
    variance = y_variance + op.square(slope) * x_variance
    distance = miss / op.sqrt(variance)
    for _ in range(_NEWTON_STEPS):
        pull = miss * x_variance / variance
        shift += (pull * slope - shift) / op.max(1 - pull * bend * y_variance / variance, 0.5)
        slope = op.at(slope_here, x, x + shift)
        miss = row.y - op.at(row.f, x, x + shift) + slope * shift
        variance = y_variance + op.square(slope) * x_variance
        nearer = miss / op.sqrt(variance)
        distance = op.where(abs(nearer) < math.inf, nearer, distance)
    # A model that swings fast enough passes near every point.
    pilot = gaussian(row)
    return replace(_known(distance, row.sigma), curved=True, stand_in=pilot.residual, pilot=pilot)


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
