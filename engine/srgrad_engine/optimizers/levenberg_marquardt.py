"""Trust-region Levenberg-Marquardt with variable projection, for losses that grow with a sum of squares.

Every point is judged by the sum of squares that is left once its linear parameters are corrected to their
best values. The same pass gives that correction, since their columns of J do not depend on them.

It works on JᵀJ, which is cheap to accumulate. When that stalls, or has lost the digits that the next
step needs, it goes on with an exact model: the QR factorisation of J.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.native.jit import inlined, inner_on_views, structure
from srgrad_engine.native.views import all_finite, copy_into, fill, vector_in
from srgrad_engine.optimizers.convergence import (
    has_nothing_to_gain,
    has_stalled,
    is_within_tolerance,
    rounding_noise,
)
from srgrad_engine.optimizers.diagnosis import diagnose, note_rank
from srgrad_engine.optimizers.linear_model import (
    Model,
    System,
    factorise,
    gain,
    model_in,
    read_model,
    system_in,
)
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    DEADLINE,
    MAX_ITERATIONS,
    NEW,
    NO_PROGRESS,
    PRODUCTS,
    RUNNING,
    TRIANGLE,
    Vectors,
    ask,
    moved,
    negligible,
    rounding,
    vectors_of,
)
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR
from srgrad_engine.optimizers.trust_region import Region, best_step

LM_STATE = structure(
    exact=np.bool_,
    radius=np.float64,
    # Which of the two models is theta's, the other being the trial's; and theta's corrected sum of squares.
    current=np.int64,
    squares=np.float64,
    # Whether any step has been refused, and the counts that the limits below are for.
    refused=np.bool_,
    crawl=np.int64,
    tries=np.int64,
    corrections=np.int64,
    # Of the step on trial: whether it is the whole Gauss-Newton one, and the last; its length; the reduction
    # that it predicts with and without theta's correction; and the rounding of the sum of squares.
    whole=np.bool_,
    final=np.bool_,
    step_length=np.float64,
    predicted=np.float64,
    expected=np.float64,
    noise=np.float64,
    last_predicted=np.float64,
)
_AT_THETA, _AT_A_TRIAL = range(NEW + 1, NEW + 3)
# So many steps in a row that each gain less than the tolerance are a crawl towards a limit at infinity.
_CRAWL = 12
# So many radii in a row that give no step end the search, whatever the arithmetic has made of the model.
_MOST_TRIES = 200
_MOST_CORRECTIONS = 8


class _Workspace(NamedTuple):
    """The workspace. `trial` is the model at the fit's point, and `model` that at its theta.

    Each has the correction of its linear parameters. `sizes` are the largest that each parameter has had.
    """

    trial: Model
    trial_correction: Floats
    model: Model
    correction: Floats
    sizes: Floats
    step: Floats
    region: Region
    system: System


def lm_workspace(sizes: Ints) -> Ints:
    return (sizes + 1) * (5 * sizes + 18)


@inlined
def _workspace_of(fit: Record, memory: Floats) -> _Workspace:
    at, size, width = fit.workspace, fit.size, fit.size + 1
    pair, length = at + 6 * width, width * (width + 3)
    trial = pair + (1 - fit.lm.current) * length
    current = pair + fit.lm.current * length
    return _Workspace(
        model_in(memory, trial + width, width),
        vector_in(memory, trial, size),
        model_in(memory, current + width, width),
        vector_in(memory, current, size),
        vector_in(memory, at, size),
        vector_in(memory, at + width, size),
        Region(
            vector_in(memory, at + 2 * width, size),
            vector_in(memory, at + 3 * width, size),
            vector_in(memory, at + 4 * width, size),
            vector_in(memory, at + 5 * width, size),
        ),
        system_in(memory, pair + 2 * length, width),
    )


@inlined
def _length(vector: Floats, scale: Floats) -> float:
    total = 0.0
    for index in range(len(vector)):
        if np.isfinite(scale[index]):
            total += (vector[index] * scale[index]) ** 2
    return float(np.sqrt(total))


@inlined
def _ask_for_a_model(fit: Record, vectors: Vectors, origin: Floats, step: Floats) -> int:
    for index in range(fit.size):
        vectors.point[index] = moved(vectors, index, origin[index], step[index])
    return ask(fit, TRIANGLE if fit.lm.exact else PRODUCTS)


@inlined
def _corrected_squares(fit: Record, vectors: Vectors, work: _Workspace) -> float:
    """Find the correction at the fit's point, and what it leaves of the sum of squares."""
    fill(work.trial_correction, 0.0)
    if not np.isfinite(work.trial.gradient[-1]):
        return np.inf
    best_step(fit, vectors, vectors.point, work.trial, work.system, work.region, 0.0, work.trial_correction)
    return float(max(work.trial.gradient[-1] - gain(work.trial, fit.lm.exact, work.trial_correction), 0.0))


