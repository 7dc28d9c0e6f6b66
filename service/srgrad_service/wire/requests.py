"""Request bodies. Unknown fields are refused, and no value is converted from another type."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    SkipValidation,
    Tag,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from srgrad_engine.losses.links import LINKS

Entry = TypeVar("Entry")

_CHECKED_AT_ONCE = 100_000

# One error is enough: a long list of bad entries must not become a long list of errors.
Many: TypeAlias = Annotated[list[Entry], Field(fail_fast=True)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**53)]
Positive: TypeAlias = Annotated[int, Field(ge=1, lt=2**53)]
Vector: TypeAlias = Many[FiniteFloat]


def _in_parts(entries: Any, check: ValidatorFunctionWrapHandler) -> Any:
    """Check a long list a part at a time, since no other thread runs meanwhile."""
    if not isinstance(entries, list) or len(entries) <= _CHECKED_AT_ONCE:
        return check(entries)
    checked: list[Any] = []
    for first in range(0, len(entries), _CHECKED_AT_ONCE):
        try:
            checked += check(entries[first : first + _CHECKED_AT_ONCE])
        except ValidationError as error:
            fault: Any = error.errors()[0]
            fault["loc"] = first + fault["loc"][0], *fault["loc"][1:]
            raise ValidationError.from_exception_data(error.title, [fault]) from None
    return checked


# A list that may have an entry for each row or label.
Long: TypeAlias = Annotated[Many[Entry], WrapValidator(_in_parts)]


def _as_text(name: str) -> str:
    # JSON can spell half of a surrogate pair, which no reply could carry back.
    if not name.isascii() and name != name.encode(errors="replace").decode():
        raise ValueError("a name must be Unicode text")
    return name


Name: TypeAlias = Annotated[str, AfterValidator(_as_text)]
Expression: TypeAlias = str | list[Any] | dict[str, Any]
Dialect: TypeAlias = Literal["srtree", "operon", "gplearn", "deap", "pysr", "julia", "r", "matlab", "excel"]
Method: TypeAlias = Literal["auto", "lm", "lbfgs", "adam"]
Search: TypeAlias = Literal["auto", "local", "global"]
Device: TypeAlias = Literal["cpu", "gpu"]
Precision: TypeAlias = Literal["float64", "float32"]
IntervalMethod: TypeAlias = Literal["wald", "profile", "bootstrap"]
Bound: TypeAlias = Annotated[list[float | None], Field(min_length=2, max_length=2)]


def _shape(value: object) -> str:
    return "[object]" if isinstance(value, dict) else "[list]"


def _key(value: object) -> str:
    return "[name]" if isinstance(value, str) else "[place]"


def _count(value: object) -> str:
    return "[list]" if isinstance(value, list) else "[name]"


# A value for each entry of theta, or for some of them by name.
ForEach: TypeAlias = Annotated[
    Annotated[Many[Entry], Tag("[list]")] | Annotated[dict[Name, Entry], Tag("[object]")],
    Discriminator(_shape),
]
Confidence: TypeAlias = Annotated[float, Field(gt=0, lt=1)]
# Of intervals, unless a report is asked for another.
CONFIDENCE = 0.95


class Body(BaseModel):
    """A JSON object of a request."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Roles(Body):
    """Which column has which role."""

    target: (
        Annotated[Annotated[str, Tag("[name]")] | Annotated[Many[str], Tag("[list]")], Discriminator(_count)]
        | None
    ) = None
    """One column, several or none. By default the last without a role, unless the names say otherwise."""
    weights: str | None = None
    """A column of weights, none negative."""
    sigma: (
        Annotated[
            Annotated[str, Tag("[name]")] | Annotated[Many[str | None], Tag("[list]")], Discriminator(_count)
        ]
        | None
    ) = None
    """Each target's standard deviations. By default a column whose name says so, such as `yerr`."""
    features: Many[str] | None = None
    """By default all the other columns."""
    categories: Many[str] | None = None
    """Columns of labels, text or integers. They are not features."""
    missing: Literal["error", "drop"] = "error"
    """`drop` leaves out each row that has a missing cell."""
    missing_marks: Annotated[Many[str], Field(max_length=100)] | None = None
    """Further texts or numbers that stand for a missing cell, such as -999."""
    censored: bool = False
    """Read a target's `<0.3` and `>100` as limits, beyond which its true value lies."""
    melt: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """Stack the columns without a role into one target. Their names become the labels of this category."""
    date_format: Annotated[str, Field(max_length=100)] | None = None
    """Of dates and times that could be read in two ways, as for strptime: `%d/%m/%Y`."""


