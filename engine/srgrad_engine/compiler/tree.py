"""A tree in canonical form, which is what is cached, stored and compiled."""

import struct
from collections.abc import Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, Tape, offsets_of
from srgrad_engine.data.spread import Spread
from srgrad_engine.operators.table import ARITIES, AT, CODES, DIFF, REFERENCE
from srgrad_engine.operators.templates import NODE_COST
from srgrad_engine.operators.terms import CONST, HOLE, PARAM

_NODE = struct.Struct("dd")
NODE_BYTES = _NODE.size
_TIMES, _PLUS = _NODE.pack(CODES["mul"], 0), _NODE.pack(CODES["add"], 0)
# A derivative adds about so many times the cost of what it is taken of.
DERIVATIVE_COST = 3
# Nested derivatives grow exponentially, so the node limit does not bound them. This is a limit on their cost.
MOST_COST_WITH_DERIVATIVES = 400_000


class Tree(NamedTuple):
    """An expression, ready to be compiled. `postfix` is the bytes of its tape, and its key in caches.

    `parameters` is the length of theta that its writer declared. The last of them are lifted literals, whose
    values are `defaults`. `cost` is in cycles for eight rows. A tree with parameters for each label gets its
    `spread` when it is validated; without that it takes a theta as written.
    """

    postfix: bytes
    parameters: int
    cost: int
    defaults: tuple[float, ...] = ()
    spread: Spread | None = None

    @classmethod
    def of(cls, tape: Tape) -> "Tree":
        """The tree of a tape as it stands, with as many parameters as it reads."""
        return cls(tape.tobytes(), int(tape[tape[:, 0] == PARAM, 1].max(initial=-1)) + 1, cost_of(tape))

    def scaled(self, at: int) -> "Tree":
        """Make the tree a·f + b of this tree f, where a and b are the entries of theta from `at` on."""
        at -= self.spread.extra if self.spread else 0
        postfix = _NODE.pack(PARAM, at) + self.postfix + _TIMES + _NODE.pack(PARAM, at + 1) + _PLUS
        return Tree(postfix, at + 2, self.cost + 4, (), self.spread)

    def spread_over(self, label_counts: Sequence[int]) -> "Tree":
        """The same tree with its `spread` set, for a dataset whose categories have so many labels."""
        payloads = [payload for code, payload in _NODE.iter_unpack(self.postfix) if code == PARAM]
        return self._replace(spread=Spread.of(payloads, label_counts))

    @property
    def tape(self) -> Tape:
        return np.frombuffer(self.postfix).reshape(-1, 2)

    @property
    def nodes(self) -> int:
        return len(self.postfix) // NODE_BYTES

    @property
    def id(self) -> str:
        """A hash of the structure. Users store these, so it never changes."""
        return blake2b(self.postfix, digest_size=16).hexdigest()


# For `map`, which takes a field of many trees faster than a comprehension does.
POSTFIX, PARAMETERS, COST, SPREAD = map(attrgetter, ("postfix", "parameters", "cost", "spread"))


def cost_of(tape: Tape, model: int = 0) -> int:
    """Estimate a tape's cost, with that of the `model` that its holes stand for and of its derivatives."""
    codes = tape[:, 0].astype(np.int64)
    if DIFF not in codes:
        return model + int(NODE_COST[codes].sum())
    total, subtrees, stack = model, list[int](), list[int]()
    for code, payload in zip(codes.tolist(), tape[:, 1].tolist(), strict=True):
        first = len(stack) - ARITIES[code]
        below = (
            model if code == HOLE else subtrees[-int(payload)] if code == REFERENCE else sum(stack[first:])
        )
        # Operands may share their nodes, so together they cost no more than all that came before.
        below = min(below, total)
        node_cost = DERIVATIVE_COST * below if code == DIFF else int(NODE_COST[code])
        if code == AT:
            below, node_cost = 0, stack[first]
        total += node_cost
        subtrees.append(below + node_cost)
        stack[first:] = subtrees[-1:]
    return total


# The models t0 and 0, which are the same on every row.
LEVEL, NOTHING = (Tree.of(np.array([[code, 0]], np.float64)) for code in (PARAM, CONST))


def flat_tapes(postfixes: Sequence[bytes]) -> tuple[Tape, Ints]:
    """Lay tapes end to end, and give the offsets of their first nodes."""
    offsets = offsets_of(np.fromiter(map(len, postfixes), np.int64, len(postfixes))) // NODE_BYTES
    return np.frombuffer(bytearray().join(postfixes)).reshape(-1, 2), offsets
