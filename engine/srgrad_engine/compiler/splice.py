"""From a tape to nodes of a graph."""

import numpy as np

from srgrad_engine.arrays import Ints, Records, Tape
from srgrad_engine.compiler.differentiate import differentiate
from srgrad_engine.compiler.graph import (
    MUL,
    NONE,
    OP,
    OPERAND,
    ZERO,
    apply,
    bits_of,
    instantiate,
    intern,
    new_holes,
)
from srgrad_engine.compiler.tails import keep_in_range
from srgrad_engine.native.jit import inner
from srgrad_engine.operators.table import AT, DIFF, REFERENCE
from srgrad_engine.operators.templates import ARITY, BODY
from srgrad_engine.operators.terms import CONST, HOLE, LEAVES, VAR


@inner
def splice(graph: Ints, forms: Records, tape: Tape, hole: int) -> Ints:
    """Add a tape to the graph; gives the node at each of its positions, the root last.

    `forms` are as `tails.py` keeps them.
    """
    nodes = np.empty(len(tape), np.int64)
    stack = np.empty(len(tape), np.int64)
    holes = new_holes()
    top = 0
    for position in range(len(tape)):
        op, payload = int(tape[position, 0]), tape[position, 1]
        top -= ARITY[op]
        if op == HOLE:
            node = hole
        elif op < LEAVES:
            node = intern(graph, op, bits_of(payload) if op == CONST else int(payload), NONE, NONE)
        elif op == REFERENCE:
            node = nodes[position - int(payload)]
        elif op == DIFF:
            column = graph[stack[top + 1], OPERAND]
            found = differentiate(graph, stack[top], VAR, column, column + 1, True)
            node = found[0, 1] if len(found) else ZERO
        elif op == AT:
            node = _with_another(graph, stack[top], stack[top + 1], stack[top + 2])
        else:
            for place in range(ARITY[op]):
                holes[place] = stack[top + place]
            node = instantiate(graph, BODY[op, 0], BODY[op, 1], holes, MUL)
            node = keep_in_range(graph, forms, node) if len(forms) else node
        nodes[position] = stack[top] = node
        top += 1
    return nodes


@inner
def _with_another(graph: Ints, root: int, old: int, new: int) -> int:
    """Build the `root` again, with a `new` node in the place of an `old` one."""
    copies = np.arange(root + 1)
    for node in range(old, root + 1):
        op, a, b, c = (
            graph[node, OP],
            graph[node, OPERAND],
            graph[node, OPERAND + 1],
            graph[node, OPERAND + 2],
        )
        if node == old:
            copies[node] = new
        elif op >= LEAVES and (copies[a] != a or copies[b] != b or copies[c] != c):
            copies[node] = apply(graph, op, copies[a], copies[b], copies[c])
    return int(copies[root])
