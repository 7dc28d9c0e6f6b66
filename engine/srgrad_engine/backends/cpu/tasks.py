"""From a population and a query to the tasks that kernels run."""

from collections.abc import Sequence
from copy import copy
from operator import attrgetter

import numpy as np

from srgrad_engine.arrays import Ints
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
from srgrad_engine.backends.cpu.static_columns import ROWS_TO_EARN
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
        self.widths = query.widths(population, table.schema)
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
            INTERPRET.address,
            deadline.moment,
        )
        if not has_fast_form(query):
            return
        if longest > CHUNK:
            # Beside so many rows a careful program costs little, and finding it wanting would cost a pass.
            self.add_careful(np.flatnonzero(records["count"] > CHUNK))
        fusing = query.mode == SUM and query.derivatives != CURVATURES
        # On a small table, a fit keeps its columns in its thread's scratch.
        pooling = table.rows >= ROWS_TO_EARN or (fusing and passes == 1)
        if fusing or pooling:
            self._review(runtime, table, population, passes, fusing, shards if pooling else 0)

    def _review(
        self, runtime: Runtime, table: Table, population: Population, passes: int, fusing: bool, pools: int
    ) -> None:
        """Give tasks the fused loops and the static columns that their programs have earned.

        The room for new columns is shared by so many `pools`, and there is none if that is 0.
        """
        records, copies, pool = self.records, self._copies, runtime.statics.pool_of(table)
        self._held.append(pool)
        due, enough = np.zeros(len(records) // copies, np.int64), min(ROWS_TO_EARN, fusion.ROWS_TO_REPAY)
        if not count_use(records, passes, enough, pool.first, pool.addresses, due):
            return
        # Columns are made for a task that lacks them, and would read at least half of each.
        firsts, at_once = records[::copies], passes >= _MANY_PASSES or table.rows < ROWS_TO_EARN
        lacking = (
            ((firsts["statics"] | firsts["listed"]) == 0) & (2 * firsts["count"] >= table.rows) & (pools > 0)
        )
        for at in due.nonzero()[0].tolist():
            program, tasks = self._programs[at], slice(at * copies, (at + 1) * copies)
            if fusing and (loop := runtime.fusion.review(program, due.item(at))):
                self._held.append(loop)
                records["fused"][tasks] = loop.address
            if lacking[at] and program.static_keys():
                theta = population.thetas[at * copies]
                pool = runtime.statics.add(table, program, records[tasks][:1], theta, at_once, pools)
                self._held.append(pool)
                count_use(records[tasks], 0, enough, pool.first, pool.addresses, due[at : at + 1])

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
