"""/evaluate and /evaluate/batch."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from srgrad_engine import api
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.evaluation.explain import Cause
from srgrad_engine.parsing.printing import to_text
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.items import items_of, unchecked_items
from srgrad_service.operations.names import declared_names, entry_names, has_names
from srgrad_service.operations.parts import by_names
from srgrad_service.wire import replies as wire
from srgrad_service.wire.requests import Batch, EvaluateOptions

# By whether a result is finite.
STATUSES = "non_finite", "ok"
FEWER_ITEMS = "send fewer items"


@by_names
def evaluate(context: Context, request: EvaluateOptions) -> Prepared:
    return evaluate_noting(context, request)


def evaluate_noting(
    context: Context, request: EvaluateOptions, note: Callable[[api.Work[api.Evaluated]], None] | None = None
) -> Prepared:
    """`note` is shown the work, which it may keep for a repeat."""
    context.choose_device(request)
    loss = context.loss(request)
    work = api.evaluations(
        items_of(context, request, loss),
        loss,
        request.gradient,
        request.explain,
        request.scale,
        request.precision == "float32",
    )
    if note:
        note(work)
    return prepared_evaluations(work, context, request)


def prepared_evaluations(
    work: api.Work[api.Evaluated], context: Context, request: EvaluateOptions
) -> Prepared:
    def written(found: api.Evaluated) -> list[dict[str, Any]]:
        replies = evaluation_replies(found, request, context.dataset.columns)
        if request.gradient and has_names(request, found.trees):
            items = unchecked_items(request)
            for reply, tree, place in zip(replies, found.trees, found.places, strict=True):
                if (given := declared_names(request, items[place])) or tree.spread:
                    reply["names"] = entry_names(context, tree, len(reply["gradient"]), given)
        return with_devices(context, replies, found.trees)

    return context.prepared(work, written, isinstance(request, Batch), FEWER_ITEMS)


def evaluation_replies(
    found: api.Evaluated, request: EvaluateOptions, schema: Schema
) -> list[dict[str, Any]]:
    results, finite = found.evaluations
    numbers = results.values.tolist()
    written: list[dict[str, Any]]
    if request.gradient:
        written = [
            {"status": "ok", "loss": numbers[end - 1], "gradient": numbers[begin : end - 1]}
            for begin, end in pairwise(results.offsets.tolist())
        ]
    else:
        written = [{"status": "ok", "loss": loss} for loss in numbers]
    for item in (~finite).nonzero()[0].tolist():
        written[item]["status"] = STATUSES[False]
    if request.scale:
        for reply, theta in zip(written, found.thetas.lists(), strict=True):
            reply["scale"] = theta[-2:]
            del reply.get("gradient", [])[-2:]
    if found.causes:
        add_causes(written, found.causes, schema)
    return written


def with_devices(
    context: Context, written: list[dict[str, Any]], trees: Sequence[Tree]
) -> list[dict[str, Any]]:
    """Where the GPU was asked for, each reply says where it ran."""
    for reply, tree in zip(written, trees, strict=True) if context.declined is not None else ():
        reply["device"] = context.device_of(tree)
    return written


def add_causes(written: list[dict[str, Any]], causes: dict[int, Cause], schema: Schema) -> None:
    for item, (row, subtree, of) in causes.items():
        written[item]["cause"] = wire.Cause(row=row, expression=to_text(subtree, schema), of=of)
