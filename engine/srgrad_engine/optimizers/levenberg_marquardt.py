"""Levenberg-Marquardt for one fit: the policy of `trust_region.py` over the steps of `step.py`.

It works on JᵀJ, which is cheap to accumulate. When that stalls, or has lost the digits that the next
step needs, it goes on with an exact model: the QR factorisation of J.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.native.views import all_finite, copy_into, fill, vector_in
from srgrad_engine.optimizers.diagnosis import diagnose, note_rank
from srgrad_engine.optimizers.linear_model import (
    Model,
    ask_for_a_model,
    factorise_all,
    model_in,
    model_length,
    read_model,
    scratch_of,
)
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    DEADLINE,
    MAX_ITERATIONS,
    NEW,
    NO_PROGRESS,
    RUNNING,
    Vectors,
    moved,
    negligible,
    vectors_of,
)
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR
from srgrad_engine.optimizers.step import best_step
from srgrad_engine.optimizers.trust_region import (
    AT_THE_ORIGIN,
    RESIZED,
    has_nothing_to_gain,
    is_crawling,
    is_worth_correcting,
    judge_step,
    judge_trial,
    needs_correcting,
    next_scale,
    scaled_length,
)


class _Workspace(NamedTuple):
    """The arrays of `lm`. `trial` is the model at the fit's point, and `model` that at its theta.

    Each has the correction of its linear parameters. `sizes` are the largest that each parameter has had.
    """

    trial: Model
    trial_correction: Floats
    model: Model
    correction: Floats
    sizes: Floats
    scale: Floats
    step: Floats


@inlined
def lm_workspace(fit: Record) -> int:
    """The number of floats that Levenberg-Marquardt needs for this fit."""
    return int(5 * fit.size + 2 * model_length(fit))


@inlined
def _workspace_of(fit: Record, memory: Floats) -> _Workspace:
    at, size, length = fit.workspace, fit.size, fit.size + model_length(fit)
    trial, current = at + 3 * size + (not fit.swapped) * length, at + 3 * size + fit.swapped * length
    return _Workspace(
        model_in(fit, memory, trial + size),
        vector_in(memory, trial, size),
        model_in(fit, memory, current + size),
        vector_in(memory, current, size),
        vector_in(memory, at, size),
        vector_in(memory, at + size, size),
        vector_in(memory, at + 2 * size, size),
    )


@inlined
def _ask_after(fit: Record, vectors: Vectors, origin: Floats, step: Floats) -> int:
    """Ask for the model at the end of a step."""
    for index in range(fit.size):
        vectors.point[index] = moved(vectors, index, origin[index], step[index])
    return ask_for_a_model(fit)


@inlined
def _corrected_squares(fit: Record, memory: Floats, point: Floats, work: _Workspace) -> float:
    """Solve for the linear parameters' correction at the point, and return the sum of squares it leaves."""
    correction, squares = work.trial_correction, work.trial.gradient[-1]
    fill(correction, 0.0)
    if not np.isfinite(squares):
        return np.inf
    gain = best_step(fit, memory, point, work.trial, work.scale, 0.0, correction).predicted_reduction
    return float(max(squares - gain, 0.0))


@inlined
def _is_sound(vectors: Vectors, work: _Workspace) -> bool:
    """Whether the point is finite, as is every derivative there that is finite at theta."""
    sound = all_finite(vectors.point)
    for index in range(len(vectors.roles)):
        had = vectors.roles[index] != HELD and np.isfinite(work.model.norms[index])
        sound &= bool(not had or np.isfinite(work.trial.norms[index]))
    return sound


@inlined
def _move_to_the_point(fit: Record, memory: Floats, work: _Workspace) -> None:
    """Accept the trial as the fit's theta and model, and rescale the trust region there."""
    vectors, scratch = vectors_of(fit, memory), scratch_of(fit, memory)
    copy_into(vectors.theta, vectors.point)
    fit.swapped = not fit.swapped
    factorise_all(fit, memory, work.trial)
    note_rank(fit, scratch)
    if fit.phase == AT_THE_ORIGIN:
        fill(work.scale, 0.0)
    for index in range(fit.size):
        if scratch.units[index] and vectors.roles[index] == NONLINEAR:
            work.sizes[index] = size = max(work.sizes[index], abs(vectors.theta[index]))
            norm, share = work.trial.norms[index], scratch.shares[index]
            squares = fit.region.squares * vectors.portions[index]
            work.scale[index] = next_scale(work.scale[index], size, norm, share, squares, fit.classic)
    if fit.phase == AT_THE_ORIGIN and fit.classic:
        fit.region.radius = 100 * scaled_length(vectors.theta, work.scale) or fit.region.radius


