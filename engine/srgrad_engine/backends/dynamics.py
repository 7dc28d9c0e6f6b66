"""The back end for systems. It integrates them in this process, and has another back end reduce the result.

Near its theta, a system is its outputs plus their derivatives times the change in theta. That is a plain
model on a table of those numbers, so every head and mode works on it. Its second derivatives by theta are 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, offsets_of, runs
from srgrad_engine.backends.base import Backend, Descents, Query
from srgrad_engine.backends.cpu.interpreter import INTERPRET
from srgrad_engine.backends.held import HeldRows
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.backends.wrapping import Wrapping
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.deadline import Deadline
from srgrad_engine.dynamics.machine import Program, program_of
from srgrad_engine.dynamics.timeline import Visits
from srgrad_engine.dynamics.trajectories import follow
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import PARAM, VAR, leaf, op
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population

# What the table of one call may hold, in floats, unless one item's needs more.
_WORDS = 1 << 20
# New rows may be few and far apart, so they get so many times the steps.
_EFFORT_ON_NEW_ROWS = 100
_ADD = CODES["add"], 0


class Integration(NamedTuple):
    """How systems are integrated. `series` is a category, and `effort` a share of the usual steps."""

    series: int | None = None
    accuracy: float = 1e-8
    effort: float = 1.0


class _Trajectories(NamedTuple):
    """The outputs of a population on its items' rows, end to end, and any derivatives as further rows.

    `reached` has the time at which each item failed, or NaN.
    """

    programs: list[Program]
    rows: Ints
    offsets: Ints
    outputs: Floats
    reached: Floats


@lru_cache(256)
def _linearised(first: int, parameters: int) -> Tree:
    """The model whose columns, from `first` on, are its value, and each parameter's slope and centre."""
    changes = (
        op.chain(leaf(VAR, first + 1 + 2 * at), leaf(PARAM, at) - leaf(VAR, first + 2 + 2 * at))
        for at in range(parameters)
    )
    nodes = [tape_of(leaf(VAR, first)), *(np.vstack([tape_of(change), _ADD]) for change in changes)]
    return Tree.of(np.concatenate(nodes))


@lru_cache(256)
def _schema(columns: int) -> Schema:
    return Schema(tuple(map(str, range(columns - 1))), "")


@dataclass
class _Last:
    """What was last found on some sets of `rows`. A loss with variances asks about each theta twice."""

    rows: RowSets | None = None
    visits: dict[int, Visits] = field(default_factory=dict)
    key: object = None
    derived: bool = False
    found: _Trajectories | None = None


