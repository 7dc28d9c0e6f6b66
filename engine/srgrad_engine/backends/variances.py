"""The back end for a Gaussian likelihood with a variance to be estimated for each of several targets.

At their best variances v, the negative log-likelihood is that of one variance: their geometric mean G, with
the targets' weights. So each target's residuals are scaled by √(G/v). Their squares then add up to G times
the weight and, with the scales held still, have the right gradient. Least squares needs no other change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, Tape, runs
from srgrad_engine.backends.base import GRAM, QR, STORE, SUM, Backend, Descents, Query
from srgrad_engine.backends.lockstep import fit_in_lockstep
from srgrad_engine.backends.wrapping import Wrapping
from srgrad_engine.compiler.outputs import joined, reading
from srgrad_engine.compiler.pipeline import ALONG_DIRECTION, BY_THETA, CURVATURES
from srgrad_engine.compiler.tree import NOTHING
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.data.view import SCALE
from srgrad_engine.deadline import Deadline
from srgrad_engine.linalg.householder import triangulate
from srgrad_engine.losses.loss import Head, Loss
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import PARAM, leaf
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population, Repeated
from srgrad_engine.vector.lanes import LANES

# A variance is at least this share of its target's mean square, so that one exact fit does not hide the rest.
_ROUNDING = 1e-28


def _own_entry(schema: Schema) -> Tape:
    """Of the entries at the end of theta, one for each target, that of the row's target."""
    return tape_of(joined(schema, [leaf(PARAM, at) for at in range(-schema.outputs, 0)]))


@lru_cache(64)
def _times_own_entry(schema: Schema, head: Head) -> Head:
    return Head(np.concatenate([head.tape, _own_entry(schema), [(CODES["mul"], 0)]]))


@lru_cache(64)
def _with_scales(schema: Schema, head: Head) -> Head:
    return head.with_columns({schema.columns[SCALE]: _own_entry(schema)})


def _extended(thetas: Ragged, more: Floats, halves: int = 1) -> Ragged:
    """Append a row of `more` to each theta. If a direction follows as its second half, that gets zeros."""
    sizes, count = thetas.lengths // halves, more.shape[1]
    longer = Ragged.zeros(halves * (sizes + count))
    for half in range(halves):
        values = thetas.values[runs(thetas.offsets[:-1] + half * sizes, sizes)]
        longer.values[runs(longer.offsets[:-1] + half * (sizes + count), sizes)] = values
    longer.values[(longer.offsets[:-1] + sizes)[:, None] + np.arange(count)] = more
    return longer


def sums_by_target(backend: Backend, population: Population, head: Head) -> Floats:
    """Add up a head over each target's rows, with a row of sums for each item.

    One pass finds them all, as the derivatives by a factor for each target.
    """
    count = backend.schema.outputs
    thetas = _extended(population.thetas, np.ones((len(population), count)))
    longer = Population(population.trees, thetas, population.rows, population.row_set)
    sums = backend.reduce(longer, Query(_times_own_entry(backend.schema, head), BY_THETA, SUM))
    found: Floats = sums.values[sums.offsets[1:, None] + np.arange(-count - 1, -1)]
    return found


