"""From a request's items to the engine's columns. An item that is refused harms no other."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import InvalidRequest, Refusal
from srgrad_engine.losses.loss import Loss
from srgrad_engine.validation import Items, Scope
from srgrad_service.models.parser import Reading
from srgrad_service.operations.context import Context
from srgrad_service.wire.decoding import validated
from srgrad_service.wire.requests import Batch, Expression, Item, Many, Names, Notation, Options, Vector


class _Columns(NamedTuple):
    """The fields of a request's items. `own` has the items that may have further ones, by place."""

    expressions: list[Any]
    ids: list[Any]
    thetas: list[Any]
    own: dict[int, Item]


# A plain item has nothing of its own but a model and a theta. A batch of these is checked a field at a time.
_STRICT = ConfigDict(strict=True)
_PLAIN_COLUMNS: dict[str, TypeAdapter[Any]] = {
    "expression": TypeAdapter(Many[Expression | None], config=_STRICT),
    "tree": TypeAdapter(Many[str | None], config=_STRICT),
    "theta": TypeAdapter(Many[Vector | None], config=_STRICT),
}


def unchecked_items(request: object) -> Sequence[Any]:
    """A request that is not a batch is its own one item."""
    return request.items if isinstance(request, Batch) else [vars(request)]


def field_of(items: Sequence[Any], name: str) -> list[Any]:
    """Raises TypeError unless all the items are objects."""
    return list(map(dict.get, items, repeat(name)))


def named_trees(items: Sequence[Any]) -> list[str]:
    """The ids in items that have not been checked."""
    return [id for item in items if type(item) is dict and type(id := item.get("tree")) is str]


def reading_for(notation: Notation, own: Names, loss: Loss | None) -> Reading:
    return Reading(
        own.dialect or notation.dialect,
        own.variables or notation.variables,
        tuple(own.parameters or notation.parameters or ()),
        notation.literals == "parameters",
        loss.parameters if loss else 0,
        notation.functions,
    )


def items_of(context: Context, request: Options, loss: Loss | None) -> Items:
    refusals: dict[int, Refusal] = {}
    if isinstance(request, Batch):
        columns = _plain(request.items) or _checked(request, refusals)
        scopes = {place: _scope(item) for place, item in columns.own.items()}
    else:
        assert isinstance(request, Item)
        columns, scopes = _Columns([request.expression], [request.tree], [request.theta], {0: request}), {}
    return Items(
        _trees(context, request, loss, columns, refusals),
        columns.thetas,
        scopes,
        _scope(request),
        context.dataset.rows,
        context.settings.max_parameters,
        context.dataset.label_counts,
    )


def _plain(items: list[Any]) -> _Columns | None:
    """None unless all the items are plain and valid."""
    try:
        given = set().union(*items)
        if not given or not given.issubset(_PLAIN_COLUMNS):
            return None
        expressions, ids, thetas = (
            column.validate_python(field_of(items, name)) if name in given else [None] * len(items)
            for name, column in _PLAIN_COLUMNS.items()
        )
        return _Columns(expressions, ids, thetas, {})
    except (TypeError, ValidationError):
        return None


def _checked(request: Batch, refusals: dict[int, Refusal]) -> _Columns:
    """Checks the items one by one. One that goes into `refusals` has no fields."""
    own: dict[int, Item] = {}
    for place, item in enumerate(request.items):
        try:
            own[place] = validated(request.item_kind, item)
        except Refusal as refusal:
            refusals[place] = refusal.with_traceback(None)
    items = list(map(own.get, range(len(request.items))))
    expressions, ids, thetas = ([getattr(item, name, None) for item in items] for name in _PLAIN_COLUMNS)
    return _Columns(expressions, ids, thetas, own)


def _trees(
    context: Context, request: Options, loss: Loss | None, columns: _Columns, refusals: Mapping[int, Refusal]
) -> list[Tree | Refusal]:
    """Texts that are read alike are parsed together."""
    expressions, ids, _, own = columns
    if expressions.count(None) == len(ids) and all(ids):
        return context.find_trees(ids)

    def parsed(reading: Reading, places: Sequence[int]) -> list[Tree | Refusal]:
        texts = list(map(expressions.__getitem__, places))
        return context.parser.trees(
            context.setting, texts, reading, partial(_theta_length, columns, places, loss)
        )

    shared = reading_for(request, request, loss)
    if ids.count(None) == len(ids) and all(expressions) and not own:
        return parsed(shared, range(len(ids)))
    trees: dict[int, Tree | Refusal] = dict(refusals)
    by_id: dict[int, str] = {}
    by_reading: dict[Reading, list[int]] = {}
    for place, (expression, id) in enumerate(zip(expressions, ids, strict=True)):
        if (expression is None) == (id is None):
            trees.setdefault(place, InvalidRequest("give exactly one of `expression` and `tree`"))
        elif expression is None:
            by_id[place] = id
        else:
            reading = reading_for(request, own[place], loss) if place in own else shared
            by_reading.setdefault(reading, []).append(place)
    if by_id:
        trees.update(zip(by_id, context.find_trees(list(by_id.values())), strict=True))
    for reading, places in by_reading.items():
        trees.update(zip(places, parsed(reading, places), strict=True))
    return [trees[place] for place in range(len(ids))]


def _theta_length(columns: _Columns, places: Sequence[int], loss: Loss | None, at: int) -> int | None:
    """Of an item's theta, without the entries that the loss takes at its end."""
    starts = getattr(columns.own.get(places[at]), "thetas", None)
    theta = starts[0] if starts else columns.thetas[places[at]]
    return None if theta is None else max(len(theta) - (loss.head.trailing if loss else 0), 0)


def _scope(body: Item | Options) -> Scope:
    return Scope._make(map(vars(body).get, Scope._fields))
