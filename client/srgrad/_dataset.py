"""A registered dataset, and every question that can be asked on it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from srgrad._arrow import Rows
from srgrad._channel import Channel, target
from srgrad._comparison import Comparison, require_rivals
from srgrad._errors import SrgradError, error_for
from srgrad._frames import new_rows
from srgrad._groups import GroupFits, groups_from
from srgrad._job import Job
from srgrad._objective import Objective
from srgrad._options import (
    BatchOptions,
    DerivativeOptions,
    EvaluateOptions,
    FitOptions,
    Floats,
    ItemOptions,
    LossOptions,
    Notation,
    PredictOptions,
    ReportOptions,
    RowOptions,
    Theta,
)
from srgrad._population import Population
from srgrad._requests import JOB_ITEMS, Requests, in_parts
from srgrad._results import (
    Evaluation,
    Fit,
    Prediction,
    Report,
    Simplified,
    Tree,
    evaluation_from,
    fit_from,
    floats,
    prediction_from,
    report_from,
    simplified_from,
    tree_from,
)


class Description:
    """What is known of a dataset. `dropped` counts the rows that `missing="drop"` left out of it.

    `categories` has the number of labels of each. `warnings` says what was assumed in registering it.
    `target_names` lists the targets, of which `target` is the first. `sigmas` is by target. Of a dataset that
    has just been registered, `ignored` has the columns that were left out, `skipped` the lines "above" and
    "below" its table, and `units` what its dates, durations and percentages have become.
    """

    def __init__(self, reply: Mapping[str, Any]) -> None:
        self._reply = reply
        self.id: str = reply["id"]
        self.rows: int = reply["rows"]
        self.features: list[str] = reply["features"]
        self.target: str = reply["target"]
        self.weights: str | None = reply.get("weights")
        self.sigma: str | None = reply.get("sigma")
        self.target_names: list[str] = reply.get("targets", [self.target])
        self.sigmas: dict[str, str] = reply.get("sigmas", {self.target: self.sigma} if self.sigma else {})
        self.categories: dict[str, int] = reply.get("categories", {})
        self.shards: list[str] = reply.get("shards", [])
        self.dropped: int = reply.get("dropped", 0)
        self.censored: bool = reply.get("censored", False)
        self.ignored: list[str] = reply.get("ignored", [])
        self.skipped: dict[str, list[str]] = reply.get("skipped", {"above": [], "below": []})
        self.units: dict[str, str] = reply.get("units", {})
        self.warnings: list[Mapping[str, str]] = reply.get("warnings", [])

    def __repr__(self) -> str:
        targets = ", ".join(map(repr, self.target_names))
        return f"<{type(self).__name__} {self.id}: {self.rows:,} rows, {self.features} -> {targets}>"


class Dataset(Description):
    """A registered dataset. Get one from `Client.register` or `Client.dataset`.

    An expression is text, a nested tree, a postfix list, a `Tree`, a Python function, a SymPy expression, or
    a DEAP or gplearn individual. A `Fit` stands for the expression, theta and options that made it. Keyword
    arguments are the fields of the route of the same name. `per_item` has a mapping for each item of a batch
    or job, with the fields that are its own.
    """

    def __init__(self, channel: Channel, reply: Mapping[str, Any]) -> None:
        super().__init__(reply)
        self._channel, self._requests = channel, Requests(channel, self.id, self.rows, self.features)

    def compile(self, expression: object, **notation: Unpack[Notation]) -> Tree:
        """Parse an expression once, and give a `Tree` that later calls can send in its place."""
        if not isinstance(expression, Tree):
            request = self._requests.written("trees", expression, None, notation)
            if not isinstance(request.model, Tree):
                return tree_from(self._requests.send("trees", request))
            expression = request.model
        posted = tree_from(self._requests.post_again(expression))
        return replace(
            posted, parameters=expression.parameters, theta=expression.theta, names=expression.names
        )

    def tree(self, id: str) -> Tree:
        """Find the compiled tree with this id. Raises `NotFound` once it has expired."""
        return tree_from(self._channel.call("GET", target("datasets", self.id, "trees", id)))

    def evaluate(
        self, expression: object, theta: Theta | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        """Compute a model's loss, and its gradient by theta, at the given theta."""
        return evaluation_from(self._requests.ask("evaluate", expression, theta, options))

    def evaluate_batch(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        *,
        per_item: Iterable[ItemOptions] | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> list[Evaluation]:
        """Evaluate many models, each at its own theta, and give their results in order.

        A failed item has its `error` set, and raises nothing.
        """
        return list(
            map(
                evaluation_from,
                self._requests.ask_many("evaluate/batch", expressions, thetas, per_item, options)[0],
            )
        )

    def fit(self, expression: object, theta: Theta | None = None, **options: Unpack[FitOptions]) -> Fit:
        """Find the theta of least loss, starting from `theta`.

        Without a start, or with None for some of its entries, the service searches for one. With
        `report=True` the result has standard errors and intervals too.
        """
        request = self._requests.written("fit", expression, theta, {**options, "formula": True})
        return fit_from(self._requests.send("fit", request), request)

    def fit_batch(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        *,
        per_item: Iterable[ItemOptions] | None = None,
        **options: Unpack[BatchOptions],
    ) -> list[Fit]:
        """Fit many models, each from its own start or none, and give their results in order.

        With `keep`, only so many are finished. A failed item has its `error` set, and raises nothing.
        """
        return list(
            map(fit_from, *self._requests.ask_many("fit/batch", expressions, thetas, per_item, options))
        )

    def fit_groups(
        self,
        expression: object,
        theta: Theta | None = None,
        *,
        by: str,
        thetas: ArrayLike | None = None,
        standard_errors: bool = False,
        **options: Unpack[FitOptions],
    ) -> GroupFits:
        """Fit one model separately to the rows of each label of the category `by`.

        `theta` is a start for all the groups, and `thetas` has one for each, in the order of `labels`.
        """
        starts = None if thetas is None else np.ascontiguousarray(thetas, np.float64)
        count = self.categories.get(by, 1)
        if starts is not None and by in self.categories and (starts.ndim != 2 or len(starts) != count):
            raise error_for(
                "invalid_theta",
                f"thetas needs a row for each of the {count:,} groups, not shape {starts.shape}",
            )

        def send(places: Sequence[int]) -> Any:
            first, stop = places[0], places[-1] + 1
            own = {
                "groups": {"start": first, "stop": stop},
                "thetas": None if starts is None else Rows(starts[first:stop], "thetas"),
            }
            return self._requests.ask(
                "fit/groups",
                expression,
                theta,
                {**options, **own, "by": by, "standard_errors": standard_errors},
            )

        return groups_from(by, list(in_parts(range(count), JOB_ITEMS, send)))

    def simplify(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        *,
        target: str | None = None,
        **notation: Unpack[Notation],
    ) -> list[Simplified]:
        """Remove the spare nodes and parameters of many models, exactly, and give the results in order.

        A theta may be left out. A failed item has its `error` set, and raises nothing.
        """
        replies = self._requests.ask_many(
            "simplify", expressions, thetas, None, {**notation, "target": target}
        )[0]
        return list(map(simplified_from, replies))

    def labels(self, category: str) -> dict[int | str, int]:
        """Give a category's labels in order, each with its number of rows."""
        reply = self._channel.call("GET", target("datasets", self.id, "categories", category))
        return dict(zip(reply["labels"], reply["rows"], strict=True))

    @overload
    def predict(
        self,
        expression: object,
        theta: Theta | None = None,
        X: Any = None,
        *,
        bands: Literal[False] = False,
        **options: Unpack[PredictOptions],
    ) -> Floats: ...
    @overload
    def predict(
        self,
        expression: object,
        theta: Theta | None = None,
        X: Any = None,
        *,
        bands: Literal[True],
        **options: Unpack[PredictOptions],
    ) -> Prediction: ...
    def predict(
        self,
        expression: object,
        theta: Theta | None = None,
        X: Any = None,
        *,
        bands: bool = False,
        **options: Unpack[PredictOptions],
    ) -> Floats | Prediction:
        """Compute a model's value on each of the dataset's rows, or on each new row of `X`.

        `X` is an array of rows by features, or named columns, which may include those of categories. With
        `bands=True` the result is a `Prediction` with confidence and prediction bands, which need a fitted
        theta. A model of several targets gives a column for each.
        """
        fields: dict[str, Any] = {**options, "bands": bands or None}
        if X is None:
            replies = [self._requests.ask("predict", expression, theta, fields)]
        else:
            rows, labels, noise = new_rows(self, X, options, bands)

            def send(places: Sequence[int]) -> Any:
                some = (
                    slice(places[0], places[-1] + 1 if places[-1] + 1 < len(rows) else None)
                    if places
                    else slice(None)
                )
                own = {
                    "X": Rows(rows[some], self.features),
                    "labels": {name: given[some] for name, given in labels.items()} or None,
                    **{role: values[some] for role, values in noise.items()},
                }
                return self._requests.ask("predict", expression, theta, fields | own)

            replies = list(in_parts(range(len(rows)), JOB_ITEMS, send))
        joined: dict[str, Any] = {
            name: np.concatenate([np.asarray(reply[name], np.float64) for reply in replies])
            for name in ("predictions", "means", "confidence_band", "prediction_band")
            if name in replies[0]
        }
        joined["warnings"] = [warning for reply in replies for warning in reply.get("warnings", ())]
        joined["outputs"] = replies[0].get("outputs")
        joined["status"] = min(reply["status"] for reply in replies)
        predictions: Floats = joined["predictions"]
        return prediction_from(joined) if bands else predictions

    def predict_batch(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        X: Any = None,
        *,
        per_item: Iterable[ItemOptions] | None = None,
        bands: bool = False,
        **options: Unpack[PredictOptions],
    ) -> list[Prediction]:
        """Predict with many models on the same rows, and give their results in order.

        A failed item has its `error` set, and raises nothing.
        """
        fields: dict[str, Any] = {**options, "bands": bands or None}
        if X is not None:
            rows, labels, noise = new_rows(self, X, options, bands)
            fields |= {"X": Rows(rows, self.features), "labels": labels or None, **noise}
        return list(
            map(
                prediction_from,
                self._requests.ask_many("predict/batch", expressions, thetas, per_item, fields)[0],
            )
        )

    def targets(self, **options: Unpack[RowOptions]) -> Floats:
        """Give the target's value on each row. Of several, each has a column, with NaN where it is empty."""
        return self.observations(**options)["targets"]

    def observations(self, **options: Unpack[RowOptions]) -> dict[str, Floats]:
        """Give the rows' `targets` by that key, and any `weights`, `sigma` and `censored` (-1, 0 or 1)."""
        zeros = ", ".join("0" * max(len(self.target_names), 1))
        reply = self._requests.ask("predict", zeros, None, {**options, "targets": True})
        return {
            role: floats(reply[role]) for role in ("targets", "weights", "sigma", "censored") if role in reply
        }

    def derivatives(
        self, expression: object, theta: Theta | None = None, **options: Unpack[DerivativeOptions]
    ) -> dict[str, Floats]:
        """Compute the derivatives that the keywords ask for, such as `hessian=True`, by the same names."""
        reply = self._requests.ask("derivatives", expression, theta, options)
        return {key: floats(value) for key, value in reply.items() if key != "status"}

    def report(
        self, expression: object, theta: Theta | None = None, **options: Unpack[ReportOptions]
    ) -> Report:
        """Compute the metrics, standard errors, intervals and information criteria at a fitted theta."""
        return report_from(self._requests.ask("report", expression, theta, options))

    def report_batch(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        *,
        per_item: Iterable[ItemOptions] | None = None,
        **options: Unpack[ReportOptions],
    ) -> list[Report]:
        """Report on many fitted models, and give the reports in order.

        A failed item has its `error` set, and raises nothing.
        """
        return list(
            map(
                report_from,
                self._requests.ask_many("report/batch", expressions, thetas, per_item, options)[0],
            )
        )

    def compare(self, fits: Iterable[Fit] | Mapping[str, Fit]) -> Comparison:
        """Rank rival fits to the same rows by AIC, and test each against the next smaller one.

        A mapping gives the fits names. Print the result for a table.
        """
        listed = list(fits.values() if isinstance(fits, Mapping) else fits)
        require_rivals(listed, self.id)
        reports = self.report_batch(listed, interval_method="wald", derived={})
        return Comparison.of(list(fits) if isinstance(fits, Mapping) else None, listed, reports)

    def objective(self, expression: object, **options: Unpack[LossOptions]) -> Objective:
        """Give a model's loss as a function of theta, for an optimizer such as SciPy's `minimize`."""
        request = self._requests.written("derivatives", expression, None, options)
        fields = {
            name: value for name, value in request.own.items() if name not in ("expression", "tree", "theta")
        }
        notation: Any = {name: value for name, value in fields.items() if name in Notation.__annotations__}
        tree = self.compile(request.model, **notation)
        # Lifted literals make room for a custom loss's parameters only where the two are sent together.
        if isinstance(fields.get("loss"), Mapping):
            return Objective(self._requests.ask, tree, request.model, fields)
        return Objective(
            self._requests.ask, tree, tree, {name: fields[name] for name in fields.keys() - notation}
        )

    def population(self, expressions: Iterable[object], **options: Unpack[FitOptions]) -> Population:
        """Hold many models, to evaluate, fit or predict them again and again with arrays for all at once.

        That is the fastest way for many small models. Making one from `Tree`s sends nothing.
        """
        return Population(self, self._requests, expressions, options)

    def submit(
        self,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None = None,
        kind: Literal["fit", "evaluate"] = "fit",
        *,
        per_item: Iterable[ItemOptions] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Job:
        """Start fitting or evaluating many models in the background, and give the `Job`.

        A population too large for one request becomes several jobs, which the `Job` presents as one.
        """
        batches, failed = self._requests.batches(kind, expressions, thetas, per_item, options)
        if failed or len(batches) > 1:
            raise error_for("invalid_request", "the Fits of one job must be sound, and share their options")
        [(shared, _, origins)] = batches

        def start(part: Sequence[object]) -> Any:
            return self._requests.post("jobs", shared | {"kind": kind, "items": part}, True)

        ids: list[str] = []
        try:
            # A job reads its trees as it is accepted, and is too late to post one that has expired by then.
            for reply in in_parts(self._requests.with_fresh_trees(origins), JOB_ITEMS, start):
                ids.append(reply["id"])
        except BaseException:
            with suppress(SrgradError):
                Job(self._channel, ids).cancel()
            raise
        return Job(self._channel, ids, origins)

    def delete(self, purge: bool = False) -> None:
        """Remove the dataset, but not its shards. Other keys keep it, unless the main one says `purge`."""
        self._channel.call("DELETE", target("datasets", self.id, **{"purge": "true"} if purge else {}))