@dataclass
class VariancesBackend(Wrapping):
    """A `Backend` that finds each item's scales at its theta, for the heads of a `loss` that read them."""

    loss: Loss
    # The last rows that were asked about, with each set's weight and mean square for each target.
    _known: list[tuple[RowSets, Floats, Floats]] = field(default_factory=list, repr=False)

    def on_table(self, table: Table) -> Backend:
        local = self.inner.on_table(table)
        return VariancesBackend(local, self.loss) if table.schema == self.schema else local

    def _is_scaled(self, query: Query) -> bool:
        return bool(reading(query.head.tape, self.schema.columns[SCALE]).any())

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        if self._is_scaled(query):
            return Descents.none(population)
        return self.inner.descend(population, query, box, roles, settings)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        if any(map(self._is_scaled, queries.values())):
            return fit_in_lockstep(self, population, queries, fits, stop)
        return self.inner.fit(population, queries, fits, stop)

    def _weights_and_squares(self, rows: RowSets) -> tuple[Floats, Floats]:
        if not self._known or self._known[0][0] is not rows:
            sets = np.arange(len(rows))
            zeros = Population(Repeated([NOTHING], len(rows)), Ragged.zeros(0 * sets), rows, sets)
            heads = self.loss.weight, self.loss.squares.head
            weights, squares = (sums_by_target(self.inner, zeros, head) for head in heads)
            self._known[:] = [(rows, weights, np.where(squares > 0, squares / weights, 1))]
        return self._known[0][1:]

    @np.errstate(all="ignore")
    def _scales(self, population: Population) -> Floats:
        """A row of scales for each item. They are 1 where its squares are not finite."""
        weights, sizes = (of[population.row_set] for of in self._weights_and_squares(population.rows))
        variances = sums_by_target(self.inner, population, self.loss.squares.head) / weights
        logs = np.where(weights > 0, np.log(variances + _ROUNDING * sizes), 0)
        mean = (weights * logs).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        scales = np.where(weights > 0, np.exp((mean - logs) / 2), 1)
        return np.where(np.isfinite(mean), scales, 1)

    def reduce(self, population: Population, query: Query) -> Ragged:
        if not (self._is_scaled(query) and len(population)):
            return self.inner.reduce(population, query)
        thetas, halves = population.thetas, 1 + (query.derivatives == ALONG_DIRECTION)
        sizes = thetas.lengths // halves
        points = Ragged.zeros(sizes)
        points.values[:] = thetas.values[runs(thetas.offsets[:-1], sizes)]
        scales = self._scales(Population(population.trees, points, population.rows, population.row_set))
        longer = Population(
            population.trees, _extended(thetas, scales, halves), population.rows, population.row_set
        )
        answers = self.inner.reduce(longer, query._replace(head=_with_scales(self.schema, query.head)))
        if query.derivatives not in (BY_THETA, ALONG_DIRECTION, CURVATURES):
            return answers
        if query.by_cell:
            sizes = sizes - np.array([tree.spread.extra if tree.spread else 0 for tree in population.trees])
        return _without_scales(answers, query, sizes, self.schema.outputs)


def _without_scales(answers: Ragged, query: Query, sizes: Ints, count: int) -> Ragged:
    """Leave out the derivatives by the `count` scales that follow each theta of these `sizes`."""
    kinds = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    parts = []
    for items in kinds:
        own = np.arange(sizes[items[0]] + count) < sizes[items[0]]
        kept = np.append(np.tile(own, 1 + (query.derivatives == CURVATURES)), [True] * query.head.values)
        parts.append(_only(answers.take(items) if kinds[1:] else answers, query.mode, kept))
    return Ragged.joined(parts).take(np.argsort(np.concatenate(kinds))) if kinds[1:] else parts[0]


def _only(answers: Ragged, mode: int, kept: Flags) -> Ragged:
    """Cut answers, each of one or more cells, down to the outputs that are `kept`."""
    width, left = len(kept), int(kept.sum())
    if mode == STORE:
        outputs = [answers[at].reshape(width, -1)[kept].ravel() for at in range(len(answers))]
        return Ragged(np.concatenate(outputs), answers.offsets // width * left)
    if mode == SUM:
        return Ragged(answers.values.reshape(-1, width)[:, kept].ravel(), answers.offsets // width * left)
    matrices = answers.values.reshape(-1, width, width)[:, :, kept]
    if mode == GRAM:
        matrices = matrices[:, kept]
    elif mode == QR:
        columns = np.zeros((len(matrices), left, width + LANES))
        columns[:, :, :width] = matrices.mT
        matrices = triangulate(columns, width)
    return Ragged(matrices.ravel(), answers.offsets // width**2 * left**2)