@inlined
def _needs_a_new_model(fit: Record, vectors: Vectors, work: _Workspace, squares: float) -> bool:
    """Whether the correction was so large that J's other columns are out of date, or `squares` rounding."""
    state, before, large, nonlinear = fit.lm, work.trial.gradient[-1], False, False
    for index in range(fit.size):
        change = abs(work.trial_correction[index])
        matters = (change * work.trial.norms[index]) ** 2 > 1e-6 * squares
        large |= bool(change > abs(vectors.point[index]) and matters)
        nonlinear |= bool(vectors.roles[index] == NONLINEAR)
    wanted = (large and nonlinear and state.corrections < 2) or before > 1e6 * squares
    promising = fit.phase == _AT_THETA or squares - 1e-9 * before < state.squares
    return bool(wanted and promising and state.corrections < _MOST_CORRECTIONS)


@inlined
def _adopt(fit: Record, vectors: Vectors, work: _Workspace, squares: float) -> None:
    """Move to the fit's point, and measure steps from there in units that no user's choice changes.

    A step is measured by the effect that linear parameters cannot make up for. One with little effect is
    measured against its own size instead, so that it does not run away. A `classic` descent measures by the
    largest effect so far (Moré, 1978).
    """
    state, system, scale = fit.lm, work.system, work.region.scale
    copy_into(vectors.theta, vectors.point)
    state.current, state.squares, state.tries = 1 - state.current, squares, 0
    first, count = factorise(fit, vectors, work.trial, state.exact, system)
    note_rank(fit, system, count)
    for j in range(first, count):
        index, share = system.free[j], 0.0
        for row in range(first, j + 1):
            share += system.triangle[row, j] ** 2
        work.sizes[index] = max(work.sizes[index], abs(vectors.theta[index]))
        by_size = np.sqrt(squares) / work.sizes[index] if work.sizes[index] else 0.0
        by_effect = max(np.sqrt(share), 1e-8) * work.trial.norms[index]
        scale[index] = max(by_effect, scale[index] if fit.classic else max(by_size, scale[index] / 2))


@inlined
def _loses_a_slope(vectors: Vectors, model: Model, following: Model) -> bool:
    """Whether a derivative that is finite in one model is not in the following one."""
    lost = False
    for index in range(len(vectors.roles)):
        had = vectors.roles[index] != HELD and np.isfinite(model.norms[index])
        lost |= bool(had and not np.isfinite(following.norms[index]))
    return lost


@inlined
def _try_a_step(fit: Record, vectors: Vectors, work: _Workspace) -> int:
    """Ask for the model at the next trial point. NO_PROGRESS says that this kind of model offers none."""
    state = fit.lm
    theta = vectors.theta
    model = work.model
    step = work.step
    tolerance = fit.settings.tolerance
    squares = model.gradient[-1]
    state.noise = noise = rounding_noise(rounding(fit), squares, _length(theta, model.norms))
    while state.tries < _MOST_TRIES:
        state.tries += 1
        copy_into(step, work.correction)
        whole, by_ridge = best_step(fit, vectors, theta, model, work.system, work.region, state.radius, step)
        predicted = gain(model, state.exact, step)
        expected = predicted - (squares - state.squares)
        if not np.isfinite(predicted) or (whole and by_ridge > 1e-3 * max(predicted, 1e-19 * squares)):
            break
        if whole and has_stalled(predicted, state.last_predicted, noise):
            return CONVERGED
        if not whole and not expected > noise:
            if state.refused or not state.radius < np.inf:
                break
            state.radius *= 100
            continue
        short = negligible(step, theta, tolerance)
        state.final = whole and is_within_tolerance(predicted, squares, noise, tolerance, short)
        state.whole, state.predicted, state.expected = whole, predicted, expected
        fit.phase = _AT_A_TRIAL
        state.step_length = _length(step, work.region.scale)
        state.corrections = 0
        _ask_for_a_model(fit, vectors, theta, step)
        fit.ceiling = squares + 2 * noise
        for index in range(fit.size):
            if vectors.roles[index] == LINEAR:
                fit.ceiling = np.inf
        return RUNNING
    return NO_PROGRESS


