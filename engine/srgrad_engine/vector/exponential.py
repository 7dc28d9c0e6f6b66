"""exp and the functions built on it."""

from srgrad_engine.vector.coefficients import EXP, LN2, LOG2_E
from srgrad_engine.vector.lanes import Lanes, shared
from srgrad_engine.vector.pairs import Pair, exact_sum

# Adding this rounds a float to an integer and leaves that integer in the low bits.
ROUNDER = 1.5 * 2.0**52
# Beyond ±_SATURATED, e^x is 0 or infinite even when halved.
_SATURATED = 750.0


def _split(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Split x as k·ln 2 + r. Gives k + ROUNDER, k, and r before the low part of ln 2 is taken off."""
    rounded = x.fma(LOG2_E[0], ROUNDER)
    k = rounded - ROUNDER
    return rounded, k, k.fma(-LN2[0], x)


def _scale(x: Lanes, rounded: Lanes, shift: int = 0) -> Lanes:
    """x·2^(k + shift), in two steps so that overflow and subnormal results round correctly."""
    biased = rounded.bits() + (2046 + shift)
    half = biased >> 1
    return x * (half << 52).as_float() * ((biased - half) << 52).as_float()


@shared
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """Write e^x as 2^k·(1 + p), and give k + ROUNDER and p."""
    rounded, k, r = _split(x.at_most(_SATURATED).at_least(-_SATURATED))
    r = k.fma(-LN2[1], r)
    return rounded, (r * r).fma(r.polynomial(EXP), r)


def exp(x: Lanes) -> Lanes:
    rounded, p = _reduced(x)
    return _scale(p + 1, rounded)


def exp_of_pair(x: Pair) -> Lanes:
    """e to the power of a pair, so accurately that a result which float64 can hold, such as 3², is exact."""
    rounded, k, r = _split(x.high.at_most(_SATURATED).at_least(-_SATURATED))
    reduced = exact_sum(r, k.fma(-LN2[1], (abs(x.high) < _SATURATED).pick(x.low, 0)))
    r = reduced.high
    linear = exact_sum(r.constant(1), r)
    rest = (r * r).fma(r.polynomial(EXP), reduced.low.fma(linear.high, linear.low))
    return _scale(linear.high + rest, rounded)


def _half_exp(x: Lanes) -> Lanes:
    """e^x / 2, which is finite a little beyond e^x."""
    rounded, p = _reduced(x)
    return _scale(p + 1, rounded, -1)


def expm1(x: Lanes) -> Lanes:
    rounded, p = _reduced(x)
    half = ((rounded.bits() + 1022) << 52).as_float()
    moderate = 2 * half.fma(p, half - 0.5)
    return (abs(x) < 1e-300).pick(x, (abs(x) < 700).pick(moderate, exp(x) - 1))


def sinh(x: Lanes) -> Lanes:
    size = abs(x)
    e = expm1(size)
    return (size < 20).pick(0.5 * (e + e / (e + 1)), _half_exp(size)).with_sign_of(x)


def cosh(x: Lanes) -> Lanes:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Lanes) -> Lanes:
    e = expm1(2 * abs(x).at_most(20))
    return (e / (e + 2)).with_sign_of(x)


@shared
def decay(x: Lanes) -> Lanes:
    """e^−|x|, which cannot overflow."""
    return exp(-abs(x))


def sigmoid(x: Lanes) -> Lanes:
    return (x >= 0).pick(1, decay(x)) / (1 + decay(x))
