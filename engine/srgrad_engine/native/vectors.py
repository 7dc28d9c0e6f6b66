"""A vector of LANES floats as a value in native code, so that one function can serve floats and vectors.

Arithmetic, `abs`, `max` and `math.sqrt` act on each lane, and a float beside a vector stands in every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, overload, register_model
from numba.np.arrayobj import populate_array

from srgrad_engine.native.jit import intrinsic
from srgrad_engine.native.loops import load, store
from srgrad_engine.vector.lanes import FLOAT_LANES, INT64, LANES, Lanes, copies

# An array whose elements are vectors, and one whose elements may be floats or vectors.
VectorArray: TypeAlias = Any
Numbers: TypeAlias = Any


class _VectorType(types.Type):  # type: ignore[misc]
    """numba's type for such a vector."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == types.float64 else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if other == types.float64 else None


_VECTOR = _VectorType("lanes")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOAT_LANES))
lower_cast(types.float64, _VectorType)(lambda context, builder, _, __, number: copies(builder, number).value)


@intrinsic
def vector_at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return load(builder, arguments[0], INT64(0)).value

    return _VECTOR(types.int64), emit


@intrinsic
def put_vector(_: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        store(Lanes(builder, arguments[1]), arguments[0], INT64(0))
        return context.get_dummy_value()

    return types.none(types.int64, _VECTOR), emit


def _array_at(kind: Any, item_bytes: int, context: Any, builder: Any, address: Any, shape: list[Any]) -> Any:
    """Emit a view whose elements lie a vector's length apart."""
    view, stride = context.make_array(kind)(context, builder), INT64(8 * LANES)
    strides = [builder.mul(length, stride) for length in shape[1:]] + [stride]
    populate_array(view, builder.inttoptr(address, view.data.type), shape, strides, item_bytes, meminfo=None)
    return view._getvalue()


@intrinsic
def vectors_in(_: Any, memory: Any, start: Any, shape: Any) -> Any:
    """View floats as an array of vectors, of one or two dimensions. `start` counts vectors."""
    kind = types.Array(_VECTOR, len(shape), "C", aligned=False)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.ptrtoint(context.make_array(memory)(context, builder, arguments[0]).data, INT64)
        address = builder.add(first, builder.mul(arguments[1], INT64(8 * LANES)))
        return _array_at(
            kind, 8 * LANES, context, builder, address, cgutils.unpack_tuple(builder, arguments[2])
        )

    return kind(memory, types.int64, types.UniTuple(types.int64, len(shape))), emit


@intrinsic
def lane_of(_: Any, vectors: Any, lane: Any) -> Any:
    """View one lane of an array of vectors as an array of floats."""
    kind = types.Array(types.float64, vectors.ndim, "A")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(vectors)(context, builder, arguments[0])
        address = builder.add(builder.ptrtoint(source.data, INT64), builder.mul(arguments[1], INT64(8)))
        return _array_at(kind, 8, context, builder, address, cgutils.unpack_tuple(builder, source.shape))

    return kind(vectors, types.int64), emit


def _on_lanes(routine: Callable[..., Lanes], arity: int) -> Any:
    """Make a native function of so many vectors from a routine that emits its instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return routine(*(Lanes(builder, argument) for argument in arguments)).value

    typed = _VECTOR(*[_VECTOR] * arity), emit
    typings: list[Any] = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(typings[arity - 1])


def _extend(function: Callable[..., Any], routine: Callable[..., Lanes], arity: int) -> None:
    """Let one of Python's functions take vectors."""
    native = _on_lanes(routine, arity)
    register = overload(function, jit_options={"forceinline": True})
    if arity == 1:
        register(lambda a: (lambda a: native(a)) if a == _VECTOR else None)
    else:
        register(lambda a, b: (lambda a, b: native(a, b)) if _VECTOR in (a, b) else None)


for _name in ("add", "sub", "mul", "truediv"):
    _extend(getattr(operator, _name), getattr(operator, _name), 2)
    _extend(getattr(operator, f"i{_name}"), getattr(operator, _name), 2)
_extend(operator.neg, operator.neg, 1)
_extend(abs, abs, 1)
_extend(math.sqrt, Lanes.sqrt, 1)
_extend(max, lambda a, b: (b > a).pick(b, a), 2)
_pick = _on_lanes(lambda flags, if_set, if_zero: flags.equals(0).pick(if_zero, if_set), 3)
fused_multiply_add = _on_lanes(Lanes.fma, 3)


def where(flag: Any, if_set: Any, if_zero: Any) -> Any:
    """Choose by whether `flag` is 0: for a vector, in each lane."""
    return if_set if flag != 0 else if_zero


def _where_in_lanes(flag: Any, if_set: Any, if_zero: Any) -> Any:
    return _pick(flag, if_set, if_zero)


def _native_where(flag: Any, if_set: Any, if_zero: Any) -> Any:
    return _where_in_lanes if flag == _VECTOR else where


overload(where, jit_options={"forceinline": True})(_native_where)
