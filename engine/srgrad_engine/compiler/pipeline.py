"""The whole compiler in one native call: graph, derivatives, register program."""

import numpy as np

from srgrad_engine.arrays import Ints, Tape
from srgrad_engine.compiler.differentiate import differentiate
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
    splice,
)
from srgrad_engine.compiler.layout import VALUE_POSITION
from srgrad_engine.compiler.lower import lower
from srgrad_engine.native.jit import inner, kernel
from srgrad_engine.operators.terms import PARAM, VAR

# What a program gives beside its value: nothing; the derivatives by theta; those by the features; the
# Hessian times a direction that follows theta in the input; the value at each position of the model.
VALUE_ONLY, BY_THETA, BY_INPUTS, ALONG_DIRECTION, EVERY_NODE = range(5)
NO_SLOPE = -1
_ALL = 1 << 62


@inner
def _outputs(
    graph: Ints, model: Tape, head: Tape, slope_by: int, extra: int, size: int, careful: bool
) -> Ints:
    nodes = splice(graph, model, NONE, NONE)
    slope = ZERO
    if slope_by != NO_SLOPE:
        for by_input in differentiate(graph, nodes[-1], VAR, _ALL, True):
            if by_input[0] == slope_by:
                slope = by_input[1]
    root = splice(graph, head, nodes[-1], slope)[-1]

    rest = np.empty((len(nodes) if extra == EVERY_NODE else 0, 3), np.int64)
    for position in range(len(rest)):
        rest[position, 0], rest[position, 1], rest[position, 2] = position, nodes[position], ONE
    if extra in (BY_THETA, BY_INPUTS, ALONG_DIRECTION):
        rest = differentiate(graph, root, VAR if extra == BY_INPUTS else PARAM, _ALL, careful)
    if extra == ALONG_DIRECTION:
        along = ZERO
        for by_theta in rest:
            direction = intern(graph, PARAM, size + by_theta[0], NONE, NONE)
            along = apply(graph, ADD, along, apply(graph, CHAIN, by_theta[1], direction, NONE), NONE)
        rest = differentiate(graph, along, PARAM, size, True)

    outputs = np.empty((1 + len(rest), 3), np.int64)
    outputs[0, 0], outputs[0, 1], outputs[0, 2] = VALUE_POSITION, root, ONE
    for index in range(len(rest)):
        for field in range(3):
            outputs[1 + index, field] = rest[index, field]
    return outputs


@kernel("i8[:, ::1](f8[:, ::1], f8[:, ::1], i8, i8, i8, b1, b1)")
def compile_program(
    model: Tape, head: Tape, slope_by: int, extra: int, size: int, summed: bool, careful: bool
) -> Ints:
    """Compile `head`, whose hole 0 is the model and hole 1 the model's derivative by column `slope_by`.

    `size` is the length of theta, where a direction follows it. A `careful` program keeps no static
    columns and holds 0·∞ = 0 in its derivatives, as ALONG_DIRECTION requires.
    """
    capacity = 128
    while capacity < 3 * (len(model) + len(head)):
        capacity *= 2
    while True:
        graph = new_graph(capacity)
        outputs = _outputs(graph, model, head, slope_by, extra, size, careful)
        if node_count(graph) < capacity:
            return lower(graph, outputs, summed, not careful)
        capacity *= 2
