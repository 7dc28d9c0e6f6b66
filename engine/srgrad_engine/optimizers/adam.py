"""Adam (Kingma and Ba, 2015) over seeded minibatches, with a learning rate that falls to 0 along a cosine.

The fit's `theta` is the checkpoint with the least loss on all rows, and its `point` is where Adam stands.
"""

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inner_on_views, structure
from srgrad_engine.native.views import all_finite, copy_into, fill, vector_in
from srgrad_engine.optimizers.protocol import (
    DEADLINE,
    GRADIENT,
    MAX_ITERATIONS,
    NEW,
    SAMPLE_GRADIENT,
    VALUE,
    Vectors,
    answered_gradient,
    answered_loss,
    ask,
    clipped,
    uniform,
    vectors_of,
)

# The decays are the powers of the two betas that correct the bias. `loss` is that of the fit's theta.
ADAM_STATE = structure(rate=np.float64, decay1=np.float64, decay2=np.float64, loss=np.float64)
_STEPPING, _AT_A_CHECKPOINT, _OUT_OF_TIME = range(NEW + 1, NEW + 4)
_BETA1, _BETA2 = 0.9, 0.999
_CHECKPOINTS = 10


@inner_on_views
def adam_workspace(fit: Record) -> int:
    """The number of floats for the point before the last step, and the gradient's two running moments."""
    return int(3 * fit.size)


@inner_on_views
def sampled_place(fit: Record, draw: int) -> int:
    """The place, among the fit's rows, of one row of its next minibatch."""
    return int(uniform(fit.settings.seed, -fit.steps - 1, draw) * fit.rows)


@inner_on_views
def _step(fit: Record, vectors: Vectors, previous: Floats, mean: Floats, square: Floats) -> None:
    state, settings, point = fit.adam, fit.settings, vectors.point
    gradient = answered_gradient(fit, vectors, fit.weight * min(settings.batch_size, fit.rows) / fit.rows)
    if not all_finite(gradient):
        copy_into(point, previous)
        state.rate /= 2
        return
    copy_into(previous, point)
    state.decay1, state.decay2 = state.decay1 * _BETA1, state.decay2 * _BETA2
    reach = state.rate * (1 + np.cos(np.pi * fit.steps / settings.max_iterations)) / 2
    for index in range(fit.size):
        mean[index] = _BETA1 * mean[index] + (1 - _BETA1) * gradient[index]
        square[index] = _BETA2 * square[index] + (1 - _BETA2) * gradient[index] ** 2
        # No epsilon in the denominator: it would tie the step to the units of the loss.
        if square[index] > 0:
            move = reach * mean[index] / (1 - state.decay1) / np.sqrt(square[index] / (1 - state.decay2))
            point[index] = clipped(vectors, index, point[index] - move)
    state.rate = min(1.01 * state.rate, settings.learning_rate)


@inner_on_views
def adam(fit: Record, memory: Floats) -> int:
    """Take one turn of Adam, as `protocol.py` describes."""
    vectors = vectors_of(fit, memory)
    state = fit.adam
    size = fit.size
    most = fit.settings.max_iterations
    previous = vector_in(memory, fit.workspace, size)
    moments = vector_in(memory, fit.workspace + size, 2 * size)
    if fit.phase == NEW:
        copy_into(previous, vectors.point)
        fill(moments, 0.0)
        state.rate = fit.settings.learning_rate
        state.decay1 = 1.0
        state.decay2 = 1.0
        state.loss = fit.outer.loss
    elif fit.phase == _STEPPING:
        if fit.answered:
            _step(fit, vectors, previous, vector_in(moments, 0, size), vector_in(moments, size, size))
            fit.steps += 1
        if not fit.answered or (most - fit.steps) % (most // _CHECKPOINTS + 1) == 0:
            fit.phase = _AT_A_CHECKPOINT if fit.answered else _OUT_OF_TIME
            return ask(fit, VALUE, True)
    else:
        loss = answered_loss(fit, vectors)
        if loss < state.loss:
            copy_into(vectors.theta, vectors.point)
            state.loss = loss
        elif not np.isfinite(loss):
            copy_into(vectors.point, vectors.theta)
            copy_into(previous, vectors.theta)
            state.rate /= 2
        if fit.phase == _OUT_OF_TIME or fit.steps == most:
            return DEADLINE if fit.phase == _OUT_OF_TIME else MAX_ITERATIONS
    fit.phase = _STEPPING
    return ask(fit, SAMPLE_GRADIENT if fit.settings.batch_size < fit.rows else GRADIENT)
