"""/predict, /predict/batch and /derivatives. Their arrays stay NumPy's until the reply is written."""

from typing import Any

import numpy as np

from srgrad_engine import api
from srgrad_engine.arrays import Floats
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.labels import UNKNOWN
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.errors import InvalidRequest, Refusal, quoted
from srgrad_engine.evaluation.derivatives import DERIVATIVES
from srgrad_engine.losses.loss import Loss
from srgrad_engine.uncertainty.bands import Bands
from srgrad_engine.validation import Items, Scope
from srgrad_service.datasets.labels import category_of
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import STATUSES, add_causes
from srgrad_service.operations.items import items_of
from srgrad_service.operations.parts import by_names
from srgrad_service.operations.warnings import lack_of_fit
from srgrad_service.wire.replies import FitWarning
from srgrad_service.wire.requests import Batch, DerivativesRequest, PredictOptions

_FEWER_ROWS = "ask for part of it with `rows`"
_NOT_WITH_X = "`rows` and `targets` are of the dataset's own rows, so they cannot go with `X`"


@by_names
def predict(context: Context, request: PredictOptions) -> Prepared:
    loss = context.loss(request) if request.bands else None
    # A loss's own parameters have their places in theta, with or without bands.
    items = items_of(context, request, context.loss(request) if request.loss else loss)
    schema = context.dataset.columns
    new = None
    if request.X is not None:
        if request.targets or ((request.rows or request.validation_rows) and not loss):
            raise InvalidRequest(_NOT_WITH_X)
        new = _new_rows(context, request, request.X)
        items = items._replace(
            trees=[_on_new_rows(context, request, items, place) for place in range(len(items.trees))]
        )
    elif given := [name for name in ("labels", "weights", "sigma") if getattr(request, name) is not None]:
        raise InvalidRequest(f"`{given[0]}` describes the rows of `X`, which is not given")

    def written(found: api.Predicted) -> list[dict[str, Any]]:
        replies: list[dict[str, Any]] = [
            {"status": STATUSES[ok], "predictions": found.predictions[item]}
            for item, ok in enumerate(found.finite)
        ]
        for role, values in found.observed.items():
            for item, reply in enumerate(replies):
                reply[role] = values[item]
        add_causes(replies, found.causes, schema)
        return replies

    def with_bands(found: api.Banded) -> list[dict[str, Any]]:
        return [
            reply | _band_fields(bands, loss)
            for reply, bands in zip(written(found.predicted), found.bands, strict=True)
        ]

    batched = isinstance(request, Batch)
    if loss:
        banded = api.banded_predictions(
            items, loss, request.confidence, new, request.targets, request.explain
        )
        return context.prepared(banded, with_bands, batched, _FEWER_ROWS)
    own = {place: _without_limits(scope) for place, scope in items.own.items()}
    items = items._replace(shared=_without_limits(items.shared), own=own)
    if new:
        context.table, items = new, items._replace(rows=new.rows)
    return context.prepared(
        api.predictions(items, request.targets, request.explain), written, batched, _FEWER_ROWS
    )


def _without_limits(scope: Scope) -> Scope:
    """Only bands read a fit's limits."""
    return scope._replace(bounds=None, fixed=None, priors=None)


def _band_fields(bands: Bands, loss: Loss | None) -> dict[str, Any]:
    warnings = list(lack_of_fit(bands.goodness).values())
    if np.isnan(bands.confidence).any():
        detail = "the fit does not determine the band on some rows; its report says why"
        warnings.append(FitWarning(code="undetermined", detail=detail))
    elif loss and np.isnan(bands.prediction).any():
        field = "sigma" if loss.formula.likelihood else "weights"
        detail = f"the rows differ in noise; give each new row's in `{field}`"
        if loss.formula.likelihood and not loss.residual:
            detail = "this loss does not say how far a new row would scatter"
        warnings.append(FitWarning(code="undetermined", detail=f"there is no prediction band: {detail}"))
    fields: dict[str, Any] = {"confidence_band": bands.confidence, "prediction_band": bands.prediction}
    return fields | {"warnings": warnings} if warnings else fields


def _on_new_rows(context: Context, request: PredictOptions, items: Items, place: int) -> Tree | Refusal:
    """An item's tree, or why it cannot be predicted on `X`."""
    tree, own, dataset = items.trees[place], items.own.get(place), context.dataset
    if own and (own.rows or own.validation_rows) and not request.bands:
        return InvalidRequest(_NOT_WITH_X)
    try:
        spread = (
            tree.spread_over(dataset.label_counts).spread
            if isinstance(tree, Tree) and dataset.label_counts
            else None
        )
    except Refusal as refusal:
        return refusal.with_traceback(None)
    for name in (dataset.columns.categories[at] for at in (spread.label_counts if spread else ())):
        if name not in (request.labels or {}):
            return InvalidRequest(
                f"the model has parameters for each {quoted(name)}; give each row's in `labels`"
            )
    return tree


def _new_rows(context: Context, request: PredictOptions, rows: list[list[float]]) -> Table:
    schema = context.dataset.columns
    for number, row in enumerate(rows):
        if len(row) != len(schema.features):
            raise InvalidRequest(
                f"X[{number}] has {len(row)} values, and the dataset has {len(schema.features)} features"
            )
    features = np.array(rows, np.float64).reshape(len(rows), len(schema.features)).T
    codes = np.zeros((len(schema.categories), len(rows)))
    for name, given in (request.labels or {}).items():
        category = category_of(context.dataset, name, "labels")
        if len(given) != len(rows):
            raise InvalidRequest(
                f"labels has {len(given):,} for {quoted(name)}, and X has {len(rows):,} rows"
            )
        codes[category] = context.backends.labels.of(context.dataset, category).codes(given)
        for row in np.flatnonzero(codes[category] == UNKNOWN)[:1]:
            raise InvalidRequest(f"labels: the dataset's {quoted(name)} has no label {quoted(given[row])}")
    noise = {role: values for role in ("weights", "sigma") if (values := getattr(request, role)) is not None}
    for role, values in noise.items():
        if getattr(schema, role) is None:
            raise InvalidRequest(f"{role}: the dataset has no such column, so new rows have none")
        if len(values) != len(rows):
            raise InvalidRequest(f"{role} has {len(values):,} values, and X has {len(rows):,} rows")
    names = {role: getattr(schema, role) for role in noise}
    return Table.of(
        Schema(schema.features, schema.target, categories=schema.categories, **names),
        [*features, np.zeros(len(rows)), *map(np.array, noise.values()), *codes],
    )


def derivatives(context: Context, request: DerivativesRequest) -> Prepared:
    def written(arrays: dict[str, Floats]) -> list[dict[str, Any]]:
        finite = all(np.isfinite(array).all() for array in arrays.values())
        return [
            {"status": STATUSES[finite]} | {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        ]

    loss = context.loss(request)
    asked = {key: value for key in DERIVATIVES if (value := getattr(request, key)) not in (None, False)}
    return context.prepared(
        api.derivatives(items_of(context, request, loss), loss, asked), written, False, _FEWER_ROWS
    )
