"""A frame: the scratch memory of one program at one theta. Its size does not depend on the rows.

It starts with the address of every slot. The scalars follow, and then a block of rows for every other slot.
"""

import numpy as np

from srgrad_engine.arrays import Ints
from srgrad_engine.compiler import layout
from srgrad_engine.compiler.graph import float_of
from srgrad_engine.kernels import task as fields
from srgrad_engine.native.jit import inner
from srgrad_engine.native.memory import address_in, call, floats_at, ints_at
from srgrad_engine.operators.terms import CONST
from srgrad_engine.vector.lanes import LANES

_CACHE_LINE = 64


@inner
def header(program: int, field: int) -> int:
    return int(ints_at(program, layout.HEADER_ROWS * layout.WIDTH)[field])


@inner
def section(program: int, which: int) -> Ints:
    start, stop = header(program, which), header(program, which + 1)
    return ints_at(program + 8 * layout.WIDTH * start, (stop - start, layout.WIDTH))


@inner
def block_rows(program: int) -> int:
    """Usual programs fit the first-level cache with 256 rows; very long ones fit the second with 32."""
    return 256 if header(program, layout.SLOTS) - header(program, layout.SCALAR_SLOTS) <= 400 else 32


@inner
def run(task: Ints, program: int, frame: Ints, which: int, rows: int) -> None:
    code = section(program, which)
    if len(code):
        scalars = header(program, layout.SCALAR_SLOTS)
        call(task[fields.INTERPRETER], (address_in(code), len(code), address_in(frame), scalars, rows))


@inner
def open_frame(task: Ints, program: int, theta: int) -> Ints:
    """A frame whose scalars have been computed."""
    slots, scalars = header(program, layout.SLOTS), header(program, layout.SCALAR_SLOTS)
    block = block_rows(program)
    frame = np.empty(slots + _CACHE_LINE // 8 + scalars * LANES + (slots - scalars) * block, np.int64)
    address = (address_in(frame) + 8 * slots + _CACHE_LINE) & -_CACHE_LINE
    for slot in range(slots):
        frame[slot] = address
        address += 8 * (LANES if slot < scalars else block)
    inputs = section(program, layout.SCALAR_INPUTS)
    for at in range(len(inputs)):
        payload = inputs[at, 2]
        value = float_of(payload) if inputs[at, 0] == CONST else floats_at(theta + 8 * payload, 1)[0]
        lanes = floats_at(frame[inputs[at, 1]], LANES)
        for lane in range(LANES):
            lanes[lane] = value
    run(task, program, frame, layout.SCALAR_CODE, 1)
    return frame


@inner
def move_to(task: Ints, program: int, frame: Ints, row: int, supplied: bool) -> None:
    """Point the frame's columns, and its static columns if they are `supplied`, at a row."""
    columns = section(program, layout.COLUMNS)
    for at in range(len(columns)):
        frame[columns[at, 1]] = ints_at(task[fields.COLUMN_TABLE] + 8 * columns[at, 2], 1)[0] + 8 * row
    if supplied:
        statics = section(program, layout.STATICS)
        addresses = ints_at(address_in(task) + 8 * fields.FIELDS, len(statics))
        for at in range(len(statics)):
            frame[statics[at, 1]] = addresses[at] + 8 * row


@inner
def gather(task: Ints, program: int, frame: Ints, rows: Ints) -> None:
    """Copy the listed rows of each column into the frame."""
    columns = section(program, layout.COLUMNS)
    for at in range(len(columns)):
        source = ints_at(task[fields.COLUMN_TABLE] + 8 * columns[at, 2], 1)[0]
        target = floats_at(frame[columns[at, 1]], len(rows))
        for place in range(len(rows)):
            target[place] = floats_at(source + 8 * rows[place], 1)[0]


@inner
def row_mask(program: int, slot: int) -> int:
    """What to AND a row number with to read a slot: 0 for a scalar."""
    return 0 if slot < header(program, layout.SCALAR_SLOTS) else -1
