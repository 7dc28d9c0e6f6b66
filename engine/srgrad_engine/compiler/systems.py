"""Systems of differential equations, and recurrences, as trees.

    ode(time, start, body)            `start` is a number, or the time itself for a series' first
    recurrence(order, body)
    body: equation(rate, initial, body) for each state in turn, and at last the outputs
    state(k)                          the value of state number k

For a recurrence, the rate is the next value. No program is made of the whole tree, only of its parts.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.outputs import parted
from srgrad_engine.compiler.tree import NODE_BYTES, Tree
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.terms import CONST, VAR, Term, leaf, op

MOST_STATES = 50
# While a system is read, the names that it defines stand as features from this position on.
OWN_NAMES = 1 << 30
PARTS = "ode", "recurrence", "equation", "state"
_ROOTS = {np.array([CODES[name], 0], np.float64).tobytes() for name in PARTS[:2]}


def is_system(tree: Tree) -> bool:
    return tree.postfix[-NODE_BYTES:] in _ROOTS


class System(NamedTuple):
    """A system's parts, with an output for each target. `time` is a feature; `start` may be NaN."""

    discrete: bool
    time: int
    start: float
    rates: Sequence[Term]
    initials: Sequence[Term]
    outputs: Sequence[Term]

    @classmethod
    def of(cls, root: Term, features: int) -> "System":
        """Take a tree apart, for a dataset with so many features."""
        time, *start, body = root.operands
        rates, initials = [], []
        while body.head == "equation":
            rate, initial, body = body.operands
            rates.append(rate)
            initials.append(initial)
        first = start[0].payload if start and start[0].head == CONST else math.nan
        return cls(not start, int(time.payload), first, rates, initials, parted(body, features))

    def term(self, join: Callable[[Sequence[Term]], Term]) -> Term:
        """The whole as one term, whose outputs `join` makes one."""
        body, time = join(self.outputs), leaf(VAR, self.time)
        for rate, initial in zip(self.rates[::-1], self.initials[::-1], strict=True):
            body = op.equation(rate, initial, body)
        if self.discrete:
            return op.recurrence(time, body)
        return op.ode(time, time if math.isnan(self.start) else self.start, body)


def make_states_leaves(tape: Tape, code: int, first: int) -> None:
    """Rewrite a tape in place, so that each state is a leaf of this code, numbered from `first` on."""
    numbers = np.flatnonzero(tape[:, 0] == CODES["state"]) - 1
    tape[numbers, 0] = code
    tape[numbers, 1] += first
    tape[numbers + 1, 0] = CODES["id"]


def state_in(term: Term) -> int | None:
    """The number of the state that a term is, if it is one."""
    return int(term.operands[0].payload) if term.head == "state" else None
