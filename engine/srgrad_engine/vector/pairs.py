"""Numbers held as the unevaluated sum of two floats, where 53 bits are too few."""

from typing import NamedTuple

from srgrad_engine.vector.lanes import Lanes, Operand


class Pair(NamedTuple):
    """A number held as the sum of two floats, for twice the digits."""

    high: Lanes
    low: Lanes


def exact_sum(larger: Lanes, smaller: Lanes) -> Pair:
    """Add two floats to a pair, which is exact where |larger| ≥ |smaller| or `larger` is 0."""
    high = larger + smaller
    return Pair(high, (larger - high) + smaller)


def product(left: Pair, high: Operand, low: Operand) -> Pair:
    leading = left.high * high
    error = left.high.fma(high, -leading)
    return Pair(leading, left.high.fma(low, left.low.fma(high, error)))
