"""The name of each entry of a theta."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from srgrad_engine.arrays import Ints
from srgrad_engine.compiler.tree import SPREAD, Tree
from srgrad_engine.data.spread import SHARED
from srgrad_service.operations.context import Context
from srgrad_service.operations.items import field_of, unchecked_items
from srgrad_service.wire.requests import Notation

SCALE = ["scale.a", "scale.b"]


@lru_cache(64)
def _numbered(size: int) -> list[str]:
    return [f"t{index}" for index in range(size)]


def entry_names(context: Context, tree: Tree, size: int, given: Sequence[str]) -> list[str]:
    """`size` is the length of the flat theta. The list may be shared, and must not be changed."""
    written = _numbered(size - tree.spread.extra if tree.spread else size)
    if given:
        written = [*given[: len(written)], *written[len(given) :]]
    if not tree.spread:
        return written
    names: list[str] = []
    for name, category in zip(written, tree.spread.categories, strict=False):
        labels = context.backends.labels.of(context.dataset, category).ordered if category != SHARED else None
        names += [name] if labels is None else [f"{name}[{label}]" for label in labels]
    return names + written[len(tree.spread.categories) :]


def declared_names(request: Notation, item: Mapping[str, Any]) -> Sequence[str]:
    """The names of an unchecked item's parameters: its own, its theta's keys, or its request's."""
    theta = item.get("theta")
    return item.get("parameters") or (list(theta) if type(theta) is dict else request.parameters) or ()


def has_names(request: Notation, trees: Sequence[Tree]) -> bool:
    """Whether any entry of any item's theta may be called otherwise than t0, t1 and so on."""
    if request.parameters or any(map(SPREAD, trees)):
        return True
    items = [item for item in unchecked_items(request) if type(item) is dict]
    return any(field_of(items, "parameters")) or dict in map(type, field_of(items, "theta"))


def names_by_item(
    context: Context, request: Notation, trees: Sequence[Tree], sizes: Ints, places: Sequence[int]
) -> list[list[str]]:
    """Of items that have been accepted, at these places of the request, with thetas of these `sizes`."""
    items = list(map(unchecked_items(request).__getitem__, places))
    all_scaled = bool(getattr(request, "scale", None) or getattr(request, "scaled_by", None))
    if not (all_scaled or any(field_of(items, "scaled_by")) or has_names(request, trees)):
        return list(map(_numbered, sizes.tolist()))
    names = []
    for tree, size, item in zip(trees, sizes.tolist(), items, strict=True):
        scaled = all_scaled or bool(item.get("scaled_by"))
        own = entry_names(context, tree, size - 2 * scaled, declared_names(request, item))
        names.append(own + SCALE if scaled else own)
    return names
