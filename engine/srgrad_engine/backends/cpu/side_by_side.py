"""Many small least-squares fits of one tree, each in its own lane of the vectors.

A scalar slot of a frame is a whole vector, so the tree's usual program runs on LANES thetas at once if its
columns hold a row of each fit in turn. The method is plain Levenberg-Marquardt on JᵀJ. It settles only the
fits that give it no trouble, and leaves the rest to the full method. No lane affects another's bits.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Record, Records
from srgrad_engine.backends.cpu.frame import block_rows, open_frame, row_mask, run, section
from srgrad_engine.backends.cpu.memory import address_in, floats_at, keep_alive
from srgrad_engine.backends.cpu.task import DONE, EXPIRED, TASKS, expired
from srgrad_engine.backends.cpu.vectors import put_vector, vector_at, where
from srgrad_engine.compiler import layout
from srgrad_engine.data.rows import SPAN
from srgrad_engine.native.jit import (
    FLAGS,
    FLOAT,
    INT,
    INTS,
    MATRIX,
    inner,
    inner_on_views,
    kernel,
    records,
    structure,
)
from srgrad_engine.native.views import fill, matrix_in, vector_in
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.optimizers.convergence import has_stalled, is_within_tolerance, rounding_noise
from srgrad_engine.optimizers.protocol import EPSILON
from srgrad_engine.vector.lanes import LANES

MOST_ROWS, MOST_PARAMETERS = 512, 16
_MOST_STEPS, _MOST_REFUSALS = 30, 2
# The least squared sine of a column's angle to the others, and the least share of the residuals that a
# parameter's size may account for. Below either, a fit may need a warning.
_CLEAR, _EFFECTIVE = 1e-8, 1e-12
_BYTES = 8 * LANES

# One lane's fit: its place in the population, and the state of its method. `predicted` is the reduction
# that the step on trial should bring.
_LANE = structure(
    item=np.int64,
    running=np.bool_,
    steps=np.int64,
    refusals=np.int64,
    damping=np.float64,
    predicted=np.float64,
    noise=np.float64,
)


class _Workspace(NamedTuple):
    """Matrices with a vector in each row. The lower triangle of [J r]ᵀ[J r] lies row after row.

    `products` are those at `theta`, and `trial` those at `point`. `factor` holds L and D of LDLᵀ.
    """

    theta: Floats
    point: Floats
    step: Floats
    products: Floats
    trial: Floats
    factor: Floats
    flags: Floats
    damping: Floats
    present: Floats
    outputs: Floats
    columns: Floats


@inner_on_views
def _at(matrix: Floats, row: int) -> int:
    return int(address_in(matrix) + _BYTES * row)


@inner_on_views
def _entry(row: int, column: int) -> int:
    return row * (row + 1) // 2 + column


@inner_on_views
def _gather(task: Record, span: Record, numbers: Ints, lane: int, rows: int, work: _Workspace) -> None:
    """A fit with fewer rows than its neighbours repeats its last, which is not `present`."""
    columns = section(task.fast, layout.COLUMNS)
    for row in range(rows):
        place = span.first + min(row, span.count - 1)
        source = task.columns + 8 * (numbers[place] if span.listed else place)
        work.present[row, lane] = row < span.count
        for at in range(len(columns)):
            work.columns[at * rows + row, lane] = floats_at(source + task.column_bytes * columns[at, 2], 1)[0]


@inner_on_views
def _measure(task: Record, frame: Ints, places: Ints, size: int, rows: int, work: _Workspace) -> None:
    """Fill `trial`. `places` has the place of each parameter among the `size` that are free, or −1."""
    program, block = task.fast, block_rows(task.fast) // LANES
    inputs = section(program, layout.SCALAR_INPUTS)
    columns = section(program, layout.COLUMNS)
    terms = section(program, layout.TERMS)
    outputs = section(program, layout.OUTPUTS)
    for at in range(len(inputs)):
        if inputs[at, 0] == PARAM:
            put_vector(frame[inputs[at, 1]], vector_at(_at(work.point, inputs[at, 2])))
    run(task, program, frame, layout.SCALAR_CODE, 1)
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for at in range(len(columns)):
            frame[columns[at, 1]] = _at(work.columns, at * rows + first)
        run(task, program, frame, layout.STATIC_CODE, count * LANES)
        run(task, program, frame, layout.ROW_CODE, count * LANES)
        for at in range(len(outputs)):
            place = size if outputs[at, 0] == layout.VALUE_POSITION else places[outputs[at, 0]]
            slot, factor = terms[outputs[at, 1], 0], vector_at(frame[outputs[at, 2]])
            source, stride = frame[slot], _BYTES & row_mask(program, slot)
            for row in range(first, first + count if place >= 0 else 0):
                output = (
                    vector_at(source + stride * (row - first)) * factor * vector_at(_at(work.present, row))
                )
                put_vector(_at(work.outputs, place * rows + row), output)
    for i in range(size + 1):
        for j in range(i + 1):
            left, right = _at(work.outputs, i * rows), _at(work.outputs, j * rows)
            total = vector_at(left) * vector_at(right)
            for offset in range(_BYTES, _BYTES * rows, _BYTES):
                total = total + vector_at(left + offset) * vector_at(right + offset)
            put_vector(_at(work.trial, _entry(i, j)), total)


@inner_on_views
def _solve(size: int, work: _Workspace) -> None:
    """Factorise the damped products, r's row too, and put the step's opposite in `step`."""
    factor, scratch = work.factor, work.trial
    for i in range(size + 1):
        for j in range(i + 1):
            rest = vector_at(_at(work.products, _entry(i, j)))
            if i == j:
                rest = rest + rest * vector_at(_at(work.damping, 0))
            for k in range(j):
                rest = rest - vector_at(_at(scratch, k)) * vector_at(_at(factor, _entry(j, k)))
            put_vector(_at(scratch, j), rest)
            put_vector(
                _at(factor, _entry(i, j)), rest if i == j else rest / vector_at(_at(factor, _entry(j, j)))
            )
    for i in range(size - 1, -1, -1):
        rest = vector_at(_at(factor, _entry(size, i)))
        for k in range(i + 1, size):
            rest = rest - vector_at(_at(factor, _entry(k, i))) * vector_at(_at(work.step, k))
        put_vector(_at(work.step, i), rest)


@inner_on_views
def _judge(fit: Record, lane: int, size: int, work: _Workspace) -> bool:
    """Whether the lane moves to its point."""
    reached = work.trial[_entry(size, size), lane]
    squares = work.products[_entry(size, size), lane]
    if fit.steps < 0 or reached <= squares + (
        fit.noise if fit.predicted <= fit.noise else -0.1 * fit.predicted
    ):
        fit.steps = fit.steps + 1
        fit.damping = fit.damping / 10 if fit.damping > 1e-3 else 0.0
        return True
    fit.refusals = fit.refusals + 1
    fit.damping = max(10 * fit.damping, 0.01)
    fit.predicted = np.inf
    fit.running = fit.refusals <= _MOST_REFUSALS
    return False


@inner_on_views
def _propose(fit: Record, lane: int, free: Ints, box: Floats, tolerance: float, work: _Workspace) -> bool:
    """Set the lane's next point, or stop it; true if it has settled."""
    size, predicted, reach = len(free), 0.0, 0.0
    squares = work.products[_entry(size, size), lane]
    small = True
    clear = True
    inside = True
    for j in range(size):
        theta = work.theta[free[j], lane]
        step = work.step[j, lane]
        pivot = work.factor[_entry(j, j), lane]
        norm = work.products[_entry(j, j), lane]
        predicted += pivot * work.factor[_entry(size, j), lane] ** 2
        reach += norm * theta**2
        small &= bool(abs(step) <= tolerance * abs(theta))
        clear &= bool(pivot > _CLEAR * norm and norm * theta**2 > _EFFECTIVE * squares)
        inside &= bool(box[0, free[j]] < theta - step < box[1, free[j]])
        work.point[free[j], lane] = theta - step
    fit.noise = rounding_noise(EPSILON, squares, np.sqrt(reach))
    stalled = has_stalled(predicted, fit.predicted, fit.noise)
    done = stalled or is_within_tolerance(predicted, squares, fit.noise, tolerance, small)
    fit.predicted, settled = predicted, done and fit.damping == 0
    fit.running = inside and np.isfinite(predicted + squares) and not settled
    return bool(settled and clear and inside and np.isfinite(squares))


