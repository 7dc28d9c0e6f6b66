"""The numbers that a textbook writes without decimals: small fractions, with powers of π, and their roots."""

import math
from collections.abc import Iterator

import numpy as np

from srgrad_engine.native.jit import inner_on_views


def _forms() -> Iterator[tuple[int, int, int, float]]:
    for above in range(1, 33):
        for below in range(1, 129 // above + 1):
            if math.gcd(above, below) > 1:
                continue
            # Other fractions read better as decimals: 0.7, and not 7/10.
            if 1 < below <= 16 and (above == 1 or (below <= 12 and 1000 % below)):
                yield above, below, 0, 1
            yield from ((above, below, pis, 1) for pis in (-3, -2, -1, 1, 2, 3))
            if above * below <= 24:
                is_square = math.isqrt(above * below) ** 2 == above * below
                yield from ((above, below, pis, 0.5) for pis in (-1, 0, 1) if pis or not is_square)


# Each is (above/below × π^pis)^exponent. They are sorted by value.
_FORMS = np.array(list(_forms()))
_VALUES = (_FORMS[:, 0] / _FORMS[:, 1] * math.pi ** _FORMS[:, 2]) ** _FORMS[:, 3]
_FORMS, SIMPLE_NUMBERS = _FORMS[np.argsort(_VALUES)], np.sort(_VALUES)
# About the nats that each takes to write.
LENGTHS = np.log(_FORMS[:, 0] * _FORMS[:, 1]) + 2 * np.abs(_FORMS[:, 2]) + 3 * (_FORMS[:, 3] != 1)


@inner_on_views
def form_of(size: float) -> tuple[float, float, float, float]:
    """Write a positive number as (above/below × π^pis)^exponent. One that is not simple is all `above`."""
    low, high = 0, len(SIMPLE_NUMBERS) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if SIMPLE_NUMBERS[middle] < size * (1 - 1e-14) else (low, middle)
    if abs(SIMPLE_NUMBERS[low] - size) > 1e-14 * size:
        return size, 1.0, 0.0, 1.0
    return _FORMS[low, 0], _FORMS[low, 1], _FORMS[low, 2], _FORMS[low, 3]
