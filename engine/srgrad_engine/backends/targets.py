"""The back ends for a view of a dataset with several targets. They copy no data.

Each rewrites models and heads to read the stored columns of one target. A joint view has one as the shard
for each target.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from srgrad_engine.arrays import Floats, Ragged, Records, Tape
from srgrad_engine.backends.base import Backend, Descents, Query
from srgrad_engine.backends.sharded import Answer, ShardedBackend
from srgrad_engine.backends.wrapping import Wrapping
from srgrad_engine.compiler.outputs import substituted
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.view import GIVEN_SIGMA, GIVEN_TARGET, MASKED_WEIGHTS, SCALE, WHICH, View
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.loss import Head
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import VAR, as_term, leaf, op
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population, Repeated


def viewed(backend: Backend, view: Schema) -> Backend:
    """The back end for a view of this one's dataset. One with a single target needs none."""
    if not (isinstance(view, View) and backend.schema.further):
        return backend
    targets = [_OneTarget(backend, view, number) for number in view.chosen]
    if len(targets) == 1:
        return targets[0]

    def run(works: Sequence[tuple[int, Callable[[Backend], Answer]]], deadline: Deadline) -> Iterator[Answer]:
        return (work(targets[number].until(deadline)) for number, work in works)

    return ShardedBackend(
        (backend.key, view.chosen),
        view,
        [backend.rows] * len(targets),
        run,
        backend.deadline,
        lambda table, deadline: backend.until(deadline).on_table(table),
        wave_words=backend.wave_words,
    )


@lru_cache(256)
def _stored_columns(view: View, number: int) -> dict[int, Tape]:
    """For each of a view's columns after the features, its value on one target's rows."""
    stored, (target, sigma) = view.stored, list(view.sigmas.items())[number]
    terms = {name: leaf(VAR, stored.columns[name]) for name in stored.names[len(stored.features) :]}
    y, errors = terms[target], terms[sigma] if sigma else as_term(1)
    # Only NaN, which marks a cell that was not observed, differs from itself.
    observed = op.eq(y, y)
    terms |= {WHICH: as_term(number), SCALE: as_term(1), GIVEN_TARGET: y, GIVEN_SIGMA: errors}
    terms[MASKED_WEIGHTS] = observed * terms[stored.weights] if stored.weights else observed
    terms[view.target] = op.where(observed, y, 0) if view.has_gaps else y
    if view.sigma:
        terms[view.sigma] = op.where(observed, errors, 1) if view.has_gaps else errors
    return {view.columns[name]: tape_of(terms[name]) for name in view.names[len(view.features) :]}


@lru_cache(256)
def _stored_head(view: View, number: int, head: Head) -> Head:
    return head.with_columns(_stored_columns(view, number))


@dataclass
class _OneTarget(Wrapping):
    """A `Backend` with the columns of a `view`, on the rows of the target of this `number`."""

    view: View
    number: int

    @property
    def key(self) -> Hashable:
        return self.inner.key, self.number

    @property
    def schema(self) -> Schema:
        return self.view

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        view, stored = self.view, domains.copy()
        own = view.stored.columns[list(view.sigmas)[self.number]]
        names = [view.names[column] for column in domains["column"].tolist()]
        stored["column"] = [own if name == view.target else view.stored.columns[name] for name in names]
        return self.inner.extents(rows, stored, own)

    def _query(self, query: Query) -> Query:
        return query._replace(head=_stored_head(self.view, self.number, query.head))

    def _population(self, population: Population) -> Population:
        distinct, copies = population.without_copies()
        tapes, offsets = distinct.tapes()
        if not (tapes[tapes[:, 0] == VAR, 1] >= len(self.view.features)).any():
            return population
        tapes, places = substituted(tapes, _stored_columns(self.view, self.number))
        ends = places[offsets].tolist()
        trees = [
            tree._replace(postfix=tapes[begin:end].tobytes(), cost=tree.cost // self.view.outputs)
            for tree, begin, end in zip(distinct.trees, ends, ends[1:], strict=False)
        ]
        repeated = Repeated(trees, copies) if isinstance(population.trees, Repeated) else trees
        return Population(repeated, population.thetas, population.rows, population.row_set)

    def reduce(self, population: Population, query: Query) -> Ragged:
        return self.inner.reduce(self._population(population), self._query(query))

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        return self.inner.descend(self._population(population), self._query(query), box, roles, settings)

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        stored = {question: self._query(query) for question, query in queries.items()}
        self.inner.fit(self._population(population), stored, fits, stop)
