"""One tree on many small sets of rows, with a set in each lane of the vectors.

A scalar slot of a frame is a whole vector, so the tree's usual program runs on LANES thetas at once if its
columns hold a row of each set in turn. Items come in the order of their numbers of rows.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.backends.cpu.frame import block_rows, open_frame, row_mask, run, section
from srgrad_engine.backends.cpu.task import TASKS, expired
from srgrad_engine.backends.outcomes import DONE, EXPIRED
from srgrad_engine.compiler import layout
from srgrad_engine.data.rows import SPAN
from srgrad_engine.native.addresses import address_at, address_in, floats_at
from srgrad_engine.native.jit import (
    FLOAT,
    FLOATS,
    INTS,
    MATRIX,
    inlined,
    inner,
    inner_on_views,
    kernel,
    records,
)
from srgrad_engine.native.vectors import VectorArray, lane_of, put_vector, vector_at, vectors_in
from srgrad_engine.native.views import copy_into, fill, keep_alive, unsigned, vector_in
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.optimizers.protocol import RUNNING
from srgrad_engine.optimizers.side_by_side import (
    GIVEN_UP,
    advance_lanes,
    begin,
    workspace_in,
    workspace_length,
)
from srgrad_engine.optimizers.states import FIT
from srgrad_engine.vector.lanes import LANES

MOST_ROWS, MOST_PARAMETERS = 512, 16
_BYTES = 8 * LANES


class _Lanes(NamedTuple):
    """An item in each lane: its theta, the columns that the program reads, and then the program's outputs.

    An item with fewer rows than its neighbours repeats its last, which is not `present`.
    """

    theta: VectorArray
    present: VectorArray
    columns: VectorArray
    outputs: VectorArray


@inner
def _allocate(task: Record, entries: int, rows: int, extra: int) -> tuple[Floats, Floats]:
    """Allocate room for `extra` vectors and then any `_Lanes`. Return it, and the same on a cache line."""
    columns = len(section(task.fast, layout.COLUMNS))
    memory = np.zeros(LANES * (1 + extra + entries + (2 + columns + entries) * rows))
    return memory, vector_in(memory, -address_in(memory) % _BYTES // 8, len(memory) - LANES)


@inlined
def _lanes_in(task: Record, memory: Floats, at: int, entries: int, size: int, rows: int) -> _Lanes:
    """Lay out `_Lanes` in the memory, for thetas of so many entries, of which `size` are free."""
    columns = len(section(task.fast, layout.COLUMNS))
    fill(vector_in(memory, LANES * (at + entries + (1 + columns) * rows), LANES * size * rows), 0.0)
    return _Lanes(
        vectors_in(memory, at, (entries,)),
        vectors_in(memory, at + entries, (rows,)),
        vectors_in(memory, at + entries + rows, (columns, rows)),
        vectors_in(memory, at + entries + (1 + columns) * rows, (size + 1, rows)),
    )


@inlined
def _run_of_like_items(spans: Records, items: Ints, first: int) -> int:
    """Find the end of the items from `first` on that have about as many rows, and so can share the lanes."""
    last = min(first + LANES, len(items))
    while last < len(items) and 8 * spans[items[last]].count <= 9 * spans[items[first]].count:
        last += 1
    return last


@inlined
def _load(task: Record, span: Record, numbers: Ints, theta: Floats, lanes: _Lanes, lane: int) -> None:
    """Put an item in a lane."""
    read, present = section(task.fast, layout.COLUMNS), lane_of(lanes.present, lane)
    first, count, listed = span.first, span.count, span.listed
    copy_into(lane_of(lanes.theta, lane), theta)
    for row in range(len(present)):
        present[row] = row < count
    for at in range(len(read)):
        source = floats_at(task.columns + task.column_bytes * read[at, 2], 1)
        target = lane_of(lanes.columns[at], lane)
        for row in range(len(present)):
            place = unsigned(first + min(row, count - 1))
            target[row] = source[unsigned(numbers[place]) if listed else place]


@inner_on_views
def _measure(task: Record, frame: Ints, lanes: _Lanes, places: Ints, products: VectorArray) -> None:
    """Find the upper triangle of [J r]ᵀ[J r]. `places` has each parameter's column of J, or −1."""
    program, block, rows = task.fast, block_rows(task.fast) // LANES, len(lanes.present)
    inputs, columns = section(program, layout.SCALAR_INPUTS), section(program, layout.COLUMNS)
    terms, outputs = section(program, layout.TERMS), section(program, layout.OUTPUTS)
    for at in range(len(inputs)):
        if inputs[at, 0] == PARAM:
            put_vector(frame[inputs[at, 1]], lanes.theta[inputs[at, 2]])
    run(task, program, frame, layout.SCALAR_CODE, 1)
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for at in range(len(columns)):
            frame[columns[at, 1]] = address_at(lanes.columns[at], first)
        run(task, program, frame, layout.STATIC_CODE, count * LANES)
        run(task, program, frame, layout.ROW_CODE, count * LANES)
        for at in range(len(outputs)):
            is_value = outputs[at, 0] == layout.VALUE_POSITION
            place = len(products) - 1 if is_value else places[outputs[at, 0]]
            slot, factor = terms[outputs[at, 1], 0], vector_at(frame[outputs[at, 2]])
            source, stride = frame[slot], _BYTES & row_mask(program, slot)
            for row in range(count if place >= 0 else 0):
                term, at_row = vector_at(source + stride * row), unsigned(first + row)
                lanes.outputs[unsigned(place), at_row] = term * factor * lanes.present[at_row]
    for j in range(len(products)):
        for k in range(j, len(products)):
            total = 0.0
            for row in range(rows):
                total += lanes.outputs[j, row] * lanes.outputs[k, row]
            products[j, k] = total


