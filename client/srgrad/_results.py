"""What comes back. A loss that is not finite is infinity, to rank last; any other such number is NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from srgrad._errors import SrgradError, error_for, error_from
from srgrad._options import Floats
from srgrad._symbolic import to_sympy

_FIGURES = "log_likelihood", "aic", "bic", "mdl", "dof", "chi_square", "p_value"


@dataclass(frozen=True, kw_only=True)
class Tree:
    """A compiled tree, which may stand wherever an expression does. `theta` holds its lifted literals."""

    id: str
    expression: str
    parameters: int
    theta: tuple[float, ...]
    nodes: int
    cached: bool
    names: tuple[str, ...]

    def sympy(self) -> Any:
        """As a SymPy expression, with a symbol for each feature and parameter."""
        written = dict.fromkeys(name.partition("[")[0] for name in self.names)
        renamed = {spelling: name for at, name in enumerate(written) for spelling in (f"t{at}", f"t[{at}]")}
        return to_sympy(self.expression, renamed)


@dataclass(slots=True, kw_only=True, eq=False)
class Evaluation:
    """A loss and its gradient. Only an item of a batch or job has an `error`; a single call raises it.

    `device` is where it ran, if the GPU was asked for.
    """

    status: Literal["ok", "non_finite", "error"]
    loss: float
    gradient: Floats | None
    cause: Mapping[str, Any] | None
    error: SrgradError | None
    scale: Floats | None
    names: Sequence[str]
    device: Literal["cpu", "gpu"] | None


class Derived(dict[str, Any]):
    """A function of the parameters: its `value`, `standard_error` and `interval`, as attributes or by key."""

    @property
    def value(self) -> float:
        """At the fitted theta."""
        return float(self["value"])

    @property
    def standard_error(self) -> float:
        """By the delta method."""
        return float(self["standard_error"])

    @property
    def interval(self) -> tuple[float, float]:
        """By the `interval_method`, with NaN for an end that was not found."""
        low, high = self["interval"]
        return low, high


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    """How well a model describes its rows, and how well they determine its theta."""

    status: Literal["ok", "non_finite", "error"]
    loss: float
    metrics: Mapping[str, float]
    log_likelihood: float
    aic: float
    bic: float
    mdl: float
    rank: int | None
    standard_errors: Floats
    covariance: Floats
    intervals: Floats
    nodes: int
    names: Sequence[str]
    correlation: Floats
    warnings: Sequence[Mapping[str, str]]
    loss_name: str
    dof: float
    chi_square: float
    p_value: float
    derived: Mapping[str, Derived]
    error: SrgradError | None


@dataclass(frozen=True, kw_only=True)
class Pruned:
    """A fit without the terms and digits that the data do not support."""

    formula: str
    loss: float
    nodes: int

    def sympy(self) -> Any:
        """The formula as a SymPy expression, or a mapping with one for each of several targets."""
        return to_sympy(self.formula, {})


@dataclass(slots=True, eq=False)
class Simplified:
    """A model without spare nodes or parameters. `theta` is None if the original had none.

    Models that differ only in how they are written or parametrised have equal keys.
    """

    status: Literal["ok", "error"]
    expression: str
    theta: Floats | None
    nodes: int
    parameters: int
    key: str
    error: SrgradError | None


class Origin(NamedTuple):
    """The request that made a fit: its dataset's id, its model, and the item's `own` and `shared` fields."""

    dataset: str
    model: object
    own: Mapping[str, Any]
    shared: Mapping[str, Any]


@dataclass(slots=True, kw_only=True, eq=False)
class Fit(Evaluation):
    """An evaluation at the fitted theta, and how the search went.

    It may stand for the expression, theta and options that made it, as in `data.report(fit)`.
    """

    theta: Floats
    iterations: int
    evaluations: int
    stop: Literal["converged", "max_iterations", "no_progress", "deadline", "dropped"] | None
    validation_loss: float | None
    formula: str | None
    report: Report | None
    derived: Mapping[str, Derived] | None
    pruned: Pruned | None
    warnings: Sequence[Mapping[str, str]]
    _origin: Origin | None = field(repr=False)

    @property
    def named(self) -> dict[str, float]:
        """Theta by name, which may stand wherever a theta does."""
        return dict(zip(self.names, self.theta.tolist(), strict=True))

    def sympy(self) -> Any:
        """The fitted formula as a SymPy expression, or a mapping with one for each of several targets.

        In a batch or job, ask for `formula` first.
        """
        if self.formula is None:
            raise error_for("invalid_request", "this fit has no formula; ask for it with formula=True")
        return to_sympy(self.formula, {})


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    """One model's value on each row. A band has a row of two ends for each.

    Under a loss with a link, the bands are for the `means`, which are on the scale of the data.
    """

    status: Literal["ok", "non_finite", "error"]
    predictions: Floats
    error: SrgradError | None
    means: Floats | None = None
    confidence_band: Floats | None = None
    prediction_band: Floats | None = None
    warnings: Sequence[Mapping[str, str]] = ()


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a job has got."""

    state: Literal["queued", "running", "done", "failed", "cancelled"]
    done: int
    total: int
    error: SrgradError | None


