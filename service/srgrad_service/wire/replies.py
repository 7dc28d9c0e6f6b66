"""Reply bodies. A number that is not finite is sent as null."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from srgrad_service.wire.requests import Device

Number: TypeAlias = float | None
Label: TypeAlias = int | str
Status: TypeAlias = Literal["ok", "non_finite"]
Stop: TypeAlias = Literal["converged", "max_iterations", "no_progress", "deadline", "dropped"]
WarningCode: TypeAlias = Literal[
    "plateau",
    "diverging",
    "at_bound",
    "undetermined",
    "fixed",
    "non_finite",
    "not_smooth",
    "too_few_rows",
    "no_end",
    "lack_of_fit",
    "residual_pattern",
]
JobState: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]


@with_config(ConfigDict(use_attribute_docstrings=True))
class Described(TypedDict):
    """A JSON object of a reply. The docstrings of its fields go into the OpenAPI document."""


class Error(Described):
    """A refusal: its stable code, its cause, and its place if that is in an expression."""

    code: str
    """A stable name for the kind of error."""
    detail: str
    """The cause, in words."""
    position: NotRequired[int]
    """Where the fault is in the expression, counted from 0 in characters or postfix tokens."""


class Problem(Error):
    """An error as the body of a response, by RFC 9457."""

    type: str
    """Always `about:blank`: read `code`."""
    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status."""


class Failure(Described):
    """The result of an item that was refused."""

    status: Literal["error"]
    """Always `error`."""
    error: Error
    """Why the item was refused."""


class Health(Described):
    """The reply of a health check that passes."""

    status: Literal["ok"]
    """Always `ok`."""


class DatasetWarning(Described):
    """Something that was assumed in reading the data."""

    code: Literal["units_assumed", "sheet_assumed"]
    """What was assumed."""
    detail: str
    """The cause, in words."""


class Skipped(Described):
    """The lines of text around a file's table, which were left out. Each list has the first 200."""

    above: list[str]
    """Above the header."""
    below: list[str]
    """Below the last row."""


class DatasetReply(Described):
    """A registered dataset."""

    id: str
    """A hash of the values, names and roles."""
    rows: int
    """How many rows it has."""
    features: list[str]
    """The columns that a model may use, in order."""
    target: str
    """The column to predict, the first of several, or "" if there is none."""
    targets: NotRequired[list[str]]
    """The columns to predict, unless there is just one."""
    sigmas: NotRequired[dict[str, str]]
    """Of several targets, the column of standard deviations of each that has one."""
    weights: NotRequired[str]
    """The column of weights."""
    sigma: NotRequired[str]
    """The column of the target's standard deviations."""
    censored: NotRequired[bool]
    """Whether targets may be limits."""
    categories: NotRequired[dict[str, int]]
    """How many labels each category has."""
    shards: NotRequired[list[str]]
    """The ids of the datasets that it joins."""
    dropped: NotRequired[int]
    """How many rows were left out for a missing cell."""
    ignored: NotRequired[list[str]]
    """Columns that were left out unasked: a saved index, or one of words."""
    skipped: NotRequired[Skipped]
    """Lines that were left out."""
    units: NotRequired[dict[str, str]]
    """For each column of dates, durations or percentages, what its numbers count."""
    warnings: NotRequired[list[DatasetWarning]]
    """What was assumed in reading the data."""


class CategoryReply(Described):
    """A category's labels in order, and the number of rows that each has."""

    labels: list[Label]
    """Integers by value, or else text by code point."""
    rows: list[int]
    """How many rows each label has."""


class DatasetPage(Described):
    """Some of the datasets, and how many there are."""

    datasets: list[DatasetReply]
    """In the order of their ids."""
    total: int
    """How many there are on all pages."""


class TreeReply(Described):
    """A stored tree."""

    id: str
    """A hash of the structure, to send as `tree`."""
    expression: str
    """Canonical text, which parses back to the same id."""
    parameters: int
    """How many entries theta needs."""
    names: list[str]
    """The name of each entry of theta."""
    theta: list[float]
    """The values of the literals that were lifted into theta."""
    nodes: int
    """The size of the tree."""
    cached: bool
    """Whether the tree was stored already."""


