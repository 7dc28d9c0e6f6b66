"""Any operator's value at single numbers, in native code, by the routines that the kernels use."""

from typing import Any

from numba import types

from srgrad_engine.arrays import Floats
from srgrad_engine.native.jit import inner_on_views, intrinsic
from srgrad_engine.operators.table import ARITIES, PRIMITIVES
from srgrad_engine.operators.templates import ARITY, BODY, DEEPEST, TEMPLATES
from srgrad_engine.operators.terms import CONST, HOLE
from srgrad_engine.vector.lanes import DOUBLE, INT32, copies

# Three operands, and then the working stack of a template with room to read three more.
SCRATCH = 6 + DEEPEST


@intrinsic
def _primitive(_: Any, op: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code, *numbers = arguments
        done, results = builder.append_basic_block("done"), [(numbers[0], builder.block)]
        dispatch = builder.switch(code, done)
        for number, primitive in PRIMITIVES.items():
            case = builder.append_basic_block()
            dispatch.add_case(number, case)
            builder.position_at_end(case)
            lanes = primitive.value(*(copies(builder, operand) for operand in numbers[: ARITIES[number]]))
            results.append((builder.extract_element(lanes.value, INT32(0)), builder.block))
            builder.branch(done)
        builder.position_at_end(done)
        result = builder.phi(DOUBLE)
        for value, block in results:
            result.add_incoming(value, block)
        return result

    return types.float64(types.int64, *[types.float64] * 3), emit


@inner_on_views
def value_of(op: int, scratch: Floats) -> float:
    """Apply an operator to the operands that `scratch` begins with."""
    top = 3
    for position in range(BODY[op, 0], BODY[op, 1]):
        code, payload = int(TEMPLATES[position, 0]), TEMPLATES[position, 1]
        top -= ARITY[code]
        if code in (HOLE, CONST):
            scratch[top] = scratch[int(payload)] if code == HOLE else payload
        else:
            scratch[top] = _primitive(code, scratch[top], scratch[top + 1], scratch[top + 2])
        top += 1
    return float(scratch[3])
