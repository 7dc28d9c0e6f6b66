"""Pictures of a fit with its bands and residuals, and of the fits of groups, on the scale of the data.

Names are the user's text, and not mathematics for matplotlib to read.
"""

import math
import re
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from srgrad import Dataset, Fit, GroupFits, InvalidTheta, Prediction, TooLarge
from srgrad_engine.arrays import Floats
from srgrad_engine.parsing.systems import IS_A_SYSTEM
from srgrad_service.cli.links import equation, link_of, loss_name, means_of
from srgrad_service.cli.options import chosen_targets
from srgrad_service.cli.points import Points, grid_over, proportions, sample_of, scale_for
from srgrad_service.cli.tables import printable

_MOST_POINTS, _MOST_PANELS, _CURVE_POINTS = 5000, 24, 1000
# A plate's wells.
_MOST_GROUPS = 96
_NOTATION = "parameters", "literals", "dialect", "variables", "functions", "loss", "accuracy"
_DOTS: dict[str, Any] = {"fmt": "o", "markersize": 3, "elinewidth": 0.7, "alpha": 0.6}


def _only_feature(
    dataset: Dataset, model: object, theta: Floats | None, points: Points, **notation: Any
) -> int | None:
    """The position of the one feature that the model changes with, if it is a curve over one."""
    if len(dataset.features) < 2:
        return 0 if dataset.features else None
    if IS_A_SYSTEM.search(str(model.formula if isinstance(model, Fit) else model)):
        return None
    slopes = dataset.derivatives(model, theta, inputs=True, rows=points.rows[:200], **notation)["inputs"]
    read = np.flatnonzero((slopes != 0).any(axis=0))
    return int(read[0]) if len(read) == 1 else None


def _grid(axes: Axes, x: Floats, model: str | None) -> Floats:
    """Where to draw a curve. A recurrence takes a step for each row, so it has no values between them."""
    found = IS_A_SYSTEM.search(model or "")
    return np.unique(x) if found and found["next"] else grid_over(axes, x, _CURVE_POINTS)


def _along(points: Points, feature: int, grid: Floats) -> Floats:
    """New rows in which only this feature changes."""
    rows = np.tile(points.features[0], (len(grid), 1))
    rows[:, feature] = grid
    return rows


class _Curve(NamedTuple):
    """One target of a fit. If the fit has several, `column` is its place among them."""

    dataset: Dataset
    found: Fit
    target: str
    column: int | None
    series: str | None

    def with_bands(self, rows: Floats, **options: Any) -> Prediction:
        """Predict with bands, or without if the fit is at no optimum or its theta is too long for them."""
        try:
            whole = self.dataset.predict(self.found, X=rows, bands=True, **options)
        except (InvalidTheta, TooLarge):
            values = self.dataset.predict(self.found, X=rows, target=self.target)
            return Prediction(status="ok", predictions=values, error=None)
        if self.column is None:
            return whole
        parts = "predictions", "confidence_band", "prediction_band"
        return replace(whole, **{name: getattr(whole, name)[:, self.column] for name in parts})


def _parted_at_poles(curve: Floats, points: Points) -> Floats:
    """Put a gap in a curve where it leaps from one side of the data to the other, against both slopes."""
    sides = np.sign(curve - np.clip(curve, points.targets.min(), points.targets.max()))
    slopes = np.sign(np.diff(curve))
    turning = (slopes[1:-1] == -slopes[:-2]) & (slopes[1:-1] == -slopes[2:])
    parted = curve.copy()
    parted[1:-2][turning & (sides[1:-2] * sides[2:-1] < 0)] = np.nan
    return parted


def _draw_curve(
    axes: Axes, shown: _Curve, loss: object, confidence: float, points: Points, feature: int
) -> None:
    x = points.features[:, feature]
    grid = _grid(axes, x, shown.found.formula)
    curve = shown.with_bands(_along(points, feature, grid), confidence=confidence)
    level, style = f"{100 * confidence:g}%", dict[str, Any](color="C1", linewidth=0)
    scatter, spread = curve.prediction_band, curve.confidence_band
    if scatter is not None and np.isfinite(scatter).any():
        axes.fill_between(grid, *scatter.T, alpha=0.12, label=f"{level} prediction band", **style)
    elif spread is not None and points.weights is not None and points.sigma is None and not link_of(loss):
        # Each row's weight gives it a band of its own.
        by_weight = shown.with_bands(points.features, confidence=confidence, weights=points.weights)
        if by_weight.prediction_band is not None and np.isfinite(by_weight.prediction_band).any():
            width = np.clip(200 / len(x), 0.5, 5)
            label = f"{level} prediction band, by weight"
            low, high = by_weight.prediction_band.T
            axes.vlines(x, low, high, "C1", alpha=0.25, linewidth=width, label=label)
    if spread is not None and np.isfinite(spread).any():
        axes.fill_between(grid, *spread.T, alpha=0.35, label=f"{level} confidence band", **style)
    axes.plot(grid, _parted_at_poles(means_of(curve.predictions, loss), points), "C1", label="fit")


