"""The base of back ends that work through another."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.backends.base import Backend, Descents, Query
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population


@dataclass
class Wrapping:
    """A `Backend` that passes everything on to an `inner` one."""

    inner: Backend

    @property
    def wave_words(self) -> int:
        return self.inner.wave_words

    @property
    def key(self) -> Hashable:
        return self.inner.key

    @property
    def schema(self) -> Schema:
        return self.inner.schema

    @property
    def rows(self) -> int:
        return self.inner.rows

    @property
    def deadline(self) -> Deadline:
        return self.inner.deadline

    def until(self, deadline: Deadline) -> Self:
        return replace(self, inner=self.inner.until(deadline))

    def on_table(self, table: Table) -> Backend:
        return self.inner.on_table(table)

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        return self.inner.extents(rows, domains, target)

    def label_codes(self, rows: range | Ints, category: int) -> Ints:
        return self.inner.label_codes(rows, category)

    def reduce(self, population: Population, query: Query) -> Ragged:
        return self.inner.reduce(population, query)

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        return self.inner.descend(population, query, box, roles, settings)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        self.inner.fit(population, queries, fits, stop)
