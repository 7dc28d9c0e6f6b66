"""The Faddeeva function w(z) = e^(−z²)·erfc(−iz), for Im z ≥ 0, by a remainder of its continued fraction.

    w(z) = (i/√π) / (z − ½/(z − s(z))),    s′ = 2 − 2s(z − s)

Derivatives that are taken through s do not cancel for a large z, as those through w′ = 2i/√π − 2zw do.
SciPy's routine takes 270 ns a call, which made a Voigt fit several times slower than lmfit's.
"""

import math
from typing import NamedTuple

from srgrad_engine.vector.exponential import exp
from srgrad_engine.vector.lanes import Lanes, shared
from srgrad_engine.vector.trigonometric import sine_and_cosine

# The modified trapezoidal rule of Al Azah and Chandler-Wilde (2021), which is good to 2e-15 with these nodes.
_NODES = 12
_STEP = math.sqrt(math.pi / _NODES)
# From this |z|² on, s is its asymptotic series. Next to the real axis e^(−x²) counts until it underflows.
_FAR, _ON_THE_AXIS, _VANISHED = 100.0, 1e-20, 27.3


def _asymptotic_series(terms: int) -> list[float]:
    """The coefficients of z·s in 1/z², highest first. They follow from the equation for s′."""
    rising = [1.0]
    for k in range(1, terms):
        rising.append((k - 0.5) * rising[-1] + sum(a * b for a, b in zip(rising, rising[::-1], strict=True)))
    return rising[::-1]


class Complex(NamedTuple):
    """One complex number a lane."""

    real: Lanes
    imaginary: Lanes

    def times(self, other: "Complex") -> "Complex":
        (a, b), (c, d) = self, other
        return Complex(a.fma(c, -(b * d)), a.fma(d, b * c))

    def into(self, numerator: float) -> "Complex":
        """The `numerator` divided by this number."""
        factor = numerator / self.real.fma(self.real, self.imaginary * self.imaginary)
        return Complex(self.real * factor, -(self.imaginary * factor))


def _by_trapezoids(x: Lanes, y: Lanes) -> Complex:
    """w = (i/π)∫e^(−t²)/(z − t)dt, on whichever of two grids keeps clear of x, and the pole's residue."""
    steps = x * (1 / _STEP)
    offset = steps - steps.intrinsic("rint")
    midpoints = abs(offset) < 0.25
    radius, real, imaginary = x.fma(x, y * y), (x - y) * (x + y), 2 * x * y
    plain = weighted = x.constant(0)
    for k in range(_NODES):
        between, whole = ((k + 0.5) * _STEP) ** 2, (k * _STEP) ** 2
        square = midpoints.pick(between, whole)
        weight = midpoints.pick(math.exp(-between), math.exp(-whole) if k else 0.5) * (2 * _STEP / math.pi)
        term = weight / (real - square).fma(real - square, imaginary * imaginary)
        plain, weighted = plain + term, term.fma(square, weighted)
    # The residue is 2e^(−z²)/(1 ± e^(−2πiz/step)). It is negligible once the pole is farther than π/step.
    low = y < math.pi / _STEP
    sine, cosine = sine_and_cosine(offset * (2 * math.pi))
    growth = exp(low.pick(y, 0) * (2 * math.pi / _STEP)) * midpoints.pick(1, -1)
    below = Complex(growth.fma(cosine, 1), -(growth * sine))
    # Two factors, so that x² is not rounded.
    size = low.pick(exp(-(x * x)) * (1 - x.fma(x, -(x * x))) * exp(y * y), 0)
    sine, cosine = sine_and_cosine(imaginary)
    residue = Complex(size * cosine, -(size * sine)).times(below.into(2))
    return Complex(
        y.fma(radius.fma(plain, weighted), residue.real),
        x.fma(radius.fma(plain, -weighted), residue.imaginary),
    )


@shared
def remainder(x: Lanes, y: Lanes) -> Complex:
    """s(x + iy), which is undefined for y < 0."""
    near = (x.fma(x, y * y) < _FAR) | ((y < _ON_THE_AXIS) & (abs(x) < _VANISHED))
    inverse = _by_trapezoids(near.pick(x, 1), near.pick(y, 1)).into(1 / math.sqrt(math.pi))
    half = Complex(x + inverse.imaginary, y - inverse.real).into(0.5)
    inverse = Complex(x, y).into(1)
    square, (highest, *rest) = inverse.times(inverse), _asymptotic_series(15)
    far = Complex(x.constant(highest), x.constant(0))
    for coefficient in rest:
        far = far.times(square)
        far = far._replace(real=far.real + coefficient)
    parts = zip((x - half.real, y - half.imaginary), far.times(inverse), strict=True)
    return Complex(*((y >= 0).pick(near.pick(close, distant), math.nan) for close, distant in parts))
