"""Adam (Kingma and Ba, 2015) over seeded minibatches, with a learning rate that falls to 0 along a cosine."""

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.fitting.problem import (
    DEADLINE,
    MAX_ITERATIONS,
    Problem,
    clipped,
    loss_at,
    probe,
    uniform,
)
from srgrad_engine.kernels.reduction import finish
from srgrad_engine.kernels.task import SAMPLE, SUM
from srgrad_engine.native.jit import inner
from srgrad_engine.native.memory import address_in, all_finite, copy_into, keep_alive

_BETA1, _BETA2 = 0.9, 0.999
_CHECKPOINTS = 10


@inner
def _gradient(problem: Problem, theta: Floats, step: int, slope: Floats) -> bool:
    plan = problem.plan
    mode, first, count = SUM, 0, plan.rows
    picks = np.empty(plan.batch_size if plan.batch_size < plan.rows else 0, np.int64)
    if len(picks):
        mode, first, count = SAMPLE, address_in(picks), len(picks)
    for place in range(len(picks)):
        picks[place] = int(uniform(plan.seed, -step, place) * plan.rows)
    done = probe(problem, problem.slope_task, mode, theta, first, count, slope)
    keep_alive(picks)
    finish(plan.reduction, plan.weight * count / plan.rows, slope)
    for index in range(len(theta)):
        if problem.low[index] == problem.high[index]:
            slope[index] = 0.0
    return done


@inner
def adam(problem: Problem, best: Floats, best_loss: float) -> tuple[int, int]:
    """Leave in `best` the checkpoint with the least loss on all rows; gives the steps and why it stopped."""
    size, plan = len(best), problem.plan
    theta, previous, slope = best.copy(), best.copy(), np.zeros(size + 1)
    mean, square = np.zeros(size), np.zeros(size)
    rate, decay1, decay2 = plan.learning_rate, 1.0, 1.0
    for step in range(1, plan.max_iterations + 1):
        done = _gradient(problem, theta, step, slope)
        if done and all_finite(slope):
            copy_into(previous, theta)
            decay1, decay2 = decay1 * _BETA1, decay2 * _BETA2
            reach = rate * (1 + np.cos(np.pi * (step - 1) / plan.max_iterations)) / 2
            for index in range(size):
                mean[index] = _BETA1 * mean[index] + (1 - _BETA1) * slope[index]
                square[index] = _BETA2 * square[index] + (1 - _BETA2) * slope[index] ** 2
                # No epsilon in the denominator: it would tie the step to the units of the loss.
                if square[index] > 0:
                    move = reach * mean[index] / (1 - decay1) / np.sqrt(square[index] / (1 - decay2))
                    theta[index] = clipped(problem, index, theta[index] - move)
            rate = min(1.01 * rate, plan.learning_rate)
        elif done:
            copy_into(theta, previous)
            rate /= 2
        if not done or (plan.max_iterations - step) % (plan.max_iterations // _CHECKPOINTS + 1) == 0:
            loss = loss_at(problem, theta)
            if loss < best_loss:
                copy_into(best, theta)
                best_loss = loss
            elif not np.isfinite(loss):
                copy_into(theta, best)
                copy_into(previous, best)
                rate /= 2
        if not done:
            return step - 1, DEADLINE
    return plan.max_iterations, MAX_ITERATIONS
