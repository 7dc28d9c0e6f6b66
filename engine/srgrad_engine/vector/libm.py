"""Calls to the C library and to SciPy, lane by lane, for rare arguments and functions with no vector form."""

import re
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.extending import get_cython_function_address
from scipy import LowLevelCallable
from scipy.special import cython_special

from srgrad_engine.vector.lanes import DOUBLE, FLOAT_LANES, INT32, LANES, Lanes, Mask, declare


def each(name: str, *arguments: Lanes, flags: int = 0) -> Lanes:
    """Call the C function of this name on each lane. It may take so many integer `flags` too, which are 0."""
    builder = arguments[0].builder
    loop = _lane_loop(builder.module, name, len(arguments), flags)
    return Lanes(builder, builder.call(loop, [argument.value for argument in arguments]))


def from_scipy(name: str) -> Callable[..., Lanes]:
    """The routine that calls SciPy's real function of this name, of one or two arguments.

    Kernels know it by a symbol and not by its address, so that they can be cached.
    """
    [(exported, arity)] = (
        (key, signature.count("double") - 1)
        for key, capsule in vars(cython_special)["__pyx_capi__"].items()
        if key.endswith(name) and re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key)
        if (signature := LowLevelCallable(capsule).signature).startswith("double (double")
    )
    symbol = f"scipy_special_{name}"
    binding.add_symbol(symbol, get_cython_function_address(cython_special.__name__, exported))
    # Cython adds a last argument, which says whether to look for an override in Python.
    return (lambda a: each(symbol, a, flags=1)) if arity == 1 else lambda a, b: each(symbol, a, b, flags=1)


def patched(result: Lanes, rare: Mask, name: str, argument: Lanes) -> Lanes:
    """`result` with the C library's value in the rare lanes. Vectors without one skip the call."""
    builder = result.builder
    usual = builder.block
    with builder.if_then(rare.any(), likely=False):
        mended = rare.pick(each(name, argument), result)
        unusual = builder.block
    merged = builder.phi(FLOAT_LANES)
    merged.add_incoming(result.value, usual)
    merged.add_incoming(mended.value, unusual)
    return Lanes(builder, merged)


def _lane_loop(module: Any, name: str, arity: int, flags: int) -> Any:
    function = declare(module, f"each_{name}", FLOAT_LANES, arity)
    if function.blocks:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    builder.branch(loop)

    builder.position_at_end(loop)
    lane, filled = builder.phi(INT32), builder.phi(FLOAT_LANES)
    scalars = [builder.extract_element(argument, lane) for argument in function.args]
    callee = module.globals.get(name) or ir.Function(
        module, ir.FunctionType(DOUBLE, [DOUBLE] * arity + [INT32] * flags), name
    )
    result = builder.insert_element(filled, builder.call(callee, [*scalars, *[INT32(0)] * flags]), lane)
    following = builder.add(lane, INT32(1))
    for phi, first, later in ((lane, INT32(0), following), (filled, FLOAT_LANES(None), result)):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed("<", following, INT32(LANES)), loop, done)

    builder.position_at_end(done)
    builder.ret(result)
    return function
