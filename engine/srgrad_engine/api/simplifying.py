"""The simplest form of each item of a request, which needs no rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.algebra.simplify import simplify
from srgrad_engine.api.work import Work
from srgrad_engine.arrays import Ints, Ragged, in_parts, offsets_of, runs
from srgrad_engine.backends import cost
from srgrad_engine.compiler.tree import SPREAD, Tree
from srgrad_engine.deadline import Deadline
from srgrad_engine.validation import Items, validate

# The deadline is checked after about so many nodes.
_NODES_AT_ONCE = 100_000


class Simplified(NamedTuple):
    """New trees, their keys as rows of two integers, and thetas that mean nothing unless `known`."""

    trees: list[Tree]
    keys: Ints
    thetas: Ragged
    known: bool


def simplifications(items: Items, deadline: Deadline) -> Work[Simplified]:
    """Check and price the simplifying of each item, which may lack its theta. No back end is read."""
    batch = validate(items, None, guess=True)
    known = np.ones(len(batch.trees), np.bool_)
    known[list(batch.guessed)] = False
    nodes = [tree.nodes for tree in batch.trees]

    def run(_: object) -> Iterator[tuple[Sequence[int], Simplified]]:
        for kind in (True, False):
            for some in in_parts(np.flatnonzero(known == kind), _NODES_AT_ONCE // max(nodes, default=1)):
                deadline.check()
                trees = [batch.trees[at] for at in some.tolist()]
                found = simplify(trees, batch.thetas.take(some), None, known[some])
                trees, thetas = _without_unused_entries(found.trees, found.thetas, items.label_counts)
                yield [batch.places[at] for at in some.tolist()], Simplified(trees, found.keys, thetas, kind)

    numbers = len(batch.thetas.values) + sum(nodes)
    seconds = cost.simplifying_seconds(sum(nodes)) + cost.handling_seconds(0, numbers)
    memory = cost.peak_bytes(0, 0, numbers, 0) + cost.simplifying_bytes(max(nodes, default=0))
    return Work(seconds, memory, numbers, 0, batch.refusals, run)


def _without_unused_entries(
    trees: list[Tree], thetas: Ragged, label_counts: Sequence[int]
) -> tuple[list[Tree], Ragged]:
    """Cut each theta to what its new tree takes. That may have lost a parameter with labels."""
    if not any(map(SPREAD, trees)):
        sizes = np.array([tree.parameters for tree in trees])
        return trees, Ragged(thetas.values[runs(thetas.offsets[:-1], sizes)], offsets_of(sizes))
    renewed, vectors = [tree.spread_over(label_counts) for tree in trees], []
    for item, (old, new) in enumerate(zip(trees, renewed, strict=True)):
        was, now = (
            tree.spread.lengths(max(new.parameters, len(tree.spread.counts)))
            if tree.spread
            else np.ones(new.parameters, np.int64)
            for tree in (old, new)
        )
        vectors.append(thetas[item][runs(offsets_of(was)[: new.parameters], now)])
    return renewed, Ragged.of(vectors)
