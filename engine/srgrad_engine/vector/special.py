"""The error functions, Lambert's W, and the integral behind the slopes of the incomplete gamma function."""

import math

from srgrad_engine.vector.coefficients import ERF, ERFC
from srgrad_engine.vector.exponential import exp, exp_of_pair, expm1
from srgrad_engine.vector.lanes import Lanes, shared, summed
from srgrad_engine.vector.logarithmic import log, log1p
from srgrad_engine.vector.pairs import Pair

# erfc underflows to 0 before this.
_VANISHED = 27.5
# x·e^(x²)·erfc x in 1/x², from there on.
_ASYMPTOTIC = [
    math.prod(-odd / 2 for odd in range(1, 2 * k, 2)) / math.sqrt(math.pi) for k in range(7, -1, -1)
]
# 1/e as the sum of two floats.
_INVERSE_E = 0.36787944117144233, -1.2428753672788363e-17
# W in p = ±√(2(ez + 1)), about the branch point.
_AT_THE_BRANCH = [
    -1963 / 204120,
    680863 / 43545600,
    -221 / 8505,
    769 / 17280,
    -43 / 540,
    11 / 72,
    -1 / 3,
    1,
    -1,
]
# The nodes u = e^(t − e^(−t)) and the weights of the double exponential rule for a decaying integrand on
# (0, ∞), with ln u before them.
_DECAYING = [
    (log_u, math.exp(log_u), math.exp(log_u) * (1 + math.exp(-t)) / 12)
    for t in (step / 12 for step in range(-41, 47))
    for log_u in [t - math.exp(-t)]
]


def _scaled_tail(size: Lanes) -> Lanes:
    """e^(x²)·erfc x = ERFC(t)/(1 + 2x), with t = (x − 4)/(x + 4), for x from 0.5 to _VANISHED."""
    return ((size - 4) / (size + 4)).polynomial(ERFC) / size.fma(2, 1)


@shared
def _tail(x: Lanes) -> Lanes:
    """erfc |x|."""
    size = abs(x).at_most(_VANISHED)
    square = size * size
    return _scaled_tail(size) * exp_of_pair(Pair(-square, (-size).fma(size, square)))


@shared
def _centre(x: Lanes) -> Lanes:
    """erf x for |x| < 1."""
    return x.fma((x * x).polynomial(ERF), x)


def erf(x: Lanes) -> Lanes:
    return (abs(x) < 1).pick(_centre(x), (1 - _tail(x)).with_sign_of(x))


def erfc(x: Lanes) -> Lanes:
    return (abs(x) < 0.5).pick(1 - _centre(x), (x < 0).pick(2 - _tail(x), _tail(x)))


def erfcx(x: Lanes) -> Lanes:
    """e^(x²)·erfc x, which does not underflow."""
    size, inverse = abs(x).at_most(_VANISHED), 1 / x
    tail, square = _scaled_tail(size), size * size
    growth = exp_of_pair(Pair(square, size.fma(size, -square)))
    near = (size < 0.5).pick(growth * (1 - _centre(x)), (x < 0).pick(2 * growth - tail, tail))
    return (x > _VANISHED).pick(inverse * (inverse * inverse).polynomial(_ASYMPTOTIC), near)


def lambert_w(z: Lanes, branch: Lanes) -> Lanes:
    """The real w with w·e^w = z: the principal one or, where `branch` is −1, the one below −1."""
    lower = branch < 0
    p = (2 * math.e * ((z + _INVERSE_E[0]) + _INVERSE_E[1])).at_least(0).sqrt() * lower.pick(-1, 1)
    series, logarithm = p.polynomial(_AT_THE_BRANCH), lower.pick(log(-z), log1p(z))
    w = logarithm * (1 - log1p(lower.pick(-1 - logarithm, logarithm)) / (logarithm + lower.pick(1, 2)))
    w = (z < -0.2).pick(series, w)
    for _ in range(3):
        # Halley's step on w + ln(w/z) = 0, in which nothing overflows.
        miss = lower.pick(w + log(-w) - logarithm, w - log(z / w))
        w = w - w * miss / (1 + w + 0.5 * miss / (1 + w))
    w = (abs(p) < 0.03).pick(series, (z.equals(0) | z.equals(math.inf)).pick(lower.pick(-math.inf, z), w))
    return ((z < -_INVERSE_E[0]) | (lower & (z > 0))).pick(math.nan, w)


def gamma_tail(a: Lanes, x: Lanes, order: Lanes) -> Lanes:
    """∫ v^order·exp(av − x(e^v − 1)) dv up to 0: from −∞ where x < max(a, 1), and otherwise from +∞.

    With t = x·e^v that is the smaller tail of the gamma distribution, and each order is the slope by a of the
    one before.
    """
    lower = (x < a) | (x < 1)
    scale = lower.pick(-1, 1) / (x < 1).pick(a, abs(a - x) + x.sqrt())

    def term(log_u: Lanes, u: Lanes, weight: Lanes) -> Lanes:
        v = scale * u
        return weight * exp(order.fma(log_u, a.fma(v, -(x * expm1(v)))))

    odd = ~(0.5 * order).intrinsic("floor").equals(0.5 * order)
    factor = exp(order * log(abs(scale))) * (lower & odd).pick(scale, -scale)
    return factor * summed(_DECAYING, term, x)
