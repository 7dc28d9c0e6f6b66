"""From a batch to populations: a wave of items at a time, so that memory is bounded for any number."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, offsets_of
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.compiler.tree import POSTFIX
from srgrad_engine.data.choices import RowChoice, listed_count, rows_of
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import Refusal
from srgrad_engine.losses.loss import Loss
from srgrad_engine.lru import Lru
from srgrad_engine.mixtures import highest_in_a_mixture
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.validation import Batch
from srgrad_engine.weights import Weights, weigh

NO_SET = -1
# All of a dataset's rows and their weight, for so many pairs of a dataset and a loss's domains.
_whole_datasets: Lru[tuple[RowSets, Weights]] = Lru(1024)


class Wave(NamedTuple):
    """Some items of a batch, by their `positions` in it. `held_out` is each one's validation set, if any."""

    positions: Sequence[int]
    population: Population
    weights: Weights
    held_out: Ints | None = None

    def problem(self, backend: Backend, batch: Batch, loss: Loss) -> Problem:
        """The wave's items under a loss, with the limits that they have in the batch."""
        problem = Problem.unlimited(backend, self.population, loss, self.weights)
        offsets = problem.thetas.offsets
        for item, position in enumerate(self.positions if batch.boxes else ()):
            for vector, values in zip(
                problem.limits, zip(*batch.boxes.get(position, ()), strict=True), strict=False
            ):
                vector[offsets[item] : offsets[item + 1]] = values
        if loss.nuisance_name:
            (low, high, *_), last = problem.limits, offsets[1:] - 1
            low[last] = np.minimum(np.maximum(low[last], 0), high[last])
        for item, tree in enumerate(self.population.trees if loss.formula.unbinned else ()):
            low, high, *_ = (vector[offsets[item] :] for vector in problem.limits)
            for index, highest in highest_in_a_mixture(tree.postfix).items():
                if (low[index], high[index]) == (-np.inf, np.inf):
                    low[index], high[index] = 0, highest
        return problem

    def take(self, items: Ints) -> "Wave":
        positions = [self.positions[item] for item in items.tolist()]
        held_out = None if self.held_out is None else self.held_out[items]
        return Wave(positions, self.population.take(items), self.weights, held_out)


def waves(backend: Backend, batch: Batch, loss: Loss | None, matrices: bool = False) -> Iterator[Wave]:
    """With `matrices`, each item needs room for some. One whose own rows do not suit the loss is refused."""
    split = batch.split
    shared = (
        _shared_rows(backend, split.rows, split.held_out, loss)
        if len(batch.splits) < max(len(batch.trees), 1)
        else None
    )
    for positions in _cuts(batch, matrices, backend.wave_words):
        trees = batch.trees[positions.start : positions.stop]
        thetas = batch.thetas if len(trees) == len(batch.trees) else batch.thetas.part(positions)
        if shared and not batch.splits:
            population = Population(trees, thetas, shared[0], np.zeros(len(trees), np.int64))
            yield Wave(
                positions, population, shared[1], None if split.held_out is None else population.row_set + 1
            )
            continue
        numbers: dict[RowChoice, int] = {}
        splits = [batch.splits.get(position, split) for position in positions]
        sets = {
            id(own): [NO_SET if rows is None else numbers.setdefault(rows, len(numbers)) for rows in own]
            for own in {id(own): own for own in splits}.values()
        }
        row_set, held_out = np.array([sets[id(own)] for own in splits]).T.copy()
        rows = RowSets.of([rows_of(choice, backend.deadline) for choice in numbers])
        weights, refusals = weigh(backend, rows, loss)
        population = Population(trees, thetas, rows, row_set)
        wave = Wave(positions, population, weights, held_out if (held_out != NO_SET).any() else None)
        if refusals:
            wave = _without(wave, refusals, batch)
        if wave.positions:
            yield wave


def _shared_rows(
    backend: Backend, rows: RowChoice, held_out: RowChoice | None, loss: Loss | None
) -> tuple[RowSets, Weights]:
    key = (backend.key, loss and loss.domains) if held_out is None and rows == range(backend.rows) else None
    if key and (known := _whole_datasets.get(key)):
        return known
    sets = RowSets.of(
        [rows_of(choice, backend.deadline) for choice in (rows, held_out) if choice is not None]
    )
    weights, refusals = weigh(backend, sets, loss)
    if refusals:
        raise refusals.pop(min(refusals))
    if key:
        _whole_datasets.put(key, (sets, weights), 1)
    return sets, weights


def _without(wave: Wave, refusals: dict[int, Refusal], batch: Batch) -> Wave:
    """The items none of whose row sets is refused."""
    row_set, sound = wave.population.row_set, []
    for item, position in enumerate(wave.positions):
        held_out = NO_SET if wave.held_out is None else wave.held_out[item]
        if refusal := refusals.get(row_set[item]) or refusals.get(held_out):
            batch.refusals[batch.places[position]] = refusal
        else:
            sound.append(item)
    return wave.take(np.array(sound, np.int64))


def _cuts(batch: Batch, matrices: bool, most: int) -> list[range]:
    """A wave's words are its programs, optimizers' arrays, matrices and the items' own row lists."""
    lengths = list(map(len, map(POSTFIX, batch.trees)))
    if not (matrices or batch.splits) and 0 < sum(lengths) <= most - len(batch.thetas.values):
        return [range(len(lengths))]
    sizes = batch.thetas.lengths
    words = sizes + np.array(lengths, np.int64) + matrices * fit_words(sizes)
    for position, split in batch.splits.items():
        words[position] += listed_count(split.rows) + listed_count(split.held_out or ())
    ends, cuts, first = offsets_of(words), [], 0
    while first < len(words):
        cuts.append(range(first, max(int(ends.searchsorted(ends[first] + most, "right")) - 1, first + 1)))
        first = cuts[-1].stop
    return cuts
