"""A custom loss may name parameters, which each item of a batch may put in another order.

So the items are answered in parts that name them alike, each part under its own reading of the loss.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from srgrad_engine.errors import Refusal, detached
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_service.operations.context import Context, Prepared, failure
from srgrad_service.operations.names import declared_names
from srgrad_service.wire.requests import Batch, CustomLoss, LossOptions

Request = TypeVar("Request", bound=LossOptions)


def by_names(operation: Callable[[Context, Request], Prepared]) -> Callable[[Context, Request], Prepared]:
    """The operation, for a batch whose items may name the parameters of its loss in their own ways."""

    @wraps(operation)
    def in_parts(context: Context, request: Request) -> Prepared:
        if not (isinstance(request, Batch) and isinstance(request.loss, CustomLoss)):
            return operation(context, request)
        places: dict[tuple[str, ...], list[int]] = {}
        for place, item in enumerate(request.items):
            places.setdefault(names_of(request, item), []).append(place)
        shared, words = tuple(request.parameters or ()), IDENTIFIER.findall(str(request.loss.expression))
        if places.keys() <= {shared} or set(shared).union(*places).isdisjoint(words):
            return operation(context, request)
        parts: list[Prepared | Refusal] = []
        for names, own in places.items():
            context.deadline.check()
            items = [request.items[place] for place in own]
            part = request.model_copy(update={"parameters": list(names) or None, "items": items})
            try:
                context.loss(part)
            except Refusal as refusal:
                parts.append(detached(refusal))
            else:
                parts.append(operation(context, part))
        return _joined(parts, list(places.values()))

    return in_parts


def names_of(request: LossOptions, item: object) -> tuple[str, ...]:
    """An item that is malformed goes with the batch's own names, and is refused there."""
    names = declared_names(request, item) if type(item) is dict else None
    valid = type(names) is list and all(type(name) is str for name in names)
    return tuple((names if valid else request.parameters) or ())


def _joined(parts: list[Prepared | Refusal], places: list[list[int]]) -> Prepared:
    prepared = [part for part in parts if isinstance(part, Prepared)]

    def run() -> dict[str, Any]:
        results: dict[int, Any] = {}
        for part, own in zip(parts, places, strict=True):
            found = part.run()["results"] if isinstance(part, Prepared) else [failure(part)] * len(own)
            results.update(zip(own, found, strict=True))
        return {"results": [results[place] for place in range(len(results))]}

    seconds, memory = sum(part.seconds for part in prepared), sum(part.memory for part in prepared)
    return Prepared(seconds, run, memory, any(part.remote for part in prepared))
