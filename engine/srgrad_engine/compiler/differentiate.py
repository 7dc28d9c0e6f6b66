"""Reverse-mode differentiation, as a transformation that adds nodes to the graph.

An adjoint is three nodes, and stands for value·factor on the rows where the mask holds, and 0 elsewhere.

- The mask carries which branches of `where`, `min` and `max` were taken. Multiplying by 0 would not do,
  because a branch that was not taken may be NaN.
- The factor collects what does not depend on the row, so that it multiplies a sum once, not every row.
  Only a fast sweep uses it. A careful sweep follows the chain rule literally, with 0·∞ = 0.
"""

import numpy as np

from srgrad_engine.arrays import Flags, Ints
from srgrad_engine.compiler.graph import (
    ADD,
    CHAIN,
    DEPENDS,
    DIV,
    MAX,
    MUL,
    NEG,
    NONE,
    ON_ROW,
    ON_THETA,
    ONE,
    OP,
    OPERAND,
    SUB,
    WHERE,
    ZERO,
    apply,
    constant,
    float_of,
    instantiate,
    new_holes,
)
from srgrad_engine.native.jit import inlined, inner, inner_on_views
from srgrad_engine.operators.templates import ARITY, PARTIAL, RESULT, TAKEN
from srgrad_engine.operators.terms import CONST

VALUE, FACTOR, MASK = range(3)
# The limit for derivatives by every leaf of a kind.
ALL = 1 << 62


@inner
def differentiate(graph: Ints, root: int, leaf: int, first: int, limit: int, careful: bool) -> Ints:
    """Build the root's derivatives by each `leaf` from `first` to before `limit`: (index, value, factor)."""
    varies = varying(graph, root, leaf, first, limit)
    adjoints = np.zeros((root + 1, 3), np.int64)
    adjoints[root, VALUE] = adjoints[root, FACTOR] = adjoints[root, MASK] = ONE
    derivatives = np.empty((root + 1, 3), np.int64)
    found = 0
    holes = new_holes()
    for node in range(root, ZERO, -1):
        op = graph[node, OP]
        value = adjoints[node, VALUE]
        factor = adjoints[node, FACTOR]
        mask = adjoints[node, MASK]
        if value == NONE or not varies[node]:
            continue
        if op == leaf:
            derivatives[found, 0] = graph[node, OPERAND]
            derivatives[found, 1] = masked(graph, value, mask)
            derivatives[found, 2] = factor
            found += 1
        fill_holes(graph, node, holes)
        for place in range(ARITY[op]):
            operand = holes[place]
            start, stop = PARTIAL[op, place, 0], PARTIAL[op, place, 1]
            if start == stop or not varies[operand]:
                continue
            partial = instantiate(graph, start, stop, holes, CHAIN if careful else MUL)
            if careful:
                product, scale = apply(graph, CHAIN, value, partial, NONE), ONE
            else:
                product, scale = times_partial(graph, value, factor, node, place, partial)
            add_to_adjoint(graph, adjoints[operand], product, scale, mask_below(graph, mask, holes, place))
    return derivatives[:found]


@inlined
def fill_holes(graph: Ints, node: int, holes: Ints) -> None:
    """Put a node's operands and the node itself in the holes, which its operator's rules read."""
    holes[0], holes[1], holes[2], holes[RESULT] = graph[node, 1], graph[node, 2], graph[node, 3], node


@inlined
def mask_below(graph: Ints, mask: int, holes: Ints, place: int) -> int:
    """Build the mask of an operand of the node in the holes: its own `mask`, where the operand is taken."""
    op = graph[holes[RESULT], OP]
    start, stop = TAKEN[op, place, 0], TAKEN[op, place, 1]
    return (
        mask if start == stop else apply(graph, MUL, mask, instantiate(graph, start, stop, holes, MUL), NONE)
    )


@inlined
def times_partial(
    graph: Ints, value: int, factor: int, node: int, place: int, partial: int
) -> tuple[int, int]:
    """Multiply an adjoint, value·factor, by a node's partial by one operand: one step of a fast sweep."""
    a, b = graph[node, OPERAND], graph[node, OPERAND + 1]
    if graph[node, OP] == DIV and graph[b, DEPENDS] & ~graph[a, DEPENDS] & ON_ROW:
        return _through_quotient(graph, value, factor, node, place)
    return hoisted_product(graph, value, factor, partial)


