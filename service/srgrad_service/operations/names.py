"""The name of each entry of a theta."""

from collections.abc import Sequence
from functools import lru_cache

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.spread import SHARED
from srgrad_engine.population import Population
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


def names_by_item(
    context: Context, request: Notation, population: Population, places: Sequence[int], scaled: bool = False
) -> list[list[str]]:
    """Of items that have been accepted, at these places of the request."""
    items = list(map(unchecked_items(request).__getitem__, places))
    thetas, declared = field_of(items, "theta"), field_of(items, "parameters")
    sizes, names = population.thetas.lengths.tolist(), []
    if not (
        request.parameters or scaled or any(declared) or dict in map(type, thetas) or population.labelled
    ):
        return list(map(_numbered, sizes))
    for tree, size, theta, parameters in zip(population.trees, sizes, thetas, declared, strict=True):
        given = parameters or (list(theta) if type(theta) is dict else request.parameters)
        own = entry_names(context, tree, size - 2 * scaled, given or ())
        names.append(own + SCALE if scaled else own)
    return names
