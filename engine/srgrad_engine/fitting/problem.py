"""What every method sees of one fit: a way to measure the loss at a theta, and the box to stay in."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler.graph import mix
from srgrad_engine.kernels.reduction import finish
from srgrad_engine.kernels.task import DONE, SUM
from srgrad_engine.native.jit import inner
from srgrad_engine.native.memory import address_in, call, floats_at

LM, LBFGS, ADAM = range(3)
CONVERGED, MAX_ITERATIONS, NO_PROGRESS, DEADLINE = range(4)
EVALUATIONS, OUTCOME = range(2)
EPSILON = 2.0**-52


class Plan(NamedTuple):
    """What the fits of a batch share.

    `measure` is a C function like `kernels.measure`, which can take the rows a `stride` at a time. `deadline`
    is the address of the moment at which the search stops; a loss can still be measured a little later.
    """

    measure: int
    stride: int
    deadline: int
    rows: int
    weight: float
    reduction: int
    kinks: bool
    method: int
    max_iterations: int
    tolerance: float
    seed: int
    batch_size: int
    learning_rate: float


class Problem(NamedTuple):
    """A fixed parameter has equal bounds. `tally` holds the EVALUATIONS and the last OUTCOME."""

    plan: Plan
    value_task: int
    slope_task: int
    low: Floats
    high: Floats
    tally: Ints


@inner
def probe(problem: Problem, task: int, mode: int, theta: Floats, first: int, last: int, out: Floats) -> bool:
    """Fill `out`; false if the deadline passed first."""
    numbers = floats_at(address_in(out), out.size)
    for place in range(len(numbers)):
        numbers[place] = 0.0
    outcome = call(problem.plan.measure, (task, mode, address_in(theta), first, last, address_in(out)))
    problem.tally[EVALUATIONS] += 1
    problem.tally[OUTCOME] = outcome
    return bool(outcome == DONE)


@inner
def probe_below(problem: Problem, mode: int, theta: Floats, ceiling: float, out: Floats) -> bool:
    """`probe` the slope task on all rows, but leave off once its sum of squares has passed a ceiling."""
    plan = problem.plan
    done = probe(problem, problem.slope_task, mode, theta, 0, min(plan.stride, plan.rows), out)
    for first in range(plan.stride, plan.rows, plan.stride):
        if not done or not out[-1] <= ceiling:
            break
        last = min(first + plan.stride, plan.rows)
        problem.tally[OUTCOME] = call(
            plan.measure, (problem.slope_task, mode, address_in(theta), first, last, address_in(out))
        )
        done = problem.tally[OUTCOME] == DONE
    return done


@inner
def loss_at(problem: Problem, theta: Floats) -> float:
    """With the bits that an evaluation gives. NaN if the deadline passed first."""
    out = np.empty(len(theta) + 1)
    if not probe(problem, problem.value_task, SUM, theta, 0, problem.plan.rows, out):
        return np.nan
    finish(problem.plan.reduction, problem.plan.weight, out)
    return float(out[-1])


@inner
def clipped(problem: Problem, index: int, value: float) -> float:
    return float(min(max(value, problem.low[index]), problem.high[index]))


@inner
def blocked(problem: Problem, theta: Floats, index: int, direction: float) -> bool:
    """Whether a parameter stands on a bound that the direction would cross."""
    return bool(
        (direction <= 0 and theta[index] <= problem.low[index])
        or (direction >= 0 and theta[index] >= problem.high[index])
    )


@inner
def negligible(step: Floats, theta: Floats, tolerance: float) -> bool:
    small = True
    for index in range(len(step)):
        small &= bool(abs(step[index]) <= tolerance * abs(theta[index]))
    return small


@inner
def uniform(seed: int, draw: int, index: int) -> float:
    """A number in (0, 1) that depends on nothing else, so that batching and threads do not change it."""
    bits = mix(mix(mix(mix(seed, draw), index), draw), seed)
    return ((bits >> 12 & (1 << 52) - 1) + 0.5) * EPSILON
