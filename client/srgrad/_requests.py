"""Writing the requests on one dataset and sending them, in parts and after posting expired trees again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from srgrad._arrow import MEDIA_TYPE, Rows, item_columns, streams
from srgrad._channel import Channel, encode, target
from srgrad._errors import NotFound, TooLarge, error_for
from srgrad._expressions import item, items
from srgrad._operators import Operators
from srgrad._options import ItemOptions, Theta, on_the_wire
from srgrad._origins import origin_of
from srgrad._results import Fit, Origin, Tree

Sent = TypeVar("Sent")
Answer = TypeVar("Answer")

# Within the service's default limits. Against lower ones, parts are halved until they pass.
BATCH_ITEMS, JOB_ITEMS = 10_000, 200_000
# Arrow has a fixed cost, which so many items, or so many rows of numbers, repay.
_MANY_ITEMS, _MANY_ROWS = 600, 1000
_BY_ROW = "predict", "predict/batch", "derivatives", "fit/groups"
_ARROW_BACK = (("Accept", MEDIA_TYPE.encode()),)
_ARROW_BOTH_WAYS = (*_ARROW_BACK, ("Content-Type", MEDIA_TYPE.encode()))
_OF_AN_ITEM = frozenset(ItemOptions.__annotations__)


def in_parts(
    entries: Sequence[Sent], size: int, send: Callable[[Sequence[Sent]], Answer]
) -> Iterator[Answer]:
    """The answer for each part of at most `size` entries. A part that is too large is halved."""
    start = 0
    while True:
        part = entries[start : start + size]
        try:
            answer = send(part)
        except TooLarge:
            if len(part) <= 1:
                raise
            size = -(-len(part) // 2)
            continue
        yield answer
        start += len(part)
        if start >= len(entries):
            return


def _detach(fields: dict[str, Any]) -> None:
    """Copy what the caller might change in place, since a `Fit` keeps its request."""
    for name, value in fields.items():
        if name != "theta" and isinstance(value, list | dict | np.ndarray):
            fields[name] = orjson.loads(encode(value))


class Batch(NamedTuple):
    """Items that share their options, by their `places` in the caller's list."""

    shared: dict[str, Any]
    places: list[int]
    origins: list[Origin]


