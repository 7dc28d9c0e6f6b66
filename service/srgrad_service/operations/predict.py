"""/predict, /predict/batch and /derivatives. Their arrays stay NumPy's until the reply is written."""

from collections.abc import Sequence

import numpy as np

from srgrad_engine import api
from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import InvalidRequest, Refusal, quoted
from srgrad_engine.evaluation.derivatives import DERIVATIVES
from srgrad_engine.losses.loss import Loss
from srgrad_engine.uncertainty.bands import Bands
from srgrad_engine.validation import Items, Scope
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import STATUSES, cause_column
from srgrad_service.operations.items import items_of
from srgrad_service.operations.new_rows import NewRows, new_rows_of
from srgrad_service.operations.parts import by_loss
from srgrad_service.operations.warnings import lack_of_fit
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.replies import FitWarning
from srgrad_service.wire.requests import Batch, DerivativesRequest, PredictOptions
from srgrad_service.wire.results import ByTarget, Coded, Column, Columns, Matrices, Sparse

_FEWER_ROWS = "ask for part of it with `rows`"
_NOT_WITH_X = "`rows` and `targets` are of the dataset's own rows, so they cannot go with `X`"


@by_loss
def predict(context: Context, request: PredictOptions, columns: ItemColumns) -> Prepared:
    loss = context.loss(request) if request.bands else None
    # A loss's own parameters have their places in theta, with or without bands.
    items = items_of(context, request, columns, context.loss(request) if request.loss else loss)
    new, outputs = None, items.outputs
    if request.X is not None or columns.rows is not None:
        if request.targets or ((request.rows or request.validation_rows) and not loss):
            raise InvalidRequest(_NOT_WITH_X)
        rows = new_rows_of(context, request, columns.rows)
        new, trees = rows.table(context), range(len(items.trees))
        items = items._replace(trees=[_on_new_rows(context, request, rows, items, place) for place in trees])
    elif given := [name for name in ("labels", "weights", "sigma") if getattr(request, name) is not None]:
        raise InvalidRequest(f"`{given[0]}` describes the rows of `X`, which is not given")

    def written(_: Sequence[int], found: api.Predicted) -> Columns:
        fields: Columns = {"status": Coded(found.finite, STATUSES)}
        for name, values in ({"predictions": found.predictions} | found.observed).items():
            fields[name] = ByTarget(_by_row(values, outputs), outputs) if outputs > 1 else values
        if outputs > 1:
            fields["outputs"] = np.full(len(found.finite), outputs)
        return fields | cause_column(context, found.causes)

    def band(ends: Sequence[Floats], heights: Ints) -> Column:
        by_row = [each.reshape(outputs, -1, 2).swapaxes(0, 1).ravel() for each in ends]
        entries = Matrices(np.concatenate(by_row), heights, np.full_like(heights, 2))
        return ByTarget(entries, outputs) if outputs > 1 else entries

    def with_bands(places: Sequence[int], found: api.Banded) -> Columns:
        heights = found.predicted.predictions.lengths
        warnings = {
            item: listed for item, bands in enumerate(found.bands) if (listed := _warnings(bands, loss))
        }
        confidence, prediction, _, means = zip(*found.bands, strict=True)
        fields = written(places, found.predicted)
        if means[0] is not None:
            values = Ragged(np.concatenate(means), found.predicted.predictions.offsets)
            fields["means"] = ByTarget(_by_row(values, outputs), outputs) if outputs > 1 else values
        return fields | {
            "confidence_band": band(confidence, heights),
            "prediction_band": band(prediction, heights),
            "warnings": Sparse(warnings),
        }

    batched = isinstance(request, Batch)
    if loss:
        banded = api.banded_predictions(
            items, loss, request.confidence, new, request.targets, request.explain
        )
        return context.prepared(banded, with_bands, batched, _FEWER_ROWS)
    own = {place: _without_limits(scope) for place, scope in items.own.items()}
    items = items._replace(shared=_without_limits(items.shared), own=own)
    if new:
        items = items._replace(rows=new.rows // outputs)
    # Only a system needs the dataset's own rows too, for the times at which its series start.
    if new and not any(type(tree) is Tree and is_system(tree) for tree in items.trees):
        context.table, new = new, None
    return context.prepared(
        api.predictions(items, request.targets, request.explain, new), written, batched, _FEWER_ROWS
    )


def _by_row(values: Ragged, targets: int) -> Ragged:
    """Turn each item's values from the order of a joint view to that of the rows."""
    parts = [values[at].reshape(targets, -1).T.ravel() for at in range(len(values))]
    return Ragged(np.concatenate(parts), values.offsets)


def _without_limits(scope: Scope) -> Scope:
    """Only bands read a fit's limits."""
    return scope._replace(bounds=None, fixed=None, priors=None)


def _warnings(bands: Bands, loss: Loss | None) -> list[FitWarning]:
    warnings = list(lack_of_fit(bands.goodness).values())
    if np.isnan(bands.confidence).any():
        detail = "the fit does not determine the band on some rows; its report says why"
        warnings.append(FitWarning(code="undetermined", detail=detail))
    elif loss and np.isnan(bands.prediction).any():
        field = "sigma" if loss.formula.likelihood and not loss.formula.totals else "weights"
        detail = f"the rows differ in noise; give each new row's in `{field}`"
        if loss.formula.likelihood and loss.name != "gaussian" and loss.formula.dispersion is None:
            detail = "this loss does not say how far a new row would scatter"
        warnings.append(FitWarning(code="undetermined", detail=f"there is no prediction band: {detail}"))
    return warnings


def _on_new_rows(
    context: Context, request: PredictOptions, rows: NewRows, items: Items, place: int
) -> Tree | Refusal:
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
    if isinstance(tree, Tree) and is_system(tree) and request.series and request.series not in rows.labels:
        return InvalidRequest(f"the series are by {quoted(request.series)}; give each row's in `labels`")
    for name in (dataset.columns.categories[at] for at in (spread.label_counts if spread else ())):
        if name not in rows.labels:
            return InvalidRequest(
                f"the model has parameters for each {quoted(name)}; give each row's in `labels`"
            )
    return tree


@by_loss
def derivatives(context: Context, request: DerivativesRequest, items: ItemColumns) -> Prepared:
    def written(_: Sequence[int], arrays: dict[str, Floats]) -> Columns:
        finite = all(np.isfinite(array).all() for array in arrays.values())
        return {
            "status": [STATUSES[finite]],
            **{key: [np.ascontiguousarray(array)] for key, array in arrays.items()},
        }

    loss = context.loss(request)
    asked = {key: value for key in DERIVATIVES if (value := getattr(request, key)) not in (None, False)}
    work = api.derivatives(items_of(context, request, items, loss), loss, asked)
    return context.prepared(work, written, False, _FEWER_ROWS)
