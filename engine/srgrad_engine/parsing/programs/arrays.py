"""NumPy's functions that make arrays, change their kind or shape, or join them."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.parsing.programs import shapes
from srgrad_engine.parsing.programs.arithmetic import cast
from srgrad_engine.parsing.programs.sequences import length_of, range_of
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import (
    Array,
    External,
    Kind,
    Number,
    Theta,
    Value,
    as_integer,
    as_number,
    count,
    is_array,
)

# Narrower types would round or wrap around.
_TYPES = {Kind.FLOAT: r"float(32|64|_)?|double", Kind.INT: r"int(32|64|_|p)?", Kind.BOOL: r"bool_?"}


def kind_named(dtype: Value) -> Kind:
    name = dtype.name if isinstance(dtype, External) else dtype
    for kind, spellings in _TYPES.items():
        if isinstance(name, str) and re.fullmatch(spellings, name.rpartition(".")[2]):
            return kind
    raise InvalidExpression("a type must be float, int or bool, of 32 or 64 bits")


def attribute(trace: Trace, owner: Value, name: str) -> Value:
    if name not in ("T", "real", "values", "shape", "size", "ndim", "dtype"):
        raise InvalidExpression(f"unknown attribute {quoted(name)}")
    if name in ("real", "values") or (name == "T" and isinstance(owner, Theta)):
        return owner
    if isinstance(owner, Theta) and name in ("ndim", "dtype"):
        return count(1) if name == "ndim" else External("float")
    array = trace.array(owner)
    cells, rows_axis = array.cells, array.rows_axis
    if name == "T":
        return shapes.as_value(Array(cells.T, None if rows_axis is None else cells.ndim - 1 - rows_axis))
    if name in ("ndim", "dtype"):
        return count(cells.ndim) if name == "ndim" else External(shapes.kind_of(array).name.lower())
    rows = None if rows_axis is None else length_of(trace, cells.flat[0] if cells.size else trace.feature(0))
    if name == "shape":
        return tuple(rows if axis == rows_axis else count(length) for axis, length in enumerate(cells.shape))
    return rows if rows and cells.size == 1 else count(cells.size * (as_integer(rows) if rows else 1))


def copy_of(trace: Trace, a: Value, dtype: Value = None, *, copy: Value = True) -> Value:
    """Copy an array, as `np.array` does. Without `copy`, one that already has the right kind is returned."""
    kind = None if dtype is None else kind_named(dtype)
    copying = copy is True or (copy is not None and bool(as_integer(copy)))
    if isinstance(a, Theta) and kind in (None, Kind.FLOAT):
        trace.spend(len(a.cells))
        return Theta(a.start, {at: cell.copy() for at, cell in a.cells.items()}) if copying else a
    array = trace.array(a)
    if not copying and kind in (None, shapes.kind_of(array)):
        return shapes.as_value(array)
    return trace.element_wise(lambda number: cast(number, number.kind if kind is None else kind), array)


def _filled(trace: Trace, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    axes = [axis for axis, length in enumerate(lengths) if length is trace.rows]
    sizes = [1 if length is trace.rows else as_integer(length) for length in lengths]
    if len(axes) > 1 or min(sizes, default=0) < 0 or len(sizes) > 2:
        raise InvalidExpression("a new array has one axis or two, and only one of them may run over the rows")
    trace.spend(math.prod(sizes) + sum(sizes))
    fill = as_number(fill_value)
    if fill.mask or (fill.by_row and axes != [len(sizes) - 1]):
        raise InvalidExpression("an array is filled with a single number")
    fill = fill if dtype is None else cast(fill, kind_named(dtype))
    return shapes.as_value(shapes.new_array([fill] * math.prod(sizes), sizes, next(iter(axes), None)))


def _filled_like(trace: Trace, a: Value, fill_value: Value, dtype: Value = None) -> Value:
    like = trace.array(a)
    kind = shapes.kind_of(like) if dtype is None else kind_named(dtype)
    if shapes.broadcast_shape([like, trace.array(fill_value)]) != (like.cells.shape, like.rows_axis):
        raise shapes.mismatch([like, trace.array(fill_value)])

    def filled(model: Number, fill: Number) -> Number:
        number = cast(fill, kind)
        number.by_row, number.mask = model.by_row, shapes.shared_mask([model, fill])
        return number

    return trace.element_wise(filled, like, fill_value)


def _reshape(trace: Trace, a: Value, *shape: Value) -> Value:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    array = trace.array(a)
    lengths = [-1 if length is trace.rows else as_integer(length) for length in given]
    if array.rows_axis is not None:
        if array.cells.size != 1 or sorted(lengths) not in ([-1], [-1, 1]):
            raise InvalidExpression("an array of rows can be reshaped only to (-1,), (-1, 1) or (1, -1)")
        return shapes.as_value(Array(array.cells.reshape([1] * len(lengths)), lengths.index(-1)))
    try:
        reshaped = Array(array.cells.reshape(lengths))
    except ValueError:
        raise InvalidExpression(f"{array.cells.size} values do not have this shape") from None
    return shapes.as_value(
        reshaped if np.may_share_memory(reshaped.cells, array.cells) else shapes.copied(reshaped)
    )


def _ravel(trace: Trace, a: Value) -> Value:
    """Flatten an array: to a view if its values lie side by side in memory, and otherwise to a copy."""
    if isinstance(a, Theta):
        return a
    array = trace.array(a)
    apart = not array.cells.flags.c_contiguous or any(cell.strided for cell in array.cells.flat)
    return _reshape(trace, shapes.copied(array) if apart else array, count(-1))


def _squeeze(trace: Trace, a: Value) -> Value:
    if isinstance(a, Theta):
        return a
    array = trace.array(a)
    for axis in reversed(range(array.cells.ndim)):
        if array.cells.shape[axis] == 1 and axis != array.rows_axis:
            array = shapes.taken(array, axis, 0)
    return shapes.as_value(array)


def _at_least(axes: int, trace: Trace, a: Value) -> Value:
    if isinstance(a, Theta) and axes == 1:
        return a
    array = trace.array(a if is_array(a) else copy_of(trace, a))
    while array.cells.ndim < axes:
        array = shapes.with_new_axis(array, 0)
    return shapes.as_value(array)


def _expand_dims(trace: Trace, a: Value, axis: Value) -> Value:
    array = trace.array(a if is_array(a) else copy_of(trace, a))
    return shapes.as_value(shapes.with_new_axis(array, shapes.axis_in(array, as_integer(axis), more=1)))


def _joined(trace: Trace, parts: Sequence[Value], axis: int) -> Value:
    return shapes.as_value(shapes.concatenated(list(map(trace.array, parts)), axis))


def _concatenate(trace: Trace, arrays: Value, axis: Value = False) -> Value:
    return _joined(trace, trace.items(arrays), 0 if axis is False else as_integer(axis))


def _stack(trace: Trace, arrays: Value, axis: Value = None) -> Value:
    axis = count(0) if axis is None else axis
    return _joined(trace, [_expand_dims(trace, each, axis) for each in trace.each(arrays)], as_integer(axis))


def _column_stack(trace: Trace, arrays: Value) -> Value:
    parts = [trace.array(_at_least(1, trace, each)) for each in trace.each(arrays)]
    return _joined(
        trace, [part if part.cells.ndim > 1 else shapes.with_new_axis(part, 1) for part in parts], 1
    )


def _hstack(trace: Trace, arrays: Value) -> Value:
    parts = [trace.array(_at_least(1, trace, each)) for each in trace.each(arrays)]
    return _joined(trace, parts, int(any(part.cells.ndim > 1 for part in parts)))


def _arange(trace: Trace, start: Value, stop: Value = None, step: Value = None, dtype: Value = None) -> Value:
    kind = max(as_number(end).kind for end in (start, stop, step, count(0)) if end is not None)
    return copy_of(trace, range_of(trace, start, stop, step), kind.name.lower() if dtype is None else dtype)


def _constant(value: int, like: bool) -> Callable[..., Value]:
    """Make `np.zeros` or `np.ones` or, with `like`, their twins that take an array."""
    if like:
        return lambda trace, a, dtype=None: _filled_like(trace, a, count(value), dtype)
    return lambda trace, shape, dtype="float": _filled(trace, shape, count(value), dtype or "float")


def _as_array(trace: Trace, a: Value, dtype: Value = None) -> Value:
    return copy_of(trace, a, dtype, copy=None)


# fmt: off
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "array": copy_of, "copy": copy_of, "astype": copy_of, "asarray": _as_array, "asanyarray": _as_array,
    "real": _as_array, **dict.fromkeys(("float64", "double"), partial(_as_array, dtype="float")),
    **dict.fromkeys(("int64", "intp", "int_"), partial(_as_array, dtype="int")),
    "bool_": partial(_as_array, dtype="bool"),
    "full": _filled, "full_like": _filled_like, "arange": _arange,
    **{
        name + "_like" * like: _constant(value, like)
        for name, value in (("zeros", 0), ("empty", 0), ("ones", 1)) for like in (False, True)
    },
    "reshape": _reshape, "ravel": _ravel, "flatten": lambda trace, a: copy_of(trace, _ravel(trace, a)),
    "squeeze": _squeeze, "expand_dims": _expand_dims,
    "atleast_1d": partial(_at_least, 1), "atleast_2d": partial(_at_least, 2),
    "stack": _stack, "concatenate": _concatenate, "column_stack": _column_stack, "hstack": _hstack,
    "vstack": lambda trace, arrays: _joined(trace, [_at_least(2, trace, a) for a in trace.each(arrays)], 0),
    "transpose": lambda trace, a: attribute(trace, a, "T"),
    "shape": lambda trace, a: attribute(trace, a, "shape"),
    "size": lambda trace, a: attribute(trace, a, "size"),
    "ndim": lambda trace, a: attribute(trace, a, "ndim"),
    "isscalar": lambda trace, a: count(isinstance(a, Number) and not a.by_row),
}
# fmt: on
