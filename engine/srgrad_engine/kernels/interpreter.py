"""The interpreter: one dispatch for each instruction and block of rows, with a vector loop inside."""

from typing import Any

from numba import types
from numba.core import cgutils

from srgrad_engine.compiler.layout import WIDTH
from srgrad_engine.native.jit import callback
from srgrad_engine.native.memory import intrinsic, ints_at
from srgrad_engine.operators.table import ARITIES, PRIMITIVES
from srgrad_engine.vector.lanes import INT64, LANES
from srgrad_engine.vector.loops import load, pointer_to, store


@intrinsic
def _execute(_: Any, instruction: Any, addresses: Any, scalar_slots: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        instruction, addresses, scalar_slots, rows = arguments
        code, target, *operands = cgutils.unpack_tuple(builder, instruction, WIDTH)

        def address(slot: Any) -> Any:
            return builder.load(pointer_to(builder, INT64, addresses, slot))

        done = builder.append_basic_block("done")
        dispatch = builder.switch(code, done)
        for number, primitive in PRIMITIVES.items():
            case = builder.append_basic_block(primitive.name)
            dispatch.add_case(number, case)
            builder.position_at_end(case)
            slots = operands[: ARITIES[number]]
            result, sources = address(target), [address(slot) for slot in slots]
            # A scalar is one vector of copies: its mask turns every row number into 0.
            masks = [builder.sext(builder.icmp_signed(">=", slot, scalar_slots), INT64) for slot in slots]
            with cgutils.for_range_slice(builder, INT64(0), rows, INT64(LANES)) as (row, _count):
                values = [
                    load(builder, at, builder.and_(row, mask))
                    for at, mask in zip(sources, masks, strict=True)
                ]
                store(primitive.value(*values), result, row)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.none(types.UniTuple(types.int64, WIDTH), *[types.int64] * 3), emit


def interpret(code_address: int, count: int, addresses: int, scalar_slots: int, rows: int) -> int:
    """Run `count` instructions on `rows` rows, rounded up to whole vectors."""
    code = ints_at(code_address, (count, WIDTH))
    for at in range(count):
        _execute(
            (code[at, 0], code[at, 1], code[at, 2], code[at, 3], code[at, 4]), addresses, scalar_slots, rows
        )
    return 0


INTERPRET = callback(interpret)
