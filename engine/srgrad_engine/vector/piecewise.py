"""Functions that choose between cases. An undefined operand gives an undefined result."""

from srgrad_engine.vector import libm
from srgrad_engine.vector.lanes import Lanes


def sign(x: Lanes) -> Lanes:
    return (x > 0).pick(1, (x < 0).pick(-1, abs(x)))


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return ((a <= b) | a.is_nan()).pick(a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return ((a >= b) | a.is_nan()).pick(a, b)


def where(condition: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return condition.equals(0).pick(b, condition.is_nan().pick(condition, a))


def mod(a: Lanes, b: Lanes) -> Lanes:
    """The remainder with the sign of the divisor, as in Python and Julia."""
    remainder = libm.each("fmod", a, b)
    opposed = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
    return opposed.pick(remainder + b, remainder).with_sign_of(b)


def chain(a: Lanes, b: Lanes) -> Lanes:
    """The product of the chain rule: zero times infinity is zero, but zero times NaN is still NaN."""
    result = a * b
    return (result.is_nan() & ~(a.is_nan() | b.is_nan())).pick(0, result)
