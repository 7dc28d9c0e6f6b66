"""A frame: the scratch memory of one program at one theta. Its size does not depend on the rows.

It starts with the address of every slot. The scalars follow, and then a block of rows for every other slot.
"""

import numpy as np

from srgrad_engine.arrays import Ints, Record
from srgrad_engine.compiler import layout
from srgrad_engine.compiler.graph import float_of
from srgrad_engine.native.addresses import address_in, call, floats_at, ints_at
from srgrad_engine.native.jit import inlined, inner, inner_on_views
from srgrad_engine.native.vectors import put_vector
from srgrad_engine.operators.terms import CONST
from srgrad_engine.vector.lanes import LANES

_CACHE_LINE = 64


@inner_on_views
def header(program: int, field: int) -> int:
    return int(ints_at(program, layout.HEADER_ROWS * layout.WIDTH)[field])


@inner
def section(program: int, which: int) -> Ints:
    start, stop = header(program, which), header(program, which + 1)
    return ints_at(program + 8 * layout.WIDTH * start, (stop - start, layout.WIDTH))


@inner_on_views
def block_rows(program: int) -> int:
    """Usual programs fit the first-level cache with 256 rows; very long ones fit the second with 32."""
    return 256 if header(program, layout.SLOTS) - header(program, layout.SCALAR_SLOTS) <= 400 else 32


@inner
def needed(task: Record, program: int, which: int) -> Ints:
    """The rows of a section that a task needs. One of width 1 takes the value alone, whatever its program."""
    start, stop = header(program, which), header(program, which + 1)
    if task.width == 1 and which >= layout.ROW_CODE:
        stop = start + (header(program, layout.VALUE_CODE) if which == layout.ROW_CODE else 1)
    return ints_at(program + 8 * layout.WIDTH * start, (stop - start, layout.WIDTH))


@inlined
def run(task: Record, program: int, frame: Ints, which: int, rows: int) -> None:
    code = needed(task, program, which)
    if len(code):
        scalars = header(program, layout.SCALAR_SLOTS)
        call(task.interpreter, (address_in(code), len(code), address_in(frame), scalars, rows))


@inner_on_views
def frame_words(program: int) -> int:
    slots, scalars = header(program, layout.SLOTS), header(program, layout.SCALAR_SLOTS)
    return slots + _CACHE_LINE // 8 + scalars * LANES + (slots - scalars) * block_rows(program)


@inner
def open_frame(task: Record, program: int, theta: int) -> Ints:
    frame = np.empty(frame_words(program), np.int64)
    set_up_frame(task, program, theta, frame)
    return frame


@inner_on_views
def set_up_frame(task: Record, program: int, theta: int, frame: Ints) -> None:
    """Give the slots their addresses, and compute the scalars."""
    slots = header(program, layout.SLOTS)
    scalars = header(program, layout.SCALAR_SLOTS)
    block = block_rows(program)
    address = (address_in(frame) + 8 * slots + _CACHE_LINE) & -_CACHE_LINE
    for slot in range(slots):
        frame[slot] = address
        address += 8 * (LANES if slot < scalars else block)
    inputs = section(program, layout.SCALAR_INPUTS)
    for at in range(len(inputs)):
        payload = inputs[at, 2]
        value = float_of(payload) if inputs[at, 0] == CONST else floats_at(theta + 8 * payload, 1)[0]
        put_vector(frame[inputs[at, 1]], value)
    run(task, program, frame, layout.SCALAR_CODE, 1)


@inner_on_views
def move_to(task: Record, program: int, frame: Ints, place: int, rows: int) -> None:
    """Give the frame so many of the task's rows from a place on: ranges in place, and listed rows copied."""
    columns = section(program, layout.COLUMNS)
    for at in range(len(columns)):
        slot, source = columns[at, 1], task.columns + task.column_bytes * columns[at, 2]
        if not task.listed:
            frame[slot] = source + 8 * (task.first + place)
            continue
        numbers = ints_at(task.listed + 8 * place, rows)
        target = floats_at(frame[slot], rows)
        for row in range(rows):
            target[row] = floats_at(source + 8 * numbers[row], 1)[0]
    statics = section(program, layout.STATICS)
    for at in range(len(statics) if task.statics else 0):
        frame[statics[at, 1]] = ints_at(task.statics, len(statics))[at] + 8 * (task.first + place)


@inner_on_views
def row_mask(program: int, slot: int) -> int:
    """What to AND a row number with to read a slot: 0 for a scalar."""
    return 0 if slot < header(program, layout.SCALAR_SLOTS) else -1
