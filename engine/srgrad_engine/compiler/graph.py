"""The expression graph: interned nodes in topological order, so that equal subtrees are one node.

A graph is one integer matrix with a row for each node, which doubles as its own hash table. Row 0 is no
node and holds the count. A leaf keeps its index, or the bits of its value, in place of its first operand.
"""

from typing import Any

import numpy as np

from srgrad_engine.arrays import Ints
from srgrad_engine.native.jit import inner, inner_on_views
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.templates import ARITY, DEEPEST, FIRST_TWIN, TEMPLATES
from srgrad_engine.operators.terms import CONST, HOLE, LEAVES, PARAM, VAR

OP, OPERAND, DEPENDS, _NEXT, _BUCKET, _FIELDS = 0, 1, 4, 5, 6, 7
_COUNT = OPERAND
ON_THETA, ON_ROW = 1, 2
NONE, ONE, ZERO = 0, 1, 2

ADD, MUL, DIV, NEG, POW, SQUARE, RECIP, MAX, WHERE, CHAIN = (
    CODES[name] for name in ("add", "mul", "div", "neg", "pow", "square", "recip", "max", "where", "chain")
)
SUB, SIN, COS, EQ = CODES["sub"], CODES["sin"], CODES["cos"], CODES["eq"]


@inner
def bits_of(number: float) -> int:
    bits: Any = np.float64(number).view(np.int64)
    return int(bits)


@inner
def float_of(bits: int) -> float:
    number: Any = np.int64(bits).view(np.float64)
    return float(number)


@inner
def mix(state: int, value: int) -> int:
    """Mix a value into a hash's state. Tree ids depend on this, through the canonical order."""
    state = (state ^ value) * 0x2545F4914F6CDD1D + 0x632BE59BD9B4E019
    return state ^ ((state >> 32) & 0xFFFFFFFF)


@inner
def new_graph(capacity: int) -> Ints:
    """Make a graph that holds only ONE and ZERO, with room for `capacity` nodes, a power of two."""
    graph = np.zeros((capacity, _FIELDS), np.int64)
    graph[NONE, _COUNT] = 1
    constant(graph, 1.0)
    constant(graph, 0.0)
    return graph


@inner_on_views
def node_count(graph: Ints) -> int:
    """The number of nodes. A graph that has reached its capacity has lost some: rebuild it larger."""
    return int(graph[NONE, _COUNT])


@inner_on_views
def intern(graph: Ints, op: int, a: int, b: int, c: int) -> int:
    """Find the node with this operator and operands, or add it. A full graph gives ONE."""
    bucket = mix(mix(mix(op << 48, a), b), c) & (len(graph) - 1)
    node = int(graph[bucket, _BUCKET])
    while node != NONE:
        if graph[node, OP] == op and graph[node, 1] == a and graph[node, 2] == b and graph[node, 3] == c:
            return node
        node = graph[node, _NEXT]
    node = node_count(graph)
    if node == len(graph):
        return ONE
    graph[NONE, _COUNT] += 1
    graph[node, OP], graph[node, 1], graph[node, 2], graph[node, 3] = op, a, b, c
    graph[node, _NEXT], graph[bucket, _BUCKET] = graph[bucket, _BUCKET], node
    if op >= LEAVES:
        graph[node, DEPENDS] = graph[a, DEPENDS] | graph[b, DEPENDS] | graph[c, DEPENDS]
    else:
        graph[node, DEPENDS] = ON_THETA if op == PARAM else ON_ROW if op == VAR else 0
    return node


@inner_on_views
def constant(graph: Ints, value: float) -> int:
    return intern(graph, CONST, bits_of(value), NONE, NONE)


@inner_on_views
def apply(graph: Ints, op: int, a: int, b: int, c: int) -> int:
    """The node for a primitive of these operands, after the rewrites that keep its value."""
    if op in (ADD, MUL, CHAIN) and b < a:
        a, b = b, a
    if op in (MUL, CHAIN) and a == ONE:
        return b
    if op == NEG and graph[a, OP] == NEG:
        return int(graph[a, OPERAND])
    # So a model of several targets computes only the one that a row belongs to.
    if op == EQ and graph[a, OP] == graph[b, OP] == CONST:
        return ONE if float_of(graph[a, OPERAND]) == float_of(graph[b, OPERAND]) else ZERO
    if op == WHERE and a in (ONE, ZERO):
        return b if a == ONE else c
    if op == POW and graph[b, OP] == CONST:
        exponent = float_of(graph[b, OPERAND])
        if abs(exponent) <= 4 and exponent == int(exponent):
            return _small_power(graph, a, int(exponent))
    if FIRST_TWIN[op]:
        # Each is in the other's derivative. Side by side, the interpreter computes both for the cost of one.
        intern(graph, FIRST_TWIN[op], a, b, NONE)
        intern(graph, FIRST_TWIN[op] + 1, a, b, NONE)
    return intern(graph, op, a, b, c)


@inner_on_views
def _small_power(graph: Ints, base: int, exponent: int) -> int:
    if exponent < 0:
        base, exponent = intern(graph, RECIP, base, NONE, NONE), -exponent
    if exponent < 2:
        return base if exponent else ONE
    square = intern(graph, SQUARE, base, NONE, NONE)
    if exponent == 3:
        return intern(graph, MUL, base, square, NONE)
    return square if exponent == 2 else intern(graph, SQUARE, square, NONE, NONE)


@inner_on_views
def instantiate(graph: Ints, start: int, stop: int, holes: Ints, times: int) -> int:
    """Add a template to the graph, with `times` as its product. `holes` is also the working stack."""
    top = 4
    for position in range(start, stop):
        op = int(TEMPLATES[position, 0])
        top -= ARITY[op]
        if op == HOLE:
            holes[top] = holes[int(TEMPLATES[position, 1])]
        elif op == CONST:
            holes[top] = constant(graph, TEMPLATES[position, 1])
        else:
            b = holes[top + 1] if ARITY[op] > 1 else NONE
            c = holes[top + 2] if ARITY[op] > 2 else NONE
            holes[top] = apply(graph, times if op == MUL else op, holes[top], b, c)
        top += 1
    return int(holes[4])


@inner
def new_holes() -> Ints:
    return np.empty(4 + DEEPEST, np.int64)
