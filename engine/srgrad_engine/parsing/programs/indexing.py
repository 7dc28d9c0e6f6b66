"""Reading and replacing a part of a value: an entry, a slice, a column, or the rows under a mask."""

from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.parsing.programs import shapes
from srgrad_engine.parsing.programs.arithmetic import applied, cast
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import (
    Array,
    Kind,
    Number,
    Stream,
    Theta,
    Value,
    as_integer,
    described,
    is_array,
)

ALL = slice(None)
_ONE_ROW = "a program cannot take single rows; write it for whole arrays, and x[:, 0] for a column"


class _Selection(NamedTuple):
    """The cells that an index picks, on the rows where any `condition` holds, as a `view` or a copy."""

    array: Array
    condition: Number | None = None
    view: bool = True


def _mask_of(trace: Trace, condition: Number) -> bytes:
    tree = trace.statistics.tree_of(condition.term)
    trace.spend(tree.nodes)
    return tree.postfix


def _place(index: Value, length: int) -> int:
    place = as_integer(index)
    if not -length <= place < length:
        raise InvalidExpression(f"index {place} is out of range for {length} values")
    return place


def _places(trace: Trace, index: Value, length: int) -> list[int]:
    """The places that an index picks, which is a list of places or has a truth value for each."""
    array = trace.array(index)
    listed = trace.items(array)
    if shapes.kind_of(array) != Kind.BOOL:
        return [_place(each, length) for each in listed]
    if len(listed) != length:
        raise InvalidExpression(f"{len(listed)} truth values cannot pick among {length} values")
    return [place for place, chosen in enumerate(listed) if as_integer(chosen)]


def _of_theta(trace: Trace, theta: Theta, index: Value) -> _Selection | None:
    """Select a part of theta that is counted from its start. None if the index needs theta's length."""
    places: Any = None
    if isinstance(index, slice) and index.stop is not None:
        ends = index.start or 0, index.stop, index.step or 1
        places = range(*ends) if min(ends) >= 0 else None
    elif (
        isinstance(index, Number | list | Array) and shapes.kind_of(listed := trace.array(index)) != Kind.BOOL
    ):
        places = [as_integer(each) for each in listed.cells.flat]
        places = places if min(places, default=0) >= 0 and listed.cells.ndim < 2 else None
    if places is None:
        return None
    cells = shapes.cells_of(
        (trace.cell(theta, place) for place in places), [-1] * (not isinstance(index, Number))
    )
    trace.spend(cells.size)
    return _Selection(Array(cells), view=isinstance(index, slice | Number))


def _select(trace: Trace, whole: Value, index: Value) -> _Selection:
    if isinstance(whole, Theta) and (early := _of_theta(trace, whole, index)):
        return early
    array = trace.array(whole)
    key: list[Any] = []
    axis, kept, rows_axis, condition = 0, 0, None, None
    for each in _for_each_axis(array, index):
        if each is None:
            key.append(None)
        elif axis == array.rows_axis:
            key.append(ALL)
            rows_axis, condition = kept, None if each == ALL else _condition(array, each)
        elif isinstance(each, list | tuple | Array):
            key.append(_places(trace, each, array.cells.shape[axis]))
        elif isinstance(each, Number) and each.kind == Kind.BOOL:
            raise InvalidExpression("a condition picks rows, and this axis does not run over them")
        else:
            key.append(each if isinstance(each, slice) else _place(each, array.cells.shape[axis]))
        axis, kept = axis + (each is not None), kept + (type(key[-1]) is not int)
    lists = sum(type(each) is list for each in key) + (condition is not None)
    if lists > 1 or (lists and len(key) > 2 and int in map(type, key)):
        raise InvalidExpression("beside a list or a condition, index the other axes in a step of their own")
    return _Selection(Array(array.cells[(*key, ...)], rows_axis), condition, not lists)


def _for_each_axis(array: Array, index: Value) -> list[Value]:
    """Spell out an index for each axis, with `:` for `...` and for the axes that are left out."""
    indices = list(index) if isinstance(index, tuple) else [index]
    lacking = array.cells.ndim - sum(each not in (None, ...) for each in indices)
    if lacking < 0:
        hint = "; only a matrix of rows, such as a function's single argument, has columns"
        raise InvalidExpression(
            f"this has too many indices{hint}" if array.cells.ndim else "a single number cannot be indexed"
        )
    at = indices.index(...) if ... in indices else len(indices)
    return [*indices[:at], *[ALL] * lacking, *indices[at + 1 :]]


