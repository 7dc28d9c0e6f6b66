"""Why a result is not finite: the first row at fault, and the subexpression where the fault begins."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from srgrad_engine.arrays import Floats, Ragged, Tape
from srgrad_engine.backends.base import STORE, SUM, Backend, Query
from srgrad_engine.backends.cells import cells_and_entries
from srgrad_engine.backends.dynamics import dynamics_in
from srgrad_engine.compiler.pipeline import BY_THETA, EVERY_NODE, VALUE_ONLY
from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.evaluation.predict import by_row, stretches
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.operators.table import OPERATORS
from srgrad_engine.operators.terms import PARAM, Term
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.population import Population

_CONDITIONS: dict[str | int, int | None] = {operator.name: operator.condition for operator in OPERATORS}


Fault: TypeAlias = Literal["value", "derivative", "loss"]


class Cause(NamedTuple):
    """Where a result stops being finite. There is no `row` if every row is finite and their sum is not.

    A system that could not be integrated has the `time` that it reached.
    """

    row: int | None
    subtree: Tape
    of: Fault
    time: float | None = None


def explain(backend: Backend, population: Population, item: int, head: Head, gradient: bool) -> Cause:
    """Find where an item stops being finite: in a derivative if `gradient`, since its value was finite."""
    one = population.take(np.array([item]))
    derivatives = BY_THETA if gradient else VALUE_ONLY
    parts, tree = stretches(one, len(one.thetas[0]) * gradient + 1), one.trees[0]
    sums = backend.reduce(one.on_each(0, parts), Query(head, derivatives, SUM))
    for part in np.unique(sums.owners[~np.isfinite(sums.values)]).tolist():
        outputs = by_row(backend, one.on_each(0, RowSets.of([parts[part]])), head, derivatives)
        if not (finite := np.isfinite(outputs).all(axis=0)).all():
            row = int(parts[part][int(finite.argmin())])
            theta = one.thetas[0]
            on_the_row = one.on_each(0, RowSets.of([range(row, row + 1)]))
            if tree.spread:
                theta = theta[cells_and_entries(backend, on_the_row, 0, len(theta))[1][0]]
            plain, number = tree._replace(spread=None), row % (backend.rows // backend.schema.outputs)
            if is_system(tree):
                there = Population([plain], Ragged.of([theta]), on_the_row.rows, on_the_row.row_set)
                return Cause(number, tree.tape, *_of_a_system(backend, there))
            nodes = _RowNodes(backend, plain, theta, row)
            return Cause(number, *(nodes.bad_value() or nodes.bad_derivative() or (tree.tape, "loss")))
    return Cause(None, tree.tape, "loss")


def _of_a_system(backend: Backend, one: Population) -> tuple[Fault, float | None]:
    """What is not finite on a system's one row, and any time at which its integration failed."""
    found = dynamics_in(backend).trajectories(one, True)
    finite, reached = np.isfinite(found.outputs[:, 0]), float(found.reached[0])
    fault: Fault = "loss" if finite.all() else "derivative" if finite[0] else "value"
    return fault, None if np.isnan(reached) else reached


class _RowNodes:
    """The nodes of one tree on one row."""

    def __init__(self, backend: Backend, tree: Tree, theta: Floats, row: int) -> None:
        self._backend = backend
        self._theta = theta
        self._row = row
        self._terms = terms_of(tree.tape)
        self._values = dict(zip(self._terms, self._outputs(tree, theta, EVERY_NODE), strict=True))

    def _outputs(self, tree: Tree, theta: Floats, derivatives: int) -> Floats:
        rows = RowSets.of([range(self._row, self._row + 1)])
        one = Population([tree], Ragged.of([theta]), rows, np.zeros(1, np.int64))
        return self._backend.reduce(one, Query(MODEL, derivatives, STORE)).values[:-1]

    def _taken(self, node: Term) -> Sequence[Term]:
        """The operands that decide a node's value on this row: of a conditional, the branch taken."""
        place = _CONDITIONS.get(node.head)
        if place is None:
            return node.operands
        condition, branches = node.operands[place], node.operands[:place] + node.operands[place + 1 :]
        value = self._values[condition]
        return [condition] if np.isnan(value) else [branches[int(value == 0)]]

    def bad_value(self) -> tuple[Tape, Fault] | None:
        """Find the subtree at which the value stops being finite, if it does."""
        node = self._terms[-1]
        if np.isfinite(self._values[node]):
            return None
        while bad := [operand for operand in self._taken(node) if not np.isfinite(self._values[operand])]:
            node = bad[0]
        return written(node).tape, "value"

    def _bad_leaves(self, node: Term) -> list[Term]:
        """The parameter leaves by which a subtree has no finite derivative, each taken on its own."""
        tape, terms = written(node)
        leaves = np.flatnonzero(tape[:, 0] == PARAM)
        theta = self._theta[tape[leaves, 1].astype(int)]
        tape[leaves, 1] = np.arange(len(leaves))
        gradient = self._outputs(Tree.of(tape), theta, BY_THETA)
        return [terms[at] for at in leaves[~np.isfinite(gradient)]]

    def bad_derivative(self) -> tuple[Tape, Fault] | None:
        """Find the subtree at which a derivative by theta stops being finite, if one does."""
        node = self._terms[-1]
        leaves = self._bad_leaves(node)
        if not leaves:
            return None

        def is_bad(above: Term) -> bool:
            return leaves[0] in self._bad_leaves(above)

        # Where values are shared, several paths lead down to the leaf. Each turn follows one of them.
        below: Term | None = node
        while below:
            users = {operand: user for user in written(below).terms for operand in user.operands}
            path = leaves[:1]
            while path[-1] in users:
                path.append(users[path[-1]])
            node = path[bisect_left(path, True, hi=len(path) - 1, key=is_bad)]
            below = next(filter(is_bad, node.operands), None)
        return written(node).tape, "derivative"
