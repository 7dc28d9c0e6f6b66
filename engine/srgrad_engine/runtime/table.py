"""A dataset's columns, and the rows of them that a request chooses."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, address_of
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.losses.table import Domain
from srgrad_engine.schema import Schema
from srgrad_engine.vector.lanes import LANES

_ROWS_AT_ONCE = 1 << 18
_serials = itertools.count()


def padded_length(rows: int) -> int:
    """Kernels read whole vectors, from any row on. This also keeps every column aligned as the first is."""
    return (rows + 2 * LANES - 2) // LANES * LANES


def aligned_columns(count: int, rows: int) -> Floats:
    """Zeroed columns of padded length that start on a cache line."""
    length = padded_length(rows)
    memory = np.zeros(count * length + 8)
    skip = -address_of(memory) % 64 // 8
    return memory[skip : skip + count * length].reshape(count, length)


class Table:
    """`matrix` has a row of padded length for each of the schema's names. It is never written."""

    def __init__(self, schema: Schema, matrix: Floats, rows: int) -> None:
        if matrix.shape != (len(schema.names), padded_length(rows)) or not matrix.flags.c_contiguous:
            raise ValueError("the matrix does not have the layout that the kernels read")
        self.schema, self.matrix, self.rows = schema, matrix, rows
        self.serial = next(_serials)

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[Floats]) -> "Table":
        rows = len(columns[-1])
        matrix = aligned_columns(len(columns), rows)
        for target, column in zip(matrix, columns, strict=True):
            target[:rows] = column
        return cls(schema, matrix, rows)


class Placement(NamedTuple):
    """Where a shard's first row stands in the dataset, and its chosen rows among all that were chosen."""

    offset: int
    places: slice | Ints


class Rows:
    """A range of a table's rows, read in place. The kernels number them from 0."""

    in_place = True

    def __init__(
        self, table: Table, start: int = 0, stop: int | None = None, placement: Placement | None = None
    ) -> None:
        self.table, self.start = table, start
        self.count = (table.rows if stop is None else stop) - start
        self.offset, self.places = placement or Placement(0, slice(0, self.count))
        matrix = table.matrix
        self._addresses = address_of(matrix) + 8 * start + matrix.strides[0] * np.arange(len(matrix))
        self.column_table = address_of(self._addresses)
        self._verified: set[tuple[str, str]] = set()

    def copied(self, columns: Iterable[int]) -> int:
        """`column_table`, the address of the list of column addresses, with these columns present."""
        for column in columns:
            self.values(column)
        return self.column_table

    def values(self, column: int) -> Floats:
        return self.table.matrix[column, self.start : self.start + self.count]

    def number(self, row: int) -> int:
        """The dataset's own number for one of these rows."""
        return self.offset + self.start + row

    def place(self, row: int) -> int:
        """Where one of these rows stands among all that were chosen."""
        return int(self.places.start + row if isinstance(self.places, slice) else self.places[row])

    def among(self, places: Ints) -> Ints:
        """Which of these rows stand at the places, of those that are in this shard."""
        if isinstance(self.places, slice):
            own: Ints = places - self.places.start
            return own[(own >= 0) & (own < self.count)]
        own = np.searchsorted(self.places, places).clip(max=self.count - 1)
        return np.extract(self.places[own] == places, own)

    def named(self, name: str) -> Floats:
        return self.values(self.table.schema.columns[name])

    def stretches(self, length: int = _ROWS_AT_ONCE) -> Iterator[slice]:
        return (slice(at, min(at + length, self.count)) for at in range(0, self.count, length))

    @cached_property
    def weight(self) -> float:
        """The sum of the weights, or the number of rows."""
        weights = self.table.schema.weights
        return float(self.count if weights is None else self.named(weights).sum())

    @cached_property
    def observations(self) -> int:
        """How many rows have an effect."""
        weights = self.table.schema.weights
        return self.count if weights is None else int(np.count_nonzero(self.named(weights)))

    def require(self, loss: str, name: str, domain: Domain) -> None:
        """Refuse the first row, of those with an effect, whose value in a column is outside the domain."""
        if (name, domain.description) in self._verified:
            return
        values, weights = self.named(name), self.table.schema.weights
        for stretch in self.stretches():
            outside = ~domain.contains(values[stretch])
            if weights is not None:
                outside &= self.named(weights)[stretch] > 0
            if outside.any():
                row = stretch.start + int(outside.argmax())
                raise InvalidRequest(
                    f"the {loss} loss needs {quoted(name)} to be {domain.description},"
                    f" but row {self.number(row)} holds {values[row]:g}"
                )
        self._verified.add((name, domain.description))


class PickedRows(Rows):
    """Listed rows. A column is copied when first needed, so the cost follows the rows and columns used."""

    in_place = False

    def __init__(self, table: Table, indices: Ints, placement: Placement | None = None) -> None:
        super().__init__(table, 0, len(indices), placement)
        self.indices = indices
        self._copies: dict[int, Floats] = {}
        self._addresses[:] = 0

    def values(self, column: int) -> Floats:
        if column not in self._copies:
            copy = aligned_columns(1, self.count)[0, : self.count]
            np.take(self.table.matrix[column], self.indices, out=copy, mode="clip")
            self._copies[column], self._addresses[column] = copy, address_of(copy)
        return self._copies[column]

    def number(self, row: int) -> int:
        return self.offset + int(self.indices[row])