@inlined
def _try_a_step(fit: Record, memory: Floats, work: _Workspace) -> int:
    """Ask for the model at the next trial point. NO_PROGRESS says that this kind of model offers none."""
    vectors, model, verdict = vectors_of(fit, memory), work.model, RESIZED
    theta, squares = vectors.theta, model.gradient[-1]
    while verdict == RESIZED:
        copy_into(work.step, work.correction)
        step = best_step(fit, memory, theta, model, work.scale, fit.region.radius, work.step)
        short = negligible(work.step, theta, fit.settings.tolerance)
        verdict = judge_step(fit, step, short, squares, scaled_length(theta, model.norms))
    if verdict == RUNNING:
        _ask_after(fit, vectors, theta, work.step)
        fit.ceiling = squares + 2 * fit.region.noise
        for index in range(fit.size):
            if vectors.roles[index] == LINEAR:
                fit.ceiling = np.inf
    return verdict


@inner_on_views
def _finish(fit: Record, memory: Floats, stop: int) -> int:
    """Apply the last correction, set the warnings, and return the final reason to stop."""
    vectors, work = vectors_of(fit, memory), _workspace_of(fit, memory)
    theta, model = vectors.theta, work.model
    if stop == NO_PROGRESS:
        copy_into(work.step, work.correction)
        whole_step = best_step(fit, memory, theta, model, work.scale, np.inf, work.step)
        if has_nothing_to_gain(fit, whole_step, model.gradient[-1]):
            stop = CONVERGED
    for index in range(fit.size):
        fit.on_a_wall |= bool(vectors.roles[index] != HELD and not np.isfinite(model.norms[index]))
        if is_worth_correcting(fit, model.gradient[-1]):
            theta[index] = moved(vectors, index, theta[index], work.correction[index])
    if stop != DEADLINE and (stop != MAX_ITERATIONS or fit.exact):
        diagnose(fit, memory, model, stop == CONVERGED)
    return stop


@inlined
def _take_the_model(fit: Record, memory: Floats) -> int:
    """Judge the point whose model has just been answered, and go on from there or from theta."""
    vectors, work = vectors_of(fit, memory), _workspace_of(fit, memory)
    read_model(fit, memory, work.trial)
    squares = _corrected_squares(fit, memory, vectors.point, work)
    if needs_correcting(fit, vectors.roles, vectors.point, work.trial_correction, work.trial.norms, squares):
        return _ask_after(fit, vectors, vectors.point, work.trial_correction)
    at_the_origin = fit.phase == AT_THE_ORIGIN
    accepted, stop = judge_trial(fit, squares if at_the_origin or _is_sound(vectors, work) else np.inf)
    if accepted:
        _move_to_the_point(fit, memory, work)
    elif at_the_origin:
        return stop
    work = _workspace_of(fit, memory)
    if stop == RUNNING:
        stop = _try_a_step(fit, memory, work)
    if (
        stop == NO_PROGRESS
        and fit.system.can_be_exact
        and not (fit.exact or fit.in_float32 or is_crawling(fit))
    ):
        fit.phase, fit.exact, fit.region.corrections = AT_THE_ORIGIN, True, 0
        return _ask_after(fit, vectors, vectors.theta, work.correction)
    return stop if stop == RUNNING else _finish(fit, memory, stop)


@inlined
def levenberg_marquardt(fit: Record, memory: Floats) -> int:
    """Take one turn of Levenberg-Marquardt, as `protocol.py` describes."""
    if fit.phase == NEW:
        fit.phase, fit.exact, fit.region.corrections = AT_THE_ORIGIN, False, 0
        fill(_workspace_of(fit, memory).sizes, 0.0)
        return ask_for_a_model(fit)
    if fit.answered:
        return _take_the_model(fit, memory)
    return DEADLINE if fit.phase == AT_THE_ORIGIN else _finish(fit, memory, DEADLINE)
