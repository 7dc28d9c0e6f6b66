"""Confidence and prediction bands of a fitted model, by the delta method."""

from typing import NamedTuple

import numpy as np
from scipy import special

from srgrad_engine.arrays import Floats, in_parts
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.variances import sums_by_target
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import InvalidTheta
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import by_row, column_values, predict, stretches
from srgrad_engine.fitting.refits import refit
from srgrad_engine.losses.loss import MODEL, Loss
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.covariance import estimate, uses_sandwich
from srgrad_engine.uncertainty.dense import DenseMatrices, along
from srgrad_engine.uncertainty.goodness import Goodness, goodness_of_fit, quantiles
from srgrad_engine.uncertainty.targets import satterthwaite

# Two thetas whose predictions differ by less than this share are one optimum and its rounding.
_ROUNDING = 1e-7
# A count with less dispersion than this is taken for Poisson's.
_LEAST_DISPERSION = 1e-7


class Bands(NamedTuple):
    """Confidence and prediction bands: a row of two ends for each prediction, NaN if undetermined.

    They are on the scale of the data, as the `means` are, which are there if the model's value is not.
    """

    confidence: Floats
    prediction: Floats
    goodness: Goodness
    means: Floats | None = None


@np.errstate(all="ignore")
def bands(
    one: Problem,
    confidence: float,
    new: Backend | None,
) -> Bands:
    """Compute one item's bands, on the rows that it was fitted to or on all those of a `new` back end.

    Raises InvalidTheta unless the item's theta is at an optimum.
    """
    backend, fitted, loss = one.backend, one.population, one.loss
    matrices = DenseMatrices(one)
    found = estimate(one, uses_sandwich(loss, False), matrices)
    goodness = goodness_of_fit(one, found.ranks)
    if found.ranks[0] > 0 and np.isfinite(matrices.roots.values * found.multiples).all():
        _require_an_optimum(one, int(found.ranks[0]), goodness)
    theta, free = one.thetas.values, one.inside
    flat, root = (matrix.values.reshape(len(theta), len(theta)) for matrix in (matrices.flat, matrices.roots))
    root = root * np.sqrt(found.multiples)
    shown = fitted.on_each(0, RowSets.of([range(new.rows)])) if new else fitted
    parts = stretches(shown, len(theta) + 1)
    values = [np.empty(0)]
    variances = [np.empty(0)]
    shares = [np.empty((0, loss.schema.outputs + 1))]
    for part in range(len(parts)):
        outputs = by_row(new or backend, shown.on_each(0, RowSets.of([parts[part]])), MODEL, BY_THETA)
        slopes = np.where(free, outputs[:-1].T, 0)
        values.append(outputs[-1])
        variances.append(along(slopes, matrices.scale, root, flat))
        if found.by_target:
            shares.append((np.tensordot(slopes, found.by_target.roots, 1) ** 2).sum(axis=2))
    centres, of_the_fit = np.concatenate(values), np.concatenate(variances)
    dof, dof_with_noise, variance = goodness.dof, goodness.dof, found.noise
    if loss.formula.variances:
        which = column_values(new or backend, shown, len(loss.schema.features)).values.astype(np.int64)
        left = sums_by_target(backend, fitted, loss.observation)[0] * goodness.dof / one.observations
        left = found.by_target.freedoms[0, :-1] if found.by_target else left
        squares = sums_by_target(backend, fitted, loss.squares.head)[0]
        variance = np.where(np.isfinite(left), squares / left, np.nan)[which]
    noise = _noise(backend, fitted, loss, variance, new)
    if found.by_target:
        by_target, freedoms = np.concatenate(shares), found.by_target.freedoms
        dof = satterthwaite(by_target, freedoms)
        by_target[np.arange(len(which)), which] += noise
        dof_with_noise = satterthwaite(by_target, freedoms)
    sides = quantiles(loss, dof, confidence)[:, None] * [-1, 1]
    of_the_curve = centres[:, None] + np.sqrt(of_the_fit)[:, None] * sides
    if link := loss.formula.link:
        means, of_the_curve = link.in_numpy(centres), link.in_numpy(of_the_curve)
        of_counts = np.full_like(of_the_curve, np.nan)
        if loss.formula.dispersion is not None:
            # The share by which the mean itself is uncertain.
            doubt = np.sqrt(of_the_fit) / (1 if link.in_numpy is np.exp else means)
            totals = (
                _column(backend, fitted, new, backend.schema.as_given["weights"])
                if loss.formula.totals
                else 1
            )
            alpha = theta[-1] if loss.nuisance_name else 0
            counts = _count_band(means * totals, alpha + (1 + alpha) * doubt**2, confidence, backend)
            of_counts = counts / np.reshape(totals, (-1, 1))
        return Bands(of_the_curve, of_counts, goodness, means)
    sides = quantiles(loss, dof_with_noise, confidence)[:, None] * [-1, 1]
    if loss.formula.log_jacobian is None:
        return Bands(of_the_curve, centres[:, None] + np.sqrt(of_the_fit + noise)[:, None] * sides, goodness)
    # The one residual with a Jacobian is a difference of logarithms to the base 10, so its noise is a factor.
    decades = np.sqrt((np.sqrt(of_the_fit) / (np.log(10) * centres)) ** 2 + noise)
    return Bands(of_the_curve, np.sort(centres[:, None] * 10 ** (decades[:, None] * sides)), goodness)


