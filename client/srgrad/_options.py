"""The keyword arguments of the client's methods. They are the routes' own fields."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srgrad._errors import error_for

Floats: TypeAlias = NDArray[np.float64]
Theta: TypeAlias = ArrayLike | Sequence[float | None] | Mapping[str, float | None]
RowChoice: TypeAlias = Mapping[str, Any] | range | ArrayLike


class Notation(TypedDict, total=False):
    """The keywords that say how an expression is read."""

    dialect: Literal["srtree", "operon", "gplearn", "deap", "pysr", "julia", "r", "matlab", "excel"]
    variables: Literal["names", "positions"]
    literals: Literal["constants", "parameters"]
    parameters: Sequence[str]
    # Text, a mapping of names to functions, or DEAP's primitive set.
    functions: Any


class RowOptions(Notation, total=False):
    """The keywords of any question about rows."""

    rows: RowChoice
    target: str
    series: str
    accuracy: float
    timeout: float


class LossOptions(RowOptions, total=False):
    """The keywords of any question about a loss."""

    loss: str | Mapping[str, Any]


class Priors(TypedDict, total=False):
    """The keyword that says what is known of theta beforehand."""

    priors: Sequence[Mapping[str, float] | None] | Mapping[str, Mapping[str, float] | None]


class EvaluateOptions(LossOptions, Priors, total=False):
    """The keywords of `evaluate`."""

    gradient: bool
    explain: bool
    scale: bool
    device: Literal["cpu", "gpu"]
    precision: Literal["float64", "float32"]


class Limits(Priors, total=False):
    """The keywords that say what a fit may not change."""

    bounds: Sequence[Sequence[float | None] | None] | Mapping[str, Sequence[float | None] | None]
    fixed: Sequence[int | str]


class ItemOptions(Limits, total=False):
    """What one item of a batch or job may give in place of the keywords of the same names."""

    rows: RowChoice
    target: str
    validation_rows: RowChoice
    scaled_by: ArrayLike
    dialect: str
    variables: Literal["names", "positions"]
    parameters: Sequence[str]


class Intervals(TypedDict, total=False):
    """The keywords that say how errors and intervals are found, and of what."""

    confidence: float
    errors: Literal["auto", "sandwich"]
    interval_method: Literal["wald", "profile", "bootstrap"]
    resamples: int
    derived: Mapping[str, str]


class FitOptions(EvaluateOptions, Limits, Intervals, total=False):
    """The keywords of `fit`."""

    method: Literal["auto", "lm", "lbfgs", "adam"]
    search: Literal["auto", "local", "global"]
    max_iterations: int
    tolerance: float
    restarts: int
    seed: int
    validation_rows: RowChoice
    formula: bool
    report: bool
    prune: bool
    batch_size: int
    learning_rate: float


class BatchOptions(FitOptions, total=False):
    """The keywords of many fits."""

    keep: int


class DerivativeOptions(LossOptions, total=False):
    """The keywords of `derivatives`."""

    hessian: bool
    hvp: ArrayLike
    jacobian: bool
    jvp: ArrayLike
    vjp: ArrayLike
    inputs: bool
    residuals: bool
    residual_jacobian: bool


class OfAFit(Limits, total=False):
    """The keywords that say how a theta was fitted."""

    validation_rows: RowChoice
    scaled_by: ArrayLike


class ReportOptions(LossOptions, OfAFit, Intervals, total=False):
    """The keywords of `report`."""

    seed: int


class PredictOptions(LossOptions, OfAFit, total=False):
    """The keywords of `predict`. The loss and the limits are for bands."""

    labels: Mapping[str, Any]
    weights: ArrayLike
    sigma: ArrayLike
    confidence: float


def on_the_wire(options: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """For a dataset of so many `rows`. It leaves out `functions`, which `Operators` writes."""
    fields = {name: value for name, value in options.items() if value is not None and name != "functions"}
    for name, value in fields.items():
        if name in ("rows", "validation_rows"):
            fields[name] = _rows(value, rows)
        elif name == "bounds":
            _check_bounds(value)
        elif name != "timeout" or value != math.inf:
            for each in value.values() if name == "loss" and isinstance(value, Mapping) else [value]:
                # JSON would hold null in its place, which asks for the default.
                if isinstance(each, float | np.floating) and not math.isfinite(each):
                    raise error_for("invalid_request", f"{name}: {each} is not a finite number")
    return fields


def _check_bounds(bounds: Any) -> None:
    """An open end is sent as null, as NaN and an infinity at the wrong end would be."""
    for pair in bounds.values() if isinstance(bounds, Mapping) else bounds if np.iterable(bounds) else ():
        for end, open_end in zip(pair if np.iterable(pair) else (), (-math.inf, math.inf), strict=False):
            if isinstance(end, float | np.floating) and not math.isfinite(end) and end != open_end:
                raise error_for("invalid_request", f"bounds: {end} is no bound; write None for an open end")


def _rows(choice: RowChoice, rows: int) -> object:
    if isinstance(choice, Mapping):
        return choice
    if isinstance(choice, range) and choice.step == 1:
        return {"start": choice.start, "stop": choice.stop}
    listed = np.asarray(choice)
    if listed.dtype != np.bool_:
        return {"indices": listed}
    if listed.shape != (rows,):
        raise error_for(
            "invalid_request",
            f"a mask needs an entry for each of the {rows:,} rows, and this has shape {listed.shape}",
        )
    return {"indices": np.flatnonzero(listed)}
