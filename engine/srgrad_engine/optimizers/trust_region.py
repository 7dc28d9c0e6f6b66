"""The step that lowers a linear model most, inside the bounds and a trust region.

The region restrains only the nonlinear parameters. The linear ones take their best values for that step.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inlined
from srgrad_engine.native.views import copy_into
from srgrad_engine.optimizers.linear_model import (
    RIDGE,
    Model,
    System,
    absorb_rows,
    has_slope,
    slope_after,
    substitute_back,
    substitute_forward,
    triangulate,
)
from srgrad_engine.optimizers.protocol import Vectors, blocked
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR

# A parameter whose effect is so far below its scale cannot be moved without overflow.
_LEAST_EFFECT = 1e-30


class Region(NamedTuple):
    """A step's length is that of `scale` times the step. The other vectors are scratch."""

    scale: Floats
    weights: Floats
    solution: Floats
    held: Floats


@inlined
def _damped(system: System, first: int, count: int, region: Region, damping: float) -> tuple[float, float]:
    """Solve for the unknowns from `first` on; gives the step's squared length, and how damping cuts it."""
    triangle, weights, solution = system.triangle, region.weights, region.solution
    if damping > 0:
        triangle, size = system.spare, count - first
        for j in range(count + 1):
            for k in range(j, count + 1 if j < count else 0):
                triangle[j, k] = system.triangle[j, k]
            for row in range(size):
                system.below[j, row] = np.sqrt(damping) * weights[j] if j == first + row else 0.0
        absorb_rows(triangle, first, count, system.below, size, 0.0, True)
    substitute_back(triangle, first, count, count, solution)
    length, pull = 0.0, system.below[0]
    for j in range(first, count):
        length += (weights[j] * solution[j]) ** 2
        pull[j] = weights[j] ** 2 * solution[j]
    return length, substitute_forward(triangle, first, count, pull)


@inlined
def _within(system: System, first: int, count: int, region: Region, radius: float) -> bool:
    """Damp the solution until it is about as long as the radius (Moré, 1978); true if it needed none."""
    most = damping = 0.0
    for j in range(first, count):
        slope = 0.0
        for row in range(first, j + 1):
            slope += system.triangle[row, j] * system.triangle[row, count]
        most += abs(slope) / region.weights[j] / radius
    for attempt in range(21):
        length, stiffness = _damped(system, first, count, region, damping)
        if np.sqrt(length) <= 1.1 * radius or damping == most:
            break
        damping += length / stiffness * (np.sqrt(length) / radius - 1)
        if not 0 < damping < most or attempt == 19:
            damping = most
    substitute_back(system.triangle, 0, first, count, region.solution)
    return damping == 0


@inlined
def _list_free(
    vectors: Vectors, theta: Floats, model: Model, exact: bool, system: System, region: Region, radius: float
) -> tuple[int, int]:
    """How many are linear, which come first, and how many in all. `region.held` is the step so far."""
    first = count = 0
    for role in (LINEAR, NONLINEAR):
        first = count
        for index in range(len(theta) if role == LINEAR or radius > 0 else 0):
            if vectors.roles[index] != role or not has_slope(model, index):
                continue
            if role == NONLINEAR and model.norms[index] < _LEAST_EFFECT * region.scale[index]:
                continue
            on_a_bound = not vectors.low[index] < theta[index] < vectors.high[index]
            if on_a_bound and region.held[index] == 0:
                slope = slope_after(model, exact, region.held, index)
                if blocked(vectors, theta, index, -slope):
                    continue
            system.free[count] = index
            count += 1
    return first, count


@inlined
def best_step(
    fit: Record,
    vectors: Vectors,
    theta: Floats,
    model: Model,
    system: System,
    region: Region,
    radius: float,
    step: Floats,
) -> tuple[bool, float]:
    """Improve a `step` from theta that is inside the bounds. With radius 0, only linear parameters move.

    Says whether the step is the whole Gauss-Newton one, and what the ridge took from its gain. A parameter
    that meets a bound stays on it, and the rest are solved again.
    """
    free = system.free
    solution = region.solution
    held = region.held
    exact = fit.lm.exact
    copy_into(held, step)
    first, count = _list_free(vectors, theta, model, exact, system, region, radius)
    while count:
        copy_into(held, step)
        for j in range(count):
            held[free[j]] = 0.0
            region.weights[j] = region.scale[free[j]] / model.norms[free[j]]
        triangulate(fit, model, exact, system, count, held)
        whole = _within(system, first, count, region, radius)
        share = 1.0
        stopped = -1
        by_ridge = 0.0
        for j in range(count):
            index = free[j]
            by_ridge += 0.0 if exact else RIDGE * solution[j] ** 2
            solution[j] /= model.norms[index]
            wall = min(
                max(solution[j], vectors.low[index] - theta[index]), vectors.high[index] - theta[index]
            )
            if abs(wall - solution[j]) > 0 and (wall - step[index]) / (solution[j] - step[index]) <= share:
                share = (wall - step[index]) / (solution[j] - step[index])
                stopped = j
                held[index] = wall
        for j in range(count):
            step[free[j]] = solution[j] if stopped < 0 else (1 - share) * step[free[j]] + share * solution[j]
        if stopped < 0:
            return whole, by_ridge
        step[free[stopped]] = held[free[stopped]]
        first, count = first - (stopped < first), count - 1
        for j in range(stopped, count):
            free[j] = free[j + 1]
    return True, 0.0
