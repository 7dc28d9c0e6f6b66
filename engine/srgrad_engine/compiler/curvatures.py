"""The Hessian's diagonal, as nodes of the graph.

Where a node reaches the root by one path only, the root is a function of it through its parent alone. With
the parent's partials p and q, first and second, its own derivatives are then first·p and second·p² + first·q.
So one sweep serves all the parameters, if the operator table has each q. Any other graph takes a sweep for
each parameter.
"""

import numpy as np

from srgrad_engine.arrays import Flags, Ints
from srgrad_engine.compiler.differentiate import (
    ALL,
    FACTOR,
    MASK,
    VALUE,
    add_to_adjoint,
    differentiate,
    fill_holes,
    hoisted_product,
    mask_below,
    masked,
    times_partial,
    varying,
)
from srgrad_engine.compiler.graph import (
    MUL,
    NEG,
    NONE,
    ONE,
    OP,
    OPERAND,
    SQUARE,
    ZERO,
    apply,
    float_of,
    instantiate,
    new_holes,
)
from srgrad_engine.native.jit import inlined, inner, inner_on_views
from srgrad_engine.operators.templates import ARITY, PARTIAL, SECOND_PARTIAL, TEMPLATES
from srgrad_engine.operators.terms import CONST, PARAM


@inner
def curvatures(graph: Ints, root: int, size: int, careful: bool) -> Ints:
    """Build the Hessian's diagonal and then the gradient, each of `size` positions.

    Gives rows of (position, value, factor).
    """
    varies = varying(graph, root, PARAM, 0, ALL)
    if not careful and _is_one_sweep_enough(graph, root, varies):
        return _in_one_sweep(graph, root, size, varies)
    gradient = differentiate(graph, root, PARAM, 0, ALL, True)
    outputs = np.empty((2 * len(gradient), 3), np.int64)
    for at in range(len(gradient)):
        index, first = gradient[at, 0], gradient[at, 1]
        found = differentiate(graph, first, PARAM, index, index + 1, True)
        _put(outputs, 2 * at, index, found[0, 1] if len(found) else ZERO, ONE)
        _put(outputs, 2 * at + 1, size + index, first, ONE)
    return outputs


@inlined
def _put(outputs: Ints, row: int, position: int, value: int, factor: int) -> None:
    outputs[row, 0], outputs[row, 1], outputs[row, 2] = position, value, factor


@inner_on_views
def _times_square(graph: Ints, node: int, other: int) -> int:
    while graph[other, OP] == NEG:
        other = graph[other, OPERAND]
    if graph[other, OP] == CONST and abs(float_of(graph[other, OPERAND])) == 1:
        return node
    return apply(graph, MUL, node, apply(graph, SQUARE, other, NONE, NONE), NONE)


@inlined
def _passes_on(graph: Ints, node: int, place: int, varies: Flags) -> bool:
    """Whether a derivative flows from a node to its operand at this place."""
    op = graph[node, OP]
    return bool(PARTIAL[op, place, 0] != PARTIAL[op, place, 1] and varies[graph[node, OPERAND + place]])


@inner
def _is_one_sweep_enough(graph: Ints, root: int, varies: Flags) -> bool:
    """Whether each node that varies has one path to the root, through operators with second partials."""
    reached = np.zeros(root + 1, np.bool_)
    reached[root] = True
    for node in range(root, ZERO, -1):
        op = graph[node, OP]
        for place in range(ARITY[op] if reached[node] and varies[node] else 0):
            if _passes_on(graph, node, place, varies):
                operand = graph[node, OPERAND + place]
                if reached[operand] or SECOND_PARTIAL[op, place, 0] == SECOND_PARTIAL[op, place, 1]:
                    return False
                reached[operand] = True
    return True


@inner
def _in_one_sweep(graph: Ints, root: int, size: int, varies: Flags) -> Ints:
    """Build the outputs of `curvatures` in one reverse sweep that carries first and second adjoints."""
    # Each node's two adjoints. The first holds the mask of both.
    adjoints = np.zeros((root + 1, 2, 3), np.int64)
    add_to_adjoint(graph, adjoints[root, 0], ONE, ONE, ONE)
    outputs, found = np.empty((2 * root, 3), np.int64), 0
    holes = new_holes()
    for node in range(root, ZERO, -1):
        op, first, second = graph[node, OP], adjoints[node, 0], adjoints[node, 1]
        if first[VALUE] == NONE or not varies[node]:
            continue
        for order in range(2 if op == PARAM else 0):
            adjoint, position = adjoints[node, order], graph[node, OPERAND] + (1 - order) * size
            if adjoint[VALUE] != NONE:
                _put(outputs, found, position, masked(graph, adjoint[VALUE], first[MASK]), adjoint[FACTOR])
                found += 1
        fill_holes(graph, node, holes)
        for place in range(ARITY[op]):
            if not _passes_on(graph, node, place, varies):
                continue
            below = adjoints[holes[place]]
            partial = instantiate(graph, PARTIAL[op, place, 0], PARTIAL[op, place, 1], holes, MUL)
            value, factor = times_partial(graph, first[VALUE], first[FACTOR], node, place, partial)
            add_to_adjoint(graph, below[0], value, factor, mask_below(graph, first[MASK], holes, place))
            if second[VALUE] != NONE:
                value, factor = times_partial(graph, ONE, ONE, node, place, partial)
                value = _times_square(graph, second[VALUE], value)
                factor = _times_square(graph, second[FACTOR], factor)
                add_to_adjoint(graph, below[1], value, factor, ONE)
            start, stop = SECOND_PARTIAL[op, place, 0], SECOND_PARTIAL[op, place, 1]
            if stop - start > 1 or TEMPLATES[start, 0] != CONST or TEMPLATES[start, 1] != 0:
                bend = instantiate(graph, start, stop, holes, MUL)
                value, factor = hoisted_product(graph, first[VALUE], first[FACTOR], bend)
                add_to_adjoint(graph, below[1], value, factor, ONE)
    return outputs[:found]
