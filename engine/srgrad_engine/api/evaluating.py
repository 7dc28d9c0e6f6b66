"""Losses and gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.work import Work, places_of, work_of
from srgrad_engine.arrays import Ragged
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.evaluation.evaluate import Evaluations, evaluate
from srgrad_engine.evaluation.explain import Cause, explain
from srgrad_engine.fitting.scale import best_scaled
from srgrad_engine.limits import Limits
from srgrad_engine.losses.loss import Loss
from srgrad_engine.problem import Problem
from srgrad_engine.validation import Items, validate
from srgrad_engine.waves import Wave


class Evaluated(NamedTuple):
    """Evaluations of `trees` at `thetas` and, by item, why some are not finite, if that was asked.

    `places` are the items' in the request.
    """

    evaluations: Evaluations
    trees: Sequence[Tree]
    thetas: Ragged
    causes: dict[int, Cause]
    places: Sequence[int] = ()


def evaluated(problem: Problem, gradient: bool, explained: bool, float32: bool = False) -> Evaluated:
    found, population, causes = evaluate(problem, gradient, float32), problem.population, {}
    for item in np.flatnonzero(~found.finite).tolist() if explained else ():
        has_a_value = math.isfinite(found.numbers[item][-1])
        causes[item] = explain(problem.backend, population, item, problem.loss.head, has_a_value)
    return Evaluated(found, population.trees, population.thetas, causes)


@dataclass(slots=True)
class _Objectives:
    """Plain evaluations, and what the first of them found that holds for any thetas."""

    loss: Loss
    gradient: bool
    size: tuple[float, int, int, int] = (0.0, 0, 0, 0)
    wave: Wave | None = None
    limits: Limits | None = None

    def at(self, thetas: Sequence[Sequence[float]]) -> Work[Evaluated] | None:
        given = Ragged.of(thetas)
        if self.wave is None or given.offsets.data != self.wave.population.thetas.offsets.data:
            return None
        places, population, weights, _ = self.wave
        limits = self.limits = self.limits or Limits.open(len(given.values))

        def run(backend: Backend) -> Iterator[tuple[Sequence[int], Evaluated]]:
            found = evaluate(
                Problem(backend, population.at(given), self.loss, weights, limits), self.gradient
            )
            yield places, Evaluated(found, population.trees, given, {}, places)

        return Work(*self.size, {}, run)


def evaluations(
    items: Items, loss: Loss, gradient: bool, explained: bool, scale: bool = False, float32: bool = False
) -> Work[Evaluated]:
    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Evaluated]:
        if plain and len(wave.positions) == len(items.trees):
            wave.population.kept, objectives.wave = {}, wave
        problem = wave.problem(backend, batch, loss)
        found = evaluated(
            problem.at(best_scaled(problem)) if scale else problem, gradient, explained, float32
        )
        return wave, found._replace(places=places_of(batch, wave))

    batch = validate(items, loss, scale=scale)
    passes = cost.EXPLAINING_PASSES if explained else cost.GRADIENT_PASSES if gradient else cost.VALUE_PASSES
    if scale:
        passes += cost.fit_passes(20 * loss.formula.curved, 1)
    numbers = len(batch.trees) + gradient * len(batch.thetas.values) * (2 if batch.cells else 1)
    plain = not (explained or scale or float32 or batch.boxes or batch.cells)
    objectives = _Objectives(loss, gradient)
    work = work_of(batch, loss, passes, numbers, answer, scale)
    objectives.size, work.again = (work.seconds, work.memory, work.numbers, work.rows), objectives.at
    return work
