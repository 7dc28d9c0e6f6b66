"""Trust-region Levenberg-Marquardt, for losses that grow with a sum of squares.

It works on JᵀJ, which is cheap to accumulate. When that stalls, or has lost the digits that the next
step needs, it goes on with an exact model: the QR factorisation of J.
"""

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
    probe_below,
)
from srgrad_engine.fitting.trust_region import Linear, exact_step, gain, normal_step
from srgrad_engine.kernels.task import GRAM, QR
from srgrad_engine.native.jit import inner
from srgrad_engine.native.memory import all_finite, copy_into

# So many steps in a row that each gain less than the tolerance are a crawl towards a limit at infinity.
_CRAWL = 12
# A short first step keeps a poor start from leaping onto a plateau.
_FIRST_RADIUS = 0.1
# So many radii in a row that give no step end the search, whatever the arithmetic has made of the model.
_MOST_TRIES = 200


@inner
def _new_model(size: int) -> Linear:
    return Linear(np.empty((size + 1, size + 1)), np.empty(size + 1), np.empty(size + 1))


@inner
def _linearise(problem: Problem, theta: Floats, exact: bool, ceiling: float, model: Linear) -> bool:
    """A model whose sum of squares is above the ceiling may be left unfinished."""
    matrix = model.matrix
    if not probe_below(
        problem, QR if exact else GRAM, theta, np.inf if exact else ceiling, matrix.reshape(-1)
    ):
        return False
    for column in range(len(matrix)):
        square, slope = matrix[column, column], matrix[column, -1]
        if exact:
            square = slope = 0.0
            for row in range(column + 1):
                square += matrix[row, column] ** 2
                slope += matrix[row, column] * matrix[row, -1]
        model.norms[column], model.slope[column] = np.sqrt(square), slope
    if exact and not all_finite(model.norms):
        model.slope[-1] = np.nan
    return True


@inner
def _rescale(theta: Floats, model: Linear, exact: bool, scale: Floats) -> None:
    """A step is measured against each parameter's size, so that one with little effect does not run away.

    An exact model measures it by its effect instead, which frees the parameters that this held back.
    """
    for index in range(len(theta)):
        scale[index] = max(scale[index], model.norms[index]) if exact else 1 / max(1.0, abs(theta[index]))


@inner
def _length(vector: Floats, scale: Floats) -> float:
    total = 0.0
    for index in range(len(vector)):
        if np.isfinite(scale[index]):
            total += (vector[index] * scale[index]) ** 2
    return float(np.sqrt(total))


@inner
def _propose(
    problem: Problem, theta: Floats, model: Linear, exact: bool, scale: Floats, radius: float, step: Floats
) -> tuple[bool, bool]:
    """A step in the parameters that can move. One on a bound is held if the slope, or the step, leads out."""
    free = np.empty(len(theta), np.int64)
    count = 0
    for index in range(len(theta)):
        if 0 < model.norms[index] < np.inf and not blocked(problem, theta, index, -model.slope[index]):
            free[count] = index
            count += 1
    while True:
        for index in range(len(step)):
            step[index] = 0.0
        if count == 0:
            return True, False
        if exact:
            whole, blurred = exact_step(model, free[:count], scale, radius, step), False
        else:
            whole, blurred = normal_step(model, free[:count], scale, radius, step)
        kept = 0
        for index in free[:count]:
            if not blocked(problem, theta, index, step[index]):
                free[kept] = index
                kept += 1
        if kept == count:
            return whole, blurred
        count = kept


