"""A vector of LANES floats as a value in native code, with + − × ÷ on each lane."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import models, overload, register_model

from srgrad_engine.backends.cpu.loops import copies, load, store
from srgrad_engine.native.jit import intrinsic
from srgrad_engine.vector.lanes import FLOAT_LANES, INT64, Lanes


class _VectorType(types.Type):  # type: ignore[misc]
    """numba's name for such a vector."""


_VECTOR = _VectorType("lanes")


def _model(manager: Any, kind: Any) -> Any:
    return models.PrimitiveModel(manager, kind, FLOAT_LANES)


register_model(_VectorType)(_model)


@intrinsic
def vector_at(_: Any, address: Any) -> Any:
    return _VECTOR(
        types.int64
    ), lambda context, builder, signature, given: load(builder, given[0], INT64(0)).value


@intrinsic
def put_vector(_: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        store(Lanes(builder, arguments[1]), arguments[0], INT64(0))
        return context.get_dummy_value()

    return types.none(types.int64, _VECTOR), emit


@intrinsic
def fill_vector(_: Any, address: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        store(copies(builder, arguments[1]), arguments[0], INT64(0))
        return context.get_dummy_value()

    return types.none(types.int64, types.float64), emit


@intrinsic
def where(_: Any, flags: Any, if_set: Any, if_zero: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags, if_set, if_zero = (Lanes(builder, argument) for argument in arguments)
        return flags.equals(0).pick(if_zero, if_set).value

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


def _define(sign: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return sign(*(Lanes(builder, argument) for argument in arguments)).value

        return _VECTOR(_VECTOR, _VECTOR), emit

    overload(sign)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None)


for _sign in (operator.add, operator.sub, operator.mul, operator.truediv):
    _define(_sign)
