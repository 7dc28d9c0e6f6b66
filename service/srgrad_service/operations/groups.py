"""/fit/groups and /categories. Columns stay NumPy's until the reply is written."""

from typing import Any

import numpy as np

from srgrad_engine import api
from srgrad_engine.backends.cost import cell_seconds
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_service.datasets.labels import category_of
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.fit import STOPS, fit_options, fit_replies
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import SCALE, entry_names
from srgrad_service.operations.warnings import lack_of_fit, warnings_by_item
from srgrad_service.wire.errors import CategoryNotFound, describe
from srgrad_service.wire.replies import CategoryReply
from srgrad_service.wire.requests import GroupsRequest, LabelRange

_STATUSES = np.array(["non_finite", "ok", "too_small", "error"], object)
_TOO_SMALL, _ERROR = 2, 3
_STOPS = np.array([*STOPS, None], object)
# Each of these options adds a column, whose entries are those of /fit.
_EXTRAS = {
    "gradient": "gradient",
    "explain": "cause",
    "validation_rows": "validation_loss",
    "formula": "formula",
    "report": "report",
}


def read_category(context: Context, name: str) -> Prepared:
    dataset = context.dataset
    if name not in dataset.columns.categories:
        raise CategoryNotFound(f"the dataset has no category {quoted(name)}")
    category = dataset.columns.categories.index(name)

    def run() -> CategoryReply:
        labels = context.backends.labels.of(dataset, category)
        backend = context.backends.open(dataset, context.deadline)
        return CategoryReply(
            labels=list(labels.ordered), rows=api.label_rows(backend, category, len(labels)).tolist()
        )

    return Prepared(A_WAIT + cell_seconds(0, dataset.rows, 0), run, remote=context.remote)


def fit_groups(context: Context, request: GroupsRequest) -> Prepared:
    loss = context.loss(request)
    category = category_of(context.dataset, request.by, "by")
    count = context.dataset.label_counts[category]
    asked = request.groups or LabelRange()
    places = range(asked.start, count if asked.stop is None else asked.stop)
    if not places or places.stop > count:
        raise InvalidRequest(f"groups: choose some of the {count:,} labels, from 0 to {count:,}")
    grouping = api.Grouping(category, places, request.thetas, request.standard_errors)
    work = api.group_fits(items_of(context, request, loss), loss, fit_options(context, request), grouping)

    def written(found: api.GroupFits) -> list[dict[str, Any]]:
        labels = context.backends.labels.of(context.dataset, category).ordered[places.start : places.stop]
        return [_columns(context, request, found, list(labels))]

    prepared = context.prepared(work, written, False, "ask for some of the labels with `groups`")
    return prepared._replace(seconds=max(prepared.seconds, A_WAIT))


def _columns(
    context: Context, request: GroupsRequest, found: api.GroupFits, labels: list[Any]
) -> dict[str, Any]:
    count, size = len(labels), found.size - 2 * request.scale
    names = entry_names(context, found.tree, size, request.parameters or ())
    thetas, errors = np.full((2, count, found.size), np.nan)
    losses = np.full(count, np.nan)
    chi_squares = None
    statuses = np.full(count, _TOO_SMALL)
    stops = np.full(count, -1)
    iterations = np.zeros(count, np.int64)
    extras: dict[str, list[Any]] = {
        column: [None] * count for option, column in _EXTRAS.items() if getattr(request, option)
    }
    warnings: list[dict[str, Any]] = []
    for fits, uncertainty in found.waves:
        places = np.array(fits.places)
        fitted = fits.fitted
        all_names = [names + SCALE * request.scale] * len(fits.places)
        context.rows_evaluated += int(fits.population.row_counts @ (fitted.evaluations - 1))
        thetas[places] = fitted.thetas.values.reshape(len(places), -1)
        losses[places] = fitted.losses
        statuses[places] = np.isfinite(fitted.losses)
        stops[places] = fitted.stops
        iterations[places] = fitted.iterations
        if uncertainty:
            errors[places] = uncertainty.standard_errors.reshape(len(places), -1)
            if uncertainty.goodness.chi_square is not None:
                chi_squares = np.full(count, np.nan) if chi_squares is None else chi_squares
                chi_squares[places] = uncertainty.goodness.chi_square
            for item, warning in lack_of_fit(uncertainty.goodness).items():
                warnings.append({"group": labels[places[item]], **warning})
        for item, doubts in warnings_by_item(fitted.warnings, all_names).items():
            warnings += ({"group": labels[places[item]], **doubt} for doubt in doubts)
        for place, reply in zip(
            fits.places, fit_replies(context, request, fits, all_names) if extras else (), strict=False
        ):
            for column, entries in extras.items():
                entries[place] = reply.get(column)
    statuses[list(found.refusals)] = _ERROR
    reply = {
        "groups": labels,
        "names": names,
        "status": _STATUSES[statuses].tolist(),
        "rows": np.ascontiguousarray(found.rows),
        "theta": thetas[:, :size].copy(),
        "loss": losses,
        "iterations": iterations,
        "stop": _STOPS[stops].tolist(),
    }
    if request.standard_errors:
        reply["standard_errors"] = errors[:, :size].copy()
    if chi_squares is not None:
        reply["chi_square"] = chi_squares
    if request.scale:
        reply["scale"] = thetas[:, size:].copy()
    if request.device == "gpu":
        reply["device"] = context.device_of(found.tree)
    refused = [
        {"group": labels[place], **describe(found.refusals[place])} for place in sorted(found.refusals)
    ]
    return (
        reply
        | extras
        | {name: listed for name, listed in (("warnings", warnings), ("errors", refused)) if listed}
    )
