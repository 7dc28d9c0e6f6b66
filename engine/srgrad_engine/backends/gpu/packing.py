"""Register programs as the kernel reads them: one word for each instruction.

A word's fields name registers by their places in the work-group's register file. The sections are those of
`compiler.layout`, for careful programs, which have no static columns and no factors:

    inputs    two words: the register, with a code of 1 for a parameter; its index, or a constant's bits
    columns   the register, and above it the column
    code      the result's register, the operands', and the operator's code
    outputs   two registers to multiply, and above them the position; in order, and the value last
"""

import numpy as np

from srgrad_engine.arrays import Flags, Ints, Records
from srgrad_engine.backends.gpu.source import CODE_SHIFT, FIELD_BITS, LANES, PROGRAM
from srgrad_engine.compiler import layout
from srgrad_engine.native.jit import FLAGS, INT, INTS, inner, kernel, records
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import PARAM


@inner
def _field(slot: int, scalars: int) -> int:
    return 2 * slot if slot < scalars else 2 * (scalars + (slot - scalars) * LANES) + 1


@inner
def _pack_one(code: Ints, program: Records, words: Ints, read: Flags) -> int:
    """Gives the number of words."""
    header = code.reshape(-1)
    scalars, at = header[layout.SCALAR_SLOTS], 0
    for row in range(header[layout.SCALAR_INPUTS], header[layout.TERMS]):
        op, packed = code[row, 0], _field(code[row, 1], scalars)
        if row < header[layout.COLUMNS]:
            words[at] = packed | int(op == PARAM) << CODE_SHIFT
            at += 1
            packed = code[row, 2]
        elif row < header[layout.STATICS]:
            packed |= code[row, 2] << FIELD_BITS
            read[code[row, 2]] = True
        else:
            packed |= op << CODE_SHIFT
            for place in range(ARITY[op]):
                packed |= _field(code[row, 2 + place], scalars) << (place + 1) * FIELD_BITS
        words[at] = packed
        at += 1
    first_output = at
    for row in range(header[layout.OUTPUTS + 1] - 1, header[layout.OUTPUTS] - 1, -1):
        term, position = header[layout.TERMS] + code[row, 1], max(code[row, 0], 0)
        words[at] = _field(code[term, 0], scalars) | _field(code[term, 1], scalars) << FIELD_BITS
        words[at] |= position << 2 * FIELD_BITS
        at += 1
    words[first_output : at - 1].sort()

    own = program[0]
    own.inputs = header[layout.COLUMNS] - header[layout.SCALAR_INPUTS]
    own.columns = header[layout.STATICS] - header[layout.COLUMNS]
    own.scalar_code = header[layout.STATIC_CODE] - header[layout.SCALAR_CODE]
    own.row_code = header[layout.TERMS] - header[layout.ROW_CODE]
    own.outputs = at - first_output
    own.registers = scalars + (header[layout.SLOTS] - scalars) * LANES
    own.cost = header[layout.ROW_COST]
    return at


@kernel(INT[:, ::1], INTS, records(PROGRAM), FLAGS)
def pack(code: Ints, ends: Ints, programs: Records, read: Flags) -> Ints:
    """The words of programs that lie end to end. It fills `programs`, and marks the columns `read`."""
    words, used = np.empty(2 * len(code), np.int64), 0
    for at in range(len(programs)):
        programs[at].first = used
        used += _pack_one(code[ends[at] : ends[at + 1]], programs[at : at + 1], words[used:], read)
    return words[:used]
