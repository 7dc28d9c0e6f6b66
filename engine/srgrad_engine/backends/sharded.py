"""The back end for a dataset of shards, which may lie on other machines."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.backends.base import EXTENT, STORE, WAVE_WORDS, Backend, Descents, Query
from srgrad_engine.backends.combining import combine_parts
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.data.rows import RowSets, ShardRows, as_index, split
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.optimizers.protocol import SAMPLE_GRADIENT
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population

Answer = TypeVar("Answer")


class ShardRunner(Protocol):
    """A way to run work on shards, given by number. Work may be pickled and sent to another process."""

    def __call__(
        self, works: Sequence[tuple[int, Callable[[Backend], Answer]]], deadline: Deadline
    ) -> Iterator[Answer]:
        """Run each work on its shard, and yield the answers in the order of the works."""


@dataclass
class ShardedBackend:
    """A `Backend` that asks each shard about its share of the rows, and combines the answers in order."""

    key: Hashable
    schema: Schema
    lengths: Sequence[int]
    run: ShardRunner
    deadline: Deadline
    open_table: Callable[[Table, Deadline], Backend]
    # For a category and a shard, the dataset's code for each of the shard's own, if those differ.
    recoding: Callable[[int, int], Ints] | None = None
    # Gives each shard's back end, if all are small enough to be open in this process at once.
    at_hand: Callable[[int], CpuBackend] | None = None
    wave_words: int = WAVE_WORDS
    # A fit asks about the same rows in every pass.
    _last_split: tuple[RowSets, list[ShardRows]] | None = field(default=None, repr=False)

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    def until(self, deadline: Deadline) -> "ShardedBackend":
        return replace(self, deadline=deadline)

    def on_table(self, table: Table) -> Backend:
        return self.open_table(table, self.deadline)

    def _split(self, rows: RowSets) -> list[ShardRows]:
        if self._last_split is None or self._last_split[0] is not rows:
            self._last_split = rows, list(split(rows, self.lengths, self.deadline))
        return self._last_split[1]

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        parts, extents = self._split(rows), np.zeros(len(rows), EXTENT)
        extents["row"] = -1
        works = [(part.shard, partial(_extents, part.rows, domains, target)) for part in parts]
        for part, found in zip(parts, self.run(works, self.deadline), strict=True):
            first = (extents["row"] < 0) & (found["row"] >= 0)
            found["row"] += part.offset
            for name in ("row", "value", "domain"):
                extents[name][first] = found[name][first]
            for name in ("weight", "observations"):
                extents[name] += found[name]
        return extents

    def label_codes(self, rows: range | Ints, category: int) -> Ints:
        parts = list(split(RowSets.of([rows]), self.lengths, self.deadline))
        codes = np.empty(len(rows), np.int64)
        works = [(part.shard, partial(_label_codes, part.rows[0], category)) for part in parts]
        for part, found in zip(parts, self.run(works, self.deadline), strict=True):
            codes[as_index(part.places[0])] = (
                self.recoding(category, part.shard)[found] if self.recoding else found
            )
        return codes

    def reduce(self, population: Population, query: Query) -> Ragged:
        parts = self._split(population.rows)
        widths = query.widths(population, self.schema)
        answers = Ragged.zeros(query.lengths(population, widths))
        works = [(part.shard, partial(_reduce, population, part.rows, query)) for part in parts]
        for part, found in zip(parts, self.run(works, self.deadline), strict=True):
            if query.mode == STORE:
                _put_in_place(answers, found, widths, part.places, population.row_set)
            else:
                combine_parts(query.mode, widths, answers, np.arange(len(answers)), found.values)
        return answers

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        return Descents.none(population)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        if self.at_hand and SAMPLE_GRADIENT not in queries:
            parts = self._split(population.rows)
            here = self.at_hand(parts[0].shard).until(self.deadline)
            if not here.shares_each_pass(population, queries):
                shards = [(self.at_hand(part.shard).table, part.rows) for part in parts]
                return here.fit_on_shards(shards, population, queries, fits, stop)
        return fit_in_lockstep(self, population, queries, fits, stop)


def _extents(rows: RowSets, domains: Records, target: int | None, shard: Backend) -> Records:
    return shard.extents(rows, domains, target)


def _label_codes(rows: range | Ints, category: int, shard: Backend) -> Ints:
    return shard.label_codes(rows, category)


def _reduce(population: Population, rows: RowSets, query: Query, shard: Backend) -> Ragged:
    return shard.reduce(Population(population.trees, population.thetas, rows, population.row_set), query)


def _put_in_place(answers: Ragged, part: Ragged, widths: Ints, places: RowSets, row_set: Ints) -> None:
    for item, width in enumerate(widths.tolist()):
        at = places[row_set[item]]
        answers[item].reshape(width, -1)[:, as_index(at)] = part[item].reshape(width, len(at))
