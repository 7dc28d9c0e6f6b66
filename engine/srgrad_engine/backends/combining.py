"""Combining the answers to a query on separate rows: those of chunks, threads, shards or work-groups."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.base import QR, SUM
from srgrad_engine.backends.outcomes import DONE, require_done
from srgrad_engine.linalg.householder import absorb
from srgrad_engine.native.addresses import address_at, call, floats_at
from srgrad_engine.native.jit import FLOATS, INT, INTS, callback, kernel
from srgrad_engine.native.views import matrix_in
from srgrad_engine.vector.lanes import LANES


def combine(mode: int, width: int, total: int, part: int) -> int:
    """Merge the answer at the address `part`, which is on later rows, into that at the address `total`."""
    length = width if mode == SUM else width * width
    totals, more = floats_at(total, length), floats_at(part, length)
    if mode != QR or not totals.any():
        for at in range(length):
            totals[at] += more[at]
        return DONE
    columns = np.zeros((width + LANES // width + 1, width))
    for row in range(width):
        for column in range(row, width):
            columns[column, row] = more[row * width + column]
    absorb(matrix_in(totals, 0, width, width), columns, width, 0.0)
    return DONE


COMBINE = callback(combine, short_loops=True)


@kernel(INT, INT, INTS, FLOATS, INTS, INTS, FLOATS)
def _combine_parts(
    combine: int, mode: int, widths: Ints, totals: Floats, offsets: Ints, items: Ints, parts: Floats
) -> int:
    at = 0
    for item in items:
        total, more = address_at(totals, offsets[item]), address_at(parts, at)
        outcome: int = call(combine, (mode, widths[item], total, more))
        if outcome != DONE:
            return outcome
        at += offsets[item + 1] - offsets[item]
    return DONE


def combine_parts(mode: int, widths: Ints, answers: Ragged, items: Ints, parts: Floats) -> None:
    """Merge into these items' answers, in order, their answers on further rows, which lie end to end."""
    require_done(_combine_parts(COMBINE.address, mode, widths, answers.values, answers.offsets, items, parts))
