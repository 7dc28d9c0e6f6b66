"""Why a result is not finite: the first row at fault, and the subexpression where the fault begins."""

from bisect import bisect_left
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from srgrad_engine.analysis.evaluate import Point
from srgrad_engine.analysis.predict import stretches
from srgrad_engine.arrays import Floats, Tape
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.operators.table import ARITIES, CODES
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.runtime.routine import ROW_GRADIENTS, ROW_NODES, ROW_VALUES, Question
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan

# For an operator that takes one of two branches: which operand is the condition.
_CONDITIONS = {CODES["where"]: 0, CODES["piece"]: 1}


Fault: TypeAlias = Literal["value", "derivative", "loss"]


class Cause(NamedTuple):
    """No `row` if every row is finite and their sum is not."""

    row: int | None
    subtree: Tape
    of: Fault


def explain(scan: Scan, head: Head, point: Point, gradient: bool) -> Cause:
    """`gradient` says that the value was finite and a derivative was not."""
    found = filter(None, scan.each(partial(_first_fault, head=head, point=point, gradient=gradient)))
    return min(found, key=lambda fault: fault[0], default=(0, Cause(None, point.tree.tape, "loss")))[1]


def _first_fault(run: Run, head: Head, point: Point, gradient: bool) -> tuple[int, Cause] | None:
    theta = np.array(point.theta, np.float64)
    question = Question(point.tree, head, ROW_GRADIENTS if gradient else ROW_VALUES)
    for stretch, outputs in stretches(run, question, theta, len(theta) * gradient):
        if not (finite := np.isfinite(outputs).all(axis=0)).all():
            row = stretch.start + int(finite.argmin())
            inquiry = _Inquiry(run, point.tree, theta, slice(row, row + 1))
            subtree, of = inquiry.bad_value() or inquiry.bad_derivative() or (point.tree.tape, "loss")
            return run.rows.place(row), Cause(run.rows.number(row), subtree, of)
    return None


class _Inquiry:
    """One row of one tree. Positions are those of its tape."""

    def __init__(self, run: Run, tree: CompiledTree, theta: Floats, row: slice) -> None:
        self._run, self._tape, self._theta, self._row = run, tree.tape, theta, row
        self._values = run.store(Question(tree, MODEL, ROW_NODES), theta, len(tree.tape) + 1, row)[:-1, 0]
        self._operands: list[list[int]] = []
        self._firsts: list[int] = []
        stack: list[int] = []
        for position, code in enumerate(tree.tape[:, 0].astype(int).tolist()):
            operands = [stack.pop() for _ in range(ARITIES[code])][::-1]
            self._operands.append(operands)
            self._firsts.append(self._firsts[operands[0]] if operands else position)
            stack.append(position)

    def _subtree(self, position: int) -> Tape:
        return self._tape[self._firsts[position] : position + 1]

    def _taken(self, position: int) -> list[int]:
        operands = self._operands[position]
        place = _CONDITIONS.get(int(self._tape[position, 0]))
        if place is None:
            return operands
        condition, branches = operands[place], operands[:place] + operands[place + 1 :]
        return (
            [condition]
            if np.isnan(self._values[condition])
            else [branches[int(self._values[condition] == 0)]]
        )

    def bad_value(self) -> tuple[Tape, Fault] | None:
        position = len(self._tape) - 1
        if np.isfinite(self._values[position]):
            return None
        while bad := [operand for operand in self._taken(position) if not np.isfinite(self._values[operand])]:
            position = bad[0]
        return self._subtree(position), "value"

    def _bad_leaves(self, position: int) -> list[int]:
        """The parameter leaves by which a subtree has no finite derivative, each taken on its own."""
        tape = self._subtree(position).copy()
        leaves = np.flatnonzero(tape[:, 0] == PARAM)
        theta = self._theta[tape[leaves, 1].astype(int)]
        tape[leaves, 1] = np.arange(len(leaves))
        question = Question(CompiledTree(tape, len(leaves)), MODEL, ROW_GRADIENTS)
        slopes = self._run.store(question, theta, len(leaves) + 1, self._row)[:-1, 0]
        bad: list[int] = (self._firsts[position] + leaves[~np.isfinite(slopes)]).tolist()
        return bad

    def bad_derivative(self) -> tuple[Tape, Fault] | None:
        leaves = self._bad_leaves(len(self._tape) - 1)
        if not leaves:
            return None
        leaf = leaves[0]
        above = [at for at in range(leaf, len(self._tape)) if self._firsts[at] <= leaf]
        lowest = bisect_left(above, True, hi=len(above) - 1, key=lambda at: leaf in self._bad_leaves(at))
        return self._subtree(above[lowest]), "derivative"
