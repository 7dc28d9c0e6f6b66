"""A batch whose items differ in their loss is answered in parts, each under its own.

An item may choose its own target. And a custom loss or a derived quantity may name parameters, which each
item may put in another order.
"""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from srgrad_engine.errors import Refusal, detached
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.derived import uncertainty_of
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, CustomLoss, FitOptions, Item, LossOptions, ReportOptions
from srgrad_service.wire.results import Results, failures

Request = TypeVar("Request", bound=LossOptions)


def by_loss(
    operation: Callable[[Context, Request, ItemColumns], Prepared],
) -> Callable[[Context, Request, ItemColumns], Prepared]:
    """The operation, on the target that is chosen, and for a batch whose items may differ in their loss."""

    @wraps(operation)
    def in_parts(context: Context, request: Request, items: ItemColumns) -> Prepared:
        context.target = request.target
        if not (isinstance(request, Batch) and items.whole):
            return operation(context, request, items)
        shared, by_kind = (request.target, tuple(request.parameters or ())), _kinds(request, items)
        if by_kind.keys() <= {shared}:
            return operation(context, request, items)
        parts: list[tuple[list[int], Prepared]] = []
        refusals: dict[int, Refusal] = {}
        for (target, names), places in by_kind.items():
            context.target = target
            context.deadline.check()
            part = request.model_copy(update={"parameters": list(names) or None})
            try:
                context.loss(part)
                if isinstance(part, FitOptions | ReportOptions):
                    uncertainty_of(context, part)
            except Refusal as refusal:
                refusals |= dict.fromkeys(places, detached(refusal))
            else:
                parts.append((places, operation(context, part, items.take(places))))
        context.target = None
        return _joined(parts, refusals)

    return in_parts


def names_read(request: LossOptions) -> set[str]:
    """The names in a request's custom loss and in its derived quantities."""
    texts = [*(getattr(request, "derived", None) or {}).values()]
    texts += [str(request.loss.expression)] if isinstance(request.loss, CustomLoss) else []
    return {name for text in texts for name in IDENTIFIER.findall(text)}


def _kinds(request: LossOptions, items: ItemColumns) -> dict[tuple[str | None, tuple[str, ...]], list[int]]:
    """The places of the items, by their target and by the names that their loss and quantities may read."""
    shared, named = tuple(request.parameters or ()), False
    if read := names_read(request):
        named = not read.isdisjoint(
            set(shared).union(*(item.parameters or () for item in items.whole.values()))
        )
    own = {
        at: item.target
        for at, item in items.whole.items()
        if isinstance(item, Item) and item.target is not None
    }
    by_kind: dict[tuple[str | None, tuple[str, ...]], list[int]] = {}
    for place in range(len(items) if named or own else 0):
        kind = own.get(place, request.target), items.names(place, request) if named else shared
        by_kind.setdefault(kind, []).append(place)
    return by_kind


def _joined(parts: list[tuple[list[int], Prepared]], refusals: dict[int, Refusal]) -> Prepared:
    def run() -> Results:
        found = [
            ([places[at] for at in some], columns)
            for places, part in parts
            for some, columns in part.run().parts
        ]
        return Results([*found, failures(refusals)] if refusals else [*found])

    stages = [part for _, part in parts]
    seconds, memory = sum(part.seconds for part in stages), sum(part.memory for part in stages)
    return Prepared(seconds, run, memory, any(part.remote for part in stages))
