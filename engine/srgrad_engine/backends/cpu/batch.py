"""Many tasks in one native call, and one task shared among threads."""

from srgrad_engine.arrays import Floats, Ints, Records
from srgrad_engine.backends.combining import COMBINE
from srgrad_engine.backends.cpu.rows import RUN_ROWS
from srgrad_engine.backends.cpu.task import CHUNK, TASKS
from srgrad_engine.backends.outcomes import DONE, NEEDS_CAREFUL
from srgrad_engine.native.addresses import address_at, address_in, call, take_ticket
from srgrad_engine.native.jit import FLOATS, INT, INTS, MATRIX, kernel

# So many trees take turns on a chunk of rows while it is in the cache.
_GROUP = 64


def callbacks() -> tuple[int, int]:
    """Addresses differ from one process to the next, so kernels take them as arguments."""
    return RUN_ROWS.address, COMBINE.address


@kernel(TASKS, FLOATS, INTS, FLOATS, INTS)
def assign_thetas(
    tasks: Records, thetas: Floats, theta_offsets: Ints, answers: Floats, offsets: Ints
) -> None:
    for item in range(len(tasks)):
        task = tasks[item]
        task.theta = address_at(thetas, theta_offsets[item])
        task.answer = address_at(answers, offsets[item])
        task.outcome = DONE


@kernel(INT, INT, TASKS)
def run_tasks(run_rows: int, combine: int, tasks: Records) -> int:
    """Run tasks and give the worst outcome. One that needs its careful program stops and says so."""
    worst = DONE
    for group in range(0, len(tasks), _GROUP):
        items, most = range(group, min(group + _GROUP, len(tasks))), 0
        for item in items:
            most = max(most, tasks[item].count)
        for first in range(0, most, CHUNK):
            for item in items:
                task = tasks[item]
                if first < task.count and task.outcome == DONE:
                    last = min(first + CHUNK, task.count)
                    task.outcome = call(
                        run_rows, (address_at(tasks, item), first, last, task.answer, combine)
                    )
                    worst = min(worst, task.outcome)
                    if worst < NEEDS_CAREFUL:
                        return worst
    return worst


@kernel(INT, INT, TASKS, INT, MATRIX, INTS)
def take_chunks(run_rows: int, combine: int, task: Records, first: int, parts: Floats, ticket: Ints) -> int:
    """Answer chunks from place `first` on, each into its row of `parts`. Threads share them by `ticket`."""
    chunk = take_ticket(address_in(ticket))
    while chunk < len(parts):
        start = first + chunk * CHUNK
        last = min(start + CHUNK, task[0].count)
        outcome: int = call(run_rows, (address_in(task), start, last, address_in(parts[chunk]), combine))
        if outcome != DONE:
            return outcome
        chunk = take_ticket(address_in(ticket))
    return DONE
