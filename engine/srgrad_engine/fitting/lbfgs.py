"""L-BFGS within bounds, for any loss.

The line search asks only for the weak Wolfe conditions, which a step across a kink can meet (Lewis and
Overton, 2013). The memory is long, since a model has few parameters and a pass over the rows is dear.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.fitting.problem import (
    CONVERGED,
    DEADLINE,
    EPSILON,
    MAX_ITERATIONS,
    NO_PROGRESS,
    Problem,
    blocked,
    clipped,
    negligible,
    probe,
)
from srgrad_engine.kernels.reduction import finish
from srgrad_engine.kernels.task import SUM
from srgrad_engine.native.jit import inner
from srgrad_engine.native.memory import all_finite, copy_into

_MEMORY = 400
_NOISE = 64 * EPSILON
_FOUND, _NOT_FOUND, _EXPIRED = range(3)
# So many steps in a row within the rounding of the loss mean that it has no more to give.
_FLAT_STEPS = 10


class _Place(NamedTuple):
    """`slope` is the gradient with the loss after it."""

    theta: Floats
    slope: Floats


@inner
def _new_place(size: int) -> _Place:
    return _Place(np.zeros(size), np.zeros(size + 1))


@inner
def _copy_place(target: _Place, source: _Place) -> None:
    copy_into(target.theta, source.theta)
    copy_into(target.slope, source.slope)


@inner
def _measure(problem: Problem, place: _Place) -> bool:
    plan = problem.plan
    if not probe(problem, problem.slope_task, SUM, place.theta, 0, plan.rows, place.slope):
        return False
    finish(plan.reduction, plan.weight, place.slope)
    for index in range(len(place.theta)):
        if problem.low[index] == problem.high[index]:
            place.slope[index] = 0.0
    return True


@inner
def _dot(a: Floats, b: Floats, free: Floats) -> float:
    total = 0.0
    for index in range(len(free)):
        total += a[index] * b[index] * free[index]
    return total


@inner
def _add(target: Floats, amount: float, source: Floats, free: Floats) -> None:
    for index in range(len(free)):
        target[index] += amount * source[index] * free[index]


@inner
def _two_loops(
    steps: Floats, changes: Floats, pairs: int, first: Floats, free: Floats, vector: Floats
) -> None:
    """Multiply by the inverse Hessian that a `first` diagonal and the pairs give in the free parameters."""
    held = min(pairs, len(steps))
    amounts, curvatures = np.zeros(held), np.zeros(held)
    for age in range(held):
        at = (pairs - 1 - age) % len(steps)
        curvatures[age] = _dot(steps[at], changes[at], free)
        if curvatures[age] > 0:
            amounts[age] = _dot(steps[at], vector, free) / curvatures[age]
            _add(vector, -amounts[age], changes[at], free)
    for index in range(len(vector)):
        vector[index] *= first[index]
    for age in range(held - 1, -1, -1):
        at = (pairs - 1 - age) % len(steps)
        if curvatures[age] > 0:
            _add(vector, amounts[age] - _dot(changes[at], vector, free) / curvatures[age], steps[at], free)


@inner
def _search(problem: Problem, here: _Place, direction: Floats, noise: float, found: _Place) -> int:
    """Look along the direction, projected on the box, for a lower loss and a gentler slope."""
    trial = _new_place(len(direction))
    outcome, short, long, length = _NOT_FOUND, 0.0, np.inf, 1.0
    for _ in range(60):
        expected = before = after = 0.0
        for index in range(len(direction)):
            trial.theta[index] = clipped(problem, index, here.theta[index] + length * direction[index])
            expected += here.slope[index] * (trial.theta[index] - here.theta[index])
            before += here.slope[index] * direction[index]
        if expected == 0 and long < np.inf:
            break
        if not _measure(problem, trial):
            return _EXPIRED
        for index in range(len(direction)):
            if not blocked(problem, trial.theta, index, direction[index]):
                after += trial.slope[index] * direction[index]
        change = trial.slope[-1] - here.slope[-1]
        lower = expected < 0 and change < 1e-4 * expected
        # Where the loss is too flat to tell, its slope still can (Hager and Zhang, 2005).
        level = abs(change) <= noise and after <= -0.8 * before
        if all_finite(trial.slope) and all_finite(trial.theta) and (lower or level):
            if lower or after >= 0.9 * before:
                _copy_place(found, trial)
                outcome = _FOUND
            if after >= 0.9 * before:
                break
            short = length
        else:
            long = length
        if long == np.inf:
            length *= 4
        elif short == 0:
            parabola = expected / (2 * (expected - change))
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
        else:
            length = (short + long) / 2
    return outcome


@inner
def _descend(problem: Problem, here: _Place, diagonal: Floats, budget: int) -> tuple[int, int]:
    """Take steps with one memory, begun from a multiple of `diagonal`, until it finds no more."""
    theta, plan = here.theta, problem.plan
    size = len(theta)
    steps, changes, found = np.empty((_MEMORY, size)), np.empty((_MEMORY, size)), _new_place(size)
    direction, free, everything = np.zeros(size), np.zeros(size), np.ones(size)
    pairs = flat = 0
    for iterations in range(budget):
        for index in range(size):
            free[index] = not blocked(problem, theta, index, -here.slope[index])
            direction[index] = -here.slope[index] * free[index]
        steepness = np.sqrt(_dot(direction, direction, diagonal))
        _two_loops(steps, changes, pairs, diagonal, free, direction)
        for index in range(size):
            if pairs == 0:
                direction[index] /= steepness
            if blocked(problem, theta, index, direction[index]):
                direction[index] = 0.0
        loss, promise = here.slope[-1], -_dot(here.slope, direction, free)
        settled = promise <= plan.tolerance**2 * abs(loss) or negligible(direction, theta, plan.tolerance)
        if not promise > 0 or flat == _FLAT_STEPS or (settled and pairs > size):
            return iterations, CONVERGED
        outcome = _search(problem, here, direction, _NOISE * abs(loss), found)
        if outcome != _FOUND:
            return iterations, DEADLINE if outcome == _EXPIRED else CONVERGED
        step, change = steps[pairs % _MEMORY], changes[pairs % _MEMORY]
        for index in range(size):
            step[index] = found.theta[index] - theta[index]
            change[index] = found.slope[index] - here.slope[index]
        gamma = _dot(step, change, everything) / _dot(change, change, diagonal)
        if 0 < gamma < np.inf:
            # Across a kink the curvature is unbounded, and scaling by it would freeze every other direction.
            for index in range(size if pairs == 0 or not plan.kinks else 0):
                diagonal[index] *= gamma
            pairs += 1
        flat = flat + 1 if loss - found.slope[-1] <= _NOISE * abs(loss) else 0
        _copy_place(here, found)
    return budget, MAX_ITERATIONS


@inner
def lbfgs(problem: Problem, theta: Floats) -> tuple[int, int]:
    """Move theta; gives the steps taken and why it stopped.

    A memory can mislead, and so can the parameters' units. So it starts afresh, in turn with steps of one
    size and steps in proportion to each parameter, until neither lowers the loss.
    """
    here, diagonal = _Place(theta, np.zeros(len(theta) + 1)), np.empty(len(theta))
    if not _measure(problem, here):
        return 0, DEADLINE
    if not all_finite(here.slope):
        return 0, NO_PROGRESS
    iterations, idle, relative = 0, 0, False
    while idle < 2:
        for index in range(len(theta)):
            diagonal[index] = (theta[index] ** 2 or 1.0) if relative else 1.0
        loss = here.slope[-1]
        steps, stop = _descend(problem, here, diagonal, problem.plan.max_iterations - iterations)
        iterations += steps
        if stop != CONVERGED:
            return iterations, stop
        idle = 1 if loss - here.slope[-1] > max(_NOISE, problem.plan.tolerance) * abs(loss) else idle + 1
        relative = not relative
    return iterations, CONVERGED
