"""One pass of a population over its rows, as launches that are short and small."""

import time

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records, offsets_of, runs
from srgrad_engine.backends.base import Query
from srgrad_engine.backends.combining import combine_parts
from srgrad_engine.backends.gpu.device import Buffer, DeviceFull
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.programs import Programs
from srgrad_engine.backends.gpu.schedule import Groups, Schedule
from srgrad_engine.backends.gpu.source import GROUP
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.population import Population

# The most work-groups of a launch, and the most values that it is sent or gives back.
_GROUPS, _VALUES = 1 << 16, 1 << 22
# A launch reserves for every work-group what its largest needs, so items that need more than this go apart.
# Finer classes cost more in launches than they gain.
_MUCH_LOCAL_MEMORY = 24 << 10


class Pass:
    """A query on a population, whose items have the programs of the given `numbers`.

    A table within the budget is read where it lies on the device. Of any other, each launch is sent the
    columns and rows that it needs.
    """

    def __init__(
        self, gpu: Gpu, table: Table, programs: Programs, numbers: Ints, population: Population, query: Query
    ) -> None:
        self._gpu = gpu
        self._table = table
        self._programs = programs
        self._numbers = numbers
        self._population = population
        self._query = query
        self._widths = query.widths(population, table.schema)
        self._lengths = query.lengths(population, self._widths)
        self._local = programs.local_bytes(numbers, query.mode, query.float32)
        self._streamed = table.matrix.nbytes > gpu.tables.budget

    def run(self, items: Ints, deadline: Deadline) -> Ragged:
        """The answers of these items. The others' are 0."""
        answers = Ragged.zeros(self._lengths)
        classes = self._local[items] > _MUCH_LOCAL_MEMORY
        for alike in np.flatnonzero(np.bincount(classes)):
            schedule = Schedule(self._population.rows, self._population.row_set, items[classes == alike])
            done = 0
            while done < len(schedule):
                with self._gpu.held(deadline):
                    groups, parts = self._launch_with_room(schedule, done)
                combine_parts(self._query.mode, self._widths, answers, groups.items, parts)
                done += len(groups.items)
        return answers

    def _launch_with_room(self, schedule: Schedule, done: int) -> tuple[Groups, Floats]:
        """On a full device this process gives up its tables, and streams."""
        try:
            return self._launch(schedule, done)
        except DeviceFull:
            self._gpu.release_memory()
            self._streamed = True
            return self._launch(schedule, done)

    def _next_groups(self, schedule: Schedule, done: int) -> tuple[Groups, float]:
        """As many as a launch may have, and their work."""
        groups = schedule.groups(done, _GROUPS)
        counts = schedule.spans["count"][groups.chunks]
        work = np.cumsum(self._programs.records["cost"][self._numbers[groups.items]] * counts)
        sent_rows = counts * (np.diff(groups.chunks, prepend=-1) > 0)
        if self._streamed:
            sent = sent_rows * len(self._programs.columns)
        else:
            sent = sent_rows * schedule.spans["listed"][groups.chunks]
        in_time = max(int(np.searchsorted(work, self._gpu.allowance)), self._gpu.description.units)
        in_room = int(np.searchsorted(np.cumsum(sent + self._lengths[groups.items]), _VALUES))
        count = max(min(in_time, in_room), 1)
        return groups.first(count), float(work[count - 1])

    def _send_rows(self, spans: Records) -> tuple[Records, list[Buffer]]:
        """The spans as the kernel finds them, and its `values`, `starts` and `numbers`."""
        gpu, matrix, numbers = self._gpu, self._table.matrix, self._population.rows.numbers
        spans = spans.copy()
        sent = spans["listed"] | self._streamed
        counts = spans["count"][sent]
        rows = runs(spans["first"][sent], counts)
        listed = np.repeat(spans["listed"][sent], counts)
        rows[listed] = numbers[rows[listed]]
        spans["first"][sent] = offsets_of(counts)[:-1]
        if not self._streamed:
            return spans, [*gpu.resident(self._table), gpu.stage("numbers", rows)]
        columns = self._programs.columns
        values, starts = np.empty((len(columns), len(rows))), np.zeros(len(matrix), np.int64)
        for column, copy in zip(columns.tolist(), values, strict=True):
            np.take(matrix[column], rows, out=copy, mode="clip")
        starts[columns], spans["listed"] = np.arange(len(columns)) * len(rows), False
        return spans, [gpu.stage("values", values), gpu.stage("starts", starts), gpu.scratch("numbers", 0)]

    def _launch(self, schedule: Schedule, done: int) -> tuple[Groups, Floats]:
        """Gives the work-groups that it ran, and their answers end to end."""
        gpu, thetas = self._gpu, self._population.thetas
        (groups, work), query = self._next_groups(schedule, done), self._query
        items, chunks = groups.items, groups.chunks - groups.chunks[0]
        spans, rows = self._send_rows(schedule.spans[groups.chunks[0] : groups.chunks[-1] + 1])
        offsets = offsets_of(self._lengths[items])
        first, last = thetas.offsets[items.min()], thetas.offsets[items.max() + 1]
        records = np.empty(len(items), GROUP)
        records["program"] = self._numbers[items]
        records["theta"] = thetas.offsets[items] - first
        records["result"] = offsets[:-1]
        records["width"] = self._widths[items]
        for name in ("first", "count", "listed"):
            records[name] = spans[name][chunks]
        parts = np.empty(offsets[-1])
        results = gpu.scratch("results", parts.nbytes)
        buffers = [
            gpu.stage("groups", records),
            *self._programs.on_the_device,
            gpu.stage("thetas", thetas.values[first:last]),
            *rows,
            results,
        ]
        started = time.perf_counter()
        gpu.device.launch(query.float32, len(items), int(self._local[items].max()), buffers, query.mode)
        gpu.device.read(results, parts)
        gpu.learn(work, time.perf_counter() - started)
        return groups, parts