class Requests:
    """Writes and sends the requests on the dataset of this `id`, which has so many `rows`."""

    def __init__(self, channel: Channel, id: str, rows: int, features: Sequence[str]) -> None:
        self._channel, self._id, self._rows, self._features = channel, id, rows, features
        self._path = target("datasets", id)

    def post(self, route: str, document: Mapping[str, Any], once: bool = False) -> Any:
        """Send a request in JSON or, if it or its reply is long enough to gain by that, in Arrow."""
        items, rows = document.get("items", ()), document.get("X") or document.get("thetas")
        count = len(rows.matrix) if rows else self._rows * (route in _BY_ROW)
        if len(items) < _MANY_ITEMS and count * max(len(items), 1) < _MANY_ROWS:
            return self._channel.call("POST", f"{self._path}/{route}", encode(document), once)
        columns = item_columns(items) if items and not once else None
        return self.post_columns(route, document, columns, once)

    def post_columns(
        self, route: str, document: Mapping[str, Any], items: Mapping[str, Any] | None, once: bool = False
    ) -> Any:
        """Ask for the reply in Arrow. The request is too, unless it has items that are not columns."""
        rows = {
            name: field for name, field in document.items() if isinstance(field, Rows) and field.matrix.size
        }
        if not (items or (rows and "items" not in document)):
            return self._channel.call("POST", f"{self._path}/{route}", encode(document), once, _ARROW_BACK)
        fields = encode(
            {name: field for name, field in document.items() if name != "items" and name not in rows}
        )
        tables = [field.columns() for field in rows.values()]
        body = streams(fields, [items, *tables] if items else tables)
        return self._channel.call("POST", f"{self._path}/{route}", body, once, _ARROW_BOTH_WAYS)

    def post_again(self, tree: Tree) -> Any:
        """A Tree's text is in the default notation, whatever it was first written in."""
        return self.post("trees", {"expression": tree.expression})

    def written(
        self, route: str, expression: object, theta: Theta | None, options: Mapping[str, Any]
    ) -> Origin:
        """One model's request, all of whose fields are its `own`."""
        if isinstance(expression, Fit):
            origin = origin_of(expression, theta, route, self._id, options)
            given = {name: value for name, value in options.items() if value is not None}
            theta = None if route == "trees" else expression.theta
            expression, options = origin.model, {**origin.shared, **origin.own, **given}
        operators = Operators(options.get("functions"), self._features)
        own = item(expression, theta, operators) | on_the_wire(options, self._rows) | operators.field
        if route == "fit":
            _detach(own)
        return Origin(self._id, own.get("expression", expression), own, {})

    def send(self, route: str, request: Origin) -> Any:
        try:
            return self.post(route, request.own)
        except NotFound as error:
            if error.code != "tree_not_found" or not isinstance(request.model, Tree):
                raise
        return self.post(route, {**request.own, "tree": self.post_again(request.model)["id"]})

    def ask(self, route: str, expression: object, theta: Theta | None, options: Mapping[str, Any]) -> Any:
        return self.send(route, self.written(route, expression, theta, options))

    def batches(
        self,
        route: str,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None,
        per_item: Iterable[ItemOptions] | None,
        options: Mapping[str, Any],
    ) -> tuple[list[Batch], dict[int, Any]]:
        """One batch, unless some items are `Fit`s of other options. Also gives the failed `Fit`s' results."""
        pairs = items(expressions, thetas)
        own = None if per_item is None else [on_the_wire(fields, self._rows) for fields in per_item]
        if own is not None and len(own) != len(pairs):
            raise error_for(
                "invalid_request", f"there are {len(pairs)} expressions, and per_item has {len(own)}"
            )
        operators, plain = (
            Operators(options.get("functions"), self._features),
            Batch(on_the_wire(options, self._rows), [], []),
        )
        # What the caller says of the dialect stands above what an individual's type suggests.
        overruled = {"dialect", "variables"} & plain.shared.keys()
        of_fits: dict[bytes, Batch] = {}
        failed: dict[int, Any] = {}
        fitting = route.startswith("fit")
        for place, (model, theta) in enumerate(pairs):
            batch = plain
            if type(model) is not Fit:
                entry = item(model, theta, operators)
                for name in overruled:
                    entry.pop(name, None)
            elif model.error:
                failed[place] = {
                    "status": "error",
                    "error": {"code": model.error.code, "detail": model.error.detail},
                }
                continue
            else:
                origin = origin_of(model, theta, route, self._id, options)
                shared = {**origin.shared, **origin.own}
                entry = {name: shared.pop(name) for name in origin.own.keys() & _OF_AN_ITEM}
                if "priors" in entry and route.startswith("evaluate"):
                    shared["priors"] = entry.pop("priors")
                entry, model = entry | item(origin.model, model.theta, operators), origin.model
                batch = of_fits.setdefault(encode(shared), Batch(shared, [], []))
            if own:
                entry |= own[place]
            batch.places.append(place)
            if fitting:
                _detach(entry)
            batch.origins.append(Origin(self._id, entry.get("expression", model), entry, batch.shared))
        plain.shared.update(operators.field)
        for batch in of_fits.values():
            batch.shared.update(plain.shared if operators.given else on_the_wire(options, self._rows))
        batches = [plain] * bool(plain.places or not pairs) + list(of_fits.values())
        for batch in batches if fitting else ():
            _detach(batch.shared)
        return batches, failed

    def ask_many(
        self,
        route: str,
        expressions: Iterable[object],
        thetas: Iterable[Theta | None] | None,
        per_item: Iterable[ItemOptions] | None,
        options: Mapping[str, Any],
    ) -> tuple[list[Any], list[Origin | None]]:
        """Each item's result, and the request that it answers."""
        batches, failed = self.batches(route, expressions, thetas, per_item, options)
        if len(batches) == 1 and not failed:
            return self._results(route, batches[0]), list(batches[0].origins)
        found: dict[int, tuple[Any, Origin | None]] = {
            place: (result, None) for place, result in failed.items()
        }
        for batch in batches:
            found.update(
                zip(batch.places, zip(self._results(route, batch), batch.origins, strict=True), strict=True)
            )
        return [found[place][0] for place in sorted(found)], [found[place][1] for place in sorted(found)]

    def _results(self, route: str, batch: Batch) -> list[Any]:
        def send(entries: Sequence[Mapping[str, Any]]) -> list[Any]:
            parts = in_parts(
                entries, BATCH_ITEMS, lambda part: self.post(route, batch.shared | {"items": part})
            )
            return [result for part in parts for result in part["results"]]

        results = send([origin.own for origin in batch.origins])
        lost = {
            at: batch.origins[at]
            for at, result in enumerate(results)
            if "error" in result and result["error"]["code"] == "tree_not_found"
        }
        if lost:
            for at, result in zip(lost, send(self.with_fresh_trees(list(lost.values()))), strict=True):
                results[at] = result
        return results

    def with_fresh_trees(self, origins: Sequence[Origin]) -> list[Mapping[str, Any]]:
        """The items' fields, after posting again each `Tree` among them."""
        trees = {origin.model for origin in origins if isinstance(origin.model, Tree)}
        ids = {tree: self.post_again(tree)["id"] for tree in trees}
        return [
            {**origin.own, "tree": ids[origin.model]} if isinstance(origin.model, Tree) else origin.own
            for origin in origins
        ]
