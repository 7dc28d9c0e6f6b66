"""One request's work on its rows: tasks for the kernels, and how they are spread over threads."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from srgrad_engine.arrays import Floats, Ints, address_of
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.kernels.batch import add_in_order, measure_task, sum_tasks, take_chunks
from srgrad_engine.kernels.interpreter import INTERPRET
from srgrad_engine.kernels.measure import MEASURE
from srgrad_engine.kernels.task import CHUNK, GRAM, QR, STORE, SUM
from srgrad_engine.losses.loss import Head
from srgrad_engine.runtime.deadline import Deadline, require_done
from srgrad_engine.runtime.engine import Engine
from srgrad_engine.runtime.routine import Goal, Question, Routine
from srgrad_engine.runtime.statics import ROWS_TO_LOOK_UP, Supplier
from srgrad_engine.runtime.table import Rows
from srgrad_engine.schema import Schema

Answer = TypeVar("Answer")

# Partial results that threads may hold at once, in floats.
_PARTIALS = 1 << 20
_PARTS_A_HAND = 8


class Run:
    """Kernels get raw addresses, so a run holds everything that its tasks point to."""

    __slots__ = ("_held", "_statics", "deadline", "engine", "rows")

    def __init__(self, engine: Engine, rows: Rows, deadline: Deadline) -> None:
        self.engine, self.rows, self.deadline = engine, rows, deadline
        self._held: list[object] = []
        self._statics: Supplier | None = None

    @property
    def schema(self) -> Schema:
        return self.rows.table.schema

    @property
    def count(self) -> int:
        return self.rows.count

    def each(self, work: Callable[["Run"], Answer]) -> tuple[Answer]:
        return (work(self),)

    def until(self, deadline: Deadline) -> "Run":
        return Run(self.engine, self.rows, deadline)

    def routine(self, tree: CompiledTree, head: Head, goal: Goal, theta_length: int = 0) -> Routine:
        engine, key = self.engine, (tree.key, head.key, goal, theta_length)
        routine = engine.routines.get(key)
        if routine is None:
            self.deadline.check()
            routine = Routine(tree.tape, head, goal, theta_length)
            engine.routines.put(key, routine)
        return routine

    def task(self, routine: Routine, length: int, passes: int = 1) -> list[int]:
        """The record for results of a `length`, expected to run over the rows `passes` times."""
        rows = self.rows
        work = rows.count * passes
        loop = self.engine.fusion.loop_for(routine, work)
        self._held += routine, loop
        record = [
            routine.fast_address,
            routine.careful_address,
            loop.address if loop else 0,
            length,
            rows.column_table if rows.in_place else rows.copied(routine.columns()),
            INTERPRET,
            self.deadline.address,
            0,
        ]
        if work >= ROWS_TO_LOOK_UP and routine.statics and rows.in_place:
            self._statics = self._statics or Supplier(self.engine.statics, rows)
            self._statics.supply(routine, record, passes)
        return record

    def sums(self, routines: Sequence[Routine], thetas: Sequence[Sequence[float]]) -> tuple[Floats, Ints]:
        """Each routine's outputs summed over the rows, and their `starts`, as in `kernels.batch`."""
        records: list[int] = []
        entries: list[float] = []
        offsets = [0, 0]
        cost = 0
        for routine, theta in zip(routines, thetas, strict=True):
            records += self.task(routine, len(theta) + 1)
            entries += theta
            entries.append(0.0)
            offsets += len(records), len(entries)
            cost += routine.cost
        tasks, starts = np.array(records, np.int64), np.array(offsets).reshape(-1, 2)
        inputs, out = np.array(entries, np.float64), np.zeros(len(entries))
        count, crew = self.count, self.engine.crew
        hands = crew.hands_for(cost * count / 8)
        if hands == 1:
            require_done(sum_tasks(MEASURE, tasks, starts, inputs, 0, count, out))
        elif len(routines) >= _PARTS_A_HAND * hands or count <= CHUNK:
            step = -(-len(routines) // (_PARTS_A_HAND * hands))

            def sum_part(part: int) -> None:
                some = starts[part * step : (part + 1) * step + 1]
                require_done(sum_tasks(MEASURE, tasks, some, inputs, 0, count, out))

            crew.share(-(-len(routines) // step), hands, sum_part)
        else:
            for (task, at), (_, end) in pairwise(starts):
                self.spread(tasks[task:], SUM, inputs[at:end], out[at:end], hands)
        return out, starts

    def spread(self, record: Ints, mode: int, theta: Floats, out: Floats, hands: int) -> None:
        """Add a SUM or GRAM to `out`, with threads on different chunks. The bits are one thread's."""
        wave = max(hands, _PARTIALS // len(out))
        for first in range(0, self.count, wave * CHUNK):
            chunks = min(wave, -(-(self.count - first) // CHUNK))
            partials, ticket = np.zeros((chunks, len(out))), np.zeros(1, np.int64)
            take = partial(take_chunks, MEASURE, record, mode, theta, first, self.count, partials, ticket)
            self.engine.crew.share(hands, hands, partial(_whichever_part, take))
            add_in_order(partials, out)

    def reduce(
        self, question: Question, mode: int, inputs: Floats, length: int, picks: Ints | None = None
    ) -> Floats:
        """Outputs of a `length`, reduced in any mode but STORE. `picks` are a SAMPLE's places."""
        routine = self.routine(*question)
        out = np.zeros(length * length if mode in (GRAM, QR) else length)
        record = np.array(self.task(routine, length, passes=picks is None))
        hands = self.engine.crew.hands_for(routine.cost * self.count / 8)
        if picks is not None:
            own = self.rows.among(picks)
            require_done(measure_task(MEASURE, record, mode, inputs, address_of(own), len(own), out))
        elif mode == QR or hands == 1:
            require_done(measure_task(MEASURE, record, mode, inputs, 0, self.count, out))
        else:
            self.spread(record, mode, inputs, out, hands)
        return out.reshape(length, length) if mode in (GRAM, QR) else out

    def store(self, question: Question, theta: Floats, length: int, stretch: slice) -> Floats:
        """The outputs on a stretch of the rows: `length` rows, the value last, with a column for each."""
        out = np.zeros((length, stretch.stop - stretch.start))
        record = np.array(self.task(self.routine(*question), length, passes=0))
        outcome = measure_task(MEASURE, record, STORE, theta, stretch.start, stretch.stop, out.reshape(-1))
        require_done(outcome)
        return out


def _whichever_part(take: Callable[[], int], _: int) -> None:
    require_done(take())