@kernel(
    TASKS,
    records(SPAN),
    INTS,
    INTS,
    records(FIT),
    INTS,
    FLOATS,
    MATRIX,
    MATRIX,
    INTS,
    INTS,
    INTS,
    short_loops=True,
)
def descend_side_by_side(
    tasks: Records,
    spans: Records,
    numbers: Ints,
    items: Ints,
    fits: Records,
    free: Ints,
    roles: Floats,
    box: Floats,
    thetas: Floats,
    steps: Ints,
    evaluations: Ints,
    stops: Ints,
) -> int:
    """Fit `items`. A lane takes the next once its fit stops. `roles` and `box` are the `free` entries'."""
    task, entries, size, first = tasks[0], thetas.shape[1], len(free), 0
    held, memory = _allocate(task, entries, spans[items[-1]].count, workspace_length(size))
    work, frame = workspace_in(memory, size), open_frame(task, task.fast, address_in(thetas))
    order, places, in_lanes = np.arange(size), np.full(entries, -1), np.full(LANES, -1)
    for j in range(size):
        places[free[j]] = j
    while first < len(items):
        last = _run_of_like_items(spans, items, first)
        lanes = _lanes_in(task, memory, workspace_length(size), entries, size, spans[items[last - 1]].count)
        while True:
            running = False
            for lane in range(LANES):
                fit, item, point = fits[lane], in_lanes[lane], lane_of(work.trial.theta, lane)
                if item >= 0 and fit.stop != RUNNING:
                    steps[item], evaluations[item], stops[item] = fit.steps, fit.evaluations, fit.stop
                    for j in range(size if fit.stop != GIVEN_UP else 0):
                        thetas[item, free[j]] = point[j]
                    in_lanes[lane] = -1
                if in_lanes[lane] < 0 and first < last:
                    in_lanes[lane] = item = items[first]
                    first += 1
                    _load(task, spans[item], numbers, thetas[item], lanes, lane)
                    begin(fit, work, lane)
                    for j in range(size):
                        point[j] = thetas[item, free[j]]
                running |= in_lanes[lane] >= 0
            if expired(task):
                return EXPIRED
            if not running:
                break
            for j in range(size):
                lanes.theta[free[j]] = work.trial.theta[j]
            _measure(task, frame, lanes, places, work.trial.products)
            work = advance_lanes(fits, work, order, roles, box)
    keep_alive(frame)
    keep_alive(held)
    return DONE


@kernel(TASKS, records(SPAN), INTS, INTS, MATRIX, FLOAT[:, :, ::1], short_loops=True)
def products_side_by_side(
    tasks: Records, spans: Records, numbers: Ints, items: Ints, thetas: Floats, answers: Floats
) -> int:
    """Find [J r]ᵀ[J r] of each of `items`."""
    task, size = tasks[0], thetas.shape[1]
    held, memory = _allocate(task, size, spans[items[-1]].count, (size + 1) ** 2)
    products, places = vectors_in(memory, 0, (size + 1, size + 1)), np.arange(size)
    frame = open_frame(task, task.fast, address_in(thetas))
    for first in range(0, len(items), LANES):
        if expired(task):
            return EXPIRED
        count = min(LANES, len(items) - first)
        lanes = _lanes_in(task, memory, products.size, size, size, spans[items[first + count - 1]].count)
        for lane in range(count):
            _load(task, spans[items[first + lane]], numbers, thetas[items[first + lane]], lanes, lane)
        _measure(task, frame, lanes, places, products)
        for lane in range(count):
            for j in range(size + 1):
                for k in range(size + 1):
                    answers[items[first + lane], j, k] = lane_of(products, lane)[min(j, k), max(j, k)]
    keep_alive(frame)
    keep_alive(held)
    return DONE
