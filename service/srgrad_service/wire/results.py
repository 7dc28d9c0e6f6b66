"""The results of a batch as columns, and as the objects that JSON has for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, offsets_of
from srgrad_engine.errors import Refusal
from srgrad_service.wire.errors import describe

# JSON is written faster from lists than from arrays, if they are shorter than this.
_SHORT = 32


class Coded(NamedTuple):
    """A column in which a few `values` repeat. `codes` has the place of each item's among them."""

    codes: Flags | Ints
    values: Sequence[Any]


class Matrices(NamedTuple):
    """A column with a matrix of so many `rows` and `columns` for each item, which lie end to end."""

    values: Floats
    rows: Ints
    columns: Ints


class ByTarget(NamedTuple):
    """A column whose items each have an entry for each of so many `targets`, for one row after another."""

    entries: Ragged | Matrices
    targets: int


class Sparse(NamedTuple):
    """A field that only some items have, by their places."""

    values: Mapping[int, Any]


# A mapping of columns is a column of objects.
Column: TypeAlias = "NDArray[Any] | Ragged | Coded | Matrices | ByTarget | Sparse | list[Any] | Columns"
Columns: TypeAlias = dict[str, Column]


@dataclass(slots=True)
class Scattered:
    """A column of so many items, of which only some have a value. Each part has places and their column."""

    parts: list[tuple[Sequence[int], Column]]
    count: int

    def __len__(self) -> int:
        return self.count


class Results(NamedTuple):
    """A batch's results, in parts. Each has the places of some items, in order, and their fields."""

    parts: list[tuple[Sequence[int], Columns]]

    def objects(self) -> list[dict[str, Any]]:
        """An object for each item, in order."""
        if len(self.parts) == 1:
            return objects_of(self.parts[0][1])
        by_place: dict[int, dict[str, Any]] = {}
        for places, columns in self.parts:
            by_place.update(zip(places, objects_of(columns), strict=True))
        return [by_place[place] for place in range(len(by_place))]


def failures(refusals: Mapping[int, Refusal]) -> tuple[Sequence[int], Columns]:
    """The part of the results for the items that were refused."""
    places = sorted(refusals)
    return places, {"status": ["error"] * len(places), "error": [describe(refusals[at]) for at in places]}


def objects_of(columns: Columns) -> list[dict[str, Any]]:
    """An object for each item. Long vectors and matrices in them stay NumPy's."""
    objects: list[dict[str, Any]] = []
    for name, column in columns.items():
        if type(column) is Sparse:
            for item, value in column.values.items():
                objects[item][name] = value
        elif objects:
            for fields, value in zip(objects, _listed(column), strict=True):
                fields[name] = value
        else:
            objects = [{name: value} for value in _listed(column)]
    return objects


def _listed(column: Column) -> list[Any]:
    match column:
        case np.ndarray():
            listed: list[Any] = column.tolist()
            return listed
        case Coded(codes, values):
            return list(map(values.__getitem__, codes.tolist()))
        case Ragged(values, offsets):
            numbers = values.tolist() if len(values) < _SHORT * len(offsets) else values
            return [numbers[begin:end] for begin, end in pairwise(offsets.tolist())]
        case Matrices(values, rows, columns):
            spans = zip(
                pairwise(offsets_of(rows * columns).tolist()), rows.tolist(), columns.tolist(), strict=True
            )
            return [values[begin:end].reshape(height, width) for (begin, end), height, width in spans]
        case ByTarget(entries, targets):
            each = map(np.asarray, _listed(entries))
            return [np.reshape(one, (len(one) // targets, targets, *one.shape[1:])) for one in each]
        case dict():
            return objects_of(column)
    assert isinstance(column, list)
    return column
