"""The likelihoods of outcomes and counts."""

import math
from functools import reduce

from srgrad_engine.losses.formula import LAST, Domain, Formula, Nuisance, Row
from srgrad_engine.losses.links import OF_A_COUNT, OF_A_PROBABILITY
from srgrad_engine.losses.reduction import TOTAL
from srgrad_engine.operators.special import polynomial
from srgrad_engine.operators.terms import Term, Value, as_term, op

_BINARY = Domain("0 or 1, unless it is a proportion with its total as the weight", 0, 1, whole=True)
_PROPORTION = Domain("from 0 to 1", 0, 1)
_COUNT = Domain("a count (0, 1, 2, ...)", 0, math.inf, whole=True)
_UNWEIGHTED_COUNT = Domain(f"{_COUNT.description}, or a rate with its total as the weight", 0, math.inf, True)
_RATE = Domain("0 or more", 0, math.inf)
# A probability below e to this power is taken for 0. The square of its reciprocal is still finite.
_NEGLIGIBLE = -230
# An expected deviance is a sum over so many counts while their mean is small, and otherwise a series.
_COUNTS, _SMALL_MEAN = 27, 8


def _x_log_x(x: Term) -> Term:
    return op.where(x > 0, x * op.log(x), 0)


def bernoulli(row: Row, link: str = "logit") -> Formula:
    chosen, totals, y, f = OF_A_PROBABILITY[link], row.totals(), row.y, row.f
    assert chosen.log_rest is not None
    term = -(op.chain(y, chosen.log_mean(f)) + op.chain(1 - y, chosen.log_rest(f)))
    if totals is None and link in ("logit", "probit"):
        # These are symmetric, so an outcome of 0 or 1 needs only one logarithm.
        term = chosen.log_rest((1 - 2 * y) * f)
        term = term.operands[0] if term.head == "neg" else -term
    (low, high), mean = chosen.ends, chosen.mean(f)
    return Formula(
        term,
        TOTAL,
        domain=_PROPORTION if totals else _BINARY,
        likelihood=True,
        link=chosen,
        stand_in=(high - low) * y + low - f,
        certain=None if link == "identity" else term < math.exp(_NEGLIGIBLE),
        deviance=totals and 2 * (term + _x_log_x(y) + _x_log_x(1 - y)),
        mean_deviance=totals and _mean_binomial_deviance(mean, totals) / totals,
        influence=(y - mean) / op.sqrt(totals) if totals else y - mean,
        totals=totals is not None,
    )


def _mean_binomial_deviance(p: Term, trials: Term) -> Term:
    """The expected deviance of so many trials, to about three digits."""
    rare = op.max(op.min(p, 1 - p), 1e-300)
    odds, total = rare / (1 - rare), as_term(0)
    for k in range(_COUNTS - 1, -1, -1):
        rest = op.max(trials - k, 0)
        total = _x_log_x(rest) + k * math.log(k or 1) + total * (odds * (rest / (k + 1)))
    expected = trials * rare
    exact = 2 * (op.exp(trials * op.log1p(-rare)) * total - _x_log_x(expected) - _x_log_x(trials - expected))
    variance = rare * (1 - rare)
    return op.where(expected < _SMALL_MEAN, exact, 1 + (1 - variance) / (6 * trials * variance))


def _log_stand_in(row: Row, half: Value = 0.5) -> Term:
    """The residual on the log scale, weighted by its precision, with `half` an event added."""
    return op.sqrt(row.y + half) * (op.log(row.y + half) - row.f)


def poisson(row: Row, link: str = "log") -> Formula:
    chosen, totals, y = OF_A_COUNT[link], row.totals(), row.y
    mean, log_mean = chosen.mean(row.f), chosen.log_mean(row.f)
    events, half = (totals * mean, 0.5 / totals) if totals else (mean, as_term(0.5))
    excess, expected = log_mean - op.log(y), _mean_poisson_deviance(events)
    return Formula(
        mean - op.chain(y, log_mean) + op.lgamma(y + 1),
        TOTAL,
        domain=_RATE if totals else _UNWEIGHTED_COUNT,
        likelihood=True,
        link=chosen,
        stand_in=_log_stand_in(row, half) if link == "log" else (row.r + half) / op.sqrt(y + 2 * half),
        certain=op.eq(y, 0) * (log_mean < _NEGLIGIBLE),
        deviance=2 * op.where(y > 0, y * (op.expm1(excess) - excess), mean),
        mean_deviance=expected / totals if totals else expected,
        influence=(y - mean) / op.sqrt(1 + events),
        totals=totals is not None,
        dispersion=as_term(0),
    )


def _mean_poisson_deviance(mean: Term) -> Term:
    """The expected Poisson deviance of a row, 2(E[y ln y] − μ ln μ), to four digits."""
    falling = [k * math.log(k or 1) / math.factorial(k) for k in range(_COUNTS - 1, -1, -1)]
    exact = 2 * (op.exp(-mean) * polynomial(mean, falling) - _x_log_x(mean))
    return op.where(mean < _SMALL_MEAN, exact, polynomial(op.recip(mean), [9 / 10, 19 / 60, 1 / 6, 1 / 6, 1]))


def _log1p_series(u: Term) -> Term:
    """ln(1 + u)/u, for u below 0.01."""
    return polynomial(u, [(-1) ** k / (k + 1) for k in range(9, -1, -1)])


def _log_rising(y: Term, alpha: Term) -> Term:
    """ln Γ(y + r) − ln Γ(r) − y ln r at r = 1/α, which is smooth down to α = 0.

    It is Stirling's series at r + 10, brought back by recurrence.
    """

    def stirling(inverse: Term) -> Term:
        return inverse * polynomial(
            op.square(inverse), [-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]
        )

    shifted = alpha / (1 + 10 * alpha)
    u = shifted * y
    far = y * (op.where(u < 0.01, _log1p_series(u), op.log1p(u) / u) - 1) + (y - 0.5) * op.log1p(u)
    steps = reduce(op.mul, (1 + y * (alpha / (1 + k * alpha)) for k in range(10)))
    return far + (stirling(shifted / (1 + u)) - stirling(shifted)) + y * op.log1p(10 * alpha) - op.log(steps)


def negative_binomial(row: Row, link: str = "log") -> Formula:
    y, f, alpha, mean = row.y, row.f, LAST, op.exp(row.f)
    # (y + 1/α)·ln(1 + αμ), in forms that hold at α = 0 and where μ overflows.
    spread = op.where(
        alpha * mean < 0.01,
        (1 + alpha * y) * mean * _log1p_series(alpha * mean),
        (y + op.recip(alpha)) * op.softplus(f + op.log(alpha)),
    )
    return Formula(
        op.where(alpha < 0, math.nan, spread - op.chain(y, f) - _log_rising(y, alpha) + op.lgamma(y + 1)),
        TOTAL,
        domain=_COUNT,
        likelihood=True,
        link=OF_A_COUNT[link],
        # Large counts are less precise than under `poisson`.
        stand_in=_log_stand_in(row) / op.sqrt(1 + 0.1 * y),
        certain=op.eq(y, 0) * (f < _NEGLIGIBLE),
        influence=(y - mean) / op.sqrt(1 + mean * (1 + alpha * mean)),
        dispersion=alpha,
        nuisance=Nuisance("alpha", 1.0),
    )