def _condition(array: Array, index: Value) -> Number:
    if not (isinstance(index, Number) and index.by_row and index.kind == Kind.BOOL):
        raise InvalidExpression(_ONE_ROW)
    if index.mask or shapes.shared_mask(array.cells.flat):
        raise InvalidExpression("these rows have been picked already; join the two conditions with &")
    return index.copy()


def part(trace: Trace, whole: Value, index: Value) -> Value:
    """Evaluate `whole[index]`, as a view wherever NumPy gives one."""
    if isinstance(whole, list | tuple):
        trace.spend(len(whole) if isinstance(index, slice) else 0)
        return whole[index if isinstance(index, slice) else _place(index, len(whole))]
    if not isinstance(whole, Number | Array | Theta):
        what = "a generator" if isinstance(whole, Stream) else described(whole)
        raise InvalidExpression(f"this is {what}, and cannot be indexed")
    if (
        isinstance(whole, Theta)
        and isinstance(index, slice)
        and index == slice(index.start, None)
        and (index.start or 0) >= 0
    ):
        return Theta(whole.start + (index.start or 0), whole.cells)
    if (
        isinstance(whole, Theta)
        and isinstance(index, Number)
        and index.kind == Kind.INT
        and as_integer(index) >= 0
    ):
        return trace.cell(whole, as_integer(index)).copy()
    array, condition, view = _select(trace, whole, index)
    if not view:
        array = shapes.copied(array)
    for cell in array.cells.flat if condition else ():
        cell.mask = _mask_of(trace, condition)  # type: ignore[arg-type]
    return shapes.as_value(array)


def assign_part(trace: Trace, whole: Value, index: Value, value: Value) -> None:
    if isinstance(whole, list) and not isinstance(index, slice):
        whole[_place(index, len(whole))] = value
    elif not is_array(whole):
        raise InvalidExpression("only an entry of a list, or a part of an array, can be assigned")
    elif _picks_entries(trace, whole, index):
        if not isinstance(value, Number) or value.by_row:
            raise InvalidExpression(
                "only a single number can be assigned to the entries that a condition picks"
            )
        _write(
            trace,
            trace.array(whole),
            trace.element_wise(lambda *each: applied("where", *each), index, value, whole),
        )
    else:
        array, condition, _ = _select(trace, whole, index)
        _write(trace, array, value, condition)


def _picks_entries(trace: Trace, whole: Value, index: Value) -> bool:
    """Whether the index has a truth value, not known beforehand, for each entry of a matrix or of theta."""
    if not isinstance(index, Array) or shapes.kind_of(index) != Kind.BOOL:
        return False
    array = trace.array(whole)
    alike = (index.cells.shape, index.rows_axis) == (array.cells.shape, array.rows_axis)
    return alike and any(cell.value is None for cell in index.cells.flat)


def store(trace: Trace, target: Value, value: Value) -> None:
    """Put a result into an array, as `+=` and `out=` do. Unlike an assignment, they lose no digits."""
    array, new = trace.array(target), trace.array(value)
    if shapes.kind_of(new) > shapes.kind_of(array):
        kinds = (shapes.kind_of(each).name.lower() for each in (new, array))
        raise InvalidExpression(
            "NumPy does not put {}s into an array of {}s; make it with dtype=float".format(*kinds)
        )
    _write(trace, array, new)


def _write(trace: Trace, target: Array, value: Value, condition: Number | None = None) -> None:
    """Write a value into an array in place, on the rows where the condition holds if there is one."""
    new = trace.array(value)
    if shapes.broadcast_shape([target, new]) != (target.cells.shape, target.rows_axis):
        raise shapes.mismatch([target, new])
    mask = _mask_of(trace, condition) if condition else shapes.shared_mask(target.cells.flat)
    if new.rows_axis is not None and shapes.shared_mask(new.cells.flat) != mask:
        raise InvalidExpression("the two sides hold different rows; index them with the same condition")
    kind = shapes.kind_of(target)
    # All are read before any is written, since the two may overlap.
    numbers = [cast(number, kind) for number in np.broadcast_to(new.cells, target.cells.shape).flat]
    for cell, number in zip(target.cells.flat, numbers, strict=True):
        if condition:
            number.mask = None
        cell.become(applied("where", condition, number, cell) if condition else number)
