"""The step that lowers a dense or bordered linear model most, inside the bounds and a trust region."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record
from srgrad_engine.linalg.bordered import front_of, solve_back, solve_forward
from srgrad_engine.native.clock import now
from srgrad_engine.native.jit import inlined, inner_on_views
from srgrad_engine.native.views import fill, ints_in, unsigned
from srgrad_engine.optimizers.linear_model import (
    Model,
    Scratch,
    factorise_damped,
    find_slopes,
    has_slope,
    scratch_of,
)
from srgrad_engine.optimizers.protocol import Vectors, blocked, vectors_of
from srgrad_engine.optimizers.roles import LINEAR, NONLINEAR
from srgrad_engine.optimizers.trust_region import MOST_DAMPINGS, Step, next_damping, scaled_length

# A parameter whose effect is so far below its scale cannot be moved without overflow.
_LEAST_EFFECT = 1e-30
# Up to so many parameters of a front meet their bounds one at a time, and more do so all at once.
_ONE_AT_A_TIME = 100


@inlined
def _is_late(fit: Record) -> bool:
    """Whether the time has run out, which only the factor of a wide border is slow enough to make matter."""
    return bool(fit.system.border > _ONE_AT_A_TIME and now() > fit.stop_at)


@inlined
def _choose_free(
    fit: Record, memory: Floats, theta: Floats, model: Model, scale: Floats, radius: float, step: Floats
) -> bool:
    """Mark the parameters that may move, by giving each its unit in the scratch, and say whether any may."""
    vectors, scratch = vectors_of(fit, memory), scratch_of(fit, memory)
    has_slopes = any_free = False
    for index in range(fit.size):
        role, norm = vectors.roles[index], model.norms[index]
        free = role == LINEAR or (role == NONLINEAR and radius > 0 and norm >= _LEAST_EFFECT * scale[index])
        free = free and has_slope(model, index)
        if free and not vectors.low[index] < theta[index] < vectors.high[index] and step[index] == 0:
            if not has_slopes:
                find_slopes(fit, memory, model, step, scratch.slopes)
            has_slopes, free = True, not blocked(vectors, theta, index, -scratch.slopes[index])
        fit.factored &= free == (scratch.units[index] != 0)
        scratch.units[index], any_free = 1 / norm if free else 0.0, any_free or free
    return any_free


@inlined
def _hold_the_rest(fit: Record, memory: Floats, model: Model, step: Floats) -> float:
    """Find the slopes once the parameters that are not free have taken their steps, and return their gain."""
    scratch, any_held, gain = scratch_of(fit, memory), False, 0.0
    held = scratch.solution
    for index in range(fit.size):
        held[index] = 0.0 if scratch.units[index] else step[index]
        scratch.slopes[index] = model.gradient[index]
        any_held |= bool(held[index] != 0)
    if any_held:
        find_slopes(fit, memory, model, held, scratch.slopes)
    for index in range(fit.size if any_held else 0):
        gain -= held[index] * (model.gradient[index] + scratch.slopes[index]) if held[index] else 0.0
    return gain


@inlined
def _solve_within(fit: Record, memory: Floats, model: Model, scale: Floats, radius: float) -> Step:
    """Damp the free parameters' `solution` until it is about as long as the radius."""
    scratch, roles = scratch_of(fit, memory), vectors_of(fit, memory).roles
    units, solution, pull = scratch.units, scratch.solution, scratch.spare
    damping = most = 0.0
    for attempt in range(MOST_DAMPINGS):
        for index in range(fit.size):
            restrained = damping and units[index] and roles[index] == NONLINEAR
            scratch.damping[index] = damping * (scale[index] * units[index]) ** 2 if restrained else 0.0
            solution[index] = -scratch.slopes[index] * units[index] if units[index] else 0.0
        if damping or not fit.factored:
            factorise_damped(fit, memory, model)
        gain = solve_forward(fit.system, memory, solution)
        solve_back(fit.system, memory, solution)
        square = by_ridge = 0.0
        for index in range(fit.size):
            weight = scale[index] * units[index] if units[index] and roles[index] == NONLINEAR else 0.0
            square += (weight * solution[index]) ** 2
            by_ridge += 0.0 if fit.exact else fit.ridge * solution[index] ** 2
            pull[index] = weight**2 * solution[index]
        most, length = most or gain, np.sqrt(square)
        if length <= radius or attempt == MOST_DAMPINGS - 1 or _is_late(fit):
            break
        following = next_damping(radius, damping, length, solve_forward(fit.system, memory, pull), most)
        if following == damping:
            break
        damping = following
    return Step(damping == 0, length, gain + damping * square + by_ridge, by_ridge)


@inlined
def _move_to_a_bound(vectors: Vectors, theta: Floats, scratch: Scratch, entries: Ints, step: Floats) -> bool:
    """Move these entries of the step towards the solution. The first to meet a bound is no longer free."""
    share, stopped, wall = 1.0, -1, 0.0
    for entry in entries:
        index = unsigned(entry)
        wanted = scratch.solution[index] * scratch.units[index]
        allowed = min(max(wanted, vectors.low[index] - theta[index]), vectors.high[index] - theta[index])
        crosses = scratch.units[index] and abs(allowed - wanted) > 0
        if crosses and (allowed - step[index]) / (wanted - step[index]) <= share:
            share, stopped, wall = (allowed - step[index]) / (wanted - step[index]), entry, allowed
    for entry in entries:
        index = unsigned(entry)
        if scratch.units[index]:
            wanted = scratch.solution[index] * scratch.units[index]
            step[index] = wanted if stopped < 0 else (1 - share) * step[index] + share * wanted
    if stopped >= 0:
        step[stopped], scratch.units[stopped] = wall, 0.0
    return stopped >= 0


@inner_on_views
def best_step(
    fit: Record, memory: Floats, theta: Floats, model: Model, scale: Floats, radius: float, step: Floats
) -> Step:
    """Improve a `step` from theta that is inside the bounds. With radius 0, only linear parameters move.

    A step's length is that of `scale` times its nonlinear entries. A parameter that meets a bound stays on
    it, and the rest are solved again.
    """
    vectors, scratch = vectors_of(fit, memory), scratch_of(fit, memory)
    found = Step(True, 0.0, 0.0, 0.0)
    unsolved = _choose_free(fit, memory, theta, model, scale, radius, step) or radius > 0
    while unsolved:
        held_gain = _hold_the_rest(fit, memory, model, step)
        free = _solve_within(fit, memory, model, scale, radius)
        unsolved = False
        for index in range(0 if fit.has_bounds else fit.size):
            step[index] = (
                scratch.solution[index] * scratch.units[index] if scratch.units[index] else step[index]
            )
        for number in range(fit.system.blocks + 1 if fit.has_bounds else 0):
            rows, columns = front_of(fit.system, memory, number)
            together = max(len(rows), 1) if len(rows) <= _ONE_AT_A_TIME else 1
            for first in range(0, len(rows), together):
                unsolved |= _move_to_a_bound(vectors, theta, scratch, ints_in(columns, first, together), step)
        if unsolved and _is_late(fit):
            fill(scratch.units, 0.0)
        fit.factored &= not unsolved
        predicted = held_gain + free.predicted_reduction
        found = Step(free.whole, scaled_length(step, scale), predicted, free.by_ridge)
    return found
