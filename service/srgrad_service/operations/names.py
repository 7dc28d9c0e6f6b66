"""The name of each entry of a theta."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.compiler.tree import SPREAD, Tree
from srgrad_engine.losses.loss import Loss
from srgrad_engine.theta import Layout
from srgrad_service.operations.context import Context
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Notation
from srgrad_service.wire.results import Coded


def entry_names(context: Context, layout: Layout, copies: int = 1) -> list[str]:
    """Name the entries, if the reply has room for so many `copies`. The list must not be changed."""

    def labels_of(category: int) -> Sequence[object]:
        return context.backends.labels.of(context.dataset, category).ordered

    context.require_room_for_text(
        copies * layout.characters(labels_of), "use shorter names, or fewer of them"
    )
    return layout.entry_names(labels_of)


def layouts_of(
    request: Notation,
    loss: Loss,
    items: ItemColumns,
    places: Sequence[int],
    trees: Sequence[Tree],
    thetas: Ragged,
) -> Coded:
    """The layout of each theta, for the items at these places of the request."""
    names, sizes = tuple(request.parameters or ()), thetas.lengths
    scaled = bool(getattr(request, "scale", None) or getattr(request, "scaled_by", None))
    if not items.whole and not any(map(SPREAD, trees)):
        distinct, codes = np.unique(sizes, return_inverse=True)
        return Coded(
            codes, [Layout(size, names, None, scaled, loss.nuisance_name) for size in distinct.tolist()]
        )
    layouts: dict[Layout, int] = {}
    numbers = []
    for place, tree, size in zip(places, trees, sizes.tolist(), strict=True):
        is_scaled = scaled or bool(getattr(items.whole.get(place), "scaled_by", None))
        layout = Layout(size, items.names(place, request), tree.spread, is_scaled, loss.nuisance_name)
        numbers.append(layouts.setdefault(layout, len(layouts)))
    return Coded(np.array(numbers), list(layouts))


def names_of(context: Context, layouts: Coded, with_scale: bool = True) -> Coded:
    """The column of each item's names, from that of its layout."""
    each = layouts.values if with_scale else [layout.without_scale for layout in layouts.values]
    copies = np.bincount(layouts.codes, minlength=len(each)).tolist()
    return layouts._replace(values=list(map(entry_names, repeat(context), each, copies)))
