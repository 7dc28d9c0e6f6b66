"""A task: the record that tells the kernels which program to run on which rows, and what became of it."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.backends.base import STORE, SUM
from srgrad_engine.compiler import layout
from srgrad_engine.data.rows import SPAN
from srgrad_engine.native.addresses import address_at, address_in, floats_at, record_at
from srgrad_engine.native.clock import now
from srgrad_engine.native.jit import (
    FLOATS,
    INT,
    INTS,
    READ_ONLY_MATRIX,
    inner_on_views,
    kernel,
    records,
    structure,
)

# An address is 0 for what is absent.
ADDRESS = np.int64
TASK = structure(
    # The two register programs, the fast one's fused loop, and the list of its static columns,
    # each of which is given by the address of its row 0.
    fast=ADDRESS,
    careful=ADDRESS,
    fused=ADDRESS,
    statics=ADDRESS,
    # The table's first column, and the distance to each next one.
    columns=ADDRESS,
    column_bytes=np.int64,
    # `count` rows: those whose numbers are `listed`, or else those from `first` on.
    listed=ADDRESS,
    first=np.int64,
    count=np.int64,
    # The number of outputs, and what to do with them over the rows.
    width=np.int64,
    mode=np.int64,
    theta=ADDRESS,
    answer=ADDRESS,
    interpreter=ADDRESS,
    deadline=ADDRESS,
    outcome=np.int64,
)
TASKS = records(TASK)
# What changes as a program is used. Threads share it without a lock, so no field depends on another.
USAGE = structure(
    careful=ADDRESS,
    # The rows that it has run over since its last review, and whether it has had a fused loop.
    rows=np.int64,
    fused=np.int64,
    # Where a `StaticPool` lists its static columns, by a number that no other pool has.
    pooled=np.int64,
)
USAGE_OFFSET = 8 * layout.SPARE

# Rows are reduced a chunk at a time and chunks in order, so how threads share them changes no bit.
CHUNK = 8192


@inner_on_views
def answer_length(task: Record) -> int:
    return int(task.width * (1 if task.mode == SUM else task.count if task.mode == STORE else task.width))


@inner_on_views
def expired(task: Record) -> bool:
    return bool(now() > floats_at(task.deadline, 1)[0])


@kernel(TASKS, INTS, READ_ONLY_MATRIX, records(SPAN), INTS, INTS, INTS, INT, INT, FLOATS)
def fill_tasks(
    tasks: Records,
    programs: Ints,
    matrix: Floats,
    spans: Records,
    numbers: Ints,
    row_set: Ints,
    widths: Ints,
    mode: int,
    interpreter: int,
    deadline: Floats,
) -> int:
    """`programs` has an address for each run of tasks that share one. Gives the most rows that any has."""
    longest = 0
    for item in range(len(tasks)):
        task, span = tasks[item], spans[row_set[item]]
        program = programs[item // (len(tasks) // len(programs))]
        task.fast, task.careful = program, record_at(program + USAGE_OFFSET, USAGE).careful
        task.columns, task.column_bytes = address_in(matrix), matrix.strides[0]
        task.listed = address_in(numbers) + 8 * span.first if span.listed else 0
        task.first = span.first
        task.count = span.count
        task.width = widths[item]
        task.mode = mode
        task.interpreter, task.deadline = interpreter, address_in(deadline)
        longest = max(longest, task.count)
    return longest


@kernel(TASKS, INT, INT, INT, INTS, INTS)
def count_use(tasks: Records, passes: int, enough: int, first_pooled: int, pooled: Ints, due: Ints) -> int:
    """Count the tasks' rows for their programs, and give them the static columns that are `pooled`.

    A program is due for review if it has a fused loop or `enough` rows. Those rows then move to its place in
    `due`. Gives how many are.
    """
    copies, count = len(tasks) // max(len(due), 1), 0
    for item in range(len(tasks)):
        task = tasks[item]
        usage = record_at(task.fast + USAGE_OFFSET, USAGE)
        place = usage.pooled - first_pooled
        if 0 <= place < len(pooled) and not task.listed:
            task.statics = address_at(pooled, place)
        usage.rows += passes * task.count
        if item % copies == copies - 1 and (usage.fused or usage.rows >= enough):
            due[item // copies], usage.rows = max(usage.rows, 1), 0
            count += 1
    return count
