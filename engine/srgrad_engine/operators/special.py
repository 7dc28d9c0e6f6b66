"""The special functions and their derivatives, as terms, where they are too long for a line of the table."""

import math
from collections.abc import Iterable

from srgrad_engine.operators.terms import Term, Value, as_term, op

_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def polynomial(x: Term, falling: Iterable[Value]) -> Term:
    """Horner's rule, with the highest power's coefficient first."""
    total, *rest = falling
    for coefficient in rest:
        total = x * total + coefficient
    return as_term(total)


def bell(a: Term) -> Term:
    """The slope of erf."""
    return 2 / _ROOT_PI * op.exp(-op.square(a))


def digamma(a: Term) -> Term:
    """The asymptotic series at a + 10, brought back by recurrence, and reflected for a < 0."""
    x = op.where(a < 0, 1 - a, a)
    z = op.square(op.recip(x + 10))
    series = polynomial(z, (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12))
    total = op.log(x + 10) - 0.5 / (x + 10) - z * series
    for step in range(10):
        total -= op.recip(x + step)
    return total - op.where(a < 0, math.pi / op.tan(math.pi * (a - op.round(a))), 0)


def erfcx_partials(a: Term, f: Term) -> tuple[Term]:
    # 2af − 2/√π cancels for a large a, so there it is the asymptotic series.
    z = op.square(op.recip(a))
    return (
        op.where(a < 100, 2 * (a * f) - 2 / _ROOT_PI, z * polynomial(z, (13.125, -3.75, 1.5, -1)) / _ROOT_PI),
    )


def dawsn_partials(a: Term, f: Term) -> tuple[Term]:
    # So does 1 − 2af.
    z = op.square(op.recip(a))
    return (op.where(abs(a) < 100, 1 - 2 * (a * f), z * polynomial(z, (-6.5625, -1.875, -0.75, -0.5))),)


def log_ndtr(a: Term) -> Term:
    """The logarithm of the normal distribution function, with all its digits in both tails."""
    z = a * (1 / _ROOT_2)
    return op.where(a < 0, op.log(0.5 * op.erfcx(-z)) - 0.5 * op.square(a), op.log1p(-0.5 * op.erfc(z)))


def voigt_profile(x: Term, sigma: Term, gamma: Term) -> Term:
    """Re (i/π)/(ζ − σ²/(ζ − √2·σ·s)) at ζ = x + iγ, with the s of `vector/faddeeva.py`.

    The least share of γ is added to σ, so that σ = 0 gives the Lorentzian.
    """
    width = _ROOT_2 * sigma + 1e-100 * gamma
    z = x / width, gamma / width
    real, imaginary = x - width * op.faddeeva_real(*z), gamma - width * op.faddeeva_imaginary(*z)
    share = op.square(sigma) / (op.square(real) + op.square(imaginary))
    real, imaginary = x - share * real, gamma + share * imaginary
    return 1 / math.pi * imaginary / (op.square(real) + op.square(imaginary))


def faddeeva_slope(x: Term, y: Term) -> tuple[Term, Term]:
    """The real and imaginary parts of s′ = 2 − 2s(z − s)."""
    real, imaginary = op.faddeeva_real(x, y), op.faddeeva_imaginary(x, y)
    across, up = x - real, y - imaginary
    return 2 - 2 * (real * across - imaginary * up), -2 * (real * up + imaginary * across)


def order_one_over(a: Term, f: Term, sign: int, scaled: bool = False) -> Term:
    """f/a, for J₁ (`sign` −1) or I₁ (1), perhaps `scaled`. Near 0 it is a series, which cannot cancel."""
    falling = [sign**k / (2 * 4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(5, -1, -1)]
    series = polynomial(op.square(a), falling)
    return op.where(abs(a) < 0.25, series * op.exp(-abs(a)) if scaled else series, f / a)


def incomplete_gamma_partials(a: Term, x: Term, smaller_tail: Term) -> tuple[Term, Term]:
    """The slopes of P(a, x), given P where x < max(a, 1) and P − 1 elsewhere."""
    density = op.exp(op.chain(a - 1, op.log(x)) - x - op.lgamma(a))
    by_a = x * density * op.gamma_tail(a, x, 1) + (op.log(x) - digamma(a)) * smaller_tail
    return op.where(x > 0, by_a, 0), density


def gammainc_partials(a: Term, x: Term, f: Term) -> tuple[Term, Term]:
    return incomplete_gamma_partials(a, x, op.where(x < op.max(a, 1), f, -op.gammaincc(a, x)))


def gammaincc_partials(a: Term, x: Term, f: Term) -> tuple[Term, Term]:
    by_a, by_x = incomplete_gamma_partials(a, x, op.where(x < op.max(a, 1), op.gammainc(a, x), -f))
    return -by_a, -by_x


def gamma_tail_partials(a: Term, x: Term, order: Term, f: Term) -> tuple[Term, Term, None]:
    # The slope by x comes from an integration by parts.
    below = op.where(order > 0, order * op.gamma_tail(a, x, order - 1), -1)
    return op.gamma_tail(a, x, order + 1), f - (below + a * f) / x, None
