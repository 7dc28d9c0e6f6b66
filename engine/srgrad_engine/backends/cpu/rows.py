"""Run one task over some of its rows, and reduce its outputs.

Each chunk runs the fast program first. If the value is finite and a derivative is not, that may be a
0·∞ or an extreme factor, so the chunk runs again with the careful program. A value that is not finite
ends the run.
"""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.backends.base import GRAM, QR, STORE, SUM
from srgrad_engine.backends.cpu.frame import (
    block_rows,
    frame_words,
    move_to,
    needed,
    row_mask,
    run,
    section,
    set_up_frame,
)
from srgrad_engine.backends.cpu.task import CHUNK, TASK, answer_length, expired
from srgrad_engine.backends.outcomes import DONE, EXPIRED, NEEDS_CAREFUL
from srgrad_engine.compiler import layout
from srgrad_engine.linalg.householder import absorb
from srgrad_engine.linalg.products import (
    IN_A_TRIANGLE,
    add_four_products,
    add_products,
    add_triangle,
    total_of,
)
from srgrad_engine.native.addresses import (
    address_at,
    address_in,
    call,
    floats_at,
    ints_at,
    on_the_stack,
    record_at,
)
from srgrad_engine.native.jit import callback, inlined, inner, inner_on_views
from srgrad_engine.native.loops import SUM_LANES
from srgrad_engine.native.views import all_finite, fill, keep_alive, matrix_in, vector_in
from srgrad_engine.vector.lanes import LANES

_ROWS_BETWEEN_CLOCK_READINGS = 1024
# Beyond this or its inverse, a factor or the products of its term may have underflowed.
_EXTREME_FACTOR = 2.0**200
_STACK_WORDS, _TRIANGLE_WORDS = 1 << 14, 2 * IN_A_TRIANGLE


