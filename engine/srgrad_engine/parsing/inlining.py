"""Writing out calls of a request's own functions: natively in tapes, and in terms for the rarer texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, Tape, offsets_of
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import TooLarge
from srgrad_engine.native.jit import inlined, inner
from srgrad_engine.operators.table import REFERENCE
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import CONST, HOLE, LEAVES, Term
from srgrad_engine.parsing.postfix import APPLY, CALL, NEG
from srgrad_engine.parsing.sharing import terms_of
from srgrad_engine.parsing.vocabulary import Vocabulary

# A short text can stand for a large tree, so the size of a body does not bound what its calls add.
_MOST_ADDED_NODES = 1 << 22
# While calls are written out, a node takes a row for itself and one for each operand.
ROWS_A_NODE = 4


class Templates(NamedTuple):
    """Tapes with holes, end to end. Template i begins at `offsets[i]`, and takes `arities[i]` operands."""

    nodes: Tape
    offsets: Ints
    arities: Ints


NO_TEMPLATES = Templates(np.empty((0, 2)), np.zeros(1, np.int64), np.empty(0, np.int64))


class Calls:
    """The templates that some expressions apply, numbered as they are met."""

    def __init__(self, vocabulary: Vocabulary, deadline: Deadline) -> None:
        self._vocabulary, self._deadline = vocabulary, deadline
        self._numbers: dict[tuple[str, int], int] = {}
        self._tapes: list[Tape] = []
        self._added = 0

    def number(self, name: str, operands: int) -> int:
        """The number of a function's template for so many operands, which is an APPLY node's payload."""
        if (name, operands) not in self._numbers:
            assert self._vocabulary.functions is not None
            self._tapes.append(self._vocabulary.functions.template(name, operands, self._deadline))
            self._numbers[name, operands] = len(self._numbers)
        return self._numbers[name, operands]

    def templates_for(self, tape: Tape, offsets: Ints) -> tuple[Templates, Ints]:
        """Collect the templates, and the most nodes that each tape has once its calls are written out.

        The calls of one that is far past the limit become CALLs, so that it is not written out.
        """
        sizes = np.diff(offsets)
        if not self._tapes:
            return NO_TEMPLATES, sizes
        lengths = np.array(list(map(len, self._tapes)))
        applying = np.flatnonzero(tape[:, 0] == APPLY)
        owners = offsets.searchsorted(applying, "right") - 1
        added = np.bincount(owners, lengths[tape[applying, 1].astype(np.int64)], len(sizes)).astype(np.int64)
        too_large = added > ROWS_A_NODE * self._vocabulary.limits.nodes
        tape[applying[too_large[owners]], 0], added[too_large] = CALL, 0
        self._added += int(added.sum())
        if self._added > _MOST_ADDED_NODES:
            raise TooLarge(
                f"`functions` may add {_MOST_ADDED_NODES:,} nodes to one request; send fewer items"
            )
        arities = np.array([operands for _, operands in self._numbers])
        return Templates(np.concatenate(self._tapes), offsets_of(lengths), arities), sizes + added


def inlined_term(template: Tape, operands: Sequence[Term]) -> Term:
    return terms_of(template, operands)[-1]


@inlined
def _refer(out: Tape, length: int, node: int) -> int:
    """Write an earlier node again: a leaf as itself, and any other as a reference."""
    if out[node, 0] < LEAVES:
        out[length, 0], out[length, 1] = out[node, 0], out[node, 1]
    else:
        out[length, 0], out[length, 1] = REFERENCE, length - node
    return length + 1


@inlined
def _push(out: Tape, length: int, stack: Ints, top: int, code: int, payload: float) -> tuple[int, int]:
    """Write a node, whose operands are at the stack's top. Gives the new length and top."""
    top -= ARITY[code]
    if code == NEG and out[stack[top], 0] == CONST:
        # A sign belongs to its literal, as it does in text.
        code, payload = CONST, -out[stack[top], 1]
    for place in range(ARITY[code]):
        length = _refer(out, length, stack[top + place])
    out[length, 0], out[length, 1] = code, payload
    stack[top] = length
    return length + 1, top + 1


@inner
def inline_calls(tape: Tape, nodes: Tape, offsets: Ints, arities: Ints, out: Tape) -> int:
    """Write a tape with its `Templates` in place of their calls, and give its length.

    Each operator refers to its operands, so the order in which a template uses them is free. `canonical`
    then keeps only what the last node reaches.
    """
    stack, made = np.empty(len(tape) + len(nodes), np.int64), np.empty(len(nodes), np.int64)
    length = top = 0
    for node in range(len(tape)):
        if tape[node, 0] != APPLY:
            length, top = _push(out, length, stack, top, int(tape[node, 0]), tape[node, 1])
            continue
        template = int(tape[node, 1])
        first = top - arities[template]
        for at in range(offsets[template], offsets[template + 1]):
            code, payload = int(nodes[at, 0]), nodes[at, 1]
            if code in (HOLE, REFERENCE):
                stack[top] = stack[first + int(payload)] if code == HOLE else made[at - int(payload)]
                top += 1
            else:
                length, top = _push(out, length, stack, top, code, payload)
            made[at] = stack[top - 1]
        stack[first], top = stack[top - 1], first + 1
    return length if stack[0] == length - 1 else _refer(out, length, stack[0])
