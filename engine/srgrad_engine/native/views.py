"""Arrays in native code, without the costs that numba adds to slices: reference counts and compile time."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.native.jit import inlined, inner, inner_on_views, intrinsic


@intrinsic
def _view(_: Any, array: Any, start: Any, shape: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        view = context.make_array(kind)
        view = view(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[2], len(shape))
        word = context.get_constant(types.int64, 8)
        data = builder.bitcast(builder.gep(source.data, [arguments[1]]), view.data.type)
        strides = [word] if len(shape) == 1 else [builder.mul(lengths[1], word), word]
        populate_array(view, data, lengths, strides, word, meminfo=None)
        return view._getvalue()

    return kind(array, types.int64, types.UniTuple(types.int64, len(shape)), dtype), emit


@intrinsic
def keep_alive(_: Any, value: Any) -> Any:
    """A use of an array that does nothing, placed after the last use of its address or of a view."""
    return types.none(value), lambda context, builder, signature, arguments: context.get_dummy_value()


@inner
def vector_in(memory: Floats, start: int, length: int) -> Floats:
    """A view that does not keep `memory` alive and checks no bounds, as are the next two."""
    view: Floats = _view(memory, start, (length,), np.float64)
    return view


@inner
def matrix_in(memory: Floats, start: int, rows: int, columns: int) -> Floats:
    view: Floats = _view(memory, start, (rows, columns), np.float64)
    return view


@inner
def ints_in(memory: Floats | Ints, start: int, length: int) -> Ints:
    view: Ints = _view(memory, start, (length,), np.int64)
    return view


@inner_on_views
def copy_into(target: Any, source: Any) -> None:
    """`target[:] = source[:len(target)]`, which costs numba seconds to compile."""
    for index in range(len(target)):
        target[index] = source[index]


@inner_on_views
def fill(target: Floats, value: float) -> None:
    for index in range(len(target)):
        target[index] = value


@inner_on_views
def all_finite(values: Floats) -> bool:
    finite = True
    for index in range(len(values)):
        finite &= bool(np.isfinite(values[index]))
    return finite


@inlined
def unsigned(index: Any) -> Any:
    """An index that is known not to be negative, which spares numba a test of its sign at each use."""
    return np.uint64(index)


@inlined
def upwards(first: int, stop: int) -> Any:
    """A range of `unsigned` indices."""
    return range(np.uint64(first), np.uint64(stop))
