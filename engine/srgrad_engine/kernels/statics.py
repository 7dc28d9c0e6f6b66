"""Computing a program's static columns for all rows at once."""

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler import layout
from srgrad_engine.kernels import task as fields
from srgrad_engine.kernels.frame import block_rows, move_to, open_frame, run
from srgrad_engine.native.jit import kernel
from srgrad_engine.native.memory import address_in, floats_at, keep_alive, now


@kernel("i8(i8[::1], f8[::1], i8)")
def fill_statics(task: Ints, theta: Floats, rows: int) -> int:
    """Write the static columns at the addresses that the task supplies."""
    program = task[fields.FAST]
    frame, block = open_frame(task, program, address_in(theta)), block_rows(program)
    for row in range(0, rows, block):
        if now() > floats_at(task[fields.DEADLINE], 1)[0]:
            return fields.EXPIRED
        move_to(task, program, frame, row, True)
        run(task, program, frame, layout.STATIC_CODE, min(block, rows - row))
    keep_alive(frame)
    return fields.DONE