@inner
def _keep_inside(
    problem: Problem, theta: Floats, model: Linear, exact: bool, step: Floats, trial: Floats
) -> None:
    """Set `trial` and `step` to the better of the step projected on the box and the step cut at its wall."""
    share, first = 1.0, -1
    for index in range(len(theta)):
        trial[index] = clipped(problem, index, theta[index] + step[index])
        if (
            trial[index] != theta[index] + step[index]
            and (trial[index] - theta[index]) / step[index] <= share
        ):
            share, first = (trial[index] - theta[index]) / step[index], index
    if first < 0:
        return
    cut = np.empty(len(theta))
    for index in range(len(theta)):
        cut[index], step[index] = share * step[index], trial[index] - theta[index]
    if gain(model, exact, cut) > gain(model, exact, step):
        copy_into(step, cut)
        for index in range(len(theta)):
            if index != first:
                trial[index] = clipped(problem, index, theta[index] + step[index])


@inner
def _loses_a_slope(problem: Problem, model: Linear, following: Linear) -> bool:
    lost = False
    for index in range(len(problem.low)):
        movable = problem.low[index] < problem.high[index]
        lost |= bool(movable and np.isfinite(model.norms[index]) and not np.isfinite(following.norms[index]))
    return lost


@inner
def levenberg_marquardt(problem: Problem, theta: Floats) -> tuple[int, int]:
    """Move theta; gives the steps taken and why it stopped."""
    size, tolerance = len(theta), problem.plan.tolerance
    model, following = _new_model(size), _new_model(size)
    step, trial = np.zeros(size), np.zeros(size)
    iterations = 0
    for exact in (False, True):
        if not _linearise(problem, theta, exact, np.inf, model):
            return iterations, DEADLINE
        if not np.isfinite(model.slope[-1]):
            break
        scale = np.zeros(size)
        _rescale(theta, model, exact, scale)
        radius = _FIRST_RADIUS * (_length(theta, scale) or (model.norms[-1] if exact else 1.0))
        refused, crawl, tries, last_promise = False, 0, 0, np.inf
        while iterations < problem.plan.max_iterations and tries < _MOST_TRIES:
            tries += 1
            whole, blurred = _propose(problem, theta, model, exact, scale, radius, step)
            squares, promise = model.slope[-1], gain(model, exact, step)
            if blurred or not np.isfinite(promise):
                break
            # Residuals are rounded at the size of the predictions, for which J·theta stands in.
            noise = 16 * EPSILON * (squares + model.norms[-1] * _length(theta, model.norms))
            if whole and (promise <= 0 or last_promise * 0.9 < promise <= noise):
                return iterations, CONVERGED
            if not whole and not promise > noise:
                if refused or not radius < np.inf:
                    break
                radius *= 100
                continue
            final = whole and (promise <= tolerance**2 * squares or negligible(step, theta, tolerance))
            reach = _length(step, scale)
            _keep_inside(problem, theta, model, exact, step, trial)
            expected = gain(model, exact, step)
            if not _linearise(problem, trial, exact, squares + 2 * noise, following):
                return iterations, DEADLINE
            achieved = squares - following.slope[-1]
            if (
                not np.isfinite(achieved)
                or not all_finite(trial)
                or _loses_a_slope(problem, model, following)
            ):
                achieved = -np.inf
            # Where the loss cannot tell, the step is judged by whether the next one is shorter.
            ratio = 1.0 if expected <= noise and achieved >= -noise else achieved / max(expected, noise)
            if ratio > 1e-4:
                copy_into(theta, trial)
                model, following = following, model
                _rescale(theta, model, exact, scale)
                iterations, tries = iterations + 1, 0
                last_promise = promise if whole else np.inf
                crawl = crawl + 1 if not whole and achieved <= tolerance * squares else 0
            if final:
                return iterations, CONVERGED
            if crawl == _CRAWL:
                return iterations, NO_PROGRESS
            if not ratio >= 0.25:
                radius, refused = 0.25 * min(reach, radius), True
            elif ratio > 0.75:
                # A model that was linear along the step has no use for a trust region.
                radius = max(radius, (1000 if abs(ratio - 1) < 1e-6 else 2) * reach)
        if iterations == problem.plan.max_iterations:
            return iterations, MAX_ITERATIONS
    return iterations, NO_PROGRESS