class FileOptions(Roles):
    """How a file is read."""

    model_config = ConfigDict(strict=False)

    target: Many[str] | None = None
    """One column, several, or "" for none. By default the last, unless the names say otherwise."""
    sigma: Many[str] | None = None  # type: ignore[assignment]
    """Each target's standard deviations. By default a column whose name says so, such as `yerr`."""
    separator: str | None = None
    """One character, `tab` or `space`. By default the one that the first lines use."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""
    thousands: Literal[",", ".", "'", "_", " ", "space"] | None = None
    """The mark between groups of digits."""
    encoding: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,30}$")] = "utf-8"
    """Of a text file, by one of Python's names, such as `latin-1`, `cp1252` or `utf-16`."""
    sheet: str | None = None
    """The name of a workbook's sheet. By default the first that has cells."""
    header: bool | None = None
    """Whether the first row holds names; needed only where it could be either."""
    skip: Count = 0
    """Lines to leave out at the top, where the table cannot be told from what is above it."""
    skip_end: Count = 0
    """Lines to leave out at the bottom."""

    @model_validator(mode="after")
    def _two_marks(self) -> Self:
        if self.thousands == self.decimal:
            raise ValueError("`thousands` and `decimal` are the same mark; set the other as well")
        self.thousands = " " if self.thousands == "space" else self.thousands
        return self


class ColumnsBody(Roles):
    """A dataset as named columns."""

    columns: dict[str, SkipValidation[list[float | str | None]]]
    """Each column's values, by its name."""


class MatrixBody(Body):
    """A dataset as rows of features and their targets."""

    X: SkipValidation[list[list[float | None]]]
    """A list for each row. The features are named x0, x1 and so on."""
    y: SkipValidation[list[float | None]]
    """The target of each row."""
    weights: SkipValidation[list[float | None] | None] = None
    """The weight of each row."""
    sigma: SkipValidation[list[float | None] | None] = None
    """The standard deviation of each target."""
    missing: Literal["error", "drop"] = "error"
    """`drop` leaves out each row that has a missing cell."""


class KeyRequest(Body):
    """A key to make."""

    name: Annotated[str, Field(pattern="^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$")]
    """Whose it is: up to 64 letters, digits and `_.@-`."""


class ShardsBody(Body):
    """A dataset that joins others, given by their ids."""

    shards: Annotated[Many[str], Field(min_length=1)]
    """The ids of datasets with equal columns in equal roles, in the order of their rows."""


class RowChoice(Body):
    """A half-open range, listed rows, or a seeded sample without replacement."""

    start: Count | None = None
    """The first row, counted from 0."""
    stop: Count | None = None
    """The row after the last."""
    indices: Long[Count] | None = None
    """These rows, in this order."""
    sample: Positive | None = None
    """How many rows to draw."""
    seed: Count | None = None
    """Of the sample; 0 by default."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        ranged = self.start is not None or self.stop is not None
        kinds = ranged + (self.indices is not None) + (self.sample is not None)
        if kinds != 1 or (self.seed is not None and self.sample is None):
            raise ValueError('give one of {"start", "stop"}, {"indices"} and {"sample", "seed"}')
        return self


LossName: TypeAlias = Literal[
    "mse",
    "sse",
    "rmse",
    "mae",
    "mape",
    "huber",
    "cauchy",
    "soft_l1",
    "pinball",
    "log10",
    "gaussian",
    "bernoulli",
    "poisson",
    "negative_binomial",
    "density",
    "roxy",
]
_OWNERS = {
    "delta": ("huber", "cauchy", "soft_l1"),
    "tau": ("pinball",),
    "floor": ("log10",),
    "x_sigma": ("gaussian", "roxy"),
    "link": tuple(LINKS),
}


class NamedLoss(Body):
    """One of the built-in losses, with its options."""

    name: LossName
    """The loss."""
    delta: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The residual at which `huber`, `cauchy` and `soft_l1` stop being quadratic; 1 by default."""
    tau: Annotated[float, Field(ge=0, le=1)] | None = None
    """The quantile of `pinball`; 0.5 by default."""
    floor: Annotated[float, Field(ge=1e-300, le=1e300)] | None = None
    """The size below which `log10` counts values as about equal; by default 1e-10 of the least target."""
    x_sigma: str | None = None
    """For `gaussian` and `roxy`, the column of the feature's standard deviations."""
    link: Literal["logit", "probit", "cloglog", "log", "identity"] | None = None
    """What the model is of the mean: by default `logit` for `bernoulli`, and `log` for counts."""

    @model_validator(mode="after")
    def _own_options(self) -> Self:
        for option, owners in _OWNERS.items():
            if getattr(self, option) is not None and self.name not in owners:
                raise ValueError(f"{option} is an option of {', '.join(owners)}, not of {self.name}")
        if self.link and self.link not in LINKS[self.name]:
            raise ValueError(f"the links of {self.name} are {', '.join(LINKS[self.name])}")
        return self


