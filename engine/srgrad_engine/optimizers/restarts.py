"""The outer state machine of a fit: it runs the method from each start, and keeps the best end."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inlined, inner_on_views, structure
from srgrad_engine.native.views import copy_into, fill
from srgrad_engine.optimizers.protocol import (
    CONVERGED,
    DEADLINE,
    FINISHED,
    LM,
    MAX_ITERATIONS,
    NEW,
    NO_PROGRESS,
    RUNNING,
    UNMEASURED,
    VALUE,
    Vectors,
    answered_loss,
    ask,
    clipped,
    has_many_labels,
    uniform,
    vectors_of,
)
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR

Method: TypeAlias = Callable[[Record, Floats], int]

# The `stage` says what the open question is about: a start, a step of the method, where the method ended, or
# a `probe` for a way on from there.
# `attempt` and `draws` count the starts, and the points tried for this one. `loss` is that of `origin`.
RESTARTS = structure(
    stage=np.int64,
    attempt=np.int64,
    draws=np.int64,
    loss=np.float64,
    stop=np.int64,
    probe=np.int64,
    probed_loss=np.float64,
)
_AT_A_START, _DESCENDING, _AT_AN_END, _PROBING = range(4)
# A parameter at 0 has no size to go by, so it is tried at each of these, with either sign.
_SIZES = 10.0 ** np.array([0, *(sign * power for power in range(2, 21, 2) for sign in (-1, 1))])
# A restart draws at most so many points to find one where the loss is finite.
_DRAWS = 16
# A fit that is allowed fewer steps than this is wanted for its speed, and gets no second descent.
_THOROUGH = 100


@inner_on_views
def _draw(fit: Record, vectors: Vectors) -> None:
    """Draw a restart: a normal step from the start, of a third to ten times each value; uniform in a box."""
    seed = fit.settings.seed
    start = vectors.start
    draw = fit.outer.attempt * _DRAWS + fit.outer.draws
    spread = 10 ** (1.5 * uniform(seed, draw, -1) - 0.5)
    for index in range(fit.size):
        low, high = vectors.low[index], vectors.high[index]
        u, v = uniform(seed, draw, 2 * index), uniform(seed, draw, 2 * index + 1)
        step = spread * (abs(start[index]) or 1.0) * np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)
        step *= vectors.roles[index] != HELD
        value = start[index] + (step if low <= start[index] + step <= high else -step)
        if not low <= value <= high and np.isfinite(high - low):
            value = low + u * (high - low)
        vectors.point[index] = clipped(vectors, index, value) if np.isfinite(value) else start[index]
    fit.outer.stage, fit.outer.draws = _AT_A_START, fit.outer.draws + 1
    ask(fit, VALUE)


@inner_on_views
def _has_gone_astray(fit: Record, vectors: Vectors) -> bool:
    """Whether a nonlinear fit ended unconverged or with warnings, and can afford a second descent."""
    astray, nonlinear = fit.stop != CONVERGED, False
    for index in range(fit.size):
        astray |= bool(vectors.best_warnings[index])
        nonlinear |= bool(vectors.roles[index] == NONLINEAR)
    affordable = fit.settings.max_iterations >= _THOROUGH and not has_many_labels(fit.size, fit.system.blocks)
    return bool(astray and nonlinear and affordable and np.isfinite(fit.loss))


@inner_on_views
def _start_again_without_projection(fit: Record, vectors: Vectors) -> None:
    """Descend again from the start, with the linear parameters treated as nonlinear.

    Solving for them forgets their starts, which may be what points to the optimum.
    """
    for index in range(fit.size):
        if vectors.roles[index] == LINEAR:
            vectors.roles[index] = NONLINEAR
    copy_into(vectors.point, vectors.start)
    fit.outer.stage, fit.classic = _AT_A_START, True
    ask(fit, VALUE)


@inner_on_views
def _next_start(fit: Record, vectors: Vectors) -> None:
    """Go on to the next restart, or to a second descent if the fit went astray, or else finish."""
    fit.outer.attempt = fit.outer.attempt + 1
    fit.outer.draws = 0
    fit.question = FINISHED
    if fit.stop == DEADLINE:
        return
    if fit.outer.attempt <= fit.restarts:
        _draw(fit, vectors)
    elif fit.method == LM and not fit.classic and _has_gone_astray(fit, vectors):
        _start_again_without_projection(fit, vectors)


@inlined
def _begin_descent(fit: Record, vectors: Vectors) -> None:
    fit.outer.stage, fit.phase, fit.on_a_wall = _DESCENDING, NEW, False
    fill(vectors.warnings, 0.0)


@inner_on_views
def _ask_a_probe(fit: Record, vectors: Vectors) -> bool:
    """Ask for the loss with the parameters displaced that are stuck at a start of 0 or on a domain's wall.

    Returns whether any was displaced.
    """
    probe, displaced = fit.outer.probe, False
    sign = 1 - 2 * (probe % 2)
    for index in range(fit.size):
        value = stuck = vectors.origin[index]
        if vectors.roles[index] != HELD and stuck == vectors.start[index] and probe < 2 * len(_SIZES):
            if stuck == 0:
                value = sign * _SIZES[probe // 2]
            elif fit.on_a_wall and probe < 2:
                value = stuck * (1 + sign * 1e-6)
        vectors.point[index] = clipped(vectors, index, value)
        displaced = displaced or abs(value - stuck) > 0
    fit.outer.stage, fit.outer.probe = _PROBING, probe + 1
    ask(fit, VALUE)
    return displaced


@inner_on_views
def _begin_probing(fit: Record, vectors: Vectors) -> None:
    """Start to probe for a way on from a descent's end, or go on to the next start."""
    outer = fit.outer
    outer.probe = 0
    outer.probed_loss = outer.loss if np.isfinite(outer.loss) else np.inf
    ended = outer.stop in (DEADLINE, MAX_ITERATIONS) or fit.steps == fit.settings.max_iterations
    if ended or not _ask_a_probe(fit, vectors):
        _next_start(fit, vectors)


