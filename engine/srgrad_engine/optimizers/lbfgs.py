"""L-BFGS within bounds, for any loss.

The line search asks only for the weak Wolfe conditions, which a step across a kink can meet (Lewis and
Overton, 2013). The memory is long, since a model has few parameters and a pass over the rows is dear.

Each memory begins from the model's JᵀJ, and the first moves only the linear parameters. A memory can
mislead, and so can JᵀJ. So it starts afresh, in turn damped and not, until neither lowers the loss.

Under a robust loss, each of many labels has a curvature of its own, which no memory could hold. There the
memories are a few steps long, and begin from the matrix of reweighted least squares.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.linalg.bordered import solve_back, solve_forward
from srgrad_engine.losses.reduction import MEAN
from srgrad_engine.native.jit import inlined, inner_on_views, structure
from srgrad_engine.native.views import all_finite, copy_into, matrix_in, vector_in
from srgrad_engine.optimizers.diagnosis import diagnose, flag_drift, flag_runaways, note_rank
from srgrad_engine.optimizers.linear_model import (
    Model,
    ask_for_a_model,
    factorise_all,
    factorise_damped,
    has_slope,
    model_in,
    model_length,
    read_model,
    scratch_of,
)
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    DEADLINE,
    EPSILON,
    GRADIENT,
    MAX_ITERATIONS,
    NEW,
    NO_PROGRESS,
    REWEIGHTED,
    VALUE,
    Vectors,
    answered_gradient,
    answered_loss,
    ask,
    blocked,
    clipped,
    has_many_labels,
    negligible,
    rounding,
    vectors_of,
)
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR

LBFGS_STATE = structure(
    # The memory: the pairs taken, the loss where it was begun, and how many memories in a row gave nothing.
    pairs=np.int64,
    first_loss=np.float64,
    first_step=np.int64,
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
    # Whether the loss is undefined at the length that is too long, and whether a search of this memory ended
    # so.
    undefined=np.bool_,
    walled=np.bool_,
)
_AT_THE_START, _MEASURING, _SEARCHING, _LOOKING_AHEAD = range(NEW + 1, NEW + 5)
# The kinds of memory.
_LINEAR_ONLY, _DAMPED, _UNDAMPED, _REWEIGHTED = range(4)
# The memory holds as many pairs of a step and a change of gradient as make so many floats each.
_REMEMBERED_FLOATS, _FEWEST_PAIRS, _MOST_PAIRS = 1 << 16, 10, 400
# The rounding of a loss, in units of its last place.
_NOISE = 64
_MOST_TRIALS = 60
_FLAT_STEPS, _REWEIGHTED_STEPS = 10, 3
# The share of the loss that a memory's first step aims at. A step of the linear parameters alone that gains
# less ends their memory.
_FIRST_GAIN = 0.1
_WEIGHTY_GAIN = 1e-6


class _Workspace(NamedTuple):
    """The arrays of L-BFGS. A gradient has the loss after it. `free` is 1 for a parameter that may move."""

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


@inlined
def _most_pairs(fit: Record) -> int:
    return int(min(max(_REMEMBERED_FLOATS // max(fit.size, 1), _FEWEST_PAIRS), _MOST_PAIRS))


@inlined
def lbfgs_workspace(fit: Record) -> int:
    """The number of floats that L-BFGS needs for this fit."""
    return int((7 + 2 * _most_pairs(fit)) * (fit.size + 1) + model_length(fit))


@inner_on_views
def _workspace_of(fit: Record, memory: Floats) -> _Workspace:
    at, size, width, most = fit.workspace, fit.size, fit.size + 1, _most_pairs(fit)
    pairs = at + 7 * width + 2 * most
    return _Workspace(
        vector_in(memory, at, width),
        vector_in(memory, at + width, width),
        vector_in(memory, at + 2 * width, size),
        vector_in(memory, at + 3 * width, size),
        vector_in(memory, at + 4 * width, size),
        vector_in(memory, at + 5 * width, size),
        vector_in(memory, at + 6 * width, size),
        vector_in(memory, at + 7 * width, most),
        vector_in(memory, at + 7 * width + most, most),
        matrix_in(memory, pairs, most, size),
        matrix_in(memory, pairs + most * size, most, size),
        model_in(fit, memory, pairs + 2 * most * size),
    )


@inner_on_views
def _factorise_preconditioner(fit: Record, memory: Floats, work: _Workspace) -> None:
    """Factorise the first guess at the Hessian: JᵀJ, which removes the units and offsets of the data.

    A parameter that J says nothing about, as the loss's own, is measured against its size. In a damped
    memory so is in part each nonlinear one, whose column may mislead far from the optimum.
    """
    vectors, scratch, model = vectors_of(fit, memory), scratch_of(fit, memory), work.model
    residual = model.norms[-1] if has_slope(model, fit.size) else 1.0
    for index in range(fit.size):
        known, theta = has_slope(model, index), vectors.theta[index]
        by_size = residual * np.sqrt(vectors.portions[index] or 1.0) / (abs(theta) or 1.0)
        work.units[index] = unit = work.free[index] / (model.norms[index] if known else by_size)
        scratch.units[index], scratch.damping[index] = unit if known else 0.0, 0.0
        effect = by_size * unit if theta else 0.0
        if fit.lbfgs.kind == _DAMPED and vectors.roles[index] != LINEAR:
            scratch.damping[index] = max(0.03, 0.1 * effect) ** 2
        elif fit.lbfgs.kind == _REWEIGHTED and vectors.roles[index] != LINEAR:
            scratch.damping[index] = (0.03 * effect) ** 2
    factorise_damped(fit, memory, model)


@inner_on_views
def _precondition(fit: Record, memory: Floats, units: Floats, vector: Floats) -> float:
    """Multiply a vector v by the inverse H of the first guess, and return vᵀHv."""
    scratch = scratch_of(fit, memory)
    for index in range(fit.size):
        scratch.solution[index] = vector[index] * scratch.units[index]
    square = solve_forward(fit.system, memory, scratch.solution)
    solve_back(fit.system, memory, scratch.solution)
    for index in range(fit.size):
        scaled = scratch.solution[index] if scratch.units[index] else vector[index] * units[index]
        square += 0.0 if scratch.units[index] else scaled**2
        vector[index] = scaled * units[index]
    return square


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
def _two_loops(fit: Record, memory: Floats, work: _Workspace) -> None:
    """Multiply the direction by the inverse Hessian that the preconditioner and the pairs give."""
    pairs, gamma = fit.lbfgs.pairs, fit.lbfgs.gamma
    held, vector, free = min(pairs, len(work.steps)), work.direction, work.free
    for age in range(held):
        step = work.steps[(pairs - 1 - age) % len(work.steps)]
        change = work.changes[(pairs - 1 - age) % len(work.steps)]
        work.curvatures[age] = _dot(step, change, free)
        if work.curvatures[age] > 0:
            work.amounts[age] = _dot(step, vector, free) / work.curvatures[age]
            _add(vector, -work.amounts[age], change, free)
    _precondition(fit, memory, work.units, vector)
    for index in range(len(vector)):
        vector[index] *= gamma
    for age in range(held - 1, -1, -1):
        step = work.steps[(pairs - 1 - age) % len(work.steps)]
        change = work.changes[(pairs - 1 - age) % len(work.steps)]
        if work.curvatures[age] > 0:
            _add(vector, work.amounts[age] - _dot(change, vector, free) / work.curvatures[age], step, free)


@inner_on_views
def _choose_direction(fit: Record, memory: Floats, work: _Workspace) -> bool:
    """Set the direction of the next line search, and say whether it is a descent that is worth trying."""
    vectors, state = vectors_of(fit, memory), fit.lbfgs
    theta = vectors.theta
    direction = work.direction
    tolerance = fit.settings.tolerance
    for index in range(fit.size):
        role = vectors.roles[index]
        movable = role == LINEAR or (role == NONLINEAR and state.kind != _LINEAR_ONLY)
        free = movable and not blocked(vectors, theta, index, -work.gradient[index])
        state.factored &= free == work.free[index]
        work.free[index], direction[index] = free, -work.gradient[index] * free
    if not state.factored:
        state.factored = True
        _factorise_preconditioner(fit, memory, work)
    _two_loops(fit, memory, work)
    for index in range(fit.size):
        if blocked(vectors, theta, index, direction[index]):
            direction[index] = 0.0
    decrease, loss = -_dot(work.gradient, direction, work.free), abs(work.gradient[-1])
    for index in range(fit.size if state.pairs == 0 and state.kind != _REWEIGHTED else 0):
        direction[index] *= _FIRST_GAIN * (loss or 1.0) / decrease
    enough = _FEWEST_PAIRS // 2 if has_many_labels(fit.size, fit.system.blocks) else fit.size
    settled = decrease <= tolerance**2 * loss or (
        decrease <= tolerance * loss and negligible(direction, theta, tolerance)
    )
    state.length = 1.0
    state.short = 0.0
    state.long = np.inf
    state.trials = 0
    state.found = state.undefined = False
    return bool(0 < decrease < np.inf and state.flat < _FLAT_STEPS and not (settled and state.pairs > enough))


@inner_on_views
def _expected_change(vectors: Vectors, work: _Workspace) -> float:
    """The change of loss that the gradient predicts from theta to the point on trial."""
    expected = 0.0
    for index in range(len(vectors.theta)):
        expected += work.gradient[index] * (vectors.point[index] - vectors.theta[index])
    return expected


@inner_on_views
def _place_trial(fit: Record, vectors: Vectors, work: _Workspace) -> bool:
    """Set the point along the direction, projected on the box; false if the search has run out."""
    state = fit.lbfgs
    for index in range(fit.size):
        vectors.point[index] = clipped(
            vectors, index, vectors.theta[index] + state.length * work.direction[index]
        )
    state.trials += 1
    return bool(
        state.trials <= _MOST_TRIALS and (state.long == np.inf or _expected_change(vectors, work) != 0)
    )


@inner_on_views
def _judge_trial(fit: Record, vectors: Vectors, work: _Workspace, gradient: Floats) -> bool:
    """Keep the trial if its loss is lower, and choose the next length; true if its slope is gentler too."""
    state, before, after = fit.lbfgs, 0.0, 0.0
    for index in range(fit.size):
        before += work.gradient[index] * work.direction[index]
        if not blocked(vectors, vectors.point, index, work.direction[index]):
            after += gradient[index] * work.direction[index]
    expected = _expected_change(vectors, work)
    change = gradient[-1] - work.gradient[-1]
    lower = expected < 0 and change < 1e-4 * expected
    # Where the loss is too flat to tell, its slope still can (Hager and Zhang, 2005).
    level = abs(change) <= _NOISE * rounding(fit) * abs(work.gradient[-1]) and after <= -0.8 * before
    if all_finite(gradient) and all_finite(vectors.point) and (lower or level):
        if lower or after >= 0.9 * before:
            copy_into(work.found, vectors.point)
            copy_into(work.found_gradient, gradient)
            state.found = True
        if after >= 0.9 * before:
            state.undefined = False
            return True
        state.short = state.length
    else:
        state.long, state.undefined = state.length, not all_finite(gradient)
    if state.long == np.inf:
        state.length *= 4
    elif state.short == 0:
        parabola = expected / (2 * (expected - change))
        state.length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    else:
        state.length = (state.short + state.long) / 2
    return False


@inner_on_views
def _take_step(fit: Record, memory: Floats, work: _Workspace) -> None:
    """Move to the best point of the line search, and remember the step."""
    vectors, state, loss = vectors_of(fit, memory), fit.lbfgs, work.gradient[-1]
    step = work.steps[state.pairs % len(work.steps)]
    change = work.changes[state.pairs % len(work.steps)]
    curvature = 0.0
    for index in range(fit.size):
        step[index] = work.found[index] - vectors.theta[index]
        change[index] = work.found_gradient[index] - work.gradient[index]
        curvature += step[index] * change[index]
    copy_into(work.direction, change)
    gamma = curvature / _precondition(fit, memory, work.units, work.direction)
    if 0 < gamma < np.inf:
        # Across a kink the curvature is unbounded, and scaling by it would freeze every other direction.
        if (state.pairs == 0 and state.kind != _REWEIGHTED) or not fit.kinks:
            state.gamma = gamma
        state.pairs += 1
    state.flat = state.flat + 1 if loss - work.found_gradient[-1] <= _NOISE * rounding(fit) * abs(loss) else 0
    if state.kind == _LINEAR_ONLY and loss - work.found_gradient[-1] < _FIRST_GAIN * abs(loss):
        state.flat = _FLAT_STEPS
    copy_into(vectors.theta, work.found)
    copy_into(work.gradient, work.found_gradient)
    fit.steps += 1
    if not state.landmark_loss - work.gradient[-1] <= _WEIGHTY_GAIN * abs(loss):
        state.landmark_loss = work.gradient[-1]
        copy_into(work.landmark, vectors.theta)


@inner_on_views
def _begin_a_memory(fit: Record, vectors: Vectors, work: _Workspace, kind: int) -> int:
    """Forget the stored pairs, and ask for the model on which a memory of this kind is preconditioned."""
    state = fit.lbfgs
    state.kind = kind
    state.pairs = 0
    state.flat = 0
    state.walled = False
    state.first_loss, state.first_step = work.gradient[-1], fit.steps
    fit.phase, state.gamma, state.factored = _MEASURING, 1.0, False
    copy_into(vectors.point, vectors.theta)
    fit.exact = fit.system.can_be_exact and kind != _REWEIGHTED
    if kind != _REWEIGHTED:
        return ask_for_a_model(fit)
    # The terms' Hessian is about twice the roots' products or, across a kink, four times.
    state.gamma = (fit.weight if fit.reduction == MEAN else 1.0) / (4 if fit.kinks else 2)
    return ask(fit, REWEIGHTED)


@inner_on_views
def _finish(fit: Record, memory: Floats, work: _Workspace) -> int:
    """Set the warnings, then ask for the loss twice as far from the origin, where a runaway's is lower."""
    vectors = vectors_of(fit, memory)
    for index in range(fit.size):
        vectors.point[index] = clipped(vectors, index, 2 * vectors.theta[index] - vectors.origin[index])
        # J says nothing of the loss's own parameters, so only a slope of 0 shows a plateau.
        if work.model.norms[index] == 0 and work.gradient[index] != 0:
            work.model.norms[index] = np.nan
    if not fit.kinks:
        flag_drift(fit, memory, work.model, work.landmark)
    # Reweighted steps creep, so they end before a runaway's column has faded.
    diagnose(fit, memory, work.model, not fit.reweighted)
    if fit.lbfgs.walled:
        # The loss falls towards the edge of its domain, and may fall further along it.
        return NO_PROGRESS
    if not work.gradient[-1] < fit.outer.loss - 1e-3 * abs(fit.outer.loss):
        return CONVERGED
    fit.phase = _LOOKING_AHEAD
    return ask(fit, VALUE)