class CustomLoss(Body):
    """A loss written as the expression for one row."""

    expression: Expression
    """Of `prediction`, `target`, `sigma`, features and parameters."""
    reduction: Literal["mean", "sum"] = "mean"
    """`mean` by default, and always `sum` for a likelihood."""
    likelihood: bool = False
    """The expression is a row's negative log-likelihood, so the loss takes priors and has a full report."""

    @model_validator(mode="after")
    def _summed(self) -> Self:
        if self.likelihood and self.reduction == "mean":
            if "reduction" in self.model_fields_set:
                raise ValueError('a likelihood is a sum over the rows; leave out "reduction"')
            self.reduction = "sum"
        return self


def _kind_of_loss(value: object) -> str:
    if isinstance(value, dict | Body):
        return "[custom]" if "expression" in dict(value) else "[named]"
    return "[name]"


LossChoice: TypeAlias = Annotated[
    Annotated[LossName, Tag("[name]")]
    | Annotated[NamedLoss, Tag("[named]")]
    | Annotated[CustomLoss, Tag("[custom]")],
    Discriminator(_kind_of_loss),
]


class Names(Body):
    """What the names in an expression mean. Where an item of a batch gives these, its own are used."""

    dialect: Dialect | None = None
    """The tool or language that wrote the text."""
    variables: Literal["names", "positions"] | None = None
    """Whether a name such as x0 is a column's name or a feature's position, where it could be either."""
    parameters: Many[Name] | None = None
    """Names for the first entries of theta."""


class Notation(Names):
    """How expressions are read."""

    literals: Literal["constants", "parameters"] = "constants"
    """`parameters` lifts each decimal literal into theta."""
    functions: str | None = None
    """Python's `def`s, which expressions may call in place of built-in functions. They are never executed."""


class TreeRequest(Notation):
    """An expression to compile and store."""

    expression: Expression
    """A formula, a program, a nested tree or a postfix list."""


class Model(Names):
    """A model at a theta. In a batch, what it leaves out is taken from the batch."""

    expression: Expression | None = None
    """A formula, a program, a nested tree or a postfix list. Give this or `tree`."""
    tree: str | None = None
    """An id from /trees."""
    theta: ForEach[FiniteFloat] | None = None
    """A list, or an object whose keys stand for `parameters`."""

    @model_validator(mode="after")
    def _listed(self) -> Self:
        """From here on, theta is a list."""
        if isinstance(self.theta, dict):
            names = self.parameters or list(self.theta)
            if set(names) != self.theta.keys():
                raise ValueError("theta's keys and `parameters` differ; leave out `parameters`")
            self.parameters, self.theta = names, [self.theta[name] for name in names]
        return self


class Item(Model):
    """A model at a theta, on some rows. In a batch, what it leaves out is taken from the batch."""

    rows: RowChoice | None = None
    """The rows to use; by default all."""
    target: str | None = None
    """Of a dataset with several targets, the one to use; by default all."""


class Prior(Body):
    """A normal distribution, which adds ½((θ − mean)/sd)² to a loss that is a negative log-likelihood."""

    mean: FiniteFloat
    """The centre of the distribution."""
    sd: Annotated[float, Field(ge=1e-150, le=1e150)]
    """Its standard deviation."""


class Priors(Body):
    """What is known of theta beforehand."""

    priors: ForEach[Prior | None] | None = None
    """For each entry of theta, or by name."""


class Limits(Priors):
    """What a fit may not change, or not freely."""

    bounds: ForEach[Bound | None] | None = None
    """[low, high] for each entry of theta, or by name, with null for an open end."""
    fixed: (
        Many[Annotated[Annotated[Count, Tag("[place]")] | Annotated[str, Tag("[name]")], Discriminator(_key)]]
        | None
    ) = None
    """The entries of theta that keep their start, by place or by name."""


class OfAFit(Limits):
    """What a fit was given or found beside its theta, and a report or a prediction must be told."""

    validation_rows: RowChoice | None = None
    """Those of the fit. Without `rows`, all the others are used."""
    scaled_by: Annotated[Vector, Field(min_length=2, max_length=2)] | None = None
    """The `scale` that the fit found: the model f is taken to be a·f + b."""


