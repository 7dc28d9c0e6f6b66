"""The array types that cross into kernels. All are C-contiguous."""

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
# An array of a structured dtype, and one element of it, whose fields native code reads as attributes.
Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any

# An expression in postfix order, one (code, payload) row a node. The payload of a leaf is
# its value or its index; that of an operator is 0.
Tape: TypeAlias = Floats

# No other thread runs while Python's numbers are converted, so that is done for so many at a time.
_AT_ONCE = 1 << 19


def offsets_of(lengths: Ints) -> Ints:
    """Where each of several runs begins when they lie end to end, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """The numbers from each of `firsts` on, so many of each, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(firsts - offsets[:-1], lengths)


def in_parts(items: Ints, length: int) -> list[Ints]:
    """Cut an array into parts of at most this length, or of one entry if it is 0."""
    return [items[first : first + max(length, 1)] for first in range(0, len(items), max(length, 1))]


@dataclass(slots=True)
class Ragged:
    """Vectors of different lengths in one array: vector i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Floats
    offsets: Ints

    @classmethod
    def of(cls, vectors: Sequence[Sequence[float] | Floats]) -> "Ragged":
        """`struct` reads Python's numbers three times as fast as NumPy, and refuses None."""
        offsets = np.zeros(len(vectors) + 1, np.int64)
        struct.pack_into(f"{len(vectors)}q", offsets.data, 8, *accumulate(map(len, vectors)))
        values = np.empty(offsets[-1])
        if len(values) <= _AT_ONCE:
            numbers: list[float] = []
            deque(map(numbers.extend, vectors), 0)
            struct.pack_into(f"{len(values)}d", values.data, 0, *numbers)
            return cls(values, offsets)
        entries = chain.from_iterable(vectors)
        for first in range(0, len(values), _AT_ONCE):
            count = min(_AT_ONCE, len(values) - first)
            struct.pack_into(f"{count}d", values.data, 8 * first, *islice(entries, count))
        return cls(values, offsets)

    @classmethod
    def of_rows(cls, rows: Floats | Sequence[Floats]) -> "Ragged":
        matrix = np.array(rows, order="C")
        return cls(matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1])

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    @classmethod
    def zeros(cls, lengths: Ints) -> "Ragged":
        offsets = offsets_of(lengths)
        return cls(np.zeros(offsets[-1]), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Floats:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Ints:
        """For each value, the number of its vector."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def places(self, indices: Ints) -> Ints:
        """Where in `values` these vectors lie."""
        firsts = self.offsets[indices]
        return runs(firsts, self.offsets[1:][indices] - firsts)

    def part(self, vectors: range) -> "Ragged":
        """These vectors, in the same memory."""
        offsets = self.offsets[vectors.start : vectors.stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: Ints) -> "Ragged":
        lengths = self.offsets[1:][indices] - self.offsets[indices]
        return Ragged(self.values[runs(self.offsets[indices], lengths)], offsets_of(lengths))

    def shortened(self, count: int) -> "Ragged":
        """Without so many values at the end of each vector."""
        kept = np.ones(len(self.values), np.bool_)
        kept[self.offsets[1:, None] + np.arange(-count, 0)] = False
        return Ragged(self.values[kept], self.offsets - count * np.arange(len(self.offsets)))

    def lists(self) -> list[list[float]]:
        if len(self.values) > _AT_ONCE:
            return [self[index].tolist() for index in range(len(self))]
        numbers = self.values.tolist()
        return [numbers[begin:end] for begin, end in pairwise(self.offsets.tolist())]
