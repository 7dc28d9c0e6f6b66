"""/evaluate and /evaluate/batch."""

from collections.abc import Sequence

from srgrad_engine import api
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.evaluation.explain import Cause
from srgrad_engine.parsing.printing import to_text
from srgrad_engine.theta import scale_entries, without_scale
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import layouts_of, names_of
from srgrad_service.operations.parts import by_loss
from srgrad_service.wire import replies as wire
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, EvaluateOptions
from srgrad_service.wire.results import Coded, Columns, Sparse

# By whether a result is finite.
STATUSES = "non_finite", "ok"
FEWER_ITEMS = "send fewer items"


@by_loss
def evaluate(context: Context, request: EvaluateOptions, items: ItemColumns) -> Prepared:
    def fields(places: Sequence[int], found: api.Evaluated) -> Columns:
        columns = evaluation_columns(context, request, found)
        named = (
            request.parameters
            or context.dataset.label_counts
            or any(item.parameters for item in items.whole.values())
        )
        if request.gradient and named:
            layouts = layouts_of(request, loss, items, places, found.trees, found.thetas)
            names = names_of(context, layouts, with_scale=False).values
            wanted = [bool(layout.names or layout.spread) for layout in layouts.values]
            columns["names"] = Sparse(
                {at: names[code] for at, code in enumerate(layouts.codes.tolist()) if wanted[code]}
            )
        return columns | device_column(context, found.trees)

    context.choose_device(request)
    loss = context.loss(request)
    options = request.gradient, request.explain, request.scale, request.precision == "float32"
    work = api.evaluations(items_of(context, request, items, loss), loss, *options)
    return context.prepared(work, fields, isinstance(request, Batch), FEWER_ITEMS)


def evaluation_columns(context: Context, request: EvaluateOptions, found: api.Evaluated) -> Columns:
    columns: Columns = {"status": Coded(found.evaluations.finite, STATUSES), "loss": found.evaluations.losses}
    if request.gradient:
        gradients = found.evaluations.numbers.shortened(1)
        columns["gradient"] = without_scale(gradients) if request.scale else gradients
    if request.scale:
        columns["scale"] = found.thetas.values[scale_entries(found.thetas)]
    return columns | cause_column(context, found.causes)


def device_column(context: Context, trees: Sequence[Tree]) -> Columns:
    """Where the GPU was asked for, each result says where it ran."""
    return {} if context.declined is None else {"device": list(map(context.device_of, trees))}


def cause_column(context: Context, causes: dict[int, Cause]) -> Columns:
    written = {
        item: wire.Cause(row=row, expression=to_text(subtree, context.schema), of=of)
        for item, (row, subtree, of, _) in causes.items()
    }
    for item, cause in causes.items():
        if cause.time is not None:
            written[item]["time"] = cause.time
    return {"cause": Sparse(written)} if written else {}
