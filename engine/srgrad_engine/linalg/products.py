"""Sums of products over rows, in an order that no processor or compiler changes."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from srgrad_engine.arrays import Floats
from srgrad_engine.native.addresses import address_at
from srgrad_engine.native.jit import inlined, intrinsic
from srgrad_engine.native.loops import (
    SUM_LANES,
    SUMS,
    accumulate,
    first_lanes,
    load,
    pointer_to,
)
from srgrad_engine.native.vectors import Numbers, fused_multiply_add, put_vector, vector_at
from srgrad_engine.native.views import upwards
from srgrad_engine.vector.lanes import INT64, LANES, Lanes

# The sums of all the products of so many columns just fit the registers of AVX-512.
IN_A_TRIANGLE = 6


def _emit_products(
    builder: Any, sums: Any, columns: list[tuple[Any, Any]], pairs: list[tuple[int, int]], rows: Any
) -> None:
    """Add the product of each pair of columns to adjacent sums. A column is its address and its row mask."""
    places = [pointer_to(builder, SUMS, sums, INT64(SUM_LANES * at)) for at in range(len(pairs))]
    totals = [cgutils.alloca_once_value(builder, builder.load(place, align=8)) for place in places]

    def add(row: Any, kept: Callable[[Lanes], Lanes]) -> None:
        values = [load(builder, address, builder.and_(row, mask)) for address, mask in columns]
        for total, (a, b) in zip(totals, pairs, strict=True):
            builder.store(accumulate(builder.load(total), kept(values[a] * values[b])), total)

    whole = builder.and_(rows, INT64(-LANES))
    with cgutils.for_range_slice(builder, INT64(0), whole, INT64(LANES)) as (row, _count):
        add(row, lambda product: product)
    with builder.if_then(builder.icmp_signed("<", whole, rows)):
        add(whole, lambda product: first_lanes(builder, builder.sub(rows, whole)).pick(product, 0))
    for total, place in zip(totals, places, strict=True):
        builder.store(builder.load(total), place, align=8)


@intrinsic
def add_products(_: Any, sums: Any, a: Any, a_mask: Any, b: Any, b_mask: Any, rows: Any) -> Any:
    """Add a·b to the SUM_LANES running sums at an address. It reads whole vectors, past the last row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, a, a_mask, b, b_mask, rows = arguments
        _emit_products(builder, sums, [(a, a_mask), (b, b_mask)], [(0, 1)], rows)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 6), emit


@intrinsic
def add_four_products(_: Any, sums: Any, a: Any, a_mask: Any, others: Any, masks: Any, rows: Any) -> Any:
    """Add the products of `a` with four `others` to four adjacent, independent sums, loading `a` once."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, a, a_mask, others, masks, rows = arguments
        columns = zip(
            cgutils.unpack_tuple(builder, others, 4), cgutils.unpack_tuple(builder, masks, 4), strict=True
        )
        _emit_products(builder, sums, [(a, a_mask), *columns], [(0, 1), (0, 2), (0, 3), (0, 4)], rows)
        return context.get_dummy_value()

    four = types.UniTuple(types.int64, 4)
    return types.none(*[types.int64] * 3, four, four, types.int64), emit


@intrinsic
def add_triangle(_: Any, sums: Any, columns: Any, count: Any, rows: Any) -> Any:
    """Add the lower triangle of the products of up to IN_A_TRIANGLE columns, each of which is loaded once.

    At the address `columns` lie each one's address and row mask.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, columns, count, rows = arguments
        for size in range(1, IN_A_TRIANGLE + 1):
            with builder.if_then(builder.icmp_signed("==", count, INT64(size))):
                words = [
                    builder.load(pointer_to(builder, INT64, columns, INT64(at))) for at in range(2 * size)
                ]
                pairs = [(a, b) for a in range(size) for b in range(a + 1)]
                _emit_products(builder, sums, list(zip(words[::2], words[1::2], strict=True)), pairs, rows)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), emit


@inlined
def total_of(sums: Floats) -> float:
    """Add up the SUM_LANES running sums."""
    return float(((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7])))


@inlined
def add_multiple(target: Numbers, source: Numbers, amount: Any, first: int, stop: int) -> None:
    """Add a multiple of one array to another, from entry `first` to before `stop`."""
    if target.itemsize == 8:
        while first + LANES <= stop:
            to, of = address_at(target, first), address_at(source, first)
            put_vector(to, fused_multiply_add(vector_at(of), amount, vector_at(to)))
            first += LANES
    for at in upwards(first, stop):
        target[at] += amount * source[at]
