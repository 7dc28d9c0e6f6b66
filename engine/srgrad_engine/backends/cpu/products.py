"""Sums of products over rows, in an order that no processor or compiler changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from srgrad_engine.arrays import Floats
from srgrad_engine.backends.cpu.loops import SUM_LANES, SUMS, accumulate, first_lanes, load, pointer_to
from srgrad_engine.backends.cpu.memory import address_in
from srgrad_engine.native.jit import FLOAT, INT, inner, inner_on_views, intrinsic, kernel
from srgrad_engine.native.views import matrix_in
from srgrad_engine.vector.lanes import INT64, LANES, Lanes


def _emit_products(
    builder: Any, sums: Any, first: tuple[Any, Any], others: list[tuple[Any, Any]], rows: Any
) -> None:
    """A column is its address and its row mask."""
    places = [pointer_to(builder, SUMS, sums, INT64(SUM_LANES * at)) for at in range(len(others))]
    totals = [cgutils.alloca_once_value(builder, builder.load(place, align=8)) for place in places]

    def add(row: Any, kept: Callable[[Lanes], Lanes]) -> None:
        a, *rest = (load(builder, address, builder.and_(row, mask)) for address, mask in (first, *others))
        for total, b in zip(totals, rest, strict=True):
            builder.store(accumulate(builder.load(total), kept(a * b)), total)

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
        _emit_products(builder, sums, (a, a_mask), [(b, b_mask)], rows)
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
        _emit_products(builder, sums, (a, a_mask), list(columns), rows)
        return context.get_dummy_value()

    four = types.UniTuple(types.int64, 4)
    return types.none(*[types.int64] * 3, four, four, types.int64), emit


@inner_on_views
def total_of(sums: Floats) -> float:
    return float(((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7])))


@inner_on_views
def _dot(a: Floats, b: Floats, rows: int, sums: Floats) -> float:
    for lane in range(SUM_LANES):
        sums[lane] = 0.0
    add_products(address_in(sums), address_in(a), -1, address_in(b), -1, rows)
    return total_of(sums)


@inner
def absorb(triangle: Floats, columns: Floats, rows: int) -> None:
    """Make `triangle` the R of the QR factorisation of itself stacked on a block, which is destroyed.

    One Householder reflection for each column; `columns` holds the block transposed, with room for whole
    vectors. A column that is not finite is marked on the diagonal, and takes no part.
    """
    sums = np.empty(SUM_LANES)
    for j in range(len(triangle)):
        column = columns[j]
        below = _dot(column, column, rows, sums)
        if not np.isfinite(triangle[j, j] ** 2 + below):
            triangle[j, j] = np.nan
        if below == 0 or np.isnan(triangle[j, j]):
            continue
        diagonal = -np.copysign(np.sqrt(triangle[j, j] ** 2 + below), triangle[j, j])
        lead = triangle[j, j] - diagonal
        triangle[j, j] = diagonal
        for k in range(j + 1, len(triangle)):
            other = columns[k]
            amount = (lead * triangle[j, k] + _dot(column, other, rows, sums)) / diagonal / lead
            triangle[j, k] += amount * lead
            for row in range(rows):
                other[row] += amount * column[row]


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
