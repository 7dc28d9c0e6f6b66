"""Sums of products over rows, in an order that no processor or compiler changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from srgrad_engine.arrays import Floats
from srgrad_engine.backends.cpu.loops import (
    SUM_LANES,
    SUMS,
    accumulate,
    copies,
    first_lanes,
    load,
    pointer_to,
    store,
)
from srgrad_engine.backends.cpu.memory import address_at, address_in, floats_at, on_the_stack
from srgrad_engine.native.jit import FLOAT, INT, inlined, inner_on_views, intrinsic, kernel
from srgrad_engine.native.views import matrix_in, vector_in
from srgrad_engine.vector.lanes import INT64, LANES, Lanes

_FOUR_SUMS = 4 * SUM_LANES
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
    """As four calls of `add_products` on adjacent sums, with `a` loaded once and the sums independent."""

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


@intrinsic
def add_multiple(_: Any, target: Any, source: Any, amount: Any, rows: Any) -> Any:
    """Add a multiple of one column to another. It writes whole vectors, past the last row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source, amount, rows = arguments
        multiple = copies(builder, amount)
        with cgutils.for_range_slice(builder, INT64(0), rows, INT64(LANES)) as (row, _count):
            store(load(builder, source, row).fma(multiple, load(builder, target, row)), target, row)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.float64, types.int64), emit


@inlined
def total_of(sums: Floats) -> float:
    return float(((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7])))


@inlined
def _dots(columns: Floats, j: int, first: int, rows: int, sums: Floats) -> None:
    """The running sums of column j times each of the four from `first` on, or of as many as there are."""
    own, step = address_in(columns[j]), columns.strides[0]
    other = own + step * (first - j)
    for lane in range(_FOUR_SUMS):
        sums[lane] = 0.0
    if first + 4 <= len(columns):
        others = other, other + step, other + 2 * step, other + 3 * step
        add_four_products(address_in(sums), own, -1, others, (-1, -1, -1, -1), rows)
        return
    for at in range(len(columns) - first):
        add_products(address_at(sums, SUM_LANES * at), own, -1, other + step * at, -1, rows)


@inner_on_views
def absorb(triangle: Floats, columns: Floats, rows: int) -> None:
    """Make `triangle` the R of the QR factorisation of itself stacked on a block, which is destroyed.

    One Householder reflection for each column; `columns` holds the block transposed, with room for whole
    vectors. A column that is not finite is marked on the diagonal, and takes no part.
    """
    sums = floats_at(on_the_stack(_FOUR_SUMS), _FOUR_SUMS)
    for j in range(len(triangle)):
        _dots(columns, j, j, rows, sums)
        below = total_of(sums)
        if not np.isfinite(triangle[j, j] ** 2 + below):
            triangle[j, j] = np.nan
        if below == 0 or np.isnan(triangle[j, j]):
            continue
        diagonal = -np.copysign(np.sqrt(triangle[j, j] ** 2 + below), triangle[j, j])
        lead = triangle[j, j] - diagonal
        triangle[j, j], by_diagonal, by_lead = diagonal, 1 / diagonal, 1 / lead
        for k in range(j + 1, len(triangle)):
            at = (k - j) % 4
            if at == 0:
                _dots(columns, j, k, rows, sums)
            dot = total_of(vector_in(sums, SUM_LANES * at, SUM_LANES))
            amount = (lead * triangle[j, k] + dot) * by_diagonal * by_lead
            triangle[j, k] += amount * lead
            add_multiple(address_in(columns[k]), address_in(columns[j]), amount, rows)


@kernel(FLOAT[:, :, ::1], INT)
def triangulate(stack: Floats, rows: int) -> Floats:
    """The R of each of a stack of blocks, laid out as `absorb` takes them."""
    count, width, length = stack.shape
    triangles = np.zeros((count, width, width))
    for at in range(count):
        absorb(
            matrix_in(triangles, at * width**2, width, width),
            matrix_in(stack, at * width * length, width, length),
            rows,
        )
    return triangles
