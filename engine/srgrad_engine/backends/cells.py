"""Cells: the rows that share their labels. There a model with parameters for each label is a plain one."""

import weakref
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets, stable_order
from srgrad_engine.deadline import Deadline
from srgrad_engine.linalg.bordered import Sparsity
from srgrad_engine.lru import Lru
from srgrad_engine.population import Population, Repeated

# A fit asks for the same cells in every pass, and a search in every request. Those of a list of rows go when
# the list does.
_of_ranges: Lru["Cells"] = Lru(128 << 20)
_of_lists: dict[Hashable, "Cells"] = {}


class Cells(NamedTuple):
    """A set of rows, cut into the cells that have any, in the order of their labels.

    `codes` has each cell's label by category, and `places` says where each of its rows stood in the set.
    """

    rows: RowSets
    codes: dict[int, Ints]
    places: RowSets

    def population(self, trees: Sequence[Tree], thetas: Floats) -> Population:
        """Make a population of each tree on every cell. `thetas` are trees × cells × written parameters."""
        count, plain = len(self.rows), [tree._replace(spread=None) for tree in trees]
        flat = Ragged.of_rows(thetas.reshape(len(trees) * count, thetas.shape[-1]))
        return Population(Repeated(plain, count), flat, self.rows, np.tile(np.arange(count), len(trees)))


def cells_of(backend: Backend, rows: range | Ints, categories: Sequence[int]) -> Cells:
    key = backend.key, rows if isinstance(rows, range) else blake2b(rows.data).digest(), *categories
    if cells := (_of_ranges if isinstance(rows, range) else _of_lists).get(key):
        return cells
    codes = {category: backend.label_codes(rows, category) for category in categories}
    cells = _cut(rows, codes, backend.deadline)
    if isinstance(rows, range):
        words = 2 * len(cells.rows.numbers) + (6 + len(categories)) * len(cells.rows)
        _of_ranges.put(key, cells, 2000 + 8 * words)
    else:
        _of_lists[key] = cells
        weakref.finalize(rows if rows.base is None else rows.base, _of_lists.pop, key, None)
    return cells


def _cut(rows: range | Ints, codes: dict[int, Ints], deadline: Deadline) -> Cells:
    """Sort rows by their labels' `codes`, and cut them into cells."""
    *others, last = codes.values()
    order = stable_order(last, deadline)
    for column in reversed(others):
        order = order[stable_order(column[order], deadline)]
    begins = np.zeros(len(order), np.bool_)
    begins[:1] = True
    for column in codes.values():
        in_order = column[order]
        begins[1:] |= in_order[1:] != in_order[:-1]
        deadline.check_overdue()
    firsts = np.flatnonzero(begins)
    counts = np.diff(firsts, append=len(order))
    of_cells = {category: column[order[firsts]] for category, column in codes.items()}
    if isinstance(rows, range) and (order[firsts + counts - 1] - order[firsts] == counts - 1).all():
        # Kernels read a range in place.
        starts = order[firsts]
        return Cells(RowSets.ranges(rows.start + starts, counts), of_cells, RowSets.ranges(starts, counts))
    numbers = order + rows.start if isinstance(rows, range) else rows[order]
    return Cells(RowSets.lists(numbers, counts), of_cells, RowSets.lists(order, counts))


def cells_and_entries(backend: Backend, population: Population, item: int, size: int) -> tuple[Cells, Ints]:
    """An item's cells, and for each the places of its parameters in a flat theta of this size."""
    spread = population.trees[item].spread
    assert spread is not None
    cells = cells_of(backend, population.rows[population.row_set[item]], list(spread.label_counts))
    return cells, spread.entries(size - spread.extra, cells.codes)


def alike_items(population: Population) -> list[Ints]:
    """Sort the items into those that have the same cells and entries. All without labels are of one kind."""
    if len(population) == 1:
        return [np.zeros(1, np.int64)]
    alike: dict[Hashable, list[int]] = {}
    kinds = zip(
        population.trees, population.thetas.lengths.tolist(), population.row_set.tolist(), strict=True
    )
    for item, (tree, length, row_set) in enumerate(kinds):
        alike.setdefault(tree.spread and (tree.spread, length, row_set), []).append(item)
    return list(map(np.array, alike.values()))


class Blocks(NamedTuple):
    """One item's cells, and its parameters as a block for each label of its largest category and a border.

    `entries` has a row for each cell, and `labels` its label. `in_block` marks the parameters, as written,
    of that category, and `members` has a row of their entries for each label.
    """

    cells: Cells
    entries: Ints
    labels: Ints
    in_block: Flags
    members: Ints

    @classmethod
    def of(cls, backend: Backend, population: Population, item: int = 0) -> "Blocks":
        cells, entries = cells_and_entries(backend, population, item, len(population.thetas[item]))
        spread = population.trees[item].spread
        assert spread is not None
        category, count = next(iter(spread.label_counts.items()))
        in_block, labels = np.zeros(entries.shape[1], np.bool_), cells.codes[category]
        in_block[: len(spread.categories)] = np.array(spread.categories) == category
        return cls(
            cells, entries, labels, in_block, entries[0, in_block] - labels[0] + np.arange(count)[:, None]
        )

    @property
    def share_nothing(self) -> bool:
        """Whether every label has rows, and there is no border."""
        return bool(self.in_block.all()) and len(self.labels) == len(self.members)

    def sparsity(self, first: Flags) -> Sparsity:
        """Lay out the bordered system. `first` marks the entries to eliminate first in each block and border.

        Otherwise the border goes from the entries with the fewest rows to those with the most. A redundant
        direction then shows at an entry that has a large share in it.
        """
        rows = np.bincount(
            self.entries.ravel(), self.cells.rows.counts.repeat(len(self.in_block)), len(first)
        )
        rows[self.members] = -1
        members = self.members[:, np.argsort(~first[self.members].any(axis=0), kind="stable")]
        border = np.flatnonzero(rows >= 0)
        return Sparsity.of(
            self.entries, self.labels, members, border[np.lexsort((rows[border], ~first[border]))]
        )
