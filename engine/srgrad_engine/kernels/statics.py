"""Computing a program's static columns for all rows at once."""

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler import layout
from srgrad_engine.kernels import task as fields
from srgrad_engine.kernels.frame import block_rows, move_to, open_frame, run, section
from srgrad_engine.native.jit import inner, kernel
from srgrad_engine.native.memory import address_in, floats_at, ints_at, keep_alive, now
from srgrad_engine.vector.lanes import LANES


@inner
def _fill(task: Ints, theta: Floats, rows: int) -> int:
    program = task[fields.FAST]
    frame, block = open_frame(task, program, address_in(theta)), block_rows(program)
    for row in range(0, rows, block):
        if now() > floats_at(task[fields.DEADLINE], 1)[0]:
            return fields.EXPIRED
        move_to(task, program, frame, row, True)
        run(task, program, frame, layout.STATIC_CODE, min(block, rows - row))
    keep_alive(frame)
    return fields.DONE


@kernel("i8(i8[::1], f8[::1], i8)")
def fill_statics(task: Ints, theta: Floats, rows: int) -> int:
    """Write the static columns at the addresses that the task supplies."""
    return _fill(task, theta, rows)


@inner
def with_own_statics(address: int, theta: Floats, rows: int, scratch: Floats) -> int:
    """The address of a copy of a task whose static columns are in `scratch`, where the copy is too.

    It is the task's own address if that needs none, or they do not fit.
    """
    task = ints_at(address, fields.FIELDS)
    count, length = len(section(task[fields.FAST], layout.STATICS)), (rows + LANES - 1) & -LANES
    if count == 0 or task[fields.SUPPLIED] or fields.FIELDS + LANES + count * (length + 1) > len(scratch):
        return address
    copy = ints_at(address_in(scratch), fields.FIELDS + count)
    for field in range(fields.FIELDS):
        copy[field] = task[field]
    copy[fields.SUPPLIED] = count
    first = (address_in(copy) + 8 * (len(copy) + LANES)) & -8 * LANES
    for column in range(count):
        copy[fields.FIELDS + column] = first + 8 * length * column
    return int(address_in(copy)) if _fill(copy, theta, rows) == fields.DONE else address
