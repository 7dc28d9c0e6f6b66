"""Running whole fits in native code, one after another."""

from collections.abc import Mapping

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.backends.base import GRAM, SUM
from srgrad_engine.backends.cpu.batch import CALLBACKS
from srgrad_engine.backends.cpu.memory import (
    address_at,
    address_in,
    address_of,
    call,
    ints_at,
    keep_alive,
    record_at,
)
from srgrad_engine.backends.cpu.static_fill import keep_statics_in
from srgrad_engine.backends.cpu.stepping import ADVANCE
from srgrad_engine.backends.cpu.task import CHUNK, DONE, EXPIRED, NEEDS_CAREFUL, TASK
from srgrad_engine.backends.cpu.tasks import Tasks
from srgrad_engine.deadline import Deadline
from srgrad_engine.fitting.adam import sampled_place
from srgrad_engine.fitting.fits import FIT, Fits
from srgrad_engine.fitting.state import FINISHED, QUESTIONS, SAMPLE_GRADIENT, VALUE, vectors_of
from srgrad_engine.native.jit import FLOATS, INT, INTS, inner, inner_on_views, kernel, records
from srgrad_engine.native.views import fill, vector_in

# A thread has so many floats for the static columns of the fit in hand. Unlike a cached column, they cost
# no look-up and no fresh memory.
_SCRATCH = 1 << 20
_TASK_BYTES = TASK.itemsize


@inner_on_views
def _answer(run_rows: int, combine: int, address: int, fit: Record, answer: Floats) -> int:
    """Run the task at an address, but leave off once a sum of squares has passed the fit's ceiling."""
    task = record_at(address, TASK)
    total = vector_in(answer, 0, task.width if task.mode == SUM else task.width**2)
    fill(total, 0.0)
    for first in range(0, task.count, CHUNK):
        last = min(first + CHUNK, task.count)
        outcome: int = call(run_rows, (address, first, last, address_in(total), combine))
        if outcome != DONE or (task.mode == GRAM and total[-1] > fit.ceiling):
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


@kernel(INT, INT, INT, INTS, records(FIT), FLOATS, FLOATS, FLOATS, FLOATS)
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
    """`first_tasks` has, for each kind of question, the address of the first fit's task."""
    worst = DONE
    for item in range(len(states)):
        fit, in_scratch = states[item], 0
        vectors = vectors_of(fit, memory)
        while fit.question != FINISHED:
            address = first_tasks[fit.question] + item * _TASK_BYTES
            task = record_at(address, TASK)
            task.theta = address_in(vectors.point)
            task.deadline = address_in(deadline if fit.closing else stop)
            if fit.question == SAMPLE_GRADIENT:
                outcome = _answer_on_a_sample(run_rows, combine, address, fit, vectors.answer)
            else:
                cached = task.statics
                if in_scratch == task.fast:
                    task.statics = address_in(scratch)
                elif fit.question != VALUE and not in_scratch and not cached:
                    keep_statics_in(scratch, task)
                    in_scratch = task.fast if task.statics else 0
                outcome = _answer(run_rows, combine, address, fit, vectors.answer)
                task.statics = cached
            if outcome == NEEDS_CAREFUL:
                worst = outcome
                break
            if outcome in (DONE, EXPIRED):
                outcome = call(advance, (address_at(states, item), address_in(memory), int(outcome == DONE)))
            if outcome != DONE:
                return outcome
    return worst


def drive(tasks: Mapping[int, Tasks], fits: Fits, stop: Deadline, deadline: Deadline, some: slice) -> int:
    """Run some of the fits to their ends. One that needs a careful program is left with its question open."""
    first_tasks = np.zeros(QUESTIONS, np.int64)
    for question, asked in tasks.items():
        first_tasks[question] = address_of(asked.records[some])
    moments = stop.moment, deadline.moment
    return _drive(
        *CALLBACKS, ADVANCE, first_tasks, fits.states[some], fits.memory, *moments, np.empty(_SCRATCH)
    )
