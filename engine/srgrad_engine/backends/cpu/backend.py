"""The CPU back end: how a population's tasks are spread over threads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import EXTENT, GRAM, QR, STORE, WAVE_WORDS, Descents, Query
from srgrad_engine.backends.combining import combine_parts
from srgrad_engine.backends.cpu import side_by_side
from srgrad_engine.backends.cpu.batch import assign_thetas, callbacks, run_tasks, take_chunks
from srgrad_engine.backends.cpu.driver import drive
from srgrad_engine.backends.cpu.extent import NO_COLUMN, find_extents
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.backends.cpu.task import CHUNK
from srgrad_engine.backends.cpu.tasks import Tasks
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.backends.outcomes import NEEDS_CAREFUL, require_done
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.data.rows import RowSets, as_index
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.deadline import Deadline
from srgrad_engine.optimizers.protocol import PRODUCTS, SAMPLE_GRADIENT, TRIANGLE, VALUE
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.optimizers.states import FIT, FitStates, Settings
from srgrad_engine.population import Population
from srgrad_engine.vector.lanes import LANES

# Partial results that threads may hold at once, in floats.
_PARTIALS = 1 << 20
# Items differ in cost, so each thread takes several parts in turn.
_PARTS_A_THREAD = 16
# Listed rows are copied to a table of at most so many values. Beyond that, kernels fetch them in every pass.
_COPIED_VALUES = 1 << 24
_USUAL_FIT_PASSES = 30


@dataclass(slots=True)
class CpuBackend:
    """A `Backend` on one table in this process."""

    runtime: Runtime
    table: Table
    deadline: Deadline

    wave_words = WAVE_WORDS

    @property
    def key(self) -> int:
        return self.table.serial

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def rows(self) -> int:
        return self.table.rows

    def until(self, deadline: Deadline) -> "CpuBackend":
        return CpuBackend(self.runtime, self.table, deadline)

    def on_table(self, table: Table) -> "CpuBackend":
        return CpuBackend(self.runtime.with_own_statics(), table, self.deadline)

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        extents, schema = np.zeros(len(rows), EXTENT), self.schema
        weights = NO_COLUMN if schema.weights is None else schema.columns[schema.weights]
        target = NO_COLUMN if target is None else target
        find_extents(self.table.matrix, weights, target, rows.spans, rows.numbers, domains, extents)
        return extents

    def label_codes(self, rows: range | Ints, category: int) -> Ints:
        column: Floats = self.table.matrix[self.schema.columns[self.schema.categories[category]]]
        return column[as_index(rows)].astype(np.int64)

    def reduce(self, population: Population, query: Query) -> Ragged:
        if copy := self._on_a_copy(population, 1):
            return copy[0].reduce(copy[1], query)
        if query.by_cell and (products := self._side_by_side(population, query)):
            return products
        tasks = Tasks(self.runtime, self.table, population, query, self.deadline, 1)
        thetas = population.thetas
        answers = Ragged.zeros(query.lengths(population, tasks.widths))
        assign_thetas(tasks.records, thetas.values, thetas.offsets, answers.values, answers.offsets)
        threads = self._threads_for(population, query, cost.GRADIENT_PASSES)
        if threads > 1 and query.mode != STORE and _too_few_items(population, threads):
            for item in range(len(population)):
                self._share_rows(tasks.records[item : item + 1], answers[item], threads)
        elif self._share_items(
            len(population), threads, lambda some: run_tasks(*callbacks(), tasks.records[some])
        ):
            again = np.flatnonzero(tasks.records["outcome"] == NEEDS_CAREFUL)
            tasks.add_careful(again)
            answers.values[answers.places(again)] = 0
            assign_thetas(tasks.records, thetas.values, thetas.offsets, answers.values, answers.offsets)
            require_done(run_tasks(*callbacks(), tasks.records[again]))
        return answers

    def _side_by_side(self, population: Population, query: Query) -> Ragged | None:
        """Find the products of one tree's cells, unless they are large or some need the careful program."""
        counts, size = population.row_counts, len(population.thetas[0])
        small = counts.max() <= side_by_side.MOST_ROWS and size <= side_by_side.MOST_PARAMETERS
        if not small or (query.derivatives, query.mode) != (BY_THETA, GRAM):
            return None
        items = np.argsort(counts, kind="stable")
        task = Tasks(self.runtime, self.table, population.take(items[:1]), query, self.deadline, 1)
        rows = population.rows
        answers = np.empty((len(items), size + 1, size + 1))
        thetas = population.thetas.values.reshape(-1, size)
        spans = rows.spans.take(population.row_set)
        require_done(
            side_by_side.products_side_by_side(task.records, spans, rows.numbers, items, thetas, answers)
        )
        return Ragged.of_rows(answers.reshape(len(items), -1)) if np.isfinite(answers).all() else None

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        found = Descents.none(population)
        counts = population.row_counts
        free = np.argsort(roles, kind="stable")[np.count_nonzero(roles == HELD) :]
        items = np.argsort(counts, kind="stable")[: np.count_nonzero(counts <= side_by_side.MOST_ROWS)]
        if not len(items) or not 0 < len(free) <= side_by_side.MOST_PARAMETERS:
            return found
        task = Tasks(self.runtime, self.table, population.take(items[:1]), query, self.deadline, 1)
        rows = population.rows.take(population.row_set)
        limits = free, roles[free], np.ascontiguousarray(box[:, free])

        def run(some: slice) -> int:
            fits = np.zeros(LANES, FIT)
            fits["settings"] = tuple(settings)
            given = task.records, rows.spans, rows.numbers, items[some], fits, *limits
            return side_by_side.descend_side_by_side(*given, *found)

        self._share_items(len(items), self._threads_for(population, query, 10 * cost.GRADIENT_PASSES), run)
        return found

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        """Each fit runs to its end on one thread while its data is in cache, unless threads would idle."""
        sampled = SAMPLE_GRADIENT in queries
        if copy := self._on_a_copy(population, 1 if sampled else _passes_of(fits)):
            return copy[0].fit(copy[1], queries, fits, stop)
        if not sampled and self.shares_each_pass(population, queries):
            return fit_in_lockstep(self, population, queries, fits, stop)
        return self.fit_on_shards([(self.table, population.rows)], population, queries, fits, stop)

    def shares_each_pass(self, population: Population, queries: Mapping[int, Query]) -> bool:
        """Whether this is a lone fit on enough rows for several threads."""
        one_large = len(population) == 1 and population.row_counts[0] > CHUNK
        return one_large and self._threads_for(population, queries[VALUE], cost.GRADIENT_PASSES) > 1

    def fit_on_shards(
        self,
        shards: Sequence[tuple[Table, RowSets]],
        population: Population,
        queries: Mapping[int, Query],
        fits: FitStates,
        stop: Deadline,
    ) -> None:
        """Run each fit to its end on one thread. Each shard is a table, and its share of each set of rows."""
        passes = _passes_of(fits)
        tasks = [
            self._tasks_for(table, replace(population, rows=rows), queries, passes, len(shards))
            for table, rows in shards
        ]
        threads = self._threads_for(population, queries[VALUE], passes * cost.GRADIENT_PASSES)
        while self._share_items(len(population), threads, partial(drive, tasks, fits, stop, self.deadline)):
            for question, some in chain.from_iterable(own.items() for own in tasks):
                if len(waiting := np.flatnonzero(fits.states["question"] == question)):
                    some.add_careful(waiting)

    def _tasks_for(
        self, table: Table, population: Population, queries: Mapping[int, Query], passes: int, shards: int
    ) -> dict[int, Tasks]:
        """One program answers all the questions of least squares: the loss is the last of the products."""
        tasks: dict[int, Tasks] = {}
        if products := queries.get(PRODUCTS):
            tasks[PRODUCTS] = main = Tasks(
                self.runtime, table, population, products, self.deadline, passes, shards
            )
            if queries.get(TRIANGLE) == products._replace(mode=QR):
                tasks[TRIANGLE] = main.in_mode(QR)
            if queries[VALUE].head.is_square_of(products.head):
                tasks[VALUE] = main.in_mode(GRAM, value_alone=True)
        for asked in queries.keys() - tasks:
            own = 2 if asked == VALUE else passes
            tasks[asked] = Tasks(self.runtime, table, population, queries[asked], self.deadline, own, shards)
        return tasks

    def _on_a_copy(self, population: Population, passes: int) -> tuple["CpuBackend", Population] | None:
        """The same work on a table of its listed rows, if copying every column once is the lesser cost."""
        rows, table, count = population.rows, self.table, len(population.rows.numbers)
        if not count or len(table.matrix) * count > min(_COPIED_VALUES, passes * population.row_counts.sum()):
            return None
        if not rows.spans["listed"].all():
            return None
        matrix = np.zeros((len(table.matrix), padded_length(count)))
        spans = rows.spans.copy()
        for column, copy in zip(table.matrix, matrix, strict=True):
            np.take(column, rows.numbers, out=copy[:count], mode="clip")
        spans["listed"] = False
        backend = self.on_table(Table(table.schema, matrix, count))
        ranges = RowSets(spans, rows.numbers[:0])
        return backend, Population(population.trees, population.thetas, ranges, population.row_set)

    def _threads_for(self, population: Population, query: Query, passes: int) -> int:
        pool = self.runtime.threads
        if pool.size == 1:
            return 1
        distinct, copies = population.without_copies()
        counts = population.row_counts.reshape(-1, copies).sum(axis=1).tolist()
        return pool.threads_for(cost.running_seconds(distinct.trees, counts, query.head, passes))

    def _share_items(self, count: int, threads: int, run: Callable[[slice], int]) -> bool:
        """Run all the items, in parts that threads take in turn; true if some need careful programs."""
        if threads == 1:
            return require_done(run(slice(None))) == NEEDS_CAREFUL
        step = -(-count // (_PARTS_A_THREAD * threads))
        outcomes: list[int] = []

        def run_part(part: int) -> None:
            outcomes.append(require_done(run(slice(part * step, (part + 1) * step))))

        self.runtime.threads.share(-(-count // step), threads, run_part)
        return NEEDS_CAREFUL in outcomes

    def _share_rows(self, task: Records, answer: Floats, threads: int) -> None:
        """Run one task with threads on different chunks of its rows. The bits are one thread's."""
        count = task["count"].item()
        mode = task["mode"].item()
        widths = task["width"].copy()
        wave = max(threads, _PARTIALS // len(answer))
        total = Ragged(answer, np.array([0, len(answer)]))
        for first in range(0, count, wave * CHUNK):
            parts = np.zeros((min(wave, -(-(count - first) // CHUNK)), len(answer)))
            take = partial(_take_chunks, task, first, parts, np.zeros(1, np.int64))
            self.runtime.threads.share(threads, threads, take)
            combine_parts(mode, widths, total, np.zeros(len(parts), np.int64), parts.reshape(-1))


def _passes_of(fits: FitStates) -> int:
    return min(fits.settings.max_iterations + 1, _USUAL_FIT_PASSES)


def _too_few_items(population: Population, threads: int) -> bool:
    """Whether threads are better used on one item's chunks at a time."""
    return len(population) < _PARTS_A_THREAD * threads // 2 and bool(population.row_counts.min() > CHUNK)


def _take_chunks(task: Records, first: int, parts: Floats, ticket: Ints, _: int) -> None:
    require_done(take_chunks(*callbacks(), task, first, parts, ticket))