class Cause(Described):
    """Where a result stops being finite."""

    row: int | None
    """The first row at fault, or null where only the sum over the rows is."""
    expression: str
    """The subexpression where the fault begins."""
    of: Literal["value", "derivative", "loss"]
    """What is not finite: its value, its derivative, or the loss of a finite prediction."""
    time: NotRequired[float]
    """Of a system that blew up or ran out of steps, the time that it reached."""


class EvaluateReply(Described):
    """A loss and its gradient."""

    status: Status
    """`non_finite` if a number that was asked for is not finite. Each such number is null."""
    loss: Number
    """Null if it is not finite."""
    gradient: NotRequired[Sequence[Number]]
    """The derivative of the loss by each entry of theta, with null where it is not finite."""
    names: NotRequired[list[str]]
    """The name of each entry of theta."""
    scale: NotRequired[list[float]]
    """With `scale`, the best a and b of a·f + b."""
    cause: NotRequired[Cause]
    """With `explain`, why the result is not finite."""
    device: NotRequired[Device]
    """Where it ran, if a GPU was asked for."""


class Metrics(Described):
    """How far the predictions are from the targets."""

    mse: Number
    """The weighted mean of the squared residuals."""
    rmse: Number
    """The square root of `mse`."""
    mae: Number
    """The weighted mean of the residuals' sizes."""
    r2: Number
    """The share of the target's variance that the model explains."""


class FitWarning(Described):
    """A reason not to trust a fit, or why a report lacks a figure."""

    code: WarningCode
    """The kind of doubt."""
    detail: str
    """The cause, in words."""


class Derived(Described):
    """A function of the parameters."""

    value: Number
    """At theta."""
    standard_error: Number
    """By the delta method. Where it is null, a report's `warnings` say why."""
    interval: list[Number]
    """[low, high] by the `interval_method`, with null for an end that was not found."""


class ReportReply(Described):
    """How well a model describes its rows, and how well they determine its theta."""

    status: Status
    """`non_finite` if a number that was asked for is not finite. Each such number is null."""
    loss: Number
    """Null if it is not finite."""
    loss_name: str
    """The loss that was used: its name, or `custom`."""
    metrics: Metrics
    """Under a loss with a link, these are of the probability or the mean."""
    log_likelihood: Number
    """Null for a loss that is neither least squares nor a likelihood, as the next three are."""
    aic: Number
    """Akaike's information criterion."""
    bic: Number
    """The Bayesian information criterion."""
    mdl: Number
    """The description length of model and data, in nats."""
    nodes: int
    """The size of the tree."""
    rank: int | None
    """How many combinations of the free parameters the data determine."""
    dof: float
    """The degrees of freedom: the observations less the rank."""
    chi_square: NotRequired[Number]
    """Where the noise is known: the sum of squared residuals over sigma or, for counts, the deviance."""
    p_value: NotRequired[Number]
    """The chance of so large a `chi_square`, if the model and the noise are right."""
    names: list[str]
    """The name of each entry of theta."""
    standard_errors: list[Number]
    """For each entry of theta. Where one is null, `warnings` says why."""
    covariance: list[list[Number]]
    """Of the entries of theta; empty if there are more than 1,000."""
    correlation: list[list[Number]]
    """Of the entries of theta; empty if there are more than 1,000."""
    intervals: list[list[Number]]
    """[low, high] for each entry of theta, with null for an end that was not found."""
    derived: NotRequired[dict[str, Derived]]
    """With `derived`, by name. One that reads a parameter for each label is there for each, as `half[A1]`."""
    warnings: NotRequired[list[FitWarning]]
    """Why a figure is null, or should not be trusted."""


class Pruned(Described):
    """A fit without the terms and digits that the data do not support."""

    formula: str
    """With the refitted values in it."""
    loss: Number
    """Of that formula."""
    nodes: int
    """Its size."""


