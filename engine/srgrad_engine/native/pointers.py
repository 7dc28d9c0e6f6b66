"""An array of records as one word, for native code that passes it through many small functions.

A call copies seven words for an ordinary array.
"""

import operator
from typing import Any

from numba import types
from numba.extending import models, overload, register_model

from srgrad_engine.native.jit import intrinsic


class _RecordPointer(types.Type):  # type: ignore[misc]
    """numba's type for the address of the first of some records."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"RecordPointer({record})")


@register_model(_RecordPointer)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _RecordPointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type())


@intrinsic
def pointer_into(_: Any, array: Any) -> Any:
    """Something to index as the array is. It has no length, and does not keep the array alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return _RecordPointer(array.dtype)(array), emit


@intrinsic
def _record_at(_: Any, pointer: Any, index: Any) -> Any:
    return pointer.record(pointer, types.int64), lambda _, builder, __, given: builder.gep(
        given[0], given[1:]
    )


def _indexing(pointer: Any, index: Any) -> Any:
    return (
        (lambda pointer, index: _record_at(pointer, index)) if isinstance(pointer, _RecordPointer) else None
    )


overload(operator.getitem, strict=False, jit_options={"_nrt": False, "forceinline": True})(_indexing)