@inner
def _new_work(task: Record, entries: int, size: int, rows: int) -> tuple[Floats, _Workspace]:
    """Also gives the memory that it lies in."""
    columns = len(section(task.fast, layout.COLUMNS))
    memory = np.zeros(LANES * (3 + 2 * entries + (size + 2) * (2 * size + 4 + rows) + columns * rows))
    triangle, first = _entry(size + 1, 0), -address_in(memory) % _BYTES // 8
    ends = np.cumsum(
        np.array([0, entries, entries, size, triangle, triangle, triangle, 1, 1, rows, (size + 1) * rows])
    )
    begins = first + LANES * ends
    return memory, _Workspace(
        matrix_in(memory, begins[0], entries, LANES),
        matrix_in(memory, begins[1], entries, LANES),
        matrix_in(memory, begins[2], size, LANES),
        matrix_in(memory, begins[3], triangle, LANES),
        matrix_in(memory, begins[4], triangle, LANES),
        matrix_in(memory, begins[5], triangle, LANES),
        matrix_in(memory, begins[6], 1, LANES),
        matrix_in(memory, begins[7], 1, LANES),
        matrix_in(memory, begins[8], rows, LANES),
        matrix_in(memory, begins[9], (size + 1) * rows, LANES),
        matrix_in(memory, begins[10], columns * rows, LANES),
    )


