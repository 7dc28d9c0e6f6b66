"""Confidence intervals of the entries of theta and of derived quantities, by any of three methods."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.derived import Quantity
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.bootstrap import percentiles, resampled_thetas
from srgrad_engine.uncertainty.covariance import Errors
from srgrad_engine.uncertainty.goodness import quantiles
from srgrad_engine.uncertainty.profile import Profiler

# A value with one of these warnings may lack a standard error, and still have an interval.
_REFITTED = 0, protocol.AT_BOUND, protocol.NOT_SMOOTH


class Uncertainty(NamedTuple):
    """How to find errors and intervals, and of which `derived` quantities beside theta's entries.

    The `method` is "wald", "profile" or "bootstrap".
    """

    confidence: float
    sandwich: bool = False
    method: str = "wald"
    resamples: int = 0
    seed: int = 0
    derived: Mapping[str, Tree] = {}

    def require_possible(self, loss: Loss) -> None:
        if self.method == "profile" and not (loss.residual or loss.formula.likelihood):
            raise InvalidRequest(
                f'a profile needs least squares or a likelihood, which {loss.name} is not; use "bootstrap"'
            )


class Estimates(NamedTuple):
    """Some values, each with its item, its standard error, a row of two ends, and why any of those is NaN."""

    values: Floats
    owners: Ints
    standard_errors: Floats
    intervals: Floats
    warnings: Floats

    @classmethod
    def by_wald(
        cls, loss: Loss, values: Floats, owners: Ints, errors: Errors, freedoms: Floats, confidence: float
    ) -> "Estimates":
        """`freedoms` are by item."""
        deviations = np.sqrt(errors.variances)
        own = np.where(np.isnan(errors.freedoms), freedoms[owners], errors.freedoms)
        reach = deviations * quantiles(loss, own, confidence)
        return cls(
            values, owners, deviations, np.column_stack([values - reach, values + reach]), errors.warnings
        )

    def rows_of(self, item: int) -> Ints:
        return np.arange(*self.owners.searchsorted([item, item + 1]))

    def wanted(self, rows: Ints) -> Ints:
        """Those of the `rows` that may have an interval."""
        return rows[np.isin(self.warnings[rows], _REFITTED)]


def find_by_refits(
    problem: Problem,
    asked: Uncertainty,
    freedoms: Floats,
    entries: Estimates,
    derived: list[tuple[Quantity, Estimates]],
) -> None:
    """Put the profile's or the bootstrap's intervals in the place of Wald's."""
    everything = [entries, *(estimates for _, estimates in derived)]
    for estimates in everything:
        estimates.intervals[:] = np.nan
    items = np.concatenate([some.owners[np.isin(some.warnings, _REFITTED)] for some in everything])
    for item in np.unique(items).tolist():
        one, own, first = problem.take(np.array([item])), entries.rows_of(item), problem.thetas.offsets[item]
        wanted = entries.wanted(own)
        instances = [
            (*pair, row) for pair in derived for row in pair[1].wanted(pair[1].rows_of(item)).tolist()
        ]
        if asked.method == "profile":
            profiler = Profiler(one, freedoms[item], asked.confidence)
            ends = profiler.of_entries(np.isin(own, wanted), entries.standard_errors[own])
            for quantity, found, row in instances:
                places, error = quantity.places[row] - first, found.standard_errors[row]
                found.intervals[row] = profiler.of_a_quantity(quantity, row, places, error)
        else:
            thetas = resampled_thetas(one, asked.resamples, asked.seed)
            ends = percentiles(thetas, asked.resamples, asked.confidence)
            for quantity, found, row in instances if len(thetas) else ():
                values = quantity.at(one.backend, thetas[:, quantity.places[row] - first])[0]
                found.intervals[row] = percentiles(values[:, None], asked.resamples, asked.confidence)
        entries.intervals[wanted] = ends[wanted - first]
    for estimates in everything:
        estimates.warnings[np.isnan(estimates.intervals).any(axis=1) & (estimates.warnings == 0)] = (
            protocol.NO_END
        )
