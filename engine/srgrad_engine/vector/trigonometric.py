"""The circular functions and their inverses."""

from srgrad_engine.vector import libm
from srgrad_engine.vector.coefficients import ATAN, COS, HALF_PI, SIN
from srgrad_engine.vector.exponential import ROUNDER
from srgrad_engine.vector.lanes import Bits, Lanes, shared

# Three parts of π/2 reduce an argument to full precision up to here; the C library takes the rest.
_REDUCIBLE = 1e12


@shared
def _quadrant(x: Lanes) -> tuple[Bits, Lanes, Lanes]:
    """Reduce x to k·π/2 + r, and give k (in the low bits), sin r and cos r."""
    rounded = x.fma(1 / HALF_PI[0], ROUNDER)
    k = rounded - ROUNDER
    r = x
    for part in HALF_PI:
        r = k.fma(-part, r)
    z = r * r
    sine = (r * z).fma(z.polynomial(SIN), r)
    return rounded.bits(), sine, z.polynomial((*COS, -0.5, 1))


def _sine(k: Bits, sine: Lanes, cosine: Lanes) -> Lanes:
    return ((k & 1).nonzero().pick(cosine, sine).bits() ^ ((k & 2) << 62)).as_float()


def sine_and_cosine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Both, for an x that is known to be below 1e12."""
    k, sine, cosine = _quadrant(x)
    return _sine(k, sine, cosine), _sine(k + 1, sine, cosine)


def sin(x: Lanes) -> Lanes:
    return libm.patched(x.equals(0).pick(x, _sine(*_quadrant(x))), abs(x) > _REDUCIBLE, "sin", x)


def cos(x: Lanes) -> Lanes:
    k, sine, cosine = _quadrant(x)
    return libm.patched(_sine(k + 1, sine, cosine), abs(x) > _REDUCIBLE, "cos", x)


def tan(x: Lanes) -> Lanes:
    k, sine, cosine = _quadrant(x)
    odd = (k & 1).nonzero()
    ratio = odd.pick(-cosine, sine) / odd.pick(sine, cosine)
    return libm.patched(x.equals(0).pick(x, ratio), abs(x) > _REDUCIBLE, "tan", x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = steep.pick(run, rise) / steep.pick(rise, run)
    # 0/0 is the angle 0, and ∞/∞ the diagonal.
    t = rise.equals(run).pick(rise.equals(0).pick(0, 1), ratio)
    z = t * t
    angle = (t * z).fma(z.polynomial(ATAN), t)
    angle = steep.pick(HALF_PI[0] - (angle - HALF_PI[1]), angle)
    leftward = (x.bits() >> 63).nonzero()
    return leftward.pick(2 * HALF_PI[0] - (angle - 2 * HALF_PI[1]), angle).with_sign_of(y)


def atan(x: Lanes) -> Lanes:
    return atan2(x, x.constant(1))


def asin(x: Lanes) -> Lanes:
    return atan2(x, x.fma(-x, 1).sqrt())


def acos(x: Lanes) -> Lanes:
    return atan2(x.fma(-x, 1).sqrt(), x)
