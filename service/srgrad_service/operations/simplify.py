"""/simplify."""

from collections.abc import Sequence

import numpy as np

from srgrad_engine import api
from srgrad_engine.parsing.printing import to_texts
from srgrad_engine.validation import Items, Scope
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import FEWER_ITEMS
from srgrad_service.operations.items import trees_of
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import SimplifyBatch
from srgrad_service.wire.results import Coded, Columns

_KEY_DIGITS = 32


def simplify(context: Context, request: SimplifyBatch, items: ItemColumns) -> Prepared:
    def fields(places: Sequence[int], found: api.Simplified) -> Columns:
        digits = found.keys.tobytes().hex()
        return {
            "status": Coded(np.zeros(len(places), np.int64), ["ok"]),
            "expression": to_texts(found.trees, context.schema),
            "theta": found.thetas if found.known else [None if size else [] for size in found.thetas.lengths],
            "nodes": np.array([tree.nodes for tree in found.trees]),
            "parameters": found.thetas.lengths,
            "key": [digits[at : at + _KEY_DIGITS] for at in range(0, len(digits), _KEY_DIGITS)],
        }

    context.target, dataset = request.target, context.dataset
    # No row is read, so one stands for them all.
    models = Items(
        trees_of(context, request, items, None),
        items.thetas,
        {},
        Scope(),
        1,
        context.settings.max_parameters,
        dataset.label_counts,
        deadline=context.deadline,
    )
    return context.prepared(api.simplifications(models, context.deadline), fields, True, FEWER_ITEMS)
