"""Losses and gradients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.work import Work, work_of
from srgrad_engine.arrays import Ragged
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.evaluation.evaluate import Evaluations, evaluate
from srgrad_engine.evaluation.explain import Cause, explain
from srgrad_engine.fitting.scale import best_scaled
from srgrad_engine.losses.loss import Loss
from srgrad_engine.problem import Problem
from srgrad_engine.validation import Items, validate
from srgrad_engine.waves import Wave


class Evaluated(NamedTuple):
    """Evaluations of `trees` at `thetas` and, by item, why some are not finite, if that was asked."""

    evaluations: Evaluations
    trees: Sequence[Tree]
    thetas: Ragged
    causes: dict[int, Cause]


def evaluated(problem: Problem, gradient: bool, explained: bool, float32: bool = False) -> Evaluated:
    found, population, causes = evaluate(problem, gradient, float32), problem.population, {}
    for item in np.flatnonzero(~found.finite).tolist() if explained else ():
        has_a_value = math.isfinite(found.numbers[item][-1])
        causes[item] = explain(problem.backend, population, item, problem.loss.head, has_a_value)
    return Evaluated(found, population.trees, population.thetas, causes)


def evaluations(
    items: Items, loss: Loss, gradient: bool, explained: bool, scale: bool = False, float32: bool = False
) -> Work[Evaluated]:
    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Evaluated]:
        problem = wave.problem(backend, batch, loss)
        problem = problem.at(best_scaled(problem)) if scale else problem
        return wave, evaluated(problem, gradient, explained, float32)

    batch = validate(items, loss, scale=scale)
    passes = cost.EXPLAINING_PASSES if explained else cost.GRADIENT_PASSES if gradient else cost.VALUE_PASSES
    if scale:
        passes += cost.fit_passes(20 * loss.formula.curved, 1)
    numbers = len(batch.trees) + gradient * len(batch.thetas.values) * (2 if batch.cells else 1)
    return work_of(batch, loss, passes, numbers, answer, scale)
