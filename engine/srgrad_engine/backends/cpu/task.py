"""A task: the record that tells the kernels which program to run on which rows, and what became of it."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.backends.cpu.memory import address_in, floats_at, now
from srgrad_engine.data.rows import SPAN
from srgrad_engine.errors import DeadlineExceeded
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
    # The two register programs, the fast one's fused loop, and the list of its static columns.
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

# The outcomes, the worst first. A callback that raises, which only lack of memory causes, returns 0.
FAILED, EXPIRED, NEEDS_CAREFUL, DONE = range(4)

# Rows are reduced a chunk at a time and chunks in order, so how threads share them changes no bit.
CHUNK = 8192


def require_done(outcome: int) -> int:
    """Raises for the outcomes that are errors, and passes on the others."""
    if outcome == EXPIRED:
        raise DeadlineExceeded
    if outcome == FAILED:
        raise MemoryError("a kernel could not allocate its scratch memory")
    return outcome


@inner_on_views
def expired(task: Record) -> bool:
    return bool(now() > floats_at(task.deadline, 1)[0])


@kernel(TASKS, READ_ONLY_MATRIX, records(SPAN), INTS, INTS, INTS, INT, INT, FLOATS)
def assign_rows(
    tasks: Records,
    matrix: Floats,
    spans: Records,
    numbers: Ints,
    row_set: Ints,
    widths: Ints,
    mode: int,
    interpreter: int,
    deadline: Floats,
) -> None:
    """Fill in tasks that so far hold only their programs."""
    for item in range(len(tasks)):
        task, span = tasks[item], spans[row_set[item]]
        task.columns, task.column_bytes = address_in(matrix), matrix.strides[0]
        task.listed = address_in(numbers) + 8 * span.first if span.listed else 0
        task.first = span.first
        task.count = span.count
        task.width = widths[item]
        task.mode = mode
        task.interpreter, task.deadline = interpreter, address_in(deadline)
