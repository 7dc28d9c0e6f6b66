"""What every evaluation, fit and report is about: some models, their rows, a loss, and limits on theta."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import Backend, Query
from srgrad_engine.compiler.tree import NOTHING
from srgrad_engine.data.rows import RowSets
from srgrad_engine.deadline import Deadline
from srgrad_engine.limits import Limits
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population, Repeated
from srgrad_engine.weights import Weights, weigh


@dataclass(frozen=True)
class Problem:
    """A population under a loss, on the back end that holds its rows.

    `weights` are by the population's sets of rows, and `limits` are laid out as its thetas are. The methods
    that give another problem keep the three in step.
    """

    backend: Backend
    population: Population
    loss: Loss
    weights: Weights
    limits: Limits

    @staticmethod
    def unlimited(backend: Backend, population: Population, loss: Loss, weights: Weights) -> "Problem":
        """A problem without bounds or priors."""
        return Problem(backend, population, loss, weights, Limits.open(len(population.thetas.values)))

    @property
    def count(self) -> int:
        """The number of items."""
        return len(self.population)

    @property
    def thetas(self) -> Ragged:
        return self.population.thetas

    @property
    def observations(self) -> Ints:
        """For each item, the number of its rows that have a weight."""
        return self.weights.observations[self.population.row_set]

    @property
    def total_weights(self) -> Floats:
        return self.weights.total[self.population.row_set]

    @property
    def sample_sizes(self) -> Floats:
        """Each item's sample size: its total weight where that repeats rows, else its rows that have one."""
        return self.total_weights if self.loss.repeats_rows else self.observations.astype(np.float64)

    @property
    def has_priors(self) -> bool:
        return bool(np.count_nonzero(self.limits.precisions))

    @property
    def out_of_time(self) -> bool:
        """Whether the back end would answer no more."""
        return self.backend.deadline.remaining < 0

    @property
    def inside(self) -> Flags:
        """For each entry of the thetas, whether it is neither fixed nor on a bound."""
        return (self.limits.low < self.thetas.values) & (self.thetas.values < self.limits.high)

    @property
    def free(self) -> Flags:
        """For each entry of the thetas, whether a fit would move it: it is read, and is not fixed."""
        return self.population.used(self.loss.head) & (self.limits.low < self.limits.high)

    def predicting_zero(self) -> "Problem":
        """The model 0 in the place of each item, on the same rows and without limits."""
        trees, thetas = Repeated([NOTHING], self.count), Ragged.zeros(self.thetas.lengths)
        zeros = Population(trees, thetas, self.population.rows, self.population.row_set)
        return Problem.unlimited(self.backend, zeros, self.loss, self.weights)

    def reduce(self, query: Query) -> Ragged:
        """Answer a query for each item, at its theta."""
        return self.backend.reduce(self.population, query)

    def at(self, thetas: Ragged) -> Self:
        """The same items at other thetas."""
        return replace(self, population=self.population.at(thetas))

    def clipped(self) -> Self:
        """The same items, with their thetas moved inside their bounds."""
        return self.at(Ragged(np.clip(self.thetas.values, *self.limits[:2]), self.thetas.offsets))

    def under(self, loss: Loss) -> Self:
        """The same items under another loss, which their rows must suit."""
        return replace(self, loss=loss)

    def until(self, deadline: Deadline) -> Self:
        """The same items, on a back end that stops at another deadline."""
        return replace(self, backend=self.backend.until(deadline))

    def with_precisions(self, precisions: Floats) -> Self:
        """The same items, with priors of other strengths."""
        return replace(self, limits=self.limits._replace(precisions=precisions))

    def take(self, items: Ints, thetas: Ragged | None = None) -> Self:
        """Select these items, which may repeat, at their own thetas or at others.

        Every loop over items passes here, so none goes on once the work is overdue.
        """
        self.backend.deadline.check_overdue()
        limits = self.limits.take(self.thetas.places(items))
        return replace(self, population=self.population.take(items, thetas), limits=limits)

    def each(self) -> Iterator[Self]:
        """Each item as a problem of its own."""
        return map(self.take, np.arange(self.count)[:, None])

    def copies(self, thetas: Floats) -> Self:
        """Repeat the first item, once at each row of `thetas`."""
        return self.take(np.zeros(len(thetas), np.int64), Ragged.of_rows(thetas))

    def on_each(self, rows: RowSets, backend: Backend | None = None) -> Self:
        """Repeat the first item on each of these sets of rows, which may be those of another back end."""
        backend = backend or self.backend
        copies = self.take(np.zeros(len(rows), np.int64))
        population = replace(copies.population, rows=rows, row_set=np.arange(len(rows)))
        weights = weigh(backend, rows, self.loss)[0]
        return replace(copies, backend=backend, population=population, weights=weights)
