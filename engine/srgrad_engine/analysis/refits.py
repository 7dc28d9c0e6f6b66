"""Fits from starts that are near their optima, as intervals and bands need them."""

import numpy as np

from srgrad_engine.analysis.fit import Fitted, Plan, method_for, roles_of
from srgrad_engine.analysis.groups import fit_each
from srgrad_engine.analysis.solve import solve
from srgrad_engine.analysis.weights import Weights
from srgrad_engine.arrays import Floats, Ragged
from srgrad_engine.backends.base import Backend
from srgrad_engine.fitting.fits import Limits, Settings, Starts
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population

_SETTINGS = Settings(max_iterations=99, tolerance=1e-8, seed=0, batch_size=1, learning_rate=1)
# What the refits of one wave may hold, in floats.
WAVE_WORDS = 1 << 22


def refit(
    backend: Backend, population: Population, loss: Loss, weights: Weights, limits: Limits, alike: bool
) -> Fitted:
    """Items are `alike` if they have the same limits."""
    method = method_for(loss, "auto", bool(limits.precisions.any()))
    size = len(population.thetas[0])
    if alike:
        one = population.take(np.zeros(1, np.int64))
        first = limits.take(np.arange(size))
        roles = np.tile(roles_of(one, loss, first.low, first.high, method), len(population))
    else:
        roles = roles_of(population, loss, limits.low, limits.high, method)
    settings = _SETTINGS if loss.residual else _SETTINGS._replace(max_iterations=1000)
    run = fit_each if alike and not population.labelled else solve
    found = run(
        backend,
        population,
        weights,
        Starts.of(limits, roles, len(population)),
        Plan(loss, method, settings, backend.deadline),
    )
    backend.deadline.check()
    return found


def copies(one: Population, limits: Limits, thetas: Floats) -> tuple[Population, Limits]:
    """The item and its limits, once at each of these thetas."""
    count, size = thetas.shape
    return one.take(np.zeros(count, np.int64), Ragged.of_rows(thetas)), limits.take(
        np.tile(np.arange(size), count)
    )
