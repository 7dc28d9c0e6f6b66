"""A picture of a search's result. Names are the user's text, and not mathematics for matplotlib to read."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srgrad.search._front import Front

_MOST_POINTS, _WIDTH = 3000, 110


def _shown(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def picture(
    fronts: Sequence[Front], features: Mapping[str, Any], targets: Mapping[str, Any], predictions: Any
) -> Any:
    """A matplotlib figure with a row for each target: its front, and its best formula against the data.

    There is a front for each target, or one for them all. `predictions` has a column for each.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure((10, 3.8 * len(targets)), layout="constrained")
        for at, (part, (name, observed)) in enumerate(
            zip(figure.subfigures(len(targets), squeeze=False)[:, 0], targets.items(), strict=True)
        ):
            front, (left, right), some = (
                fronts[at % len(fronts)],
                part.subplots(1, 2),
                slice(None, None, 1 + len(observed) // _MOST_POINTS),
            )
            formula = front.best.formula
            part.suptitle(textwrap.fill(_shown(formula), _WIDTH, max_lines=3), fontsize=10)
            _draw_front(left, front)
            observed, predicted = observed[some], np.reshape(predictions, (-1, len(targets)))[some, at]
            if len(features) == 1:
                [(label, x)] = features.items()
                order = np.argsort(x[some], kind="stable")
                right.plot(x[some], observed, ".", x[some][order], predicted[order], "-", markersize=4)
                right.set(xlabel=_shown(label), ylabel=_shown(name))
            else:
                right.plot(observed, predicted, ".", observed, observed, "-", markersize=3)
                right.set(xlabel=_shown(name), ylabel="prediction")
    return figure


def _draw_front(axes: Any, front: Front) -> None:
    """Draw the log of the loss, unless that is negative. An exact formula sits at the level of rounding."""
    losses = np.array([formula.loss for formula in front.formulas])
    logarithmic = losses.min() >= 0 and losses.max() > 0
    heights = np.log10(np.maximum(losses, 1e-32 * losses.max())) if logarithmic else losses
    axes.plot([formula.nodes for formula in front.formulas], heights, "o-", markersize=4)
    axes.plot(front.best.nodes, heights[front.formulas.index(front.best)], "*", markersize=16, label="best")
    axes.set(xlabel="nodes", ylabel="log₁₀ of the loss" if logarithmic else "loss")
    axes.locator_params("x", integer=True)
    axes.legend()