@inner_on_views
def _go_on(fit: Record, memory: Floats, work: _Workspace, useful: bool) -> int:
    """Begin the next line search if the memory is still `useful`, and else a new memory, or finish."""
    vectors, state = vectors_of(fit, memory), fit.lbfgs
    if fit.steps >= fit.settings.max_iterations:
        return MAX_ITERATIONS
    if fit.likelihood and 0 <= work.gradient[-1] < EPSILON * fit.weight:
        # Every row is certain, as where a line separates two classes.
        flag_runaways(fit, vectors, 0.0)
        return CONVERGED
    useful &= state.kind != _REWEIGHTED or fit.steps - state.first_step < _REWEIGHTED_STEPS
    if useful and _choose_direction(fit, memory, work) and _place_trial(fit, vectors, work):
        fit.phase = _SEARCHING
        return ask(fit, GRADIENT)
    least = max(_NOISE * rounding(fit), fit.settings.tolerance)
    gained = state.first_loss - work.gradient[-1] > least * abs(state.first_loss)
    if fit.reweighted:
        going_on = gained or state.kind == _LINEAR_ONLY
        return _begin_a_memory(fit, vectors, work, _REWEIGHTED if going_on else _UNDAMPED)
    state.idle = 0 if state.kind == _LINEAR_ONLY else 1 if gained else state.idle + 1
    if state.idle == 2:
        return _finish(fit, memory, work)
    return _begin_a_memory(fit, vectors, work, _UNDAMPED if state.kind == _DAMPED else _DAMPED)


