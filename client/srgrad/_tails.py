"""The upper tails of χ² and F, for a client that does without SciPy."""

import math

_TINY = 1e-300


def chi_square_tail(x: float, freedom: int) -> float:
    """By the recurrence from one or no degree of freedom, in steps of two."""
    if x <= 0 or x == math.inf:
        return float(x <= 0)
    orders = (step / 2 for step in range(freedom % 2, freedom - 1, 2))
    terms = (math.exp(order * math.log(x / 2) - x / 2 - math.lgamma(order + 1)) for order in orders)
    return min(math.erfc(math.sqrt(x / 2)) * (freedom % 2) + math.fsum(terms), 1.0)


def f_tail(x: float, above: float, below: float) -> float:
    """With so many degrees of freedom `above` and `below` the line."""
    return _incomplete_beta(
        below / 2, above / 2, below / (below + above * x), above * x / (below + above * x)
    )


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """The regularised function at x, where `rest` is 1 − x, by Lentz's method on its continued fraction."""
    if not x > 0:
        return 0.0
    if rest <= 0 or x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, rest, x)
    fraction, ahead, behind = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        m = step // 2
        numerator = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = numerator * x / ((a + step - 1) * (a + step))
        ahead, behind = (1 + term / ahead) or _TINY, 1 / ((1 + term * behind) or _TINY)
        fraction *= ahead * behind
        if abs(ahead * behind - 1) < 1e-15:
            break
    logarithm = a * math.log(x) + b * math.log(rest) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    return math.exp(logarithm) / (a * fraction)
