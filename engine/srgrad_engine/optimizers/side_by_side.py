"""Levenberg-Marquardt for LANES small fits of one tree at once, with one fit in each lane of the vectors.

It takes the steps that a lone fit takes, by the same policy, with Cholesky factors of vectors. It knows
neither bounds nor QR, so it gives up a fit that meets a bound, needs more digits or may earn a warning.
The free parameters come first, and of those the linear ones. No lane affects another's bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records
from srgrad_engine.linalg.triangular import cholesky, substitute_back, substitute_forward
from srgrad_engine.native.jit import inlined
from srgrad_engine.native.vectors import VectorArray, lane_of, vectors_in, where
from srgrad_engine.native.views import fill, upwards
from srgrad_engine.optimizers.diagnosis import is_beyond_doubt
from srgrad_engine.optimizers.linear_model import measure_columns
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    MAX_ITERATIONS,
    NO_PROGRESS,
    RIDGE,
    RUNNING,
    negligible,
)
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR
from srgrad_engine.optimizers.trust_region import (
    AT_THE_ORIGIN,
    MOST_DAMPINGS,
    RESIZED,
    Step,
    is_worth_correcting,
    judge_step,
    judge_trial,
    needs_correcting,
    next_damping,
    next_scale,
    scaled_length,
)
from srgrad_engine.vector.lanes import LANES

# The stop of a fit that is given up.
GIVEN_UP = NO_PROGRESS
# A straggler would keep all the lanes running.
_MOST_STEPS = 100
# The entries of a workspace's `numbers`, each of which has a value for each lane.
_SQUARES, _SLOPES, _DAMPING, _LENGTH, _STIFFNESS, _MOST, _PREDICTED, _BY_RIDGE, _EFFECT, _NUMBERS = range(10)


class Iterate(NamedTuple):
    """A theta in each lane, with [J r]ᵀ[J r] there, the lengths of those columns, and its correction.

    `sines`, `sizes` and `scale` are as a lone fit has them. All lie together in `whole`.
    """

    whole: VectorArray
    theta: VectorArray
    correction: VectorArray
    norms: VectorArray
    units: VectorArray
    sines: VectorArray
    sizes: VectorArray
    scale: VectorArray
    products: VectorArray


class Workspace(NamedTuple):
    """The lanes' arrays: `trial` at the points to measure, `current` where the fits stand, and scratch."""

    trial: Iterate
    current: Iterate
    step: VectorArray
    spare: VectorArray
    numbers: VectorArray
    factor: VectorArray


@inlined
def workspace_length(size: int) -> int:
    """The number of vectors that fits of so many free parameters need."""
    return (size + 1) * (3 * size + 18) + _NUMBERS


@inlined
def _iterate_in(memory: Floats, at: int, size: int) -> Iterate:
    width = size + 1
    return Iterate(
        vectors_in(memory, at, (width * (width + 7),)),
        vectors_in(memory, at, (size,)),
        vectors_in(memory, at + width, (size,)),
        vectors_in(memory, at + 2 * width, (width,)),
        vectors_in(memory, at + 3 * width, (size,)),
        vectors_in(memory, at + 4 * width, (size,)),
        vectors_in(memory, at + 5 * width, (size,)),
        vectors_in(memory, at + 6 * width, (size,)),
        vectors_in(memory, at + 7 * width, (width, width)),
    )


