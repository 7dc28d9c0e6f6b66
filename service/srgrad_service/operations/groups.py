"""/fit/groups and /categories. Columns stay NumPy's until the reply is written."""

from typing import Any, cast

import numpy as np

from srgrad_engine import api
from srgrad_engine.backends.cost import cell_seconds
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.theta import Layout
from srgrad_service.datasets.labels import category_of
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.fit import STOPS, fit_columns, fit_options
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import entry_names
from srgrad_service.operations.parts import by_loss
from srgrad_service.operations.warnings import lack_of_fit
from srgrad_service.wire.arrow.reading import starts_of_groups
from srgrad_service.wire.errors import CategoryNotFound, describe
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.replies import CategoryReply
from srgrad_service.wire.requests import GroupsRequest, LabelRange
from srgrad_service.wire.results import Coded, Columns, Scattered, Sparse, objects_of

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
    "derived": "derived",
    "prune": "pruned",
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


@by_loss
def fit_groups(context: Context, request: GroupsRequest, items: ItemColumns) -> Prepared:
    if items.rows is not None:
        if request.thetas is not None:
            raise InvalidRequest("give `thetas` as a field or as an Arrow table, and not both")
        request.thetas = cast(Any, starts_of_groups(items.rows))
    loss = context.loss(request)
    category = category_of(context.dataset, request.by, "by")
    count = context.dataset.label_counts[category]
    asked = request.groups or LabelRange()
    places = range(asked.start, count if asked.stop is None else asked.stop)
    if not places or places.stop > count:
        raise InvalidRequest(f"groups: choose some of the {count:,} labels, from 0 to {count:,}")
    grouping = api.Grouping(
        category, places, request.thetas, request.standard_errors, request.errors == "sandwich"
    )
    work = api.group_fits(
        items_of(context, request, items, loss), loss, fit_options(context, request), grouping
    )

    def written(_: object, found: api.GroupFits) -> Columns:
        labels = context.backends.labels.of(context.dataset, category).ordered[places.start : places.stop]
        layout = Layout(
            found.size, tuple(request.parameters or ()), found.tree.spread, request.scale, loss.nuisance_name
        )
        return {
            name: [field] for name, field in _columns(context, request, found, layout, list(labels)).items()
        }

    prepared = context.prepared(work, written, False, "ask for some of the labels with `groups`")
    return prepared._replace(seconds=max(prepared.seconds, A_WAIT))


def _for_json(context: Context, extra: Scattered) -> list[Any]:
    entries = [None] * len(extra)
    for places, column in extra.parts:
        context.deadline.check_overdue()
        for one in objects_of({"place": list(places), "value": column}):
            entries[one["place"]] = one.get("value")
    return entries


def _columns(
    context: Context, request: GroupsRequest, found: api.GroupFits, layout: Layout, labels: list[Any]
) -> dict[str, Any]:
    count, size = len(labels), layout.without_scale.size
    thetas, errors = np.full((2, count, found.size), np.nan)
    losses = np.full(count, np.nan)
    chi_squares = None
    statuses = np.full(count, _TOO_SMALL)
    stops = np.full(count, -1)
    iterations = np.zeros(count, np.int64)
    extras = {name: Scattered([], count) for option, name in _EXTRAS.items() if getattr(request, option)}
    warnings: list[dict[str, Any]] = []
    for fits, uncertainty in found.waves:
        context.deadline.check_overdue()
        places = np.array(fits.places)
        fitted = fits.fitted
        columns = fit_columns(context, request, fits, Coded(np.zeros_like(places), [layout]))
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
        for item, listed in cast(Sparse, columns["warnings"]).values.items():
            warnings += ({"group": labels[places[item]], **warning} for warning in listed)
        for name in extras.keys() & columns.keys():
            extras[name].parts.append((fits.places, columns[name]))
    statuses[list(found.refusals)] = _ERROR
    reply = {
        "groups": labels,
        "names": entry_names(context, layout.without_scale),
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
        | {name: extra if context.in_arrow else _for_json(context, extra) for name, extra in extras.items()}
        | {name: listed for name, listed in (("warnings", warnings), ("errors", refused)) if listed}
    )
