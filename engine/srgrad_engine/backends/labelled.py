"""The back end for models with parameters for each label. It runs them cell by cell on another back end."""

from collections.abc import Mapping, Sequence

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, runs
from srgrad_engine.backends.base import GRAM, QR, STORE, Query
from srgrad_engine.backends.cells import Cells, alike_items, cells_and_entries
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.backends.wrapping import Wrapping
from srgrad_engine.compiler.pipeline import ALONG_DIRECTION, BY_THETA, CURVATURES
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.deadline import Deadline
from srgrad_engine.linalg.householder import triangulate
from srgrad_engine.optimizers.states import FitStates
from srgrad_engine.population import Population
from srgrad_engine.vector.lanes import LANES

# What the cells of one call may hold, in floats, unless one item's need more.
_WORDS = 1 << 20
_MANY_CELLS = 256


class LabelledBackend(Wrapping):
    """A `Backend` that gives each cell its own entries of a flat theta, and adds the answers up in place."""

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        if population.labelled:
            return fit_in_lockstep(self, population, queries, fits, stop)
        return self.inner.fit(population, queries, fits, stop)

    def reduce(self, population: Population, query: Query) -> Ragged:
        plain = query._replace(by_cell=False)
        if not population.labelled:
            return self.inner.reduce(population, plain)
        if not population.row_counts.any():
            return Ragged.zeros(query.lengths(population, query.widths(population, self.schema)))
        kinds = alike_items(population)
        parts = [population.take(items) if len(kinds) > 1 else population for items in kinds]
        found = [
            self._reduce_alike(some, query) if some.labelled else self.inner.reduce(some, plain)
            for some in parts
        ]
        return Ragged.joined(found).take(np.argsort(np.concatenate(kinds))) if len(kinds) > 1 else found[0]

    @np.errstate(all="ignore")
    def _reduce_alike(self, population: Population, query: Query) -> Ragged:
        """Answer for items with the same cells, and the same places in their thetas."""
        thetas = population.thetas.values.reshape(len(population), -1)
        doubled = query.derivatives == ALONG_DIRECTION
        size = thetas.shape[1] // (1 + doubled)
        width = int(query.widths(population, self.schema)[0])
        cells, entries = cells_and_entries(self.inner, population, 0, size)
        if query.by_cell:
            return self._reduce_by_cell(cells, population.trees, thetas[:, entries], query)
        twice = np.hstack([entries, size + entries])
        value = np.tile(np.arange(width - query.head.values, width), (len(entries), 1))
        # For each cell, which of the item's outputs each of its own is.
        if query.derivatives in (BY_THETA, ALONG_DIRECTION, CURVATURES):
            outputs = np.hstack([twice if query.derivatives == CURVATURES else entries, value])
        else:
            outputs = np.tile(np.arange(width), (len(entries), 1))
        words = (outputs.size + 20 * len(entries)) * {GRAM: outputs.shape[1], QR: width}.get(query.mode, 1)
        answers, step = [], max(_WORDS // words, 1)
        for first in range(0, len(population), step):
            some = slice(first, first + step)
            on_cells = cells.population(
                population.trees[some], thetas[some][:, twice if doubled else entries]
            )
            found = self.inner.reduce(on_cells, query).values.reshape(len(thetas[some]), -1)
            answers.append(_combined(query.mode, found, outputs, width, cells).reshape(len(found), -1))
        return Ragged.of_rows(np.concatenate(answers))

    def _reduce_by_cell(self, cells: Cells, trees: Sequence[Tree], thetas: Floats, query: Query) -> Ragged:
        """Answer for each cell: few cells for all trees at once, many a tree at a time, side by side."""
        many = len(cells.rows) >= _MANY_CELLS
        parts = [slice(at, at + 1) for at in range(len(trees))] if many else [slice(None)]
        query = query._replace(by_cell=many)
        found = [
            self.inner.reduce(cells.population(trees[some], thetas[some]), query).values for some in parts
        ]
        return Ragged.of_rows(np.concatenate(found).reshape(len(trees), -1))


def _combined(mode: int, found: Floats, outputs: Ints, width: int, cells: Cells) -> Floats:
    """Combine each item's row of answers by cell into a row with the item's whole answer."""
    cell_width = outputs.shape[1]
    if mode == QR:
        columns = np.zeros((len(found), width, outputs.size + LANES))
        rows = np.arange(outputs.size).reshape(-1, cell_width, 1)
        columns[:, outputs[:, None, :], rows] = found.reshape(len(found), -1, cell_width, cell_width)
        return triangulate(columns, outputs.size)
    if mode == STORE:
        counts = cells.rows.counts
        total, firsts = int(counts.sum()), np.repeat(cells.places.spans["first"], cell_width)
        places = runs(firsts, np.repeat(counts, cell_width))
        places = cells.places.numbers[places] if len(cells.places.numbers) else places
        stored = np.zeros((len(found), width * total))
        stored[:, np.repeat(outputs.reshape(-1), np.repeat(counts, cell_width)) * total + places] = found
        return stored
    places = (outputs[:, :, None] * width + outputs[:, None, :] if mode == GRAM else outputs).reshape(-1)
    return np.array([np.bincount(places, row, width**2 if mode == GRAM else width) for row in found])
