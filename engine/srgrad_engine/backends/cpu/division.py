"""Division with the same bits in half the time, on Intel's processors with AVX-512.

Their divider takes 16 cycles for eight quotients, and bounds the speed of most trees. So the multipliers,
which would idle meanwhile, find the other eight of a vector. Each of those is checked, and the divider
takes them too unless all are the correctly rounded ones.
"""

from typing import Any

from llvmlite import ir

from srgrad_engine.backends.cpu.loops import lanes_of
from srgrad_engine.native.jit import processor
from srgrad_engine.vector.lanes import DOUBLE, INT32, LANES, Lanes, Mask

_HALF = LANES // 2
_LOW, _HIGH = list(range(_HALF)), list(range(_HALF, LANES))
# From a dividend this small, the remainder could underflow.
_LEAST_DIVIDEND = 2.0**-900


def _has_a_slow_divider() -> bool:
    _, name, features = processor()
    return "+avx512f" in features.split(",") and not name.startswith("znver")


def _rough_reciprocal(b: Lanes) -> Lanes:
    """To 14 bits, of the low lanes. The high ones are copies, and LLVM drops all work on them."""
    builder, half, every_lane = b.builder, ir.VectorType(DOUBLE, _HALF), ir.IntType(_HALF)(-1)
    name, kind = "llvm.x86.avx512.rcp14.pd.512", ir.FunctionType(half, [half, half, every_lane.type])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    low = builder.call(function, [lanes_of(builder, b.value, _LOW), half(None), every_lane])
    return Lanes(builder, lanes_of(builder, low, 2 * _LOW))


def _by_multiplying(a: Lanes, b: Lanes) -> tuple[Lanes, Mask]:
    """The quotient, and where it is certain to be a/b rounded correctly."""
    rough = _rough_reciprocal(b)
    error = (-b).fma(rough, 1)
    reciprocal = rough.fma(error.fma(error, error), rough)
    estimate = a * reciprocal
    quotient = (-b).fma(estimate, a).fma(reciprocal, estimate)
    # The reciprocal has 38 bits, so a/b lies between the quotient and this sum before it is rounded. If the
    # sum rounds to the quotient, so does a/b. Whatever is not finite makes the sum NaN.
    beyond = (-b).fma(quotient, a).fma(reciprocal * (1 + 2.0**-30), quotient)
    return quotient, beyond.equals(quotient) & (abs(error) < 2.0**-13) & (abs(a) > _LEAST_DIVIDEND)


def divide(a: Lanes, b: Lanes) -> Lanes:
    if not _has_a_slow_divider():
        return a / b
    builder = a.builder

    def divided(lanes: list[int]) -> Any:
        return builder.fdiv(lanes_of(builder, a.value, lanes), lanes_of(builder, b.value, lanes))

    high = divided(_HIGH)
    quotient, certain = _by_multiplying(a, b)
    multiplied, start = lanes_of(builder, quotient.value, _LOW), builder.block
    flags = builder.bitcast(lanes_of(builder, certain.value, _LOW), ir.IntType(_HALF))
    with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(-1)), likely=False):
        mended, mending = divided(_LOW), builder.block
    low = builder.phi(high.type)
    low.add_incoming(multiplied, start)
    low.add_incoming(mended, mending)
    return Lanes(builder, builder.shuffle_vector(low, high, ir.VectorType(INT32, LANES)(_LOW + _HIGH)))
