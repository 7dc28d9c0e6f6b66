"""Reply bodies. A number that is not finite is sent as null."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

Number: TypeAlias = float | None
Status: TypeAlias = Literal["ok", "non_finite"]
Stop: TypeAlias = Literal["converged", "max_iterations", "no_progress", "deadline"]
JobState: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]


class Error(TypedDict):
    code: str
    detail: str
    position: NotRequired[int]


class Problem(Error):
    """RFC 9457."""

    type: str
    title: str
    status: int


class Failure(TypedDict):
    status: Literal["error"]
    error: Error


class Health(TypedDict):
    status: Literal["ok"]


class DatasetReply(TypedDict):
    id: str
    rows: int
    features: list[str]
    target: str
    weights: NotRequired[str]
    sigma: NotRequired[str]
    shards: NotRequired[list[str]]
    dropped: NotRequired[int]
    ignored: NotRequired[list[str]]


class DatasetPage(TypedDict):
    datasets: list[DatasetReply]
    total: int


class TreeReply(TypedDict):
    id: str
    expression: str
    parameters: int
    theta: list[float]
    nodes: int
    cached: bool


class Cause(TypedDict):
    row: int | None
    expression: str
    of: Literal["value", "derivative", "loss"]


class EvaluateReply(TypedDict):
    status: Status
    loss: Number
    gradient: NotRequired[Sequence[Number]]
    cause: NotRequired[Cause]


class FitReply(EvaluateReply):
    theta: list[float]
    iterations: int
    evaluations: int
    stop: Stop
    validation_loss: NotRequired[Number]
    formula: NotRequired[str]


class EvaluateResults(TypedDict):
    results: list[EvaluateReply | Failure]


class FitResults(TypedDict):
    results: list[FitReply | Failure]


class PredictReply(TypedDict):
    status: Status
    predictions: list[Number]
    targets: NotRequired[list[float]]
    cause: NotRequired[Cause]


class DerivativesReply(TypedDict):
    status: Status
    hessian: NotRequired[list[list[Number]]]
    hvp: NotRequired[list[Number]]
    jacobian: NotRequired[list[list[Number]]]
    jvp: NotRequired[list[Number]]
    vjp: NotRequired[list[Number]]
    inputs: NotRequired[list[list[Number]]]
    residuals: NotRequired[list[Number]]
    residual_jacobian: NotRequired[list[list[Number]]]


class Metrics(TypedDict):
    mse: Number
    rmse: Number
    mae: Number
    r2: Number


class ReportReply(TypedDict):
    status: Status
    loss: Number
    metrics: Metrics
    log_likelihood: Number
    aic: Number
    bic: Number
    mdl: Number
    rank: int | None
    standard_errors: list[Number]
    covariance: list[list[Number]]
    intervals: list[list[Number]]


class JobReply(TypedDict):
    id: str
    kind: Literal["fit", "evaluate"]
    state: JobState
    done: int
    total: int
    error: NotRequired[Error]


class JobResults(TypedDict):
    results: list[FitReply | EvaluateReply | Failure]
