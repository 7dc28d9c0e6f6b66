"""One order for the operands of + and ×, so that trees which differ only in it have the same tape."""

import numpy as np

from srgrad_engine.arrays import Ints, Tape
from srgrad_engine.compiler.graph import ADD, MUL, bits_of, mix
from srgrad_engine.native.jit import inner
from srgrad_engine.operators.table import CODES, REFERENCE
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import CONST, VAR

# A subtree ranks as its first leaf in the order t0, t1, ..., x0, x1, ..., states, constants. That is how
# people write formulas; the hash only breaks ties.
_VARIABLE_RANK = 1 << 32
_STATE, _STATE_RANK = CODES["state"], 1 << 36
_CONSTANT_RANK = 1 << 40


@inner
def _ordered_operands(tape: Tape) -> Ints:
    """List each node's operands, with references followed and those of + and × in canonical order."""
    count = len(tape)
    operands = np.empty((count, 3), np.int64)
    facts = np.empty((3, count), np.int64)
    rank, digest, stack = facts[0], facts[1], facts[2]
    top = 0
    for node in range(count):
        code = int(tape[node, 0])
        top -= ARITY[code]
        rank[node] = _CONSTANT_RANK
        if ARITY[code] == 0 and code != CONST:
            rank[node] = int(tape[node, 1]) + (_VARIABLE_RANK if code == VAR else 0)
        for place in range(ARITY[code]):
            operands[node, place] = stack[top + place]
            rank[node] = min(rank[node], rank[stack[top + place]])
        if code == _STATE:
            rank[node] = _STATE_RANK + int(tape[node - 1, 1])
        if code in (ADD, MUL):
            a, b = operands[node, 0], operands[node, 1]
            if rank[b] < rank[a] or (rank[b] == rank[a] and digest[b] < digest[a]):
                a, b = b, a
            if code == MUL and rank[a] < rank[b] == _CONSTANT_RANK:
                a, b = b, a
            operands[node, 0], operands[node, 1] = a, b
        digest[node] = mix(mix(0, code), bits_of(tape[node, 1]))
        for place in range(ARITY[code]):
            digest[node] = mix(digest[node], digest[operands[node, place]])
        stack[top] = node - int(tape[node, 1]) if code == REFERENCE else node
        top += 1
    return operands


@inner
def canonical(tape: Tape, ordered: Tape) -> int:
    """Write the nodes that the root reaches to `ordered` in canonical order, and give their number.

    A shared value stands where it is first used.
    """
    operands = _ordered_operands(tape)
    facts = np.zeros((3, len(tape)), np.int64)
    # For each node: how many of its operands have been written, and where it has been itself.
    stack, operands_done, written_at = facts[0], facts[1], facts[2]
    stack[0] = len(tape) - 1 - (int(tape[-1, 1]) if tape[-1, 0] == REFERENCE else 0)
    top = position = 0
    while top >= 0:
        node = stack[top]
        while operands_done[node] < ARITY[int(tape[node, 0])]:
            operands_done[node] += 1
            top += 1
            node = stack[top] = operands[node, operands_done[node] - 1]
        top -= 1
        if written_at[node]:
            ordered[position, 0], ordered[position, 1] = REFERENCE, position - written_at[node]
        else:
            ordered[position, 0], ordered[position, 1] = tape[node, 0], tape[node, 1]
            written_at[node] = position
        position += 1
    return position
