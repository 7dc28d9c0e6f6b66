"""A custom loss may name parameters, which each item of a batch may put in another order.

So the items are answered in parts that name them alike, each part under its own reading of the loss.
"""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from srgrad_engine.errors import Refusal, detached
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, CustomLoss, LossOptions
from srgrad_service.wire.results import Results, failures

Request = TypeVar("Request", bound=LossOptions)


def by_names(
    operation: Callable[[Context, Request, ItemColumns], Prepared],
) -> Callable[[Context, Request, ItemColumns], Prepared]:
    """The operation, for a batch whose items may name the parameters of its loss in their own ways."""

    @wraps(operation)
    def in_parts(context: Context, request: Request, items: ItemColumns) -> Prepared:
        if not (isinstance(request, Batch) and isinstance(request.loss, CustomLoss)):
            return operation(context, request, items)
        by_naming: dict[tuple[str, ...], list[int]] = {}
        for place in range(len(items)):
            by_naming.setdefault(items.names(place, request), []).append(place)
        shared, words = tuple(request.parameters or ()), IDENTIFIER.findall(str(request.loss.expression))
        if by_naming.keys() <= {shared} or set(shared).union(*by_naming).isdisjoint(words):
            return operation(context, request, items)
        parts: list[tuple[list[int], Prepared]] = []
        refusals: dict[int, Refusal] = {}
        for names, places in by_naming.items():
            context.deadline.check()
            part = request.model_copy(update={"parameters": list(names) or None})
            try:
                context.loss(part)
            except Refusal as refusal:
                refusals |= dict.fromkeys(places, detached(refusal))
            else:
                parts.append((places, operation(context, part, items.take(places))))
        return _joined(parts, refusals)

    return in_parts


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
