"""A problem as the optimizers take it: with the role of each parameter, and each item's restarts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.limits import Limits
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR, find_roles
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.weights import Weights


@dataclass(frozen=True)
class FitProblem(Problem):
    """A problem whose thetas are the starts of fits. `roles` are laid out as the thetas are.

    `restarts` and `ranks` are by item. A rank is the most parameters that an earlier fit has told apart.
    Items are `alike` if they are one model on many sets of rows, and may share their work.
    """

    roles: Floats
    restarts: Ints
    ranks: Ints
    alike: bool

    @classmethod
    def of(cls, problem: Problem, method: int, alike: bool = False) -> Self:
        """Pose a problem for a method, without restarts. Items that are `alike` must share their limits."""
        first = problem.take(np.zeros(1, np.int64)) if alike else problem
        roles = _roles(first.population, problem.loss, *first.limits[:2], method)
        if alike:
            roles = np.tile(roles, problem.count)
        restarts, ranks = np.zeros((2, problem.count), np.int64)
        parts = problem.backend, problem.population, problem.loss, problem.weights, problem.limits
        return cls(*parts, roles, restarts, ranks, alike)

    @property
    def is_linear(self) -> bool:
        """Whether every item has one optimum, which needs no search."""
        return not (self.roles == NONLINEAR).any()

    def with_restarts(self, restarts: Ints | int) -> Self:
        return replace(self, restarts=np.zeros_like(self.restarts) + restarts)

    def take(self, items: Ints, thetas: Ragged | None = None) -> Self:
        self.backend.deadline.check_overdue()
        entries = self.thetas.places(items)
        return replace(
            self,
            population=self.population.take(items, thetas),
            limits=self.limits.take(entries),
            roles=self.roles[entries],
            restarts=self.restarts[items],
            ranks=self.ranks[items],
        )

    def rearranged(self, population: Population, weights: Weights, entries: Ints) -> Self:
        """Pose the problem for other, alike items. Each takes the limits and roles of a row of `entries`."""
        restarts, ranks = np.zeros((2, len(entries)), np.int64)
        limits, roles = self.limits.take(entries.ravel()), self.roles[entries.ravel()]
        return type(self)(self.backend, population, self.loss, weights, limits, roles, restarts, ranks, True)

    def holding(self, held: Flags) -> Self:
        """Fix the parameters that `held` marks at their current values, in items of one size."""
        fixed, thetas = np.tile(held, self.count), self.thetas.values
        low, high, means, precisions = self.limits
        limits = Limits(
            np.where(fixed, thetas, low), np.where(fixed, thetas, high), means, precisions * ~fixed
        )
        return replace(self, limits=limits, roles=np.where(fixed, HELD, self.roles))


def _roles(population: Population, loss: Loss, low: Floats, high: Floats, method: int) -> Floats:
    """The role of each entry. To `lm`, a parameter is linear only if it is so in the residual too."""
    if population.labelled:
        written, owners = population.as_written()
        movable = np.bincount(owners, low < high).astype(np.float64)
        return np.where(low < high, _roles(written, loss, 0 * movable, movable, method)[owners], HELD)
    tapes, offsets = population.tapes()
    roles = find_roles(tapes, offsets, population.thetas.offsets, low, high)
    if loss.formula.curved and method == protocol.LM:
        roles[roles == LINEAR] = NONLINEAR
    if loss.reads_theta:
        # The size of the noise has one optimum for any model, and needs no search, as a linear parameter has.
        roles[population.read_by(loss.head) & (low < high)] = LINEAR if loss.nuisance_name else NONLINEAR
    return roles