def _residuals(loss: str, points: Points, means: Floats, theta: Floats) -> tuple[Floats, str]:
    """The residuals, scaled as the loss sees them so that they scatter alike if it suits, and their name."""
    apart, weights = points.targets - means, 1 if points.weights is None else points.weights
    with np.errstate(all="ignore"):
        if loss == "log10":
            return np.sqrt(weights) * np.log10(points.targets / means), "log10(data / fit)"
        if loss == "poisson":
            exposures = weights if (points.targets % 1).any() else 1
            return apart / np.sqrt(means / exposures), "residual / √mean"
        if loss == "negative_binomial":
            return apart / np.sqrt(means + theta[-1] * means**2), "residual / its deviation"
    if points.sigma is not None and loss in ("", "gaussian"):
        return apart / points.sigma, "residual / sigma"
    return (apart, "residual") if points.weights is None else (np.sqrt(weights) * apart, "√weight × residual")


def _draw_points(axes: Axes, loss: object, x: Floats, points: Points) -> None:
    if loss_name(loss) == "bernoulli":
        axes.errorbar(*proportions(x, points.targets, points.weights)[:2], label="share of ones", **_DOTS)
    elif loss_name(loss) == "density":
        axes.hist(
            x,
            min(int(np.sqrt(len(x))) + 1, 70),
            density=True,
            weights=points.weights,
            alpha=0.5,
            label="events",
        )
    else:
        sides = np.zeros(len(x)) if points.censored is None else points.censored
        values = points.take(sides == 0)
        axes.errorbar(x[sides == 0], values.targets, values.sigma, label="data", **_DOTS)
        for side, marker, label in ((-1, "v", "upper limit"), (1, "^", "lower limit")):
            if (sides == side).any():
                axes.plot(
                    x[sides == side],
                    points.targets[sides == side],
                    f"C0{marker}",
                    fillstyle="none",
                    label=label,
                )


def _keep_in_view(axes: Axes, points: Points, loss: object) -> None:
    """Limit the y axis, so that a pole of the model or a wide band does not squeeze the data into a line."""
    if loss_name(loss) in ("bernoulli", "density"):
        return
    transform = axes.yaxis.get_transform()
    low, high = transform.transform(np.array([points.targets.min(), points.targets.max()]))
    room = transform.inverted().transform(np.array([low, high]) + np.array([-0.5, 0.5]) * (high - low))
    if low < high:
        axes.set_ylim(*np.clip(axes.get_ylim(), *room))


def _y_scale(points: Points, loss: object) -> dict[str, Any]:
    logarithmic = loss_name(loss) == "log10" and (points.targets > 0).all()
    scale = {"value": "log"} if logarithmic else scale_for(points.targets)
    # At this length of its linear part, the axis puts no corner into a smooth curve.
    return scale | {"linscale": 0.9 / math.log(10)} if scale["value"] == "symlog" else scale


def draw(
    dataset: Dataset, found: Fit, targets: list[str], options: dict[str, Any], confidence: float, path: Path
) -> None:
    """Plot a fit and its residuals, with a panel for each of the first targets that have rows."""
    rows, loss = sample_of(dataset, _MOST_POINTS), options["loss"]
    panels = [
        (_Curve(dataset, found, target, at if targets[1:] else None, options["series"]), points)
        for at, target in enumerate(targets[:_MOST_PANELS] or [""])
        if len((points := Points.of(dataset, rows, target)).rows)
    ]
    if not panels:
        raise click.ClickException("too few rows have a weight to be drawn")
    down = math.ceil(len(panels) / 3)
    across = math.ceil(len(panels) / down)
    figure = Figure((2.5 + 4.5 * across, 1 + 4.5 * down), layout="constrained")
    for place, (shown, points) in zip(
        figure.subfigures(down, across, squeeze=False).flat, panels, strict=False
    ):
        _draw_panel(place, shown, points, loss, confidence)
    title = equation(found.formula, targets, loss)
    title = re.sub(r"\b\d+\.\d{5,}(e[-+]\d+)?", lambda number: f"{float(number[0]):.5g}", title)
    title = printable(textwrap.shorten(title, 240 * across))
    figure.suptitle(textwrap.fill(title, 25 + 55 * across), fontsize=9, parse_math=False)
    _save(figure, path)


