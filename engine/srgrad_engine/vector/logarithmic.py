"""log and the functions built on it, powers included."""

import math
import sys

from srgrad_engine.vector.coefficients import LN2, LOG, LOG2_E, LOG10_E, LOG_TAIL, TWO_THIRDS
from srgrad_engine.vector.exponential import decay, exp, exp_of_pair
from srgrad_engine.vector.lanes import Lanes, shared
from srgrad_engine.vector.pairs import Pair, exact_sum, product

_ONE_BITS = 0x3FF0000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_TO_52_BITS = 0x4330000000000000
# Above this, 1 + x² is x², and x² may overflow.
_HUGE = 1e100


@shared
def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """Split x as 2^k·(1 + f) with 1 + f in [√½, √2), and give k and f."""
    subnormal = x < sys.float_info.min
    shifted = subnormal.pick(x * 2.0**54, x).bits() + (_ONE_BITS - _SQRT_HALF_BITS)
    k = ((shifted >> 52) | _TWO_TO_52_BITS).as_float() - subnormal.pick(2.0**52 + 1077, 2.0**52 + 1023)
    return k, ((shifted & (2**52 - 1)) + _SQRT_HALF_BITS).as_float() - 1


def _with_limits(x: Lanes, logarithm: Lanes) -> Lanes:
    return (x > 0).pick((x < math.inf).pick(logarithm, x), x.equals(0).pick(-math.inf, math.nan))


def log(x: Lanes) -> Lanes:
    # With s = f/(2 + f), log(1 + f) = 2·atanh s = f − s·(f − s²·LOG(s²)).
    k, f = _split(x)
    s = f / (f + 2)
    z = s * s
    return _with_limits(x, k.fma(LN2[0], s.fma(z.fma(z.polynomial(LOG), -f), k * LN2[1]) + f))


@shared
def _log_pair(x: Lanes) -> Pair:
    """log x to about 64 bits, for finite positive x: 2s + ⅔s³ + s⁵·LOG_TAIL(s²)."""
    k, f = _split(x)
    denominator = exact_sum(f.constant(2), f)
    inverse = 1 / denominator.high
    high = f * inverse
    s = Pair(high, (-high).fma(denominator.low, (-high).fma(denominator.high, f)) * inverse)
    z = product(s, *s)
    cube = product(z, *s)
    cubic = product(cube, *TWO_THIRDS)
    octaves = product(Pair(k, k.constant(0)), *LN2)
    first = exact_sum(octaves.high, 2 * s.high)
    second = exact_sum(first.high, cubic.high)
    rest = s.low.fma(2, octaves.low + cubic.low + first.low + second.low)
    return exact_sum(second.high, (cube.high * z.high).fma(z.high.polynomial(LOG_TAIL), rest))


def _log_in_base(x: Lanes, log_of_e: tuple[float, float]) -> Lanes:
    high, low = product(_log_pair(x), *log_of_e)
    return _with_limits(x, high + low)


def log2(x: Lanes) -> Lanes:
    return _log_in_base(x, LOG2_E)


def log10(x: Lanes) -> Lanes:
    return _log_in_base(x, LOG10_E)


def log1p(x: Lanes) -> Lanes:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return x.equals(0).pick(x, log(total) + lost.is_nan().pick(0, lost))


def softplus(x: Lanes) -> Lanes:
    return x.at_least(0) + log1p(decay(x))


def power(base: Lanes, exponent: Lanes) -> Lanes:
    """C's pow, with each of its special cases."""
    size = abs(base)
    high, low = _log_pair(size)
    # log 0 and log ∞ saturate the exponential, which gives 0 or ∞ by the exponent's sign.
    result = exp_of_pair(product(Pair(_with_limits(size, high), low), exponent, 0))
    whole = exponent.intrinsic("floor").equals(exponent)
    half = exponent * 0.5
    odd = whole & (half.intrinsic("floor") < half)
    # (−1)^±∞ is 1, because every large float is even.
    result = (size.equals(1) & whole).pick(1, result)
    result = odd.pick(result.with_sign_of(base), result)
    result = ((base < 0) & (base > -math.inf) & ~whole).pick(math.nan, result)
    # These two hold even when the other operand is NaN.
    return (exponent.equals(0) | base.equals(1)).pick(1, result)


def cbrt(x: Lanes) -> Lanes:
    size = abs(x)
    root = exp(log(size) * (1 / 3))
    polished = root - root.fma(root, -(size / root)) / (3 * root)
    return ((size > 0) & (size < math.inf)).pick(polished.with_sign_of(x), x)


def hypot1(x: Lanes) -> Lanes:
    """sqrt(1 + x²)."""
    return (abs(x) > _HUGE).pick(abs(x), x.fma(x, 1).sqrt())


def _log_of_sum(x: Lanes, excess: Lanes) -> Lanes:
    """log(1 + excess), or log 2x where x is too large for `excess` to have been computed."""
    huge = x > _HUGE
    return log1p(huge.pick(x, excess)) + huge.pick(LN2[0], 0)


def asinh(x: Lanes) -> Lanes:
    size = abs(x)
    return _log_of_sum(size, size.fma(size / (1 + hypot1(size)), size)).with_sign_of(x)


def acosh(x: Lanes) -> Lanes:
    t = x - 1
    return (x >= 1).pick(_log_of_sum(x, t + t.fma(t, t + t).sqrt()), math.nan)


def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    return (size <= 1).pick((0.5 * log1p((size + size) / (1 - size))).with_sign_of(x), math.nan)
