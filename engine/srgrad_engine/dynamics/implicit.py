"""The Radau IIA method of order 5, for stiff systems, with Hairer and Wanner's estimate of its error.

The derivatives by theta solve the same collocation equations, linearised at the stages that were found.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.dynamics.machine import Machine, linearise
from srgrad_engine.native.jit import inner, inner_on_views

_ROOT = 6**0.5
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
# Each row integrates the polynomial through the nodes, from 0 to its own node.
_TABLEAU = np.ascontiguousarray(
    _NODES[:, None] ** np.arange(1, 4) / np.arange(1, 4) @ np.linalg.inv(_NODES[:, None] ** np.arange(3))
)
_ERROR = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3
# The real eigenvalue of the tableau's inverse.
_EIGENVALUE = 3 + 3 ** (2 / 3) - 3 ** (1 / 3)
_MOST_ITERATIONS = 8
# Newton's method has converged once it changes no state by this share of its tolerance.
_SETTLED = 0.03


class Newton(NamedTuple):
    """What a step works in. `linear` has the rates' linearisation at each stage, and then at the start."""

    linear: Floats
    matrix: Floats
    pivots: Ints
    changes: Floats
    right: Floats


@inner
def new_newton(machine: Machine) -> Newton:
    size = 3 * machine.states
    linear = np.zeros((4, machine.states * (1 + machine.parameters + machine.states)))
    return Newton(linear, np.zeros((size, size)), np.zeros(size, np.int64), np.zeros(size), np.zeros(size))


@inner_on_views
def _factor(matrix: Floats, pivots: Ints, size: int) -> None:
    """Overwrite a matrix with its LU factors, with partial pivoting."""
    for column in range(size):
        best = column
        for row in range(column + 1, size):
            if abs(matrix[row, column]) > abs(matrix[best, column]):
                best = row
        pivots[column] = best
        for at in range(size):
            matrix[column, at], matrix[best, at] = matrix[best, at], matrix[column, at]
        matrix[column, column] = inverse = 1 / matrix[column, column]
        for row in range(column + 1, size):
            matrix[row, column] = factor = matrix[row, column] * inverse
            for at in range(column + 1, size if factor != 0 else 0):
                matrix[row, at] -= factor * matrix[column, at]


@inner_on_views
def _solve(matrix: Floats, pivots: Ints, size: int, right: Floats) -> None:
    for row in range(size):
        right[row], right[pivots[row]] = right[pivots[row]], right[row]
    for row in range(size):
        total = right[row]
        for at in range(row):
            total -= matrix[row, at] * right[at]
        right[row] = total
    for row in range(size - 1, -1, -1):
        total = right[row]
        for at in range(row + 1, size):
            total -= matrix[row, at] * right[at]
        right[row] = total * matrix[row, row]


@inner_on_views
def _factor_stages(machine: Machine, newton: Newton, step: float) -> None:
    states, first = machine.states, 1 + machine.parameters
    for stage in range(3):
        for state in range(states):
            row = stage * states + state
            for other in range(3):
                for by in range(states):
                    slope = newton.linear[other, state * (first + states) + first + by]
                    newton.matrix[row, other * states + by] = -step * _TABLEAU[stage, other] * slope
            newton.matrix[row, row] += 1
    _factor(newton.matrix, newton.pivots, 3 * states)


@inner_on_views
def _collocate(
    machine: Machine, newton: Newton, time: float, step: float, point: Floats, scales: Floats, end: Floats
) -> bool:
    """Find the stages' `changes` by Newton's method, and say whether that has converged."""
    states, width, changes = machine.states, machine.width, newton.changes
    stride = 1 + machine.parameters + states
    for at in range(3 * states):
        changes[at] = 0.0
    for _ in range(_MOST_ITERATIONS):
        for stage in range(3):
            for state in range(states):
                end[state * width] = point[state * width] + changes[stage * states + state]
            linearise(machine, time + _NODES[stage] * step, end, newton.linear[stage])
        _factor_stages(machine, newton, step)
        for at in range(3 * states):
            total = 0.0
            for other in range(3):
                total += _TABLEAU[at // states, other] * newton.linear[other, at % states * stride]
            newton.right[at] = step * total - changes[at]
        _solve(newton.matrix, newton.pivots, 3 * states, newton.right)
        settled = True
        for at in range(3 * states):
            changes[at] += newton.right[at]
            settled &= bool(abs(newton.right[at]) <= _SETTLED * scales[at % states])
        if settled:
            return True
    return False


@inner_on_views
def _carry_derivatives(machine: Machine, newton: Newton, step: float, point: Floats, end: Floats) -> None:
    states, width, first = machine.states, machine.width, 1 + machine.parameters
    for column in range(1, width):
        for at in range(3 * states):
            total = 0.0
            for other in range(3):
                total += (
                    _TABLEAU[at // states, other]
                    * newton.linear[other, at % states * (first + states) + column]
                )
            newton.right[at] = point[at % states * width + column] + step * total
        _solve(newton.matrix, newton.pivots, 3 * states, newton.right)
        for state in range(states):
            end[state * width + column] = newton.right[2 * states + state]


@inner_on_views
def implicit_step(
    machine: Machine,
    newton: Newton,
    time: float,
    step: float,
    point: Floats,
    scales: Floats,
    end: Floats,
    errors: Floats,
) -> bool:
    """Take a step to `end`, and estimate each state's error. False if the equations were not solved."""
    states, width, first = machine.states, machine.width, 1 + machine.parameters
    if not _collocate(machine, newton, time, step, point, scales, end):
        return False
    _carry_derivatives(machine, newton, step, point, end)
    linearise(machine, time, point, newton.linear[3])
    for state in range(states):
        end[state * width] = point[state * width] + newton.changes[2 * states + state]
        row, total = state * (first + states), 0.0
        for stage in range(3):
            total += _ERROR[stage] * newton.changes[stage * states + state]
        newton.right[state] = newton.linear[3, row] + total / step
        for by in range(states):
            newton.matrix[state, by] = (by == state) * _EIGENVALUE / step - newton.linear[3, row + first + by]
    _factor(newton.matrix, newton.pivots, states)
    _solve(newton.matrix, newton.pivots, states, newton.right)
    for at in range(len(errors)):
        errors[at] = newton.right[at // width] if at % width == 0 else 0.0
    return True
