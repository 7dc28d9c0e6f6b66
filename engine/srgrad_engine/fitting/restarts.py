"""Whole fits, from every start, for many trees in one native call."""

from typing import Any

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.fitting.adam import adam
from srgrad_engine.fitting.lbfgs import lbfgs
from srgrad_engine.fitting.levenberg_marquardt import levenberg_marquardt
from srgrad_engine.fitting.problem import (
    DEADLINE,
    EVALUATIONS,
    LBFGS,
    LM,
    MAX_ITERATIONS,
    NO_PROGRESS,
    OUTCOME,
    Plan,
    Problem,
    clipped,
    loss_at,
    uniform,
)
from srgrad_engine.kernels.statics import with_own_statics
from srgrad_engine.kernels.task import DONE, EXPIRED
from srgrad_engine.native.jit import inner, kernel
from srgrad_engine.native.memory import copy_into, floats_at, now

_TYPES = {int: "i8", float: "f8", bool: "b1"}
_PLAN = f"Tuple(({', '.join(_TYPES[kind] for kind in Plan.__annotations__.values())}))"
# An item: the addresses of its two tasks, where its theta begins and ends, and its number of restarts.
_VALUE_TASK, _SLOPE_TASK, _BEGIN, _END, _RESTARTS = range(5)
# In place of a stop, for an item whose start could not be measured in time.
UNMEASURED = -1
# A restart draws at most so many points to find one where the loss is finite.
_DRAWS = 16


@inner
def _draw(problem: Problem, start: Floats, draw: int, theta: Floats) -> None:
    """A normal step from the start, of between a third of each value and ten times it; uniform in a box."""
    seed = problem.plan.seed
    spread = 10 ** (1.5 * uniform(seed, draw, -1) - 0.5)
    for index in range(len(theta)):
        low, high = problem.low[index], problem.high[index]
        u, v = uniform(seed, draw, 2 * index), uniform(seed, draw, 2 * index + 1)
        step = spread * (abs(start[index]) or 1.0) * np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)
        value = start[index] + (step if low <= start[index] + step <= high else -step)
        if not low <= value <= high and np.isfinite(high - low):
            value = low + u * (high - low)
        theta[index] = clipped(problem, index, value) if np.isfinite(value) else start[index]


@inner
def _descend(problem: Problem, theta: Floats, loss: float) -> tuple[float, int, int]:
    """One run of the method, which never ends above its start."""
    if problem.plan.max_iterations == 0:
        return loss, 0, MAX_ITERATIONS
    moved = theta.copy()
    if problem.plan.method == LM:
        iterations, stop = levenberg_marquardt(problem, moved)
    elif problem.plan.method == LBFGS:
        iterations, stop = lbfgs(problem, moved)
    else:
        iterations, stop = adam(problem, moved, loss)
    reached = loss_at(problem, moved) if iterations else np.nan
    if reached <= loss:
        copy_into(theta, moved)
        loss = reached
    return loss, iterations, stop


@inner
def _fit(problem: Problem, best: Floats, restarts: int) -> tuple[float, int, int]:
    for index in range(len(best)):
        best[index] = clipped(problem, index, best[index])
    start, theta = best.copy(), best.copy()
    loss = best_loss = loss_at(problem, theta)
    if problem.tally[OUTCOME] != DONE:
        return np.nan, 0, UNMEASURED
    best_iterations, best_stop = 0, NO_PROGRESS
    for attempt in range(restarts + 1):
        for draw in range(_DRAWS if attempt else 0):
            _draw(problem, start, attempt * _DRAWS + draw, theta)
            loss = loss_at(problem, theta)
            if np.isfinite(loss) or problem.tally[OUTCOME] != DONE:
                break
        if now() > floats_at(problem.plan.deadline, 1)[0]:
            return best_loss, best_iterations, DEADLINE
        if not np.isfinite(loss):
            continue
        loss, iterations, stop = _descend(problem, theta, loss)
        # A later start must do better than rounding, so that equal optima leave the first in place.
        if attempt == 0 or not np.isfinite(best_loss) or loss < best_loss - 1e-13 * abs(best_loss):
            copy_into(best, theta)
            best_loss, best_iterations, best_stop = loss, iterations, stop
        if stop == DEADLINE:
            return best_loss, best_iterations, DEADLINE
    return best_loss, best_iterations, best_stop


@kernel(f"i8({_PLAN}, i8[:, ::1], f8[:, ::1], f8[::1], i8[:, ::1], f8[::1])")
def fit_items(plan: Any, items: Ints, boxes: Floats, losses: Floats, counts: Ints, scratch: Floats) -> int:
    """`boxes` is thetas (fitted in place), lows and highs. `counts` gets iterations, evaluations, stop.

    Each fit in turn keeps its static columns in `scratch`. If that is empty, tasks need not be addresses.
    """
    for item in range(len(items)):
        begin, end = items[item, _BEGIN], items[item, _END]
        low, high, tally = boxes[1][begin:end], boxes[2][begin:end], np.zeros(2, np.int64)
        theta, slope_task = boxes[0][begin:end], items[item, _SLOPE_TASK]
        if len(scratch):
            slope_task = with_own_statics(slope_task, theta, Plan(*plan).rows, scratch)
        problem = Problem(Plan(*plan), items[item, _VALUE_TASK], slope_task, low, high, tally)
        losses[item], counts[item, 0], counts[item, 2] = _fit(problem, theta, items[item, _RESTARTS])
        counts[item, 1] = tally[EVALUATIONS]
        if tally[OUTCOME] not in (DONE, EXPIRED):
            return int(tally[OUTCOME])
    return DONE
