"""L-BFGS within bounds, for any loss.

The line search asks only for the weak Wolfe conditions, which a step across a kink can meet (Lewis and
Overton, 2013). The memory is long, since a model has few parameters and a pass over the rows is dear.

Each memory begins from the model's JᵀJ, and the first moves only the linear parameters. A memory can
mislead, and so can JᵀJ. So it starts afresh, in turn damped and not, until neither lowers the loss.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.native.jit import inner_on_views, structure
from srgrad_engine.native.views import all_finite, copy_into, matrix_in, vector_in
from srgrad_engine.optimizers.diagnosis import diagnose, flag_drift, flag_runaways, note_rank
from srgrad_engine.optimizers.linear_model import Model, System, factorise, model_in, read_model, system_in
from srgrad_engine.optimizers.preconditioner import factor_preconditioner, precondition
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    DEADLINE,
    EPSILON,
    GRADIENT,
    MAX_ITERATIONS,
    NEW,
    NO_PROGRESS,
    TRIANGLE,
    VALUE,
    Vectors,
    answered_gradient,
    answered_loss,
    ask,
    blocked,
    clipped,
    negligible,
    rounding,
    vectors_of,
)
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR

LBFGS_STATE = structure(
    # The memory: the pairs taken, the loss where it was begun, and how many memories in a row gave nothing.
    pairs=np.int64,
    first_loss=np.float64,
    idle=np.int64,
    kind=np.int64,
    # What multiplies the preconditioner, and whether its factor is that of the parameters that are now free.
    gamma=np.float64,
    factored=np.bool_,
    # Steps in a row that were within the rounding of the loss.
    flat=np.int64,
    # The loss at `landmark`, which is where the last gain of any weight ended.
    landmark_loss=np.float64,
    # The line search: the length on trial, lengths known to be too short and too long, and its best so far.
    length=np.float64,
    short=np.float64,
    long=np.float64,
    trials=np.int64,
    found=np.bool_,
)
_AT_THE_START, _MEASURING, _SEARCHING, _LOOKING_AHEAD = range(NEW + 1, NEW + 5)
# The kinds of memory.
_LINEAR_ONLY, _DAMPED, _UNDAMPED = range(3)
_MEMORY = 400
# The rounding of a loss, in units of its last place.
_NOISE = 64
_MOST_TRIALS = 60
_FLAT_STEPS = 10
# The share of the loss that a memory's first step aims at. A step of the linear parameters alone that gains
# less ends their memory.
_FIRST_GAIN = 0.1
_WEIGHTY_GAIN = 1e-6


class _Arrays(NamedTuple):
    """The workspace. A gradient has the loss after it. `free` is 1 for a parameter that may move, else 0."""

    gradient: Floats
    found_gradient: Floats
    found: Floats
    direction: Floats
    units: Floats
    free: Floats
    landmark: Floats
    amounts: Floats
    curvatures: Floats
    steps: Floats
    changes: Floats
    model: Model
    system: System


def lbfgs_workspace(sizes: Ints) -> Ints:
    return (14 + 2 * _MEMORY + 4 * sizes) * (sizes + 1)


@inner_on_views
def _arrays_of(fit: Record, memory: Floats) -> _Arrays:
    at, size, width = fit.workspace, fit.size, fit.size + 1
    pairs = at + 7 * width + 2 * _MEMORY
    return _Arrays(
        vector_in(memory, at, width),
        vector_in(memory, at + width, width),
        vector_in(memory, at + 2 * width, size),
        vector_in(memory, at + 3 * width, size),
        vector_in(memory, at + 4 * width, size),
        vector_in(memory, at + 5 * width, size),
        vector_in(memory, at + 6 * width, size),
        vector_in(memory, at + 7 * width, _MEMORY),
        vector_in(memory, at + 7 * width + _MEMORY, _MEMORY),
        matrix_in(memory, pairs, _MEMORY, size),
        matrix_in(memory, pairs + _MEMORY * size, _MEMORY, size),
        model_in(memory, pairs + 2 * _MEMORY * size, width),
        system_in(memory, pairs + 2 * _MEMORY * size + width * (width + 2), width),
    )


@inner_on_views
def _dot(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += a[index] * b[index] * weights[index]
    return total


@inner_on_views
def _add(target: Floats, amount: float, source: Floats, free: Floats) -> None:
    for index in range(len(free)):
        target[index] += amount * source[index] * free[index]


@inner_on_views
def _two_loops(own: _Arrays, pairs: int, gamma: float) -> None:
    """Multiply the direction by the inverse Hessian that the preconditioner and the pairs give."""
    held, vector, free = min(pairs, _MEMORY), own.direction, own.free
    for age in range(held):
        step = own.steps[(pairs - 1 - age) % _MEMORY]
        change = own.changes[(pairs - 1 - age) % _MEMORY]
        own.curvatures[age] = _dot(step, change, free)
        if own.curvatures[age] > 0:
            own.amounts[age] = _dot(step, vector, free) / own.curvatures[age]
            _add(vector, -own.amounts[age], change, free)
    precondition(own.system, own.units, free, vector)
    for index in range(len(vector)):
        vector[index] *= gamma
    for age in range(held - 1, -1, -1):
        step = own.steps[(pairs - 1 - age) % _MEMORY]
        change = own.changes[(pairs - 1 - age) % _MEMORY]
        if own.curvatures[age] > 0:
            _add(vector, own.amounts[age] - _dot(change, vector, free) / own.curvatures[age], step, free)


@inner_on_views
def _choose_direction(fit: Record, vectors: Vectors, own: _Arrays) -> bool:
    """False if this memory has no more to give."""
    state = fit.lbfgs
    theta = vectors.theta
    direction = own.direction
    tolerance = fit.settings.tolerance
    for index in range(fit.size):
        role = vectors.roles[index]
        movable = role == LINEAR or (role == NONLINEAR and state.kind != _LINEAR_ONLY)
        free = movable and not blocked(vectors, theta, index, -own.gradient[index])
        state.factored &= free == own.free[index]
        own.free[index], direction[index] = free, -own.gradient[index] * free
    if not state.factored:
        damped, state.factored = state.kind == _DAMPED, True
        factor_preconditioner(fit, vectors, own.model, own.free, damped, own.system, own.units)
    _two_loops(own, state.pairs, state.gamma)
    for index in range(fit.size):
        if blocked(vectors, theta, index, direction[index]):
            direction[index] = 0.0
    promise, loss = -_dot(own.gradient, direction, own.free), abs(own.gradient[-1])
    for index in range(fit.size if state.pairs == 0 else 0):
        direction[index] *= _FIRST_GAIN * (loss or 1.0) / promise
    settled = promise <= tolerance**2 * loss or (
        promise <= tolerance * loss and negligible(direction, theta, tolerance)
    )
    state.length = 1.0
    state.short = 0.0
    state.long = np.inf
    state.trials = 0
    state.found = False
    return bool(
        0 < promise < np.inf and state.flat < _FLAT_STEPS and not (settled and state.pairs > fit.size)
    )


@inner_on_views
def _expected_change(vectors: Vectors, own: _Arrays) -> float:
    expected = 0.0
    for index in range(len(vectors.theta)):
        expected += own.gradient[index] * (vectors.point[index] - vectors.theta[index])
    return expected


@inner_on_views
def _place_trial(fit: Record, vectors: Vectors, own: _Arrays) -> bool:
    """Set the point along the direction, projected on the box; false if the search has run out."""
    state = fit.lbfgs
    for index in range(fit.size):
        vectors.point[index] = clipped(
            vectors, index, vectors.theta[index] + state.length * own.direction[index]
        )
    state.trials += 1
    return bool(
        state.trials <= _MOST_TRIALS and (state.long == np.inf or _expected_change(vectors, own) != 0)
    )


@inner_on_views
def _judge_trial(fit: Record, vectors: Vectors, own: _Arrays, gradient: Floats) -> bool:
    """Keep the trial if its loss is lower, and choose the next length; true if its slope is gentler too."""
    state, before, after = fit.lbfgs, 0.0, 0.0
    for index in range(fit.size):
        before += own.gradient[index] * own.direction[index]
        if not blocked(vectors, vectors.point, index, own.direction[index]):
            after += gradient[index] * own.direction[index]
    expected = _expected_change(vectors, own)
    change = gradient[-1] - own.gradient[-1]
    lower = expected < 0 and change < 1e-4 * expected
    # Where the loss is too flat to tell, its slope still can (Hager and Zhang, 2005).
    level = abs(change) <= _NOISE * rounding(fit) * abs(own.gradient[-1]) and after <= -0.8 * before
    if all_finite(gradient) and all_finite(vectors.point) and (lower or level):
        if lower or after >= 0.9 * before:
            copy_into(own.found, vectors.point)
            copy_into(own.found_gradient, gradient)
            state.found = True
        if after >= 0.9 * before:
            return True
        state.short = state.length
    else:
        state.long = state.length
    if state.long == np.inf:
        state.length *= 4
    elif state.short == 0:
        parabola = expected / (2 * (expected - change))
        state.length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    else:
        state.length = (state.short + state.long) / 2
    return False


@inner_on_views
def _take_step(fit: Record, vectors: Vectors, own: _Arrays) -> None:
    state, loss = fit.lbfgs, own.gradient[-1]
    step = own.steps[state.pairs % _MEMORY]
    change = own.changes[state.pairs % _MEMORY]
    curvature = 0.0
    for index in range(fit.size):
        step[index] = own.found[index] - vectors.theta[index]
        change[index] = own.found_gradient[index] - own.gradient[index]
        curvature += step[index] * change[index]
    copy_into(own.direction, change)
    gamma = curvature / precondition(own.system, own.units, own.free, own.direction)
    if 0 < gamma < np.inf:
        # Across a kink the curvature is unbounded, and scaling by it would freeze every other direction.
        if state.pairs == 0 or not fit.kinks:
            state.gamma = gamma
        state.pairs += 1
    state.flat = state.flat + 1 if loss - own.found_gradient[-1] <= _NOISE * rounding(fit) * abs(loss) else 0
    if state.kind == _LINEAR_ONLY and loss - own.found_gradient[-1] < _FIRST_GAIN * abs(loss):
        state.flat = _FLAT_STEPS
    copy_into(vectors.theta, own.found)
    copy_into(own.gradient, own.found_gradient)
    fit.steps += 1
    if not state.landmark_loss - own.gradient[-1] <= _WEIGHTY_GAIN * abs(loss):
        state.landmark_loss = own.gradient[-1]
        copy_into(own.landmark, vectors.theta)


@inner_on_views
def _begin_a_memory(fit: Record, vectors: Vectors, own: _Arrays, kind: int) -> int:
    state = fit.lbfgs
    state.kind = kind
    state.pairs = 0
    state.flat = 0
    state.first_loss = own.gradient[-1]
    fit.phase, state.gamma, state.factored = _MEASURING, 1.0, False
    copy_into(vectors.point, vectors.theta)
    return ask(fit, TRIANGLE)


@inner_on_views
def _finish(fit: Record, vectors: Vectors, own: _Arrays) -> int:
    """Go as far again from the origin, where a loss with no least value is lower still."""
    for index in range(fit.size):
        vectors.point[index] = clipped(vectors, index, 2 * vectors.theta[index] - vectors.origin[index])
        # J says nothing of the loss's own parameters, so only a slope of 0 shows a plateau.
        if own.model.norms[index] == 0 and own.gradient[index] != 0:
            own.model.norms[index] = np.nan
    if not fit.kinks:
        flag_drift(vectors, own.model, own.landmark)
    diagnose(fit, vectors, own.model, True, own.system, True)
    if not own.gradient[-1] < fit.outer.loss - 1e-3 * abs(fit.outer.loss):
        return CONVERGED
    fit.phase = _LOOKING_AHEAD
    return ask(fit, VALUE)


@inner_on_views
def _go_on(fit: Record, vectors: Vectors, own: _Arrays, useful: bool) -> int:
    state = fit.lbfgs
    if fit.steps >= fit.settings.max_iterations:
        return MAX_ITERATIONS
    if fit.likelihood and 0 <= own.gradient[-1] < EPSILON * fit.weight:
        # Every row is certain, as where a line separates two classes.
        flag_runaways(fit, vectors, 0.0)
        return CONVERGED
    if useful and _choose_direction(fit, vectors, own) and _place_trial(fit, vectors, own):
        fit.phase = _SEARCHING
        return ask(fit, GRADIENT)
    least = max(_NOISE * rounding(fit), fit.settings.tolerance)
    gained = state.first_loss - own.gradient[-1] > least * abs(state.first_loss)
    state.idle = 0 if state.kind == _LINEAR_ONLY else 1 if gained else state.idle + 1
    if state.idle == 2:
        return _finish(fit, vectors, own)
    return _begin_a_memory(fit, vectors, own, _UNDAMPED if state.kind == _DAMPED else _DAMPED)


@inner_on_views
def lbfgs(fit: Record, memory: Floats) -> int:
    if fit.phase == NEW:
        fit.phase = _AT_THE_START
        return ask(fit, GRADIENT)
    if not fit.answered:
        return DEADLINE
    vectors, own = vectors_of(fit, memory), _arrays_of(fit, memory)
    if fit.phase == _MEASURING:
        read_model(fit, vectors, True, own.model)
        note_rank(fit, own.system, factorise(fit, vectors, own.model, True, own.system)[1])
        return _go_on(fit, vectors, own, True)
    if fit.phase == _LOOKING_AHEAD:
        loss = answered_loss(fit, vectors)
        if loss < own.gradient[-1] - _NOISE * EPSILON * abs(loss) or loss == 0 == own.gradient[-1]:
            flag_runaways(fit, vectors, 2.0)
        return CONVERGED
    gradient = answered_gradient(fit, vectors, fit.weight)
    if fit.phase == _AT_THE_START:
        if not all_finite(gradient):
            fit.on_a_wall = True
            return NO_PROGRESS
        copy_into(own.gradient, gradient)
        nonlinear = False
        for index in range(fit.size):
            nonlinear |= bool(vectors.roles[index] == NONLINEAR)
        fit.lbfgs.idle, fit.lbfgs.landmark_loss = 0, gradient[-1]
        copy_into(own.landmark, vectors.theta)
        return _begin_a_memory(fit, vectors, own, _LINEAR_ONLY if nonlinear else _DAMPED)
    if not _judge_trial(fit, vectors, own, gradient) and _place_trial(fit, vectors, own):
        return ask(fit, GRADIENT)
    if fit.lbfgs.found:
        _take_step(fit, vectors, own)
    return _go_on(fit, vectors, own, fit.lbfgs.found)
