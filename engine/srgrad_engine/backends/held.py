"""A dataset's columns and timelines, held whole in this process for integrating systems."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.base import STORE, Backend, Query
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.compiler.systems import System
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.dynamics.timeline import Timeline
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.lru import Lru
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import VAR, leaf
from srgrad_engine.population import Population

Kept = TypeVar("Kept", Floats, Ints, Timeline)

_of_datasets: Lru[Any] = Lru(256 << 20)


@dataclass
class HeldRows:
    """A back end's rows, in the `series` of a category. New rows have the dataset's as their `origin`."""

    backend: Backend
    series: int | None
    origin: "HeldRows | None" = None
    _found: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def _kept(self, name: Hashable, make: Callable[[], Kept]) -> Kept:
        """Something that is made from the rows. A dataset's is kept between requests."""
        key = self.backend.key, self.backend.schema.target, name
        if (found := self._found.get(name)) is None and (found := _of_datasets.get(key)) is None:
            found = make()
            if not self.origin:
                parts = found if isinstance(found, Timeline) else [found]
                _of_datasets.put(key, found, 500 + sum(part.nbytes for part in parts))
        self._found[name] = found
        return cast(Kept, found)

    def column(self, column: int) -> Floats:
        def read() -> Floats:
            tree, first = Tree.of(tape_of(leaf(VAR, column))), np.zeros(1, np.int64)
            whole = Population([tree], Ragged.zeros(first), RowSets.of([range(self.backend.rows)]), first)
            return self.backend.reduce(whole, Query(MODEL, VALUE_ONLY, STORE)).values

        return self._kept(column, read)

    @property
    def features(self) -> Floats:
        """A matrix with a row for each."""
        columns = range(len(self.backend.schema.features))
        return self._kept("features", lambda: np.array(list(map(self.column, columns)), np.float64))

    def which(self, system: System) -> Ints:
        """For each row, which of a system's outputs it shows."""
        if len(system.outputs) == 1:
            return self._kept("first", lambda: np.zeros(self.backend.rows, np.int64))
        return self._kept("which", lambda: self.column(len(self.backend.schema.features)).astype(np.int64))

    def timeline(self, system: System) -> Timeline:
        def order() -> Timeline:
            rows = range(self.backend.rows)
            if self.series is None:
                return Timeline.of(self.column(system.time), np.zeros(len(rows), np.int64))
            return Timeline.of(self.column(system.time), self.backend.label_codes(rows, self.series))

        return self._kept((system.time, self.series), order)

    def starts(self, system: System) -> Floats:
        """The time of each series' initial values."""
        own = self.timeline(system)
        if not (system.discrete or np.isnan(system.start)):
            return np.full(len(own.firsts), system.start)
        firsts = (self.origin or self).timeline(system).first_times
        if system.discrete and self.origin and (own.first_times[own.series] != firsts[own.series]).any():
            raise InvalidRequest("the new rows of a recurrence must begin where the dataset's do")
        return firsts
