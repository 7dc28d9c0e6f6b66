"""The GPU back end: which work the kernel takes, and which is left to the CPU."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.backends.base import STORE, SUM, Descents, Query
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.passes import Pass
from srgrad_engine.backends.gpu.programs import Programs
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population


@dataclass(slots=True)
class GpuBackend:
    """A `Backend` that sums over the rows of a CPU back end's table on a device.

    The CPU runs a tree that is too large for the kernel, or has an operator that it lacks, and its postfix
    goes into `declined`. The CPU also takes what is small beside a fit: samples of the rows, single rows and
    second derivatives.
    """

    gpu: Gpu
    cpu: CpuBackend
    declined: set[bytes]

    # Thousands of items are needed to fill a device.
    wave_words = 1 << 26

    @property
    def key(self) -> int:
        return self.cpu.key

    @property
    def schema(self) -> Schema:
        return self.cpu.schema

    @property
    def rows(self) -> int:
        return self.cpu.rows

    @property
    def deadline(self) -> Deadline:
        return self.cpu.deadline

    def until(self, deadline: Deadline) -> "GpuBackend":
        return replace(self, cpu=self.cpu.until(deadline))

    def on_table(self, table: Table) -> CpuBackend:
        return self.cpu.on_table(table)

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        return self.cpu.extents(rows, domains, target)

    def label_codes(self, rows: range | Ints, category: int) -> Ints:
        return self.cpu.label_codes(rows, category)

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        return Descents.none(population)

    def reduce(self, population: Population, query: Query) -> Ragged:
        if query.mode == STORE or query.derivatives not in (VALUE_ONLY, BY_THETA) or not len(population):
            return self.cpu.reduce(population, query)
        compiled = _Compiled(self, population, [query])
        return compiled.reduce(np.arange(len(population)), population, query, self.deadline)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        compiled = _Compiled(self, population, queries.values())
        fit_in_lockstep(self, population, queries, fits, stop, compiled.reduce, self.cpu.runtime.threads)


def _kind(query: Query) -> tuple[bytes, int, bool]:
    """Equal for queries that run the same programs."""
    return query.head.key, query.derivatives, query.mode == SUM


class _Compiled:
    """A population's programs for some queries. An item runs on the device if all of its own can."""

    def __init__(self, backend: GpuBackend, population: Population, queries: Iterable[Query]) -> None:
        self._backend, schema = backend, backend.schema
        self._programs: dict[tuple[bytes, int, bool], Programs] = {}
        self._runnable = np.ones(len(population), np.bool_)
        for kind, query in {_kind(query): query for query in queries}.items():
            self._programs[kind] = programs = Programs(
                backend.gpu,
                population,
                query,
                len(schema.names),
                backend.cpu.runtime.threads,
                backend.deadline,
            )
            self._runnable &= programs.runnable(query.mode, query.widths(population, schema))
        declined = np.flatnonzero(~self._runnable).tolist()
        backend.declined.update(population.trees[item].postfix for item in declined)

    def reduce(self, items: Ints, asking: Population, query: Query, deadline: Deadline) -> Ragged:
        """`asking` holds these items of the population, at their present thetas."""
        gpu, cpu, programs = self._backend.gpu, self._backend.cpu, self._programs[_kind(query)]
        runnable = self._runnable[items]
        one_pass = Pass(gpu, cpu.table, programs, items // programs.copies, asking, query)
        answers = one_pass.run(np.flatnonzero(runnable), deadline)
        if len(rest := np.flatnonzero(~runnable)):
            answers.values[answers.places(rest)] = cpu.until(deadline).reduce(asking.take(rest), query).values
        return answers
