"""The error functions."""

import math

from srgrad_engine.vector.coefficients import ERF, ERFC
from srgrad_engine.vector.exponential import exp_of_pair
from srgrad_engine.vector.lanes import Lanes, shared
from srgrad_engine.vector.pairs import Pair

# erfc underflows to 0 before this.
_VANISHED = 27.5
# x·e^(x²)·erfc x in 1/x², from there on.
_ASYMPTOTIC = [
    math.prod(-odd / 2 for odd in range(1, 2 * k, 2)) / math.sqrt(math.pi) for k in range(7, -1, -1)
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
