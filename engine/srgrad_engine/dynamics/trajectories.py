"""Following a system through its series, and writing down its outputs on the rows that are asked for.

The steps depend on a series' own rows, and not on which of them are asked for or on whether derivatives are.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.dynamics.explicit import END, STAGE_ROWS, explicit_step, interpolate, stiffness
from srgrad_engine.dynamics.implicit import Newton, implicit_step, new_newton
from srgrad_engine.dynamics.machine import INT_MATRIX, Machine, evaluate, load_constants, set_variable
from srgrad_engine.native.addresses import address_in
from srgrad_engine.native.clock import now
from srgrad_engine.native.jit import (
    FLAG,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    MATRIX,
    inner_on_views,
    kernel,
    structure,
)
from srgrad_engine.native.views import copy_into, keep_alive
from srgrad_engine.vector.lanes import LANES

# A series may take so many tries at a step, and so many more for each of its knots.
_STEPS, _STEPS_A_KNOT = 10_000, 50
# A state's tolerance is relative to its size, but at least to these shares of its own peak and of the
# highest.
_OF_ITS_PEAK, _OF_ANY_PEAK = 1e-6, 1e-14
# Of a series' span: the first step, the longest, and the one that may take a state from 0 unchecked.
_FIRST_STEP, _LONGEST_STEP, _FIRST_MOVE = 1e-3, 0.1, 1e-12
# The implicit method takes over after so many steps near the limit of stability, if so many more would
# follow.
_NEAR_THE_LIMIT, _STIFF_STEPS, _WORTH_A_CHANGE = 1.5, 15, 100

# Where an integration stands. Its last step, of length `taken`, ended at `time`. The inputs hold until the
# knot `change`, or the series' `end`.
_PROGRESS = structure(
    time=np.float64,
    step=np.float64,
    taken=np.float64,
    span=np.float64,
    accuracy=np.float64,
    knot=np.int64,
    change=np.int64,
    end=np.int64,
    tries=np.int64,
    stiff=np.int64,
    implicit=np.bool_,
    dense=np.bool_,
    failed=np.bool_,
)


class _Course(NamedTuple):
    """The features, with the knots' times and rows; the `inputs` among them; and the deadline's moment."""

    features: Floats
    times: Floats
    last_rows: Ints
    inputs: Ints
    moment: Floats


class _Work(NamedTuple):
    """The `point` that was reached and the one `before`, and each state's peak and tolerance."""

    point: Floats
    before: Floats
    stages: Floats
    errors: Floats
    peaks: Floats
    scales: Floats


@inner_on_views
def _read_row(machine: Machine, features: Floats, row: int) -> None:
    for column in range(len(features)):
        set_variable(machine, machine.parameters + machine.states + column, features[column, row])


@inner_on_views
def _hold_inputs(machine: Machine, course: _Course, at: Record, knot: int) -> None:
    """Take a knot's inputs, and find the next knot that changes them."""
    at.knot, at.change, at.implicit, at.stiff = knot, knot + 1 if len(course.inputs) else at.end, False, 0
    while at.change < at.end:
        for column in course.inputs:
            if (
                course.features[column, course.last_rows[at.change]]
                != course.features[column, course.last_rows[knot]]
            ):
                return
        at.change += 1


@inner_on_views
def _set_scales(work: _Work, end: Floats, width: int, accuracy: float) -> None:
    highest = 0.0
    for state in range(len(work.peaks)):
        highest = max(highest, work.peaks[state])
    for state in range(len(work.peaks)):
        size = max(abs(work.point[state * width]), abs(end[state * width]))
        work.scales[state] = accuracy * (size + _OF_ITS_PEAK * work.peaks[state] + _OF_ANY_PEAK * highest)


@inner_on_views
def _error(work: _Work, width: int, accuracy: float, tiny: bool) -> float:
    """A step's largest error in tolerances. Where no state moves, it is that of their derivatives."""
    end, worst = work.stages[END], 0.0
    _set_scales(work, end, width, accuracy)
    for state in range(len(work.peaks)):
        error = abs(work.errors[state * width])
        if not abs(end[state * width]) + error < np.inf:
            return np.inf
        if error > 0 and not (tiny and work.peaks[state] == 0):
            worst = max(worst, error / work.scales[state])
    for column in range(1, width if worst == 0 and not tiny else 0):
        size = error = 0.0
        for at in range(column, len(end), width):
            size, error = max(size, abs(end[at]), abs(work.point[at])), max(error, abs(work.errors[at]))
        worst = max(worst, error / (accuracy * size)) if 0 < size < np.inf else worst
    return worst