@inner_on_views
def _add_block(program: int, terms: Ints, frame: Ints, mode: int, rows: int, sums: Floats) -> None:
    """Add a block's terms, or for GRAM the lower triangle of their products, to the running sums."""
    first = min(len(terms), IN_A_TRIANGLE) if mode == GRAM else 0
    columns = ints_at(on_the_stack(_TRIANGLE_WORDS), (first, 2))
    for term in range(first):
        columns[term, 0], columns[term, 1] = frame[terms[term, 0]], row_mask(program, terms[term, 0])
    add_triangle(address_in(sums), address_in(columns), first, rows)
    place = address_at(sums, SUM_LANES * first * (first + 1) // 2)
    for term in range(first, len(terms)):
        a, count = terms[term, 0], term + 1 if mode == GRAM else 1
        for other in range(0, count - 3, 4):
            b = terms[other, 0]
            c = terms[other + 1, 0]
            d = terms[other + 2, 0]
            e = terms[other + 3, 0]
            masks = row_mask(program, b), row_mask(program, c), row_mask(program, d), row_mask(program, e)
            add_four_products(
                place, frame[a], row_mask(program, a), (frame[b], frame[c], frame[d], frame[e]), masks, rows
            )
            place += 4 * 8 * SUM_LANES
        for other in range(count & -4, count):
            b = terms[other, 0] if mode == GRAM else terms[term, 1]
            add_products(place, frame[a], row_mask(program, a), frame[b], row_mask(program, b), rows)
            place += 8 * SUM_LANES


@inlined
def _factor(frame: Ints, slot: int) -> float:
    """Read a scalar factor, or NaN if it is so extreme that digits may have underflowed."""
    factor = floats_at(frame[slot], 1)[0]
    return float(factor) if 1 / _EXTREME_FACTOR < abs(factor) < _EXTREME_FACTOR else np.nan


@inner_on_views
def _scale_sums(outputs: Ints, frame: Ints, mode: int, sums: Floats, width: int, result: Floats) -> None:
    """Write each output's sum, times its factor, at its position."""
    for i in range(len(outputs)):
        position = _position(outputs[i, 0], width)
        term = outputs[i, 1]
        factor = _factor(frame, outputs[i, 2])
        if mode == SUM:
            result[position] = total_of(vector_in(sums, SUM_LANES * term, SUM_LANES)) * factor
            continue
        for j in range(i + 1):
            high, low = max(term, outputs[j, 1]), min(term, outputs[j, 1])
            total = total_of(vector_in(sums, SUM_LANES * (high * (high + 1) // 2 + low), SUM_LANES))
            other = _position(outputs[j, 0], width)
            product = total * factor * _factor(frame, outputs[j, 2])
            result[position * width + other] = result[other * width + position] = product


@inner_on_views
def _position(written: int, width: int) -> int:
    return width + written if written < 0 else written


@inner_on_views
def _write_block(task: Record, program: int, frame: Ints, rows: int, columns: Floats, offset: int) -> None:
    """Copy each output of a block, times its factor, to its row of `columns`."""
    terms = section(program, layout.TERMS)
    outputs = needed(task, program, layout.OUTPUTS)
    for at in range(len(outputs)):
        slot, factor = terms[outputs[at, 1], 0], _factor(frame, outputs[at, 2])
        target = vector_in(columns, _position(outputs[at, 0], len(columns)) * columns.shape[1] + offset, rows)
        source = floats_at(frame[slot], rows)
        if row_mask(program, slot):
            for row in range(rows):
                target[row] = source[row] * factor
        else:
            fill(target, source[0] * factor)


@inner_on_views
def _sums_length(task: Record, program: int) -> int:
    """The number of floats in a task's running sums, which for QR are a block of the outputs."""
    terms = len(needed(task, program, layout.TERMS))
    if task.mode == QR:
        return int(task.width * block_rows(program))
    return SUM_LANES * (terms * (terms + 1) // 2 if task.mode == GRAM else terms)


@inner_on_views
def _run_chunk(task: Record, program: int, first: int, last: int, result: Floats, room: int) -> bool:
    """Run a chunk into a `result` of zeros; false if out of time. `room` holds the sums and the frame."""
    mode, width, block = task.mode, task.width, block_rows(program)
    sums = floats_at(room, _sums_length(task, program))
    frame = ints_at(room + 8 * len(sums), frame_words(program))
    fill(sums, 0.0)
    set_up_frame(task, program, task.theta, frame)
    has_static_code = not task.statics and len(section(program, layout.STATICS)) > 0
    place = first
    while place < last and (mode == STORE or np.isfinite(result[-1] if mode == QR else total_of(sums))):
        if (place - first) % _ROWS_BETWEEN_CLOCK_READINGS == 0 and expired(task):
            return False
        rows = min(block, last - place)
        move_to(task, program, frame, place, rows)
        if has_static_code:
            run(task, program, frame, layout.STATIC_CODE, rows)
        if task.fused and program == task.fast and rows >= LANES:
            # A fused loop needs no scratch and so no blocks. The interpreter takes the last few rows.
            rows = (rows if has_static_code or task.listed else last - place) & -LANES
            call(task.fused, (address_in(frame), rows, address_in(sums)))
        else:
            run(task, program, frame, layout.ROW_CODE, rows)
            if mode == STORE:
                _write_block(task, program, frame, rows, matrix_in(result, 0, width, task.count), place)
            elif mode == QR:
                _write_block(task, program, frame, rows, matrix_in(sums, 0, width, block), 0)
                absorb(matrix_in(result, 0, width, width), matrix_in(sums, 0, width, block), rows, 0.0)
            else:
                _add_block(program, needed(task, program, layout.TERMS), frame, mode, rows, sums)
        place += rows
    if mode in (SUM, GRAM):
        _scale_sums(needed(task, program, layout.OUTPUTS), frame, mode, sums, width, result)
    return True


@inner_on_views
def _add_chunk(
    task: Record, program: int, first: int, last: int, answer: int, combine: int, room: int
) -> int:
    if task.mode == STORE:
        done = _run_chunk(task, program, first, last, floats_at(answer, answer_length(task)), room)
        return DONE if done else EXPIRED
    part = floats_at(room, answer_length(task))
    fill(part, 0.0)
    if not _run_chunk(task, program, first, last, part, room + 8 * (len(part) + 7 & -8)):
        return EXPIRED
    if program != task.careful and np.isfinite(part[-1]) and not all_finite(part):
        return NEEDS_CAREFUL
    outcome: int = call(combine, (task.mode, task.width, answer, room))
    return outcome


@inner
def _add_chunk_with_room(task: Record, program: int, first: int, last: int, answer: int, combine: int) -> int:
    """Add a chunk with scratch on the stack if it fits: on few rows, allocating costs a tenth of a pass."""
    words = 16 + _sums_length(task, program) + frame_words(program)
    words += 0 if task.mode == STORE else answer_length(task)
    if words <= _STACK_WORDS:
        return _add_chunk(task, program, first, last, answer, combine, on_the_stack(_STACK_WORDS) + 63 & -64)
    room = np.empty(words)
    outcome = _add_chunk(task, program, first, last, answer, combine, address_in(room) + 63 & -64)
    keep_alive(room)
    return outcome


def run_rows(task_address: int, first: int, last: int, answer: int, combine: int) -> int:
    """Add the task's rows from place `first` to before `last` to the answer at an address."""
    task = record_at(task_address, TASK)
    width, total = task.width, floats_at(answer, answer_length(task))
    for start in range(first, last, CHUNK):
        if task.mode != STORE and not np.isfinite(total[-1]):
            break
        outcome = NEEDS_CAREFUL
        for program in (task.fast, task.careful):
            if program and outcome == NEEDS_CAREFUL:
                outcome = _add_chunk_with_room(
                    task, program, start, min(start + CHUNK, last), answer, combine
                )
        if outcome != DONE:
            return outcome
    if task.mode == SUM and not np.isfinite(total[-1]):
        outputs = needed(task, task.fast, layout.OUTPUTS)
        for at in range(len(outputs)):
            total[_position(outputs[at, 0], width)] = np.nan
    return DONE


RUN_ROWS = callback(run_rows)