def _draw_panel(figure: SubFigure, shown: _Curve, points: Points, loss: object, confidence: float) -> None:
    """Draw one target: by the feature if the fit reads one and has no labels, else by prediction."""
    dataset, found, target, _, series = shown
    means = means_of(dataset.predict(found, rows=points.rows, target=target), loss)
    labelled = series or (dataset.categories and any(name.endswith("]") for name in found.names))
    feature = None if labelled else _only_feature(dataset, found, None, points, target=target)
    x = means if feature is None else points.features[:, feature]
    if loss_name(loss) == "density":
        return _draw_density(figure.subplots(), shown, points, confidence, feature)
    fit, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    fit.set_yscale(**_y_scale(points, loss))
    fit.set_xscale(**(_y_scale(points, loss) if feature is None else scale_for(x)))
    if feature is None:
        fit.plot(*[[np.nanmin(x), np.nanmax(x)]] * 2, "C1", label="fit")
    else:
        _draw_curve(fit, shown, loss, confidence, points, feature)
    _draw_points(fit, loss, x, points)
    _keep_in_view(fit, points, loss)
    if loss_name(loss) == "bernoulli":
        x, residuals, _ = proportions(x, points.targets - means, points.weights)
        name = "residual"
    else:
        residuals, name = _residuals(loss_name(loss), points, means, found.theta)
        residuals = residuals if points.censored is None else np.where(points.censored, np.nan, residuals)
    below.errorbar(x, residuals, **_DOTS)
    fit.legend()
    fit.set_ylabel(printable(target), parse_math=False)
    below.axhline(0, color="C1")
    below.set_xlabel(
        "prediction" if feature is None else printable(dataset.features[feature]), parse_math=False
    )
    below.set_ylabel(name)
    return None


def _draw_density(axes: Axes, shown: _Curve, points: Points, confidence: float, feature: int | None) -> None:
    """Draw a density over a histogram of its events."""
    if feature is None:
        raise click.ClickException("--plot draws a density of one feature, without parameters for each label")
    _draw_points(axes, "density", points.features[:, feature], points)
    _draw_curve(axes, shown, "density", confidence, points, feature)
    axes.legend()
    axes.set_xlabel(printable(shown.dataset.features[feature]), parse_math=False)
    axes.set_ylabel("density")


def draw_groups(
    dataset: Dataset, expression: str, found: GroupFits, options: dict[str, Any], path: Path
) -> None:
    """Plot a panel for each of the first groups that were fitted."""
    shown = [at for at, status in enumerate(found.status) if status == "ok"][:_MOST_GROUPS]
    rows = sample_of(dataset, 200 * _MOST_POINTS)
    [target] = chosen_targets(dataset, options) or [""]
    # A model that is each label's place tells the rows apart.
    codes = dataset.predict(
        {"param": 0, "by": found.by}, np.arange(len(found.groups)), rows=rows, target=target
    )
    notation, loss = {name: options[name] for name in _NOTATION}, options["loss"]
    notation["target"] = target
    groups = {
        at: Points.of(dataset, of_group, target)
        for at in shown
        if len(of_group := rows[codes == at][:_MOST_POINTS])
    }
    groups = {at: points for at, points in groups.items() if len(points.rows)}
    if not groups:
        raise click.ClickException("the first groups have too small a share of the rows to be drawn")
    read = {
        _only_feature(dataset, expression, found.theta[at], points, **notation)
        for at, points in groups.items()
    }
    labelled = any(name.endswith("]") for name in found.names)
    if is_a_system := bool(IS_A_SYSTEM.search(expression)):
        notation["series"] = options["series"] or found.by
        labelled |= notation["series"] != found.by
    feature = read.pop() if len(read) == 1 and not labelled else None
    across = math.ceil(math.sqrt(1.5 * len(groups)))
    down = math.ceil(len(groups) / across)
    figure = Figure((2.2 * across, 1.8 * down + 0.5), layout="constrained")
    in_order = sorted(groups, key=lambda at: _as_people_sort(found.groups[at]))
    for place, at in enumerate(in_order, 1):
        points = groups[at]
        axes = figure.add_subplot(down, across, place)
        axes.set_title(printable(str(found.groups[at]))[:30], fontsize=9, parse_math=False)
        axes.tick_params(which="both", labelsize=7)
        axes.set_yscale(**_y_scale(points, loss))
        if feature is None:
            x = means_of(dataset.predict(expression, found.theta[at], rows=points.rows, **notation), loss)
            axes.set_xscale(**_y_scale(points, loss))
            axes.plot(*[[np.nanmin(x), np.nanmax(x)]] * 2, "C1")
        else:
            x = points.features[:, feature]
            axes.set_xscale(**scale_for(x))
            grid = _grid(axes, x, expression)
            labels: dict[str, Any] = (
                {"labels": {found.by: [found.groups[at]] * len(grid)}} if is_a_system else {}
            )
            curve = dataset.predict(
                expression, found.theta[at], _along(points, feature, grid), **notation | labels
            )
            axes.plot(grid, _parted_at_poles(means_of(curve, loss), points), "C1")
        _draw_points(axes, loss, x, points)
        _keep_in_view(axes, points, loss)
    figure.supxlabel(
        "prediction" if feature is None else printable(dataset.features[feature]), parse_math=False
    )
    figure.supylabel(printable(target or "density"), parse_math=False)
    _save(figure, path)


def _as_people_sort(label: int | str) -> list[str]:
    """A key that puts A2 before A10. Integers are in order already."""
    return [] if isinstance(label, int) else [re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)]


def _save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=150)
    except ValueError as error:
        raise click.ClickException(f"{path}: {error}") from None
