"""Raw addresses in native code. Views made from them count no references and check no bounds."""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.native.jit import inner, inner_on_views, intrinsic

_INT64 = ir.IntType(64)


def address_of(array: NDArray[Any]) -> int:
    """Where an array starts, for Python. It is writable and not empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit


@intrinsic
def address_in(_: Any, array: Any) -> Any:
    """Where an array starts. numba frees an array after its last use by name: see `keep_alive`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, _INT64)

    return types.int64(array), emit


@intrinsic
def on_the_stack(_: Any, count: Any) -> Any:
    """The address of a constant number of words, which last until the calling function returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            words = builder.alloca(ir.ArrayType(_INT64, count.literal_value))
        return builder.ptrtoint(words, _INT64)

    return types.int64(count), emit


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of 64-bit integers."""
    count = len(arguments)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], ir.FunctionType(_INT64, [_INT64] * count).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1], count))

    return types.int64(types.int64, types.UniTuple(types.int64, count)), emit


@intrinsic
def take_ticket(_: Any, address: Any) -> Any:
    """Add 1 to the integer at an address, atomically; gives what it held."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw(
            "add", builder.inttoptr(arguments[0], _INT64.as_pointer()), _INT64(1), "monotonic"
        )

    return types.int64(types.int64), emit


@inner
def ints_at(address: int, shape: Any) -> Ints:
    view: Ints = numba.carray(_pointer(address), shape, np.int64)
    return view


@inner
def floats_at(address: int, shape: Any) -> Floats:
    view: Floats = numba.carray(_pointer(address), shape, np.float64)
    return view


@inner
def record_at(address: int, dtype: Any) -> Record:
    return numba.carray(_pointer(address), 1, dtype)[0]


@inner_on_views
def address_at(records: NDArray[Any], index: int) -> int:
    """Of one element of an array."""
    return int(address_in(records) + index * records.itemsize)
