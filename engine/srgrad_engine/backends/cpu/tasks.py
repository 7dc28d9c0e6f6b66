"""From a population and a query to the tasks that kernels run."""

from collections.abc import Sequence
from copy import copy
from operator import attrgetter

import numpy as np

from srgrad_engine.arrays import Ints, Records
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.cpu import fusion
from srgrad_engine.backends.cpu.interpreter import INTERPRET
from srgrad_engine.backends.cpu.programs import (
    PassingPrograms,
    Program,
    add_careful_forms,
    has_fast_form,
    kind_of,
)
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.backends.cpu.static_cache import ROWS_TO_LOOK_UP, StaticSupply
from srgrad_engine.backends.cpu.task import CHUNK, TASK, count_use, fill_tasks
from srgrad_engine.compiler.pipeline import CURVATURES
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.population import Population

# From so many passes on, static columns are worth making the first time that they are wanted.
_MANY_PASSES = 20


class Tasks:
    """A task for each item of a population, in `records`, which are expected to run `passes` times.

    Tasks hold raw addresses, so this holds everything that they point to. Those of so many `shards` are held
    at once.
    """

    def __init__(
        self,
        runtime: Runtime,
        table: Table,
        population: Population,
        query: Query,
        deadline: Deadline,
        passes: int,
        shards: int = 1,
    ) -> None:
        self._query, self._deadline, rows = query, deadline, population.rows
        self._held: list[object] = [table, rows]
        distinct, copies = population.without_copies()
        self._programs: Sequence[Program] | PassingPrograms
        if query.derivatives == CURVATURES and len(population):
            self._programs = PassingPrograms(distinct, query, deadline)
            addresses = self._programs.addresses
        else:
            kept = {} if population.kept is None else population.kept
            kind = kind_of(query)
            if kind not in kept:
                found = runtime.programs.programs_for(distinct, query, deadline)
                kept[kind] = found, np.fromiter(map(attrgetter("address"), found), np.int64, len(found))
            self._programs, addresses = kept[kind]
        self._copies = copies
        self.widths, programs = query.widths(population, table.schema), self._programs
        self.records = records = np.zeros(len(population), TASK)
        longest = fill_tasks(
            records,
            addresses,
            table.matrix,
            rows.spans,
            rows.numbers,
            population.row_set,
            self.widths,
            query.mode,
            INTERPRET,
            deadline.moment,
        )
        if not has_fast_form(query):
            return
        if query.mode == SUM and query.derivatives != CURVATURES:
            self._review(runtime, table, population, passes)
        counts = records["count"]
        if longest <= CHUNK:
            return
        # Beside so many rows a careful program costs little, and finding it wanting would cost a pass.
        large = (counts > CHUNK).nonzero()[0].tolist()
        if lacking := [item for item in large if not programs[item // copies].careful_address]:
            self.add_careful(np.array(lacking))
        supply = StaticSupply(runtime.statics, table, shards)
        self._held.append(supply)
        for item in large:
            if counts[item] >= ROWS_TO_LOOK_UP and programs[item // copies].static_keys():
                task, theta = records[item : item + 1], population.thetas[item]
                supply.supply(programs[item // copies], task, theta, passes >= _MANY_PASSES)

    def _review(self, runtime: Runtime, table: Table, population: Population, passes: int) -> None:
        """Give tasks the fused loops and the pooled columns that their programs have earned."""
        records, copies, pool = self.records, self._copies, runtime.pools.of(table)
        self._held.append(pool)
        due, enough = np.zeros(len(records) // copies, np.int64), min(ROWS_TO_LOOK_UP, fusion.ROWS_TO_REPAY)
        if not count_use(records, passes, enough, pool.first, pool.addresses, due):
            return
        pooling = passes == 1 and table.rows < ROWS_TO_LOOK_UP
        for at in due.nonzero()[0].tolist():
            program, tasks = self._programs[at], records[at * copies : (at + 1) * copies]
            if loop := runtime.fusion.review(program, due.item(at)):
                self._held.append(loop)
                tasks["fused"] = loop.address
            if pooling and program.static_keys() and _lacks_whole_columns(tasks, table):
                runtime.pools.add(table, program, tasks[:1], population.thetas[at * copies])

    def in_mode(self, mode: int, value_alone: bool = False) -> "Tasks":
        """The same programs on the same rows, for another query that is not a SUM."""
        other = copy(self)
        other.records = self.records.copy()
        other.records["mode"] = mode
        if value_alone:
            other.records["width"] = 1
        return other

    def add_careful(self, items: Ints) -> None:
        items = items[self.records["careful"][items] == 0]
        programs = [self._programs[at] for at in (items // self._copies).tolist()]
        self.records["careful"][items] = add_careful_forms(programs, self._query, self._deadline)


def _lacks_whole_columns(tasks: Records, table: Table) -> bool:
    """Whether the first task has no static columns, and would read at least half of each from its start."""
    task = tasks[0]
    return not (task["statics"] or task["listed"] or task["first"]) and 2 * task["count"] >= table.rows