@inner_on_views
def _take_probe(fit: Record, vectors: Vectors) -> None:
    """Keep the best probe in `theta`. After the last, descend from it if it beats the end."""
    outer, loss = fit.outer, answered_loss(fit, vectors)
    if loss + 1e-12 * abs(loss) < outer.probed_loss:
        outer.probed_loss = loss
        copy_into(vectors.theta, vectors.point)
    if not fit.answered:
        fit.stop, fit.question = DEADLINE, FINISHED
    elif _ask_a_probe(fit, vectors):
        return
    elif outer.probed_loss < np.inf and outer.probed_loss != outer.loss:
        outer.loss = outer.probed_loss
        copy_into(vectors.origin, vectors.theta)
        copy_into(vectors.point, vectors.theta)
        _begin_descent(fit, vectors)
    else:
        _next_start(fit, vectors)


@inner_on_views
def _take_start(fit: Record, vectors: Vectors) -> None:
    """Take the loss at a start: descend if it is finite, and else draw again or probe."""
    outer = fit.outer
    outer.loss = answered_loss(fit, vectors)
    if outer.attempt == 0:
        fit.loss, fit.stop = outer.loss, NO_PROGRESS
    copy_into(vectors.origin, vectors.point)
    copy_into(vectors.theta, vectors.point)
    fit.steps, fit.on_a_wall, outer.stop = 0, False, NO_PROGRESS
    fit.in_float32 = fit.settings.float32
    if not fit.answered:
        fit.stop, fit.question = DEADLINE if outer.attempt else UNMEASURED, FINISHED
    elif np.isfinite(outer.loss):
        _begin_descent(fit, vectors)
    elif 0 < outer.draws < _DRAWS:
        _draw(fit, vectors)
    else:
        _begin_probing(fit, vectors)


@inner_on_views
def _take_end(fit: Record, vectors: Vectors, reached: float) -> None:
    """Record a descent's end, never above its origin. One at rest in float32 goes on in float64."""
    outer = fit.outer
    if reached <= outer.loss:
        outer.loss = reached
        copy_into(vectors.origin, vectors.theta)
    if fit.in_float32 and outer.stop in (CONVERGED, NO_PROGRESS):
        fit.in_float32, outer.stop = False, MAX_ITERATIONS
        if fit.steps < fit.settings.max_iterations:
            copy_into(vectors.theta, vectors.origin)
            copy_into(vectors.point, vectors.origin)
            _begin_descent(fit, vectors)
            return
    # A later start must do better than rounding, so that equal optima leave the first in place.
    if outer.attempt == 0 or not np.isfinite(fit.loss) or outer.loss < fit.loss - 1e-13 * abs(fit.loss):
        copy_into(vectors.best, vectors.origin)
        copy_into(vectors.best_warnings, vectors.warnings)
        fit.loss, fit.iterations, fit.stop = outer.loss, fit.steps, outer.stop
    if outer.stop == DEADLINE:
        fit.stop = DEADLINE
    _begin_probing(fit, vectors)


@inlined
def _go_down(fit: Record, memory: Floats, method: Method) -> None:
    """Give the method its turn and, if it ends away from its origin, ask for the loss there."""
    vectors, outer = vectors_of(fit, memory), fit.outer
    outer.stop = method(fit, memory) if fit.settings.max_iterations else MAX_ITERATIONS
    has_moved = False
    for index in range(fit.size if outer.stop != RUNNING else 0):
        has_moved |= bool(vectors.theta[index] != vectors.origin[index])
    if has_moved:
        outer.stage = _AT_AN_END
        copy_into(vectors.point, vectors.theta)
        ask(fit, VALUE, True)
    elif outer.stop != RUNNING:
        _take_end(fit, vectors, np.nan)


@inlined
def advance(fit: Record, memory: Floats, answered: bool, method: Method) -> None:
    """Take the answer to the fit's question, or the news that time ran out, and ask the next or finish."""
    vectors, outer = vectors_of(fit, memory), fit.outer
    fit.answered, fit.evaluations = answered, fit.evaluations + 1
    if outer.stage == _AT_AN_END:
        _take_end(fit, vectors, answered_loss(fit, vectors))
    elif outer.stage == _AT_A_START:
        _take_start(fit, vectors)
    elif outer.stage == _PROBING:
        _take_probe(fit, vectors)
    # A descent that has just begun has asked nothing yet.
    while fit.question != FINISHED and outer.stage == _DESCENDING:
        _go_down(fit, memory, method)
        if fit.phase != NEW:
            return
