"""Derived quantities: functions of a theta, such as a half-life, and the entries that each one reads."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Backend, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.spread import SHARED, Spread
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.population import Population, Repeated


def _read_by(tree: Tree) -> Ints:
    """The parameters that a tree reads, as they are written."""
    return np.unique(tree.tape[tree.tape[:, 0] == PARAM, 1].astype(np.int64))


def _categories(read: Ints, spread: Spread | None) -> set[int]:
    categories = spread.categories if spread else ()
    return {categories[index] for index in read.tolist() if index < len(categories)} - {SHARED}


def require_derivable(derived: Mapping[str, Tree], written: int, spread: Spread | None) -> None:
    """Refuse quantities that a theta of so many parameters, as written, cannot give."""
    for name, tree in derived.items():
        if (read := _read_by(tree))[-1] >= written:
            raise InvalidRequest(
                f"derived: {quoted(name)} reads t{read[-1]}, and the model has no such entry"
            )
        if len(_categories(read, spread)) > 1:
            raise InvalidRequest(
                f"derived: {quoted(name)} reads parameters of two categories, and may read one's"
            )


def instance_count(derived: Mapping[str, Tree], spread: Spread | None) -> int:
    """How many values the quantities have for one item."""
    counts = spread.label_counts if spread else {}
    return sum(
        max(map(counts.__getitem__, _categories(_read_by(tree), spread)), default=1)
        for tree in derived.values()
    )


class Quantity(NamedTuple):
    """One function of theta, with an instance for each item or, if it reads labelled parameters, each label.

    Its `tree` takes just the parameters that it `reads`. Each instance has its item among the `owners`, a row
    of `places` of those parameters among all the thetas' values, and a category and label, or SHARED and 0.
    """

    tree: Tree
    reads: Ints
    owners: Ints
    places: Ints
    categories: Ints
    labels: Ints

    @classmethod
    def of(cls, tree: Tree, population: Population) -> "Quantity":
        reads, tape, offsets = _read_by(tree), tree.tape.copy(), population.thetas.offsets
        leaves = tape[:, 0] == PARAM
        tape[leaves, 1] = reads.searchsorted(tape[leaves, 1].astype(np.int64))
        if not population.labelled:
            owners = np.arange(len(population))
            return cls(
                Tree.of(tape), reads, owners, offsets[:-1, None] + reads, 0 * owners + SHARED, 0 * owners
            )
        instances = []
        for item, (model, size) in enumerate(zip(population.trees, population.thetas.lengths, strict=True)):
            spread, entries = model.spread, np.arange(size)[None]
            category = min(_categories(reads, spread), default=SHARED)
            labels = np.arange(spread.label_counts.get(category, 1) if spread else 1)
            if spread:
                codes = {other: labels * (other == category) for other in spread.label_counts}
                entries = spread.entries(size - spread.extra, codes)
            instances.append(
                (0 * labels + item, offsets[item] + entries[:, reads], 0 * labels + category, labels)
            )
        return cls(Tree.of(tape), reads, *map(np.concatenate, zip(*instances, strict=True)))

    def at(self, backend: Backend, arguments: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient at each row of the parameters that it reads."""
        count, row = len(arguments), RowSets.of([range(1)])
        points = Population(
            Repeated([self.tree], count), Ragged.of_rows(arguments), row, np.zeros(count, np.int64)
        )
        outputs = backend.reduce(points, Query(MODEL, BY_THETA, SUM)).values.reshape(
            count, len(self.reads) + 1
        )
        return outputs[:, -1], outputs[:, :-1]