@inner_on_views
def lbfgs(fit: Record, memory: Floats) -> int:
    """Take one turn of L-BFGS, as `protocol.py` describes."""
    if fit.phase == NEW:
        fit.phase = _AT_THE_START
        return ask(fit, GRADIENT)
    if not fit.answered:
        return DEADLINE
    vectors, work = vectors_of(fit, memory), _workspace_of(fit, memory)
    if fit.phase == _MEASURING:
        read_model(fit, memory, work.model)
        if fit.lbfgs.kind != _REWEIGHTED:
            factorise_all(fit, memory, work.model)
            note_rank(fit, scratch_of(fit, memory))
        # After the reweighted memories, J itself is measured only for the warnings.
        ended = fit.reweighted and fit.lbfgs.kind == _UNDAMPED
        return _finish(fit, memory, work) if ended else _go_on(fit, memory, work, True)
    if fit.phase == _LOOKING_AHEAD:
        loss = answered_loss(fit, vectors)
        if loss < work.gradient[-1] - _NOISE * EPSILON * abs(loss) or loss == 0 == work.gradient[-1]:
            flag_runaways(fit, vectors, 2.0)
        return CONVERGED
    gradient = answered_gradient(fit, vectors, fit.weight)
    if fit.phase == _AT_THE_START:
        if not all_finite(gradient):
            fit.on_a_wall = True
            return NO_PROGRESS
        copy_into(work.gradient, gradient)
        nonlinear = False
        for index in range(fit.size):
            nonlinear |= bool(vectors.roles[index] == NONLINEAR)
        fit.lbfgs.idle, fit.lbfgs.landmark_loss = 0, gradient[-1]
        copy_into(work.landmark, vectors.theta)
        return _begin_a_memory(fit, vectors, work, _LINEAR_ONLY if nonlinear or fit.reweighted else _DAMPED)
    if not _judge_trial(fit, vectors, work, gradient) and _place_trial(fit, vectors, work):
        return ask(fit, GRADIENT)
    fit.lbfgs.walled |= fit.lbfgs.undefined
    if fit.lbfgs.found:
        _take_step(fit, memory, work)
    return _go_on(fit, memory, work, fit.lbfgs.found)