@dataclass
class DynamicsBackend(Wrapping):
    """A `Backend` that takes systems too."""

    integration: Integration
    held: HeldRows
    _last: _Last = field(default_factory=_Last, repr=False)

    @classmethod
    def around(cls, inner: Backend, integration: Integration, origin: HeldRows | None = None) -> Self:
        return cls(inner, integration, HeldRows(inner, integration.series, origin))

    def on_table(self, table: Table) -> Backend:
        integration = self.integration._replace(effort=_EFFORT_ON_NEW_ROWS * self.integration.effort)
        return self.around(self.inner.on_table(table), integration, self.held.origin or self.held)

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        if population.systems.any():
            return Descents.none(population)
        return self.inner.descend(population, query, box, roles, settings)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        if not population.systems.any():
            return self.inner.fit(population, queries, fits, stop)
        return fit_in_lockstep(self, population, queries, fits, stop)

    def trajectories(self, population: Population, derivatives: bool) -> _Trajectories:
        """Integrate a population of systems."""
        last, thetas, features = self._last, population.thetas, len(self.schema.features)
        if last.rows is not population.rows:
            last.rows, last.visits, last.found = population.rows, {}, None
        by_tree: dict[bytes, list[int]] = {}
        for item, tree in enumerate(population.trees):
            by_tree.setdefault(tree.postfix, []).append(item)
        compiled = {key: program_of(population.trees[items[0]], features) for key, items in by_tree.items()}
        programs = [compiled[tree.postfix] for tree in population.trees]
        sizes = np.array([program.parameters for program in programs])
        read = thetas.values[runs(thetas.offsets[:-1], sizes)]
        key = self.integration, read.tobytes(), population.row_set.tobytes(), list(map(id, programs))
        if last.found and last.key == key and last.derived >= derivatives:
            return last.found
        offsets = offsets_of(population.row_counts)
        outputs = np.zeros((1 + derivatives * sizes.max(), offsets[-1]))
        reached = np.full(len(population), np.nan)
        for program, items in zip(compiled.values(), by_tree.values(), strict=True):
            system, time = program.system, program.system.time
            if time not in last.visits:
                last.visits[time] = Visits.of(population.rows, self.held.timeline(system))
            visits = last.visits[time]
            given = self._course(program, derivatives)
            given += *visits, np.array(items), thetas.values, thetas.offsets, population.row_set
            given += *self._tolerances(), self.deadline.moment, outputs, offsets, reached
            follow(*given)
            self.deadline.check()
        rows = visits.rows[runs(visits.offsets[population.row_set], population.row_counts)]
        last.found, last.key, last.derived = (
            _Trajectories(programs, rows, offsets, outputs, reached),
            key,
            derivatives,
        )
        return last.found

    def _course(self, program: Program, derivatives: bool) -> list[Any]:
        """The first arguments of `follow`: a program, and the rows that it runs through."""
        system, held = program.system, self.held
        given: list[Any] = [*program[3:], program.inputs, program.parameters, len(system.rates), system.time]
        given += 1 + derivatives * program.parameters, system.discrete, INTERPRET.address
        return [*given, held.features, held.which(system), *held.timeline(system), held.starts(system)]

    def _tolerances(self) -> tuple[float, float]:
        """The accuracy and the effort. The explicit method's steps shrink with the former's fifth root."""
        _, accuracy, effort = self.integration
        return accuracy, effort * (Integration().accuracy / accuracy) ** 0.2

    def reduce(self, population: Population, query: Query) -> Ragged:
        if not (systems := population.systems).any():
            return self.inner.reduce(population, query)
        words = population.row_counts * (3 * population.thetas.lengths + 8)
        if systems.all() and (len(population) == 1 or words.sum() <= _WORDS):
            return self._reduce_systems(population, query)
        kinds = np.where(systems, np.cumsum(words * systems) // _WORDS, -1)
        parts = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        found = [
            (self._reduce_systems if systems[items[0]] else self.inner.reduce)(population.take(items), query)
            for items in parts
        ]
        return Ragged.joined(found).take(np.argsort(np.concatenate(parts)))

    def _reduce_systems(self, population: Population, query: Query) -> Ragged:
        derivatives, first = query.derivatives != VALUE_ONLY, len(self.schema.names)
        programs, rows, offsets, outputs, _ = self.trajectories(population, derivatives)
        height, counts, thetas = (len(outputs) - 1) * derivatives, population.row_counts, population.thetas
        matrix = np.zeros((first + 1 + 2 * height, padded_length(len(rows))))
        filled, tape = matrix[:, : len(rows)], query.head.tape
        for column in set(map(int, tape[tape[:, 0] == VAR, 1].tolist())):
            filled[column] = self.held.column(column)[rows]
        filled[first], filled[first + 1 :: 2] = outputs[0], outputs[1 : 1 + height]
        centres = thetas.values.take(thetas.offsets[:-1] + np.arange(height)[:, None], mode="clip")
        filled[first + 2 :: 2] = centres.repeat(counts, axis=1)
        trees = [_linearised(first, program.parameters * derivatives) for program in programs]
        plain = Population(trees, thetas, RowSets.ranges(offsets[:-1], counts), np.arange(len(trees)))
        local = self.inner.on_table(Table(_schema(len(matrix)), matrix, len(rows)))
        return local.reduce(plain, query._replace(by_cell=False))


def dynamics_in(backend: Backend) -> DynamicsBackend:
    """Find the back end that integrates, among those that are wrapped in this one."""
    while not isinstance(backend, DynamicsBackend):
        assert isinstance(backend, Wrapping)
        backend = backend.inner
    return backend


def integrating(backend: Backend, **changes: float) -> Backend:
    """The same back end, with some fields of its `Integration` changed."""
    if isinstance(backend, DynamicsBackend):
        fields: dict[str, Any] = changes
        return replace(backend, integration=backend.integration._replace(**fields))
    assert isinstance(backend, Wrapping)
    return replace(backend, inner=integrating(backend.inner, **changes))
