"""Confidence and prediction bands of a fitted model, by the delta method."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from srgrad_engine.analysis.covariance import factors_of, uses_sandwich
from srgrad_engine.analysis.predict import by_row, column_values, stretches
from srgrad_engine.analysis.weights import Weights
from srgrad_engine.arrays import Floats
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.data.rows import RowSets
from srgrad_engine.fitting.fits import Limits
from srgrad_engine.losses.loss import MODEL, Loss
from srgrad_engine.population import Population

# A prediction that changes by this share along a direction that the data leave open is undetermined.
_SHARE = 1e-6


class Bands(NamedTuple):
    """Each has a row of two ends for each prediction, with NaN where they cannot be determined."""

    confidence: Floats
    prediction: Floats


@np.errstate(all="ignore")
def bands(
    backend: Backend,
    fitted: Population,
    loss: Loss,
    weights: Weights,
    limits: Limits,
    confidence: float,
    new: Backend | None,
) -> Bands:
    """Of one item, on the rows that it was fitted to or on all those of a `new` back end."""
    found = factors_of(backend, fitted, loss, weights, limits, uses_sandwich(loss, False))
    theta = fitted.thetas.values
    free = (limits.low < theta) & (theta < limits.high)
    flat, root = (matrix.values.reshape(len(theta), len(theta)) for matrix in (found.flat, found.roots))
    shown = fitted.on_each(0, RowSets.of([range(new.rows)])) if new else fitted
    parts = stretches(shown, len(theta) + 1)
    values = [np.empty(0)]
    variances = [np.empty(0)]
    for part in range(len(parts)):
        outputs = by_row(new or backend, shown.on_each(0, RowSets.of([parts[part]])), MODEL, BY_THETA)
        slopes = np.where(free, outputs[:-1].T, 0)
        scaled = slopes / found.scale
        determined = ((scaled @ flat) ** 2).sum(axis=1) <= _SHARE**2 * (scaled**2).sum(axis=1)
        values.append(outputs[-1])
        variances.append(np.where(determined, ((slopes @ root) ** 2).sum(axis=1), np.nan))
    centres, of_the_fit = np.concatenate(values), np.concatenate(variances)
    quantile = stdtrit(weights.observations[fitted.row_set[0]] - max(found.ranks[0], 0), (1 + confidence) / 2)
    noise = _noise(backend, fitted, loss, found.variances[0], centres, new is None)
    sides = quantile * np.array([-1, 1])
    return Bands(
        *(centres[:, None] + np.sqrt(spread)[:, None] * sides for spread in (of_the_fit, of_the_fit + noise))
    )


def _noise(
    backend: Backend, fitted: Population, loss: Loss, variance: float, centres: Floats, own_rows: bool
) -> Floats | float:
    """The variance of a new observation about the model. A new row has weight 1, and no known sigma."""
    schema = backend.schema

    def column(name: str) -> Floats:
        return column_values(backend, fitted, schema.columns[name]).values

    if loss.formula.likelihood:
        return column(schema.sigma) ** 2 if own_rows and loss.residual and schema.sigma else np.nan
    # The one curved residual is a difference of logarithms to the base 10.
    noise = variance * (np.log(10) * centres) ** 2 if loss.formula.curved else variance
    return noise / column(schema.weights) if own_rows and schema.weights else noise