@inlined
def workspace_in(memory: Floats, size: int) -> Workspace:
    at = 2 * (size + 1) * (size + 8)
    return Workspace(
        _iterate_in(memory, 0, size),
        _iterate_in(memory, at // 2, size),
        vectors_in(memory, at, (size,)),
        vectors_in(memory, at + size, (size,)),
        vectors_in(memory, at + 2 * size, (_NUMBERS,)),
        vectors_in(memory, at + 2 * size + _NUMBERS, (size, size)),
    )


@inlined
def begin(fit: Record, work: Workspace, lane: int) -> None:
    """Begin a fit in a lane, whose trial theta the caller sets."""
    fit.phase, fit.stop, fit.steps, fit.evaluations, fit.region.corrections = AT_THE_ORIGIN, RUNNING, 0, 0, 0
    fit.system.can_be_exact = True
    fill(lane_of(work.current.sizes, lane), 0.0)
    fill(lane_of(work.current.scale, lane), 0.0)


@inlined
def _solve_forward(at: Iterate, damping: Any, order: Ints, factor: VectorArray, solution: VectorArray) -> Any:
    """Factorise the damped products, solve with the factor's transpose, and return the squared length."""
    size = len(order)
    for j in range(size):
        for k in upwards(j, size):
            factor[j, k] = at.products[j, k] * at.units[j] * at.units[k]
        weight = at.scale[j] * at.units[j]
        factor[j, j] += where(damping, damping * (weight * weight), 0.0) + RIDGE
        solution[j] = -at.products[j, size] * at.units[j]
    cholesky(factor, 0.0)
    return substitute_forward(factor, order, solution)


@inlined
def _study_trials(work: Workspace, order: Ints, roles: Floats) -> None:
    """Compute each lane's norms, sines, correction, corrected sum of squares and scale at its trial."""
    trial, size, shares = work.trial, len(order), work.spare
    for j in range(size + 1):
        trial.norms[j] = math.sqrt(trial.products[j, j])
    work.numbers[_SLOPES] = 0.0
    for j in range(size):
        trial.units[j], shares[j] = 1.0 / trial.norms[j], 0.0
        work.numbers[_SLOPES] += trial.units[j] * trial.norms[j]
    _solve_forward(trial, 0.0, order, work.factor, trial.correction)
    measure_columns(work.factor, order, roles, trial.sines, shares)
    squares = trial.products[size, size]
    for j in range(size):
        if roles[j] == LINEAR:
            squares -= trial.correction[j] * trial.correction[j]
        else:
            trial.correction[j] = 0.0
    work.numbers[_SQUARES] = squares = max(squares, 0.0)
    substitute_back(work.factor, order, trial.correction)
    for j in range(size):
        trial.correction[j] *= trial.units[j]
        trial.sizes[j] = max(work.current.sizes[j], abs(trial.theta[j]))
        trial.scale[j] = 0.0
        if roles[j] == NONLINEAR:
            scale = work.current.scale[j]
            trial.scale[j] = next_scale(scale, trial.sizes[j], trial.norms[j], shares[j], squares, False)


@inlined
def _judge_trial(fit: Record, work: Workspace, lane: int, roles: Floats) -> tuple[bool, bool]:
    """Say whether a lane's point is accepted, and whether it has been corrected to be measured again."""
    trial, squares = work.trial, lane_of(work.numbers, lane)[_SQUARES]
    point, correction = lane_of(trial.theta, lane), lane_of(trial.correction, lane)
    norms = lane_of(trial.norms, lane)
    fit.evaluations += 1
    if not np.isfinite(norms[-1]):
        squares = np.inf
    elif np.isnan(lane_of(work.numbers, lane)[_SLOPES]):
        # Some column of J is 0, or not finite.
        fit.stop = GIVEN_UP
        return False, False
    elif needs_correcting(fit, roles, point, correction, norms, squares):
        for j in range(len(point)):
            point[j] += correction[j]
        return False, True
    accepted, fit.stop = judge_trial(fit, squares)
    return accepted, False


@inlined
def _find_steps(fits: Records, stepping: int, work: Workspace, order: Ints) -> None:
    """Find the step within its region of each lane whose bit is set in `stepping`."""
    current, numbers, step, pull = work.current, work.numbers, work.step, work.spare
    numbers[_DAMPING] = 0.0
    for attempt in range(MOST_DAMPINGS):
        gain = _solve_forward(current, numbers[_DAMPING], order, work.factor, step)
        substitute_back(work.factor, order, step)
        by_ridge = 0.0
        for j in range(len(order)):
            by_ridge += RIDGE * step[j] * step[j]
            step[j] *= current.units[j]
            pull[j] = current.scale[j] * current.scale[j] * current.units[j] * step[j]
        numbers[_LENGTH] = length = scaled_length(step, current.scale)
        numbers[_STIFFNESS] = substitute_forward(work.factor, order, pull)
        numbers[_PREDICTED] = gain + numbers[_DAMPING] * length * length + by_ridge
        numbers[_BY_RIDGE], numbers[_MOST] = by_ridge, where(numbers[_DAMPING], numbers[_MOST], gain)
        changed = False
        for lane in range(LANES if attempt < MOST_DAMPINGS - 1 else 0):
            if stepping >> lane & 1:
                of = lane_of(numbers, lane)
                damping = next_damping(
                    fits[lane].region.radius, of[_DAMPING], of[_LENGTH], of[_STIFFNESS], of[_MOST]
                )
                changed |= damping != of[_DAMPING]
                of[_DAMPING] = damping
        if not changed:
            break
    numbers[_EFFECT] = scaled_length(current.theta, current.norms)


@inlined
def _try_step(fit: Record, work: Workspace, lane: int) -> None:
    """Make the end of a lane's step its next point, unless the policy says to stop."""
    of, theta, step = lane_of(work.numbers, lane), lane_of(work.current.theta, lane), lane_of(work.step, lane)
    found = Step(of[_DAMPING] == 0, of[_LENGTH], of[_PREDICTED], of[_BY_RIDGE])
    short, squares = (
        negligible(step, theta, fit.settings.tolerance),
        lane_of(work.current.products, lane)[-1, -1],
    )
    verdict = judge_step(fit, found, short, squares, of[_EFFECT])
    fit.stop = GIVEN_UP if verdict == RESIZED or fit.steps == _MOST_STEPS else verdict
    point = lane_of(work.trial.theta, lane)
    for j in range(len(point)):
        point[j] = theta[j] + step[j]


@inlined
def _finish(fit: Record, work: Workspace, lane: int, roles: Floats) -> None:
    """Make a lane's trial theta the end of its fit, or give the fit up if a warning may be due."""
    current, end = work.current, lane_of(work.trial.theta, lane)
    theta, correction = lane_of(current.theta, lane), lane_of(current.correction, lane)
    correcting = is_worth_correcting(fit, lane_of(current.products, lane)[-1, -1])
    for j in range(len(end)):
        end[j] = theta[j] + correction[j] if correcting else theta[j]
    if not is_beyond_doubt(end, roles, lane_of(current.norms, lane), lane_of(current.sines, lane)):
        fit.stop = GIVEN_UP


@inlined
def advance_lanes(fits: Records, work: Workspace, order: Ints, roles: Floats, box: Floats) -> Workspace:
    """Take in the trials' `products`. Each running fit then has its next trial theta, or stops at it.

    Returns the workspace to go on with. `order` is 0, 1, 2, ... for the free parameters, and `box` has a row
    of lower and one of upper bounds.
    """
    _study_trials(work, order, roles)
    running = stepping = 0
    for lane in range(LANES):
        fit, accepted = fits[lane], False
        if fit.stop == RUNNING:
            accepted, correcting = _judge_trial(fit, work, lane, roles)
            running |= 1 << lane
            stepping |= (fit.stop == RUNNING and not correcting) << lane
        # The two iterates are about to change places, which the few fits that stay must undo.
        trial, current = lane_of(work.trial.whole, lane), lane_of(work.current.whole, lane)
        for at in range(len(trial) if running >> lane & 1 and not accepted else 0):
            trial[at], current[at] = current[at], trial[at]
    work = Workspace(work.current, work.trial, work.step, work.spare, work.numbers, work.factor)
    _find_steps(fits, stepping, work, order)
    for lane in range(LANES):
        fit, point = fits[lane], lane_of(work.trial.theta, lane)
        if stepping >> lane & 1:
            _try_step(fit, work, lane)
        if running >> lane & 1 and fit.stop in (CONVERGED, MAX_ITERATIONS):
            _finish(fit, work, lane, roles)
        for j in range(len(point) if running >> lane & 1 else 0):
            if not box[0, j] < point[j] < box[1, j]:
                fit.stop = GIVEN_UP
    return work
