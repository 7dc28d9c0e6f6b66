"""Pruning, in rounds. Each tries every single move, and then the good ones together, and takes the best."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.refits import WAVE_WORDS, refit
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.pruning.evidence import Evidence
from srgrad_engine.pruning.moves import Move, after, single_moves
from srgrad_engine.uncertainty.covariance import covariances, uses_sandwich

# The steps of least squares that a move is tried with, and those that a model gets once it is taken.
_TRIAL_STEPS, _FINAL_STEPS = 10, 40
# With this, the trees of a wave are simplified within a quarter of a second.
_WORDS_A_NODE = 64
# About how many refits a node of a tree causes, for the estimate of cost.
REFITS_A_NODE = 2


class Pruned(NamedTuple):
    """The pruned models, and their losses."""

    population: Population
    losses: Floats


class _Trial(NamedTuple):
    """A move, with the model that it leads to and the length of its description."""

    length: float
    move: Move
    tree: Tree
    theta: Floats


def _refitted(models: Problem, steps: int) -> Problem:
    return models.at(refit(models, steps=steps).thetas)


def _in_waves(models: Problem, moves: Sequence[Move]) -> Iterator[Sequence[Move]]:
    words = (fit_words(models.thetas.lengths) + _WORDS_A_NODE * models.population.nodes).tolist()
    first = held = 0
    for at, move in enumerate(moves, 1):
        held += words[move.item]
        if held > WAVE_WORDS or at == len(moves):
            models.backend.deadline.check()
            yield moves[first:at]
            first, held = at, 0


def _trials(models: Problem, evidence: Evidence, lengths: Floats, moves: Sequence[Move]) -> list[_Trial]:
    """The moves after which a description is no longer than it was, by item and from the shortest up."""
    trials = []
    for some in _in_waves(models, moves):
        items, tried = np.array([move.item for move in some]), _refitted(after(models, some), _TRIAL_STEPS)
        found, trees = evidence.take(items).lengths(tried), tried.population.trees
        for at in np.flatnonzero((found <= lengths[items]) & np.isfinite(found)).tolist():
            if trees[at].postfix != models.population.trees[some[at].item].postfix:
                trials.append(_Trial(found[at], some[at], trees[at], tried.thetas[at]))
    return sorted(trials, key=lambda trial: (trial.move.item, trial.length))


def _combined(trials: Sequence[_Trial]) -> Iterator[Move]:
    """For each item: all its good moves at once, the better three quarters of them, and so on."""
    for item, own in groupby(trials, lambda trial: trial.move.item):
        changes = [trial.move.changes[0] for trial in own]
        while len(changes) > 1:
            yield Move(item, changes)
            changes = changes[: 3 * len(changes) // 4]


def _with(models: Problem, items: Ints, trees: Sequence[Tree], thetas: Ragged) -> Problem:
    """The models, with others in place of these items."""
    population, changed = models.population, dict(zip(items.tolist(), trees, strict=True))
    values = models.thetas.values.copy()
    values[models.thetas.places(items)] = thetas.values
    all_trees = [changed.get(item, tree) for item, tree in enumerate(population.trees)]
    new = Population(all_trees, Ragged(values, models.thetas.offsets), population.rows, population.row_set)
    return replace(models, population=new)


def _polished(models: Problem, items: Ints) -> Problem:
    some = _refitted(models.take(items), _FINAL_STEPS)
    return _with(models, items, some.population.trees, some.thetas)


@np.errstate(all="ignore")
def _errors(models: Problem, evidence: Evidence, items: Ints) -> Floats:
    """The standard errors of these items, laid out as all the thetas are."""
    some, errors = models.take(items), np.zeros(len(models.thetas.values))
    variances = covariances(some, uses_sandwich(some.loss, False)).entries.variances
    errors[models.thetas.places(items)] = np.sqrt(variances * evidence.overstated[items][some.thetas.owners])
    return errors


def _simplified(fits: Problem, items: Ints) -> Problem:
    """The fits, with these items simplified and polished."""
    models = fits
    for some in _in_waves(fits, [Move(item, []) for item in items.tolist()]):
        simple = after(fits, some)
        models = _with(models, np.array([move.item for move in some]), simple.population.trees, simple.thetas)
    models = _polished(models, items)
    # A fit that rests on its own rounding errors is lost when they change.
    worse = items[Evidence.of(fits).shortfalls(models)[items] > 1]
    return _with(models, worse, [fits.population.trees[item] for item in worse], fits.thetas.take(worse))


def _rounds(models: Problem, evidence: Evidence, items: Ints) -> Iterator[Problem]:
    """The models after each round, until no move shortens any of these items."""
    lengths = np.zeros(models.count)
    while len(items):
        lengths[items] = evidence.take(items).lengths(models.take(items))
        moves = list(single_moves(models, items, _errors(models, evidence, items)))
        trials = _trials(models, evidence, lengths, moves)
        trials += _trials(models, evidence, lengths, list(_combined(trials)))
        best = {trial.move.item: trial for trial in sorted(trials, key=lambda trial: -trial.length)}
        items = np.array(list(best), np.int64)
        if best:
            thetas = Ragged.of([trial.theta for trial in best.values()])
            models = _polished(_with(models, items, [trial.tree for trial in best.values()], thetas), items)
            yield models


def prune(fits: Problem, losses: Floats, stop: Deadline) -> Pruned:
    """Prune each fit that has a finite loss. The rounds end at `stop`, with what they have reached."""
    items = np.flatnonzero(np.isfinite(losses))
    if not len(items):
        return Pruned(fits.population, losses)
    models = _simplified(fits.under(fits.loss.for_fits), items)
    evidence = Evidence.of(models)
    with suppress(DeadlineExceeded):
        for reached in _rounds(models.until(stop), evidence, items):
            models = replace(reached, backend=fits.backend)
    models = evidence.with_fewer_digits(models)
    return Pruned(models.population, evaluate(models).losses)