@inlined
def _judge_the_step(fit: Record, vectors: Vectors, work: _Workspace, squares: float) -> int:
    """Accept or refuse the trial point, and resize the trust region by actual over predicted reduction."""
    state, before = fit.lm, fit.lm.squares
    actual, noise = before - squares, state.noise
    if not all_finite(vectors.point) or _loses_a_slope(vectors, work.model, work.trial):
        actual = -np.inf
    # Where the loss cannot tell, the step is judged by whether the next one is shorter.
    ratio = 1.0 if state.expected <= noise and actual >= -noise else actual / max(state.expected, noise)
    if ratio > 1e-4:
        _adopt(fit, vectors, work, squares)
        fit.steps = fit.steps + 1
        state.last_predicted = state.predicted if state.whole else np.inf
        crawling = not state.whole and actual <= fit.settings.tolerance * before
        state.crawl = state.crawl + 1 if crawling else 0
    if state.final:
        return CONVERGED
    if state.crawl == _CRAWL or (state.step_length == 0 and not ratio > 1e-4):
        return NO_PROGRESS
    if not ratio >= 0.25:
        state.radius = 0.25 * (min(state.step_length, state.radius) or state.radius)
        state.refused = True
    elif ratio > 0.75:
        # A model that was linear along the step has no use for a trust region.
        state.radius = max(state.radius, (1000 if abs(ratio - 1) < 1e-6 else 2) * state.step_length)
    return MAX_ITERATIONS if fit.steps == fit.settings.max_iterations else RUNNING


@inner_on_views
def _finish(fit: Record, vectors: Vectors, work: _Workspace, stop: int) -> int:
    """Apply the last correction, set the warnings, and give the final reason to stop."""
    state, theta, model = fit.lm, vectors.theta, work.model
    if stop == NO_PROGRESS:
        copy_into(work.step, work.correction)
        best_step(fit, vectors, theta, model, work.system, work.region, np.inf, work.step)
        if has_nothing_to_gain(gain(model, state.exact, work.step), state.squares, state.noise):
            stop = CONVERGED
    for index in range(fit.size):
        fit.on_a_wall |= bool(vectors.roles[index] != HELD and not np.isfinite(model.norms[index]))
        # A correction that gains nothing may be rounding, and then so large that it does harm.
        if model.gradient[-1] - state.squares > state.noise:
            theta[index] = moved(vectors, index, theta[index], work.correction[index])
    if stop != DEADLINE and (stop != MAX_ITERATIONS or state.exact):
        diagnose(fit, vectors, model, state.exact, work.system, stop == CONVERGED)
    return stop


@inlined
def _take_the_model(fit: Record, vectors: Vectors, memory: Floats) -> int:
    state, work = fit.lm, _workspace_of(fit, memory)
    read_model(fit, vectors, state.exact, work.trial)
    squares = _corrected_squares(fit, vectors, work)
    if _needs_a_new_model(fit, vectors, work, squares):
        state.corrections += 1
        return _ask_for_a_model(fit, vectors, vectors.point, work.trial_correction)
    if fit.phase == _AT_A_TRIAL:
        stop = _judge_the_step(fit, vectors, work, squares)
    elif np.isfinite(squares):
        fill(work.region.scale, 0.0)
        _adopt(fit, vectors, work, squares)
        state.radius, state.last_predicted = np.sqrt(squares) or 1.0, np.inf
        if fit.classic:
            state.radius = 100 * _length(vectors.theta, work.region.scale) or state.radius
        stop, state.refused, state.crawl = RUNNING, False, 0
    else:
        return NO_PROGRESS
    work = _workspace_of(fit, memory)
    if stop == RUNNING:
        stop = _try_a_step(fit, vectors, work)
    if stop == NO_PROGRESS and not state.exact and not fit.in_float32 and state.crawl < _CRAWL:
        fit.phase, state.exact, state.corrections = _AT_THETA, True, 0
        return _ask_for_a_model(fit, vectors, vectors.theta, work.correction)
    return stop if stop == RUNNING else _finish(fit, vectors, work, stop)


@inlined
def levenberg_marquardt(fit: Record, memory: Floats) -> int:
    vectors, state = vectors_of(fit, memory), fit.lm
    if fit.phase == NEW:
        fit.phase, state.exact, state.corrections = _AT_THETA, False, 0
        fill(_workspace_of(fit, memory).sizes, 0.0)
        return ask(fit, PRODUCTS)
    if fit.answered:
        return _take_the_model(fit, vectors, memory)
    return DEADLINE if fit.phase == _AT_THETA else _finish(fit, vectors, _workspace_of(fit, memory), DEADLINE)