def _count_band(means: Floats, dispersions: Floats, confidence: float, backend: Backend) -> Floats:
    """The quantiles of negative binomial counts, as a row of two ends for each mean."""
    ends, sizes = (
        np.empty((len(means), 2)),
        1 / np.maximum(dispersions, _LEAST_DISPERSION / np.maximum(means, 1)),
    )
    for some in in_parts(np.arange(len(means)), 10_000):
        backend.deadline.check()
        size, chance = sizes[some, None], (sizes[some] / (sizes[some] + means[some]))[:, None]
        ends[some] = np.ceil(special.nbdtrik([(1 - confidence) / 2, (1 + confidence) / 2], size, chance))
    return np.where(means[:, None] < 1e-12, 0, ends)


def _require_an_optimum(
    one: Problem,
    rank: int,
    goodness: Goodness,
) -> None:
    """Refuse a theta that is no optimum: a refit moves it by more than a standard error a parameter."""
    loss = one.loss
    as_likelihood = loss.formula.likelihood or one.has_priors
    summed = one if as_likelihood else one.under(loss.as_a_sum)
    here, best = evaluate(summed).losses[0], refit(summed)
    gain, dof = here - best.losses[0], max(goodness.dof[0], 1)
    # The rise of the loss at one standard error from the optimum. Too small a sigma does not shrink it.
    unit = 0.5 if as_likelihood else abs(best.losses[0]) / dof
    if goodness.chi_square is not None:
        unit *= max((goodness.chi_square[0] - 2 * gain) / dof, 1)
    if gain > rank * unit and not _predict_alike(one.backend, one.population, one.population.at(best.thetas)):
        raise InvalidTheta(
            f"bands need the fitted theta, and this is no optimum of the model under the {loss.name} loss:"
            f" a fit from it lowers the loss's sum from {here:.6g} to {best.losses[0]:.6g}; give the fit's"
            " own expression, theta, `loss`, `rows`, `fixed`, `bounds` and `priors`"
        )


def _predict_alike(backend: Backend, one: Population, other: Population) -> bool:
    """Whether two thetas of one model differ only by rounding, as they may on data without noise."""
    parts, apart, size = stretches(one, 2), 0.0, 0.0
    for part in range(len(parts)):
        a, b = (predict(backend, each.on_each(0, RowSets.of([parts[part]]))).values for each in (one, other))
        both = np.isfinite(a - b)
        apart, size = apart + np.square(a - b)[both].sum(), size + np.square(a[both]).sum()
    return apart <= _ROUNDING**2 * size


def _noise(
    backend: Backend, fitted: Population, loss: Loss, variance: Floats, new: Backend | None
) -> Floats | float:
    """The variance of an observation about the model, on each row. It is NaN where that is not known."""
    sigma, weights = map(backend.schema.as_given.get, ("sigma", "weights"))
    if loss.name == "gaussian" and loss.formula.likelihood:
        return fitted.thetas.values[-1] ** 2 if sigma is None else _column(backend, fitted, new, sigma) ** 2
    if loss.formula.likelihood:
        return np.nan
    return variance if weights is None else variance / _column(backend, fitted, new, weights)


def _column(backend: Backend, fitted: Population, new: Backend | None, name: str | None) -> Floats | float:
    """The sigma or weight of each row. New rows without one get the fitted rows', if those all agree."""
    assert name is not None
    if new is None:
        return column_values(backend, fitted, backend.schema.columns[name]).values
    if name in new.schema.columns:
        return column_values(
            new, fitted.on_each(0, RowSets.of([range(new.rows)])), new.schema.columns[name]
        ).values
    parts, seen = stretches(fitted, 1), set[float]()
    for part in range(len(parts)):
        some = fitted.on_each(0, RowSets.of([parts[part]]))
        values = column_values(backend, some, backend.schema.columns[name]).values
        seen |= set(np.unique(values[values > 0])[:2])
        if len(seen) > 1:
            return np.nan
    return seen.pop()
