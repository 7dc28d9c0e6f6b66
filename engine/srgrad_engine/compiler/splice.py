"""From a tape to nodes of a graph."""

import numpy as np

from srgrad_engine.arrays import Ints, Records, Tape
from srgrad_engine.compiler.differentiate import differentiate
from srgrad_engine.compiler.graph import MUL, NONE, OPERAND, ZERO, bits_of, instantiate, intern, new_holes
from srgrad_engine.compiler.tails import keep_in_range
from srgrad_engine.native.jit import inner
from srgrad_engine.operators.table import DIFF, REFERENCE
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
        else:
            for place in range(ARITY[op]):
                holes[place] = stack[top + place]
            node = instantiate(graph, BODY[op, 0], BODY[op, 1], holes, MUL)
            node = keep_in_range(graph, forms, node) if len(forms) else node
        nodes[position] = stack[top] = node
        top += 1
    return nodes
