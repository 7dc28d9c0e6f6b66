"""Computing a program's static columns for all of a task's rows at once."""

from srgrad_engine.arrays import Floats, Record, Records
from srgrad_engine.backends.cpu.frame import block_rows, move_to, open_frame, run, section
from srgrad_engine.backends.cpu.task import TASKS, expired
from srgrad_engine.compiler import layout
from srgrad_engine.native.addresses import address_in, ints_at
from srgrad_engine.native.jit import FLOATS, inner, inner_on_views, kernel
from srgrad_engine.native.views import keep_alive
from srgrad_engine.vector.lanes import LANES


@inner
def _fill(task: Record, theta: int) -> bool:
    frame, block = open_frame(task, task.fast, theta), block_rows(task.fast)
    for place in range(0, task.count, block):
        if expired(task):
            return False
        move_to(task, task.fast, frame, place, min(block, task.count - place))
        run(task, task.fast, frame, layout.STATIC_CODE, min(block, task.count - place))
    keep_alive(frame)
    return True


@kernel(TASKS, FLOATS)
def fill_statics(task: Records, theta: Floats) -> bool:
    """Write the static columns at the addresses that the task lists; false if its deadline passed first."""
    return _fill(task[0], address_in(theta))


@inner_on_views
def keep_statics_in(scratch: Floats, task: Record) -> None:
    """Give a task static columns in `scratch`, unless it needs none or they do not fit."""
    count = len(section(task.fast, layout.STATICS))
    length = (task.count + LANES - 1) & -LANES
    if count == 0 or task.statics or LANES + count * (length + 1) > len(scratch):
        return
    task.statics = address_in(scratch)
    first = (task.statics + 8 * (count + LANES)) & -8 * LANES
    for column in range(count):
        ints_at(task.statics, count)[column] = first + 8 * (length * column - task.first)
    if not _fill(task, task.theta):
        task.statics = 0
