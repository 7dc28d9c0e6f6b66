"""The shapes of a program's arrays. NumPy itself broadcasts, slices and joins their cells."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from srgrad_engine.errors import InvalidExpression, TooLarge
from srgrad_engine.parsing.programs.values import Array, Cells, Kind, Number, Value

_MOST_AXES = 4


def cells_of(numbers: Iterable[Number], shape: Sequence[int]) -> Cells:
    return np.fromiter(numbers, object).reshape(shape)


def as_value(array: Array) -> Value:
    """Turn an array into the value that a program sees: a scalar is a copy, and an array of rows a view."""
    if array.cells.ndim > _MOST_AXES:
        raise TooLarge(f"an array may have {_MOST_AXES} axes")
    if array.cells.ndim > 1 and not array.cells.size:
        raise InvalidExpression("this matrix is empty")
    if array.cells.ndim == 0:
        return array.cells.item().copy()
    return array.cells.item() if array.cells.ndim == 1 and array.rows_axis == 0 else array


def new_array(numbers: Iterable[Number], shape: Sequence[int], rows_axis: int | None) -> Array:
    """Make an array of copies of these numbers, with one kind and, if it has rows, one mask."""
    array = Array(cells_of((number.copy() for number in numbers), shape), rows_axis)
    kind, mask = kind_of(array), shared_mask(array.cells.flat)
    for cell in array.cells.flat:
        cell.kind = kind
        if rows_axis is not None:
            cell.by_row, cell.value, cell.counted, cell.mask = True, None, False, mask
            cell.strided = math.prod(shape[rows_axis:]) > 1
    return array


def copied(array: Array) -> Array:
    return new_array(array.cells.flat, array.cells.shape, array.rows_axis)


def kind_of(array: Array) -> Kind:
    return max((cell.kind for cell in array.cells.flat), default=Kind.FLOAT)


def shared_mask(numbers: Iterable[Number]) -> bytes | None:
    """The mask that all the by-row numbers among these share. Different masks are refused."""
    masks = {number.mask for number in numbers if number.by_row}
    if len(masks) > 1:
        raise InvalidExpression("these arrays hold different rows; index them with the same condition")
    return next(iter(masks), None)


def _written(array: Array) -> str:
    lengths = (
        "rows" if axis == array.rows_axis else str(length) for axis, length in enumerate(array.cells.shape)
    )
    return f"({', '.join(lengths)})"


def mismatch(arrays: Sequence[Array]) -> InvalidExpression:
    shapes = " and ".join(list(dict.fromkeys(_written(array) for array in arrays if array.cells.ndim))[:3])
    return InvalidExpression(f"arrays of the shapes {shapes} do not go together, row by row")


def broadcast_shape(arrays: Sequence[Array]) -> tuple[tuple[int, ...], int | None]:
    """The arrays' broadcast shape by NumPy's rule, and its axis of rows. A row may meet no other row."""
    try:
        shape = np.broadcast_shapes(*(array.cells.shape for array in arrays))
    except ValueError:
        raise mismatch(arrays) from None
    axes = {
        array.rows_axis + len(shape) - array.cells.ndim for array in arrays if array.rows_axis is not None
    }
    if len(axes) > 1 or any(shape[axis] != 1 for axis in axes):
        raise mismatch(arrays)
    return shape, next(iter(axes), None)


def axis_in(array: Array, axis: int, more: int = 0) -> int:
    """Check an axis, and count it from 0 among the array's axes and so many `more`."""
    axes = array.cells.ndim + more
    if not -axes <= axis < axes:
        raise InvalidExpression(f"an array of the shape {_written(array)} has no axis {axis}")
    return axis % axes


def with_new_axis(array: Array, axis: int) -> Array:
    rows_axis = array.rows_axis
    return Array(
        np.expand_dims(array.cells, axis), None if rows_axis is None else rows_axis + (axis <= rows_axis)
    )


def taken(array: Array, axis: int, place: int) -> Array:
    """A view of what lies at one place along an axis."""
    rows_axis = None if array.rows_axis == axis else array.rows_axis
    cells = np.moveaxis(array.cells, axis, 0)[place, ...]
    return Array(cells, None if rows_axis is None else rows_axis - (axis < rows_axis))


def concatenated(arrays: Sequence[Array], axis: int) -> Array:
    if not arrays:
        raise InvalidExpression("the sequence is empty")
    axis, rows_axis = axis_in(arrays[0], axis), arrays[0].rows_axis
    if axis == rows_axis:
        raise InvalidExpression(
            "this would join arrays of rows end to end; write np.column_stack for columns"
        )
    if any(array.rows_axis != rows_axis for array in arrays):
        raise mismatch(arrays)
    try:
        cells = np.concatenate([array.cells for array in arrays], axis)
    except ValueError:
        raise mismatch(arrays) from None
    return new_array(cells.flat, cells.shape, rows_axis)