class FittedItem(Item, OfAFit):
    """A fitted model, with the limits of its fit."""


class FitItem(Item, Limits):
    """A model to fit from a theta."""

    theta: ForEach[FiniteFloat | None] | None = None  # type: ignore[assignment]
    """The start, as a list or by name. The server chooses an entry that is null."""
    validation_rows: RowChoice | None = None
    """Also give the loss on these rows. Without `rows`, the fit uses all the others."""


class Batch(Body):
    """A request of many items. Each is checked apart, as an `item_kind`, so that a bad one harms no other."""

    item_kind: ClassVar[type[Model]] = Item
    items: list[Any]
    """Each is answered in its place, and a bad one harms no other."""


class Options(Notation):
    """The options of any question about rows."""

    rows: RowChoice | None = None
    """The rows to use; by default all."""
    target: str | None = None
    """Of a dataset with several targets, the one to use; by default all."""
    series: str | None = None
    """For a system: a category whose labels are separate trajectories."""
    accuracy: Annotated[float, Field(ge=1e-13, le=1e-2)] = 1e-8
    """For a system: the relative tolerance of each step."""
    timeout: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """In seconds, up to the server's limit."""


class LossOptions(Options):
    """The options of any question about a loss."""

    loss: LossChoice | None = None
    """A name, one with options, or a row's term. `mse`; `gaussian` with sigma, limits or several targets."""


class EvaluateOptions(LossOptions, Priors):
    """The options of an evaluation."""

    gradient: bool = True
    """Also give the gradient."""
    explain: bool = False
    """Give the cause of a result that is not finite."""
    scale: bool = False
    """Take the model f to be a·f + b, with the best a and b. It needs a least-squares loss."""
    device: Device = "cpu"
    """`gpu` needs a server that was started with one. Each result then says where it ran."""
    precision: Precision = "float64"
    """Of each row's arithmetic on a GPU. Sums, and a fit's loss, are always in float64."""

    @model_validator(mode="after")
    def _on_a_gpu(self) -> Self:
        if self.precision == "float32" and self.device != "gpu":
            raise ValueError('"precision": "float32" needs "device": "gpu"')
        return self


class Intervals(Body):
    """How errors and intervals are found, and of what."""

    confidence: Confidence = CONFIDENCE
    """The level of the intervals."""
    errors: Literal["auto", "sandwich"] = "auto"
    """`auto` is `sandwich` for a smooth loss that is neither least squares nor a likelihood."""
    interval_method: IntervalMethod = "wald"
    """From the standard errors, from the likelihood's profile, or from refits to resampled rows."""
    resamples: Annotated[int, Field(ge=2, le=1_000_000)] = 1000
    """For the bootstrap."""
    derived: Annotated[dict[Annotated[str, Field(max_length=200)], str], Field(max_length=100)] | None = None
    """Formulas of the parameters, by name. Each gets a value, a standard error and an interval."""


class FitOptions(EvaluateOptions, Limits, Intervals):
    """The options of a fit."""

    gradient: bool = False
    """Also give the gradient at the fitted theta."""
    method: Method = "auto"
    """`auto` is `lm` for a least-squares loss, and otherwise `lbfgs`."""
    search: Search = "auto"
    """`auto` is global where the server chose a start, with an effort that follows `max_iterations`."""
    max_iterations: Count = 2000
    """Steps taken from each start."""
    tolerance: Annotated[FiniteFloat, Field(ge=0)] = 1e-10
    """Stop when a step would move every parameter, or the residuals, by less than this share."""
    restarts: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """Further starts, drawn from `seed`: by default 0, or 4 in a local search from a chosen start."""
    seed: Count = 0
    """Of the restarts, the search, Adam's minibatches and the bootstrap."""
    validation_rows: RowChoice | None = None
    """Without `rows`, the fit uses all the others."""
    formula: bool = False
    """Also give the expression with the fitted values in it."""
    report: bool = False
    """Also give the reply of /report at the fitted theta."""
    prune: bool = False
    """Also give the formula without the terms and digits that the data do not support."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 512
    """For Adam."""
    learning_rate: Annotated[FiniteFloat, Field(gt=0)] = 0.1
    """For Adam."""

    @model_validator(mode="after")
    def _with_a_report(self) -> Self:
        # Some generated clients send every default.
        given = self.model_fields_set & Intervals.model_fields.keys() - {"derived"}
        unused = {name for name in given if getattr(self, name) != Intervals.model_fields[name].default}
        unused -= {"errors"} if getattr(self, "standard_errors", False) else set()
        if unused and not (self.report or self.derived):
            raise ValueError(f"`{min(unused)}` needs `report` or `derived`")
        return self


class Race(Body):
    """The option of many fits that are only wanted for the best of them."""

    keep: Positive | None = None
    """Race the items on a sample of the rows, and finish only so many on all."""


class PredictOptions(LossOptions, OfAFit):
    """The options of a prediction."""

    X: Long[Vector] | None = None
    """New rows, with a value for each feature."""
    labels: dict[str, Long[int | str]] | None = None
    """By category, the label of each row of `X`."""
    weights: Long[Annotated[FiniteFloat, Field(ge=0)]] | None = None
    """For the prediction band, the weight of each row of `X`."""
    sigma: Long[Annotated[FiniteFloat, Field(gt=0)]] | None = None
    """For the prediction band, the standard deviation of each row of `X`."""
    bands: bool = False
    """Also give confidence and prediction bands. `loss`, `rows` and the limits are then those of the fit."""
    confidence: Confidence = CONFIDENCE
    """The level of the intervals or bands."""
    targets: bool = False
    """Also give each row's target, and its weight and sigma if the dataset has them."""
    explain: bool = False
    """Give the cause of a result that is not finite."""