@inner_on_views
def _step(machine: Machine, newton: Newton, work: _Work, at: Record, limit: float, moment: Floats) -> None:
    """Take one step that does not pass the time `limit`, or fail."""
    end, width, growth = work.stages[END], machine.width, 6.0
    while True:
        at.tries -= 1
        at.step = min(at.step, _LONGEST_STEP * at.span)
        last = at.time + 1.01 * at.step >= limit
        step = limit - at.time if last else at.step
        if at.tries < 0 or at.time + 0.1 * at.step == at.time or (at.tries % 64 == 0 and now() > moment[0]):
            at.failed = True
            return
        if at.implicit:
            # The estimate is of order 3, so the method is far better than that says.
            accuracy, error = 0.1 * at.accuracy ** (2 / 3), np.inf
            _set_scales(work, work.point, width, accuracy / 100)
            if implicit_step(machine, newton, at.time, step, work.point, work.scales, end, work.errors):
                error = _error(work, width, accuracy, False)
        else:
            explicit_step(machine, at.time, step, work.point, work.stages, work.errors)
            error = _error(work, width, at.accuracy, step <= _FIRST_MOVE * at.span)
        factor = min(max(0.9 * error ** (-0.25 if at.implicit else -0.2), 0.2), growth)
        at.step = max(at.step, step * factor) if last and error <= 1 else step * factor
        if error <= 1:
            break
        growth = 1.0
    at.time, at.taken, at.dense = limit if last else at.time + step, step, not at.implicit
    copy_into(work.before, work.point)
    copy_into(work.point, end)
    for state in range(machine.states):
        work.peaks[state] = max(work.peaks[state], abs(end[state * width]))
    if not at.implicit:
        at.stiff = (
            at.stiff + 3
            if stiffness(step, work.stages, work.scales, width) > _NEAR_THE_LIMIT
            else max(at.stiff - 1, 0)
        )
        at.implicit = at.stiff > 3 * _STIFF_STEPS and limit - at.time > _WORTH_A_CHANGE * step


@inner_on_views
def _integrate_to(
    machine: Machine, newton: Newton, work: _Work, course: _Course, at: Record, knot: int
) -> None:
    """Step until a knot's time is reached or passed. Implicit steps end on every knot."""
    wanted, ahead, fresh = course.times[knot], at.knot, True
    while at.time < wanted and not at.failed:
        if at.change < at.end and course.times[at.change] <= at.time:
            _hold_inputs(machine, course, at, at.change)
            at.dense, fresh = False, True
            continue
        if fresh:
            _read_row(machine, course.features, course.last_rows[at.knot])
            fresh = False
        limit = course.times[min(at.change, at.end - 1)]
        if at.implicit:
            ahead = ahead + np.searchsorted(course.times[ahead : at.end], at.time, "right")
            limit = course.times[ahead]
        elif at.dense:
            copy_into(work.stages[0], work.stages[6])
        else:
            evaluate(machine, 0, machine.states, at.time, work.point, work.stages[0])
        _step(machine, newton, work, at, limit, course.moment)


@inner_on_views
def _iterate_to(machine: Machine, work: _Work, course: _Course, at: Record, knot: int) -> None:
    """Take a recurrence's steps up to a knot."""
    while at.knot < knot and not at.failed:
        _read_row(machine, course.features, course.last_rows[at.knot])
        evaluate(machine, 0, machine.states, course.times[at.knot], work.point, work.before)
        copy_into(work.point, work.before)
        at.knot += 1
        at.failed = at.knot % 1024 == 0 and now() > course.moment[0]
        for state in range(machine.states):
            at.failed |= not abs(work.point[state * machine.width]) < np.inf
    at.time = course.times[at.knot]