@inner
def varying(graph: Ints, root: int, leaf: int, first: int, limit: int) -> Flags:
    """Flag the nodes that have a derivative by some `leaf` whose index is from `first` to before `limit`."""
    varies = np.zeros(root + 1, np.bool_)
    for node in range(ONE, root + 1):
        op = graph[node, OP]
        varies[node] = op == leaf and first <= graph[node, OPERAND] < limit
        for place in range(0 if _cancels(graph, node) else ARITY[op]):
            if PARTIAL[op, place, 0] != PARTIAL[op, place, 1] and varies[graph[node, OPERAND + place]]:
                varies[node] = True
    return varies


@inner_on_views
def _cancels(graph: Ints, node: int) -> bool:
    """Whether a node is a − a, a/a or a + (−a): a constant, to which an infinite adjoint would give ∞ − ∞."""
    op, a, b = graph[node, OP], graph[node, OPERAND], graph[node, OPERAND + 1]
    if op == ADD:
        # The negative of a node comes after it, and the later operand of a sum is its second.
        return bool(graph[b, OP] == NEG and graph[b, OPERAND] == a)
    return bool(op in (SUB, DIV) and a == b)


@inner_on_views
def _scalar_product(graph: Ints, a: int, b: int) -> int:
    """Multiply two factors. Most are a sign or 2, so constants are folded now and not in every pass."""
    if ONE not in (a, b) and graph[a, OP] == graph[b, OP] == CONST:
        return constant(graph, float_of(graph[a, OPERAND]) * float_of(graph[b, OPERAND]))
    return apply(graph, MUL, a, b, NONE)


@inner_on_views
def hoisted_product(graph: Ints, value: int, factor: int, partial: int) -> tuple[int, int]:
    """Multiply value·factor by a partial, whose sign and scalar part go into the factor."""
    if graph[partial, OP] == NEG:
        factor = _scalar_product(graph, factor, constant(graph, -1.0))
        partial = graph[partial, OPERAND]
    first, second = partial, ONE
    if graph[partial, OP] == MUL:
        # The later operand first: for a/b that is 1/b, whose product with the adjoint both operands share.
        later, earlier = graph[partial, OPERAND + 1], graph[partial, OPERAND]
        by_row = graph[later, DEPENDS] & graph[earlier, DEPENDS] & ON_ROW
        if not by_row or (graph[later, OP] != MUL and graph[partial, DEPENDS] & ON_THETA):
            first, second = later, earlier
    for part in (first, second):
        if graph[part, DEPENDS] & ON_ROW:
            value = apply(graph, MUL, value, part, NONE)
        else:
            factor = _scalar_product(graph, factor, part)
    return value, factor


@inner_on_views
def _through_quotient(graph: Ints, value: int, factor: int, quotient: int, place: int) -> tuple[int, int]:
    """Pass an adjoint through f = a/b with a scalar a. Taking 1/b as f/a saves each row a dear division."""
    value = apply(graph, MUL, value, quotient, NONE)
    factor = apply(graph, DIV, factor, graph[quotient, OPERAND], NONE)
    if place == 0:
        return value, factor
    return apply(graph, MUL, value, quotient, NONE), apply(graph, NEG, factor, NONE, NONE)


@inner_on_views
def masked(graph: Ints, value: int, mask: int) -> int:
    return value if mask == ONE else apply(graph, WHERE, mask, value, ZERO)


@inner_on_views
def add_to_adjoint(graph: Ints, adjoint: Ints, value: int, factor: int, mask: int) -> None:
    """Add value·factor, under a mask, to an adjoint in place."""
    held, held_factor, held_mask = adjoint[VALUE], adjoint[FACTOR], adjoint[MASK]
    if held != NONE:
        if factor != held_factor:
            held = apply(graph, MUL, held, held_factor, NONE)
            value, factor = apply(graph, MUL, value, factor, NONE), ONE
        if mask != held_mask:
            held, value = masked(graph, held, held_mask), masked(graph, value, mask)
            mask = ONE if ONE in (mask, held_mask) else apply(graph, MAX, mask, held_mask, NONE)
        value = apply(graph, ADD, held, value, NONE)
    adjoint[VALUE], adjoint[FACTOR], adjoint[MASK] = value, factor, mask
