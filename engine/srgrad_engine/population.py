"""The engine's unit of work."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from srgrad_engine.arrays import Flags, Ints, Ragged, Tape, offsets_of
from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import NODE_BYTES, POSTFIX, SPREAD, Tree, flat_tapes
from srgrad_engine.data.rows import RowSets
from srgrad_engine.losses.loss import Head
from srgrad_engine.operators.terms import PARAM


class Repeated(Sequence[Tree]):
    """Each of some trees so many times in a row. What is done for each tree is then done once."""

    def __init__(self, distinct: Sequence[Tree], copies: int) -> None:
        self.distinct, self.copies = distinct, copies

    def __len__(self) -> int:
        return len(self.distinct) * self.copies

    def __getitem__(self, item: Any) -> Any:
        return list(self)[item] if isinstance(item, slice) else self.distinct[item // self.copies]

    def __iter__(self) -> Iterator[Tree]:
        return chain.from_iterable(repeat(tree, self.copies) for tree in self.distinct)


@dataclass(slots=True)
class Population:
    """Items as columns: item i is `trees[i]` at `thetas[i]` on the rows `rows[row_set[i]]`.

    Kernels check no bounds, so a population comes from `api`, or from another population. One that is
    to run at many thetas has `kept`, where a back end may leave what depends on its trees alone.
    """

    trees: Sequence[Tree]
    thetas: Ragged
    rows: RowSets
    row_set: Ints
    kept: dict[Hashable, Any] | None = None

    def __len__(self) -> int:
        return len(self.trees)

    @property
    def row_counts(self) -> Ints:
        return self.rows.counts[self.row_set]

    @property
    def nodes(self) -> Ints:
        return np.fromiter(map(len, map(POSTFIX, self.trees)), np.int64, len(self)) // NODE_BYTES

    @property
    def _distinct_trees(self) -> Sequence[Tree]:
        return self.trees.distinct if isinstance(self.trees, Repeated) else self.trees

    @property
    def labelled(self) -> bool:
        """Whether any tree has parameters for each label."""
        return any(map(SPREAD, self._distinct_trees))

    @property
    def systems(self) -> Flags:
        """For each item, whether it is a system of differential equations or a recurrence."""
        flags = np.fromiter(map(is_system, self._distinct_trees), np.bool_)
        return flags.repeat(self.trees.copies) if isinstance(self.trees, Repeated) else flags

    def without_copies(self) -> tuple["Population", int]:
        """The first item of each run of a repeated tree, and the length of the runs."""
        if not isinstance(self.trees, Repeated) or not len(self):
            return self, 1
        firsts = np.arange(0, len(self), self.trees.copies)
        return Population(
            self.trees.distinct, self.thetas.take(firsts), self.rows, self.row_set[firsts]
        ), self.trees.copies

    def as_written(self) -> tuple["Population", Ints]:
        """Shrink each theta to its parameters' first labels, and map each flat entry to its parameter."""
        lengths = np.concatenate(
            [
                tree.spread.lengths(length - tree.spread.extra) if tree.spread else np.ones(length, np.int64)
                for tree, length in zip(self.trees, self.thetas.lengths.tolist(), strict=True)
            ]
        )
        firsts = offsets_of(lengths)
        thetas = Ragged(self.thetas.values[firsts[:-1]], np.searchsorted(firsts, self.thetas.offsets))
        trees = [tree._replace(spread=None) for tree in self.trees]
        return Population(trees, thetas, self.rows, self.row_set), np.repeat(np.arange(len(lengths)), lengths)

    def take(self, items: Ints, thetas: Ragged | None = None) -> "Population":
        """Select these items, which may repeat, at their own thetas or at others."""
        distinct = self._distinct_trees
        # The items of a repeated tree must have thetas of one length, as those of one item do.
        trees = (
            Repeated(distinct, len(items))
            if len(distinct) == 1
            else list(map(self.trees.__getitem__, items.tolist()))
        )
        thetas = self.thetas.take(items) if thetas is None else thetas
        return Population(trees, thetas, self.rows, self.row_set[items])

    def at(self, thetas: Ragged) -> "Population":
        return Population(self.trees, thetas, self.rows, self.row_set, self.kept)

    def on_each(self, item: int, rows: RowSets) -> "Population":
        """Repeat one item, once on each of these sets of rows."""
        copies = self.take(np.full(len(rows), item))
        return Population(copies.trees, copies.thetas, rows, np.arange(len(rows)))

    def thinned(self, most: int) -> "Population":
        """The same items on at most so many of their rows, and without the sets that none of them uses."""
        sets, row_set = np.unique(self.row_set, return_inverse=True)
        return Population(self.trees, self.thetas, self.rows.take(sets).thinned(most), row_set)

    def tapes(self) -> tuple[Tape, Ints]:
        """All the tapes end to end, and the offsets of their first nodes."""
        return flat_tapes(list(map(POSTFIX, self.trees)))

    def has(self, operators: Flags) -> Flags:
        """For each item, whether its tree has any of the operators that are flagged, by code."""
        distinct, copies = self.without_copies()
        tapes, offsets = distinct.tapes()
        return np.repeat(
            np.logical_or.reduceat(operators[tapes[:, 0].astype(np.int64)], offsets[:-1]), copies
        )

    def read_by(self, head: Head) -> Flags:
        """For each entry of the thetas, whether the head itself reads it."""
        if self.labelled:
            written, owners = self.as_written()
            return written.read_by(head)[owners]
        read, offsets = np.zeros(len(self.thetas.values), np.bool_), self.thetas.offsets
        for index in {int(payload) for code, payload in head.tape.tolist() if code == PARAM}:
            read[(offsets[1:] if index < 0 else offsets[:-1]) + index] = True
        return read

    def used(self, head: Head) -> Flags:
        """For each entry of the thetas, whether its tree or the head reads it."""
        if self.labelled:
            written, owners = self.as_written()
            return written.used(head)[owners]
        used, (tapes, offsets) = self.read_by(head), self.tapes()
        leaves = np.flatnonzero(tapes[:, 0] == PARAM)
        firsts = np.repeat(self.thetas.offsets[:-1], np.diff(leaves.searchsorted(offsets)))
        used[firsts + tapes[leaves, 1].astype(np.int64)] = True
        return used
