"""A sample of one item's rows as a small table in this process, wherever the dataset lies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import GRAM, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.compiler.tree import LEVEL
from srgrad_engine.data.rows import RowSets
from srgrad_engine.evaluation.columns import columns_read, table_of
from srgrad_engine.evaluation.predict import predict
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.operators.terms import VAR
from srgrad_engine.population import Population

# Rows of weight 0 are dropped, so with weights a small sample reads so many times its rows.
_SPARE, _SMALL = 16, 1 << 16
# A density that is so many times its estimate from the neighbouring events is no feature of the data.
_SPIKE = 1e4


@dataclass(frozen=True)
class Sample:
    """An item on a sample of its rows, with the sample's values of the `columns` that it reads."""

    problem: FitProblem
    columns: dict[int, Floats]

    @classmethod
    def of(cls, one: FitProblem, columns: dict[int, Floats]) -> "Sample":
        """Put one item on a table of these columns."""
        backend = one.backend.on_table(table_of(one.backend.schema, columns))
        # Priors weigh as much against the sample as against all the rows.
        precisions = backend.rows / one.observations[0] * one.limits.precisions
        return cls(
            one.on_each(RowSets.of([range(backend.rows)]), backend).with_precisions(precisions), columns
        )

    def take(self, places: Ints) -> "Sample":
        return Sample.of(self.problem, {column: values[places] for column, values in self.columns.items()})

    @cached_property
    def features(self) -> dict[int, Floats]:
        """The values of the model's features, by column."""
        tape = self.problem.population.trees[0].tape
        return {column: self.columns[column] for column in sorted(set(map(int, tape[tape[:, 0] == VAR, 1])))}

    @property
    def target(self) -> Floats:
        schema = self.problem.backend.schema
        return self.columns[schema.columns[schema.target]]

    @cached_property
    def level(self) -> float:
        """The target's median."""
        return float(np.median(self.target))

    def residuals(self, theta: Floats) -> Floats:
        """The model's residuals, with 0 for any that is not finite."""
        loss = self.problem.loss
        # The stand-in's residuals of small counts are not centred on 0.
        head = loss.influence if loss.formula.likelihood else None
        return self._residuals(self.problem.population.at(Ragged.of_rows([theta])), head)

    @np.errstate(all="ignore")
    def residuals_of_a_level(self) -> Floats:
        """The residuals that the best constant leaves."""
        one, residual = self.problem.population, self.problem.loss.stand_in.residual
        assert residual is not None
        if self.problem.loss.stand_in.reads_theta:
            return self.target - self.level
        level = Population([LEVEL], Ragged.of_rows([np.zeros(1)]), one.rows, one.row_set)
        square, product = self.problem.backend.reduce(level, Query(residual, BY_THETA, GRAM)).values[:2]
        return self._residuals(level.at(Ragged.of_rows([np.array([-product / square])])))

    def has_a_spike(self, thetas: Floats) -> Flags:
        """Whether each density has collapsed on an event, where its likelihood grows without end."""
        copies = self.problem.copies(thetas)
        densities = predict(copies.backend, copies.population, MODEL).values.reshape(len(thetas), -1)
        return np.asarray((densities > _SPIKE * self.target).any(axis=1))

    def _residuals(self, one: Population, head: Head | None = None) -> Floats:
        residual = head or self.problem.loss.stand_in.residual
        assert residual is not None
        values = predict(self.problem.backend, one, residual).values
        return np.where(np.isfinite(values), values, 0)


def stratified(total: int, most: int, rng: np.random.Generator) -> Ints:
    """Choose at most so many of the numbers below a total, one from each of as many equal stretches."""
    if total <= most:
        return np.arange(total)
    edges = np.arange(most + 1) * total // most
    return rng.integers(edges[:-1], edges[1:])


def sample_of(problem: FitProblem, most: int, rng: np.random.Generator) -> Sample | None:
    """Sample at most so many of one item's rows. None if those have no weight."""
    backend, one, schema = problem.backend, problem.population, problem.backend.schema
    total, count = int(one.row_counts[0]), _SPARE * most if schema.weights and most < _SMALL else most
    if total > count:
        one = one.on_each(0, one.rows.at(one.row_set, stratified(total, count, rng)[None]))
    columns = columns_read(backend, one, problem.loss)
    if schema.weights:
        places = np.flatnonzero(columns[schema.columns[schema.weights]])
        if not len(places):
            return None
        places = places[stratified(len(places), most, rng)]
        columns = {column: values[places] for column, values in columns.items()}
    if problem.loss.formula.unbinned:
        tape, density = one.trees[0].tape, np.ones(len(next(iter(columns.values()))))
        weights = columns[schema.columns[schema.weights]] if schema.weights else density.copy()
        for column in set(map(int, tape[tape[:, 0] == VAR, 1])):
            density *= _density_along(columns[column], weights)
        columns[schema.columns[schema.target]] = density
    return Sample.of(problem, columns)


def _density_along(x: Floats, weights: Floats) -> Floats:
    """Estimate the density of events at each of them, from the span of about √n neighbours on each side."""
    values, places = np.unique(x, return_inverse=True)
    if len(values) < 2:
        return np.ones(len(x))
    shares, reach = np.bincount(places, weights) / weights.sum(), int(np.sqrt(len(values)))
    below = shares.cumsum() - shares / 2
    first, last = (np.clip(np.arange(len(values)) + way, 0, len(values) - 1) for way in (-reach, reach))
    density: Floats = ((below[last] - below[first]) / (values[last] - values[first]))[places]
    return density
