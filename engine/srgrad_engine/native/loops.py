"""Moving vectors to and from memory, and the one order in which rows are summed."""

from typing import Any

from llvmlite import ir

from srgrad_engine.vector.lanes import DOUBLE, FLOAT_LANES, INT32, INT64, LANES, Lanes, Mask, copies

# A running sum has half the lanes of a vector: each vector is folded once, then added to it.
SUM_LANES = LANES // 2
SUMS = ir.VectorType(DOUBLE, SUM_LANES)


def pointer_to(builder: Any, kind: Any, address: Any, element: Any) -> Any:
    """A pointer to a `kind` that starts `element` 8-byte words after an address."""
    words = builder.inttoptr(address, INT64.as_pointer())
    return builder.bitcast(builder.gep(words, [element]), kind.as_pointer())


def load(builder: Any, address: Any, row: Any) -> Lanes:
    return Lanes(builder, builder.load(pointer_to(builder, FLOAT_LANES, address, row), align=8))


def store(values: Lanes, address: Any, row: Any) -> None:
    values.builder.store(values.value, pointer_to(values.builder, FLOAT_LANES, address, row), align=8)


def lanes_of(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(lanes))(lanes))


def accumulate(total: Any, values: Lanes) -> Any:
    builder = values.builder
    low, high = (lanes_of(builder, values.value, list(range(at, at + SUM_LANES))) for at in (0, SUM_LANES))
    return builder.fadd(total, builder.fadd(low, high))


def first_lanes(builder: Any, count: Any) -> Mask:
    kind = ir.VectorType(INT64, LANES)
    limit = lanes_of(builder, builder.insert_element(kind(None), count, INT32(0)), [0] * LANES)
    return Mask(builder, builder.icmp_signed("<", kind(list(range(LANES))), limit))


def splat(builder: Any, address: Any) -> Lanes:
    """The float at an address, in every lane."""
    return copies(builder, builder.load(pointer_to(builder, DOUBLE, address, INT64(0))))
