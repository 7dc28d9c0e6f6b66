"""A dataset's rows as points in a picture, and axes on which they can be seen."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from srgrad import Dataset
from srgrad_engine.arrays import Flags, Floats, Ints

# Positive values get a logarithmic axis if they span so many decades, and half of them lie in this share of
# their range.
_DECADES, _CROWDED = 2.5, 0.05
_MOST_NEGATIVE, _MOST_PROPORTIONS = 0.25, 40


class Points(NamedTuple):
    """Rows that have an effect on a fit: their numbers, their features, and what was observed."""

    rows: Ints
    features: Floats
    targets: Floats
    weights: Floats | None
    sigma: Floats | None
    censored: Floats | None

    @classmethod
    def of(cls, dataset: Dataset, rows: Ints, target: str) -> "Points":
        observed = dataset.observations(rows=rows, target=target)
        columns = dataset.predict_batch(
            [{"var": at} for at in range(len(dataset.features))], rows=rows, target=target
        )
        features = np.array([column.predictions for column in columns]).reshape(-1, len(rows)).T
        points = cls(
            rows, features, observed["targets"], *map(observed.get, ("weights", "sigma", "censored"))
        )
        return points.take(~np.isnan(points.targets) & (points.weights is None or points.weights > 0))

    def take(self, chosen: Flags | Ints) -> "Points":
        return Points._make(None if column is None else column[chosen] for column in self)


def sample_of(dataset: Dataset, most: int) -> Ints:
    """Choose at `most` so many of a dataset's row numbers at random, in order."""
    return np.sort(np.random.default_rng(0).choice(dataset.rows, min(dataset.rows, most), replace=False))


def proportions(x: Floats, outcomes: Floats, weights: Floats | None) -> tuple[Floats, Floats, Ints]:
    """Pool outcomes of 0 and 1 at each value of x or, if it has many, in bins of equal size.

    Gives each pool's x and its share of ones, and the pool of each outcome.
    """
    weights = np.ones(len(x)) if weights is None else weights
    distinct, pools = np.unique(x, return_inverse=True)
    if len(distinct) > _MOST_PROPORTIONS:
        pools = pools * min(int(np.sqrt(len(x))), _MOST_PROPORTIONS) // len(distinct)
    totals = np.bincount(pools, weights)
    return np.bincount(pools, weights * x) / totals, np.bincount(pools, weights * outcomes) / totals, pools


def scale_for(values: Floats) -> dict[str, Any]:
    """Choose an axis's scale, as keywords. With a few values of 0 or just below, it is linear next to 0."""
    values = values[np.isfinite(values)]
    positive, below = np.unique(values[values > 0]), -values.min(initial=0)
    if len(positive) < 3 or (values < 0).mean() > _MOST_NEGATIVE:
        return {"value": "linear"}
    least = max(positive[0], below)
    if positive[-1] < 10**_DECADES * least or np.median(positive) > _CROWDED * positive[-1]:
        return {"value": "linear"}
    if (values > 0).all():
        return {"value": "log"}
    return {"value": "symlog", "linthresh": 10 ** (np.ceil if below else np.floor)(np.log10(least))}


def grid_over(axes: Axes, x: Floats, count: int) -> Floats:
    """So many values over the range of x, evenly spaced as the axis shows them, and those of x."""
    transform = axes.xaxis.get_transform()
    low, high = transform.transform(np.array([x.min(), x.max()]))
    grid: Floats = transform.inverted().transform(np.linspace(low, high, count))
    return np.union1d(np.clip(grid, x.min(), x.max()), x)
