"""What the rows say of a model: how far it falls short of a fit, and the length of its description."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.dynamics import dynamics_in
from srgrad_engine.compiler.graph import SQUARE
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.evaluation.curvature import hessian_diagonals
from srgrad_engine.evaluation.evaluate import penalties
from srgrad_engine.losses.loss import Head
from srgrad_engine.losses.reduction import TOTAL
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.description_length import description_lengths

# Residuals below this share of the target are rounding. A system's may be so many times its tolerance.
_ROUNDING, _INTEGRATION_ERROR = 1e-13, 30
# A model is clearly worse than the fit if a right one would fall so far short in only this share of samples.
_CHANCE = 0.001
# However few rows carry the loss, they count as at least so many, and as this share of all.
_FEWEST_ROWS, _LEAST_SHARE = 120, 0.03
# Residuals below this share are taken for the rounding of saved digits, and may count as fewer rows.
_SAVED_DIGITS, _FEWEST_SAVED_ROWS = 1e-4, 30


def _sums(problem: Problem, head: Head) -> Floats:
    return problem.reduce(Query(head, VALUE_ONLY, SUM)).values


def _free_counts(problem: Problem) -> Floats:
    return np.asarray(np.bincount(problem.thetas.owners, problem.free, problem.count), np.float64)


class Evidence(NamedTuple):
    """Of each fit: the sum of its loss's terms, what its priors add, and how many parameters are free.

    Unless the loss is a likelihood, a model with the sum S has `weight`·ln S as its negative log-likelihood,
    in which an S below the `floor` counts as that. `overstated` is by how much the rows outnumber those that
    count.
    """

    sums: Floats
    penalties: Floats
    parameters: Floats
    weight: Floats
    floor: Floats
    overstated: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, fits: Problem) -> "Evidence":
        loss, population, rows = fits.loss, fits.population, fits.observations.astype(np.float64)
        whole = np.nan_to_num(abs(_sums(fits.predicting_zero(), loss.head)), posinf=0)
        sums, counted, rounding = _sums(fits, loss.head), rows, np.full(fits.count, _ROUNDING)
        # A loss with kinks grows as the residuals do, and any other as their squares.
        degree = 1 if loss.formula.kinks else 2
        if not (loss.formula.likelihood or loss.formula.variances):
            # Where a few rows hold most of the loss, it varies as that of a smaller sample does.
            squares = _sums(fits, Head(np.concatenate([loss.head.tape, [(SQUARE, 0)]])))
            fewest = np.where(sums < _SAVED_DIGITS**degree * whole, _FEWEST_SAVED_ROWS, _FEWEST_ROWS)
            counted = np.fmin(
                rows, np.maximum(3 * sums**2 / squares, np.maximum(fewest, _LEAST_SHARE * rows))
            )
        if population.systems.any():
            rounding[population.systems] = _INTEGRATION_ERROR * dynamics_in(fits.backend).integration.accuracy
        floor = rounding**degree * whole + 1e-300
        return cls(sums, penalties(fits), _free_counts(fits), counted / degree, floor, rows / counted)

    def take(self, items: Ints) -> "Evidence":
        return Evidence._make(column[items] for column in self)

    @np.errstate(all="ignore")
    def shortfalls(self, models: Problem, sums: Floats | None = None) -> Floats:
        """By how many nats each model is less likely than its fit."""
        sums = _sums(models, models.loss.head) if sums is None else sums
        rise = sums - self.sums
        if not models.loss.formula.likelihood:
            ratios = np.maximum(sums, self.floor) / np.maximum(self.sums, self.floor)
            # A custom loss may be negative, and then only its order means anything.
            rise = np.where(self.sums < 0, np.where(rise > 0, np.inf, 0), self.weight * np.log(ratios))
        return np.where(np.isfinite(sums), rise + penalties(models) - self.penalties, np.inf)

    @np.errstate(all="ignore")
    def information(self, models: Problem, sums: Floats) -> Floats:
        """The diagonal of each model's Fisher information."""
        loss = models.loss
        curvatures = hessian_diagonals(models, loss.informative, TOTAL, ())[0]
        if loss.formula.likelihood:
            return curvatures
        return curvatures * (self.weight / np.maximum(sums, self.floor))[models.thetas.owners]

    def lengths(self, models: Problem) -> Floats:
        """Each model's description length, up to a constant; infinite if it is clearly worse than its fit."""
        sums = _sums(models, models.loss.head)
        shortfalls, lengths = self.shortfalls(models, sums), np.full(models.count, np.inf)
        dropped = np.maximum(self.parameters - _free_counts(models), 1)
        if len(items := np.flatnonzero(shortfalls <= chdtri(dropped, _CHANCE) / 2)):
            some = models.take(items)
            information = self.take(items).information(some, sums[items])
            lengths[items] = shortfalls[items] + description_lengths(
                some, some.free, information, sums[items]
            )
        return np.where(np.isnan(lengths), np.inf, lengths)

    def with_fewer_digits(self, models: Problem) -> Problem:
        """Round each parameter to the digits that the rows determine, where that costs next to nothing."""
        thetas = models.thetas
        with np.errstate(all="ignore"):
            information = self.information(models, _sums(models, models.loss.head))
            digits = np.ceil(np.log10(abs(thetas.values) * np.sqrt(information))) + 2
        digits = np.where(models.inside & np.isfinite(digits), np.clip(digits, 4, 17), 17).astype(np.int64)
        pairs = zip(thetas.values.tolist(), digits.tolist(), strict=True)
        rounded = models.at(
            Ragged(np.array([float(f"{value:.{count}g}") for value, count in pairs]), thetas.offsets)
        ).clipped()
        harmless = self.shortfalls(rounded) <= self.shortfalls(models) + 0.1
        return models.at(
            Ragged(np.where(harmless[thetas.owners], rounded.thetas.values, thetas.values), thetas.offsets)
        )
