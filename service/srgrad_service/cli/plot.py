"""A picture of a fit and its residuals."""

import textwrap
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

from srgrad import Dataset, Fit

_MOST_POINTS = 5000


def draw(dataset: Dataset, expression: str, found: Fit, options: dict[str, Any], path: Path) -> None:
    """Against the feature if there is one, and otherwise against the prediction."""
    notation = {name: value for name, value in options.items() if name != "loss"}
    rows = {"sample": min(dataset.rows, _MOST_POINTS)}
    observed = dataset.targets(rows=rows)
    predicted = dataset.predict(expression, found.theta, rows=rows, **notation)
    if len(dataset.features) == 1:
        label, x = dataset.features[0], dataset.predict({"var": 0}, rows=rows)
        grid = np.linspace(x.min(), x.max(), 400)
        curve = dataset.predict(expression, found.theta, grid, **notation)
    else:
        label, x = "prediction", predicted
        grid = curve = np.array([np.nanmin(x), np.nanmax(x)])

    figure = Figure((7, 5.5), layout="constrained")
    fit, residuals = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    fit.scatter(x, observed, 10, alpha=0.6, label="data")
    fit.plot(grid, curve, "C1", label="fit")
    fit.legend()
    # Names are the user's text, and not mathematics for matplotlib to read.
    fit.set_title(textwrap.fill(textwrap.shorten(found.formula or "", 240), 80), fontsize=9, parse_math=False)
    fit.set_ylabel(dataset.target, parse_math=False)
    residuals.scatter(x, observed - predicted, 10, alpha=0.6)
    residuals.axhline(0, color="C1")
    residuals.set_xlabel(label, parse_math=False)
    residuals.set_ylabel("residual")
    try:
        figure.savefig(path, dpi=150)
    except ValueError as error:
        raise click.ClickException(f"{path}: {error}") from None
