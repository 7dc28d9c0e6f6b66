"""Calls to the C library, lane by lane, for rare arguments and for functions that have no vector form."""

from typing import Any

from llvmlite import ir

from srgrad_engine.vector.lanes import DOUBLE, FLOAT_LANES, INT32, LANES, Lanes, Mask, declare


def each(name: str, *arguments: Lanes) -> Lanes:
    """Call the C library's function of this name on each lane."""
    builder = arguments[0].builder
    loop = _lane_loop(builder.module, name, len(arguments))
    return Lanes(builder, builder.call(loop, [argument.value for argument in arguments]))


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


def _lane_loop(module: Any, name: str, arity: int) -> Any:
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
    result = builder.insert_element(filled, builder.call(declare(module, name, DOUBLE, arity), scalars), lane)
    following = builder.add(lane, INT32(1))
    for phi, first, later in ((lane, INT32(0), following), (filled, FLOAT_LANES(None), result)):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed("<", following, INT32(LANES)), loop, done)

    builder.position_at_end(done)
    builder.ret(result)
    return function