class ReportOptions(LossOptions, OfAFit, Intervals):
    """The options of a report."""

    seed: Count = 0
    """Of the bootstrap's resamples."""


class EvaluateRequest(EvaluateOptions, Item):
    """A model to evaluate."""


class FitRequest(FitOptions, FitItem):
    """A model to fit."""


class LabelRange(Body):
    """A half-open range of places among a category's labels."""

    start: Count = 0
    """The first place, counted from 0."""
    stop: Count | None = None
    """The place after the last."""


class GroupsRequest(FitRequest):
    """A model to fit to the rows of each label."""

    by: str
    """A category of the dataset."""
    thetas: Long[Many[FiniteFloat | None]] | None = None
    """A start for each group, in place of `theta`."""
    standard_errors: bool = False
    """Also give each group's standard errors."""
    groups: LabelRange | None = None
    """Fit only these."""


class PredictRequest(PredictOptions, Item):
    """A model to predict with."""


class ReportRequest(ReportOptions, Item):
    """A fitted model to describe."""


class EvaluateBatch(EvaluateOptions, Batch):
    """Models to evaluate."""

    items: list[SkipValidation[Item]]
    """Each is answered in its place, and a bad one harms no other."""


class FitBatch(FitOptions, Race, Batch):
    """Models to fit."""

    item_kind = FitItem
    items: list[SkipValidation[FitItem]]
    """Each is answered in its place, and a bad one harms no other."""


class PredictBatch(PredictOptions, Batch):
    """Models to predict with."""

    item_kind = FittedItem
    items: list[SkipValidation[FittedItem]]
    """Each is answered in its place, and a bad one harms no other."""


class ReportBatch(ReportOptions, Batch):
    """Fitted models to describe."""

    item_kind = FittedItem
    items: list[SkipValidation[FittedItem]]
    """Each is answered in its place, and a bad one harms no other."""


class SimplifyBatch(Notation, Batch):
    """Models to simplify. Each may have a theta."""

    item_kind = Model
    items: list[SkipValidation[Model]]
    """Each is answered in its place, and a bad one harms no other."""
    target: str | None = None
    """Of a dataset with several targets, the one that the models are for."""


class DerivativesRequest(LossOptions, Item):
    """A model, and which of its derivatives to give."""

    hessian: bool = False
    """Give the Hessian of the loss."""
    hvp: Vector | None = None
    """Give the Hessian's product with this vector."""
    jacobian: bool = False
    """Give the Jacobian J of the predictions."""
    jvp: Vector | None = None
    """Give Jv for this v, which has an entry for each parameter."""
    vjp: Long[FiniteFloat] | None = None
    """Give uᵀJ for this u, which has an entry for each row."""
    inputs: bool = False
    """Give the derivatives of the predictions by the features."""
    residuals: bool = False
    """Those whose squares a least-squares loss adds up, with weights and sigma in them."""
    residual_jacobian: bool = False
    """Give the Jacobian of those residuals."""


class JobRequest(FitOptions, Race):
    """A batch of either kind, with the options of that kind. `timeout` is for each item."""

    kind: Literal["fit", "evaluate"]
    """What to do with each item."""
    items: list[SkipValidation[FitItem]]
    """Each is answered in its place, and a bad one harms no other."""
