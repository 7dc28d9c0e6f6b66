"""Run a task over a range of rows and reduce its outputs.

Each chunk runs the fast program first. If the value is finite and a derivative is not, that may be a
0·∞ or an extreme factor, so the chunk runs again with the careful program. A value that is not finite
ends the run.
"""

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler import layout
from srgrad_engine.kernels import task as fields
from srgrad_engine.kernels.frame import block_rows, gather, move_to, open_frame, row_mask, run, section
from srgrad_engine.kernels.products import absorb, add_four_products, add_products, total_of
from srgrad_engine.kernels.task import CHUNK, DONE, EXPIRED, GRAM, QR, SAMPLE, STORE, SUM
from srgrad_engine.native.jit import callback, inner
from srgrad_engine.native.memory import address_in, all_finite, call, floats_at, ints_at, keep_alive, now
from srgrad_engine.vector.lanes import LANES
from srgrad_engine.vector.loops import SUM_LANES

_ROWS_BETWEEN_CLOCK_READINGS = 1024
# Beyond this or its inverse, a factor or the products of its term may have underflowed.
_EXTREME_FACTOR = 2.0**200


@inner
def _expired(task: Ints) -> bool:
    return bool(now() > floats_at(task[fields.DEADLINE], 1)[0])


@inner
def _add_block(program: int, frame: Ints, mode: int, rows: int, sums: Floats) -> None:
    """Add a block's terms, or for GRAM the lower triangle of their products, to the running sums."""
    terms = section(program, layout.TERMS)
    place = address_in(sums)
    for term in range(len(terms)):
        a, count = terms[term, 0], term + 1 if mode == GRAM else 1
        for other in range(0, count - 3, 4):
            b, c, d, e = terms[other, 0], terms[other + 1, 0], terms[other + 2, 0], terms[other + 3, 0]
            masks = row_mask(program, b), row_mask(program, c), row_mask(program, d), row_mask(program, e)
            add_four_products(
                place, frame[a], row_mask(program, a), (frame[b], frame[c], frame[d], frame[e]), masks, rows
            )
            place += 4 * 8 * SUM_LANES
        for other in range(count & -4, count):
            b = terms[other, 0] if mode == GRAM else terms[term, 1]
            add_products(place, frame[a], row_mask(program, a), frame[b], row_mask(program, b), rows)
            place += 8 * SUM_LANES


@inner
def _scaled(program: int, frame: Ints, mode: int, sums: Floats, length: int) -> Floats:
    """A chunk's result: each output's sum, times its factor, at its position."""
    outputs = section(program, layout.OUTPUTS)
    result = np.zeros(length * length if mode == GRAM else length)
    for i in range(len(outputs)):
        position, term, factor = outputs[i, 0] % length, outputs[i, 1], floats_at(frame[outputs[i, 2]], 1)[0]
        if not 1 / _EXTREME_FACTOR < abs(factor) < _EXTREME_FACTOR:
            factor = np.nan
        if mode != GRAM:
            result[position] = total_of(sums[term]) * factor
            continue
        for j in range(i + 1):
            high, low = max(term, outputs[j, 1]), min(term, outputs[j, 1])
            product = (
                total_of(sums[high * (high + 1) // 2 + low]) * factor * floats_at(frame[outputs[j, 2]], 1)[0]
            )
            other = outputs[j, 0] % length
            result[position * length + other] = result[other * length + position] = product
    return result


@inner
def _sum_chunk(task: Ints, program: int, mode: int, theta: int, first: int, last: int, picks: int) -> Floats:
    """The chunk's result, or an empty one if the deadline has passed."""
    frame = open_frame(task, program, theta)
    terms = len(section(program, layout.TERMS))
    sums = np.zeros((terms * (terms + 1) // 2 if mode == GRAM else terms, SUM_LANES))
    fast = program == task[fields.FAST]
    supplied = fast and mode != SAMPLE and task[fields.SUPPLIED] > 0
    has_static_code = not supplied and len(section(program, layout.STATICS)) > 0
    row = first
    while row < last and np.isfinite(total_of(sums[0])):
        if (row - first) % _ROWS_BETWEEN_CLOCK_READINGS == 0 and _expired(task):
            return np.zeros(0)
        rows = min(block_rows(program), last - row)
        if mode == SAMPLE:
            gather(task, program, frame, ints_at(picks + 8 * row, rows))
        else:
            move_to(task, program, frame, row, supplied)
        if has_static_code:
            run(task, program, frame, layout.STATIC_CODE, rows)
        if fast and mode == SUM and task[fields.FUSED] and rows >= LANES:
            # A fused loop needs no scratch and so no blocks. The interpreter takes the last few rows.
            rows = (rows if has_static_code else last - row) & -LANES
            call(task[fields.FUSED], (address_in(frame), rows, address_in(sums)))
        else:
            run(task, program, frame, layout.ROW_CODE, rows)
            _add_block(program, frame, mode, rows, sums)
        row += rows
    return _scaled(program, frame, mode, sums, task[fields.RESULT_LENGTH])


@inner
def _sum_rows(task: Ints, mode: int, theta: int, first: int, last: int, picks: int, out: Floats) -> int:
    for start in range(first, last, CHUNK):
        if not np.isfinite(out[-1]):
            break
        for program in (task[fields.FAST], task[fields.CAREFUL]):
            result = _sum_chunk(task, program, mode, theta, start, min(start + CHUNK, last), picks)
            if not len(result):
                return EXPIRED
            if not np.isfinite(result[-1]) or all_finite(result):
                break
        for place in range(len(out)):
            out[place] += result[place]
    if not np.isfinite(out[-1]):
        outputs = section(task[fields.CAREFUL], layout.OUTPUTS)
        for at in range(len(outputs)):
            out[outputs[at, 0]] = np.nan
    return DONE


@inner
def _write_rows(task: Ints, mode: int, theta: int, first: int, last: int, out: int) -> int:
    program, length = task[fields.CAREFUL], task[fields.RESULT_LENGTH]
    terms, outputs = section(program, layout.TERMS), section(program, layout.OUTPUTS)
    frame, block = open_frame(task, program, theta), block_rows(program)
    buffer = np.zeros((length, block if mode == QR else 0))
    columns = (
        floats_at(address_in(buffer), buffer.shape) if mode == QR else floats_at(out, (length, last - first))
    )
    for row in range(first, last, block):
        if _expired(task):
            return EXPIRED
        rows, offset = min(block, last - row), 0 if mode == QR else row - first
        move_to(task, program, frame, row, False)
        run(task, program, frame, layout.ROW_CODE, rows)
        for at in range(len(outputs)):
            slot = terms[outputs[at, 1], 0]
            source, mask = floats_at(frame[slot], rows), row_mask(program, slot)
            target = columns[outputs[at, 0]][offset:]
            for place in range(rows):
                target[place] = source[place & mask]
        if mode == QR:
            absorb(floats_at(out, (length, length)), columns, rows)
    keep_alive(frame)
    keep_alive(buffer)
    return DONE


def measure(task_address: int, mode: int, theta: int, first: int, last: int, out: int) -> int:
    """Add rows `first` to `last` to `out`. For SAMPLE, `first` is the address of `last` row numbers."""
    task = ints_at(task_address, fields.FIELDS)
    if mode in (QR, STORE):
        return _write_rows(task, mode, theta, first, last, out)
    length = task[fields.RESULT_LENGTH]
    result = floats_at(out, length * length if mode == GRAM else length)
    return _sum_rows(task, mode, theta, 0 if mode == SAMPLE else first, last, first, result)


MEASURE = callback(measure)
