"""Sets of rows as columns, so that each item of a population can have its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, Records, offsets_of
from srgrad_engine.deadline import Deadline
from srgrad_engine.native.jit import structure

# `count` rows from row `first` on or, if they are `listed`, `count` row numbers from place `first` on.
SPAN = structure(first=np.int64, count=np.int64, listed=np.bool_)
_NO_NUMBERS = np.empty(0, np.int64)


@dataclass(frozen=True, slots=True, eq=False)
class RowSets:
    """Sets of a dataset's rows, each a range or a list. A list may repeat rows and has its own order.

    Within a set, a row's place is its position in that order.
    """

    spans: Records
    numbers: Ints

    @classmethod
    def of(cls, sets: Sequence[range | Ints]) -> "RowSets":
        spans, lists, listed = [], [], 0
        for rows in sets:
            if isinstance(rows, range):
                spans.append((rows.start, len(rows), False))
            else:
                spans.append((listed, len(rows), True))
                lists.append(rows)
                listed += len(rows)
        return cls(np.array(spans, SPAN), np.concatenate(lists, dtype=np.int64) if lists else _NO_NUMBERS)

    @classmethod
    def ranges(cls, firsts: Ints, counts: Ints) -> "RowSets":
        return cls(_spans(firsts, counts, False), _NO_NUMBERS)

    @classmethod
    def lists(cls, numbers: Ints, counts: Ints) -> "RowSets":
        """Make listed sets by cutting `numbers`, in order, into runs of these lengths."""
        return cls(_spans(offsets_of(counts)[:-1], counts, True), numbers)

    def take(self, indices: Ints) -> "RowSets":
        return RowSets(self.spans.take(indices), self.numbers)

    def followed_by(self, more: "RowSets") -> "RowSets":
        spans = more.spans.copy()
        spans["first"] += len(self.numbers) * spans["listed"]
        return RowSets(
            np.concatenate([self.spans, spans], dtype=SPAN), np.concatenate([self.numbers, more.numbers])
        )

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> range | Ints:
        first, count, listed = self.spans[index].item()
        return self.numbers[first : first + count] if listed else range(first, first + count)

    @property
    def counts(self) -> Ints:
        return self.spans["count"]

    def stretches(self, index: int, length: int) -> "RowSets":
        """One set, cut in order into sets of at most `length` rows."""
        first, count, listed = self.spans[index].item()
        places = np.arange(0, count, length)
        return RowSets(_spans(first + places, np.minimum(length, count - places), listed), self.numbers)

    def at(self, indices: Ints, places: Ints) -> "RowSets":
        """Make, for each of these sets, the list of its rows at the places in one row of `places`."""
        spans = self.spans[indices]
        rows = spans["first"][:, None] + places
        rows[spans["listed"]] = self.numbers[rows[spans["listed"]]]
        return RowSets(_spans(np.arange(len(rows)) * rows.shape[1], rows.shape[1], True), rows.reshape(-1))

    def thinned(self, most: int) -> "RowSets":
        """The same sets, each cut to at most so many rows: one from each of its equal stretches."""
        if not len(long := np.flatnonzero(self.counts > most)):
            return self
        edges = np.arange(most + 1) * self.counts[long, None] // most
        inside = np.random.default_rng(0).random(most) * np.diff(edges)
        thin = self.at(long, edges[:, :-1] + inside.astype(np.int64))
        chosen = np.arange(len(self))
        chosen[long] = len(self) + np.arange(len(long))
        return thin if len(long) == len(self) else self.followed_by(thin).take(chosen)


def as_index(rows: range | Ints) -> slice | Ints:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def stable_order(codes: Ints, deadline: Deadline) -> Ints:
    """Sorting each code with its place in the low bits is many times as fast as a stable `argsort`."""
    bits = len(codes).bit_length()
    packed = codes << bits
    packed |= np.arange(len(codes))
    deadline.check_overdue()
    packed.sort()
    deadline.check_overdue()
    packed &= (1 << bits) - 1
    return packed


def _spans(first: Ints, count: Ints | int, listed: object) -> Records:
    spans = np.empty(len(first), SPAN)
    spans["first"], spans["count"], spans["listed"] = first, count, listed
    return spans


class ShardRows(NamedTuple):
    """What falls to one shard of each of some sets, by the shard's own row numbers.

    `offset` is the dataset's number for the shard's first row. `places` says where each row stands in its
    whole set, as sets that are parallel to `rows`.
    """

    shard: int
    offset: int
    rows: RowSets
    places: RowSets


def split(sets: RowSets, lengths: Sequence[int], deadline: Deadline) -> Iterator[ShardRows]:
    """Split sets of rows among shards of these lengths. A shard that has none of the rows is left out."""
    first, count, listed = sets.spans["first"], sets.counts, sets.spans["listed"]
    # The listed rows of all the sets lie end to end in `numbers`, and those of a set begin at its edge.
    numbers = np.concatenate([_NO_NUMBERS, *(sets[index] for index in np.flatnonzero(listed).tolist())])
    edges = offsets_of(count * listed)
    deadline.check_overdue()
    offsets = offsets_of(np.array(lengths))
    shards = np.searchsorted(offsets[1:], numbers, "right")
    deadline.check_overdue()
    by_shard = stable_order(shards, deadline)
    cuts = offsets_of(np.bincount(shards, minlength=len(lengths)))
    for shard, length in enumerate(lengths):
        deadline.check_overdue()
        offset, in_shard = int(offsets[shard]), by_shard[cuts[shard] : cuts[shard + 1]]
        start, stop = np.clip([first - offset, first + count - offset], 0, length)
        bounds = np.searchsorted(in_shard, edges)
        begins, held = bounds[:-1], np.diff(bounds)
        counts = np.where(listed, held, stop - start)
        if counts.any():
            rows = RowSets(
                _spans(np.where(listed, begins, start), counts, listed), numbers[in_shard] - offset
            )
            firsts = np.where(listed, begins, start + offset - first)
            places = in_shard - np.repeat(edges[:-1], held)
            yield ShardRows(shard, offset, rows, RowSets(_spans(firsts, counts, listed), places))
