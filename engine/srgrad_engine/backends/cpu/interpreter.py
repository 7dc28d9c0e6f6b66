"""The interpreter: one dispatch for each instruction and block of rows, with a vector loop inside."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from srgrad_engine.compiler.graph import ADD, DIV
from srgrad_engine.compiler.layout import WIDTH
from srgrad_engine.native.addresses import ints_at
from srgrad_engine.native.jit import callback, intrinsic
from srgrad_engine.native.loops import load, pointer_to, store
from srgrad_engine.operators.table import ARITIES, PRIMITIVES
from srgrad_engine.operators.templates import ARITY, FIRST_TWIN
from srgrad_engine.vector.lanes import INT64, LANES, Lanes

# Twins, such as the sine and cosine of one value, as one instruction: (this + the first's code, the first's
# slot, a, b, the second's slot).
_TWINS = len(ARITIES)
_ROUTINES: dict[int, Callable[..., Lanes]] = {op: primitive.value for op, primitive in PRIMITIVES.items()}
# Two of + − × ÷ as one, where the second overwrites the first's result: (code, target, a, b, c). The codes
# of those four are the first, and each pair has one for (a·b)·c and the next for c·(a·b).
_ARITHMETIC = range(ADD, DIV + 1)
_FIRST_PAIR = 2 * _TWINS


def _pair(first: int, second: int, swapped: bool, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    between = _ROUTINES[first](a, b)
    return _ROUTINES[second](c, between) if swapped else _ROUTINES[second](between, c)


_PAIRS = dict(enumerate(product(_ARITHMETIC, _ARITHMETIC, (False, True)), _FIRST_PAIR))
_ROUTINES |= {number: partial(_pair, *pair) for number, pair in _PAIRS.items()}


def _loop(module: Any, number: int, ops: list[int], arity: int) -> Any:
    """Emit an instruction's loop: a function of the rows, the results' and operands' addresses, and masks.

    Apart from the others, it has all the registers for its own constants.
    """
    kind = ir.FunctionType(ir.VoidType(), [INT64] * (1 + len(ops) + 2 * arity))
    function = ir.Function(module, kind, f"instruction_{number}")
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, (rows, *addresses) = ir.IRBuilder(function.append_basic_block()), function.args
    operands = list(zip(addresses[len(ops) : -arity], addresses[-arity:], strict=True))
    with cgutils.for_range_slice(builder, INT64(0), rows, INT64(LANES)) as (row, _count):
        values = [load(builder, source, builder.and_(row, mask)) for source, mask in operands]
        for op, result in zip(ops, addresses, strict=False):
            store(_ROUTINES[op](*values), result, row)
    builder.ret_void()
    return function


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
            # A scalar is one vector of copies: its mask turns every row number into 0.
            masks = [builder.sext(builder.icmp_signed(">=", slot, scalar_slots), INT64) for slot in slots]
            loop = _loop(builder.module, number, list(targets), len(slots))
            builder.call(loop, [rows, *map(address, [*targets.values(), *slots]), *masks])
            builder.branch(done)

        for number, primitive in PRIMITIVES.items():
            add_case(number, operands[: ARITIES[number]], {number: target})
            if primitive.twin:
                add_case(
                    _TWINS + number, operands[: ARITIES[number]], {number: target, number + 1: operands[2]}
                )
        for number in _PAIRS:
            add_case(number, operands, {number: target})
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
        if op > DIV and FIRST_TWIN[op] == op and at < count and code[at, 0] == op + 1:
            if code[at, 2] == a != target and (ARITY[op] == 1 or code[at, 3] == b != target):
                op, c = _TWINS + op, code[at, 1]
                at += 1
        elif op <= DIV and at < count and code[at, 0] <= DIV and code[at, 1] == target:
            swapped = int(code[at, 3] == target)
            if swapped != (code[at, 2] == target):
                op, c = (
                    _FIRST_PAIR + 8 * (op - ADD) + 2 * (code[at, 0] - ADD) + swapped,
                    code[at, 3 - swapped],
                )
                at += 1
        _execute((op, target, a, b, c), addresses, scalar_slots, rows)
    return 0


INTERPRET = callback(interpret)
