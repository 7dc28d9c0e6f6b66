"""The keyword arguments of the client's methods. They are the routes' own fields."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srgrad._errors import error_for

Floats: TypeAlias = NDArray[np.float64]
RowChoice: TypeAlias = Mapping[str, Any] | range | ArrayLike


class Notation(TypedDict, total=False):
    dialect: Literal["srtree", "operon", "gplearn", "deap", "pysr", "julia"]
    variables: Literal["names", "positions"]
    literals: Literal["constants", "parameters"]
    parameters: Sequence[str]


class RowOptions(Notation, total=False):
    rows: RowChoice
    timeout: float


class LossOptions(RowOptions, total=False):
    loss: str | Mapping[str, Any]


class EvaluateOptions(LossOptions, total=False):
    gradient: bool
    explain: bool


class FitOptions(EvaluateOptions, total=False):
    method: Literal["auto", "lm", "lbfgs", "adam"]
    max_iterations: int
    tolerance: float
    restarts: int
    seed: int
    bounds: Sequence[Sequence[float | None] | None]
    fixed: Sequence[int]
    validation_rows: RowChoice
    formula: bool
    batch_size: int
    learning_rate: float


class DerivativeOptions(LossOptions, total=False):
    hessian: bool
    hvp: ArrayLike
    jacobian: bool
    jvp: ArrayLike
    vjp: ArrayLike
    inputs: bool
    residuals: bool
    residual_jacobian: bool


class ReportOptions(LossOptions, total=False):
    confidence: float


def on_the_wire(options: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """For a dataset of so many `rows`."""
    return {
        name: _rows(value, rows) if name in ("rows", "validation_rows") else value
        for name, value in options.items()
        if value is not None
    }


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