@inner_on_views
def _begin(
    machine: Machine, work: _Work, course: _Course, at: Record, first: int, end: int, start: float
) -> None:
    """Stand at the start of the series that has these knots."""
    at.time, at.end, at.span = start, end, course.times[end - 1] - start
    at.step, at.dense = _FIRST_STEP * at.span, False
    _read_row(machine, course.features, course.last_rows[first])
    evaluate(machine, machine.states, machine.states, start, work.before, work.point)
    _hold_inputs(machine, course, at, first)
    at.failed = False
    for state in range(machine.states):
        work.peaks[state] = abs(work.point[state * machine.width])
        at.failed |= not work.peaks[state] < np.inf


@kernel(
    *(INT_MATRIX, INT_MATRIX, INT_MATRIX, INTS, INTS, INT, INT, INT, INT, FLAG, INT),
    *(MATRIX, INTS, INTS, FLOATS, INTS, INTS, INTS, FLOATS, INTS, INTS, INTS),
    *(INTS, FLOATS, INTS, INTS, FLOAT, FLOAT, FLOATS, MATRIX, INTS, FLOATS),
    short_loops=True,
)
def follow(
    code: Ints,
    results: Ints,
    parts: Ints,
    constants: Ints,
    inputs: Ints,
    parameters: int,
    states: int,
    time: int,
    width: int,
    discrete: bool,
    interpreter: int,
    features: Floats,
    which: Ints,
    knots: Ints,
    times: Floats,
    series: Ints,
    last_rows: Ints,
    firsts: Ints,
    starts: Floats,
    offsets: Ints,
    rows: Ints,
    order: Ints,
    items: Ints,
    thetas: Floats,
    theta_offsets: Ints,
    row_set: Ints,
    accuracy: float,
    effort: float,
    moment: Floats,
    out: Floats,
    out_offsets: Ints,
    reached: Floats,
) -> None:
    """Write some items' outputs, and their derivatives below them, as the columns of `out`.

    The arguments are a `Program`, a `Timeline` with each row's output and each series' start, `Visits`, and a
    population. Rows that are not reached get NaN, and `reached` the time at which an item first failed.
    `effort` is the share of the usual steps that a series may take.
    """
    size = states * width
    memory, addresses = np.zeros(LANES * (len(constants) + 1)), np.zeros(len(constants), np.int64)
    # A vector that straddles two cache lines is slow to read back.
    memory = memory[-address_in(memory) // 8 % LANES :]
    machine = Machine(
        code,
        results,
        parts,
        memory,
        addresses,
        interpreter,
        parameters,
        states,
        width,
        parameters + states + time,
    )
    work = _Work(
        np.zeros(size),
        np.zeros(size),
        np.zeros((STAGE_ROWS, size)),
        np.zeros(size),
        np.zeros(states),
        np.zeros(states),
    )
    course, newton, progress = (
        _Course(features, times, last_rows, inputs, moment),
        new_newton(machine),
        np.zeros(1, _PROGRESS),
    )
    at, between, output = progress[0], np.zeros(size), np.zeros(width)
    at.accuracy = accuracy
    load_constants(machine, constants)
    for item in items:
        for variable in range(parameters):
            set_variable(machine, variable, thetas[theta_offsets[item] + variable])
        begin, current, knot = offsets[row_set[item]], -1, -1
        for visit in range(begin, offsets[row_set[item] + 1]):
            row = rows[order[visit]]
            if series[knots[row]] != current:
                if now() > moment[0]:
                    return
                current = series[knots[row]]
                _begin(machine, work, course, at, firsts[current], firsts[current + 1], starts[current])
                at.tries = int(effort * (_STEPS + _STEPS_A_KNOT * (firsts[current + 1] - firsts[current])))
            if knots[row] != knot:
                knot = knots[row]
                if discrete:
                    _iterate_to(machine, work, course, at, knot)
                else:
                    _integrate_to(machine, newton, work, course, at, knot)
                if at.time > times[knot]:
                    interpolate(
                        1 - (at.time - times[knot]) / at.taken, at.taken, work.before, work.stages, between
                    )
                else:
                    copy_into(between, work.point)
            _read_row(machine, features, row)
            evaluate(machine, 2 * states + which[row], 1, times[knot], between, output)
            lost = at.failed or times[knot] < starts[current]
            for column in range(width):
                out[column, out_offsets[item] + order[visit] - begin] = np.nan if lost else output[column]
            if at.failed and np.isnan(reached[item]):
                reached[item] = at.time
    keep_alive(progress)