@inner_on_views
def _keep_where_flagged(target: Floats, source: Floats, flags: Floats) -> None:
    for row in range(len(target)):
        kept = where(vector_at(_at(flags, 0)), vector_at(_at(source, row)), vector_at(_at(target, row)))
        put_vector(_at(target, row), kept)


@kernel(TASKS, records(SPAN), INTS, INTS, INTS, INTS, MATRIX, FLOAT, INT, MATRIX, INTS, FLAGS)
def descend_side_by_side(
    tasks: Records,
    spans: Records,
    numbers: Ints,
    items: Ints,
    free: Ints,
    places: Ints,
    box: Floats,
    tolerance: float,
    max_iterations: int,
    thetas: Floats,
    steps: Ints,
    settled: Flags,
) -> int:
    """Fit `items`, which are in order of their rows' counts. Those that settle get their thetas and steps."""
    task = tasks[0]
    entries = thetas.shape[1]
    size = len(free)
    memory, work = _new_work(task, entries, size, spans[items[-1]].count)
    lanes = np.zeros(LANES, _LANE)
    frame = open_frame(task, task.fast, address_in(thetas))
    for first in range(0, len(items), LANES):
        if expired(task):
            return EXPIRED
        rows = spans[items[min(first + LANES, len(items)) - 1]].count
        for lane in range(LANES):
            fit = lanes[lane]
            fit.item = items[min(first + lane, len(items) - 1)]
            fit.running = first + lane < len(items)
            fit.steps, fit.refusals, fit.damping, fit.predicted = -1, 0, 0.0, np.inf
            _gather(task, spans[fit.item], numbers, lane, rows, work)
            for index in range(entries):
                work.point[index, lane] = thetas[fit.item, index]
        running = True
        fill(vector_in(work.outputs, 0, LANES * rows * size), 0.0)
        while running:
            _measure(task, frame, places, size, rows, work)
            for lane in range(LANES):
                work.flags[0, lane] = lanes[lane].running and _judge(lanes[lane], lane, size, work)
                work.damping[0, lane] = lanes[lane].damping
            _keep_where_flagged(work.products, work.trial, work.flags)
            _keep_where_flagged(work.theta, work.point, work.flags)
            _solve(size, work)
            running = False
            for lane in range(LANES):
                fit = lanes[lane]
                if fit.running and _propose(fit, lane, free, box, tolerance, work):
                    settled[fit.item], steps[fit.item] = True, fit.steps
                    for index in range(entries):
                        thetas[fit.item, index] = work.theta[index, lane]
                fit.running &= fit.steps < min(max_iterations, _MOST_STEPS)
                running |= fit.running
    keep_alive(frame)
    keep_alive(memory)
    return DONE


@kernel(TASKS, records(SPAN), INTS, INTS, MATRIX, MATRIX)
def products_side_by_side(
    tasks: Records, spans: Records, numbers: Ints, items: Ints, thetas: Floats, answers: Floats
) -> int:
    """Write [J r]ᵀ[J r] of each of `items`, which are in order of their rows' counts, in its row."""
    task = tasks[0]
    size = thetas.shape[1]
    memory, work = _new_work(task, size, size, spans[items[-1]].count)
    places = np.arange(size)
    frame = open_frame(task, task.fast, address_in(thetas))
    for first in range(0, len(items), LANES):
        if expired(task):
            return EXPIRED
        count = min(LANES, len(items) - first)
        rows = spans[items[first + count - 1]].count
        for lane in range(count):
            _gather(task, spans[items[first + lane]], numbers, lane, rows, work)
            for index in range(size):
                work.point[index, lane] = thetas[items[first + lane], index]
        fill(vector_in(work.outputs, 0, LANES * rows * size), 0.0)
        _measure(task, frame, places, size, rows, work)
        for lane in range(count):
            for i in range(size + 1):
                for j in range(size + 1):
                    answers[items[first + lane], i * (size + 1) + j] = work.trial[
                        _entry(max(i, j), min(i, j)), lane
                    ]
    keep_alive(frame)
    keep_alive(memory)
    return DONE