class FitReply(EvaluateReply):
    """A fitted theta, its loss, and how the search went."""

    theta: list[float]
    """The fitted parameters."""
    names: list[str]  # type: ignore[misc]
    """The name of each entry of theta."""
    iterations: int
    """The steps taken from the best start."""
    evaluations: int
    """The passes over the rows, from all starts."""
    stop: Stop
    """Why the fit ended."""
    warnings: NotRequired[list[FitWarning]]
    """Reasons not to trust the result; absent if there are none."""
    validation_loss: NotRequired[Number]
    """The loss on `validation_rows`."""
    formula: NotRequired[str]
    """With `formula`, the expression with the fitted values in it."""
    report: NotRequired[ReportReply]
    """With `report`, the reply of /report at the fitted theta."""
    derived: NotRequired[dict[str, Derived]]
    """With `derived`, as in a report."""
    pruned: NotRequired[Pruned]
    """With `prune`, the simplest formula that describes the data as well."""


class GroupWarning(FitWarning):
    """A warning about one group's fit."""

    group: Label
    """The group's label."""


class GroupError(Error):
    """Why one group was refused."""

    group: Label
    """The group's label."""


class GroupsReply(Described):
    """A fit for each label, in columns. A group that was not fitted has null in each."""

    groups: list[Label]
    """The labels, in the order of every other column."""
    names: list[str]
    """The name of each entry of theta."""
    status: list[Literal["ok", "non_finite", "too_small", "error"]]
    """For each group. `too_small` is fewer rows than free parameters, and `error` is in `errors`."""
    rows: list[int]
    """How many rows each group has."""
    theta: list[list[Number]]
    """Each group's fitted parameters."""
    loss: list[Number]
    """Each group's loss."""
    iterations: list[int]
    """The steps that each fit took."""
    stop: list[Stop | None]
    """Why each fit ended."""
    standard_errors: NotRequired[list[list[Number]]]
    """With `standard_errors`, those of each group's theta."""
    chi_square: NotRequired[list[Number]]
    """With `standard_errors`, each group's, where the noise is known."""
    warnings: NotRequired[list[GroupWarning]]
    """Reasons not to trust the result; absent if there are none."""
    errors: NotRequired[list[GroupError]]
    """Why groups were refused."""
    scale: NotRequired[list[list[Number]]]
    """With `scale`, each group's a and b."""
    gradient: NotRequired[list[list[Number] | None]]
    """With `gradient`, each group's at its fitted theta."""
    cause: NotRequired[list[Cause | None]]
    """With `explain`, why a group's result is not finite."""
    validation_loss: NotRequired[list[Number]]
    """Each group's loss on `validation_rows`."""
    formula: NotRequired[list[str | None]]
    """With `formula`, each group's expression with its fitted values."""
    report: NotRequired[list[ReportReply | None]]
    """With `report`, each group's."""
    derived: NotRequired[list[dict[str, Derived] | None]]
    """With `derived`, each group's."""
    pruned: NotRequired[list[Pruned | None]]
    """With `prune`, each group's simplest formula."""
    device: NotRequired[Device]
    """Where it ran, if a GPU was asked for."""


