"""Running whole fits in native code, one after another."""

from collections.abc import Mapping, Sequence

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.backends.base import SUM
from srgrad_engine.backends.cpu.batch import callbacks
from srgrad_engine.backends.cpu.static_fill import keep_statics_in
from srgrad_engine.backends.cpu.task import CHUNK, TASK, answer_length
from srgrad_engine.backends.cpu.tasks import Tasks
from srgrad_engine.backends.outcomes import DONE, EXPIRED, NEEDS_CAREFUL
from srgrad_engine.backends.stepping import ADVANCE
from srgrad_engine.data.table import padded_length
from srgrad_engine.deadline import Deadline
from srgrad_engine.native.addresses import address_at, address_in, address_of, call, ints_at, record_at
from srgrad_engine.native.jit import FLOATS, INT, MATRIX, inlined, inner, inner_on_views, kernel, records
from srgrad_engine.native.views import fill, ints_in, keep_alive, vector_in
from srgrad_engine.optimizers.adam import sampled_place
from srgrad_engine.optimizers.protocol import (
    FINISHED,
    PRODUCTS,
    QUESTIONS,
    SAMPLE_GRADIENT,
    VALUE,
    vectors_of,
)
from srgrad_engine.optimizers.states import FIT, FitStates

# A thread has so many floats for the static columns of the fit in hand. Unlike a cached column, they cost
# no look-up and no fresh memory.
_SCRATCH = 1 << 20
# On few rows, room for so many columns is enough. The system clears a larger array a few MiB at a time.
_COLUMNS = 64
_TASK_BYTES = TASK.itemsize


@inner_on_views
def _answer(run_rows: int, combine: int, address: int, fit: Record, answer: Floats) -> int:
    """Run the task at an address, but leave off once a sum of squares has passed the fit's ceiling."""
    task = record_at(address, TASK)
    total = vector_in(answer, 0, answer_length(task))
    fill(total, 0.0)
    for first in range(0, task.count, CHUNK):
        last = min(first + CHUNK, task.count)
        outcome: int = call(run_rows, (address, first, last, address_in(total), combine))
        if outcome != DONE or (fit.question == PRODUCTS and total[-1] > fit.ceiling):
            return outcome
    return DONE


@inner
def _answer_on_a_sample(run_rows: int, combine: int, address: int, fit: Record, answer: Floats) -> int:
    whole = record_at(address, TASK)
    numbers = np.empty(fit.settings.batch_size, np.int64)
    copy = np.empty(1, TASK)
    for draw in range(len(numbers)):
        place = sampled_place(fit, draw)
        numbers[draw] = ints_at(whole.listed, whole.count)[place] if whole.listed else whole.first + place
    copy[0] = whole
    copy[0].listed = address_in(numbers)
    copy[0].count = len(numbers)
    copy[0].statics = 0
    outcome = _answer(run_rows, combine, address_in(copy), fit, answer)
    keep_alive(numbers)
    keep_alive(copy)
    return outcome


@inlined
def _answer_with_statics(
    run_rows: int, combine: int, address: int, fit: Record, answer: Floats, scratch: Floats
) -> int:
    """Run a task with its static columns kept in `scratch`, whose first word names their program, or is 0."""
    task, holder = record_at(address, TASK), ints_in(scratch, 0, 1)
    cached, columns = task.statics, vector_in(scratch, 1, len(scratch) - 1)
    if holder[0] == task.fast:
        task.statics = address_in(columns)
    elif (fit.question != VALUE or task.mode != SUM) and not holder[0] and not cached:
        keep_statics_in(columns, task)
        holder[0] = task.fast if task.statics else 0
    outcome = _answer(run_rows, combine, address, fit, answer)
    task.statics = cached
    return outcome


@inner
def _answer_from_shards(
    run_rows: int, combine: int, first_tasks: Ints, item: int, fit: Record, answer: Floats, scratch: Floats
) -> int:
    """Combine each shard's own answer in order, as a sharded back end does."""
    task = record_at(first_tasks[0] + item * _TASK_BYTES, TASK)
    part = np.empty(answer_length(task))
    fill(vector_in(answer, 0, len(part)), 0.0)
    for shard in range(len(first_tasks)):
        address = first_tasks[shard] + item * _TASK_BYTES
        outcome = _answer_with_statics(run_rows, combine, address, fit, part, scratch[shard])
        if outcome == DONE:
            outcome = call(combine, (task.mode, task.width, address_in(answer), address_in(part)))
        if outcome != DONE:
            return outcome
    keep_alive(part)
    return DONE


@kernel(INT, INT, INT, INT[:, ::1], records(FIT), FLOATS, FLOATS, FLOATS, MATRIX)
def _drive(
    run_rows: int,
    combine: int,
    advance: int,
    first_tasks: Ints,
    states: Records,
    memory: Floats,
    stop: Floats,
    deadline: Floats,
    scratch: Floats,
) -> int:
    """Run each fit to its end. `first_tasks` has the first fit's task's address, by question and shard."""
    worst, shards = DONE, len(scratch)
    for item in range(len(states)):
        fit = states[item]
        vectors = vectors_of(fit, memory)
        for shard in range(shards):
            scratch[shard, 0] = 0.0
        while fit.question != FINISHED:
            for shard in range(shards):
                task = record_at(first_tasks[fit.question, shard] + item * _TASK_BYTES, TASK)
                task.theta = address_in(vectors.point)
                task.deadline = address_in(deadline if fit.closing else stop)
            address, answer = first_tasks[fit.question, 0] + item * _TASK_BYTES, vectors.answer
            if shards > 1:
                outcome = _answer_from_shards(
                    run_rows, combine, first_tasks[fit.question], item, fit, answer, scratch
                )
            elif fit.question == SAMPLE_GRADIENT:
                outcome = _answer_on_a_sample(run_rows, combine, address, fit, answer)
            else:
                shard_scratch = vector_in(scratch, 0, scratch.shape[1])
                outcome = _answer_with_statics(run_rows, combine, address, fit, answer, shard_scratch)
            if outcome == NEEDS_CAREFUL:
                worst = outcome
                break
            if outcome in (DONE, EXPIRED):
                outcome = call(advance, (address_at(states, item), address_in(memory), int(outcome == DONE)))
            if outcome != DONE:
                return outcome
    return worst


def drive(
    shards: Sequence[Mapping[int, Tasks]], fits: FitStates, stop: Deadline, deadline: Deadline, some: slice
) -> int:
    """Run some of the fits to their ends. One that needs a careful program is left with its question open.

    Each shard of the rows has tasks for each kind of question. SAMPLE_GRADIENT needs a single shard.
    """
    first_tasks = np.zeros((QUESTIONS, len(shards)), np.int64)
    for shard, tasks in enumerate(shards):
        for question, asked in tasks.items():
            first_tasks[question, shard] = address_of(asked.records[some])
    wanted = _COLUMNS * padded_length(int(fits.states["rows"][some].max()))
    scratch = np.empty((len(shards), min(wanted, _SCRATCH // len(shards))))
    return _drive(
        *callbacks(),
        ADVANCE[fits.method].address,
        first_tasks,
        fits.states[some],
        fits.memory,
        stop.moment,
        deadline.moment,
        scratch,
    )
