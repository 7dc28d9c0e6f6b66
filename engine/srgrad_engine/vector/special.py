"""The error functions."""

from srgrad_engine.vector.coefficients import ERF, ERFC
from srgrad_engine.vector.exponential import exp_of_pair
from srgrad_engine.vector.lanes import Lanes, shared
from srgrad_engine.vector.pairs import Pair

# erfc underflows to 0 before this.
_VANISHED = 27.5


@shared
def _tail(x: Lanes) -> Lanes:
    """erfc |x| = e^(−x²)·ERFC(t)/(1 + 2|x|), with t = (|x| − 4)/(|x| + 4)."""
    size = abs(x).at_most(_VANISHED)
    square = size * size
    bell = exp_of_pair(Pair(-square, (-size).fma(size, square)))
    return ((size - 4) / (size + 4)).polynomial(ERFC) / size.fma(2, 1) * bell


@shared
def _centre(x: Lanes) -> Lanes:
    """erf x for |x| < 1."""
    return x.fma((x * x).polynomial(ERF), x)


def erf(x: Lanes) -> Lanes:
    return (abs(x) < 1).pick(_centre(x), (1 - _tail(x)).with_sign_of(x))


def erfc(x: Lanes) -> Lanes:
    return (abs(x) < 0.5).pick(1 - _centre(x), (x < 0).pick(2 - _tail(x), _tail(x)))
