"""The interpreter: one dispatch for each instruction and block of rows, with a vector loop inside."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from srgrad_engine.backends.cpu.division import divide
from srgrad_engine.backends.cpu.loops import load, pointer_to, store
from srgrad_engine.backends.cpu.memory import callback, ints_at
from srgrad_engine.compiler.graph import COS, DIV, RECIP, SIN
from srgrad_engine.compiler.layout import WIDTH
from srgrad_engine.native.jit import intrinsic
from srgrad_engine.operators.table import ARITIES, PRIMITIVES
from srgrad_engine.vector.lanes import INT64, LANES, Lanes

# Two instructions as one: (code, slot of the sine, operand, slot of the cosine).
_SIN_AND_COS = len(ARITIES)
# In a fused loop the divider works beside the other steps. Here it has each block to itself.
_ROUTINES: dict[int, Callable[..., Lanes]] = {op: primitive.value for op, primitive in PRIMITIVES.items()}
_ROUTINES |= {DIV: divide, RECIP: lambda b: divide(b.constant(1), b)}


@intrinsic
def _execute(_: Any, instruction: Any, addresses: Any, scalar_slots: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        instruction, addresses, scalar_slots, rows = arguments
        code, target, *operands = cgutils.unpack_tuple(builder, instruction, WIDTH)
        done = builder.append_basic_block("done")
        dispatch = builder.switch(code, done)

        def address(slot: Any) -> Any:
            return builder.load(pointer_to(builder, INT64, addresses, slot))

        def add_case(number: int, slots: list[Any], targets: dict[int, Any]) -> None:
            case = builder.append_basic_block()
            dispatch.add_case(number, case)
            builder.position_at_end(case)
            results = {op: address(slot) for op, slot in targets.items()}
            sources = [address(slot) for slot in slots]
            # A scalar is one vector of copies: its mask turns every row number into 0.
            masks = [builder.sext(builder.icmp_signed(">=", slot, scalar_slots), INT64) for slot in slots]
            with cgutils.for_range_slice(builder, INT64(0), rows, INT64(LANES)) as (row, _count):
                values = [
                    load(builder, at, builder.and_(row, mask))
                    for at, mask in zip(sources, masks, strict=True)
                ]
                for op, result in results.items():
                    store(_ROUTINES[op](*values), result, row)
            builder.branch(done)

        for number in PRIMITIVES:
            add_case(number, operands[: ARITIES[number]], {number: target})
        add_case(_SIN_AND_COS, operands[:1], {SIN: target, COS: operands[1]})
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.none(types.UniTuple(types.int64, WIDTH), *[types.int64] * 3), emit


def interpret(code_address: int, count: int, addresses: int, scalar_slots: int, rows: int) -> int:
    """Run `count` instructions on `rows` rows, rounded up to whole vectors."""
    code = ints_at(code_address, (count, WIDTH))
    at = 0
    while at < count:
        op = code[at, 0]
        target = code[at, 1]
        a = code[at, 2]
        b = code[at, 3]
        c = code[at, 4]
        at += 1
        # A sine that overwrites its operand is followed by the cosine of itself, not of that operand.
        if op == SIN and at < count and code[at, 0] == COS and code[at, 2] == a != target:
            op, b = _SIN_AND_COS, code[at, 1]
            at += 1
        _execute((op, target, a, b, c), addresses, scalar_slots, rows)
    return 0


INTERPRET = callback(interpret)