def floats(numbers: object) -> Floats:
    return np.array(numbers, np.float64)


def _loss(value: float | None) -> float:
    return math.inf if value is None else value


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _error(reply: Mapping[str, Any]) -> SrgradError | None:
    return error_from(reply["error"]) if "error" in reply else None


def _shared(reply: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "status": reply["status"],
        "loss": _loss(reply.get("loss")),
        "gradient": floats(reply["gradient"]) if "gradient" in reply else None,
        "scale": floats(reply["scale"]) if "scale" in reply else None,
        "names": reply.get("names", ()),
        "device": reply.get("device"),
        "cause": reply.get("cause"),
        "error": _error(reply),
    }


def evaluation_from(reply: Mapping[str, Any]) -> Evaluation:
    return Evaluation(**_shared(reply))


def fit_from(reply: Mapping[str, Any], origin: Origin | None = None) -> Fit:
    # In Arrow, a validation loss that is not finite looks like one that was not asked for.
    asked = origin and ("validation_rows" in origin.own or "validation_rows" in origin.shared)
    validated = "validation_loss" in reply or (asked and "error" not in reply)
    return Fit(
        **_shared(reply),
        theta=floats(reply.get("theta", ())),
        iterations=reply.get("iterations", 0),
        evaluations=reply.get("evaluations", 0),
        stop=reply.get("stop"),
        validation_loss=_loss(reply.get("validation_loss")) if validated else None,
        warnings=reply.get("warnings", []),
        formula=reply.get("formula"),
        _origin=origin,
        report=report_from(reply["report"]) if "report" in reply else None,
        derived=derived_from(reply["derived"]) if "derived" in reply else None,
        pruned=pruned_from(reply["pruned"]) if "pruned" in reply else None,
    )


def derived_from(by_name: Any) -> dict[str, Derived]:
    """From JSON's object, or from Arrow's pairs."""
    return {
        name: Derived(
            value=_number(one["value"]),
            standard_error=_number(one["standard_error"]),
            interval=tuple(map(_number, one["interval"])),
        )
        for name, one in dict(by_name).items()
    }


def pruned_from(reply: Mapping[str, Any]) -> Pruned:
    return Pruned(formula=reply["formula"], loss=_loss(reply["loss"]), nodes=reply["nodes"])


def simplified_from(reply: Mapping[str, Any]) -> Simplified:
    if "error" in reply:
        return Simplified("error", "", None, 0, 0, "", _error(reply))
    theta = None if reply.get("theta") is None else np.asarray(reply["theta"], np.float64)
    return Simplified(
        "ok", reply["expression"], theta, reply["nodes"], reply["parameters"], reply["key"], None
    )


def tree_from(reply: Mapping[str, Any]) -> Tree:
    plain = {name: reply[name] for name in ("id", "expression", "parameters", "nodes", "cached")}
    return Tree(**plain, theta=tuple(reply["theta"]), names=tuple(reply.get("names", ())))


def prediction_from(reply: Mapping[str, Any]) -> Prediction:
    shape = (-1, reply["outputs"]) if reply.get("outputs") else (-1,)
    return Prediction(
        status=reply["status"],
        predictions=floats(reply.get("predictions", ())).reshape(shape),
        error=_error(reply),
        warnings=reply.get("warnings", []),
        means=floats(reply["means"]).reshape(shape) if "means" in reply else None,
        **{
            band: floats(reply[band]).reshape(*shape, 2)
            for band in ("confidence_band", "prediction_band")
            if band in reply
        },
    )


def _square(rows: Sequence[Any]) -> Floats:
    return floats(rows).reshape(len(rows), len(rows))


def report_from(reply: Mapping[str, Any]) -> Report:
    errors = floats(reply.get("standard_errors", ()))
    metrics = reply.get("metrics", {})
    figures: dict[str, Any] = {name: _number(reply.get(name)) for name in _FIGURES}
    return Report(
        status=reply["status"],
        loss=_loss(reply.get("loss")),
        metrics={name: _number(value) for name, value in metrics.items()},
        **figures,
        loss_name=reply.get("loss_name", ""),
        rank=reply.get("rank"),
        standard_errors=errors,
        covariance=_square(reply.get("covariance", ())),
        correlation=_square(reply.get("correlation", ())),
        names=reply.get("names", ()),
        warnings=reply.get("warnings", []),
        intervals=floats(reply.get("intervals", ())).reshape(len(errors), 2),
        nodes=reply.get("nodes", 0),
        derived=derived_from(reply.get("derived", ())),
        error=_error(reply),
    )
