"""The whole compiler in one native call for many trees: graph, derivatives, register program."""

import numpy as np

from srgrad_engine.arrays import Ints, Tape
from srgrad_engine.compiler.curvatures import curvatures
from srgrad_engine.compiler.differentiate import ALL, differentiate
from srgrad_engine.compiler.graph import (
    ADD,
    CHAIN,
    NONE,
    ONE,
    ZERO,
    apply,
    intern,
    new_graph,
    node_count,
)
from srgrad_engine.compiler.layout import VALUE_POSITION, WIDTH
from srgrad_engine.compiler.lower import lower
from srgrad_engine.compiler.splice import splice
from srgrad_engine.compiler.tails import new_forms
from srgrad_engine.native.jit import FLAG, INT, INTS, MATRIX, inner, inner_on_views, kernel
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import PARAM, VAR

# What a program gives beside its value: nothing; the derivatives by theta; those by the features; the
# Hessian times a direction that follows theta in the input; the Hessian's diagonal and then the gradient;
# the value at each position of the model.
VALUE_ONLY, BY_THETA, BY_INPUTS, ALONG_DIRECTION, CURVATURES, EVERY_NODE = range(6)


@inner
def _outputs(graph: Ints, model: Tape, head: Tape, extra: int, size: int, careful: bool) -> Ints:
    """Add the model, the head and the `extra` derivatives to the graph, and list the outputs for `lower`."""
    forms = new_forms(graph, model, head)
    nodes = splice(graph, forms, model, NONE)
    of_the_head = splice(graph, forms, head, nodes[-1])
    root = of_the_head[-1]

    rest = np.empty((len(nodes) if extra == EVERY_NODE else 0, 3), np.int64)
    for position in range(len(rest)):
        rest[position, 0] = position
        rest[position, 1] = nodes[position]
        rest[position, 2] = ONE
    if extra in (BY_THETA, BY_INPUTS, ALONG_DIRECTION):
        rest = differentiate(graph, root, VAR if extra == BY_INPUTS else PARAM, 0, ALL, careful)
    if extra == ALONG_DIRECTION:
        along = ZERO
        for by_theta in rest:
            direction = intern(graph, PARAM, size + by_theta[0], NONE, NONE)
            along = apply(graph, ADD, along, apply(graph, CHAIN, by_theta[1], direction, NONE), NONE)
        rest = differentiate(graph, along, PARAM, 0, size, True)
    elif extra == CURVATURES:
        rest = curvatures(graph, root, size, careful)

    values = 0
    for node in range(len(head)):
        values += 1 - ARITY[int(head[node, 0])]
    outputs, depth = np.empty((values + len(rest), 3), np.int64), 0
    for node in range(len(head)):
        # Each of the head's values is the last node at its depth of the stack.
        depth += 1 - ARITY[int(head[node, 0])]
        beneath = values - depth
        if beneath >= 0:
            outputs[beneath, 0], outputs[beneath, 1] = VALUE_POSITION - beneath, of_the_head[node]
            outputs[beneath, 2] = ONE
    for index in range(len(rest)):
        for field in range(3):
            outputs[values + index, field] = rest[index, field]
    return outputs


@inner_on_views
def _copy_rows(target: Ints, first: int, source: Ints) -> None:
    for row in range(len(source)):
        for column in range(WIDTH):
            target[first + row, column] = source[row, column]


@inner
def _compile(model: Tape, head: Tape, extra: int, size: int, summed: bool, careful: bool) -> Ints:
    capacity = 128
    while capacity < (3 if extra != CURVATURES else 16 if careful else 4) * (len(model) + len(head)):
        capacity *= 2
    while True:
        graph = new_graph(capacity)
        outputs = _outputs(graph, model, head, extra, size, careful)
        if node_count(graph) < capacity:
            return lower(graph, outputs, summed, not careful)
        capacity *= 2


@kernel(MATRIX, INTS, INTS, MATRIX, INT, FLAG, FLAG, short_loops=True)
def compile_programs(
    tapes: Tape,
    offsets: Ints,
    sizes: Ints,
    head: Tape,
    extra: int,
    summed: bool,
    careful: bool,
) -> tuple[Ints, Ints]:
    """Compile `head` on each of the tapes; gives the programs end to end, and the offsets of their rows.

    The head's holes are the model. Its parameters of negative index count from the end of theta, whose
    lengths are `sizes`. A `careful` program keeps no static columns and holds 0·∞ = 0 in its derivatives,
    as products with the Hessian require.
    """
    programs = np.empty(((6 if extra == CURVATURES else 3) * len(tapes) + 64, WIDTH), np.int64)
    ends = np.zeros(len(offsets), np.int64)
    bound_head = head.copy()
    for tree in range(len(sizes)):
        for node in range(len(head)):
            if head[node, 0] == PARAM and head[node, 1] < 0:
                bound_head[node, 1] = head[node, 1] + sizes[tree]
        model = tapes[offsets[tree] : offsets[tree + 1]]
        program = _compile(model, bound_head, extra, sizes[tree], summed, careful)
        ends[tree + 1] = ends[tree] + len(program)
        if ends[tree + 1] > len(programs):
            programs, full = np.empty((2 * ends[tree + 1], WIDTH), np.int64), programs
            _copy_rows(programs, 0, full[: ends[tree]])
        _copy_rows(programs, ends[tree], program)
    return programs, ends
