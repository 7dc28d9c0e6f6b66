"""From a request's items to the engine's, each with its tree. An item that is refused harms no other."""

from collections.abc import Sequence
from functools import partial

from srgrad_engine.backends.dynamics import Integration
from srgrad_engine.compiler import outputs
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.errors import InvalidExpression, InvalidRequest, Refusal
from srgrad_engine.losses.loss import Loss
from srgrad_engine.validation import Items, Scope
from srgrad_service.datasets.labels import category_of
from srgrad_service.models.parser import NeedsPlacing, Reading
from srgrad_service.operations.context import Context
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, GroupsRequest, Model, Names, Notation, Options

_SECONDS_AN_ENTRY, _FEW_ENTRIES = 5e-7, 10_000


def reading_for(notation: Notation, own: Names, loss: Loss | None) -> Reading:
    return Reading(
        own.dialect or notation.dialect,
        own.variables or notation.variables,
        tuple(own.parameters or notation.parameters or ()),
        notation.literals == "parameters",
        loss.parameters if loss else 0,
        notation.functions,
    )


def items_of(context: Context, request: Options, columns: ItemColumns, loss: Loss | None) -> Items:
    scopes: dict[int, Scope] = (
        {place: _scope(item) for place, item in columns.whole.items()} if isinstance(request, Batch) else {}
    )
    trees, schema = trees_of(context, request, columns, loss), context.schema
    # Each group is a series of its own.
    series = request.series or (request.by if isinstance(request, GroupsRequest) else None)
    items = Items(
        [_of_all_targets(tree, schema) for tree in trees] if schema.outputs > 1 else trees,
        columns.thetas,
        scopes,
        _scope(request),
        context.dataset.rows,
        context.settings.max_parameters,
        context.dataset.label_counts,
        schema.outputs,
        Integration(
            None if series is None else category_of(context.dataset, series, "series"), request.accuracy
        ),
        deadline=context.deadline,
    )
    # A short request may stand for millions of entries of theta, which checking it writes out.
    if not context.placed and (entries := items.labelled_entries(_FEW_ENTRIES)) > _FEW_ENTRIES:
        raise NeedsPlacing(_SECONDS_AN_ENTRY * entries)
    return items


def _of_all_targets(tree: Tree | Refusal, schema: Schema) -> Tree | Refusal:
    if isinstance(tree, Tree) and not outputs.reading(tree.tape, len(schema.features)).any():
        return InvalidExpression(
            f"the model gives one value, and the dataset has {schema.outputs} targets; assign to each"
            " target's name, as in u = ...; v = ..., or choose one with `target`"
        )
    return tree


def trees_of(
    context: Context, request: Notation, columns: ItemColumns, loss: Loss | None
) -> list[Tree | Refusal]:
    """Find or parse each item's tree. Texts that are read alike are parsed together."""
    expressions, ids, whole = columns.expressions, columns.ids, columns.whole
    if expressions.count(None) == len(ids) and all(ids):
        return context.find_trees(ids)

    def parsed(reading: Reading, places: Sequence[int]) -> list[Tree | Refusal]:
        texts = list(map(expressions.__getitem__, places))
        return context.parser.trees(
            context.setting, texts, reading, partial(_theta_length, columns, places, loss)
        )

    shared = reading_for(request, request, loss)
    if ids.count(None) == len(ids) and all(expressions) and not whole:
        return parsed(shared, range(len(ids)))
    trees: dict[int, Tree | Refusal] = dict(columns.refusals)
    by_id: dict[int, str] = {}
    by_reading: dict[Reading, list[int]] = {}
    for place, (expression, id) in enumerate(zip(expressions, ids, strict=True)):
        if (expression is None) == (id is None):
            trees.setdefault(place, InvalidRequest("give exactly one of `expression` and `tree`"))
        elif expression is None:
            by_id[place] = id
        else:
            reading = reading_for(request, whole[place], loss) if place in whole else shared
            by_reading.setdefault(reading, []).append(place)
    if by_id:
        trees.update(zip(by_id, context.find_trees(list(by_id.values())), strict=True))
    for reading, places in by_reading.items():
        trees.update(zip(places, parsed(reading, places), strict=True))
    return [trees[place] for place in range(len(ids))]


def _theta_length(columns: ItemColumns, places: Sequence[int], loss: Loss | None, at: int) -> int | None:
    """The length of an item's theta, without the entries that the loss takes at its end."""
    starts = getattr(columns.whole.get(places[at]), "thetas", None)
    theta = starts[0] if starts is not None and len(starts) else columns.thetas[places[at]]
    return None if theta is None else max(len(theta) - (loss.head.trailing if loss else 0), 0)


def _scope(body: Model | Options) -> Scope:
    return Scope._make(map(vars(body).get, Scope._fields))