class EvaluateResults(Described):
    """An evaluation for each item, in order."""

    results: list[EvaluateReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""


class FitResults(Described):
    """A fit for each item, in order."""

    results: list[FitReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""


class SimplifyReply(Described):
    """A model without spare nodes or parameters."""

    status: Literal["ok"]
    """Always `ok`."""
    expression: str
    """Its parameters are t0, t1 and so on."""
    theta: list[float] | None
    """Gives the values of the original at its theta. Null if the item had none."""
    nodes: int
    """The size of the tree."""
    parameters: int
    """How many entries theta has."""
    key: str
    """Equal for models that differ only in how they are written or parametrised."""


class SimplifyResults(Described):
    """A simplified model for each item, in order."""

    results: list[SimplifyReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""


class PredictReply(Described):
    """A model's value on each row."""

    status: Status
    """`non_finite` if a number that was asked for is not finite. Each such number is null."""
    predictions: list[Number] | list[list[Number]]
    """For each row, with null where it is not finite."""
    outputs: NotRequired[int]
    """The number of targets, if there are several. Each row of the other fields is then a list of so many."""
    means: NotRequired[list[Number] | list[list[Number]]]
    """With `bands` under a loss with a link: the mean or probability on each row, which the bands are for."""
    confidence_band: NotRequired[list[list[Number]] | list[list[list[Number]]]]
    """With `bands`, [low, high] of the curve on each row."""
    prediction_band: NotRequired[list[list[Number]] | list[list[list[Number]]]]
    """With `bands`, [low, high] of a new observation on each row."""
    warnings: NotRequired[list[FitWarning]]
    """Reasons not to trust the result; absent if there are none."""
    targets: NotRequired[list[Number] | list[list[Number]]]
    """With `targets`, the target on each row, which is null if it was not observed."""
    weights: NotRequired[list[float] | list[list[float]]]
    """With `targets`, the weight of each row, if the dataset has weights."""
    sigma: NotRequired[list[Number] | list[list[Number]]]
    """With `targets`, the standard deviation of each target, if the dataset has a sigma."""
    censored: NotRequired[list[float]]
    """With `targets`, if they may be limits: -1 where the true value lies below, 1 above, and otherwise 0."""
    cause: NotRequired[Cause]
    """With `explain`, why the result is not finite."""


class PredictResults(Described):
    """Predictions for each item, in order."""

    results: list[PredictReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""


class ReportResults(Described):
    """A report for each item, in order."""

    results: list[ReportReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""


class DerivativesReply(Described):
    """The derivatives that were asked for."""

    status: Status
    """`non_finite` if a number that was asked for is not finite. Each such number is null."""
    hessian: NotRequired[list[list[Number]]]
    """Of the loss: parameters × parameters."""
    hvp: NotRequired[list[Number]]
    """The Hessian's product with the vector given."""
    jacobian: NotRequired[list[list[Number]]]
    """Of the predictions: rows × parameters."""
    jvp: NotRequired[list[Number]]
    """Jv, with an entry for each row."""
    vjp: NotRequired[list[Number]]
    """uᵀJ, with an entry for each parameter."""
    inputs: NotRequired[list[list[Number]]]
    """The derivatives of the predictions by the features: rows × features."""
    residuals: NotRequired[list[Number]]
    """What a least-squares loss squares, on each row."""
    residual_jacobian: NotRequired[list[list[Number]]]
    """Of those residuals: rows × parameters."""


class JobReply(Described):
    """A job, and how far it has got."""

    id: str
    """To ask about the job with."""
    kind: Literal["fit", "evaluate"]
    """What is done with each item."""
    dataset: str
    """The id of its dataset."""
    created: float
    """In seconds since 1970."""
    state: JobState
    """It has ended once this is `done`, `failed` or `cancelled`."""
    done: int
    """How many items are finished."""
    total: int
    """How many items it has."""
    error: NotRequired[Error]
    """Why the job failed."""


class JobPage(Described):
    """Some of the jobs, newest first, and how many there are."""

    jobs: list[JobReply]
    """Newest first."""
    total: int
    """How many there are on all pages."""


class NewKey(Described):
    """A key that has just been made."""

    name: str
    """As it was given."""
    key: str
    """The bearer key. It is not stored, and is never shown again."""


class KeyUse(Described):
    """What a key has in the service."""

    name: str
    """As it was given."""
    created: float
    """In seconds since 1970."""
    datasets: int
    """How many it has registered and not deleted."""
    stored_bytes: int
    """Of their columns. A dataset that several keys have registered counts for each."""
    jobs: int
    """How many of its jobs are kept, finished or not."""


class KeyList(Described):
    """The keys that have not been revoked."""

    keys: list[KeyUse]
    """In the order of their names."""


class JobResults(Described):
    """The results of some of a job's items, in order."""

    results: list[FitReply | EvaluateReply | Failure]
    """One for each item, in order. That of a refused item has the `status` `error`."""
